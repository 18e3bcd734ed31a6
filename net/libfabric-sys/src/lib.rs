//! Bindings to libfabric. Nothing is linked: a [`Library`] is loaded at run time, and 1.14 to 2.x all work.
//!
//! libfabric exports a handful of functions. The rest of its API is inline functions in its headers, which call
//! through tables in each object. [`call!`] stands for all of those.

#[allow(missing_docs, nonstandard_style, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings;
mod later;
mod library;
mod signals;
mod traps;

pub use bindings::*;
pub use later::*;
pub use library::{Library, Version};

/// Runs `work`, which starts up a part of libfabric, and leaves the host's signal dispositions and floating-point
/// environment as they were. Calls must not nest.
pub fn as_guest<T>(work: impl FnOnce() -> T) -> T {
    signals::keeping_signals(|| traps::without_traps(work))
}

/// No address: as the source of a receive, any.
pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
/// What a memory region has in place of a key until it is enabled.
pub const FI_KEY_NOTAVAIL: u64 = u64::MAX;

/// Calls through one of an object's tables: C's `fi_inject(ep, ...)` is `call!((*ep).msg, inject(ep, ...))`.
/// A missing table or entry answers `-FI_ENOSYS`. It is unsafe, on the terms of the function that it calls.
#[macro_export]
macro_rules! call {
    ($table:expr, $entry:ident($($argument:expr),* $(,)?)) => {{
        let table = $table;
        match if table.is_null() { None } else { (*table).$entry } {
            Some(entry) => entry($($argument),*) as isize,
            None => -($crate::FI_ENOSYS as isize),
        }
    }};
}

#[doc(hidden)]
pub use libc::ENOSYS as FI_ENOSYS;
