//! Builds the product and C programs, and runs them under a watchdog.

mod build;
mod checker;
mod process;
mod transport;

pub use build::{CProgram, Linkage, artifact, built, compiler, source};
pub use checker::Checker;
pub use process::{Run, Running, command, corewire, eventually, job, under_valgrind};
pub use transport::Transport;
pub(crate) use transport::on_every_transport;

/// Whether the long variants are wanted.
pub fn is_full_matrix() -> bool {
    std::env::var_os("FULL_MATRIX").is_some()
}
