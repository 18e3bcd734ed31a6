//! Operations that this side's provider refuses, fails or keeps. None says anything of the peer's health.

use std::time::Duration;

use corewire::{Context, Counts, ErrorKind, Peer, RegionFlags};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, noise},
    one_sided::{Arena, Regions, check_bytes},
};
use corewire_fabric::sys::FI_EBADFLAGS;

use crate::{hosts, layer};

const SHAPE: (usize, usize) = (4, 100);
const LEN: usize = 100_000;
const FLAGS: RegionFlags = RegionFlags::ALL_RIGHTS.union(RegionFlags::COUNTED);

pub fn a_refused_put_or_get_goes_in_messages(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let (regions, mut found) = (arena.share(&vec![0; LEN])?, vec![0; LEN]);
    for code in [FI_EBADFLAGS, libc::ENOMEM as u32, libc::EMSGSIZE as u32] {
        let (data, before) = (noise(code.into(), LEN), layer::count("refused")?);
        layer::demand(&format!("refuse_one_sided={code}"))?;
        arena.put_and_wait(&data, regions.at(0))?;
        arena.sync()?;
        check_bytes(&regions.own, 0, &data);
        arena.get_and_wait(&mut found, regions.at(0))?;
        assert!(found == data && layer::count("refused")? >= before + 2);
        arena.barrier()?;
    }
    arena.finish()
}

pub fn a_get_that_fails_locally_fails_alone(seat: &Seat<'_>) -> Outcome {
    let (arena, data): (Arena, _) = (Arena::join(seat)?, noise(1, LEN));
    let (regions, mut found) = (arena.share(&data)?, vec![0; LEN]);
    layer::demand(&format!("fail_one_sided={}", libc::ENOMEM))?;
    assert_eq!(arena.get_and_wait(&mut found, regions.at(0)).unwrap_err().kind(), ErrorKind::System);
    layer::demand("fail_one_sided=0")?;
    arena.get_and_wait(&mut found, regions.at(0))?;
    assert!(found == data);
    arena.finish()
}

pub fn a_send_outlasts_a_shortage_of_memory(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    context.barrier()?;
    context.flush_sent()?;
    seat.meet("idle")?;
    layer::demand(&format!("refuse_sends={}", libc::ENOMEM))?;
    Letter::new(context.rank(), 0, SHAPE).send(&context, seat.partner())?;
    while layer::count("refused")? < 5 {
        context.wait(Some(Duration::from_millis(1)))?;
    }
    layer::demand("refuse_sends=0")?;
    inbox.wait(&context, 1)?;
    seat.finish(context)
}

/// `fault` is a demand under which no send of rank 0's can succeed.
pub fn sends_that_cannot_go_are_no_death(seat: &Seat<'_>, fault: &str) -> Outcome {
    let context: Context = seat.options()?.set("SILENCE", "3 s")?.join()?;
    let (_inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
    context.barrier()?;
    context.flush_sent()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        layer::demand(fault)?;
        Letter::new(Peer(0), 0, SHAPE).send(&context, Peer(1))?;
        assert_eq!(events.await_failure(&context, Peer(1))?, ErrorKind::System);
        seat.publish("failed", [])?;
    }
    seat.fetch("failed")?;
    // Its peer cannot tell it anything, so it would wait for the peer's process to end.
    std::mem::forget(context);
    Ok(())
}

pub fn a_get_that_the_provider_keeps_ends_after_its_target_s_death(seat: &Seat<'_>) -> Outcome {
    hosts::enter(seat)?;
    let context: Context = seat.options()?.set("OFI_DEVICE", "eth1")?.set("SILENCE", "3 s")?.join()?;
    let events = Events::listen(&context)?;
    let regions = Regions::share(&context, context.register(vec![0; LEN], FLAGS)?)?;
    if seat.index == 1 {
        context.put_and_wait(&[1], regions.at(0))?;
        context.flush(None)?;
        while !seat.has_note("kept") {
            context.wait(Some(Duration::from_millis(1)))?;
        }
        return seat.kill(1);
    }
    let counts = Counts { sent: 0, received: 1 };
    context.wait_counts(Some(&regions.own), counts, None)?;
    context.flush_sent()?;
    layer::demand("keep_one_sided")?;
    let (sink, receipts) = (context.register(vec![0; LEN], RegionFlags::empty())?, Receipts::default());
    let receipt = receipts.clone();
    let _ = context.get_then(sink.slice(..), regions.at(0), move |_, result| receipt.record(0, result))?;
    while seat.counter(&context, "gets")? == 0 {
        context.wait(Some(Duration::from_millis(1)))?;
    }
    seat.publish("kept", [])?;
    assert_eq!(receipts.wait(&context, 1)?, [Err(ErrorKind::PeerDied)]);
    assert_eq!(events.await_failure(&context, Peer(1))?, ErrorKind::PeerDied);
    assert_eq!(layer::count("under_way")?, 0, "the provider still has the buffer");

    // The context outlives its endpoint.
    assert_eq!(context.counts(Some(&regions.own))?, counts);
    context.deregister_and_wait(&context.register(vec![0; LEN], FLAGS)?)?;
    Ok(context.close()?)
}
