//! A datagram node, and a peer that knows its secret and its token, so that its packets are believed.

#![no_main]

use std::{collections::VecDeque, time::Duration};

use corewire::btl::{Directory, Event, Identity, Outgoing, Peer, Result, error};
use corewire_datagram::fuzzing::{Card, Channel, Header, Kind, Network, Node, Place, SMALL, Settings};
use corewire_fuzz::{Input, bytes_of};
use corewire_wire::{
    Address, Control, Lifecycle, Limits, Secret,
    handshake::{Handshaker, Token},
};
use zerocopy::{FromBytes, FromZeros, IntoBytes, TryFromBytes};

const OWN: Identity = Identity([1; 16]);
const OTHER: Identity = Identity([2; 16]);
const PEER: Peer = Peer(0);
const PACKET: usize = 1472;
const LONGEST: usize = 9000;
/// Where streams start.
const FIRST: u32 = u32::MAX - 40;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let mut run = Run::new(&mut input);
    while !input.is_empty() && run.step(&mut input) {
        run.take_events();
    }
    run.node.close();
});

/// Notes what the peer needs from the packets that are sent to it.
#[derive(Default)]
struct Wire {
    now: Duration,
    is_full: bool,
    token: Token,
    /// The numbers in the last packet.
    seq: u32,
    ack: u32,
}

impl Network for Wire {
    fn now(&self) -> Duration {
        self.now
    }

    fn learn(&mut self, _: Peer, _: &Place) -> Result<()> {
        Ok(())
    }

    fn transmit(&mut self, _: Peer, channel: Channel, packet: &[u8]) -> bool {
        assert!(packet.len() <= [SMALL, PACKET][channel as usize]);
        let (header, _) = Header::try_ref_from_prefix(packet).unwrap();
        if header.kind == Kind::Handshake {
            // It follows the kind, the version, the control and the identity.
            self.token = Token::read_from_prefix(&packet[3 + size_of::<Identity>()..]).unwrap().0;
        } else {
            (self.seq, self.ack) = (header.seq.get(), header.ack.get());
        }
        !self.is_full
    }
}

struct Run {
    node: Node<Wire>,
    /// The peer's.
    address: Address<Card>,
    /// The records that it has yet to send.
    stream: VecDeque<u8>,
    /// How many messages have been taken, and have not departed.
    taken: u32,
    is_closing: bool,
    has_failed: bool,
}

impl Run {
    /// The handshake has got as far as the input likes, and most often to its end.
    fn new(input: &mut Input<'_>) -> Self {
        let settings = Settings {
            identity: OWN,
            address: Address { secret: Secret::new_zeroed(), card: Card::new(PACKET, LONGEST, [0; _]) },
            key: Secret::new_zeroed(),
            packing: input.flag(),
            window: input.pick(&[64, 2]),
            ack_ticks: 2,
            resends: 4,
            limits: Limits {
                floor: Duration::from_micros(200),
                ceiling: Duration::from_secs(2),
                silence: Duration::from_secs(60),
            },
        };
        let card =
            Card::new(input.mostly(PACKET as u64) as usize, input.mostly(LONGEST as u64) as usize, [0; _]);
        let mut run = Self {
            node: Node::new(
                Wire { seq: FIRST, ack: FIRST, ..Wire::default() },
                settings,
                Directory::default(),
            ),
            address: Address { secret: Secret::new_zeroed(), card },
            stream: VecDeque::new(),
            taken: 0,
            is_closing: false,
            has_failed: false,
        };
        if input.flag() {
            run.call();
        }
        if !input.rarely() {
            run.receive_handshake(Control::Request, &mut Input(&[]));
            run.receive(Kind::Ack, &mut Input(&[]));
        }
        run
    }

    fn call(&mut self) {
        if let Ok(address) = Address::parse(&self.address.encode()) {
            let _ = self.node.connect(PEER, OTHER, &address);
        }
    }

