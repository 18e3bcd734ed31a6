//! What the helper thread takes in for a rank that computes: it waits for that rank's own calls, in order and within
//! bounds, and holds up nothing else.

use std::{cell::Cell, rc::Rc, thread, time::Duration};

use corewire::{Context, Peer, Result, Status, Tag, limits};
use rustix::event::{PollFd, PollFlags, poll};

use super::{access, credit, share_region};
use crate::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG, scatter},
};

/// What a receiver keeps of messages with no handler, beside the credit.
const UNCLAIMED_MAX: usize = 4 << 20;
const TAGS: u16 = 3;
const LARGE: Shape = (8, 100_000);

/// Rank 1 is sent a letter, and has one of its own taken. The access behind them shows that its helper has seen both.
pub fn callbacks_run_only_on_the_owner_s_thread_inside_its_calls(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let regions = share_region(&context)?;
    if seat.index == 0 {
        seat.fetch("computing")?;
        Inbox::open(&context, |_| LARGE)?.wait(&context, 1)?;
        Letter::new(Peer(0), 0, (8, 8)).send(&context, Peer(1))?;
        access(&context, &regions, Peer(1))?;
        seat.publish("served", [])?;
        return seat.finish(context);
    }
    let (owner, runs) = (thread::current().id(), Rc::new(Cell::new(0)));
    let counted = runs.clone();
    let run = move || {
        assert_eq!(thread::current().id(), owner, "a callback has run on another thread");
        counted.update(|runs| runs + 1);
    };
    let (handle, letter) = (run.clone(), Letter::new(Peer(1), 0, LARGE));
    context.on(TAG, move |_, _| handle())?;
    let posted = context.post(Peer(0), TAG, &letter.header, letter.payload, move |_, _, _| run());
    posted.map_err(|_| "an idle peer has no room")?;
    seat.publish("computing", [])?;
    seat.fetch("served")?;
    while context.counter("helper.visits")? == 0 {
        thread::yield_now();
    }
    assert_eq!(runs.get(), 0, "a callback has run outside a call");
    context.wait_until(|| runs.get() == 2)?;
    seat.finish(context)
}

/// The letter with this `number` in a flood, and its tag.
fn flood_letter(number: usize) -> (Letter, Tag) {
    let draw = scatter(number as u64) as usize;
    let payload = if number % 100 == 99 { limits::SMALL + 1 } else { [8, 200, 900, 5000, 25_000][draw % 5] };
    (Letter::new(Peer(0), number, (draw % 17, payload)), Tag((draw >> 32) as u16 % TAGS))
}

/// Sends it in one of the three ways. Returns whether there was room.
fn try_flood_letter(context: &Context, letter: &Letter, tag: Tag) -> Result<bool> {
    let Letter { header, payload, .. } = letter;
    if payload.len() > limits::SMALL {
        return Ok(context.post(Peer(1), tag, header, payload.clone(), |_, _, _| {}).is_ok());
    }
    let status = if letter.number % 4 == 1 {
        let Some(mut reservation) = context.reserve(Peer(1), letter.size())? else { return Ok(false) };
        letter.write_to(&mut reservation);
        reservation.commit(tag, header.len(), letter.size())?
    } else {
        context.send(Peer(1), tag, header, payload)?
    };
    Ok(status != Status::Retry)
}

/// Sends until there has been no room for a while. The receiver may keep `kept` bytes. Returns how many letters it has sent,
/// and how often it had heard of room by the last retry.
fn flood(context: &Context, events: &Events, backlog: usize, kept: usize) -> Result<(usize, usize)> {
    // A retry before this many bytes only means that the receiver's helper is slow.
    let (least, most) = (credit(backlog) / 4 + backlog / 2, kept + backlog + limits::SMALL);
    let (mut sent, mut bytes, mut refusals, mut rooms) = (0, 0, 0, 0);
    while bytes < least || refusals < 50 {
        let (letter, tag) = flood_letter(sent);
        if try_flood_letter(context, &letter, tag)? {
            bytes += if letter.payload.len() > limits::SMALL { 0 } else { letter.size() };
            assert!(bytes <= most, "{bytes} bytes to a rank that computes got no retry");
            (sent, refusals) = (sent + 1, 0);
        } else {
            (refusals, rooms) = (refusals + 1, events.rooms(Peer(1)));
            context.wait(Some(Duration::from_millis(1)))?;
        }
    }
    Ok((sent, rooms))
}

