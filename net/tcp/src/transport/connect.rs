//! How a connection gets its socket, whichever side calls.
//!
//! Frames wait in the writer until one socket has won, so none is ever on a loser. If both sides have sent a request,
//! that of the one with the lower identity wins.

use std::net::SocketAddr;

use corewire_btl::{Error, Identity, Peer, Result, error};
use corewire_wire::{Address, Control, Secret, interfaces, params};

use super::Tcp;
use crate::{
    address::Card,
    connection::Connection,
    connector::Connector,
    handshake::Handshake,
    keepalive,
    poller::{READ, Token},
    socket::Socket,
};

impl Tcp {
    /// The secret in `address`, and its endpoints in the order to try them.
    pub(super) fn plan(&self, address: &[u8]) -> Result<(Secret, Vec<SocketAddr>)> {
        let Address { secret, card: Card { site, buffer, endpoints } } = Address::parse(address)?;
        params::check_buffer_sizes(self.own.card.buffer, buffer)?;
        let offered: Vec<_> = endpoints.iter().map(SocketAddr::ip).collect();
        let order = interfaces::to_try(&self.interfaces, &offered, site == self.own.card.site);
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
    pub(super) fn add_peer(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        let (secret, endpoints) = self.plan(address)?;
        if self.connections.get(peer).is_none() {
            let mut connection = Connection::new(peer, identity, self.pool.size());
            connection.life.learn_secret(secret);
            connection.connector = Some(Box::new(Connector::new(peer, secret, self.silence, &endpoints)));
            self.connections.insert(peer, connection);
        }
        self.connections[peer].life.check()
    }

    /// Sees that the connection to `peer` has a socket or is getting one.
    #[cold]
    pub(super) fn need_socket(&mut self, peer: Peer) -> Result<()> {
        let connection =
            self.connections.get_mut(peer).ok_or_else(|| error!(Invalid, "tcp does not know {peer}"))?;
        if connection.life.connect() {
            if connection.life.identity == self.identity {
                self.connect_to_itself(peer);
            } else {
                self.advance_connector(peer);
            }
        }
        self.connections[peer].life.check()
    }

    fn connect_to_itself(&mut self, peer: Peer) {
        let mirror = Socket::mirror(self.own.card.endpoints[0].ip())
            .and_then(|socket| self.poller.add(&socket, Token::Connection(peer), READ).map(|()| socket));
        match mirror {
            Ok(socket) => self.establish(peer, socket),
            Err(cause) => self.fail(peer, Error::system("connect this context to itself", cause)),
        }
    }

    #[cold]
    pub(super) fn advance_connector(&mut self, peer: Peer) {
        let Some(connector) = &mut self.connections[peer].connector else { return };
        match connector.advance(self.identity, &mut self.poller) {
            Ok(None) => {}
            Ok(Some(socket)) => self.establish(peer, socket),
            Err(error) => self.fail(peer, error),
        }
    }

    /// Answers the request of a caller that has proved itself.
    #[cold]
    pub(super) fn answer_request(&mut self, identity: Identity, mut handshake: Handshake) {
        let peer = self.directory.number(identity);
        let wins = |own: &Connector| own.has_sent_request() && self.identity < identity;
        let answer = match self.connections.get(peer) {
            // It gets no answer, and takes this side's socket instead.
            Some(known) if known.socket.is_some() || known.connector.as_deref().is_some_and(wins) => return,
            Some(connection) if connection.life.is_closed() => Control::Reset,
            _ => Control::Reply,
        };
        if handshake.send(answer, self.identity.0).is_err() || answer == Control::Reset {
            return;
        }
        if self.connections.get(peer).is_none() {
            self.connections.insert(peer, Connection::new(peer, identity, self.pool.size()));
        }
        self.connections[peer].life.announce(&mut self.events);
        self.establish(peer, handshake.socket);
    }

    /// Gives the connection its socket, which the poller knows. Any attempt of its own ends.
    fn establish(&mut self, peer: Peer, socket: Socket) {
        log::debug!("tcp: {peer} is at {:?}", socket.far_end());
        keepalive::end_handshake(&socket);
        self.poller.change(&socket, Token::Connection(peer), READ);
        let connection = &mut self.connections[peer];
        (connection.connector, connection.socket) = (None, Some(socket));
        connection.life.establish();
        self.connections.schedule(peer);
    }
}
