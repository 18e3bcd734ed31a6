//! Jobs that use two transports at once. The last rank has no shm, so all reach it by sockets.

use std::sync::atomic::Ordering::Acquire;

use corewire::{AtomicOp, Context, Peer, RegionFlags, Result, Scalar, Target};
use corewire_conformance::{
    Outcome, Seat,
    letters::noise,
    one_sided::{Regions, start},
};

fn join(seat: &Seat<'_>, emulate: bool) -> Result<Context> {
    let transports = if seat.index == seat.size - 1 { "self" } else { "self,shm" };
    seat.options()?.set("TRANSPORTS", transports)?.set("EMULATE", if emulate { "on" } else { "off" })?.join()
}

/// Whether a put to `target` is native, and whether an atomic is.
fn nativeness(context: &Context, target: Target<'_>) -> Result<[bool; 2]> {
    let is_native = |atomic| context.is_native(target.peer, target.key, atomic);
    Ok([is_native(None)?, is_native(Some((AtomicOp::Add, Scalar::U64)))?])
}

/// Rank 0 owns the word. Ranks 1 to 3 map it, 4 to 6 send over shm, and 7 sends over sockets.
pub fn additions_by_every_path_to_one_word_sum_exactly(seat: &Seat<'_>) -> Outcome {
    const ADDITIONS: u64 = 100_000;
    let context = join(seat, (4..7).contains(&seat.index))?;
    let regions = Regions::share(&context, context.allocate(8, RegionFlags::ATOMIC)?)?;
    let word = regions.on(Peer(0), 0);
    assert_eq!(nativeness(&context, word)?, [seat.index < 4; 2]);
    for addition in 0..ADDITIONS {
        start(&context, || context.atomic(word, AtomicOp::Add, u64::from(seat.index) + 1))?;
        // The direct ranks would otherwise have finished before the others had begun.
        if addition % 5000 == 0 {
            context.sync()?;
        }
    }
    context.sync()?;
    let mapped = (1..4).contains(&seat.index);
    if seat.index < 7 {
        assert_eq!(context.counter("shm.accessed")?, if mapped { ADDITIONS } else { 0 });
    }
    if seat.index == 0 {
        assert_eq!(regions.own.word(0).load(Acquire), ADDITIONS * (1..=8).sum::<u64>());
    }
    Ok(context.close()?)
}

pub fn a_window_that_no_transport_spans_works_and_changes_no_capability(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 100_000;
    const ADDITIONS: u64 = 1000;
    let context = join(seat, false)?;
    let apart = Regions::share(&context, context.allocate(8, RegionFlags::ALL_RIGHTS)?)?;
    let capabilities = || -> Result<Vec<_>> {
        let of = |peer| Ok((nativeness(&context, apart.on(peer, 0))?, context.describe(peer)?));
        context.job().into_iter().map(of).collect()
    };
    let before = capabilities()?;
    assert_eq!(before[1].0, [seat.index < 2; 2]);

    let window = context.allocate_window(&context.job(), 8 + LEN, RegionFlags::ALL_RIGHTS)?;
    let alternates =
        if seat.index < 2 { "alternates self, shm, sockets" } else { "alternates self, sockets" };
    assert!(window.primary().is_none() && window.to_string().starts_with(alternates), "{window}");
    for member in 0..3 {
        let local = member == seat.index as usize || (member < 2 && seat.index < 2);
        assert_eq!(nativeness(&context, window.at(member, 0))?, [local, false]);
        for _ in 0..ADDITIONS {
            start(&context, || context.atomic(window.at(member, 0), AtomicOp::Add, 1u64))?;
        }
    }
    context.sync()?;
    assert_eq!(window.region().word(0).load(Acquire), 3 * ADDITIONS);

    // Only the writer's flush, and then its word to the reader, order the put and the get.
    let roles = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    for ([writer, owner, reader], round) in roles.into_iter().zip(1..) {
        let (data, target) = (noise(round << 32, LEN >> (round % 2 * 8)), window.at(owner as usize, 8));
        let hand_over = || context.allgatherv(&[Peer(writer), Peer(reader)], &[], &[0, 0], &mut []);
        if seat.index == writer {
            context.put_and_wait(&data, target)?;
            context.flush(Some(target.peer))?;
            hand_over()?;
        } else if seat.index == reader {
            let mut found = vec![0; data.len()];
            hand_over()?;
            context.get_and_wait(&mut found, target)?;
            assert!(found == data, "rank {reader} has read old data from rank {owner}");
        }
        context.barrier()?;
    }
    assert_eq!(capabilities()?, before);
    context.free_window(window)?;
    assert_eq!(capabilities()?, before);
    context.barrier()?;
    Ok(context.close()?)
}

pub fn a_window_that_shm_spans_has_it_as_primary(seat: &Seat<'_>) -> Outcome {
    let context = join(seat, false)?;
    if seat.index < 2 {
        let window = context.allocate_window(&[Peer(0), Peer(1)], 8, RegionFlags::ALL_RIGHTS)?;
        assert!(window.primary() == Some("shm") && window.to_string().starts_with("primary shm"), "{window}");
        let other = window.at(1 - seat.index as usize, 0);
        assert_eq!(nativeness(&context, other)?, [true; 2]);
        assert_eq!(context.compare_swap_and_wait(other, 0u64, 5)?, 0);
        assert_eq!(context.counter("shm.accessed")?, 1);
        context.wait_until(|| window.region().word(0).load(Acquire) == 5)?;
        context.free_window(window)?;
    }
    context.barrier()?;
    Ok(context.close()?)
}
