//! The types of libibverbs, and its functions bound at run time, so that one binary starts with or without it.
//!
//! The calls that move data are inline in C. They go through the table in [`ibv_context::ops`].

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;
mod library;

pub use bindings::*;
pub use library::Library;
