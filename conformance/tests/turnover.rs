//! A context that outlives many peers. Their numbers are never used again, so each costs something for ever.

#[path = "ofi/rxm.rs"]
mod rxm;

use std::{cell::Cell, rc::Rc};

use corewire::{Context, Flags, Key, PeerEvent, RegionFlags, Tag};
use corewire_conformance::{
    Outcome, Seat, Subject,
    letters::{self, Inbox, Letter, Receipts, Shape},
    one_sided::start,
    run,
};

/// The bytes that the documentation allows a peer that has gone.
const MOST: usize = 2 << 10;
/// The heap is measured after each batch.
const BATCH: usize = 8;
const BATCHES: usize = 10;
const BURST: usize = 40;

fn main() {
    let networks =
        ["tcp", "ofi", "datagram"].map(|name| Subject::new(name).network().set("INTERFACES", "127.0.0.1"));
    let subjects = networks.into_iter().chain([Subject::new("shm").set("TRANSPORTS", "self,shm")]);
    run(subjects
        .map(|subject| {
            subject.job("a_peer_that_has_gone_costs_little", 2, |seat| {
                if seat.index == 0 { host(seat) } else { visit(seat) }
            })
        })
        .map(rxm::with_small_queues)
        .map(|job| {
            // What `malloc` caches for a thread would count as in use.
            job.variable("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0").set("SPIN", "0 us")
        }))
}

fn shape(number: usize) -> Shape {
    (8, [100, 5_000, 40_000][number % 3])
}

/// Fills the queues that the host keeps for each visitor, and sees what is left of them.
fn host(seat: &Seat<'_>) -> Outcome {
    let (context, caller, gone) = (Context::open()?, Rc::new(Cell::new(None)), Rc::new(Cell::new(0)));
    let (noted, counted) = (caller.clone(), gone.clone());
    context.on(Tag(0), move |_, message| {
        noted.set(message.data().map(|key| (message.peer, Key::from_bytes(key))))
    })?;
    context.on_peer(move |_, _, event| {
        counted.update(|count| count + usize::from(matches!(event, PeerEvent::Failed(_))));
    })?;
    let source = context.register(vec![0; 8], RegionFlags::empty())?;
    seat.publish("address", context.address())?;

    let mut heaps = Vec::with_capacity(BATCHES);
    for visitor in 1..=BATCH * BATCHES {
        let (peer, key) = letters::persist(&context, || Ok(caller.take()))?;
        let (key, receipts) = (key?, Receipts::default());
        for _ in 0..BURST {
            start(&context, || {
                context.put_then(source.slice(..), key.at(peer, 0), Flags::REMOTE, |_, _| {})
            })?;
        }
        context.flush(Some(peer))?;
        // Each visitor calls the host by the same number.
        (0..BURST)
            .try_for_each(|n| Letter::new(corewire::Peer(1), n, shape(n)).post(&context, peer, &receipts))?;
        context.wait_until(|| gone.get() >= visitor)?;
        drop(receipts);
        heaps.extend(visitor.is_multiple_of(BATCH).then(heap));
    }
    // Tables and pools grow in steps, which the median leaves out.
    let mut costs: Vec<_> = heaps.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) / BATCH).collect();
    costs.sort_unstable();
    assert!(costs[costs.len() / 2] <= MOST, "in each batch, a peer has cost this many bytes: {costs:?}");
    Ok(())
}

fn visit(seat: &Seat<'_>) -> Outcome {
    let address = seat.fetch("address")?;
    for _ in 0..BATCH * BATCHES {
        let context = Context::open()?;
        let (inbox, region) =
            (Inbox::open(&context, shape)?, context.register(vec![0; 8], RegionFlags::ALL_RIGHTS)?);
        context.send_and_wait(context.connect(&address)?, Tag(0), &[], region.key().as_bytes())?;
        inbox.wait(&context, BURST)?;
        context.close()?;
    }
    Ok(())
}

/// The bytes that `malloc` has given out, to libfabric too.
fn heap() -> usize {
    // SAFETY: it has no precondition.
    let malloc = unsafe { libc::mallinfo2() };
    malloc.uordblks + malloc.hblkhd
}
