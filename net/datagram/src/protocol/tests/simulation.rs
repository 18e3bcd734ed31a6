//! A simulated network: nodes, a clock, and packets that meet a seeded fate.

use std::{
    cell::RefCell,
    collections::{BTreeMap, VecDeque},
    rc::Rc,
    time::Duration,
};

use corewire_btl::{Directory, ErrorKind, Event, Identity, Outgoing, Peer, Result, Sent};
use corewire_wire::{Address, Limits};
use fastrand::Rng;

use crate::protocol::{Card, Channel, Counters, Network, Node, Place, Settings};

/// The time between two passes of a node that is polling.
pub const TICK: Duration = Duration::from_micros(5);
pub const LATENCY: Duration = Duration::from_micros(10);
pub const SILENCE: Duration = Duration::from_secs(60);
pub const LONGEST: usize = 9000;
const PACKET: usize = 1472;

/// The odds of each mishap, for each packet.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
    /// That the sender has no room for it.
    pub refusal: f64,
}

#[derive(Debug)]
pub struct Medium {
    pub now: Duration,
    pub faults: Faults,
    /// How many packets a channel of a node holds between its passes.
    pub capacity: usize,
    /// Longer packets vanish.
    pub mtu: usize,
    pub dropped: u64,
    /// Every packet that was sent, with its destination, once this is `Some`.
    pub tape: Option<Vec<(usize, Vec<u8>)>>,
    rng: Rng,
    /// By time of arrival, and then of departure.
    flying: BTreeMap<(Duration, u64), (usize, Channel, Vec<u8>)>,
    departures: u64,
    /// For each node and channel.
    arrived: Vec<[VecDeque<Vec<u8>>; 2]>,
}

impl Medium {
    fn land(&mut self) {
        while let Some(first) = self.flying.first_entry().filter(|first| first.key().0 <= self.now) {
            let (to, channel, packet) = first.remove();
            match &mut self.arrived[to][channel as usize] {
                queue if queue.len() < self.capacity => queue.push_back(packet),
                _ => self.dropped += 1,
            }
        }
    }
}

/// One node's connection to the medium.
#[derive(Debug)]
pub struct Interface {
    medium: Rc<RefCell<Medium>>,
    nodes: BTreeMap<Peer, usize>,
}

impl Network for Interface {
    /// As on a real clock, no two readings are the same.
    fn now(&self) -> Duration {
        let medium = &mut *self.medium.borrow_mut();
        medium.now += Duration::from_nanos(1);
        medium.now
    }

    fn learn(&mut self, peer: Peer, place: &Place) -> Result<()> {
        assert_eq!(self.nodes.insert(peer, place[0].into()), None);
        Ok(())
    }

    fn transmit(&mut self, peer: Peer, channel: Channel, packet: &[u8]) -> bool {
        assert!(packet.len() <= [crate::protocol::SMALL, PACKET][channel as usize]);
        let (medium, to) = (&mut *self.medium.borrow_mut(), self.nodes[&peer]);
        let Faults { loss, duplication, reordering, refusal } = medium.faults;
        if medium.rng.f64() < refusal {
            return false;
        }
        medium.tape.iter_mut().for_each(|tape| tape.push((to, packet.to_vec())));
        for _ in 0..=u8::from(medium.rng.f64() < duplication) {
            if medium.rng.f64() < loss || packet.len() > medium.mtu {
                medium.dropped += 1;
                continue;
            }
            // Some are late by a few packets, and some by several time-outs.
            let lateness = if medium.rng.f64() < reordering { 1 << medium.rng.u32(0..9) } else { 0 };
            medium.departures += 1;
            medium.flying.insert(
                (medium.now + LATENCY * (1 + lateness), medium.departures),
                (to, channel, packet.to_vec()),
            );
        }
        true
    }
}

/// What a node has been told about one peer.
#[derive(Debug, Default)]
pub struct Record {
    pub connected: bool,
    pub sent: usize,
    pub departed: usize,
    pub received: usize,
    /// A send was refused, and no word of room has come.
    pub is_full: bool,
    pub failure: Option<(ErrorKind, String)>,
}

/// A node and its user, who checks every event.
#[derive(Debug)]
pub struct Host {
    pub node: Node<Interface>,
    /// By peer, whose number is its index in the simulation.
    pub records: Vec<Record>,
    pub is_polling: bool,
    /// Whether what arrives is checked.
    pub trusts_peers: bool,
}

