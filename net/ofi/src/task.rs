//! What an operation that the provider has is for.

use std::ptr::NonNull;

use corewire_btl::Peer;
use corewire_rcache::Lease;

#[derive(Debug)]
pub enum Task {
    Packet(Peer, Content),
    /// The put, get or atomic with this token.
    Request(Peer, u64, Staging),
    /// A request that has been ended already. The provider may still use the descriptor of its registration.
    Abandoned(Peer, Option<Lease>),
}

#[derive(Clone, Copy, Debug)]
pub enum Content {
    /// Data with this sequence number.
    Data(u16),
    /// The first message of a handshake.
    Request,
    Other,
}

/// Where the local bytes of a request are while the provider has them.
#[derive(Debug)]
pub enum Staging {
    /// In the user's memory.
    Direct(Option<Lease>),
    /// In the buffer, for a put.
    CopiedIn,
    /// In the buffer, for a get into these bytes.
    ToCopyOut(NonNull<[u8]>),
    /// In the buffer, for an atomic of this width.
    Cells(usize),
}
