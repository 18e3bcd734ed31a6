//! The committed header.

use crate::harness::{Run, compiler, source};

pub const COMMITTED: &str = include_str!("../include/corewire.h");

#[test]
fn it_equals_the_generated_one() {
    let generated = include_str!(concat!(env!("OUT_DIR"), "/corewire.h"));
    assert!(COMMITTED == generated, "include/corewire.h is stale: run `make header`");
}

#[test]
fn it_compiles_alone_as_c99_and_as_cxx17() {
    for (program, language) in [("cc", ["-std=c99", "-xc"]), ("c++", ["-std=c++17", "-xc++"])] {
        compiler(program).args(language).arg("-fsyntax-only").arg(source("include/corewire.h")).succeed();
    }
}

#[test]
fn its_status_codes_come_first_and_negative_values_are_parenthesised() {
    let constants: Vec<_> = COMMITTED.lines().filter_map(|line| line.strip_prefix("#define CW_")).collect();
    assert_eq!(constants[..4], ["OK 0", "QUEUED 1", "RETRY 2", "ERROR_INVALID (-1)"]);
    assert_eq!(constants.iter().find(|constant| constant.contains(" -")), None);
}
