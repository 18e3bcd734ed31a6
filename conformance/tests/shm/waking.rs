//! Rank 1 sleeps whenever it can. Rank 0 dawdles, so that its messages and its room come at every stage of
//! that: while rank 1 polls, as it arms, while its streams linger, and when it is fast asleep.

use std::{
    cell::Cell,
    hint,
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use corewire::{Context, Flags, Peer, PeerEvent, Status};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Shape, TAG, scatter},
};
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};

/// A way to make progress until a condition holds.
type Wait = fn(&Context, &dyn Fn() -> bool) -> Outcome;

fn in_wait(context: &Context, done: &dyn Fn() -> bool) -> Outcome {
    Ok(context.wait_until(done)?)
}

fn in_epoll(context: &Context, done: &dyn Fn() -> bool) -> Outcome {
    let (poller, mut ready) = (epoll::create(epoll::CreateFlags::CLOEXEC)?, Vec::with_capacity(1));
    epoll::add(&poller, context.descriptor()?, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
    while !done() {
        if context.arm()? {
            ready.clear();
            epoll::wait(&poller, rustix::buffer::spare_capacity(&mut ready), None)?;
        }
        context.progress()?;
    }
    Ok(())
}

fn dawdle(step: usize) {
    let (started, draw) = (Instant::now(), scatter(step as u64));
    match step % 32 {
        0 => thread::sleep(Duration::from_micros(800 + draw % 1000)),
        1..4 => thread::sleep(Duration::from_micros(draw % 150)),
        // A sleep is too coarse to land between two of the sleeper's instructions.
        _ => {
            while started.elapsed() < Duration::from_nanos(draw % 10_000) {
                hint::spin_loop();
            }
        }
    }
}

/// Runs the sleeper's `part`, and checks that it did sleep.
fn sleeping(seat: &Seat<'_>, part: impl FnOnce() -> Outcome) -> Outcome {
    let before = seat.status("voluntary_ctxt_switches")?;
    part()?;
    let sleeps = seat.status("voluntary_ctxt_switches")? - before;
    assert!(sleeps >= 10, "the sleeper slept only {sleeps} times");
    Ok(())
}

fn misses_no_message(seat: &Seat<'_>, wait: Wait) -> Outcome {
    const ROUNDS: usize = 3000;
    let context = seat.join()?;
    let plan = |number| (0, [8, 8, 100, 3000, 8, 8, 40_000][number % 7]);
    let inbox = Inbox::open(&context, plan)?;
    let post = |number| {
        Letter::new(context.rank(), number, plan(number)).post(&context, seat.partner(), &<_>::default())
    };
    if seat.index == 0 {
        for round in 0..ROUNDS {
            dawdle(round);
            post(round)?;
            inbox.wait(&context, round + 1)?;
        }
    } else {
        sleeping(seat, || {
            (0..ROUNDS).try_for_each(|round| {
                wait(&context, &|| inbox.count() > round)?;
                Ok(post(round)?)
            })
        })?;
    }
    seat.finish(context)
}

/// Nothing flows back, so only room can wake the sender. It runs out of ring, and then of fragments.
fn misses_no_room(seat: &Seat<'_>, wait: Wait) -> Outcome {
    const COUNT: usize = 6000;
    fn plan(number: usize) -> Shape {
        (0, if number < COUNT / 2 { 100 } else { 20_000 })
    }
    let context: Context = seat.options()?.set("SHM_RINGS", "0")?.set("SHM_PEER_SHARE", "128k")?.join()?;
    let count = Rc::new(Cell::new(0));
    let counted = count.clone();
    if seat.index == 0 {
        context.on(TAG, move |_, message| {
            Letter::new(message.peer, counted.get(), plan(counted.get())).open(message);
            dawdle(counted.replace(counted.get() + 1));
        })?;
        context.wait_until(|| count.get() == COUNT)?;
        return seat.finish(context);
    }
    context
        .on_peer(move |_, _, event| counted.update(|n| n + usize::from(matches!(event, PeerEvent::Room))))?;
    sleeping(seat, || {
        for letter in (0..COUNT).map(|number| Letter::new(context.rank(), number, plan(number))) {
            while letter.try_send(&context, Peer(0), Flags::NO_QUEUE)? == Status::Retry {
                let rooms = count.get();
                wait(&context, &|| count.get() > rooms)?;
            }
        }
        Ok(())
    })?;
    seat.finish(context)
}

pub fn a_wait_misses_no_message(seat: &Seat<'_>) -> Outcome {
    misses_no_message(seat, in_wait)
}

pub fn a_wait_misses_no_room(seat: &Seat<'_>) -> Outcome {
    misses_no_room(seat, in_wait)
}

pub fn an_epoll_loop_misses_no_message(seat: &Seat<'_>) -> Outcome {
    misses_no_message(seat, in_epoll)
}

pub fn an_epoll_loop_misses_no_room(seat: &Seat<'_>) -> Outcome {
    misses_no_room(seat, in_epoll)
}

/// Another thread's wake may come just after the loop has looked for work of its own, and before it arms.
pub fn a_wake_just_before_arming_is_not_lost(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let (descriptor, soon) = (context.descriptor()?, Timespec { tv_sec: 5, tv_nsec: 0 });
    context.flush_received()?;
    context.wake();
    if context.arm()? {
        let ready = poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&soon))?;
        assert_eq!(ready, 1, "arming has undone the wake");
    }
    context.progress()?;
    assert!(context.arm()?, "one wake keeps the loop awake for ever");
    Ok(())
}

/// A context that has polled for a while looks for new peers only now and then.
pub fn a_flush_takes_in_what_a_stranger_has_sent(seat: &Seat<'_>) -> Outcome {
    let (context, stranger): (Context, Context) = (seat.options()?.open()?, seat.options()?.open()?);
    let (inbox, started) = (Inbox::open(&context, |_| (0, 8))?, Instant::now());
    while started.elapsed() < Duration::from_millis(20) {
        context.progress()?;
    }
    let peer = stranger.connect(context.address())?;
    assert_eq!(Letter::new(Peer(1), 0, (0, 8)).try_send(&stranger, peer, Flags::NO_QUEUE)?, Status::Done);
    context.flush_received()?;
    assert_eq!(inbox.count(), 1);
    Ok(())
}
