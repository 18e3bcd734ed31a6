//! What a status or a completion promises, and what the counters show.

use std::{cell::Cell, fs, os::unix::fs::FileTypeExt, rc::Rc, time::Duration};

use corewire::{Body, Context, ErrorKind, Flags, Peer, Status, Tag};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, noise},
    one_sided::{Arena, check_bytes},
};

pub const SHAPE: Shape = (4, 100);

/// Where a send needs an acknowledgement it is queued, and done when the flush returns.
pub fn two_sends_that_are_done_arrive_with_no_further_call(
    seat: &Seat<'_>,
    are_done_at_once: bool,
) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    context.barrier()?;
    context.flush_sent()?;
    if seat.index == 0 {
        let send = |number| Letter::new(Peer(0), number, SHAPE).try_send(&context, Peer(1), Flags::empty());
        let statuses = [send(0)?, send(1)?];
        if statuses != [Status::Done; 2] {
            assert!(!are_done_at_once, "{statuses:?}");
            context.flush_sent()?;
        }
        seat.fetch("arrived")?;
    } else {
        inbox.wait(&context, 2)?;
        seat.publish("arrived", [])?;
    }
    seat.finish(context)
}

/// The put is longer than a socket's buffers, and its target does not read.
pub fn a_send_behind_a_stalled_put_is_not_done(seat: &Seat<'_>) -> Outcome {
    let (arena, zeroes): (Arena, _) = (Arena::join(seat)?, vec![0; 32 << 20]);
    let (inbox, regions) = (Inbox::open(&arena, |_| SHAPE)?, arena.share(&zeroes)?);
    arena.sync()?;
    if seat.index == 0 {
        assert_eq!(arena.put(regions.own.slice(..), regions.at(0))?, Status::Queued);
    }
    start_in_turns(seat, &arena, "puts")?;
    if seat.index == 0 {
        let _ = arena.wait_for(Duration::from_millis(50), || false);
        assert_eq!(Letter::new(Peer(0), 0, SHAPE).try_send(&arena, Peer(1), Flags::empty())?, Status::Queued);
    }
    seat.meet("sent")?;
    inbox.wait(&arena, seat.index as usize)?;
    arena.finish()
}

/// Collective: the ranks take turns, until one of rank 0's `requests` has its grant and has started.
pub fn start_in_turns(seat: &Seat<'_>, context: &Context, requests: &str) -> Outcome {
    take_turns(seat, context, || Ok(seat.counter(context, requests)? > 0))
}

/// Collective: the ranks make a pass each in turn, until a transfer `has_started` at one of them. Two passes at once
/// could run it to its end, with one draining the socket as the other fills it.
fn take_turns(seat: &Seat<'_>, context: &Context, has_started: impl Fn() -> Outcome<bool>) -> Outcome {
    for turn in 0u32.. {
        if turn % seat.size == seat.index {
            context.progress()?;
            if has_started()? {
                seat.publish(&format!("started-{turn}"), [])?;
            }
        }
        seat.meet(&format!("turn-{turn}"))?;
        if seat.has_note(&format!("started-{turn}")) {
            break;
        }
    }
    Ok(())
}

pub fn a_close_survives_half_of_its_own_get(seat: &Seat<'_>) -> Outcome {
    close_half_way(seat, 0)
}

pub fn a_close_survives_half_of_a_peer_s_put(seat: &Seat<'_>) -> Outcome {
    close_half_way(seat, 1)
}

/// Data goes to rank 0, which closes once rank 1 has sent some of it and stopped polling.
fn close_half_way(seat: &Seat<'_>, origin: u32) -> Outcome {
    let is_socket = |descriptor: &_| {
        fs::metadata(format!("/proc/self/fd/{descriptor}")).is_ok_and(|file| file.file_type().is_socket())
    };
    let sockets = || corewire_fabric::sockets().into_iter().filter(is_socket).count();
    let before = sockets();
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![seat.index as u8; 64 << 20])?;
    if seat.index == origin {
        let (own, other) = (regions.own.slice(..), regions.at(0));
        let status = if origin == 0 { arena.get(own, other)? } else { arena.put(own, other)? };
        assert_eq!(status, Status::Queued);
    }
    take_turns(seat, &arena, || {
        let mut first = [0];
        regions.own.read(0, &mut first);
        Ok(first != [seat.index as u8])
    })?;
    if seat.index == 1 {
        seat.meet("closed")?;
        // Its own close may time out too, on a peer that has left in the middle.
        drop(arena);
        return Ok(());
    }
    // A peer's put is no loss of the closer's.
    let expected = if origin == 0 { Err(ErrorKind::TimedOut) } else { Ok(()) };
    assert_eq!(arena.context.close().map_err(|error| error.kind()), expected);
    drop(regions);
    assert_eq!(sockets(), before, "the endpoint has been left open");
    seat.meet("closed")
}

