//! What bounds the memory that a peer can make an [`AsyncContext`](super::AsyncContext) use.

/// The longest message that is received from a peer outside the job, unless it has been
/// [set](super::AsyncContext::set_message_limit).
pub const MESSAGE: usize = 64 << 20;
/// Once so many bytes of a peer's messages wait for a receive, it is granted no more credit. Its sends wait when it has
/// spent what it has, which is 6 MiB by default. A message counts as its header, a small payload, and 256 bytes.
pub const UNREAD: usize = 1 << 20;
/// A peer outside the job that goes on sending is disconnected at so many.
pub const FLOOD: usize = 32 << 20;
/// So many clients may wait for an [`accept`](super::AsyncContext::accept). Another is disconnected.
pub const UNACCEPTED: usize = 4096;
