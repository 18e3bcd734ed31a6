//! Broadcast, allgatherv and windows.

use std::sync::atomic::Ordering::Acquire;

use corewire::{AtomicOp, ChannelShape, Context, ErrorKind, Peer, RegionFlags, Signal, Status};

use super::{Arena, Memory, check_bytes, start};
use crate::{
    Outcome, Seat,
    letters::{Receipts, noise},
};

/// Each rank in turn is the root, and one of its own targets.
pub fn a_broadcast_signals_each_target_after_its_data(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&vec![0; 8 + seat.longest()])?;
    let target = |peer| (regions.on(peer, 8), Signal::bump(regions.on(peer, 0).key, 0));
    let targets: Vec<_> = arena.job().into_iter().map(target).collect();
    for (round, size) in (1..).zip(seat.sizes()) {
        let (data, receipts) = (noise(round << 32, size), Receipts::default());
        if round % u64::from(seat.size) == seat.index.into() {
            let source = arena.holding(&data)?;
            let (freed, receipt) = (source.clone(), receipts.clone());
            let spoil = move |_: &Context, result| {
                freed.write(0, &vec![0; size]);
                receipt.record(0, result);
            };
            if arena.broadcast(source.slice(..), &targets, spoil.clone())? == Status::Done {
                spoil(&arena, Ok(()));
            }
            // No target has made progress, so the call cannot have waited for one.
            seat.publish(&format!("returned-{round}"), [])?;
            receipts.expect_success(&arena, 1)?;
        }
        seat.fetch(&format!("returned-{round}"))?;
        arena.wait_until(|| regions.own.word(0).load(Acquire) == round)?;
        check_bytes(&regions.own, 8, &data);
        arena.sync()?;
    }
    arena.finish()
}

/// Gathers parts of these `lengths`, and checks them all, and that nothing beyond them is written.
fn gather(context: &Context, group: &[Peer], lengths: &[usize]) -> Outcome {
    let parts: Vec<_> =
        group.iter().zip(lengths).map(|(peer, &len)| noise(u64::from(peer.0) << 32, len)).collect();
    let own = group.iter().position(|&peer| peer == context.rank()).ok_or("this rank is no member")?;
    let expected = [parts.concat(), vec![0xa5; 8]].concat();
    let mut all = vec![0xa5; expected.len()];
    context.allgatherv(group, &parts[own], lengths, &mut all)?;
    assert!(all == expected, "the gather of {lengths:?} from {group:?} is wrong");
    Ok(())
}

pub fn allgatherv_takes_empty_small_and_large_parts(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let sizes = [&[0; 4], &seat.sizes()[..], &[0, 1, 0]].concat();
    for lengths in sizes.windows(seat.size as usize) {
        gather(&context, &context.job(), lengths)?;
    }
    Ok(context.close()?)
}

pub fn allgatherv_keeps_overlapping_groups_apart(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let groups: [&[u32]; 6] = [&[0, 1], &[2, 1], &[2], &[2, 0, 1], &[0, 2], &[1, 0]];
    for (group, step) in
        groups.repeat(3).into_iter().zip(0..).filter(|(group, _)| group.contains(&seat.index))
    {
        let lengths: Vec<_> =
            (0..group.len()).map(|member| [0, 5, 40_000, 900][(step + member) % 4]).collect();
        gather(&context, &group.iter().copied().map(Peer).collect::<Vec<_>>(), &lengths)?;
    }
    Ok(context.close()?)
}

pub fn allgatherv_refuses_wrong_lengths_and_stays_in_step(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let (job, own, other) = (context.job(), context.rank(), seat.partner());
    let malformed: [(&[Peer], &[usize], usize); 6] = [
        (&job, &[8], 16),
        (&job, &[8, 8], 15),
        (&job, &[7, 7], 16),
        (&[own, own], &[8, 8], 16),
        (&[other], &[8], 16),
        (&[own, Peer(9)], &[8, 8], 16),
    ];
    for (group, lengths, room) in malformed {
        let error = context.allgatherv(group, &[1; 8], lengths, &mut vec![0; room]).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid);
    }
    // Each takes the other's part to be as long as its own.
    for sizes in [[8, 9], [8, 50_000], [50_000, 60_000]] {
        let size = sizes[own.index()];
        let error = context.allgatherv(&job, &vec![1; size], &[size; 2], &mut vec![0; 2 * size]).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Declined), "{error:?}");
        gather(&context, &job, &sizes)?;
    }
    Ok(context.close()?)
}

/// Rank 1 errs. After each failure the members are still in step.
pub fn one_member_s_bad_arguments_fail_every_member(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let (job, errs) = (context.job(), usize::from(seat.index == 1));
    for size in [1, 50_000] {
        let (part, lengths) = (vec![1; size], vec![size; job.len()]);
        for [short_part, few_lengths, short_buffer] in [[errs, 0, 0], [0, errs, 0], [0, 0, errs]] {
            let all = &mut vec![0; job.len() * size - short_buffer];
            let gathered = context.allgatherv(&job, &part[short_part..], &lengths[few_lengths..], all);
            let error = gathered.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid);
            assert!(errs == 1 || error.to_string().contains("peer 1"), "{error}");
            gather(&context, &job, &lengths)?;
        }
    }
    let shape = ChannelShape { capacity: 1 - errs, item_size: 8 };
    assert_eq!(context.channel(Peer(0), &job, shape).unwrap_err().kind(), ErrorKind::Invalid);
    gather(&context, &job, &vec![8; job.len()])?;
    Ok(context.close()?)
}

/// The members are in reverse order, and their regions differ in size.
pub fn a_window_reaches_every_member(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let group: Vec<_> = context.job().into_iter().rev().collect();
    let (own, flags) = (group.len() - 1 - seat.index as usize, RegionFlags::ALL_RIGHTS);
    let len = 8 + group.len() + own;
    let window = match seat.subject.memory {
        Memory::Allocated => context.allocate_window(&group, len, flags),
        Memory::Registered => context.register_window(&group, vec![0; len], flags),
    }?;
    if !seat.subject.alone {
        assert_eq!(window.primary().is_some(), seat.subject.has_primary(), "{window}");
    }
    for member in 0..group.len() {
        assert_eq!(window.at(member, 0).key.region_size(), (8 + group.len() + member) as u64);
        start(&context, || context.atomic(window.at(member, 0), AtomicOp::Add, 1u64))?;
        context.put_and_wait(&[own as u8 + 1], window.at(member, 8 + own))?;
    }
    let region = window.region().clone();
    context.free_window(window)?;
    assert_eq!(region.word(0).load(Acquire), u64::from(seat.size));
    check_bytes(&region, 8, &Vec::from_iter(1..=seat.size as u8));

    // A member that cannot make its region fails the others, and does not leave them waiting.
    assert!(context.allocate_window(&group, if own == 0 { usize::MAX } else { 8 }, flags).is_err());
    Ok(context.close()?)
}
