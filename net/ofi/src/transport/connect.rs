//! Makes connections. The provider loses nothing, so one is open as soon as the peer's token is known, from its
//! request or its reply.

use corewire_btl::{Identity, Peer, Result, error};
use corewire_wire::{
    Address, Control, Lifecycle,
    handshake::{Message, Token},
};

use super::{Open, close::TICK};
use crate::{address::Card, connection::Connection, defects, sockets::Sockets};

impl Open {
    /// Reads a peer's address, and fails unless it can be reached.
    pub(super) fn check_address(&self, address: &[u8]) -> Result<Address<Card>> {
        let (Address { secret, card }, own) = (Address::parse(address)?, &self.handshaker.address.card);
        own.check_match(&card)?;
        let is_here = self.liveness.finds(&card.liveness);
        if (card.confined || own.confined) && !is_here {
            let confined = if card.confined { "its" } else { "this context's" };
            return Err(error!(
                Unreachable,
                "the peer has ended or is on another host, and {confined} {} endpoint reaches no other host",
                card.provider
            ));
        }
        if !is_here {
            self.port.endpoint.info().check_apart(&card.name)?;
        }
        Ok(Address { secret, card })
    }

    pub(super) fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        if self.connections.get(peer).is_some() {
            return Ok(());
        }
        let Address { secret, card } = self.check_address(address)?;
        self.add_connection(peer, identity, &card)?;
        let life = &mut self.connections[peer].life;
        life.learn_secret(secret);
        life.connect();
        self.serve(peer);
        self.expect_socket();
        Ok(())
    }

    /// Sends an unanswered request again, at doubling intervals, if the provider may have lost it.
    #[cold]
    pub(super) fn repeat_request(&mut self, peer: Peer) {
        let connection = &mut self.connections[peer];
        let is_unanswered =
            connection.token.is_none() && connection.packets == 0 && !connection.life.owes(Control::Request);
        if is_unanswered
            && connection.quiet > TICK.saturating_mul(2u32.saturating_pow(connection.repeats))
            && defects::loses_first_packets(self.port.endpoint.info())
        {
            connection.repeats += 1;
            self.owe(peer, Control::Request);
        }
    }

    /// Acts on a handshake message, unless it has no proof.
    #[cold]
    pub(super) fn receive_handshake(&mut self, bytes: &[u8]) -> Option<()> {
        let Message { control, identity, peer, params: token, card } =
            self.handshaker.unseal(bytes, |peer| self.connections.get(peer)?.life.secret())?;
        matches!(control, Control::Request | Control::Reply).then_some(())?;
        if self.connections.get(peer).is_none() {
            let matched = self.handshaker.address.card.check_match(&card);
            let added = matched.and_then(|()| self.add_connection(peer, identity, &card));
            added.inspect_err(|error| log::warn!("ofi cannot accept {peer}: {error}")).ok()?;
        }
        let connection = &mut self.connections[peer];
        if !connection.life.is_closed() {
            connection.token.get_or_insert(token);
            connection.life.announce(&mut self.events);
            connection.life.receive(control);
            connection.life.establish();
            connection.note_answer();
            self.connections.schedule(peer);
            self.expect_socket();
        } else if connection.life.has_received(Control::Close) && connection.token.replace(token).is_none() {
            // The peer's close has overtaken this, and could not be acknowledged without the token.
            self.owe(peer, Control::CloseAck);
        }
        Some(())
    }

    /// Follows a request or a reply, for which the provider may have opened a socket.
    pub(super) fn expect_socket(&mut self) {
        self.sockets.iter_mut().for_each(Sockets::expect_new);
    }

    fn add_connection(&mut self, peer: Peer, identity: Identity, card: &Card) -> Result<()> {
        let life = Lifecycle::new(peer, identity);
        let token = Token::new(&self.key, &life);
        let liveness = (card.confined || self.liveness.finds(&card.liveness)).then_some(card.liveness);
        let destination = self.port.endpoint.insert(&card.name)?;
        self.connections.insert(peer, Connection::new(life, destination, token, liveness));
        if let Some(sockets) = &mut self.sockets
            && let Some(address) = self.port.endpoint.info().socket_address(&card.name)
        {
            sockets.add_peer(peer, address);
        }
        Ok(())
    }
}
