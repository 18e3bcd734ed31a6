//! A context that outlives many peers. Each is announced before its messages, and costs nothing for good.

#[path = "ofi/rxm.rs"]
mod rxm;

use std::{cell::Cell, rc::Rc, time::Duration};

use corewire::{Collective, Context, ErrorKind, Flags, Key, Peer, PeerEvent, RegionFlags, Tag};
use corewire_conformance::{
    Events, Outcome, Seat, Subject,
    letters::{self, Inbox, Letter, Receipts, Shape},
    one_sided::start,
    run,
};

/// Less than any record of a peer, and more than the noise in the heap.
const MOST: usize = 32;
/// How many peers that have gone a context remembers.
const REMEMBERED: usize = 256;
/// The least heap in each batch of those that follow is noted, which leaves out what a provider's threads have in hand.
const BATCH: usize = 64;
const BATCHES: usize = 6;
const WARM_UP: usize = REMEMBERED + BATCH;
const VISITORS: usize = WARM_UP + BATCH * BATCHES;
const BURST: usize = 6;

fn main() {
    let networks =
        ["tcp", "ofi", "datagram"].map(|name| Subject::new(name).network().set("INTERFACES", "127.0.0.1"));
    let shm = Subject::new("shm").set("TRANSPORTS", "self,shm");
    let group = shm.job("a_group_fails_if_one_member_has_forgotten_another", 3, forget_a_member);
    let subjects = networks.into_iter().chain([shm]);
    run(subjects
        .map(|subject| {
            subject.job("clients_are_announced_first_and_leave_nothing", 2, |seat| {
                if seat.index == 0 { host(seat) } else { visit(seat) }
            })
        })
        .map(rxm::with_small_queues)
        .chain([group])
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
    let (noted, counted, announced) = (caller.clone(), gone.clone(), Rc::new(Cell::new(None)));
    let latest = announced.clone();
    context.on(Tag(0), move |_, message| {
        assert_eq!(latest.get(), Some(message.peer), "a message has come before its sender was announced");
        noted.set(message.data().map(|key| (message.peer, Key::from_bytes(key))))
    })?;
    context.on_peer(move |_, peer, event| match event {
        PeerEvent::Connected => announced.set(Some(peer)),
        PeerEvent::Failed(_) => counted.update(|count| count + 1),
        _ => {}
    })?;
    let source = context.register(vec![0; 8], RegionFlags::empty())?;
    seat.publish("address", context.address())?;

    let mut heaps = Vec::with_capacity(VISITORS);
    for visitor in 1..=VISITORS {
        let (peer, key) = letters::persist(&context, || Ok(caller.take()))?;
        assert_eq!(peer.index(), visitor, "numbers are never used again");
        let (key, receipts) = (key?, Receipts::default());
        for _ in 0..BURST {
            start(&context, || {
                context.put_then(source.slice(..), key.at(peer, 0), Flags::REMOTE, |_, _| {})
            })?;
        }
        context.flush(Some(peer))?;
        // Each visitor calls the host by the same number.
        (0..BURST).try_for_each(|n| Letter::new(Peer(1), n, shape(n)).post(&context, peer, &receipts))?;
        context.wait_until(|| gone.get() >= visitor)?;
        drop(receipts);
        heaps.push(heap());
        if (WARM_UP..VISITORS).contains(&visitor) && visitor.is_multiple_of(BATCH) {
            await_release(seat, &context, visitor)?;
        }
    }
    // Tables and pools grow in steps, which the median leaves out.
    let last: Vec<_> =
        heaps[WARM_UP..].chunks(BATCH).filter_map(|batch| batch.iter().min().copied()).collect();
    let mut costs: Vec<_> = last.windows(2).map(|pair| pair[1].saturating_sub(pair[0]) / BATCH).collect();
    costs.sort_unstable();
    assert!(costs[costs.len() / 2] <= MOST, "in each batch, a peer has cost this many bytes: {costs:?}");

    let first = Peer(1);
    let refusals = [context.check_peer(first), context.send(first, Tag(0), &[], &[]).map(drop)];
    assert_eq!(refusals.map(|refusal| refusal.unwrap_err().kind()), [ErrorKind::PeerClosed; 2]);
    assert_eq!(context.describe(first).unwrap_err().kind(), ErrorKind::PeerClosed);
    assert_eq!(context.check_peer(Peer(VISITORS as u32 + 1)).unwrap_err().kind(), ErrorKind::Invalid);
    Ok(())
}

/// `ofi` keeps a peer's queues for a second after its end, so the heap also follows the rate of visits. This waits until
/// it has freed those of all the `visitors`. No other transport has the delay, or the counter.
fn await_release(seat: &Seat<'_>, context: &Context, visitors: usize) -> Outcome {
    while seat.counter(context, "forgotten").is_ok_and(|forgotten| forgotten < visitors as u64) {
        context.wait(Some(Duration::from_millis(10)))?;
    }
    Ok(())
}

fn visit(seat: &Seat<'_>) -> Outcome {
    let address = seat.fetch("address")?;
    for _ in 0..VISITORS {
        let context = Context::open()?;
        let (inbox, region) =
            (Inbox::open(&context, shape)?, context.register(vec![0; 8], RegionFlags::ALL_RIGHTS)?);
        context.send_and_wait(context.connect(&address)?, Tag(0), &[], region.key().as_bytes())?;
        inbox.wait(&context, BURST)?;
        context.close()?;
    }
    Ok(())
}

/// The third member has closed. Rank 0 has seen so many go since that it knows nothing of it, and rank 1 still does.
fn forget_a_member(seat: &Seat<'_>) -> Outcome {
    if seat.index == 2 {
        let hosts = [seat.fetch("address-0")?, seat.fetch("address-1")?];
        for visitor in 0..WARM_UP {
            let context = Context::open()?;
            for host in &hosts[..if visitor == 0 { 2 } else { 1 }] {
                context.send_and_wait(context.connect(host)?, Tag(0), &[], &[])?;
            }
            context.close()?;
        }
        return Ok(());
    }
    let (context, own) = (Context::open()?, seat.index as usize);
    context.on(Tag(0), |_, _| {})?;
    let events = Events::listen(&context)?;
    seat.publish(&format!("address-{own}"), context.address())?;
    context.wait_until(|| events.failures().len() == [WARM_UP, 1][own])?;
    seat.publish(&format!("alone-{own}"), [])?;
    seat.fetch(&format!("alone-{}", 1 - own))?;

    let other = context.connect(&seat.fetch(&format!("address-{}", 1 - own))?)?;
    let mut members = [other, other, events.connected()[0]];
    members[own] = context.rank();
    let group = context.group(&members, 1)?;
    let error = context.collect_and_wait::<u8>(group, Collective::Barrier, None, &mut []).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::PeerClosed, "{error}");
    // A close would end the other's wait too.
    seat.publish(&format!("failed-{own}"), [])?;
    seat.fetch(&format!("failed-{}", 1 - own)).map(drop)
}

/// The bytes that `malloc` has given out, to libfabric too.
fn heap() -> usize {
    // SAFETY: it has no precondition.
    let malloc = unsafe { libc::mallinfo2() };
    malloc.uordblks + malloc.hblkhd
}
