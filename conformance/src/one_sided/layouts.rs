//! Puts and gets that are not one run of bytes.

use std::{cell::RefCell, rc::Rc, thread, time::Duration};

use corewire::{
    Blocks, Context, Counts, ErrorKind, Flags, Packed, Region, RegionFlags, RemoteLayout, Result, Strided,
    Target, limits,
};

use super::{Arena, Native, Regions, check_bytes, start};
use crate::{
    Outcome, Seat,
    layouts::{Buffer, Tape, run_accesses},
    letters::{Receipts, noise},
};

/// A network is given blocks of this size.
const LONG: usize = 16 << 10;
const EVERY_OTHER_WORD: RemoteLayout<'_> = RemoteLayout::Strided { block: 8, stride: 16 };

/// Runs a put to its end at the target.
pub(super) fn put(
    context: &Context,
    bytes: Vec<u8>,
    target: Target<'_>,
    layout: RemoteLayout<'_>,
) -> Result<()> {
    let outcome = Rc::new(RefCell::new(None));
    let ended = outcome.clone();
    let done = move |_: &Context, _, result| *ended.borrow_mut() = Some(result);
    context.put_layout(bytes, target, layout, Flags::REMOTE, done).expect("there is room");
    context.wait_until(|| outcome.borrow().is_some())?;
    outcome.take().expect("it has ended")
}

/// Runs a get of `len` bytes. One that fails must leave them as they were.
pub(super) fn get(
    context: &Context,
    len: usize,
    target: Target<'_>,
    layout: RemoteLayout<'_>,
) -> Result<Vec<u8>> {
    let outcome = Rc::new(RefCell::new(None));
    let ended = outcome.clone();
    let done = move |_: &Context, bytes: Vec<u8>, result: Result<()>| {
        assert!(result.is_ok() || bytes == vec![7; len], "a get that has failed has written");
        *ended.borrow_mut() = Some(result.map(|()| bytes))
    };
    context.get_layout(vec![7; len], target, layout, done).expect("there is room");
    context.wait_until(|| outcome.borrow().is_some())?;
    outcome.take().expect("it has ended")
}

fn whole(region: &Region) -> Strided<Region> {
    Strided(region.clone(), Blocks { offset: 0, block: region.size(), stride: 0, count: 1 })
}

pub fn every_pair_agrees_with_the_model(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    run_accesses(&arena, &[seat.partner()], seat.subject.memory, seat.longest().min(300_000))?;
    arena.finish()
}

/// Short blocks are packed, and a network runs long ones by itself. Either way it is one put, and one get.
pub fn blocks_share_their_messages_or_need_none_and_count_once(seat: &Seat<'_>) -> Outcome {
    let (arena, len): (Arena, _) = (Arena::join(seat)?, seat.longest() / LONG * LONG);
    // Some networks emulate a put that its target counts.
    let uncounted = seat.subject.memory.region(&arena, 2 * len, RegionFlags::ALL_RIGHTS)?;
    let (regions, data) = (Regions::share(&arena, uncounted)?, noise(2, len));
    let (source, home, ended) = (arena.holding(&data)?, arena.holding(&vec![0; len])?, Receipts::default());
    for (round, block) in [8, LONG].into_iter().enumerate().filter(|_| seat.index == 0) {
        let layout = RemoteLayout::Strided { block, stride: 2 * block as isize };
        let (before, [put, got]) = (seat.counter(&arena, "sent")?, [ended.clone(), ended.clone()]);
        home.write(0, &vec![0; len]);
        let done = move |_: &Context, _, result| put.record(2 * round, result);
        arena.put_layout(whole(&source), regions.at(0), layout, Flags::empty(), done).expect("there is room");
        arena.flush_region(&source)?;
        let done = move |_: &Context, _, result| got.record(2 * round + 1, result);
        arena.get_layout(whole(&home), regions.at(0), layout, done).expect("there is room");
        arena.flush(Some(seat.partner()))?;
        check_bytes(&home, 0, &data);

        let messages = (seat.counter(&arena, "sent")? - before) as usize;
        let is_native =
            seat.subject.native != Native::Nothing && (block == LONG || seat.subject.nic.is_none());
        assert!(
            if is_native { messages == 0 } else { (1..len / 128).contains(&messages) },
            "{messages} messages"
        );
        let count = round as u64 + 1;
        assert_eq!(arena.counts(Some(&source))?, Counts { sent: count, received: 0 });
        assert_eq!(arena.counts(Some(&home))?, Counts { sent: 0, received: count });
        ended.expect_success(&arena, 2 * round + 2)?;
    }
    arena.finish()
}

pub fn a_count_implies_all_the_blocks(seat: &Seat<'_>) -> Outcome {
    let (arena, len): (Arena, _) = (Arena::join(seat)?, seat.longest() / LONG * LONG);
    let regions = arena.share(&vec![0; len])?;
    for (block, round) in [8, LONG, len / 2].into_iter().zip(1..) {
        let (data, backwards) =
            (noise(round << 32, len), RemoteLayout::Strided { block, stride: -(block as isize) });
        let expected = Vec::from_iter(data.chunks(block).rev().flatten().copied());
        let done = |_: &Context, _, result: Result<()>| result.expect("the put is allowed");
        arena
            .put_layout(data, regions.at(len - block), backwards, Flags::empty(), done)
            .expect("there is room");
        arena.wait_counts(Some(&regions.own), Counts { sent: 0, received: round }, None)?;
        check_bytes(&regions.own, 0, &expected);
        arena.sync()?;
        assert_eq!(arena.counts(Some(&regions.own))?.received, round);
        arena.barrier()?;
    }
    arena.finish()
}

