//! What real providers do that their attributes do not show.

use std::time::Duration;

use corewire::{Context, Counts, Peer};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, noise},
    one_sided::{Arena, check_bytes},
};

use crate::{hosts, layer};

const SHAPE: (usize, usize) = (4, 100);

fn trade_letters(seat: &Seat<'_>, context: Context) -> Outcome {
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    Letter::new(context.rank(), 0, SHAPE).send(&context, seat.partner())?;
    inbox.wait(&context, 1)?;
    seat.finish(context)
}

pub fn ranks_connect(seat: &Seat<'_>) -> Outcome {
    trade_letters(seat, seat.join()?)
}

pub fn ranks_on_two_hosts_connect(seat: &Seat<'_>) -> Outcome {
    hosts::enter(seat)?;
    trade_letters(seat, seat.options()?.set("OFI_DEVICE", "eth1")?.join()?)
}

/// `is_native` is what the origin is told beforehand.
pub fn each_counted_put_is_counted_once(seat: &Seat<'_>, is_native: bool) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; 100_000])?;
    assert_eq!(arena.is_native(seat.partner(), regions.at(0).key, None)?, is_native);
    for (count, size) in (1..).zip([8, 4000, 100_000]) {
        let data = noise(count, size);
        arena.put_and_wait(&data, regions.at(0))?;
        arena.sync()?;
        arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: count }, None)?;
        assert_eq!(arena.counts(Some(&regions.own))?.received, count);
        check_bytes(&regions.own, 0, &data);
        arena.barrier()?;
    }
    arena.finish()
}

/// `fault` is a demand that loses the request, and `cure` is one that lifts it.
pub fn a_lost_connection_request_is_repeated(seat: &Seat<'_>, (fault, cure): (&str, &str)) -> Outcome {
    let context: Context = seat.options()?.open()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    if seat.index == 0 {
        layer::demand(fault)?;
        let peer = context.connect(&seat.fetch("address")?)?;
        while seat.counter(&context, "signals")? == 0 {
            context.wait(Some(Duration::from_millis(1)))?;
        }
        layer::demand(cure)?;
        Letter::new(Peer(1), 0, SHAPE).send(&context, peer)?;
    } else {
        seat.publish("address", context.address())?;
        inbox.wait(&context, 1)?;
    }
    Ok(context.close()?)
}

/// Rank 1 makes no call until the connect has returned.
pub fn a_connect_does_not_wait_for_its_peer(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.open()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    if seat.index == 0 {
        let peer = context.connect(&seat.fetch("address")?)?;
        seat.publish("connected", [])?;
        // Each is the other's peer 1.
        Letter::new(Peer(1), 0, SHAPE).send(&context, peer)?;
    } else {
        seat.publish("address", context.address())?;
        seat.fetch("connected")?;
        inbox.wait(&context, 1)?;
    }
    Ok(context.close()?)
}
