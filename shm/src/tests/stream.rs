//! Generated runs of a pair of streams: against plain queues, and against a peer that scribbles.

use std::{cell::RefCell, collections::VecDeque, sync::atomic::Ordering::Relaxed};

use corewire_btl::{Bulk, Envelope, MAX_HEADER, Outgoing, Sent};
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::pair::{Side, bytes};
use crate::{
    fragment::MAX_MESSAGE,
    layout::Channel,
    mailbox::CAPACITY,
    outbox::{ALWAYS_INLINE, LONGEST_INLINE},
    record::Kind,
    stream::Lent,
};

#[derive(Clone, Copy, Debug)]
enum Step {
    Send {
        len: usize,
        lead: usize,
        times: usize,
    },
    Receive {
        times: usize,
    },
    GiveBack,
    Drain,
    Tick,
    /// Takes back the pinned message, and pins the one that is lent.
    Pin,
}

fn step() -> impl Strategy<Value = Step> {
    let threshold = select(&[1, CAPACITY, ALWAYS_INLINE, LONGEST_INLINE, MAX_MESSAGE - 1][..]);
    let len = prop_oneof![
        3 => 0..=CAPACITY,
        3 => 0..=ALWAYS_INLINE,
        2 => 0..=LONGEST_INLINE,
        1 => 0..=MAX_MESSAGE,
        2 => (threshold, 0..3usize).prop_map(|(threshold, step)| threshold + step - 1),
    ];
    let times = || prop_oneof![4 => Just(1), 1 => 2..40usize];
    prop_oneof![
        5 => (len, 0..=MAX_HEADER, times()).prop_map(|(len, lead, times)| Step::Send { len, lead: lead.min(len), times }),
        5 => times().prop_map(|times| Step::Receive { times }),
        1 => Just(Step::GiveBack),
        2 => Just(Step::Drain),
        3 => Just(Step::Tick),
        1 => Just(Step::Pin),
    ]
}

fn runner(cases: u32) -> TestRunner {
    TestRunner::new(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

/// How often the runs took each path, so that a generator that misses one fails.
#[derive(Debug, Default)]
struct Coverage {
    mail: u64,
    records: u64,
    fragments: u64,
    /// Messages that came in one of their reader's own fragments.
    handed_back: u64,
    refusals: u64,
    pins: u64,
    promotions: u64,
    demotions: u64,
}

/// What a side should receive.
#[derive(Default)]
struct Expected {
    queue: VecDeque<(Envelope, Vec<u8>)>,
    /// The message that is lent, which must not change whatever else happens.
    lent: Option<(Lent, Vec<u8>)>,
    /// One that must not change though later ones are read.
    pinned: Option<(Lent, Vec<u8>)>,
    /// Whether the side has found its stream empty since the last write to it.
    drained: bool,
}

struct Run<'a> {
    sides: [Side; 2],
    expected: [Expected; 2],
    sent: u16,
    coverage: &'a mut Coverage,
}

impl Run<'_> {
    fn take(&mut self, side: usize, step: Step) {
        match step {
            Step::Send { len, lead, times } => (0..times).for_each(|_| self.send(side, len, lead)),
            Step::Receive { times } => (0..times).for_each(|_| self.receive(side)),
            Step::GiveBack => self.give_back(side),
            Step::Drain => {
                self.receive(side);
                while !self.expected[side].drained {
                    self.receive(side);
                }
            }
            Step::Tick => self.expected[1 - side].drained &= !self.sides[side].tick(),
            Step::Pin => {
                let (stream, Expected { lent, pinned, .. }) =
                    (&mut self.sides[side].stream, &mut self.expected[side]);
                if let Some((lent, data)) = pinned.take() {
                    assert!(bytes(&lent) == data, "a message changed while it was pinned");
                    stream.unpin();
                }
                *pinned = lent.take().filter(|(lent, _)| stream.pin(lent.data.addr().get()));
                self.coverage.pins += u64::from(pinned.is_some());
            }
        }
    }

    fn send(&mut self, side: usize, len: usize, lead: usize) {
        self.sent = self.sent.wrapping_add(1);
        let data: Vec<u8> = (0..len).map(|index| (index + usize::from(self.sent) * 31) as u8).collect();
        let bulk = [Bulk::Any, Bulk::Tight, Bulk::Streaming][usize::from(self.sent) % 3];
        let message = Outgoing::new(self.sent, &data[..lead], &data[lead..]).bulk(bulk);
        let expected = &mut self.expected[1 - side];
        match self.sides[side].send(message) {
            Sent::Done => expected.queue.push_back((message.envelope(), data)),
            Sent::Full if !expected.drained => self.coverage.refusals += 1,
            refusal => panic!("{len} bytes were answered {refusal:?}; drained: {}", expected.drained),
        }
        expected.drained = false;
    }

    fn receive(&mut self, side: usize) {
        self.give_back(side);
        let quiet = self.sides[side].stream.is_quiet();
        let found = self.sides[side].receive();
        assert_eq!(quiet, found.is_none() && !self.sides[side].stream.owes_cursor());
        assert!(!self.sides[side].stream.is_corrupt, "a sound stream reads as corrupt");
        assert!(!quiet || self.expected[side].queue.is_empty(), "a message is missing");
        self.expected[side].drained = quiet;
        found.into_iter().for_each(|lent| self.arrive(side, lent));
    }

    fn arrive(&mut self, side: usize, lent: Lent) {
        let (envelope, data) = self.expected[side].queue.pop_front().expect("a message was sent");
        assert_eq!(lent.header.envelope(), envelope);
        assert!(bytes(&lent) == data && lent.data.addr().get().is_multiple_of(8));
        let is_mail = self.sides[side].is_mail(&lent);
        self.coverage.mail += u64::from(is_mail);
        self.coverage.records += u64::from(!is_mail);
        self.coverage.fragments += u64::from(data.len() > LONGEST_INLINE);
        self.coverage.handed_back += u64::from(!is_mail && self.sides[side].holds(&lent));
        self.expected[side].lent = Some((lent, data));
    }

    fn give_back(&mut self, side: usize) {
        self.end_loan(side);
        self.sides[side].stream.give_back();
    }

    fn end_loan(&mut self, side: usize) {
        if let Some((lent, data)) = self.expected[side].lent.take() {
            assert!(bytes(&lent) == data, "a message changed while it was lent");
        }
    }

    /// Delivers all that is left, and checks that idle ticks then take back every large ring and every fragment.
    fn finish(mut self) {
        for step in [Step::Drain, Step::Tick, Step::Pin].repeat(12) {
            (0..2).for_each(|side| self.take(side, step));
        }
        for Side { supplies, stream, .. } in self.sides {
            assert!(!stream.handover.has_any());
            assert_eq!(stream.handover.into_own().count(), 0);
            assert_eq!(supplies.promotions, supplies.demotions);
            self.coverage.promotions += supplies.promotions;
            self.coverage.demotions += supplies.demotions;
        }
    }
}

