//! Runs `defects.c`, which shows that each defect that `ofi` steps around is the provider's own.

use std::process::Command;

use corewire_conformance::Job;

use crate::system;

const NAMES: [&str; 9] = [
    "net_has_a_descriptor_that_stays_readable",
    "net_stubs_its_atomics",
    "rxd_drops_sends_beyond_its_queue",
    "rxd_stalls_on_reads_among_long_sends",
    "rxm_crashes_if_closed_during_a_read",
    "rxm_crashes_if_closed_during_a_write_with_data",
    "rxm_crashes_on_an_offer_that_it_meets_while_closing",
    "shm_never_completes_an_empty_write",
    "shm_holds_completions_behind_a_peer_that_does_not_poll",
];

pub fn job() -> Job {
    let job = Job::new("defects::each_shows_in_a_plain_libfabric_program", 1, |rank| {
        let (source, program) =
            (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/ofi/defects.c"), rank.directory().join("defects"));
        let mut compiler = Command::new("cc");
        compiler.args(["-Wall", "-Wextra", "-Werror", source, "-lfabric", "-o"]).arg(&program);
        assert!(compiler.status()?.success());
        for name in NAMES {
            assert_eq!(Command::new(&program).arg(name).status()?.code(), Some(0), "{name}");
        }
        Ok(())
    });
    job.requires(system::is_1_17)
}
