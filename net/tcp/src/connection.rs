//! What is kept for each peer. An idle connection holds no buffer.

use corewire_btl::{Identity, Peer};
use corewire_wire::{Lifecycle, State, Watchdog};

use crate::{connector::Connector, reader::Reader, socket::Socket, writer::Writer};

#[derive(Debug)]
pub struct Connection {
    pub life: Lifecycle,
    /// It is there from when the peer's address is known until the handshake is over.
    pub connector: Option<Box<Connector>>,
    /// It is there from then until the connection is closed.
    pub socket: Option<Socket>,
    pub writer: Writer,
    pub reader: Reader,
    /// The kernel takes no more, and the poller will say when it does.
    pub is_blocked: bool,
    /// It is there from a write until the peer is seen to have acknowledged everything.
    pub watchdog: Option<Watchdog>,
}

impl Connection {
    /// An idle one, for frames of up to `buffer` bytes.
    pub fn new(peer: Peer, identity: Identity, buffer: usize) -> Self {
        let (connector, socket, reader, is_blocked, watchdog) = Default::default();
        let (life, writer) = (Lifecycle::new(peer, identity), Writer::new(buffer));
        Self { life, connector, socket, writer, reader, is_blocked, watchdog }
    }

    pub fn is_connecting(&self) -> bool {
        matches!(self.life.state(), State::Connecting)
    }

    /// Whether it has something to write, and the kernel may take it.
    #[inline]
    pub fn can_write(&self) -> bool {
        self.socket.is_some() && !self.is_blocked && !self.writer.is_empty()
    }
}
