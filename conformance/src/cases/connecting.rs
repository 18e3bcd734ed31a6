//! Contexts that exchange addresses by themselves. Each is peer 0 to itself, and peer 1 to the other.

use corewire::{Context, ErrorKind, Peer};

use crate::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape},
};

pub const OTHER: Peer = Peer(1);
const SHAPES: [Shape; 4] = [(0, 8), (9, 3000), (64, 200_000), (0, 0)];

/// Opens a context, and returns the partner's address with it.
pub fn open(seat: &Seat<'_>) -> Outcome<(Context, Vec<u8>)> {
    let context: Context = seat.options()?.open()?;
    seat.publish(&format!("address-{}", seat.index), context.address())?;
    Ok((context, seat.fetch(&format!("address-{}", seat.partner().0))?))
}

fn post_all(context: &Context) -> Outcome<Receipts> {
    let receipts = Receipts::default();
    for (number, shape) in SHAPES.into_iter().enumerate() {
        Letter::new(OTHER, number, shape).post(context, OTHER, &receipts)?;
    }
    Ok(receipts)
}

fn finish(seat: &Seat<'_>, context: Context, inbox: &Inbox, sent: &Receipts) -> Outcome {
    inbox.wait(&context, SHAPES.len())?;
    sent.expect_success(&context, SHAPES.len())?;
    seat.check_carrier(&context)?;
    Ok(context.close()?)
}

pub fn one_side_connects_and_the_other_hears_from_a_stranger(seat: &Seat<'_>) -> Outcome {
    let (context, address) = open(seat)?;
    let (inbox, events) = (Inbox::open(&context, |number| SHAPES[number])?, Events::listen(&context)?);
    context.reaches(&address)?;
    assert_eq!(context.find(&address)?, None);
    seat.meet("strangers")?;
    if seat.index == 0 {
        assert_eq!(context.connect(&address)?, OTHER);
    } else {
        seat.fetch("posted")?;
        inbox.wait(&context, 1)?;
        assert_eq!(events.connected(), [OTHER]);
        assert_eq!(context.find(&address)?, Some(OTHER));
    }
    let sent = post_all(&context)?;
    seat.publish("posted", [])?;
    finish(seat, context, &inbox, &sent)
}

pub fn both_sides_may_connect_at_once(seat: &Seat<'_>) -> Outcome {
    let (context, address) = open(seat)?;
    let inbox = Inbox::open(&context, |number| SHAPES[number])?;
    assert_eq!([context.connect(&address)?, context.connect(&address)?], [OTHER; 2]);
    seat.meet("connected")?;
    let sent = post_all(&context)?;
    finish(seat, context, &inbox, &sent)
}

/// A transport may need the receiver's help to send. Only a message that has left is owed.
pub fn a_message_outlives_a_sender_that_was_never_answered(seat: &Seat<'_>) -> Outcome {
    let (context, address) = open(seat)?;
    if seat.index == 0 {
        let context: Context = seat.options()?.set("CLOSE_TIMEOUT", "1 s")?.open()?;
        Letter::new(OTHER, 0, SHAPES[0]).send(&context, context.connect(&address)?)?;
        let closed = context.close().map_err(|error| error.kind());
        assert!(matches!(closed, Ok(()) | Err(ErrorKind::TimedOut)), "{closed:?}");
        return seat.publish("left", [closed.is_ok().into()]);
    }
    let (inbox, events) = (Inbox::open(&context, |number| SHAPES[number])?, Events::listen(&context)?);
    if seat.fetch("left")? == [1] {
        let kind = events.await_failure(&context, OTHER)?;
        assert_eq!((inbox.count(), kind), (1, ErrorKind::PeerClosed));
        seat.check_carrier(&context)?;
    }
    Ok(context.close()?)
}
