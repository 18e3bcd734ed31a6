//! The doorbell, with two peers ringing it at once.
//!
//! loom never lets a load see a store that runs later, so it cannot show why the summary needs its acquire
//! and release: without them, the owner's swap of a leaf could come before the press that it answers.

use std::sync::atomic::Ordering::Relaxed;

use loom::thread::{self, JoinHandle};

use super::{Memory, check};
use crate::{
    doorbell::{Doorbell, SIZE},
    memory::Span,
};

const ONE_LEAF: [usize; 2] = [0, 1];
const TWO_LEAVES: [usize; 2] = [0, 64];

/// A doorbell, and after it a word for each button's owner to write before it rings.
fn new_doorbell() -> (Memory, Doorbell, Span) {
    let memory = Memory::new(SIZE + 16);
    let (doorbell, notes) = (Doorbell::new(memory.span), memory.span.part(SIZE, 16));
    (memory, doorbell, notes)
}

fn note_of(button: usize) -> usize {
    button.min(1) * 8
}

/// Leaves each number in turn as a note, and rings. The thread says how often it had to wake the owner.
fn ringer(doorbell: Doorbell, notes: Span, button: usize, times: u64) -> JoinHandle<usize> {
    thread::spawn(move || {
        let ring = |&count: &u64| {
            notes.word(note_of(button)).store(count, Relaxed);
            doorbell.ring(button)
        };
        (1..=times).filter(ring).count()
    })
}

/// Answers, and reads the note of each peer that has rung into `seen`.
fn answer(doorbell: Doorbell, notes: Span, seen: &mut [u64; 2]) {
    if doorbell.needs_answer() {
        doorbell.answer().for_each(|button| seen[button.min(1)] = notes.word(note_of(button)).load(Relaxed));
    }
}

#[test]
fn every_ring_is_answered_with_what_was_written_before_it() {
    for buttons in [ONE_LEAF, TWO_LEAVES] {
        check(3, move || {
            let (_memory, doorbell, notes) = new_doorbell();
            let ringers = [ringer(doorbell, notes, buttons[0], 2), ringer(doorbell, notes, buttons[1], 1)];
            let mut seen = [0; 2];
            answer(doorbell, notes, &mut seen);
            assert_eq!(ringers.map(|ringer| ringer.join().unwrap()), [0, 0], "the owner never slept");
            answer(doorbell, notes, &mut seen);
            assert_eq!(seen, [2, 1]);
        });
    }
}

#[test]
fn an_owner_that_falls_asleep_is_woken_by_exactly_one_peer() {
    for buttons in [ONE_LEAF, TWO_LEAVES] {
        check(4, move || {
            let (_memory, doorbell, notes) = new_doorbell();
            let ringers = buttons.map(|button| ringer(doorbell, notes, button, 1));
            let asleep = doorbell.fall_asleep();
            let wakers: usize = ringers.map(|ringer| ringer.join().unwrap()).iter().sum();
            assert!(wakers == 1 || (!asleep && wakers == 0), "asleep: {asleep}, wakers: {wakers}");
        });
    }
}

#[test]
fn an_owner_that_answers_and_then_sleeps_misses_no_ring() {
    check(3, || {
        let (_memory, doorbell, notes) = new_doorbell();
        let ringers = ONE_LEAF.map(|button| ringer(doorbell, notes, button, 1));
        let mut seen = [0; 2];
        answer(doorbell, notes, &mut seen);
        let asleep = doorbell.fall_asleep();
        let woken = ringers.map(|ringer| ringer.join().unwrap()).contains(&1);
        assert!(!asleep || woken || seen == [1, 1]);
    });
}
