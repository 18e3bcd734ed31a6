//! Which port is used, and what is said of the others.

use std::{
    fs,
    io::{stderr, stdin, stdout},
    os::{fd::AsFd, unix::fs::symlink},
    path::Path,
    process::Command,
};

use corewire::{Context, Options, Peer, RegionFlags, btl};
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
        ports::omni_path_s_comes_after_other_ports_and_after_ofi,
        ports::no_descriptor_takes_the_number_of_a_closed_stream,
    ]);
    all.extend(jobs![subject, 2;
        ports::two_devices_talk_at_the_smaller_mtu,
        ports::with_tcp_open_too_a_job_stays_on_verbs,
        ports::one_that_is_active_and_reaches_nobody_gives_way_to_tcp,
    ]);
    all
}

pub fn without_devices() -> Job {
    Job::new("verbs::ports::a_host_without_devices_lists_none_and_loads_no_library", 1, |_| {
        let has_devices =
            Path::new("/sys/class/infiniband").read_dir().is_ok_and(|mut all| all.next().is_some());
        // libfabric, which the survey of ofi loads, is linked to libibverbs.
        let options = Options::new()?.set("OFI_LIBRARY", "/nowhere/libfabric.so.1")?;
        assert_eq!(!sightings(options)?.is_empty(), has_devices);
        assert_eq!(fs::read_to_string("/proc/self/maps")?.contains("libibverbs"), has_devices);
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
            "rxe3:1 Ethernet, active, MTU 1024, RoCE v2 10.8.0.1; rxe0:1 comes first",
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
    let regions = Regions::share(&context, context.allocate(100_000, RegionFlags::ALL_RIGHTS)?)?;
    context.put_and_wait(&data(context.rank()), regions.at(0))?;
    context.sync()?;
    check_bytes(&regions.own, 0, &data(seat.partner()));
    seat.finish(context)
}

/// Gives rxe0 Omni-Path's driver, as far as this process can see.
fn disguise_as_hfi1(seat: &Seat<'_>) -> Outcome {
    let (class, copy) = (Path::new("/sys/class/infiniband"), seat.directory().join("class"));
    for device in class.read_dir()? {
        let (device, real) =
            device.and_then(|device| Ok((device.file_name(), device.path().canonicalize()?)))?;
        fs::create_dir_all(copy.join(&device))?;
        for entry in real.read_dir()?.flatten().filter(|entry| entry.file_name() != "device") {
            symlink(entry.path(), copy.join(&device).join(entry.file_name()))?;
        }
    }
    fs::create_dir(copy.join("rxe0/device"))?;
    symlink("../../bus/pci/drivers/hfi1", copy.join("rxe0/device/driver"))?;
    // SAFETY: it has no precondition.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_NEWNS) }, 0);
    assert!(Command::new("mount").arg("--bind").arg(copy).arg(class).status()?.success());
    Ok(())
}

/// Has the priority that ofi has on a provider such as opx, of which the machine has none.
struct OfiOnHardware;

// SAFETY: it lends nothing and touches no memory.
unsafe impl btl::Btl for OfiOnHardware {
    fn attributes(&self) -> btl::Attributes {
        btl::Attributes::new("ofi_on_hardware", 70, 1000)
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn reaches(&mut self, _: btl::Identity, _: &[u8]) -> btl::Result<()> {
        Ok(())
    }

    fn connect(&mut self, _: btl::Peer, _: btl::Identity, _: &[u8]) -> btl::Result<()> {
        Ok(())
    }

    fn disconnect(&mut self, _: btl::Peer, _: btl::Error) {}

    fn send(&mut self, _: btl::Peer, _: btl::Outgoing<'_>) -> btl::Result<btl::Sent> {
        Ok(btl::Sent::Full)
    }

    fn poll(&mut self) -> Option<btl::Event> {
        None
    }
}

fn omni_path_s_comes_after_other_ports_and_after_ofi(seat: &Seat<'_>) -> Outcome {
    disguise_as_hfi1(seat)?;
    assert!(sightings(seat.options()?)?[0].ends_with("rxe1:1 comes first"));
    let best = |options: Options| -> Outcome<String> {
        let context: Context = options.set("TRANSPORTS", "verbs,tcp")?.set("VERBS_DEVICE", "rxe0")?.open()?;
        Ok(context.describe(context.rank())?)
    };
    assert!(best(seat.options()?)?.starts_with("verbs"));
    assert_eq!(best(seat.options()?.transport(|_| Ok(OfiOnHardware)))?, "ofi_on_hardware");
    Ok(())
}

fn no_descriptor_takes_the_number_of_a_closed_stream(seat: &Seat<'_>) -> Outcome {
    let saved =
        [stdin().as_fd(), stdout().as_fd(), stderr().as_fd()].map(|stream| stream.try_clone_to_owned());
    // SAFETY: nothing uses the streams until they are back.
    (0..3).for_each(|stream| _ = unsafe { libc::close(stream) });
    // SAFETY: it makes no put or get.
    let context =
        unsafe { Context::start_foreign(seat.options()?.set("TRANSPORTS", "verbs")?, false, false) }?;
    // SAFETY: it is never freed.
    unsafe { context.register_raw(vec![0; 1 << 20].leak().into(), RegionFlags::ALL_RIGHTS) }?;
    let taken = [0, 1, 2].map(|stream| fs::read_link(format!("/proc/self/fd/{stream}")).ok());
    for (stream, saved) in (0..).zip(saved) {
        // SAFETY: the context is not used again.
        unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&saved?), stream) };
    }
    assert_eq!(taken, [None, None, None]);
    Ok(())
}

/// Joins with tcp open too, moves some data, and says which way it went.
fn path_beside_tcp(seat: &Seat<'_>, options: Options) -> Outcome<String> {
    let context: Context = options.set("TRANSPORTS", "self,verbs,tcp")?.join()?;
    let regions = Regions::share(&context, context.allocate(10_000, RegionFlags::ALL_RIGHTS)?)?;
    context.put_and_wait(&noise(1, 10_000), regions.at(0))?;
    context.sync()?;
    check_bytes(&regions.own, 0, &noise(1, 10_000));
    let path = context.describe(seat.partner())?;
    // Otherwise the partner could close first, and be described as closed.
    context.sync()?;
    Ok(context.close().map(|()| path)?)
}

fn with_tcp_open_too_a_job_stays_on_verbs(seat: &Seat<'_>) -> Outcome {
    let path = path_beside_tcp(seat, seat.options()?)?;
    assert!(path.starts_with("verbs"), "{path}");
    Ok(())
}

fn one_that_is_active_and_reaches_nobody_gives_way_to_tcp(seat: &Seat<'_>) -> Outcome {
    let options = seat.options()?.set("VERBS_DEVICE", ["rxe0", "rxe3"][seat.index as usize])?;
    let path = path_beside_tcp(seat, options.set("SILENCE", "32 s")?)?;
    assert!(path.starts_with("tcp") && path.ends_with("verbs does not connect"), "{path}");
    Ok(())
}