    /// Returns false once the node may close.
    fn step(&mut self, input: &mut Input<'_>) -> bool {
        use Kind::*;
        match input.below(16) {
            0..5 => self.receive(input.pick(&[Data, Urgent, Ack, Probe, Answer]), input),
            5 if input.flag() => self.receive(input.pick(&[Close, CloseAck, Reset]), input),
            5 => {
                let controls = [
                    Control::Request,
                    Control::Reply,
                    Control::Probe,
                    Control::Close,
                    Control::CloseAck,
                    Control::Reset,
                ];
                self.receive_handshake(input.pick(&controls), input)
            }
            6 => self.node.receive(input.bytes()),
            7 if self.stream.len() < 1 << 16 => self.stream.extend(input.message()),
            8 | 9 if !self.is_closing => {
                let payload = vec![0; input.size().min(LONGEST)];
                let message = Outgoing::new(0, &[], &payload).more(input.flag()).urgent(input.flag());
                for _ in 0..input.pick(&[1, 1, 3, 20]) {
                    self.taken +=
                        u32::from(self.node.send(PEER, &message).is_ok_and(|sent| sent.is_accepted()));
                }
            }
            10 => self.node.shared.network.is_full = input.rarely(),
            11 => _ = self.node.settle(),
            12 if input.rarely() => match input.below(3) {
                0 if !self.is_closing => self.call(),
                1 => self.node.disconnect(PEER, error!(Protocol, "the context has given up")),
                _ => self.is_closing = true,
            },
            _ => {
                self.node.shared.network.now += Duration::from_micros(1 << input.below(27));
                self.node.end_pass();
            }
        }
        !self.is_closing || self.node.linger().is_some()
    }

    fn receive_handshake(&mut self, control: Control, input: &mut Input<'_>) {
        let peer = Handshaker { identity: OTHER, address: self.address, directory: Directory::default() };
        let message = peer.seal(control, Token::default(), &Lifecycle::new(PEER, OWN));
        let mut packet = [&[Kind::Handshake as u8], &*message].concat();
        input.damage(&mut packet);
        self.node.receive(&packet);
    }

    /// With no input, the packet is sound. Its numbers lie around those that the node has last used.
    fn receive(&mut self, kind: Kind, input: &mut Input<'_>) {
        let wire = &self.node.shared.network;
        let mut near = |seq: u32| {
            input.mostly(0).wrapping_add_signed((input.byte() as i8).into()).wrapping_add(seq.into()) as u32
        };
        let (seq, ack) = (near(if kind == Kind::Answer { wire.seq } else { wire.ack }), near(wire.seq));
        let body: Vec<u8> = match kind {
            Kind::Data | Kind::Urgent => {
                let len = input.size().min(self.stream.len()).min(PACKET - size_of::<Header>());
                self.stream.drain(..len).collect()
            }
            Kind::Ack | Kind::Answer => u64::to_le_bytes(input.number()).repeat(4),
            _ => Vec::new(),
        };
        let detail = if input.flag() { body.len() as u64 } else { input.number() } as u16;
        let (share, token) = (input.mostly(64) as u8, wire.token);
        let header = Header { kind, share, detail: detail.into(), token, seq: seq.into(), ack: ack.into() };
        let mut packet = [header.as_bytes(), &body].concat();
        input.damage(&mut packet);
        self.node.receive(&packet);
    }

    fn take_events(&mut self) {
        while let Some(event) = self.node.next_event() {
            assert!(!self.has_failed, "{event:?} came after the failure");
            match event {
                // SAFETY: it is lent until the next event.
                Event::Message(message) => _ = unsafe { bytes_of(message.envelope, message.data) },
                Event::Departed(_, count) => {
                    self.taken = self.taken.checked_sub(count).expect("more departed than were taken");
                }
                Event::Failed(..) => self.has_failed = true,
                _ => {}
            }
        }
    }
}
