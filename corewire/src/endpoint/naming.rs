//! What the [connection manager](crate::cm) asks of the endpoints. It knows its peers by their identities.

use std::{net::SocketAddr, time::Duration};

use corewire_btl::{Identity, Peer, Result, error, fork::Uninherited};
use corewire_shm::Shm;

use super::{Endpoints, transports::Route, wire::Nop};
use crate::address::Address;

impl Endpoints {
    /// Whether the context with this `identity` is a peer whose end has yet to be reported.
    pub fn is_peer(&self, identity: Identity) -> bool {
        self.numbered(identity).is_some_and(|peer| !self.peers[peer].has_failed())
    }

    /// Whether it has been a peer, and takes no new operation.
    pub fn has_ended(&self, identity: Identity) -> bool {
        self.numbered(identity).is_some_and(|peer| self.peers[peer].check_welcome().is_err())
    }

    pub fn identity_of(&self, peer: Peer) -> Option<Identity> {
        self.directory.identity(peer)
    }

    /// Every context that has connected so far has a lower number than this.
    pub fn next_number(&mut self) -> Peer {
        self.transports.shm.iter_mut().for_each(Shm::read_socket_unasked);
        self.directory.next_number()
    }

    /// Ends the earlier connection to `identity`, so that the next gets a new number. Returns false until it has ended. A live
    /// one that is not numbered `before` is that next one, which another handshake has made.
    ///
    /// It is called between the transports' passes.
    pub fn renew(&mut self, identity: Identity, before: Peer) -> Result<bool> {
        // A hello of the earlier one that is read later would be taken for the new one's.
        let caller = self.transports.shm.as_mut().and_then(|shm| shm.find_caller(identity));
        let Some(peer) = self.numbered(identity) else { return Ok(caller.is_none()) };
        if peer >= before && !self.has_ended(identity) {
            return Ok(true);
        }
        if self.is_rank(peer) {
            return Err(error!(Invalid, "it is rank {}, and a rank that has ended cannot come back", peer.0));
        } else if self.peers[peer].has_failed() {
            self.release_identity(peer);
            return Ok(true);
        } else if self.peers[peer].leave.is_none() {
            self.write_off(
                peer,
                error!(Disconnected, "{peer} has ended this connection, and makes a new one"),
            );
        }
        Ok(false)
    }

    /// This context's address, without `shm` if that would refuse the client.
    pub fn address_for_client(&mut self, is_same_user: bool) -> Vec<u8> {
        let whole = self.address();
        match Address::parse(&whole) {
            Ok(mut address) if !(is_same_user && self.transports.shm.as_ref().is_some_and(Shm::has_room)) => {
                address.parts.retain(|&(name, _)| name != Shm::NAME.as_bytes());
                address.encode()
            }
            _ => whole,
        }
    }

    /// Connects to a server that has given its address, and listens at `port` if that is TCP.
    pub fn connect_by_name(&mut self, address: &[u8], port: Option<SocketAddr>) -> Result<Peer> {
        let peer = self.connect(address)?;
        self.mark_named(peer);
        if let Some(port) = port {
            let networks = Vec::from_iter(self.transports.networks());
            networks.into_iter().for_each(|route| self.transports.get(route).reach_through(peer, port));
        }
        // The server hears of a client only once that has sent something.
        self.send_record(peer, &Nop {});
        Ok(peer)
    }

    /// Offers the networks a socket that has called at a server's port. Returns whether one has taken it.
    pub fn admit(&mut self, socket: Uninherited, time: Duration) -> bool {
        let (networks, mut socket) = (Vec::from_iter(self.transports.networks()), Some(socket));
        networks.into_iter().for_each(|route| self.transports.get(route).admit(&mut socket, time));
        self.wake_network();
        socket.is_none()
    }

    /// Has `shm` test now whether a context that has hung up is dead.
    pub fn check_on(&mut self, identity: Identity) {
        let peer = self.numbered(identity).filter(|&peer| self.peers[peer].route == Route::LOCAL);
        if let (Some(peer), Some(shm)) = (peer, &mut self.transports.shm) {
            shm.check_on(peer);
        }
    }

    /// Gives `peer` no access from now on that a disconnect could not take back, unless it is a rank.
    pub(super) fn mark_named(&mut self, peer: Peer) {
        self.peers[peer].is_named = !self.is_rank(peer);
        if self.peers[peer].is_settled() {
            self.peers[peer].transport_mark =
                self.transport_mark(self.peers[peer].route, self.peers[peer].is_named);
        }
    }

    fn numbered(&self, identity: Identity) -> Option<Peer> {
        self.directory.find(identity).filter(|&peer| self.peers.find(peer).is_some())
    }
}
