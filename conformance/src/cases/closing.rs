//! Closing with messages in flight.

use corewire::{Context, ErrorKind, Flags, Peer, Result};

use super::{fill, swap};
use crate::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG},
};

const POSTS: usize = 60;

fn plan(number: usize) -> Shape {
    (number % 9, [8, 700, 20_000, 300_000][number % 4])
}

/// Posts few enough letters that none waits for room.
fn post_all(context: &Context, peer: Peer) -> Result<Receipts> {
    let sent = Receipts::default();
    (0..POSTS).try_for_each(|number| {
        Letter::new(context.rank(), number, plan(number)).post(context, peer, &sent)
    })?;
    Ok(sent)
}

/// Checks that every post has completed, and each large one with one of these `errors`.
fn check_unaccepted(sent: &Receipts, errors: &[ErrorKind]) {
    let outcomes = sent.outcomes();
    assert_eq!(outcomes.len(), POSTS, "some posts never completed");
    for (number, outcome) in outcomes.into_iter().enumerate() {
        let is_small = plan(number).1 <= corewire::limits::SMALL;
        assert!(
            outcome.map_or_else(|kind| errors.contains(&kind), |()| is_small),
            "post {number}: {outcome:?}"
        );
    }
}

pub fn what_was_sent_arrives_and_later_sends_fail(seat: &Seat<'_>) -> Outcome {
    const FILLER: Shape = (0, 1500);
    let (context, peer) = (seat.join()?, seat.partner());
    seat.meet("idle")?;
    if seat.index == 0 {
        let sent = post_all(&context, peer)?;
        swap(seat, "sent", fill(&context, peer, POSTS, FILLER, Flags::empty())?)?;
        context.close()?;
        assert_eq!(sent.outcomes(), [Ok(()); POSTS]);
        return Ok(());
    }
    let inbox = Inbox::open(&context, |number| if number < POSTS { plan(number) } else { FILLER })?;
    let (events, due) = (Events::listen(&context)?, swap(seat, "sent", 0)?);
    assert_eq!(events.await_failure(&context, peer)?, ErrorKind::PeerClosed);
    assert_eq!(inbox.count(), due);

    assert_eq!(context.send(peer, TAG, &[], &[]).unwrap_err().kind(), ErrorKind::PeerClosed);
    assert_eq!(context.reserve(peer, 8).unwrap_err().kind(), ErrorKind::PeerClosed);
    assert_eq!(post_all(&context, peer)?.wait(&context, POSTS)?, [Err(ErrorKind::PeerClosed); POSTS]);
    assert_eq!(events.failures().len(), 1);
    seat.check_carrier(&context)?;
    Ok(context.close()?)
}

pub fn sends_to_a_closing_peer_each_complete_once(seat: &Seat<'_>) -> Outcome {
    let (context, peer) = (seat.join()?, seat.partner());
    seat.meet("idle")?;
    if seat.index == 0 {
        let (events, sent) = (Events::listen(&context)?, post_all(&context, peer)?);
        seat.publish("posted", [])?;
        assert_eq!(events.await_failure(&context, peer)?, ErrorKind::PeerClosed);
        check_unaccepted(&sent, &[ErrorKind::Declined, ErrorKind::PeerClosed]);
        assert_eq!(context.counter("backlog.bytes")?, 0);
    } else {
        seat.fetch("posted")?;
        context.progress()?;
    }
    seat.check_carrier(&context)?;
    Ok(context.close()?)
}

pub fn every_pending_post_completes_once_when_all_close(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let sent = post_all(&context, seat.partner())?;
    seat.meet("posted")?;
    seat.check_carrier(&context)?;
    context.close()?;
    check_unaccepted(&sent, &[ErrorKind::Declined, ErrorKind::PeerClosed]);
    Ok(())
}

pub fn a_close_gives_up_on_a_peer_that_takes_nothing(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("CLOSE_TIMEOUT", "50 ms")?.join()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        let sent = post_all(&context, seat.partner())?;
        seat.check_carrier(&context)?;
        assert_eq!(context.close().unwrap_err().kind(), ErrorKind::TimedOut);
        check_unaccepted(&sent, &[ErrorKind::Cancelled]);
    }
    seat.meet("closed")
}
