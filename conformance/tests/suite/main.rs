//! The conformance suite on every built-in transport, and on one that is added from outside.

mod mixed;
mod sockets;

use corewire::Options;
use corewire_conformance::{
    LargeData, Subject, jobs,
    one_sided::{Memory, Native},
    run,
};

use self::sockets::Sockets;

fn main() {
    let own = Subject::new("self").alone().large_data(LargeData::SingleCopy);
    let shm = Subject::new("shm");
    // It has no room for a large ring or a large fragment, so messages go in pieces.
    let tiny = shm.clone().variant("tiny").set("SHM_SEGMENT_SIZE", "64k").set("SHM_SINGLE_COPY", "off");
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
        shm.clone().memory(Memory::Unattended, Native::Transfers),
        shm.memory(Memory::Registered, Native::Nothing),
        // With CMA off, the flag that asks for it changes nothing.
        tiny.narrow().memory(Memory::Unattended, Native::Nothing),
        sockets.memory(Memory::Allocated, Native::Nothing),
    ];

    let mut all: Vec<_> = for_messages.iter().flat_map(Subject::suite).collect();
    all.extend(for_regions.iter().flat_map(Subject::one_sided_suite));
    all.extend(jobs![with_sockets, 8; mixed::additions_by_every_path_to_one_word_sum_exactly]);
    all.extend(jobs![with_sockets, 3;
        mixed::a_window_that_no_transport_spans_works_and_changes_no_capability,
        mixed::a_window_that_shm_spans_has_it_as_primary,
    ]);
    run(all)
}
