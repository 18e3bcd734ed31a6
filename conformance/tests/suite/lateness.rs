//! What the context owes to a network that is [as late as it may be](crate::laggard).

use std::{
    sync::{
        Arc, OnceLock,
        atomic::Ordering::{Acquire, Relaxed, Release},
    },
    thread,
    time::{Duration, Instant},
};

use corewire::{AtomicOp, Context, Peer, Region, RegionFlags, Shared, Single, Status, Tag};
use corewire_conformance::{Outcome, Seat, letters::noise, one_sided::start};

use crate::laggard::{EAGER_MAX, Laggard, MAX_POST, Panel};

const TAG: Tag = Tag(1);
const BY_NIC: RegionFlags = RegionFlags::ATOMIC.union(RegionFlags::NIC_ATOMICS);
/// Gives a waiting thread time to fall asleep. If it has not, the case proves less, and still passes.
const DOZE: Duration = Duration::from_millis(200);

fn open(seat: &Seat<'_>, panel: &Arc<Panel>) -> corewire::Result<Context> {
    Laggard::beside("self", seat, panel)?.open()
}

/// Rank 1 has the only part, and needs rank 0's word that it has come.
pub fn a_member_that_has_left_a_gather_owes_nothing_for_its_part(seat: &Seat<'_>) -> Outcome {
    let context: Context = Laggard::beside("self", seat, &Arc::default())?.join()?;
    let (part, mut all) = (noise(1, 500), vec![0; 500]);
    context.allgatherv(&context.job(), &part[..500 * seat.index as usize], &[0, 500], &mut all)?;
    assert!(all == part);
    seat.meet("gathered")?;
    Ok(context.close()?)
}

pub fn a_barrier_does_not_wait_for_what_a_handler_sends_meanwhile(seat: &Seat<'_>) -> Outcome {
    let panel = Arc::<Panel>::default();
    let context: Context = Laggard::beside("self", seat, &panel)?.join()?;
    seat.meet("joined")?;
    if seat.index == 0 {
        context.on(TAG, |context, message| _ = context.send(message.peer, TAG, &[], &[]).unwrap())?;
        panel.stingy.store(true, Relaxed);
    } else {
        assert_eq!(context.send(Peer(0), TAG, &[], &[])?, Status::Queued);
    }
    context.barrier()?;
    assert_eq!(context.counter("laggard.eager")?, 1);
    panel.stingy.store(false, Relaxed);
    seat.meet("passed")?;
    Ok(context.close()?)
}

pub fn atomics_that_are_built_on_compare_and_swap_do_not_compete(seat: &Seat<'_>) -> Outcome {
    const ADDITIONS: u64 = 300;
    let panel = Arc::default();
    let context = open(seat, &panel)?;
    let region = context.allocate(16, BY_NIC)?;
    region.word(0).store(7, Release);
    for offset in [0, 8].repeat(ADDITIONS as usize) {
        start(&context, || context.atomic(region.key().at(context.rank(), offset), AtomicOp::Add, 3u64))?;
    }
    context.flush(None)?;
    assert_eq!([0, 8].map(|offset| region.word(offset).load(Acquire)), [7 + 3 * ADDITIONS, 3 * ADDITIONS]);
    // Only the first guess at the first word is wrong.
    assert_eq!(panel.requests.load(Relaxed), 2 * ADDITIONS + 1);
    Ok(context.close()?)
}

pub fn a_close_ends_each_atomic_that_awaits_its_turn_once(seat: &Seat<'_>) -> Outcome {
    let context: Context =
        Laggard::beside("self", seat, &Arc::default())?.set("CLOSE_TIMEOUT", "0s")?.open()?;
    let (region, (report, reports)) = (context.allocate(8, BY_NIC)?, std::sync::mpsc::channel());
    for number in 0..50 {
        let (word, report) = (region.key().at(context.rank(), 0), report.clone());
        let done = move |_: &Context, old: corewire::Result<u64>| report.send((number, old.is_ok())).unwrap();
        assert_eq!(context.fetch_then(word, AtomicOp::Add, 1u64, done)?, Status::Queued);
    }
    assert!(context.close().is_err());
    let (mut numbers, successes): (Vec<_>, Vec<_>) = reports.try_iter().unzip();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..50) && successes.contains(&false));
    Ok(())
}

