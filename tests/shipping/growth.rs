//! A program with the first version's structs, on this library and on one in which every struct has grown.

use std::fs;

use tempfile::TempDir;

use super::{VERSION, abi::growing_structs};
use crate::harness::{CProgram, Linkage, Run, artifact, command, source};

/// Builds `capi/` as `libcorewire.so`, with one more field in each struct, which it sets in those that it makes.
fn grown_library() -> TempDir {
    let directory = TempDir::new().unwrap();
    let files = fs::read_dir(source("capi/src")).unwrap().map(Result::unwrap);
    let mut files: Vec<_> =
        files.map(|file| (file.file_name(), fs::read_to_string(file.path()).unwrap())).collect();
    for (name, _) in growing_structs() {
        let start = format!("pub struct {name} {{");
        let (_, text) = files.iter_mut().find(|(_, text)| text.contains(&start)).expect(name);
        let start = text.find(&start).unwrap();
        text.insert_str(start + text[start..].find("\n}").unwrap(), "\npub later: u64,");
        for literal in [format!("= {name} {{"), format!("({name} {{")] {
            *text = text.replace(&literal, &format!("{literal} later: u64::MAX,"));
        }
    }
    for (name, text) in files {
        fs::write(directory.path().join(name), text).unwrap();
    }
    // From the checkout, rustup picks the compiler that built the rest.
    let mut rustc = command("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", "--crate-name=grown", "-Cstrip=debuginfo"]);
    rustc.arg(format!("--extern=corewire={}", artifact("libcorewire.rlib").display()));
    rustc.arg(format!("-Ldependency={}", artifact("deps").display())).env("CARGO_PKG_VERSION", VERSION);
    rustc.arg(directory.path().join("lib.rs")).arg("-o").arg(directory.path().join("libcorewire.so"));
    rustc.current_dir(source("")).succeed();
    directory
}

#[test]
fn a_program_with_the_first_structs_works_before_and_after_each_grows() {
    let program = CProgram::build("tests/shipping/first_structs.c", Linkage::Shared);
    let message_size =
        |run: &mut std::process::Command| run.succeed().stdout.trim_end().parse::<usize>().unwrap();
    let (today, grown) = (message_size(&mut command(program.path())), grown_library());
    let later = message_size(command(program.path()).env("LD_PRELOAD", grown.path().join("libcorewire.so")));
    assert_eq!(later, today + 8, "the grown library was not in use");
}
