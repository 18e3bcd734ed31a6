//! Makes connections. The handshake goes by datagrams, which may be lost, so it is repeated.
//!
//! A request is answered once the queue pairs are paired. The reply shows that the other end is ready, so the caller's
//! connection is open, and it says so in an empty reliable message. That opens the other side's too.

use std::time::Duration;

use corewire_btl::{ErrorKind, Identity, Peer, Result, error};
use corewire_ibverbs_sys::ibv_qp_attr;
use corewire_wire::{Control, Lifecycle, Limits, RetryTimer, State, handshake::Message, params::SILENCE};

use super::Verbs;
use crate::{
    address::Card,
    connection::{Connection, Pairs},
};

const FIRST_RETRY: Duration = Duration::from_millis(10);
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// How soon a message is tried again that the listener had no room for.
const NO_ROOM: Duration = Duration::from_micros(100);

impl Verbs {
    /// The connection to `peer`, which is idle if it is new.
    pub(super) fn add_peer(&mut self, peer: Peer, identity: Identity, card: Card) -> &mut Connection {
        if self.connections.get(peer).is_none() {
            self.connections
                .insert(peer, Connection { life: Lifecycle::new(peer, identity), card, pairs: None });
        }
        &mut self.connections[peer]
    }

    /// Calls `peer`, if this is the first use of it. Fails unless its connection is yet to open, or to be reported
    /// as failed.
    #[cold]
    pub(super) fn await_open(&mut self, peer: Peer) -> Result<()> {
        let connection = self
            .connections
            .get_mut(peer)
            .ok_or_else(|| error!(Invalid, "verbs has no address for {peer}"))?;
        connection.life.check_send()?;
        if connection.life.connect() {
            self.create_pairs(peer);
            self.advance_handshake(peer);
        }
        Ok(())
    }

    /// Acts on a datagram, if it is a handshake message with the right proof.
    #[cold]
    pub(super) fn receive_handshake(&mut self, datagram: &[u8]) {
        let message = self.handshaker.unseal(datagram, |peer| self.connections.get(peer)?.life.secret());
        let Some(Message { control, identity, peer, params, card }) = message else {
            return self.counts.strangers += 1;
        };
        self.add_peer(peer, identity, card).life.receive(control);
        let Connection { life, pairs, .. } = &mut self.connections[peer];
        life.announce(&mut self.events);
        match life.state() {
            State::Connecting if pairs.is_none() => self.create_pairs(peer),
            State::Connecting => {}
            // Requests are repeated, so they and their replies may come after they are needed.
            _ => return self.halt(peer),
        }
        let Some(pairs) = &mut self.connections[peer].pairs else { return };
        // Each figure is the lesser of the two ends'.
        let own = &self.handshaker.address.card;
        let (path_mtu, reads) = (own.mtu.min(card.mtu).into(), own.reads.min(card.reads));
        let path = ibv_qp_attr { ah_attr: self.port.path(&card.place), path_mtu, ..self.retrying };
        match pairs.pair(params, ibv_qp_attr { max_rd_atomic: reads, max_dest_rd_atomic: reads, ..path }) {
            Ok(()) if control == Control::Reply => match pairs.sender.ready(&mut self.shared) {
                Ok(()) => self.establish(peer),
                Err(error) => self.fail(peer, error),
            },
            Ok(()) => self.advance_handshake(peer),
            Err(error) => self.fail(peer, error.within(format_args!("cannot connect to {peer}"))),
        }
    }

    /// Both ends are known to be ready.
    #[cold]
    pub(super) fn establish(&mut self, peer: Peer) {
        let Connection { life, pairs: Some(pairs), .. } = &mut self.connections[peer] else { return };
        self.counts.connections += u64::from(life.establish());
        pairs.sender.queue.report(peer, true, &mut self.events);
    }

    /// Sends the handshake messages that are due, and gives up on a peer that has been silent for too long.
    pub(super) fn advance_handshake(&mut self, peer: Peer) {
        let now = self.now();
        let Connection { life, pairs: Some(pairs), .. } = &mut self.connections[peer] else { return };
        if now >= pairs.timer.deadline(true) {
            if !pairs.timer.expire(now) {
                let cause = "it has died, makes no progress, or cannot be reached from";
                let (port, silence, limit) = (&self.port.name, self.silence, SILENCE.name);
                let reason =
                    error!(PeerDied, "{peer} did not connect within {silence:?} ({limit}): {cause} {port}");
                return self.fail(peer, reason);
            }
            life.repeat();
        }
        let deadline = pairs.timer.deadline(true);
        let is_sent = life.owed().all(|control| self.send_control(peer, control));
        self.connections.set_alarm(peer, if is_sent { deadline } else { now + NO_ROOM });
    }

    /// Sends a handshake message. Returns false if the listener has no room for it.
    pub(super) fn send_control(&mut self, peer: Peer, control: Control) -> bool {
        let Connection { life, card, pairs: Some(pairs) } = &mut self.connections[peer] else { return true };
        let message = self.handshaker.seal(control, pairs.numbers(), life);
        match self.listener.send(self.port.path(&card.place), card.listener.get(), &message) {
            Ok(false) => return false,
            Ok(true) => {}
            // As good as lost. RoCE asks for the peer's Ethernet address here, and may get it next time.
            Err(error) => log::debug!("verbs: cannot send a datagram to {peer} at {}: {error}", card.place),
        }
        life.mark_sent(control);
        true
    }

    /// Makes this side's queue pairs, or fails the connection.
    fn create_pairs(&mut self, peer: Peer) {
        let completions = self.budget.handshakes() + (self.owners.len() / 2 + 1) * Pairs::COMPLETIONS;
        let limits = Limits { floor: FIRST_RETRY, ceiling: LONGEST_RETRY, silence: self.silence };
        let (card, now) = (self.connections[peer].card, self.now());
        let make = || {
            self.fatal.clone().map_or(Ok(()), Err)?;
            self.queues.local.reserve(completions)?;
            Pairs::new(peer, &card, RetryTimer::new(limits, now), &self.queues, &self.receiver)
        };
        let made = match make() {
            Err(error) if error.kind() == ErrorKind::Limit && self.regions.cache.evict_idle() => make(),
            made => made,
        };
        match made {
            Ok(pairs) => {
                self.owners.extend(pairs.both().map(|pair| (pair.number(), peer)));
                self.connections[peer].pairs = Some(Box::new(pairs));
            }
            Err(error) => self.fail(peer, error.within(format_args!("cannot connect to {peer}"))),
        }
    }
}