#[test]
fn streams_behave_as_plain_queues_and_a_drained_one_accepts_any_message() {
    let coverage = RefCell::new(Coverage::default());
    let result = runner(300).run(&(0..2usize, vec((0..2usize, step()), 0..400)), |(rings, steps)| {
        let coverage = &mut *coverage.borrow_mut();
        let mut run = Run { sides: Side::pair(rings), expected: Default::default(), sent: 0, coverage };
        steps.into_iter().for_each(|(side, step)| run.take(side, step));
        run.finish();
        Ok(())
    });
    result.unwrap();
    let Coverage { mail, records, fragments, handed_back, refusals, pins, promotions, demotions } =
        *coverage.borrow();
    let counts = [mail, records, fragments, handed_back, refusals, pins, promotions, demotions];
    assert!(counts.iter().all(|&count| count > 100), "{coverage:?}");
}

/// Any word at all, or one that is nearly a header or a locator, and so gets past the first checks.
fn scribble() -> impl Strategy<Value = u64> {
    let high = prop_oneof![
        0..64u64,
        0..600u64,
        (0..4096u64).prop_map(|words| words * 8),
        (2u64 << 20) - 64..2 << 20
    ];
    let kind = select(&[Kind::Inline, Kind::Fragment, Kind::Wrap, Kind::Jump, Kind::Return][..]);
    let plausible = (kind, 0..32u64, prop_oneof![0..80u64, 0..1u64 << 16], high).prop_map(
        |(kind, stamp, middle, high)| {
            kind as u64 | stamp << 3 | middle << 16 | high << if kind == Kind::Jump { 32 } else { 40 }
        },
    );
    prop_oneof![1 => any::<u64>(), 1 => Just(0), 4 => plausible]
}

/// Receives, and checks that whatever is lent lies in a segment. Returns whether it found corruption.
fn receive_in_bounds(sides: &mut [Side; 2], side: usize) -> bool {
    if let Some(lent) = sides[side].receive() {
        let envelope = lent.header.envelope();
        assert!(sides.iter().any(|side| side.holds(&lent)), "{lent:?} is out of bounds");
        assert!(usize::from(envelope.header_len) <= MAX_HEADER.min(envelope.len as usize));
    }
    std::mem::take(&mut sides[side].stream.is_corrupt)
}

#[test]
fn scribbles_on_a_stream_cause_no_panic_and_no_access_out_of_bounds() {
    let corruptions = RefCell::new(0);
    let scribbles = vec((0..Channel::SIZE / 8, scribble()), 0..6);
    let result =
        runner(300).run(&(0..2usize, vec((0..2usize, step(), scribbles), 0..150)), |(rings, steps)| {
            let mut sides = Side::pair(rings);
            let data = vec![Kind::Inline as u8; MAX_MESSAGE];
            for (side, step, scribbles) in steps {
                let channel = sides[side].stream.own().span();
                scribbles.into_iter().for_each(|(word, value)| channel.word(word * 8).store(value, Relaxed));
                let receives = match step {
                    Step::Send { len, lead, times } => {
                        (0..times).for_each(|_| {
                            _ = sides[side].send(Outgoing::new(0, &data[..lead], &data[lead..len]))
                        });
                        0
                    }
                    Step::Tick => {
                        sides[side].tick();
                        0
                    }
                    Step::Receive { times } => times,
                    Step::GiveBack | Step::Pin => 1,
                    Step::Drain => 100,
                };
                let corrupt = (0..receives).any(|_| receive_in_bounds(&mut sides, side));
                *corruptions.borrow_mut() += u32::from(corrupt);
            }
            Ok(())
        });
    result.unwrap();
    assert!(corruptions.into_inner() > 100, "the scribbles reach the reader");
}