/// The bytes of the message `number` from the node `from`.
fn letter(from: usize, number: usize, len: usize) -> &'static [u8] {
    static NOISE: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| {
        let mut rng = Rng::with_seed(0);
        (0..2 * LONGEST).map(|_| rng.u8(..)).collect()
    });
    &NOISE[(from * 1009 + number * 7 + len) % LONGEST..][..len]
}

impl Host {
    /// Takes every event, and returns how many there were.
    pub fn take_events(&mut self) -> usize {
        let mut count = 0;
        while let Some(event) = self.node.next_event() {
            count += 1;
            let (Event::Message(corewire_btl::Incoming { peer, .. })
            | Event::Connected(peer)
            | Event::Room(peer)
            | Event::Departed(peer, _)
            | Event::Failed(peer, _)) = event
            else {
                panic!("{event:?}")
            };
            let record = &mut self.records[peer.index()];
            assert_eq!(record.failure, None, "{event:?} came after the failure");
            assert_eq!(matches!(event, Event::Connected(_)), !record.connected, "{event:?}");
            match event {
                Event::Message(message) => {
                    let len = message.envelope.len as usize;
                    // SAFETY: it is lent until the next event.
                    let bytes = unsafe { std::slice::from_raw_parts(message.data.as_ptr(), len) }.to_vec();
                    assert!(message.data.cast::<u64>().is_aligned());
                    if self.trusts_peers {
                        assert_eq!(message.envelope.tag, record.received as u16, "out of order, or twice");
                        assert_eq!(usize::from(message.envelope.header_len), len.min(record.received % 40));
                        assert!(bytes == letter(peer.index(), record.received, len), "wrong bytes");
                    }
                    record.received += 1;
                }
                Event::Departed(_, count) => record.departed += count as usize,
                Event::Room(_) => record.is_full = false,
                Event::Failed(_, error) => record.failure = Some((error.kind(), error.to_string())),
                _ => record.connected = true,
            }
        }
        count
    }
}

#[derive(Debug)]
pub struct Simulation {
    pub hosts: Vec<Host>,
    pub medium: Rc<RefCell<Medium>>,
}

pub fn identity(index: usize) -> Identity {
    Identity([index as u8; 16])
}

impl Simulation {
    /// So many nodes, none connected, in a faultless network.
    pub fn new(seed: u64, size: usize, adjust: impl Fn(&mut Settings)) -> Self {
        let mut rng = Rng::with_seed(seed);
        let medium = Rc::new(RefCell::new(Medium {
            now: Duration::ZERO,
            faults: Faults::default(),
            capacity: 90,
            mtu: PACKET,
            dropped: 0,
            tape: None,
            rng: rng.fork(),
            flying: BTreeMap::new(),
            departures: 0,
            arrived: vec![Default::default(); size],
        }));
        let host = |index: usize| {
            let mut secret = || zerocopy::transmute!(rng.u128(..));
            let mut settings = Settings {
                identity: identity(index),
                address: Address { secret: secret(), card: Card::new(PACKET, LONGEST, [index as u8; _]) },
                key: secret(),
                packing: true,
                window: 64,
                ack_ticks: 4,
                resends: 16,
                limits: Limits {
                    floor: Duration::from_micros(200),
                    ceiling: Duration::from_secs(2),
                    silence: SILENCE,
                },
            };
            adjust(&mut settings);
            let directory = Directory::default();
            (0..size).for_each(|other| _ = directory.number(identity(other)));
            let interface = Interface { medium: medium.clone(), nodes: BTreeMap::new() };
            let records = (0..size).map(|_| Record::default()).collect();
            Host {
                node: Node::new(interface, settings, directory),
                records,
                is_polling: true,
                trusts_peers: true,
            }
        };
        Self { hosts: (0..size).map(host).collect(), medium }
    }

    /// Nodes 1 and up are connected to node 0, and all is quiet.
    pub fn star(seed: u64, size: usize, adjust: impl Fn(&mut Settings)) -> Self {
        let mut sim = Self::new(seed, size, adjust);
        (1..size).for_each(|index| sim.connect(index, 0));
        sim.run_for(Duration::from_millis(100));
        sim
    }

