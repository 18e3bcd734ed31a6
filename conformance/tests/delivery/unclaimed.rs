//! Messages whose tag has no handler. The limit is 1 MiB.

use std::{cell::Cell, rc::Rc, time::Duration};

use corewire::{AtomicOp, Context, ErrorKind, Flags, Peer, RegionFlags, Result, Status, Tag};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, TAG},
    one_sided::Regions,
};

use crate::{KIB, fill, serve_until};

const LIMIT: usize = 1 << 20;
/// The limit, and two quanta of credit.
const MOST: usize = LIMIT + (6 << 20);
const HANDLED: Tag = Tag(1);

/// Calls `send` with each number until the receiver holds it back. Returns how many were accepted.
fn flood(context: &Context, peer: Peer, send: impl Fn(&Letter) -> Result<Status>) -> Result<usize> {
    let mut count = 0;
    loop {
        match send(&Letter::new(context.rank(), count, KIB))? {
            Status::Retry if is_held(context)? => return Ok(count),
            Status::Retry => {
                context.check_peer(peer).and(context.wait(Some(Duration::from_millis(1))).map(drop))?
            }
            _ => count += 1,
        }
        assert!(count << 10 < MOST, "{count} KiB with no handler were accepted");
    }
}

fn is_held(context: &Context) -> Result<bool> {
    Ok(context.dump()?.contains("it keeps too many messages"))
}

fn flood_by_sends(context: &Context, peer: Peer) -> Result<usize> {
    flood(context, peer, |letter| letter.try_send(context, peer, Flags::empty()))
}

pub fn two_ranks_flood_each_other_and_then_meet_and_close(seat: &Seat<'_>) -> Outcome {
    let (context, peer, handled) = (seat.join()?, seat.partner(), Rc::new(Cell::new(0)));
    let counted = handled.clone();
    context.on(HANDLED, move |_, _| counted.update(|count| count + 1))?;
    flood_by_sends(&context, peer)?;
    // More than any credit, so it passes only if that goes on being granted.
    let passing = 2 * MOST / (16 << 10);
    (0..passing).try_for_each(|_| context.send_and_wait(peer, HANDLED, &[], &[0; 16 << 10]))?;
    context.wait_until(|| handled.get() == passing)?;
    let regions = Regions::share(&context, context.register(vec![0; 8], RegionFlags::ALL_RIGHTS)?)?;
    assert_eq!(context.fetch_and_wait(regions.at(0), AtomicOp::Add, 1u64)?, 0);
    assert_eq!(context.send(peer, TAG, &[], &[])?, Status::Retry);
    assert!((LIMIT..2 * MOST).contains(&(context.counter("unclaimed.bytes")? as usize)));
    context.barrier()?;
    Ok(context.close()?)
}

pub fn only_the_sender_that_is_over_its_share_waits(seat: &Seat<'_>) -> Outcome {
    const LATER: usize = 100;
    let context = seat.join()?;
    let events = Events::listen(&context)?;
    match seat.index {
        0 => {
            serve_until(seat, &context, "modest")?;
            let due = seat.fetch_count("greedy")? + 2 * LATER;
            Inbox::open(&context, |_| KIB)?.wait(&context, due)?;
            assert_eq!(context.counter("unclaimed.bytes")?, 0);
        }
        1 => {
            let (sent, rooms) = (flood_by_sends(&context, Peer(0))?, events.rooms(Peer(0)));
            seat.publish_count("greedy", sent)?;
            (sent..sent + LATER)
                .try_for_each(|number| Letter::new(Peer(1), number, KIB).send(&context, Peer(0)))?;
            context.flush_received()?;
            assert!(events.rooms(Peer(0)) > rooms);
        }
        _ => {
            serve_until(seat, &context, "greedy")?;
            (0..LATER).try_for_each(|number| Letter::new(Peer(2), number, KIB).send(&context, Peer(0)))?;
            context.flush_sent()?;
            assert!(!is_held(&context)?);
            seat.publish("modest", [])?;
        }
    }
    context.barrier()?;
    assert!(events.failures().iter().all(|&(_, kind)| kind == ErrorKind::PeerClosed));
    Ok(context.close()?)
}

/// The receiver drains the stream as fast as it is filled, so only credit can stop the sender.
pub fn a_sender_that_never_polls_is_stopped_too(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index == 0 {
        let mut count = fill(&context, Peer(1))?;
        for _ in 0..50 {
            std::thread::sleep(Duration::from_millis(2));
            while Letter::new(Peer(0), count, KIB).try_send(&context, Peer(1), Flags::NO_QUEUE)?
                != Status::Retry
            {
                count += 1;
            }
        }
        assert!(count << 10 < MOST, "{count} KiB were accepted");
        seat.publish_count("sent", count)?;
    } else {
        serve_until(seat, &context, "sent")?;
        Inbox::open(&context, |_| KIB)?.wait(&context, seat.fetch_count("sent")?)?;
    }
    Ok(context.close()?)
}

pub fn reservations_are_held_back_too(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index == 0 {
        let commit = |letter: &Letter| {
            let Some(mut reservation) = context.reserve(Peer(1), letter.size())? else {
                return Ok(Status::Retry);
            };
            letter.write_to(&mut reservation);
            reservation.commit(TAG, letter.header.len(), letter.size())
        };
        let mut sent = flood(&context, Peer(1), commit)?;
        context.flush_sent()?;
        // A reservation has no tag, so the first one after the hold may pass.
        sent += usize::from(commit(&Letter::new(Peer(0), sent, KIB))? != Status::Retry);
        assert!(context.reserve(Peer(1), 8)?.is_none());
        seat.publish_count("sent", sent)?;
        Letter::new(Peer(0), sent, KIB).pack(&context, Peer(1))?;
    } else {
        serve_until(seat, &context, "sent")?;
        Inbox::open(&context, |_| KIB)?.wait(&context, seat.fetch_count("sent")? + 1)?;
    }
    Ok(context.close()?)
}

pub fn what_departed_clients_leave_is_bounded(seat: &Seat<'_>) -> Outcome {
    const CLIENTS: usize = 10;
    const EACH: usize = 300;
    if seat.index == 1 {
        let address = seat.fetch("address")?;
        for client in 0..CLIENTS {
            let context: Context = seat.options()?.open()?;
            let server = context.connect(&address)?;
            (0..EACH).try_for_each(|_| context.send_and_wait(server, TAG, &[client as u8], &[0; 1024]))?;
            context.close()?;
            seat.fetch(&format!("gone-{client}"))?;
        }
        return Ok(());
    }
    let context: Context = seat.options()?.open()?;
    let (events, latest) = (Events::listen(&context)?, Rc::new(Cell::new((0, 0))));
    seat.publish("address", context.address())?;
    for client in 0..CLIENTS {
        assert_eq!(events.await_failure(&context, Peer(client as u32 + 1))?, ErrorKind::PeerClosed);
        assert!(context.counter("unclaimed.bytes")? as usize <= LIMIT);
        // Messages that gain a handler and lose it again are still a departed client's.
        context.on(TAG, |_, _| unreachable!()).and_then(|()| context.off(TAG))?;
        seat.publish(&format!("gone-{client}"), [])?;
    }
    let counted = latest.clone();
    context.on(TAG, move |_, message| {
        counted.update(|(all, last)| {
            (all + 1, last + usize::from(usize::from(message.header[0]) == CLIENTS - 1))
        })
    })?;
    context.flush_received()?;
    assert_eq!(latest.get(), (CLIENTS * EACH - context.counter("unclaimed.dropped")? as usize, EACH));
    Ok(context.close()?)
}
