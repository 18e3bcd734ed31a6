//! Collective calls: the job's join, barrier and abort, and allgatherv over any group.

pub mod gather;
pub mod job;
