//! Which port is used, and what is said of the others.

use std::path::Path;

use corewire::{Context, Options, Peer};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::noise,
    one_sided::{Regions, check_bytes},
};

use crate::ports;

pub fn all(subject: &Subject) -> Vec<Job> {
    let mut all = Vec::from(jobs![subject, 1;
        ports::each_is_listed_with_its_link_layer_its_state_and_why_it_is_not_used,
        ports::one_that_is_down_is_refused_with_the_reason,
    ]);
    all.extend(jobs![subject, 2; ports::two_devices_talk_at_the_smaller_mtu]);
    all
}

pub fn without_devices() -> Job {
    Job::new("verbs::ports::a_host_without_devices_lists_none_and_loads_no_library", 1, |_| {
        let has_devices =
            Path::new("/sys/class/infiniband").read_dir().is_ok_and(|mut all| all.next().is_some());
        // libfabric, which the survey of ofi loads, is linked to libibverbs.
        let options = Options::new()?.set("OFI_LIBRARY", "/nowhere/libfabric.so.1")?;
        assert_eq!(!sightings(options)?.is_empty(), has_devices);
        assert_eq!(std::fs::read_to_string("/proc/self/maps")?.contains("libibverbs"), has_devices);
        Ok(())
    })
}

/// Each port on a line, with why it is not used.
fn sightings(options: Options) -> Outcome<Vec<String>> {
    let survey =
        options.survey().into_iter().find(|survey| survey.name == "verbs").ok_or("verbs is not surveyed")?;
    let lines = survey.sightings?.into_iter();
    Ok(lines
        .map(|port| format!("{} {}; {}", port.name, port.detail, port.unused.unwrap_or("used".into())))
        .collect())
}

fn each_is_listed_with_its_link_layer_its_state_and_why_it_is_not_used(seat: &Seat<'_>) -> Outcome {
    assert_eq!(
        sightings(seat.options()?)?,
        [
            "rxe0:1 Ethernet, active, MTU 4096, RoCE v2 10.9.0.1; used",
            "rxe1:1 Ethernet, active, MTU 1024, RoCE v2 10.9.0.2; rxe0:1 comes first",
            "rxe2:1 Ethernet, down, MTU 1024; it is down",
        ]
    );
    for (parameter, value) in [("VERBS_DEVICE", "rxe1:1"), ("INTERFACES", "v1"), ("INTERFACES", "10.9.0.2")] {
        let ports = sightings(seat.options()?.set(parameter, value)?)?;
        assert!(
            ports[0].ends_with(&format!("{parameter} leaves it out")) && ports[1].ends_with("; used"),
            "{ports:?}"
        );
    }
    Ok(())
}

fn one_that_is_down_is_refused_with_the_reason(seat: &Seat<'_>) -> Outcome {
    let opened: Result<Context, _> =
        seat.options()?.set("TRANSPORTS", "verbs")?.set("VERBS_DEVICE", "rxe2")?.open();
    let refusal = opened.err().ok_or("it has opened")?.to_string();
    assert!(refusal.contains("rxe2:1: it is down"), "{refusal}");
    Ok(())
}

fn two_devices_talk_at_the_smaller_mtu(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("VERBS_DEVICE", &format!("rxe{}", seat.index))?.join()?;
    let path = context.describe(seat.partner())?;
    assert!(path.contains(&format!("from rxe{}:1", seat.index)) && path.ends_with("MTU 1024"), "{path}");
    let data = |Peer(rank)| noise(rank.into(), 100_000);
    let regions = Regions::share(&context, context.allocate(100_000, corewire::RegionFlags::ALL_RIGHTS)?)?;
    context.put_and_wait(&data(context.rank()), regions.at(0))?;
    context.sync()?;
    check_bytes(&regions.own, 0, &data(seat.partner()));
    seat.finish(context)
}
