//! The records of matched messages.

use crate::endpoint::wire::records;

records! {
    family 0xf6;
    /// The header of a message whose payload follows, or of the offer of one whose payload waits at its sender.
    Envelope = 0 {
        bits: u64,
        word: u64,
    }
    /// The sender has received messages that took so much [credit](super::credit).
    Credit = 1 {
        amount: u64,
    }
}
