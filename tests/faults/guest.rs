//! Hosts that trap floating-point exceptions, have closed their standard streams, or limit the size of files.

use std::{path::PathBuf, process::Command};

use super::programs::shell;
use crate::{
    harness::{Run, Transport, built, job, on_every_transport},
    launch::on_head,
};

fn guest() -> PathBuf {
    built("tests/faults/guest.c", &["-Wl,--no-as-needed", "-lm"])
}

fn no_call_raises_a_floating_point_exception(transport: Transport) {
    job(2).arg(guest()).arg("float-traps").envs(transport.variables()).succeed();
}
on_every_transport!(no_call_raises_a_floating_point_exception);

fn no_descriptor_takes_the_number_of_a_closed_stream(transport: Transport) {
    job(3).arg(guest()).arg("closed-streams").envs(transport.variables()).succeed();
}
on_every_transport!(no_descriptor_takes_the_number_of_a_closed_stream);

#[test]
fn nor_does_one_of_a_named_segment_or_of_pmix() {
    job(2).arg(guest()).arg("closed-streams").env("COREWIRE_SHM_BACKING", "named").succeed();
    on_head("mpirun --host host0:2,host1:1 $0 closed-streams").arg(guest()).succeed();
}

/// A job in which each rank has its own limit on the size of files, in bytes. Its output goes through a pipe, which
/// has none.
fn under_file_limits(limits: &[&str]) -> Command {
    let rank = r#"shift $COREWIRE_RANK; exec prlimit --fsize=$1 "$0" plain"#;
    let script = format!(r#"said=$(corewire run -n $# sh -c '{rank}' "$0" "$@" 2>&1) || ! echo "$said" >&2"#);
    let mut job = shell(&script);
    job.arg(guest()).args(limits).env("COREWIRE_TRANSPORTS", "self,shm");
    job
}

#[test]
fn ranks_with_different_limits_on_files_share_memory_and_allocate_regions() {
    for backing in ["", "named"] {
        let limits = ["16777216", "unlimited", "1000001", "41943040"];
        under_file_limits(&limits).env("COREWIRE_SHM_BACKING", backing).succeed();
    }
}

#[test]
fn what_does_not_fit_the_limit_is_an_error_that_names_it_once_and_no_signal() {
    let expect = |job: &mut Command, failure| {
        let complaint = job.fail(1, failure).stderr;
        assert_eq!(complaint.matches("raise ulimit -f").count(), 1, "{complaint}");
    };
    expect(&mut under_file_limits(&["4096"]), "cannot make a segment");
    expect(&mut under_file_limits(&["131072"]), "cannot grow a segment");
    expect(under_file_limits(&["0", "unlimited"]).envs(Transport::Tcp.variables()), "cannot write to");
}
