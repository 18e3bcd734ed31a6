//! The limits of the interface. A later release may raise them.

/// Tags are below this.
pub const TAGS: usize = 256;
/// The longest header of a message.
pub const HEADER: usize = 64;
/// The longest payload that is copied on its way and lent to the handler. A longer one is an offer.
pub const SMALL: usize = 32 << 10;
/// The longest reservation, header included.
pub const RESERVATION: usize = HEADER + SMALL;
/// The private bytes that come with a reservation in C.
#[doc(hidden)]
pub const SCRATCH: usize = 256;
/// How many large messages to one peer may be unfinished. Past that, a send answers retry.
pub const OFFERS: usize = 1 << 16;
/// How much of one peer's matched messages a context keeps for receives that have yet to be posted. Each counts as its
/// payload and 128 bytes. Past that, a payload waits at its sender.
pub const UNEXPECTED: usize = 4 << 20;
/// How many one-sided operations may wait for their turn to go to one peer. Past that, they answer retry.
pub const OPERATIONS: usize = 1 << 12;
/// How many runs a vector may have on the remote side of a put or a get.
pub const REMOTE_RUNS: usize = 1 << 16;
/// The longest element of a user's own reduction.
pub const ELEMENT: usize = 16 << 10;
/// The longest reason for a disconnect.
pub const REASON: usize = 160;
