//! What is known of one peer. No I/O.

use std::time::Duration;

use corewire_fabric::{Buffer, sys::fi_addr_t};
use corewire_wire::{Control, Lifecycle, handshake::Token};

use crate::{
    liveness,
    window::{ReceiveWindow, SendWindow},
};

#[derive(Debug)]
pub struct Connection {
    /// When it is closed, the provider may still hold operations.
    pub life: Lifecycle,
    /// There is none once the provider has forgotten the peer.
    pub destination: Option<fi_addr_t>,
    /// What packets from the peer must show.
    pub own_token: Token,
    /// What packets to it must show.
    pub token: Option<Token>,
    pub outgoing: SendWindow,
    /// A packet that comes early is copied, so that it holds up no receive buffer.
    pub incoming: ReceiveWindow<Buffer>,
    /// How many times the connection request has been repeated.
    pub repeats: u32,
    /// How many packets the provider has.
    pub packets: u32,
    /// How many puts, gets and atomics have yet to end.
    pub requests: u32,
    /// How many have been ended, though the provider still has their buffers.
    pub abandoned: u32,
    /// The peer has been told which of its TCP connections is this side's, if it could not know.
    pub has_told_port: bool,
    /// Set if the peer is on this host.
    pub liveness: Option<liveness::Name>,
    /// That socket was missing at the last tick.
    pub was_gone: bool,
    /// Since the last sign of life or change of state, counting only time in which this side polled.
    pub quiet: Duration,
    /// Since when the provider has refused every packet for want of memory.
    pub short_since: Option<Duration>,
}

impl Connection {
    pub fn new(
        life: Lifecycle,
        destination: fi_addr_t,
        own_token: Token,
        liveness: Option<liveness::Name>,
    ) -> Self {
        Self {
            life,
            destination: Some(destination),
            own_token,
            token: None,
            outgoing: SendWindow::new(),
            incoming: ReceiveWindow::new(),
            repeats: 0,
            packets: 0,
            requests: 0,
            abandoned: 0,
            has_told_port: false,
            liveness,
            was_gone: false,
            quiet: Duration::ZERO,
            short_since: None,
        }
    }

    /// Whether the provider has any put, get or atomic of this side's.
    pub fn has_requests(&self) -> bool {
        self.requests + self.abandoned > 0
    }

    /// Whether the peer has said that it is closing, or has ended the connection.
    pub fn has_left(&self) -> bool {
        [Control::Close, Control::CloseAck, Control::Reset]
            .into_iter()
            .any(|last| self.life.has_received(last))
    }

    /// Whether a data packet waits to go to the provider.
    #[inline(always)]
    pub fn holds_data(&self) -> bool {
        self.outgoing.queue.held() > 0
    }

    /// Whether one may go now.
    #[inline(always)]
    pub fn is_clear(&self) -> bool {
        self.life.is_alive() && self.token.is_some() && self.outgoing.has_room()
    }

    /// Notes that the peer, or its kernel or NIC, has answered. The completion of a connection request does not count:
    /// whoever took it may be a stranger.
    #[inline(always)]
    pub fn note_answer(&mut self) {
        if self.life.is_alive() && self.token.is_some() {
            self.quiet = Duration::ZERO;
        }
    }
}
