//! The mailbox, its order with the ring, and the return and the handover of fragments.

use corewire_btl::{Outgoing, Sent};
use loom::thread;

use super::{check, spin};
use crate::{
    fragment::Class,
    mailbox::CAPACITY,
    stream::Lent,
    tests::pair::{Side, bytes},
};

const SHORT: usize = 8;
const TOO_LONG_FOR_MAIL: usize = CAPACITY + 1;

fn send(side: &mut Side, tag: u8, len: usize) {
    assert_eq!(side.send(Outgoing::new(tag.into(), &[], &vec![tag; len])), Sent::Done);
}

/// Waits for the next message, which must be this one.
fn expect(side: &mut Side, tag: u8, len: usize) -> Lent {
    let lent = spin(|| side.receive());
    assert!(!side.stream.is_corrupt);
    assert_eq!((lent.header.envelope().tag, bytes(&lent)), (tag.into(), &vec![tag; len][..]));
    lent
}

fn expect_mail(side: &mut Side, tag: u8) {
    let lent = expect(side, tag, SHORT);
    assert!(side.is_mail(&lent));
}

fn send_in_fragment(Side { stream, outbox, supplies }: &mut Side, tag: u8) {
    assert_eq!(
        outbox.send_in_fragment(Outgoing::new(tag.into(), &[], &[tag; SHORT]), stream, supplies),
        Sent::Done
    );
}

fn converse(first: fn(&mut Side), second: fn(&mut Side)) {
    check(2, move || {
        let [mut one, mut other] = Side::pair(1);
        let thread = thread::spawn(move || {
            first(&mut one);
            one
        });
        second(&mut other);
        thread.join().unwrap();
    });
}

#[test]
fn a_reply_frees_the_mailbox_for_the_next_request() {
    converse(
        |side| {
            send(side, 1, SHORT);
            expect_mail(side, 2);
            send(side, 3, SHORT);
            expect_mail(side, 4);
        },
        |side| {
            expect(side, 1, SHORT);
            send(side, 2, SHORT);
            expect_mail(side, 3);
            send(side, 4, SHORT);
        },
    );
}

#[test]
fn mail_keeps_its_place_between_ring_records() {
    converse(
        |side| {
            send(side, 1, TOO_LONG_FOR_MAIL);
            expect(side, 9, SHORT);
            send(side, 2, SHORT);
            send(side, 3, SHORT);
        },
        |side| {
            send(side, 9, SHORT);
            expect(side, 1, TOO_LONG_FOR_MAIL);
            expect(side, 2, SHORT);
            expect(side, 3, SHORT);
        },
    );
}

#[test]
fn messages_that_cross_overwrite_nothing() {
    fn exchange(side: &mut Side) {
        for tag in 1..=3 {
            send(side, tag, SHORT);
            expect(side, tag, SHORT);
        }
    }
    converse(exchange, exchange);
}

#[test]
fn a_fragment_is_refilled_only_after_its_reader_has_done() {
    converse(
        |side| {
            let class = Class::of(SHORT).unwrap();
            side.supplies.fragments.grow(class);
            // All but one are put out of reach, so that the second message needs the first one's.
            let only = std::iter::from_fn(|| side.supplies.fragments.take(class)).last().unwrap();
            side.supplies.fragments.give(only);
            for tag in [1, 2] {
                spin(|| {
                    side.outbox.reclaim(&side.stream, &mut side.supplies);
                    (!side.supplies.fragments.is_empty(class)).then_some(())
                });
                send_in_fragment(side, tag);
            }
        },
        |side| [1, 2].into_iter().for_each(|tag| _ = expect(side, tag, SHORT)),
    );
}

#[test]
fn a_pinned_message_is_not_overwritten_while_its_ring_is_read_on() {
    // The third would take the first one's place.
    const LONG: usize = 200;
    check(2, || {
        let [mut writer, mut reader] = Side::pair(0);
        let thread = thread::spawn(move || {
            for tag in 1..=3 {
                spin(|| {
                    (writer.send(Outgoing::new(tag.into(), &[], &[tag; LONG])) == Sent::Done).then_some(())
                });
            }
            writer
        });
        let pinned = expect(&mut reader, 1, LONG);
        assert!(reader.stream.pin(pinned.data.addr().get()));
        [2, 3].into_iter().for_each(|tag| _ = expect(&mut reader, tag, LONG));
        assert_eq!(bytes(&pinned), [1; LONG]);
        thread.join().unwrap();
    });
}

#[test]
fn a_fragment_that_changes_hands_is_filled_only_by_the_side_that_has_it_and_comes_home() {
    converse(
        |side| {
            side.stream.handover.is_wanted = true;
            send_in_fragment(side, 1);
            let lent = expect(side, 2, SHORT);
            assert!(side.holds(&lent));
            side.stream.give_back();
            send_in_fragment(side, 3);
            expect(side, 4, SHORT);
            side.stream.give_back();
            assert!(side.stream.handover.has_any());
            send_in_fragment(side, 5);
        },
        |side| {
            expect(side, 1, SHORT);
            side.stream.give_back();
            send_in_fragment(side, 2);
            expect(side, 3, SHORT);
            side.stream.give_back();
            // It goes unused for the second of these.
            (0..2).for_each(|_| _ = side.tick());
            send(side, 4, SHORT);
            expect(side, 5, SHORT);
        },
    );
}
