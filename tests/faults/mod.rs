//! Faults that users of other transports report, met through the C interface.

mod containers;
mod guest;
mod helper;
mod limits;
mod machine;
mod programs;
