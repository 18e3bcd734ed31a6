//! Builds the product and C programs, and runs them under a watchdog.

mod build;
mod process;

pub use build::{CProgram, Linkage, artifact, compiler, source};
pub use process::{Run, Running, command, corewire, eventually, job, under_valgrind};
