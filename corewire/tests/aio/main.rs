//! The async interface, between contexts of one process.
//!
//! No test times anything. Where one needs a peer that stalls, that is a plain context with no helper thread, which does
//! only what the test makes it do.

mod dropping;
mod ending;
mod job;
mod messages;
mod rig;
