//! One-sided operations on a real device.

use corewire::{AtomicOp, Counts, Peer, RegionFlags};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::noise,
    one_sided::{Arena, Regions, check_bytes, start},
};

use crate::transfers;

pub fn all(subject: &Subject) -> Vec<Job> {
    jobs![subject, 2; transfers::twenty_mib_go_each_way_and_count_once].into()
}

/// Those that only `verbs` promises.
pub fn native(subject: &Subject) -> Vec<Job> {
    let unhelped = subject.clone().set("HELPER_THREAD", "off");
    let [puts] = jobs![unhelped, 2; transfers::counted_puts_need_no_message_and_no_progress_at_the_target];
    let [atomics] = jobs![subject, 2; transfers::a_window_s_atomics_all_go_through_the_nic_and_count_nowhere];
    vec![puts, atomics]
}

/// The device takes 8 MiB at most.
fn twenty_mib_go_each_way_and_count_once(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 20 << 20;
    let (arena, data): (Arena, _) = (Arena::join(seat)?, noise(20, LEN));
    let regions =
        Regions::share(&arena, arena.allocate(LEN, RegionFlags::ALL_RIGHTS | RegionFlags::COUNTED)?)?;
    if seat.index == 0 {
        arena.put_and_wait(&data, regions.at(0))?;
        arena.flush(None)?;
        start(&arena, || arena.get(regions.own.slice(..), regions.at(0)))?;
    } else {
        arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: 1 }, None)?;
        check_bytes(&regions.own, 0, &data);
    }
    arena.sync()?;
    check_bytes(&regions.own, 0, &data);
    assert_eq!(arena.counts(Some(&regions.own))?, Counts { sent: 0, received: 1 });
    assert!(seat.counter(&arena, "sent")? < 100, "the data went by messages");
    arena.finish()
}

/// They are more than the target has receive buffers.
fn counted_puts_need_no_message_and_no_progress_at_the_target(seat: &Seat<'_>) -> Outcome {
    const PUTS: usize = 500;
    let (arena, data): (Arena, _) = (Arena::join(seat)?, noise(1, PUTS * 8));
    let (regions, other, source) =
        (arena.share(&[0; PUTS * 8])?, arena.share(&[0; 8])?, arena.holding(&data)?);
    arena.sync()?;
    let messages =
        || -> Outcome<_> { Ok([seat.counter(&arena, "sent")?, seat.counter(&arena, "received")?]) };
    let before = messages()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        for at in (0..data.len()).step_by(8) {
            start(&arena, || arena.put(source.slice(at..at + 8), regions.at(at)))?;
        }
        arena.flush(None)?;
        seat.publish("flushed", [])?;
    } else {
        seat.fetch("flushed")?;
        check_bytes(&regions.own, 0, &data);
        arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: PUTS as u64 }, None)?;
        assert_eq!(arena.counts(Some(&other.own))?, Counts::default());
    }
    assert_eq!(messages()?, before);
    seat.meet("checked")?;
    arena.finish()
}

fn a_window_s_atomics_all_go_through_the_nic_and_count_nowhere(seat: &Seat<'_>) -> Outcome {
    const TURNS: u64 = 50;
    let arena: Arena = Arena::join(seat)?;
    let window = arena.allocate_window(&arena.job(), 16, RegionFlags::ALL_RIGHTS | RegionFlags::COUNTED)?;
    assert_eq!(window.primary(), Some("verbs"));
    let (doorbells, sent) = (seat.counter(&arena, "doorbells")?, seat.counter(&arena, "sent")?);
    for turn in 0..TURNS {
        arena.fetch_and_wait(window.at(0, 0), AtomicOp::Add, 1u64)?;
        arena.fetch_and_wait(window.at(0, 8), AtomicOp::Xor, 1u64 << turn << seat.index)?;
    }
    assert!(seat.counter(&arena, "doorbells")? - doorbells >= 2 * TURNS, "the CPU ran some");
    assert_eq!(seat.counter(&arena, "sent")?, sent);
    arena.sync()?;
    if arena.rank() == Peer(0) {
        check_bytes(window.region(), 0, &[2 * TURNS, 1 << TURNS | 1].map(u64::to_ne_bytes).concat());
    }
    assert_eq!(arena.counts(None)?, Counts::default());
    arena.free_window(window)?;
    arena.finish()
}