    pub fn now(&self) -> Duration {
        self.medium.borrow().now
    }

    pub fn record(&self, at: usize, of: usize) -> &Record {
        &self.hosts[at].records[of]
    }

    pub fn failure(&self, at: usize, of: usize) -> Option<ErrorKind> {
        self.record(at, of).failure.as_ref().map(|(kind, _)| *kind)
    }

    pub fn counters(&self, at: usize) -> Counters {
        self.hosts[at].node.shared.counters
    }

    pub fn connect(&mut self, from: usize, to: usize) {
        let (address, host) = (*self.hosts[to].node.address(), &mut self.hosts[from]);
        host.node.connect(Peer(to as u32), identity(to), &address).unwrap();
        host.records[to].connected = true;
    }

    /// Sends the next message, which `adjust` may flag. Returns whether it was taken.
    pub fn send_as(
        &mut self,
        from: usize,
        to: usize,
        len: usize,
        adjust: impl FnOnce(&mut Outgoing<'_>),
    ) -> bool {
        let Host { node, records, .. } = &mut self.hosts[from];
        let record = &mut records[to];
        if record.is_full || !record.connected {
            return false;
        }
        let (header, payload) = letter(from, record.sent, len).split_at(len.min(record.sent % 40));
        let mut message = Outgoing::new(record.sent as u16, header, payload);
        adjust(&mut message);
        match node.send(Peer(to as u32), &message).unwrap() {
            Sent::Taken => record.sent += 1,
            Sent::Full => record.is_full = true,
            other => panic!("{other:?}"),
        }
        !record.is_full
    }

    pub fn send(&mut self, from: usize, to: usize, len: usize) -> bool {
        self.send_as(from, to, len, |_| ())
    }

    /// Sends messages of `len` bytes until `count` have gone, or there is no room.
    pub fn pour(&mut self, from: usize, to: usize, len: usize, count: usize) {
        while self.record(from, to).sent < count && self.send(from, to, len) {}
    }

    /// Lets `time` go by, and then gives a pass to each node that polls. Returns whether any found something.
    pub fn step(&mut self, time: Duration) -> bool {
        self.medium.borrow_mut().now += time;
        self.medium.borrow_mut().land();
        let mut found = 0;
        for (index, host) in self.hosts.iter_mut().enumerate().filter(|(_, host)| host.is_polling) {
            let arrived = std::mem::take(&mut self.medium.borrow_mut().arrived[index]);
            for packet in arrived.into_iter().flatten() {
                host.node.receive(&packet);
                found += 1 + host.take_events();
            }
            host.node.end_pass();
            found += host.take_events();
        }
        found > 0
    }

    /// Puts the polling nodes to sleep, and returns the time until one must wake.
    fn sleep(&mut self) -> Duration {
        let polling = self.hosts.iter_mut().filter(|host| host.is_polling);
        let alarm = polling.filter_map(|host| host.node.settle()).min();
        let medium = self.medium.borrow();
        let arrival = medium.flying.first_key_value().map(|((time, _), _)| time.saturating_sub(medium.now));
        alarm.into_iter().chain(arrival).min().unwrap_or(SILENCE).max(TICK)
    }

    /// Runs until `done`, which may also act. Nodes that find nothing sleep, so a lost wake-up shows.
    pub fn run_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let (limit, mut idle) = (self.now() + 5 * SILENCE, 0);
        while !done(self) {
            assert!(
                self.now() < limit,
                "stuck: {:#?}",
                self.hosts.iter().map(|host| &host.records).collect::<Vec<_>>()
            );
            let time = if idle < 6 { TICK } else { self.sleep() };
            idle = if self.step(time) { 0 } else { idle + 1 };
        }
    }

    pub fn run_for(&mut self, time: Duration) {
        let end = self.now() + time;
        while self.now() < end {
            let time = self.sleep().min(end.saturating_sub(self.now()));
            self.step(time);
        }
    }

    /// Closes a node as a context does, and returns how long that took.
    pub fn close(&mut self, index: usize) -> Duration {
        let start = self.now();
        self.run_until(|sim| sim.hosts[index].node.linger().is_none());
        self.hosts[index].node.close();
        self.hosts[index].is_polling = false;
        self.now() - start
    }
}
