//! What a user installs or downloads, and what stays the same from one version to the next.

mod abi;
mod archives;
mod growth;
mod install;

use std::process::Command;

use crate::harness::{command, source};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// `make` in the checkout, with nothing from a make that may have started the tests.
fn make(goal: &str) -> Command {
    let mut make = command("make");
    for name in ["MAKEFLAGS", "PREFIX", "LIBDIR", "DESTDIR"] {
        make.env_remove(name);
    }
    make.current_dir(source("")).arg(goal);
    make
}
