//! The ids of work, which say whose a completion is. Each queue completes in order, so that is enough.

use corewire_btl::Peer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkId {
    Send(Peer),
    Request(Peer),
    HandshakeSend,
    /// Into the buffer at this index.
    Receive(u32),
    HandshakeReceive(u32),
    /// The receive of a counted put.
    Notification,
}

impl From<WorkId> for u64 {
    #[inline(always)]
    fn from(id: WorkId) -> Self {
        let (kind, number): (u64, _) = match id {
            WorkId::Send(peer) => (0, peer.0),
            WorkId::Request(peer) => (1, peer.0),
            WorkId::HandshakeSend => (2, 0),
            WorkId::Receive(index) => (3, index),
            WorkId::HandshakeReceive(index) => (4, index),
            WorkId::Notification => (5, 0),
        };
        kind << 32 | u64::from(number)
    }
}

impl From<u64> for WorkId {
    #[inline(always)]
    fn from(id: u64) -> Self {
        match (id >> 32, id as u32) {
            (0, peer) => Self::Send(Peer(peer)),
            (1, peer) => Self::Request(Peer(peer)),
            (2, _) => Self::HandshakeSend,
            (3, index) => Self::Receive(index),
            (4, index) => Self::HandshakeReceive(index),
            _ => Self::Notification,
        }
    }
}
