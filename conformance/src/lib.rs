//! The suite that every corewire transport passes, with ranks as real processes.
//!
//! To run it on a transport of your own, give a test `harness = false` in `Cargo.toml`, and this `main`:
//!
//! ```no_run
//! # use corewire::{Result, btl::Setup};
//! # fn with<T: corewire::btl::Btl + 'static>(open_pigeon: fn(&Setup<'_>) -> Result<T>) {
//! use corewire::Options;
//! use corewire_conformance::{Subject, one_sided::{Memory, Native}, run};
//!
//! let subject = Subject::new("pigeon")
//!     .set("TRANSPORTS", "self")
//!     .options(move |_| Ok(Options::new()?.transport(open_pigeon)));
//! let one_sided = subject.clone().memory(Memory::Registered, Native::Nothing).one_sided_suite();
//! run(subject.suite().into_iter().chain(one_sided))
//! # }
//! ```
//!
//! It takes the usual test arguments, and works under `cargo test` and nextest. For a multi-process test
//! of your own, give [`run`] a [`Job`]. [`letters`] has messages that a receiver can check.

mod cases;
#[doc(hidden)]
pub mod dice;
mod events;
#[doc(hidden)]
pub mod groups;
mod job;
#[doc(hidden)]
pub mod layouts;
pub mod letters;
pub mod one_sided;
mod subject;

#[doc(hidden)]
pub use cases::matching::holds_against_a_model as check_matching;
pub use events::Events;
pub use job::{Job, Outcome, rank::Rank, run};
pub use subject::{LargeData, Nic, Seat, Subject};
