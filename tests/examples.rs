//! The examples, in both languages.

use std::{
    ffi::{OsStr, OsString},
    fs,
    path::PathBuf,
    process::Command,
    time::Duration,
};

use corewire::{Context, ErrorKind, Options};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::harness::{
    CProgram, Linkage, Run, Running, artifact, built, command, eventually, job, under_valgrind,
};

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

const SECRET: &str = "sixteen characters or more";
/// A deadline that no load makes pass.
const AMPLE: &str = "3600";

fn rpc_programs() -> [PathBuf; 2] {
    [artifact("examples/rpc"), built("examples/rpc.c", &[])]
}

fn rpc(program: impl AsRef<OsStr>, arguments: &[&str]) -> Command {
    let mut rpc = command(program);
    rpc.args(arguments).envs([("COREWIRE_SECRET", SECRET), ("COREWIRE_HANDSHAKE_TIMEOUT", "3600 s")]);
    rpc
}

/// The server, and the name that it has bound.
fn serving(server: &mut Command) -> (Running, String) {
    let server = server.start();
    let name = server.lines(1)[0].strip_prefix("listening at ").unwrap().to_owned();
    (server, name)
}

#[test]
fn either_rpc_server_answers_either_client_by_either_kind_of_name() {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("socket").display().to_string();
    for server in &rpc_programs() {
        for (address, transports) in [(&*path, "self,shm"), ("127.0.0.1:0", "self,tcp")] {
            let (_server, name) =
                serving(rpc(server, &["serve", address, AMPLE]).env("COREWIRE_TRANSPORTS", transports));
            for client in &rpc_programs() {
                let called =
                    rpc(client, &["call", &name, AMPLE]).env("COREWIRE_TRANSPORTS", transports).succeed();
                assert_eq!((&*called.stdout, &*called.stderr), ("131072 sums are right\n", ""));
            }
        }
    }
}

#[test]
fn either_rpc_server_disconnects_a_client_that_misses_its_deadline() {
    for server in &rpc_programs() {
        let (_server, name) = serving(&mut rpc(server, &["serve", "127.0.0.1:0", "1"]));
        let context: Context = Options::new().unwrap().set("secret", SECRET).unwrap().open().unwrap();
        context.on_peer(|_, _, _| {}).unwrap();
        let mut ended = context.connect_to_and_wait(&name, Some(Duration::from_secs(400)));
        assert!(eventually(|| {
            context.progress().unwrap();
            ended = ended.clone().and_then(|peer| context.check_peer(peer).map(|()| peer));
            ended.is_err()
        }));
        let error = ended.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Disconnected, "{error}");
        assert!(error.to_string().contains("the deadline has passed"), "{error}");
    }
}

#[test]
fn either_rpc_client_gives_up_on_a_stopped_server_and_names_a_wrong_secret() {
    let programs = rpc_programs();
    let (server, name) = serving(&mut rpc(&programs[0], &["serve", "127.0.0.1:0", AMPLE]));
    for client in &programs {
        rpc(client, &["call", &name, AMPLE])
            .env("COREWIRE_SECRET", "another secret, as long")
            .fail(1, "SECRET");
    }
    server.signal(Signal::STOP);
    for client in &programs {
        rpc(client, &["call", &name, "1"]).fail(1, "the deadline has passed");
    }
}

#[test]
fn either_rpc_program_refuses_bad_arguments() {
    let directory = TempDir::new().unwrap();
    let absent = directory.path().join("absent/socket").display().to_string();
    for program in &rpc_programs() {
        for arguments in
            [&[][..], &["call"], &["dial", &absent], &["call", &absent, "0"], &["serve", &absent, "1x"]]
        {
            rpc(program, arguments).fail(2, "usage: rpc serve|call ADDRESS");
        }
        for verb in ["serve", "call"] {
            rpc(program, &[verb, &absent]).fail(1, &absent);
            rpc(program, &[verb, "127.0.0.1:99999"]).fail(1, "127.0.0.1:99999");
        }
    }
}

#[test]
fn the_c_rpc_client_is_clean_under_valgrind() {
    let [_, program] = rpc_programs();
    let (_server, name) = serving(&mut rpc(&program, &["serve", "127.0.0.1:0", AMPLE]));
    let checked = under_valgrind(&program);
    rpc(&checked[0], &[]).args(&checked[1..]).args(["call", &name, AMPLE]).succeed();
}
