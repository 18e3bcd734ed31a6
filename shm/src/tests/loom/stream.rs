//! The mailbox, its order with the ring, and the return of fragments.

use corewire_btl::{Outgoing, Sent};
use loom::thread;

use super::{check, spin};
use crate::{
    fragment::Class,
    mailbox::CAPACITY,
    stream::Found,
    tests::pair::{Side, bytes},
};

const SHORT: usize = 8;
const TOO_LONG_FOR_MAIL: usize = CAPACITY + 1;

fn send(side: &mut Side, tag: u8, len: usize) {
    assert_eq!(side.send(Outgoing::new(tag.into(), &[], &vec![tag; len])), Sent::Done);
}

/// Waits for the next message, which must be this one. Returns whether it was mail.
fn expect(side: &mut Side, tag: u8, len: usize) -> bool {
    let (lent, is_mail) = spin(|| {
        side.stream.give_back();
        match side.stream.receive_inline().map_or_else(|| side.stream.receive(), Found::Record) {
            Found::Record(lent) => Some((lent, false)),
            Found::Mail(lent) => Some((lent, true)),
            Found::Nothing | Found::Moved => None,
            Found::Corrupt => panic!("a sound stream reads as corrupt"),
        }
    });
    assert_eq!((lent.envelope.tag, bytes(&lent)), (tag.into(), &vec![tag; len][..]));
    is_mail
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
            assert!(expect(side, 2, SHORT));
            send(side, 3, SHORT);
        },
        |side| {
            assert!(expect(side, 1, SHORT));
            send(side, 2, SHORT);
            assert!(expect(side, 3, SHORT));
        },
    );
}

#[test]
fn mail_keeps_its_place_between_ring_records() {
    converse(
        |side| {
            send(side, 1, TOO_LONG_FOR_MAIL);
            send(side, 2, SHORT);
            send(side, 3, SHORT);
        },
        |side| {
            let was_mail =
                [expect(side, 1, TOO_LONG_FOR_MAIL), expect(side, 2, SHORT), expect(side, 3, SHORT)];
            assert_eq!(was_mail, [false, true, false]);
        },
    );
}

#[test]
fn mail_that_crosses_other_mail_is_not_overwritten() {
    fn exchange(side: &mut Side) {
        send(side, 1, SHORT);
        expect(side, 1, SHORT);
        send(side, 2, SHORT);
        expect(side, 2, SHORT);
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
                assert_eq!(side.send_in_fragment(Outgoing::new(tag.into(), &[], &[tag; SHORT])), Sent::Done);
            }
        },
        |side| assert_eq!([expect(side, 1, SHORT), expect(side, 2, SHORT)], [true, false]),
    );
}
