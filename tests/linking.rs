//! The two libraries, as a linker and a loader see them.

use std::collections::BTreeSet;

use crate::{
    harness::{CProgram, Linkage, Run, artifact, command, compiler, job},
    header,
};

/// Runs the ping-pong, and returns the shared libraries that it asks for.
fn libraries_of_a_working_program(program: &CProgram) -> String {
    job(2).arg(program.path()).succeed();
    let dynamic = command("readelf").arg("--dynamic").arg(program.path()).succeed().stdout;
    dynamic.lines().filter(|line| line.contains("(NEEDED)")).collect()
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

#[test]
fn the_shared_library_exports_the_functions_of_the_header_and_nothing_else() {
    let symbols =
        command("nm").args(["-D", "--defined-only"]).arg(artifact("libcorewire.so")).succeed().stdout;
    let exported: BTreeSet<_> = symbols.lines().filter_map(|line| line.split(' ').nth(2)).collect();
    let declared: BTreeSet<_> = header::COMMITTED
        .lines()
        .filter(|line| !line.trim_start().starts_with("//"))
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next())
        .filter(|name| name.starts_with("cw_"))
        .collect();
    assert!(declared.contains("cw_send"));
    assert_eq!(exported, declared);
}
