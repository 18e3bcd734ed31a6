//! Memory: users' layouts, the buffers of messages that wait, this context's regions, and the keys that name regions to peers.

pub mod blocks;
pub mod buffers;
pub mod key;
pub mod memcheck;
pub mod regions;
pub mod staging;
pub mod view;
