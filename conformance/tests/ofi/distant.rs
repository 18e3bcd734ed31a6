//! Peers on another host, for whom the kernel here cannot answer.

use std::{thread, time::Duration};

use corewire::{Context, ErrorKind, Peer};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter},
};

use crate::{hosts, traffic::SHAPE};

/// Joins from a host of its own.
fn join(seat: &Seat<'_>, silence: &str) -> Outcome<(Context, Inbox, Events)> {
    hosts::enter(seat)?;
    let context: Context =
        seat.options()?.set("INTERFACES", "10.1.0.0/24")?.set("SILENCE", silence)?.join()?;
    let (inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
    context.barrier()?;
    Ok((context, inbox, events))
}

fn check_ending(seat: &Seat<'_>, kind: ErrorKind, end: impl FnOnce(Context) -> Outcome) -> Outcome {
    let (context, inbox, events) = join(seat, "3 s")?;
    if seat.index == 1 {
        Letter::new(Peer(1), 0, SHAPE).send(&context, Peer(0))?;
        context.flush_sent()?;
        return end(context);
    }
    assert_eq!((events.await_failure(&context, Peer(1))?, inbox.count()), (kind, 1));
    Ok(context.close()?)
}

pub fn a_kill_is_a_death_after_what_was_sent(seat: &Seat<'_>) -> Outcome {
    check_ending(seat, ErrorKind::PeerDied, |_context| seat.kill(1))
}

pub fn a_close_is_no_death(seat: &Seat<'_>) -> Outcome {
    check_ending(seat, ErrorKind::PeerClosed, |context| Ok(context.close()?))
}

pub fn one_that_computes_outlives_the_silence(seat: &Seat<'_>) -> Outcome {
    const ABSENCE: Duration = Duration::from_secs(5);
    let (context, _, events) = join(seat, "3 s")?;
    let before = seat.counter(&context, "signals")?;
    if seat.index == 1 {
        thread::sleep(ABSENCE);
    }
    context.barrier()?;
    assert_eq!(events.failures(), []);
    assert!(seat.index == 1 || seat.counter(&context, "signals")? > before, "it was never probed");
    seat.finish(context)
}
