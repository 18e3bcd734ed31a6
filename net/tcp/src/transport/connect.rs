//! How a link gets its connection, whichever side calls.
//!
//! Frames wait in the outflow until one connection has won, so none is ever on a loser. If both sides have said
//! hello, the call of the one with the lower identity wins.

use std::net::SocketAddr;

use corewire_btl::{Error, Event, Identity, Peer, Result, error};
use corewire_wire::{Secret, interfaces, params};

use super::Tcp;
use crate::{
    address::Address,
    dial::Dial,
    handshake::{Kind, REFUSED, WELCOME},
    link::Stage,
    parley::Parley,
    poller::{Interest, Token},
    socket::Socket,
};

impl Tcp {
    /// The secret in `address`, and its endpoints in the order to try them.
    pub(super) fn plan(&self, address: &[u8]) -> Result<(Secret, Vec<SocketAddr>)> {
        let Address { secret, site, buffer, endpoints } = Address::parse(address)?;
        if buffer != self.own.buffer {
            let (own, size, limit) = (self.own.buffer, params::EAGER_BUFFER.name, params::EAGER_MAX.name);
            return Err(error!(
                Unreachable,
                "the peer has buffers of {buffer} bytes and this context of {own}: both need the same {size}, and \
                 {limit} at -1 in both or neither"
            ));
        }
        let offered: Vec<_> = endpoints.iter().map(SocketAddr::ip).collect();
        let order = interfaces::to_try(&self.interfaces, &offered, site == self.own.site);
        if order.is_empty() {
            let name = params::INTERFACES.name;
            return Err(error!(
                Unreachable,
                "the peer is on another host, and listens only at loopback ({name})"
            ));
        }
        let endpoint = |ip| endpoints.iter().copied().find(|endpoint| endpoint.ip() == ip);
        Ok((secret, order.into_iter().filter_map(endpoint).collect()))
    }

    /// Keeps what it takes to call `peer`, unless it has called first.
    pub(super) fn note_peer(&mut self, peer: Peer, address: &[u8]) -> Result<()> {
        let (secret, endpoints) = self.plan(address)?;
        if self.links.find(peer).is_none() {
            self.links.add(peer, Stage::Idle(secret, endpoints.into()));
        }
        self.links[peer].check()
    }

    /// Sees that a connection to `peer` stands or is being made. An error is the link's.
    #[cold]
    pub(super) fn need_connection(&mut self, peer: Peer) -> Result<()> {
        let link = self.links.find(peer).ok_or_else(|| error!(Invalid, "tcp does not know {peer}"))?;
        if let Stage::Idle(secret, endpoints) = &link.stage {
            link.stage = Stage::Dialling(Box::new(Dial::new(peer, *secret, endpoints)));
            if self.directory.identity(peer) == Some(self.identity) {
                self.connect_to_itself(peer);
            } else {
                self.advance_dial(peer);
            }
        }
        self.links[peer].check()
    }

    fn connect_to_itself(&mut self, peer: Peer) {
        let mirror = Socket::mirror(self.own.endpoints[0].ip())
            .and_then(|socket| self.poller.add(&socket, Token::Link(peer), Interest::Read).map(|()| socket));
        match mirror {
            Ok(socket) => self.establish(peer, socket),
            Err(cause) => self.fail(peer, Error::system("connect this context to itself", cause)),
        }
    }

    #[cold]
    pub(super) fn advance_dial(&mut self, peer: Peer) {
        let Stage::Dialling(dial) = &mut self.links[peer].stage else { return };
        match dial.advance(self.identity, self.silence, &mut self.poller) {
            Ok(None) => {}
            Ok(Some(socket)) => self.establish(peer, socket),
            Err(error) => self.fail(peer, error),
        }
    }

    /// Gives its verdict to a caller that has proved itself.
    #[cold]
    pub(super) fn judge_caller(&mut self, identity: Identity, mut parley: Parley) {
        let peer = self.directory.number(identity);
        let verdict = match self.links.find(peer).map(|link| &link.stage) {
            // It gets no verdict, and takes this side's call instead.
            Some(Stage::Open(_)) => return,
            Some(Stage::Dialling(dial)) if dial.has_said_hello() && self.identity < identity => return,
            Some(Stage::Failed(_)) => REFUSED,
            _ => WELCOME,
        };
        if parley.say(Kind::Verdict, verdict).is_err() || verdict == REFUSED {
            return;
        }
        if self.links.find(peer).is_none() {
            self.events.push_back(Event::Connected(peer));
        }
        self.establish(peer, parley.socket);
    }

    /// Gives the link its socket, which the poller knows. Any dial of its own ends.
    fn establish(&mut self, peer: Peer, socket: Socket) {
        log::debug!("tcp: {peer} is at {:?}", socket.far_end());
        self.silence.end_handshake(&socket);
        self.poller.change(&socket, Token::Link(peer), Interest::Read);
        match self.links.find(peer) {
            Some(link) => link.stage = Stage::Open(socket),
            None => self.links.add(peer, Stage::Open(socket)),
        }
        self.list(peer);
    }
}