/// Handles the tags of a flood, and counts the letters that are whole.
fn handle_flood(context: &Context, whole: &Rc<Cell<usize>>) -> Result<()> {
    let next = Rc::new(Cell::new(0));
    (0..TAGS).try_for_each(|tag| {
        let (next, whole) = (next.clone(), whole.clone());
        context.on(Tag(tag), move |context, message| {
            let ((letter, tag), whole) = (flood_letter(next.replace(next.get() + 1)), whole.clone());
            assert_eq!(message.tag, tag, "letter {} is out of order", letter.number);
            letter.receive(context, message, move || whole.update(|count| count + 1));
        })
    })
}

/// Rank 0 floods rank 1 until it gets retry, and then works on its region. Only then does rank 1 make a call.
fn flood_a_rank_that_computes(seat: &Seat<'_>, backlog: usize, has_handlers: bool) -> Outcome {
    let options = seat.options()?.set("UNCLAIMED_MAX", &UNCLAIMED_MAX.to_string())?;
    let context: Context = options.set("BACKLOG", &backlog.to_string())?.join()?;
    let (regions, whole) = (share_region(&context)?, Rc::new(Cell::new(0)));
    if has_handlers {
        handle_flood(&context, &whole)?;
    }
    let kept = credit(backlog) + if has_handlers { 0 } else { UNCLAIMED_MAX };
    let memory = seat.status("RssAnon")?;
    seat.meet("idle")?;
    if seat.index == 0 {
        let events = Events::listen(&context)?;
        let (sent, rooms) = flood(&context, &events, backlog, kept)?;
        access(&context, &regions, Peer(1))?;
        seat.publish_count("sent", sent)?;
        context.wait_until(|| events.rooms(Peer(1)) > rooms)?;
    } else {
        let due = seat.fetch_count("sent")?;
        let grown = seat.status("RssAnon")?.saturating_sub(memory);
        // Buffers come in a few sizes, and the transport has its own.
        assert!((grown as usize) << 10 < 2 * kept + (4 << 20), "memory has grown by {grown} KiB");
        assert_eq!(whole.get(), 0, "a handler has run outside a call");
        if !has_handlers {
            handle_flood(&context, &whole)?;
        }
        context.wait_until(|| whole.get() == due)?;
    }
    seat.finish(context)
}

pub fn a_flood_reaches_retry_keeps_its_order_and_holds_up_no_access(seat: &Seat<'_>) -> Outcome {
    flood_a_rank_that_computes(seat, 1 << 20, true)
}

pub fn a_flood_keeps_its_order_for_handlers_that_are_set_afterwards(seat: &Seat<'_>) -> Outcome {
    flood_a_rank_that_computes(seat, 1 << 20, false)
}

pub fn a_huge_backlog_stays_at_the_sender_and_holds_up_no_access(seat: &Seat<'_>) -> Outcome {
    flood_a_rank_that_computes(seat, 40 << 20, true)
}

/// A way to sleep until something has happened. It calls its second argument to compute.
type Sleep = fn(&Context, &dyn Fn() -> Outcome) -> Outcome;

