//! Makes links. Each side chooses the route that packets to it must show, and tells it in a hello or a welcome.
//! If both sides connect at once, both hellos are welcomed, and name the same two routes.

use corewire_btl::{Event, Identity, Peer, Result, error};
use corewire_wire::{Secret, random};
use zerocopy::little_endian::U64;

use super::{Open, ending::TICK};
use crate::{
    address::{self, Card},
    defects,
    link::{Link, Signals},
    packet::{Hello, Route},
    sockets::Sockets,
};

impl Open {
    /// Reads a peer's address, and fails unless it can be reached.
    pub(super) fn vet(&self, address: &[u8]) -> Result<(Secret, Card)> {
        let (secret, card) = address::decode(address)?;
        self.card.check_match(&card)?;
        if (card.confined || self.card.confined) && !self.pulse.finds(&card.pulse) {
            let confined = if card.confined { "its" } else { "this context's" };
            return Err(error!(
                Unreachable,
                "the peer has ended or is on another host, and {confined} {} endpoint reaches no other host",
                card.provider
            ));
        }
        self.port
            .endpoint
            .info()
            .check_apart(&card.name)
            .or_else(|error| self.pulse.finds(&card.pulse).then_some(()).ok_or(error))?;
        Ok((secret, card))
    }

    pub(super) fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        if self.links.get(peer).is_some() {
            return Ok(());
        }
        let (secret, card) = self.vet(address)?;
        self.add_link(peer, &card)?;
        let link = &mut self.links[peer];
        let hello = Hello { identity: self.identity, route: link.own_route, card: self.card.clone() };
        link.hello = hello.seal(&secret, identity);
        self.signal(peer, Signals::HELLO);
        self.serve(peer);
        self.expect_socket();
        Ok(())
    }

    /// Sends an unanswered hello again, at doubling intervals, if the provider may have lost it.
    #[cold]
    pub(super) fn repeat_hello(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        let is_unanswered = link.route.is_none() && link.packets == 0 && !link.owed.contains(Signals::HELLO);
        if is_unanswered
            && link.quiet > TICK.saturating_mul(2u32.saturating_pow(link.repeats))
            && defects::loses_hellos(self.port.endpoint.info())
        {
            link.repeats += 1;
            self.signal(peer, Signals::HELLO);
        }
    }

    /// Answers a hello. Returns whether it was a true one.
    #[cold]
    pub(super) fn greet(&mut self, body: &[u8]) -> bool {
        let Some(Hello { identity, route, card }) = Hello::unseal(body, &self.secret, self.identity) else {
            return false;
        };
        let peer = self.directory.number(identity);
        if self.links.get(peer).is_none() {
            if let Err(error) = self.card.check_match(&card).and_then(|()| self.add_link(peer, &card)) {
                log::warn!("ofi cannot accept {peer}: {error}");
                return false;
            }
            self.report(Event::Connected(peer));
        }
        let link = &mut self.links[peer];
        if link.is_open() && !link.sent.contains(Signals::WELCOME) {
            link.learn_route(route);
            link.note_answer();
            self.signal(peer, Signals::WELCOME);
            self.expect_socket();
        }
        true
    }

    /// Follows a call or an answer, for which the provider may have opened a socket.
    pub(super) fn expect_socket(&mut self) {
        self.sockets.iter_mut().for_each(Sockets::expect_new);
    }

    fn add_link(&mut self, peer: Peer, card: &Card) -> Result<()> {
        let own_route = Route { ticket: U64::from_bytes(random()?), peer: peer.0.into() };
        let pulse = (card.confined || self.pulse.finds(&card.pulse)).then_some(card.pulse);
        let destination = self.port.endpoint.insert(&card.name)?;
        self.links.insert(peer, Link::new(destination, own_route, pulse));
        if let Some(sockets) = &mut self.sockets
            && let Some(address) = self.port.endpoint.info().socket_address(&card.name)
        {
            sockets.add_peer(peer, address);
        }
        Ok(())
    }
}
