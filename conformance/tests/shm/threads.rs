//! Threads that share one context.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use corewire::{Context, Counts, Peer, RegionFlags, Result, Shared, Status, Tag};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, TAG},
    one_sided::Regions,
};

const THREADS: u16 = 4;
const ROUNDS: usize = 600;

fn letter(sender: Peer, thread: u16, round: usize) -> Letter {
    Letter::new(
        sender,
        round * usize::from(THREADS) + usize::from(thread),
        (8, [8, 500, 8, 5000, 70_000][round % 5]),
    )
}

/// Trades letters, in step, with the partner's thread of the same number.
fn converse(context: &Context<Shared>, peer: Peer, thread: u16) -> Result<()> {
    let (whole, mut next) = (Arc::new(AtomicUsize::new(0)), 0..);
    let counted = whole.clone();
    context.on(Tag(thread), move |context, message| {
        let (letter, counted) = (letter(peer, thread, next.next().unwrap()), counted.clone());
        match letter.open(message) {
            None => _ = counted.fetch_add(1, SeqCst),
            Some(offer) => context.accept(offer, vec![0; letter.payload.len()], move |_, payload, result| {
                assert!(result.is_ok() && payload == letter.payload, "letter {}: {result:?}", letter.number);
                counted.fetch_add(1, SeqCst);
            }),
        }
    })?;
    for round in 0..ROUNDS {
        if round % 50 == 0 {
            // Long enough for the partner's thread to fall asleep.
            thread::sleep(Duration::from_millis(2));
        }
        let letter = letter(context.rank(), thread, round);
        context.send_and_wait(peer, Tag(thread), &letter.header, &letter.payload)?;
        context.wait_until(|| whole.load(SeqCst) > round)?;
    }
    Ok(())
}

pub fn four_share_one_context(seat: &Seat<'_>) -> Outcome {
    let (context, peer) = (&seat.options()?.join::<Shared>()?, seat.partner());
    thread::scope(|scope| {
        for thread in 0..THREADS {
            scope.spawn(move || converse(context, peer, thread).expect("the conversation succeeds"));
        }
    });
    assert!(context.counter("shm.received")? >= u64::from(THREADS) * ROUNDS as u64);
    Ok(context.barrier()?)
}

/// The sending thread never makes progress, so the sleeper must notice the backlog and drain it.
pub fn a_send_from_one_thread_leaves_while_another_sleeps(seat: &Seat<'_>) -> Outcome {
    let plan = |_| (0, 30_000);
    if seat.index == 1 {
        let context = seat.join()?;
        seat.meet("idle")?;
        Inbox::open(&context, plan)?.wait(&context, String::from_utf8(seat.fetch("queued")?)?.parse()?)?;
        seat.publish("received", [])?;
        return seat.finish(context);
    }
    let (context, stop) = (seat.options()?.join::<Shared>()?, AtomicBool::new(false));
    seat.meet("idle")?;
    thread::scope(|scope| -> Outcome {
        scope.spawn(|| context.wait_until(|| stop.load(SeqCst)).expect("the wait succeeds"));
        thread::sleep(Duration::from_millis(50));
        let mut sent = 0;
        loop {
            let Letter { header, payload, .. } = Letter::new(Peer(0), sent, plan(sent));
            sent += 1;
            if context.send(Peer(1), TAG, &header, &payload)? == Status::Queued {
                break;
            }
        }
        seat.publish("queued", sent.to_string())?;
        seat.fetch("received")?;
        stop.store(true, SeqCst);
        context.wake();
        Ok(())
    })?;
    Ok(context.barrier()?)
}

/// The put is native, so no message comes back to end the sleep.
pub fn a_put_from_one_thread_wakes_another_that_awaits_its_count(seat: &Seat<'_>) -> Outcome {
    let context = seat.options()?.join::<Shared>()?;
    let flags = RegionFlags::ALL_RIGHTS | RegionFlags::COUNTED;
    let regions = Regions::share(&context, context.allocate(8, flags)?)?;
    if seat.index == 0 {
        thread::scope(|scope| {
            let least = Counts { sent: 1, received: 0 };
            let (context, own) = (&context, &regions.own);
            scope.spawn(move || context.wait_counts(Some(own), least, None).expect("the wait succeeds"));
            thread::sleep(Duration::from_millis(50));
            context.put(own.slice(..), regions.at(0)).map(|status| assert_eq!(status, Status::Done))
        })?;
    }
    seat.meet("woken")
}
