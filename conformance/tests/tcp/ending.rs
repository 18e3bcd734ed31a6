//! Deaths, closes and cut links, and what is none of them. Rank 0 watches rank 1.

use std::{
    thread,
    time::{Duration, Instant},
};

use corewire::{Context, ErrorKind, Flags, Options, Peer, Status};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape},
};
use rustix::process::Signal;

use crate::hosts;

const WATCHED: Peer = Peer(1);
const SHAPE: Shape = (8, 1500);
const SILENCE: Duration = Duration::from_secs(2);

fn impatient(seat: &Seat<'_>) -> corewire::Result<Options> {
    seat.options()?.set("SILENCE", &format!("{} s", SILENCE.as_secs()))
}

/// Sends letters, making no progress, until `stop` is the answer. Returns how many went before that one.
fn send_until(context: &Context, peer: Peer, stop: Status) -> Outcome<usize> {
    let mut count = 0;
    while Letter::new(context.rank(), count, SHAPE).try_send(context, peer, Flags::empty())? != stop {
        count += 1;
    }
    Ok(count)
}

/// The victim has letters unread, so its kernel resets the connection.
pub fn a_kill_is_a_death_after_all_that_was_done_has_arrived(seat: &Seat<'_>) -> Outcome {
    const LETTERS: usize = 10;
    let (context, sent) = (seat.join()?, Receipts::default());
    let (events, inbox) = (Events::listen(&context)?, Inbox::open(&context, |_| SHAPE)?);
    seat.meet("idle")?;
    for number in 0..LETTERS {
        let letter = Letter::new(context.rank(), number, SHAPE);
        assert_eq!(letter.try_send(&context, seat.partner(), Flags::empty())?, Status::Done);
    }
    seat.meet("sent")?;
    if context.rank() == WATCHED {
        return seat.kill(WATCHED.0);
    }
    seat.await_state(WATCHED.0, 'Z')?;
    // A write to the dead socket must raise no signal, and must not cut the reading short.
    // SAFETY: the default action needs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    for number in 0..3 {
        Letter::new(context.rank(), number, (0, 1 << 20)).post(&context, WATCHED, &sent)?;
    }
    assert_eq!(events.await_failure(&context, WATCHED)?, ErrorKind::PeerDied);
    assert_eq!((inbox.count(), sent.outcomes()), (LETTERS, vec![Err(ErrorKind::PeerDied); 3]));
    Ok(context.close()?)
}

pub fn a_forked_child_does_not_keep_a_dead_rank_alive(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let events = Events::listen(&context)?;
    seat.meet("joined")?;
    if context.rank() != WATCHED {
        assert_eq!(events.await_failure(&context, WATCHED)?, ErrorKind::PeerDied);
        return Ok(context.close()?);
    }
    // SAFETY: the rank's only other thread is the helper, for which a fork waits.
    if unsafe { libc::fork() } == 0 {
        drop(context);
        seat.publish("forked", [])?;
        // It is killed with the job.
        loop {
            thread::park();
        }
    }
    seat.fetch("forked")?;
    seat.kill(WATCHED.0)
}

pub fn a_peer_that_is_stopped_with_its_window_full_outlives_the_silence(seat: &Seat<'_>) -> Outcome {
    let context: Context = impatient(seat)?.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    seat.meet("idle")?;
    if context.rank() == WATCHED {
        inbox.wait(&context, String::from_utf8(seat.fetch("sent")?)?.parse()?)?;
        return seat.finish(context);
    }
    seat.signal(WATCHED.0, Signal::STOP)?;
    seat.await_state(WATCHED.0, 'T')?;
    seat.publish("sent", send_until(&context, WATCHED, Status::Retry)?.to_string())?;
    let error = context.wait_for(5 * SILENCE / 2, || false).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
    seat.signal(WATCHED.0, Signal::CONT)?;
    seat.finish(context)
}

/// Each kernel is full of what the other side has not read when rank 1 begins to close.
pub fn a_close_loses_nothing_while_the_peer_sends_and_does_not_read(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let (events, inbox) = (Events::listen(&context)?, Inbox::open(&context, |_| SHAPE)?);
    seat.meet("idle")?;
    let count = 1 + send_until(&context, seat.partner(), Status::Queued)?;
    seat.meet("full")?;
    if context.rank() == WATCHED {
        seat.publish("sent", count.to_string())?;
        return Ok(context.close()?);
    }
    let (due, mut number) = (String::from_utf8(seat.fetch("sent")?)?.parse::<usize>()?, count);
    // Long enough for a close that did not wait to be over, so that the next letter would reset the connection.
    thread::sleep(Duration::from_millis(200));
    while events.failures().is_empty() {
        let status = Letter::new(context.rank(), number, SHAPE).try_send(&context, WATCHED, Flags::empty());
        number += usize::from(status.is_ok_and(|status| status != Status::Retry));
        context.progress()?;
    }
    assert_eq!((inbox.count(), events.failures()), (due, vec![(WATCHED, ErrorKind::PeerClosed)]));
    Ok(context.close()?)
}

pub fn a_cut_link_is_a_death_when_idle(seat: &Seat<'_>) -> Outcome {
    cut_link(seat, 0)
}

pub fn a_cut_link_is_a_death_with_data_unacknowledged(seat: &Seat<'_>) -> Outcome {
    cut_link(seat, 3)
}

/// Rank 1 gives up its address, so its kernel drops what comes without a word. Then rank 0 sends `letters`.
fn cut_link(seat: &Seat<'_>, letters: usize) -> Outcome {
    hosts::enter(seat)?;
    let context: Context = impatient(seat)?.set("INTERFACES", "10.1.0.0/24")?.join()?;
    // All that was sent so far is acknowledged by now.
    thread::sleep(Duration::from_millis(300));
    seat.meet("idle")?;
    if context.rank() == WATCHED {
        hosts::ip("address del 10.1.0.2/24 dev eth1")?;
        seat.publish("cut", [])?;
        seat.fetch("mourned")?;
        return seat.kill(WATCHED.0);
    }
    seat.fetch("cut")?;
    let cut = Instant::now();
    (0..letters).try_for_each(|number| Letter::new(context.rank(), number, SHAPE).send(&context, WATCHED))?;
    let error = context.wait_for(4 * SILENCE, || false).unwrap_err();
    assert!(error.kind() == ErrorKind::PeerDied && error.to_string().contains("COREWIRE_SILENCE"), "{error}");
    assert!(letters == 0 || cut.elapsed() >= SILENCE, "it was given up after {:?}", cut.elapsed());
    seat.publish("mourned", [])
}
