//! The ids of work, which say whose a completion is. Each queue completes in order, so that is enough.

use corewire_btl::Peer;

/// Work on the local completion queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Local {
    Packet(Peer),
    Request(Peer),
    Greeting,
}

/// Receives on the remote completion queue. Those with a buffer give its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receive {
    Packet(u32),
    /// A counted put.
    Tally,
    Greeting(u32),
}

impl From<Local> for u64 {
    #[inline(always)]
    fn from(ticket: Local) -> Self {
        match ticket {
            Local::Packet(peer) => peer.0.into(),
            Local::Request(peer) => 1 << 32 | u64::from(peer.0),
            Local::Greeting => 2 << 32,
        }
    }
}

impl From<u64> for Local {
    #[inline(always)]
    fn from(id: u64) -> Self {
        match id >> 32 {
            0 => Self::Packet(Peer(id as u32)),
            1 => Self::Request(Peer(id as u32)),
            _ => Self::Greeting,
        }
    }
}

impl From<Receive> for u64 {
    #[inline(always)]
    fn from(ticket: Receive) -> Self {
        match ticket {
            Receive::Packet(index) => index.into(),
            Receive::Tally => 1 << 32,
            Receive::Greeting(index) => 2 << 32 | u64::from(index),
        }
    }
}

impl From<u64> for Receive {
    #[inline(always)]
    fn from(id: u64) -> Self {
        match id >> 32 {
            0 => Self::Packet(id as u32),
            1 => Self::Tally,
            _ => Self::Greeting(id as u32),
        }
    }
}
