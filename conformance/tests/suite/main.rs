//! The conformance suite on every built-in transport, and on one that is added from outside.

mod crowd;
mod fallback;
mod groups;
mod laggard;
mod lateness;
mod mixed;
mod names;
mod sockets;
mod sparse;

use corewire::Options;
use corewire_conformance::{
    Job, LargeData, Subject, jobs, layouts,
    one_sided::{Memory, Native},
    run,
};

use self::sockets::Sockets;

/// In the mixed jobs every third rank has no shm.
fn layouts_on_each_size() -> Vec<Job> {
    let (shm, tcp) = (Subject::new("shm"), Subject::new("tcp").network().set("INTERFACES", "127.0.0.1"));
    let mixed = tcp.clone().variant("mixed").options(|rank| {
        Options::new()?.set("TRANSPORTS", if rank.index % 3 == 2 { "self,tcp" } else { "self,shm,tcp" })
    });
    let copying = |method| shm.clone().variant(method).set("SHM_SINGLE_COPY", method);
    let on_each_size = |subject: Subject| {
        (1..=9).map(move |ranks| {
            subject.job(
                &format!("layouts::all_agree_with_the_model_on_{ranks}"),
                ranks,
                layouts::all_agree_with_the_model,
            )
        })
    };
    [copying("cma"), copying("off"), tcp, mixed].into_iter().flat_map(on_each_size).collect()
}

fn main() {
    let own = Subject::new("self").alone().large_data(LargeData::SingleCopy);
    let shm = Subject::new("shm").pins();
    // It has no room for a large ring or a large fragment, so messages go in pieces.
    let tiny =
        shm.clone().variant("tiny").narrow().set("SHM_SEGMENT_SIZE", "64k").set("SHM_SINGLE_COPY", "off");
    let with_sockets = Subject::new(Sockets::NAME).options(|rank| {
        let directory = rank.directory().to_owned();
        Ok(Options::new()?.transport(|setup| Sockets::open(setup, directory)))
    });
    let sockets = with_sockets.clone().set("TRANSPORTS", "self");

    let mut for_messages = vec![own.clone(), tiny.clone(), sockets.clone()];
    for backing in ["memfd", "named"] {
        for (single_copy, large_data) in
            [("auto", LargeData::Both), ("cma", LargeData::SingleCopy), ("off", LargeData::Pipeline)]
        {
            let shm = shm.clone().variant(backing).variant(single_copy).large_data(large_data);
            for_messages.push(shm.set("SHM_BACKING", backing).set("SHM_SINGLE_COPY", single_copy));
        }
    }

    let emulated = |subject: &Subject| subject.clone().variant("emulated").set("EMULATE", "on");
    let for_regions = [
        emulated(&own).memory(Memory::Registered, Native::Nothing),
        own.memory(Memory::Registered, Native::Everything),
        emulated(&shm).memory(Memory::Allocated, Native::Nothing),
        shm.clone().memory(Memory::Allocated, Native::Everything),
        shm.clone()
            .variant("named")
            .set("SHM_BACKING", "named")
            .memory(Memory::Allocated, Native::Everything),
        shm.clone().memory(Memory::Registered, Native::Nothing),
        shm.variant("off").set("SHM_SINGLE_COPY", "off").memory(Memory::Registered, Native::Nothing),
        tiny.memory(Memory::Registered, Native::Nothing),
        sockets.memory(Memory::Allocated, Native::Nothing),
    ];

    let mut all: Vec<_> = for_messages.iter().flat_map(Subject::suite).collect();
    let ringless = Subject::new("shm").pins().variant("ringless").set("SHM_RINGS", "0").suite();
    all.extend(ringless.into_iter().filter(|job| job.name().contains("::lending::")));
    all.extend(for_regions.iter().flat_map(Subject::one_sided_suite));
    all.extend(jobs![with_sockets, 8; mixed::additions_by_every_path_to_one_word_sum_exactly]);
    all.extend(jobs![with_sockets, 3;
        mixed::a_window_that_no_transport_spans_works_and_changes_no_capability,
        mixed::a_window_that_shm_spans_has_it_as_primary,
    ]);
    let laggard = Subject::new("laggard");
    all.extend(jobs![laggard, 2;
        lateness::a_member_that_has_left_a_gather_owes_nothing_for_its_part,
        lateness::a_barrier_does_not_wait_for_what_a_handler_sends_meanwhile,
    ]);
    all.extend(jobs![laggard, 1;
        lateness::a_long_put_goes_in_parts_and_counts_once,
        lateness::nothing_is_posted_once_a_transport_lingers,
        lateness::an_owner_that_sleeps_sees_the_nic_atomic_of_a_local_peer,
        lateness::a_local_peer_whose_nic_connects_first_is_still_on_shm,
        lateness::a_sleeper_sees_a_nic_write_to_a_region_that_another_thread_makes,
    ]);
    // These need a line of atomics that await their turn, which the helper thread could empty between two calls.
    all.extend(jobs![laggard.without_helper(), 1;
        lateness::atomics_that_are_built_on_compare_and_swap_do_not_compete,
        lateness::a_close_ends_each_atomic_that_awaits_its_turn_once,
    ]);
    all.extend(layouts_on_each_size());
    all.extend([crowd::all(), fallback::all(), names::all(), sparse::all()].into_iter().flatten());
    all.extend(groups::all(&with_sockets));
    run(all)
}
