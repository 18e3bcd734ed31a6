//! The conformance suite on every built-in transport, and on one that is added from outside.

mod sockets;

use corewire::Options;
use corewire_conformance::{LargeData, Subject, run};

use self::sockets::Sockets;

fn main() {
    let mut subjects = vec![
        Subject::new("self").alone().large_data(LargeData::SingleCopy),
        // It has no room for a large ring or a large fragment, so messages go in pieces.
        Subject::new("shm").variant("tiny").set("SHM_SEGMENT_SIZE", "64k").set("SHM_SINGLE_COPY", "off"),
        Subject::new(Sockets::NAME).set("TRANSPORTS", "self").options(|rank| {
            let directory = rank.directory().to_owned();
            Ok(Options::new()?.transport(|setup| Sockets::open(setup, directory)))
        }),
    ];
    for backing in ["memfd", "named"] {
        for (single_copy, large_data) in
            [("auto", LargeData::Both), ("cma", LargeData::SingleCopy), ("off", LargeData::Pipeline)]
        {
            let shm = Subject::new("shm").variant(backing).variant(single_copy).large_data(large_data);
            subjects.push(shm.set("SHM_BACKING", backing).set("SHM_SINGLE_COPY", single_copy));
        }
    }
    run(subjects.iter().flat_map(Subject::suite))
}