/// In each round rank 1's helper takes in a letter, or the end of a send. Nothing comes afterwards to end a sleep.
fn sleep_after_computing(seat: &Seat<'_>, sleep: Sleep) -> Outcome {
    const ROUNDS: usize = 4;
    let context: Context = seat.options()?.set("SHM_TICK", "3600 s")?.join()?;
    let (regions, sent) = (share_region(&context)?, Receipts::default());
    let shape = if seat.index == 0 { LARGE } else { (8, 8) };
    let inbox = Inbox::open(&context, move |_| shape)?;
    for round in 0..ROUNDS {
        let [computing, served] = ["computing", "served"].map(|note| format!("{note}-{round}"));
        let (number, is_letter) = (round / 2, round % 2 == 0);
        if seat.index == 0 {
            seat.fetch(&computing)?;
            if is_letter {
                Letter::new(Peer(0), number, (8, 8)).send(&context, Peer(1))?;
            } else {
                inbox.wait(&context, number + 1)?;
            }
            context.flush_sent()?;
            access(&context, &regions, Peer(1))?;
            seat.publish(&served, [])?;
        } else {
            if !is_letter {
                Letter::new(Peer(1), number, LARGE).post(&context, Peer(0), &sent)?;
            }
            let compute = || seat.publish(&computing, []).and_then(|()| seat.fetch(&served)).map(drop);
            while inbox.count() + sent.outcomes().len() <= round {
                sleep(&context, &compute)?;
            }
        }
    }
    seat.meet("woken")?;
    seat.finish(context)
}

fn await_descriptor(context: &Context) -> Outcome {
    Ok(poll(&mut [PollFd::new(&context.descriptor()?, PollFlags::IN)], None).map(drop)?)
}

pub fn a_wait_does_not_sleep_through_it(seat: &Seat<'_>) -> Outcome {
    sleep_after_computing(seat, |context, compute| {
        compute()?;
        Ok(context.wait(None).map(drop)?)
    })
}

pub fn an_event_loop_that_arms_afterwards_does_not_sleep_through_it(seat: &Seat<'_>) -> Outcome {
    sleep_after_computing(seat, |context, compute| {
        compute()?;
        if context.arm()? {
            await_descriptor(context)?;
        }
        Ok(context.progress().map(drop)?)
    })
}

pub fn an_event_loop_that_has_armed_before_does_not_sleep_through_it(seat: &Seat<'_>) -> Outcome {
    sleep_after_computing(seat, |context, compute| {
        let is_armed = context.arm()?;
        compute()?;
        if is_armed {
            await_descriptor(context)?;
        }
        Ok(context.progress().map(drop)?)
    })
}

/// Rank 2's helper keeps a letter from rank 1. Rank 0, whose own have all been handled, is due to ask for credit.
pub fn what_is_kept_of_one_sender_holds_up_no_other_s_credit(seat: &Seat<'_>) -> Outcome {
    const BACKLOG: usize = 1 << 20;
    let context: Context = seat.options()?.set("BACKLOG", &BACKLOG.to_string())?.join()?;
    let (regions, inbox) = (share_region(&context)?, Inbox::open(&context, |_| (8, 8))?);
    seat.meet("idle")?;
    match seat.index {
        0 => {
            // These have no handler, so the owner has nothing to catch up with.
            seat.fetch("kept")?;
            let (tag, payload) = (Tag(TAG.0 + 1), vec![0; limits::SMALL]);
            for _ in 0..2 * credit(BACKLOG) / payload.len() {
                context.send_and_wait(Peer(2), tag, &[], &payload)?;
            }
            seat.publish("sent", [])?;
        }
        1 => {
            Letter::new(Peer(1), 0, (8, 8)).send(&context, Peer(2))?;
            access(&context, &regions, Peer(2))?;
            seat.publish("kept", [])?;
        }
        _ => seat.fetch("sent").and_then(|_| Ok(inbox.wait(&context, 1)?))?,
    }
    context.barrier()?;
    Ok(context.close()?)
}

/// Most of them wait for credit, since rank 1's helper keeps the others.
pub fn large_sends_to_a_rank_that_computes_stop_at_their_limit(seat: &Seat<'_>) -> Outcome {
    static PAYLOAD: [u8; limits::SMALL + 1] = [0; _];
    let context: Context = seat.options()?.set("BACKLOG", "1 GiB")?.join()?;
    if seat.index == 0 {
        let post = || context.post(Peer(1), TAG, &[], &PAYLOAD[..], |_, _, _| {}).is_ok();
        assert_eq!((0..=limits::OFFERS).take_while(|_| post()).count(), limits::OFFERS);
        seat.publish("posted", [])?;
    } else {
        context.on(TAG, |_, _| {})?;
        seat.fetch("posted")?;
    }
    seat.finish(context)
}
