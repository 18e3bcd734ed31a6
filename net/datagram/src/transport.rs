//! The [`Btl`]: a [`Station`] on a [`Nic`], and the pass that feeds it.

use corewire_btl::{Attributes, Btl, Error, Event, Identity, Outgoing, Peer, Result, Sent, Setup, Sleep};
use corewire_wire::{
    Secret,
    params::{EAGER_BUFFER, EAGER_MAX, PACKING, SILENCE},
    record,
};
use zerocopy::IntoBytes;

use crate::{
    nic::Nic,
    offer::Offer,
    params::{ACK_TICKS, MIN_TIMEOUT, RESENDS, WINDOW},
    place::Whereabouts,
    protocol::{Address, Card, Channel, Counters, HEADER, Limits, SMALL, Settings, Station},
};

/// The most packets that a pass takes from one channel.
const BUDGET: usize = 64;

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
    station: Station<Nic>,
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
        let settings = Settings {
            identity: setup.identity,
            address: Address::new(Secret::draw()?, Card::new(packet, message, nic.whereabouts.place())),
            key: Secret::draw()?,
            packing: config.is_on(&PACKING),
            window: window as u8,
            ack_ticks: config.number(&ACK_TICKS),
            resends: config.number(&RESENDS),
            limits: Limits { floor: config.time(&MIN_TIMEOUT), silence: config.time(&SILENCE) },
        };
        let mut attributes = Attributes::new(Self::NAME, offer.priority, message);
        attributes.eager_max = eager_max;
        let station = Station::new(nic, settings, setup.directory.clone());
        Ok(Self { station, attributes, pass: Pass::START, was_empty: [true; 2] })
    }

    /// Gives the station one packet from `channel`. Returns whether to look for another in this pass.
    #[inline]
    fn read(&mut self, channel: Channel) -> bool {
        let arrival = self.station.network_mut().ports[channel as usize].receive();
        let was_empty = std::mem::replace(&mut self.was_empty[channel as usize], arrival.is_none());
        let Some(arrival) = arrival else { return false };
        // SAFETY: the buffer is left alone until it is released.
        self.station.receive(unsafe { arrival.packet.as_ref() });
        self.station.network_mut().ports[channel as usize].release(arrival);
        // A message out of the blue is likely alone, and a look in vain would delay the reply to it.
        !(was_empty && self.station.has_events())
    }
}

// SAFETY: a message is lent from the station's own memory until its next event is asked for, which only `poll`
// does, and envelopes are checked as they are unpacked. Nothing is reserved, registered or posted.
unsafe impl Btl for Datagram {
    fn attributes(&self) -> Attributes {
        self.attributes
    }

    fn address(&self) -> Vec<u8> {
        self.station.address().as_bytes().to_vec()
    }

    fn reaches(&mut self, _: Identity, address: &[u8]) -> Result<()> {
        let (nic, place) = (self.station.network(), Address::parse(address)?.card.place);
        let theirs = Whereabouts::of(&place);
        nic.whereabouts.reaches(theirs)?;
        if theirs.site == nic.whereabouts.site {
            Ok(())
        } else {
            nic.info().check_apart(theirs.name(Channel::Data))
        }
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.station.connect(peer, identity, &Address::parse(address)?)
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.station.disconnect(peer, reason);
    }

    fn forget(&mut self, peer: Peer) {
        self.station.forget(peer);
    }

    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        self.station.send(peer, &message)
    }

    fn poll(&mut self) -> Option<Event> {
        loop {
            match self.station.next_event() {
                Some(Event::Failed(peer, reason)) => {
                    let ports = self.station.network().ports.iter();
                    return Some(Event::Failed(
                        peer,
                        ports.fold(reason, |reason, port| port.correct(peer, reason)),
                    ));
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
                    self.station.end_pass();
                    Pass::Ending
                }
                Pass::Ending => {
                    self.pass = Pass::START;
                    return None;
                }
            }
        }
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        if let Some(limit) = self.station.settle() {
            sleep.wake_after(limit);
        }
        self.station.network_mut().ports.iter_mut().for_each(|port| port.arm(sleep));
    }

    fn describe(&mut self, peer: Peer) -> String {
        let (info, size) = (self.station.network().info(), self.station.packet_size(peer).unwrap_or(0));
        format!("{} on {}, in packets of up to {size} bytes", info.provider(), info.device())
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Counters { packets, resends, acks, probes, duplicates, strays } = self.station.counters();
        let nic = self.station.network();
        let eager_ports = nic.ports.iter().filter(|port| port.size() > SMALL).map(|port| port.memory());
        let (buffers, bytes) =
            eager_ports.fold(self.station.eager_memory(), |sum, one| (sum.0 + one.0, sum.1 + one.1));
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
        self.station.linger()
    }

    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        self.station.unacknowledged(peer)
    }

    fn close(&mut self) {
        self.station.close();
    }
}