pub fn a_burst_is_one_packet_unless_packing_is_off(seat: &Seat<'_>) -> Outcome {
    const BURST: usize = 50;
    for (packing, packets) in [("on", 1), ("off", BURST as u64)] {
        let context: Context = seat.options()?.set("TRANSPORTS", "ofi")?.set("PACKING", packing)?.open()?;
        let inbox = Inbox::open(&context, |_| SHAPE)?;
        let letter = |number| Letter::new(Peer(0), number, SHAPE);
        letter(0).send(&context, Peer(0))?;
        inbox.wait(&context, 1)?;
        let before = seat.counter(&context, "packets")?;
        for number in 1..=BURST {
            assert_ne!(letter(number).try_send(&context, Peer(0), Flags::MORE)?, Status::Retry);
        }
        inbox.wait(&context, 1 + BURST)?;
        assert_eq!(seat.counter(&context, "packets")? - before, packets);
    }
    Ok(())
}

pub fn only_with_eager_off_are_there_no_eager_buffers(seat: &Seat<'_>) -> Outcome {
    for limit in ["-1", "0", "33k"] {
        let context: Context = seat.options()?.set("TRANSPORTS", "ofi")?.set("EAGER_MAX", limit)?.open()?;
        let inbox = Inbox::open(&context, |_| (0, 5000))?;
        Letter::new(Peer(0), 0, (0, 5000)).send(&context, Peer(0))?;
        inbox.wait(&context, 1)?;
        for counter in ["eager_buffers", "eager_bytes"] {
            assert_eq!(seat.counter(&context, counter)? == 0, limit == "-1", "{counter} at {limit}");
        }
    }
    Ok(())
}

/// The target looks at its memory with no call since the origin's completion. If the provider needs its help, it
/// gives that a pass at a time, and the origin polls on its own in between.
pub fn a_put_is_complete_only_when_its_data_is_at_the_target(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    for size in [8, 4000, 100_000] {
        let (data, receipts) = (noise(size as u64, size), Receipts::default());
        let (regions, source) = (arena.share(&vec![0; size])?, arena.holding(&data)?);
        arena.sync()?;
        seat.meet(&format!("idle-{size}"))?;
        if seat.index == 0 {
            let receipt = receipts.clone();
            let done = move |_: &Context, result| receipt.record(0, result);
            assert_eq!(arena.put_then(source.slice(..), regions.at(0), Flags::REMOTE, done)?, Status::Queued);
        }
        for turn in 0.. {
            let (verdict, served) = (format!("verdict-{size}-{turn}"), format!("served-{size}-{turn}"));
            let is_complete = if seat.index == 0 {
                let _ = arena.wait_for(Duration::from_millis(5), || !receipts.outcomes().is_empty());
                let is_complete = receipts.outcomes() == [Ok(())];
                seat.publish(&verdict, [is_complete.into()])?;
                is_complete
            } else {
                seat.fetch(&verdict)? == [1]
            };
            if seat.index == 1 && is_complete {
                check_bytes(&regions.own, 0, &data);
            } else if seat.index == 1 {
                arena.progress()?;
            }
            seat.meet(&served)?;
            if is_complete {
                break;
            }
        }
    }
    assert_eq!(seat.counter(&arena, "puts")?, if seat.index == 0 { 3 } else { 0 });
    arena.finish()
}

pub fn transfers_from_one_buffer_share_a_registration_that_ends_with_the_last(seat: &Seat<'_>) -> Outcome {
    const TRANSFERS: u64 = 10_000;
    const AT_ONCE: u64 = 50;
    const LEN: usize = 40_000;
    let (context, ended) = (seat.join()?, Rc::new(Cell::new(0)));
    let (payload, count): (&'static [u8], _) = (noise(1, LEN).leak(), ended.clone());
    let end = move || count.update(|count| count + 1);
    let end_receive = end.clone();
    context.on(Tag(0), move |context, message| {
        let Body::Offer(offer) = message.body else { panic!("it is large") };
        let end = end_receive.clone();
        context.accept(offer, vec![0; LEN], move |_, buffer, result| {
            assert!(result.is_ok() && buffer == payload);
            end();
        });
    })?;
    for batch in 1..=TRANSFERS / AT_ONCE {
        for end in std::iter::repeat_n(end.clone(), if seat.index == 0 { AT_ONCE as usize } else { 0 }) {
            let done = move |_: &Context, _, result: corewire::Result<()>| result.map(|()| end()).unwrap();
            assert!(context.post(Peer(1), Tag(0), &[], payload, done).is_ok());
        }
        context.wait_until(|| ended.get() >= batch * AT_ONCE)?;
    }
    let counters = ["registrations", "cache_entries", "gets"].map(|name| seat.counter(&context, name).ok());
    let expected = if seat.index == 0 { [TRANSFERS / AT_ONCE, 0, 0] } else { [0, 0, TRANSFERS] };
    assert_eq!(counters, expected.map(Some));
    seat.finish(context)
}
