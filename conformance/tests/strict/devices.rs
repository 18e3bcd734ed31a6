//! Device memory on a provider that reaches it. Each rank works on its partner, which does the same.

use corewire::{
    AtomicOp, Blocks, Context, ErrorKind, Flags, Packed, Peer, Region, RegionFlags, RemoteLayout, Signal,
    Strided, Tag,
};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    layouts::Tape,
    letters::{Receipts, noise},
    one_sided::{Regions, check_bytes, start},
};

use crate::{
    cuda::{self, Allocation},
    layer,
};

pub const LEN: usize = 300_000;
/// Some are short enough to tempt a transport to inject them, or to copy them through a buffer.
const PIECES: [usize; 7] = [1, 8, 55, 4_000, 4_097, 70_000, LEN - 78_161];

/// The cases that need nothing of the fake device or the layer.
pub fn on_any_driver(subject: &Subject) -> [Job; 8] {
    use crate::devices;
    jobs![subject, 2;
        devices::it_is_the_target_of_puts_and_gets,
        devices::it_is_the_local_buffer_of_puts_and_gets,
        devices::a_put_goes_from_one_device_to_another_and_signals,
        devices::blocks_go_from_one_device_to_another_and_no_callback_does,
        devices::ten_thousand_transfers_make_one_registration,
        devices::what_is_freed_is_not_registered_and_its_address_can_be_used_again,
        devices::atomics_from_every_rank_are_exact,
        devices::a_synchronous_copy_has_ended_before_a_peer_reads,
    ]
}

pub fn join(seat: &Seat<'_>) -> Outcome<Context> {
    cuda::start();
    Ok(seat.join()?)
}

pub fn data_of(peer: Peer, round: u64) -> Vec<u8> {
    noise(u64::from(peer.0) + 100 * round, LEN)
}

/// A region on the device, and its memory. It is never freed under its region, even by a failing test.
pub fn on_device(
    context: &Context,
    bytes: &[u8],
    flags: RegionFlags,
) -> Outcome<(Region, &'static Allocation)> {
    let memory = Box::leak(Box::new(Allocation::holding(bytes)));
    // SAFETY: it is never dropped.
    Ok((unsafe { memory.region(context, flags) }?, memory))
}

pub fn on_host(context: &Context, bytes: Vec<u8>) -> Outcome<Regions> {
    Ok(Regions::share(context, context.register(bytes, RegionFlags::ALL_RIGHTS)?)?)
}

#[derive(Clone, Copy)]
pub enum Way {
    Put,
    Get,
}

/// Collective: moves all of a region to or from the partner's, in pieces.
pub fn transfer(context: &Context, way: Way, local: &Region, remote: &Regions) -> Outcome {
    let mut offset = 0;
    for len in PIECES {
        let (piece, target) = (local.slice(offset..offset + len), remote.at(offset));
        start(context, || match way {
            Way::Put => context.put(piece, target),
            Way::Get => context.get(piece, target),
        })?;
        offset += len;
    }
    Ok(context.sync()?)
}

fn it_is_the_target_of_puts_and_gets(seat: &Seat<'_>) -> Outcome {
    let (context, own, partner) = (join(seat)?, Peer(seat.index), seat.partner());
    let (region, memory) = on_device(&context, &data_of(own, 0), RegionFlags::ALL_RIGHTS)?;
    let (targets, local) = (Regions::share(&context, region)?, context.allocate(LEN, RegionFlags::empty())?);
    transfer(&context, Way::Get, &local, &targets)?;
    check_bytes(&local, 0, &data_of(partner, 0));

    local.write(0, &data_of(own, 1));
    transfer(&context, Way::Put, &local, &targets)?;
    assert!(memory.contents() == data_of(partner, 1));
    Ok(context.close()?)
}

