//! What becomes of receives and messages when either side closes or dies.

use corewire::{ErrorKind, Flags, Match, Peer};

use super::{LARGE, Posted, receive, send};
use crate::{
    Events, Outcome, Seat,
    letters::{Receipts, noise},
};

const NONE: Flags = Flags::empty();

/// Both sides have offers that the other will never receive, and neither waits for its own.
pub fn a_close_cancels_receives_and_declines_what_has_none(seat: &Seat<'_>) -> Outcome {
    let (context, partner, sent) = (seat.join()?, seat.partner(), Receipts::default());
    let posted = [Match::new(partner, 1), Match::any_peer(1)].map(|wanted| Posted::new(&context, wanted, 8));
    (0..2).for_each(|word| send(&context, partner, (2 + word, word, LARGE), NONE, &sent));
    context.match_claim_and_wait(Match::new(partner, 3), None)?;
    context.barrier()?;
    context.close()?;
    for posted in posted {
        let (result, receipt, _) = posted.ending.take().expect("a close runs every completion");
        assert!(matches!(result, Err(ErrorKind::Cancelled | ErrorKind::PeerClosed)) && receipt.is_none());
    }
    assert_eq!(sent.outcomes(), [Err(ErrorKind::Declined); 2]);
    Ok(())
}

pub fn a_close_completes_the_receives_that_have_a_message(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 2 << 20;
    let context = seat.join()?;
    if seat.index == 0 {
        context.match_send_and_wait(Peer(1), 1, 0, &noise(0, LEN), NONE)?;
        return Ok(context.close()?);
    }
    context.match_probe_and_wait(Match::new(Peer(0), 1), None)?;
    let posted = Posted::new(&context, Match::new(Peer(0), 1), LEN);
    context.close()?;
    assert!(matches!(posted.ending.take(), Some((Ok(()), _, bytes)) if bytes == noise(0, LEN)));
    Ok(())
}

pub fn a_death_fails_the_receives_that_its_messages_do_not_fill(seat: &Seat<'_>) -> Outcome {
    const DIED: Result<(), ErrorKind> = Err(ErrorKind::PeerDied);
    let (context, sent, other) = (seat.join()?, Receipts::default(), seat.partner());
    if seat.index == 1 {
        (0..)
            .zip([8, LARGE, 8])
            .for_each(|(word, len)| send(&context, other, (word, word, len), NONE, &sent));
        seat.serve_until(&context, "seen")?;
        return seat.kill(1);
    }
    let events = Events::listen(&context)?;
    let [named, any] =
        [Match::new(other, 9), Match::any_peer(9)].map(|wanted| Posted::new(&context, wanted, 8));
    send(&context, other, (9, 0, 8), Flags::SYNCHRONOUS, &sent);
    context.match_probe_and_wait(Match::new(other, 2), None)?;
    seat.publish("seen", [])?;
    assert_eq!(events.await_failure(&context, other)?, ErrorKind::PeerDied);
    assert!(named.has_ended() && !any.has_ended());
    assert_eq!((named.wait(&context)?.0, sent.outcomes()), (DIED, vec![DIED]));

    // Only a payload that has come with its envelope outlives its sender.
    for word in 0..3 {
        let (result, receipt, bytes) =
            Posted::new(&context, Match::new(other, 0).ignoring(!0), 8).wait(&context)?;
        assert_eq!(receipt.map(|receipt| receipt.word), Some(word));
        match word != 1 && seat.subject.eager_max.is_none_or(|longest| longest >= 24) {
            true => assert!(result.is_ok() && bytes == noise(word, 8)),
            false => assert_eq!(result, DIED),
        }
    }
    assert_eq!(receive(&context, Match::new(other, 0)).map(drop).map_err(|error| error.kind()), DIED);
    assert_eq!(context.match_probe(Match::new(other, 0)).map(drop).map_err(|error| error.kind()), DIED);
    assert!(context.cancel(any.id)? && context.counter("matching.bytes")? == 0);
    Ok(context.close()?)
}

pub fn a_wait_for_any_peer_ends_with_the_last_of_them(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index > 0 {
        context.match_send_and_wait(Peer(0), 1, 0, &noise(0, 8), NONE)?;
        return Ok(context.close()?);
    }
    let (_listener, wanted) = (Events::listen(&context)?, Match::any_peer(1));
    let senders = [receive(&context, wanted)?.peer, receive(&context, wanted)?.peer];
    assert!(senders.contains(&Peer(1)) && senders.contains(&Peer(2)));
    assert_eq!(receive(&context, wanted).map_err(|error| error.kind()), Err(ErrorKind::PeerClosed));
    assert_eq!(
        context.match_probe_and_wait(wanted, None).map_err(|error| error.kind()),
        Err(ErrorKind::PeerClosed)
    );
    Ok(context.close()?)
}
