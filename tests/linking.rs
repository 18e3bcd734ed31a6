//! The two libraries, as a linker and a loader see them.

use std::{collections::BTreeSet, path::Path};

use crate::harness::{CProgram, Linkage, Run, command, compiler, job};

/// The shared libraries that a program asks for, each in brackets.
pub fn needed(program: &Path) -> String {
    let dynamic = command("readelf").arg("--dynamic").arg(program).succeed().stdout;
    dynamic.lines().filter(|line| line.contains("(NEEDED)")).collect()
}

/// The symbols that a shared or a static library offers.
pub fn exported(library: &Path) -> BTreeSet<String> {
    let table = if library.extension() == Some("a".as_ref()) { "--extern-only" } else { "--dynamic" };
    let symbols = command("nm").args([table, "--defined-only"]).arg(library).succeed().stdout;
    symbols.lines().filter_map(|line| line.split(' ').nth(2)).map(str::to_owned).collect()
}

/// Runs the ping-pong, and returns the shared libraries that it asks for.
fn libraries_of_a_working_program(program: &CProgram) -> String {
    job(2).arg(program.path()).succeed();
    needed(&program.path())
}

/// cargo leaves no file named libcorewire.so.0, so with that soname the program would not start. A versioned
/// soname belongs to installation.
#[test]
fn a_program_linked_to_the_shared_library_starts_in_the_build_tree() {
    let program = CProgram::build("examples/ping_pong.c", Linkage::Shared);
    assert!(libraries_of_a_working_program(&program).contains("[libcorewire.so]"));
}

#[test]
fn a_program_linked_to_the_static_library_needs_no_shared_one() {
    let program = CProgram::build("examples/ping_pong.c", Linkage::Static);
    assert!(!libraries_of_a_working_program(&program).contains("corewire"));
}

#[test]
fn a_cxx_program_links_without_mangled_names() {
    let mut cxx = compiler("c++");
    let program =
        CProgram::build_with(cxx.args(["-std=c++17", "-xc++"]), "examples/ping_pong.c", Linkage::Shared);
    job(2).arg(program.path()).succeed();
}