pub fn the_longest_vector_arrives_and_a_longer_one_is_refused(seat: &Seat<'_>) -> Outcome {
    let (arena, count): (Arena, _) = (Arena::join(seat)?, limits::REMOTE_RUNS);
    let (regions, data) = (arena.share(&vec![0; count + 1])?, noise(3, count));
    let backwards = Vec::from_iter((0..=count).rev().map(|byte| byte..byte + 1));
    let refusal = put(&arena, vec![1; count + 1], regions.at(0), RemoteLayout::Vector(&backwards));
    assert_eq!(refusal.unwrap_err().kind(), ErrorKind::Limit);
    put(&arena, data.clone(), regions.at(0), RemoteLayout::Vector(&backwards[1..]))?;
    assert!(get(&arena, count, regions.at(0), RemoteLayout::Vector(&backwards[1..]))? == data);
    arena.sync()?;
    check_bytes(&regions.own, 0, &Vec::from_iter(data.into_iter().rev().chain([0])));
    arena.finish()
}

/// Layouts of `len` bytes, each at an offset, of which all but one byte lie within a region of twice that.
pub(super) fn try_overhangs(len: usize, mut attempt: impl FnMut(usize, RemoteLayout<'_>)) {
    attempt(9, EVERY_OTHER_WORD);
    attempt(2 * len - 17, RemoteLayout::Strided { block: 8, stride: -16 });
    attempt(0, RemoteLayout::Strided { block: 8, stride: isize::MIN });
    attempt(0, RemoteLayout::Vector(&[0..8, 2 * len - 7..2 * len + 1, 16..len]));
    attempt(0, RemoteLayout::Vector(&[0..8, usize::MAX - 8..usize::MAX, 16..len]));
}

pub fn one_byte_out_of_bounds_or_a_missing_right_moves_nothing(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let kinds = |len, target: Target<'_>, layout: RemoteLayout<'_>| {
        let results = [put(&arena, vec![1; len], target, layout), get(&arena, len, target, layout).map(drop)];
        results.map(|result| result.map_err(|error| error.kind()))
    };
    for len in [64, 40_000] {
        let regions = arena.share(&vec![0; 2 * len])?;
        let inert =
            Regions::share(&arena, seat.subject.memory.region(&arena, 2 * len, RegionFlags::ATOMIC)?)?;
        let (denied, invalid) = ([Err(ErrorKind::Access); 2], [Err(ErrorKind::Invalid); 2]);
        try_overhangs(len, |offset, layout| {
            assert_eq!(kinds(len, regions.at(offset), layout), denied, "{layout:?}")
        });
        assert_eq!(kinds(len, inert.at(0), EVERY_OTHER_WORD), denied);
        assert_eq!(kinds(len, regions.at(0), RemoteLayout::Strided { block: 0, stride: 8 }), invalid);
        assert_eq!(kinds(len, regions.at(0), RemoteLayout::Vector(&[0..8, 16..len])), invalid);
        arena.sync()?;
        [&regions.own, &inert.own].into_iter().for_each(|region| check_bytes(region, 0, &vec![0; 2 * len]));
    }
    assert_eq!(arena.counts(None)?, Counts::default());
    arena.finish()
}

/// A fence holds all three at rank 0, so that its helper comes to them. Neither rank makes a call until the last has landed.
pub fn only_a_callback_waits_for_an_origin_that_computes(seat: &Seat<'_>) -> Outcome {
    const SHORT: usize = 800;
    let (arena, len): (Arena, _) = (Arena::join(seat)?, seat.longest() / 8 * 8);
    let (data, ended) = (noise(4, len), Receipts::default());
    let (regions, sides) = (arena.share(&vec![0; 2 * len])?, arena.share(&[5; 4 * SHORT])?);
    let slow = Regions::share(&arena, arena.register(vec![0; len], RegionFlags::WRITE)?)?;
    seat.meet("idle")?;
    if seat.index == 0 {
        let (source, [first, second, third]) = (arena.holding(&data)?, [(); 3].map(|()| ended.clone()));
        start(&arena, || arena.put(source.slice(..), slow.at(0)))?;
        arena.fence(None)?;
        let [ones, zeroes] = [1, 0].map(|byte| Packed(Tape::new(vec![byte; SHORT])));
        let done = move |_: &Context, _, result| first.record(0, result);
        arena.put_layout(ones, sides.at(0), EVERY_OTHER_WORD, Flags::empty(), done).expect("there is room");
        let done = move |context: &Context, tape, result| {
            assert_eq!(Buffer::Packed(tape).into_bytes(context), [5; SHORT]);
            second.record(1, result)
        };
        arena.get_layout(zeroes, sides.at(2 * SHORT), EVERY_OTHER_WORD, done).expect("there is room");
        let done = move |_: &Context, _, result| third.record(2, result);
        arena.put_layout(data, regions.at(0), EVERY_OTHER_WORD, Flags::empty(), done).expect("there is room");
        seat.fetch("landed")?;
        ended.expect_success(&arena, 3)?;
    } else {
        let mut found = vec![0; 2 * len];
        while !found.chunks(8).step_by(2).flatten().eq(&data) {
            thread::sleep(Duration::from_millis(2));
            regions.own.read(0, &mut found);
        }
        seat.publish("landed", [])?;
    }
    arena.sync()?;
    if seat.index == 1 {
        check_bytes(&sides.own, 0, &[[1; 8], [5; 8]].as_flattened().repeat(SHORT / 8));
    }
    arena.finish()
}
