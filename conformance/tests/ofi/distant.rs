//! Peers on another host, for whom the kernel here cannot answer.

use std::{thread, time::Duration};

use corewire::{Context, ErrorKind, Key, Peer, RegionFlags, Status};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, noise},
    one_sided::Regions,
};

use crate::{
    hosts,
    traffic::{SHAPE, start_in_turns},
};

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

/// Rank 1's kernel keeps the connection up, so the provider would wait for as long as rank 1 does.
pub fn a_get_from_a_peer_that_is_given_up_ends(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 32 << 20;
    let (context, _, events) = join(seat, "3 s")?;
    let regions = Regions::share(&context, context.register(vec![1; LEN], RegionFlags::ALL_RIGHTS)?)?;
    context.sync()?;
    context.flush_sent()?;
    seat.meet("idle")?;
    if seat.index == 1 {
        start_in_turns(seat, &context, "gets")?;
        seat.fetch("ended")?;
        return seat.kill(1);
    }
    let receipts = Receipts::default();
    let receipt = receipts.clone();
    let done = move |_: &Context, result| receipt.record(0, result);
    assert_eq!(context.get_then(regions.own.slice(..), regions.at(0), done)?, Status::Queued);
    start_in_turns(seat, &context, "gets")?;
    // Behind a get, this needs rank 1's answer, and so shows its silence.
    Letter::new(Peer(0), 0, SHAPE).send(&context, Peer(1))?;
    assert_eq!(receipts.wait(&context, 1)?, [Err(ErrorKind::PeerDied)]);
    assert_eq!(events.await_failure(&context, Peer(1))?, ErrorKind::PeerDied);
    // The endpoint has not had to close for it.
    assert!(context.describe(Peer(1))?.contains("on eth1"));
    seat.publish("ended", [])?;
    Ok(context.close()?)
}

/// Rank 1 computes from before the first contact.
pub fn one_that_computes_serves_all_and_outlives_the_silence(seat: &Seat<'_>) -> Outcome {
    const OTHER: Peer = Peer(1);
    /// Together they fill any socket that is not read.
    const LETTERS: usize = 100;
    const LONG: Shape = (0, 30_000);
    hosts::enter(seat)?;
    let context: Context = seat.options()?.set("INTERFACES", "10.1.0.0/24")?.set("SILENCE", "3 s")?.open()?;
    let (events, data) = (Events::listen(&context)?, noise(1, 4 << 20));
    if seat.index == 1 {
        let (inbox, region) = (
            Inbox::open(&context, |_| LONG)?,
            context.register(vec![0; data.len()], RegionFlags::ALL_RIGHTS)?,
        );
        seat.publish("key", region.key().as_bytes())?;
        seat.publish("address", context.address())?;
        seat.fetch("waited")?;
        assert_eq!((events.await_failure(&context, OTHER)?, inbox.count()), (ErrorKind::PeerClosed, LETTERS));
        return Ok(context.close()?);
    }
    assert_eq!(context.connect(&seat.fetch("address")?)?, OTHER);
    let (key, mut found) = (Key::from_bytes(&seat.fetch("key")?)?, vec![0; data.len()]);
    (0..LETTERS).try_for_each(|number| Letter::new(OTHER, number, LONG).send(&context, OTHER))?;
    context.put_and_wait(&data, key.at(OTHER, 0))?;
    context.flush(None)?;
    context.get_and_wait(&mut found, key.at(OTHER, 0))?;
    assert!(found == data);
    let _ = context.wait_for(Duration::from_secs(5), || !events.failures().is_empty());
    assert_eq!(events.failures(), []);
    seat.publish("waited", [])?;
    Ok(context.close()?)
}

pub fn one_whose_kernel_alone_answers_outlives_the_silence(seat: &Seat<'_>) -> Outcome {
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
