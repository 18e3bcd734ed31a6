//! Builds the product and C programs, and runs them under a watchdog.

mod build;
mod process;
mod transport;

pub use build::{CProgram, Linkage, artifact, compiler, source};
pub use process::{Run, Running, command, corewire, eventually, job, under_valgrind};
pub use transport::Transport;
pub(crate) use transport::on_every_transport;