fn it_is_the_local_buffer_of_puts_and_gets(seat: &Seat<'_>) -> Outcome {
    let (context, own, partner) = (join(seat)?, Peer(seat.index), seat.partner());
    let (local, memory) = on_device(&context, &data_of(own, 0), RegionFlags::empty())?;
    let targets = on_host(&context, vec![0; LEN])?;
    transfer(&context, Way::Put, &local, &targets)?;
    check_bytes(&targets.own, 0, &data_of(partner, 0));

    targets.own.write(0, &data_of(own, 1));
    context.barrier()?;
    transfer(&context, Way::Get, &local, &targets)?;
    assert!(memory.contents() == data_of(partner, 1));
    Ok(context.close()?)
}

/// `demanded` says whether the provider sets `FI_MR_HMEM`.
pub fn a_local_buffer_is_registered_only_on_demand(seat: &Seat<'_>, demanded: bool) -> Outcome {
    let context = join(seat)?;
    let (local, _) = on_device(&context, &[1; 64], RegionFlags::empty())?;
    let targets = on_host(&context, vec![1; 64])?;
    for _ in 0..5_000 {
        start(&context, || context.put(local.slice(..32), targets.at(0)))?;
        start(&context, || context.get(local.slice(32..), targets.at(32)))?;
    }
    context.sync()?;
    assert_eq!(layer::count("device_registrations")?, u64::from(demanded));
    assert_eq!(layer::count("device_descriptors")? > 0, demanded);
    Ok(context.close()?)
}

fn a_put_goes_from_one_device_to_another_and_signals(seat: &Seat<'_>) -> Outcome {
    let (context, own) = (join(seat)?, Peer(seat.index));
    let (local, _) = on_device(&context, &data_of(own, 0), RegionFlags::empty())?;
    let (region, memory) = on_device(&context, &[0; LEN + 8], RegionFlags::ALL_RIGHTS)?;
    let targets = Regions::share(&context, region)?;
    let signal = Signal::bump(targets.at(0).key, LEN);
    start(&context, || context.put_signal(local.slice(..), targets.at(0), signal))?;
    // The NIC is the only way to the word, also for its owner.
    while context.fetch_and_wait(targets.on(own, LEN), AtomicOp::Add, 0u64)? == 0 {}
    assert!(memory.contents()[..LEN] == data_of(seat.partner(), 0));
    context.sync()?;
    Ok(context.close()?)
}

fn blocks_go_from_one_device_to_another_and_no_callback_does(seat: &Seat<'_>) -> Outcome {
    const BLOCKS: Blocks = Blocks { offset: 0, block: 24, stride: 48, count: 100 };
    let (context, own, ended) = (join(seat)?, Peer(seat.index), Receipts::default());
    let (local, _) = on_device(&context, &data_of(own, 0), RegionFlags::empty())?;
    let (region, memory) = on_device(&context, &[0; 4800], RegionFlags::ALL_RIGHTS)?;
    let (targets, layout) =
        (Regions::share(&context, region)?, RemoteLayout::Strided { block: 16, stride: 32 });
    let ([first, second, third], tape) = ([(); 3].map(|()| ended.clone()), Packed(Tape::new(vec![1; 64])));
    let (source, flags) = (|| Strided(local.clone(), BLOCKS), Flags::empty());
    let started = [
        context
            .put_layout(source(), targets.at(0), layout, flags, move |_, _, result| first.record(0, result))
            .is_ok(),
        context
            .put_layout(tape, targets.at(0), layout, flags, move |_, _, result| second.record(1, result))
            .is_ok(),
        context
            .post(seat.partner(), Tag(0), &[], source(), move |_, _, result| third.record(2, result))
            .is_ok(),
    ];
    assert_eq!(started, [true; 3]);
    assert_eq!(ended.wait(&context, 3)?, [Ok(()), Err(ErrorKind::Unsupported), Err(ErrorKind::Unsupported)]);
    context.sync()?;
    let packed =
        Vec::from_iter(data_of(seat.partner(), 0).chunks(24).step_by(2).take(100).flatten().copied());
    assert!(memory.contents().iter().eq(packed.chunks(16).flat_map(|block| [block, &[0; 16]]).flatten()));
    Ok(context.close()?)
}

