//! The examples, in both languages.

use std::{ffi::OsString, fs};

use tempfile::TempDir;

use crate::harness::{CProgram, Linkage, Run, artifact, job, under_valgrind};

/// Passes `len` bytes around a job of each size in `jobs`, and compares the copies.
fn assert_copies(program: &[OsString], len: usize, jobs: &[u32]) {
    // No word repeats, so a piece that is lost, doubled or misplaced shows.
    let word = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    let mut bytes = (1..).map(word).take(len.div_ceil(8)).collect::<Vec<_>>().into_flattened();
    bytes.truncate(len);
    let directory = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (input, output) = (directory.path().join("input"), directory.path().join("output"));
    fs::write(&input, &bytes).unwrap();
    for &ranks in jobs {
        job(ranks).args(program).args([&input, &output]).succeed();
        assert!(fs::read(&output).unwrap() == bytes, "the copy differs on {ranks} ranks");
        fs::remove_file(&output).unwrap();
    }
}

fn assert_passes_files(program: OsString) {
    let program = [program];
    assert_copies(&program, (100 << 20) + 13, &[2, 3, 16]);
    assert_copies(&program, 6_000_000, &[1]);
    assert_copies(&program, 0, &[2]);
    job(2).args(&program).args(["no-such-input", "/dev/null"]).fail(1, "no-such-input: No such file");
}

fn assert_plays_ping_pong(program: OsString) {
    let report = job(2).arg(&program).succeed().stdout;
    assert!(report.starts_with("10000 round trips, "), "{report}");
    job(3).arg(&program).fail(1, "this needs two ranks");
}

/// Runs a C example on jobs of several sizes, the last under valgrind, with emulation off and on.
fn assert_prints(path: &str, expected: impl Fn(u32) -> String) {
    let program = CProgram::build(path, Linkage::Shared);
    let (plain, checked) = (vec![program.path().into()], under_valgrind(&program.path()));
    for emulate in ["off", "on"] {
        for (ranks, words) in [(1, &plain), (2, &plain), (3, &plain), (8, &plain), (3, &checked)] {
            let printed = job(ranks).args(words).env("COREWIRE_EMULATE", emulate).succeed().stdout;
            assert_eq!(printed, expected(ranks), "on {ranks} ranks, with emulation {emulate}");
        }
    }
}

#[test]
fn the_stencil_equals_the_serial_result_bit_for_bit() {
    assert_prints("examples/stencil.c", |_| "after 500 steps, the result equals the serial one\n".into());
}

#[test]
fn the_lock_loses_no_update() {
    assert_prints("examples/lock.c", |ranks| format!("200 turns each, and the total is {}\n", 200 * ranks));
}

#[test]
fn the_rust_file_example_makes_an_identical_copy() {
    assert_passes_files(artifact("examples/pass_file").into());
}

#[test]
fn the_c_file_example_makes_an_identical_copy() {
    let program = CProgram::build("examples/pass_file.c", Linkage::Shared);
    assert_passes_files(program.path().into());
}

#[test]
fn the_rust_ping_pong_plays_on_two_ranks() {
    assert_plays_ping_pong(artifact("examples/ping_pong").into());
}

#[test]
fn the_c_ping_pong_plays_on_two_ranks() {
    let program = CProgram::build("examples/ping_pong.c", Linkage::Shared);
    assert_plays_ping_pong(program.path().into());
}

#[test]
fn the_c_file_example_is_clean_under_valgrind() {
    let program = CProgram::build("examples/pass_file.c", Linkage::Shared);
    assert_copies(&under_valgrind(&program.path()), 20_000_000, &[3]);
}

#[test]
fn the_c_ping_pong_is_clean_under_valgrind() {
    let program = CProgram::build("examples/ping_pong.c", Linkage::Shared);
    job(2).args(under_valgrind(&program.path())).succeed();
}
