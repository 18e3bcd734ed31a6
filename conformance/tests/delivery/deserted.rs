//! Waits that nobody is left to end.

use std::time::Duration;

use corewire::{Context, Counts, ErrorKind, Peer, RegionFlags};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter},
};

use crate::KIB;

/// With no `self`, so that what a rank sends to itself is in the transport under test.
fn join(seat: &Seat<'_>) -> Outcome<Context> {
    let transports = std::env::var("COREWIRE_TRANSPORTS")?.replace("self,", "");
    Ok(seat.options()?.set("TRANSPORTS", &transports)?.join()?)
}

pub fn a_wait_fails_once_the_last_rank_has_closed(seat: &Seat<'_>) -> Outcome {
    let context = join(seat)?;
    if seat.index == 1 {
        Letter::new(Peer(1), 0, KIB).send(&context, Peer(0))?;
        return Ok(context.close()?);
    }
    let (inbox, region) = (Inbox::open(&context, |_| KIB)?, context.allocate(8, RegionFlags::COUNTED)?);
    assert_eq!((inbox.wait(&context, 2).unwrap_err().kind(), inbox.count()), (ErrorKind::PeerClosed, 1));

    let plain = std::iter::repeat_with(|| context.wait(None)).find_map(Result::err);
    assert_eq!(plain.map(|error| error.kind()), Some(ErrorKind::PeerClosed));
    let counted = context.wait_counts(Some(&region), Counts { sent: 0, received: 1 }, None);
    assert_eq!(counted.unwrap_err().kind(), ErrorKind::PeerClosed);

    // What is pending still comes, and what does not wait still works.
    Letter::new(Peer(0), 0, KIB).send(&context, Peer(0))?;
    inbox.wait(&context, 2)?;
    context.progress()?;
    Ok(context.close()?)
}

pub fn a_listener_keeps_a_wait_going(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index == 0 {
        assert_eq!(Events::listen(&context)?.await_failure(&context, Peer(1))?, ErrorKind::PeerClosed);
        assert_eq!(
            context.wait_for(Duration::from_millis(10), || false).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    }
    Ok(context.close()?)
}