fn ten_thousand_transfers_make_one_registration(seat: &Seat<'_>) -> Outcome {
    let (context, own) = (join(seat)?, Peer(seat.index));
    let (targets, memory) = (on_host(&context, vec![0; LEN])?, Allocation::holding(&data_of(own, 0)));
    let before = seat.counter(&context, "registrations")?;
    // SAFETY: it is deregistered below.
    let local = unsafe { memory.region(&context, RegionFlags::ALL_RIGHTS) }?;
    for offset in (0..10_000).map(|number| 30 * number) {
        start(&context, || context.put(local.slice(offset..offset + 30), targets.at(offset)))?;
    }
    context.deregister_and_wait(&local)?;
    context.sync()?;
    check_bytes(&targets.own, 0, &data_of(seat.partner(), 0));
    assert_eq!(seat.counter(&context, "registrations")? - before, 1);
    Ok(context.close()?)
}

fn what_is_freed_is_not_registered_and_its_address_can_be_used_again(seat: &Seat<'_>) -> Outcome {
    let (context, own, partner) = (join(seat)?, Peer(seat.index), seat.partner());
    let (host, mut addresses) = (on_host(&context, vec![0; LEN])?, Vec::new());
    let entries = seat.counter(&context, "cache_entries")?;
    for round in 0..4 {
        let memory = Allocation::holding(&data_of(own, round));
        // SAFETY: it is deregistered below.
        let device = Regions::share(&context, unsafe { memory.region(&context, RegionFlags::ALL_RIGHTS) }?)?;
        transfer(&context, Way::Put, &device.own, &host)?;
        check_bytes(&host.own, 0, &data_of(partner, round));
        host.own.write(0, &data_of(own, round + 10));
        transfer(&context, Way::Put, &host.own, &device)?;
        assert!(memory.contents() == data_of(partner, round + 10));
        context.deregister_and_wait(&device.own)?;
        assert_eq!(seat.counter(&context, "cache_entries")?, entries);
        addresses.push(memory.address);
    }
    assert!(addresses.iter().all(|&address| address == addresses[0]), "no address came back: {addresses:x?}");
    Ok(context.close()?)
}

fn atomics_from_every_rank_are_exact(seat: &Seat<'_>) -> Outcome {
    const EACH: u64 = 200;
    let context = join(seat)?;
    let (region, memory) = on_device(&context, &[0; 16], RegionFlags::ALL_RIGHTS)?;
    let words = Regions::share(&context, region)?;
    for _ in 0..EACH {
        start(&context, || context.atomic(words.on(Peer(0), 0), AtomicOp::Add, 1u64))?;
    }
    assert_eq!(context.compare_swap_and_wait(words.at(8), 0u64, 7)?, 0);
    assert_eq!(context.fetch_and_wait(words.at(8), AtomicOp::Max, 9u64)?, 7);
    context.sync()?;
    let sum = if seat.index == 0 { EACH * u64::from(seat.size) } else { 0 };
    assert_eq!(memory.contents(), [sum.to_ne_bytes(), 9u64.to_ne_bytes()].concat());
    Ok(context.close()?)
}

fn a_synchronous_copy_has_ended_before_a_peer_reads(seat: &Seat<'_>) -> Outcome {
    let (context, own) = (join(seat)?, Peer(seat.index));
    let (region, memory) = on_device(&context, &[0; LEN], RegionFlags::ALL_RIGHTS)?;
    let (targets, local) = (Regions::share(&context, region)?, context.allocate(LEN, RegionFlags::empty())?);
    memory.copy_in(&data_of(own, 0));
    context.barrier()?;
    transfer(&context, Way::Get, &local, &targets)?;
    check_bytes(&local, 0, &data_of(seat.partner(), 0));
    Ok(context.close()?)
}
