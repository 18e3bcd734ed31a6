//! The tools that find memory errors and leaks in a C program and in what it calls.

use std::{ffi::OsString, process::Command};

use super::{built, command, under_valgrind};

#[derive(Clone, Copy, Debug)]
pub enum Checker {
    AddressSanitizer,
    Valgrind,
}

impl Checker {
    pub const BOTH: [Self; 2] = [Self::AddressSanitizer, Self::Valgrind];

    /// The words that run the program whose source is at `path`, so that any finding fails it.
    pub fn words(self, path: &str) -> Vec<OsString> {
        match self {
            // Before GCC 13, its shadow memory may collide with a randomised address space.
            Self::AddressSanitizer => {
                vec!["setarch".into(), "-R".into(), built(path, &["-fsanitize=address"]).into()]
            }
            Self::Valgrind => under_valgrind(&built(path, &[])),
        }
    }

    pub fn command(self, path: &str) -> Command {
        let words = self.words(path);
        let mut checked = command(&words[0]);
        checked.args(&words[1..]);
        checked
    }
}
