//! Safe Rust programs, optimised as a user's are. Only then does a compiler act on undefined behaviour.

use std::{path::Path, process::Command};

use tempfile::TempDir;

use crate::harness::{Run, artifact, command, source};

#[test]
fn a_loop_of_reads_from_a_region_sees_another_thread_s_write() {
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let program = directory.path().join("program");
    Command::new(Path::new(env!("CARGO")).with_file_name("rustc"))
        .args(["--edition=2024", "-Dwarnings", "-O", "-L"])
        .arg(artifact("deps"))
        .arg(format!("--extern=corewire={}", artifact("libcorewire.rlib").display()))
        .arg(source("tests/rust/racing_reads.rs"))
        .arg("-o")
        .arg(&program)
        .succeed();
    command(program).succeed();
}
