//! The protocols. Each has its own wire records and its own state, does no I/O, and knows no transport by name.
//!
//! [`rendezvous`] moves large data for the others, so it lies below them, in their [`Stack`].

pub mod am;
pub mod coll;
pub mod job;
mod lane;
pub mod matching;
pub mod rendezvous;
pub mod rma;
#[cfg(test)]
mod tests;

use corewire_btl::{Error, Peer, Result};

use self::rendezvous::{Offered, Rendezvous};
use crate::{
    completion::Finished,
    endpoint::{
        Endpoints,
        wire::{Received, unknown},
    },
};

/// What a protocol is given to work with.
#[repr(C)]
pub struct Stack {
    pub endpoints: Endpoints,
    pub rendezvous: Rendezvous,
}

/// What progress asks of a protocol. An error from a message fails its sender.
pub trait Protocol {
    /// Acts on a message of its family.
    fn receive(&mut self, _: &mut Stack, message: Received<'_>) -> Result<()> {
        Err(unknown(message.tag))
    }

    /// Acts on a message of its family whose payload is large, and waits at the sender. An error leaves it unanswered.
    fn receive_offer(&mut self, _: &mut Stack, offer: Offered<'_>) -> Result<()> {
        Err(unknown(offer.tag))
    }

    /// Takes the end of a transfer or a request that it has started.
    fn finished(&mut self, _: &mut Stack, _: Finished) {}

    /// Goes on with its work for a peer that was [activated](Endpoints::activate).
    fn pump(&mut self, _: &mut Stack, _: Peer) {}

    /// Ends all that involves a peer that has failed. Its transfers and requests have finished.
    fn fail(&mut self, _: &mut Stack, _: Peer, _: &Error) {}

    /// Frees what is left of a peer that has failed long ago.
    fn forget(&mut self, _: Peer) {}

    /// For people: what it is waiting for from a peer, or with `None` as a whole.
    fn dump(&self, peer: Option<Peer>) -> Option<String>;
}
