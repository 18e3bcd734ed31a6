//! The [`Btl`]: a [`Node`] on a [`Nic`], and the pass that feeds it.

use std::time::Duration;

use corewire_btl::{Attributes, Btl, Error, Event, Identity, Outgoing, Peer, Result, Sent, Setup, Sleep};
use corewire_wire::{
    Address, Limits, Secret,
    params::{EAGER_BUFFER, EAGER_MAX, PACKING, SILENCE},
    record,
};

use crate::{
    location::Location,
    nic::Nic,
    offer::Offer,
    params::{ACK_TICKS, MIN_TIMEOUT, RESENDS, WINDOW},
    protocol::{Card, Channel, Counters, HEADER, Node, SMALL, Settings},
};

/// The most packets that a pass takes from one channel.
const BUDGET: usize = 64;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(2);

/// How far a pass has come.
#[derive(Clone, Copy, Debug)]
enum Pass {
    /// It may take so many more packets from this channel.
    Reading(Channel, usize),
    /// It hands over the last events.
    Ending,
}

impl Pass {
    const START: Self = Self::Reading(Channel::Priority, BUDGET);
}

/// Reliable, ordered messages over a provider's unreliable datagrams.
#[derive(Debug)]
pub struct Datagram {
    node: Node<Nic>,
    attributes: Attributes,
    pass: Pass,
    /// For each channel, whether the last look found nothing.
    was_empty: [bool; 2],
}

impl Datagram {
    /// Its name in `COREWIRE_TRANSPORTS`.
    pub const NAME: &'static str = "datagram";

    /// Opens two endpoints on the best provider and device. The error says why none is usable.
    pub fn open(setup: &Setup<'_>) -> Result<Self> {
        let config = setup.config;
        let (offer, eager_max, window) =
            (Offer::best(config)?, config.signed(&EAGER_MAX), config.number(&WINDOW));
        // The longest record. With eager off it fits the smallest packet, and no buffer is larger than that.
        let room = if eager_max < 0 { SMALL - HEADER } else { config.number(&EAGER_BUFFER) / 8 * 8 };
        let (packet, message) = (offer.packet.min(HEADER + room), record::longest_in(room));
        let nic = Nic::open(&offer.info, packet, window)?;
        let card = Card::new(packet, message, nic.location.place());
        let settings = Settings {
            identity: setup.identity,
            address: Address { secret: Secret::draw()?, card },
            key: Secret::draw()?,
            packing: config.is_on(&PACKING),
            window: window as u8,
            ack_ticks: config.number(&ACK_TICKS),
            resends: config.number(&RESENDS),
            limits: Limits {
                floor: config.time(&MIN_TIMEOUT),
                ceiling: LONGEST_TIMEOUT,
                silence: config.time(&SILENCE),
            },
        };
        let mut attributes = Attributes::new(Self::NAME, offer.priority, message);
        attributes.eager_max = eager_max;
        let node = Node::new(nic, settings, setup.directory.clone());
        Ok(Self { node, attributes, pass: Pass::START, was_empty: [true; 2] })
    }

    /// Gives the node one packet from `channel`. Returns whether to look for another in this pass.
    #[inline]
    fn read(&mut self, channel: Channel) -> bool {
        let arrival = self.node.shared.network.ports[channel as usize].receive();
        let was_empty = std::mem::replace(&mut self.was_empty[channel as usize], arrival.is_none());
        let Some((mut buffer, packet)) = arrival else { return false };
        self.node.receive(&buffer.bytes()[packet]);
        self.node.shared.network.ports[channel as usize].inner.recycle(buffer);
        // A message after a quiet spell is likely alone, and a look in vain would delay the reply to it.
        !(was_empty && self.node.has_events())
    }
}

// SAFETY: a message is lent from the node's own memory while it is pinned, or until its next event is asked for, which
// only `poll` does. Envelopes are checked as they are unpacked. Nothing is reserved, registered or posted.
unsafe impl Btl for Datagram {
    fn attributes(&self) -> Attributes {
        self.attributes
    }

    fn address(&self) -> Vec<u8> {
        self.node.address().encode()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        let (nic, place) = (&self.node.shared.network, Address::<Card>::parse(address)?.card.place);
        let theirs = Location::of(&place);
        nic.location.reaches(theirs)?;
        let is_here = theirs.site == nic.location.site;
        if is_here { Ok(()) } else { nic.info().check_apart(theirs.name(Channel::Data)) }
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.node.connect(peer, identity, &Address::parse(address)?)
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.node.disconnect(peer, reason);
    }

    fn forget(&mut self, peer: Peer) {
        self.node.forget(peer);
    }

    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        self.node.send(peer, &message)
    }

    fn poll(&mut self) -> Option<Event> {
        loop {
            match self.node.next_event() {
                Some(Event::Failed(peer, reason)) => {
                    let [priority, data] = &self.node.shared.network.ports;
                    return Some(Event::Failed(peer, data.correct(peer, priority.correct(peer, reason))));
                }
                Some(event) => return Some(event),
                None => {}
            }
            self.pass = match self.pass {
                Pass::Reading(channel, left @ 1..) => {
                    Pass::Reading(channel, if self.read(channel) { left - 1 } else { 0 })
                }
                Pass::Reading(Channel::Priority, 0) => Pass::Reading(Channel::Data, BUDGET),
                Pass::Reading(Channel::Data, 0) => {
                    self.node.end_pass();
                    Pass::Ending
                }
                Pass::Ending => {
                    self.pass = Pass::START;
                    return None;
                }
            }
        }
    }

    fn pin(&mut self) -> bool {
        self.node.pin();
        true
    }

    fn unpin(&mut self) {
        self.node.unpin();
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        if let Some(limit) = self.node.settle() {
            sleep.wake_after(limit);
        }
        self.node.shared.network.ports.iter_mut().for_each(|port| port.arm(sleep));
    }

    fn describe(&mut self, peer: Peer) -> String {
        let (info, size) = (self.node.shared.network.info(), self.node.packet_size(peer).unwrap_or(0));
        format!("{}, in packets of up to {size} bytes", info.name())
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Counters { packets, resends, acks, probes, duplicates, strays } = self.node.shared.counters;
        let nic = &self.node.shared.network;
        let data = &nic.ports[Channel::Data as usize];
        let ((assembling, bytes), posted) = (self.node.eager_memory(), data.inner.footprint_above(SMALL));
        let (buffers, bytes) = (assembling + if posted > 0 { data.receives } else { 0 }, bytes + posted);
        vec![
            ("packets", packets),
            ("resends", resends),
            ("acks", acks),
            ("probes", probes),
            ("duplicates", duplicates),
            ("strays", strays),
            ("refused", nic.refused),
            ("eager_buffers", buffers as u64),
            ("eager_bytes", bytes as u64),
        ]
    }

    fn linger(&mut self) -> Option<Peer> {
        self.node.linger()
    }

    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        self.node.unacknowledged(peer)
    }

    fn close(&mut self) {
        self.node.close();
    }
}