pub fn a_long_put_goes_in_parts_and_counts_once(seat: &Seat<'_>) -> Outcome {
    let panel = Arc::default();
    let (origin, owner) = (open(seat, &panel)?, open(seat, &Arc::default())?);
    let region = owner.allocate(4 * MAX_POST, RegionFlags::ALL_RIGHTS | RegionFlags::COUNTED)?;
    let target = region.key().at(origin.connect(owner.address())?, 3);
    for (len, parts) in [(0, 1), (MAX_POST, 1), (MAX_POST + 1, 2), (3 * MAX_POST, 3)] {
        let (data, mut found) = (noise(len as u64, len), vec![0; len]);
        origin.put_and_wait(&data, target)?;
        origin.get_and_wait(&mut found, target)?;
        assert!(found == data, "{len} bytes");
        assert_eq!([&panel.requests, &panel.counted].map(|count| count.swap(0, Relaxed)), [2 * parts, 1]);
    }
    Ok(())
}

/// The offer of a small message is first seen while the transport lingers, and the transport panics at a request then.
pub fn nothing_is_posted_once_a_transport_lingers(seat: &Seat<'_>) -> Outcome {
    let (sender, closer) = (open(seat, &Arc::default())?, open(seat, &Arc::default())?);
    let peer = sender.connect(closer.address())?;
    assert_eq!(sender.send(peer, TAG, &[], &[0; EAGER_MAX + 1])?, Status::Queued);
    while sender.counter("laggard.sent")? == 0 {
        sender.progress()?;
    }
    sender.progress()?;
    closer.close()?;
    Ok(sender.wait_until(|| sender.check_peer(peer).is_err())?)
}

/// The owner's only peer is on shm, and has connected to its NIC by itself.
pub fn an_owner_that_sleeps_sees_the_nic_atomic_of_a_local_peer(seat: &Seat<'_>) -> Outcome {
    let panel = Arc::<Panel>::default();
    let owner = Laggard::beside("self,shm", seat, &panel)?.set("SHM_TICK", "1000s")?.open::<Single>()?;
    let origin = Laggard::beside("self,shm", seat, &Arc::default())?.open::<Shared>()?;
    let region = owner.allocate(8, BY_NIC)?;
    let word = region.key().at(origin.connect(owner.address())?, 0);
    owner.wait_until(|| origin.progress().is_ok() && owner.check_peer(Peer(1)).is_ok())?;
    origin.fetch_and_wait(word, AtomicOp::Add, 1u64)?;
    owner.flush_received()?;
    panel.deaf.store(true, Relaxed);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(DOZE);
            origin.fetch_and_wait(word, AtomicOp::Add, 1u64).unwrap();
        });
        owner.wait_until(|| region.word(0).load(Acquire) == 2)
    })?;
    panel.deaf.store(false, Relaxed);
    Ok(())
}

pub fn a_local_peer_whose_nic_connects_first_is_still_on_shm(seat: &Seat<'_>) -> Outcome {
    let beside_shm =
        || Laggard::beside("self,shm", seat, &Arc::default())?.set("SHM_TICK", "1000s")?.open::<Single>();
    let (owner, origin) = (beside_shm()?, beside_shm()?);
    // The owner comes to read its socket ever less often, and its network every millisecond.
    let started = Instant::now();
    while started.elapsed() < 2 * DOZE {
        owner.progress()?;
    }
    let region = owner.allocate(8, BY_NIC)?;
    origin.fetch_and_wait(region.key().at(origin.connect(owner.address())?, 0), AtomicOp::Add, 1u64)?;
    while owner.check_peer(Peer(1)).is_err() {
        owner.progress()?;
    }
    assert!(owner.describe(Peer(1))?.starts_with("shm"));
    Ok(())
}

pub fn a_sleeper_sees_a_nic_write_to_a_region_that_another_thread_makes(seat: &Seat<'_>) -> Outcome {
    let panel = Arc::<Panel>::default();
    let (owner, origin) =
        (Laggard::beside("self", seat, &panel)?.open::<Shared>()?, open(seat, &Arc::default())?);
    let (peer, region) = (origin.connect(owner.address())?, OnceLock::<Region>::new());
    owner.connect(origin.address())?;
    owner.flush_received()?;
    panel.deaf.store(true, Relaxed);
    let is_written = || region.get().is_some_and(|region| region.word(0).load(Acquire) == 1);
    thread::scope(|scope| -> Outcome {
        let sleeper = scope.spawn(|| owner.wait_until(is_written));
        thread::sleep(DOZE);
        let made = owner.allocate(8, RegionFlags::WRITE)?;
        origin.put_and_wait(&1u64.to_ne_bytes(), region.get_or_init(|| made).key().at(peer, 0))?;
        Ok(sleeper.join().expect("the sleeper has panicked")?)
    })?;
    panel.deaf.store(false, Relaxed);
    Ok(())
}
