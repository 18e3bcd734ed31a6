//! Memory that is hard to pin: more than the limit allows, or a device's.

use std::os::fd::AsRawFd;

use corewire::{Context, Device, Gpu, RegionFlags};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::{Inbox, Letter, Receipts, noise},
    one_sided::{Regions, check_bytes, start},
};
use rustix::{
    mm::{MprotectFlags, mprotect},
    process::{Resource, Rlimit, setrlimit},
    thread::{CapabilitySet, CapabilitySets, set_capabilities},
};

use crate::{
    pinning,
    remap::{Change, Victim},
};

pub fn all(subject: &Subject) -> Vec<Job> {
    let under = |limit: usize| {
        let name = format!("pinning::a_larger_working_set_moves_under_a_limit_of_{}_kib", limit >> 10);
        subject.job(&name, 2, move |seat| larger_working_set(seat, limit))
    };
    let mut all = Vec::from([64 << 10, 1 << 20].map(under));
    all.extend(jobs![subject, 1;
        pinning::a_limit_too_small_to_open_is_named,
        pinning::device_memory_that_the_nic_does_not_reach_is_refused,
    ]);
    all.extend(jobs![subject, 2; pinning::the_cpu_never_touches_device_memory]);
    all
}

/// Sets the locked-memory limit, and gives up every capability, as root would be exempt.
fn confine(limit: usize) -> Outcome {
    let (limit, none) = (Some(limit as u64), CapabilitySet::empty());
    setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit })?;
    Ok(set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}

fn larger_working_set(seat: &Seat<'_>, limit: usize) -> Outcome {
    confine(limit)?;
    let (context, part, whole) = (seat.join()?, limit / 8, 2 * limit);
    let data = |rank: u32| noise(rank.into(), whole);
    let (own, expected) = (data(seat.index), data(seat.partner().0));

    // Each part can be pinned, but not all at once.
    let small = Regions::share(&context, context.allocate(part, RegionFlags::ALL_RIGHTS)?)?;
    for (sent, due) in own.chunks(part).zip(expected.chunks(part)) {
        context.put_and_wait(sent, small.at(0))?;
        context.sync()?;
        check_bytes(&small.own, 0, due);
        context.barrier()?;
    }
    assert!(seat.counter(&context, "cache_evictions")? > 0);
    assert_eq!(seat.counter(&context, "accessed")?, (whole / part) as u64, "some went by messages");

    // These can never be pinned.
    let large = Regions::share(&context, context.allocate(whole, RegionFlags::ALL_RIGHTS)?)?;
    context.put_and_wait(&own, large.at(0))?;
    let (inbox, sent) = (Inbox::open(&context, move |_| (0, whole))?, Receipts::default());
    Letter::new(context.rank(), 0, (0, whole)).post(&context, seat.partner(), &sent)?;
    inbox.wait(&context, 1)?;
    sent.expect_success(&context, 1)?;
    context.sync()?;
    check_bytes(&large.own, 0, &expected);
    seat.finish(context)
}

fn a_limit_too_small_to_open_is_named(seat: &Seat<'_>) -> Outcome {
    confine(8 << 10)?;
    let opened: Result<Context, _> = seat.options()?.set("TRANSPORTS", "verbs")?.open();
    let refusal = opened.err().ok_or("it has opened")?.to_string();
    assert!(refusal.contains("the locked-memory limit is 8 KiB (raise ulimit -l)"), "{refusal}");
    Ok(())
}

const LEN: usize = 256 << 10;

fn protect(memory: &Victim, rights: MprotectFlags) -> Outcome {
    // SAFETY: the memory is the victim's, which lends no reference to it.
    Ok(unsafe { mprotect(memory.bytes().as_ptr().cast(), LEN, rights) }?)
}

fn device_memory_that_the_nic_does_not_reach_is_refused(seat: &Seat<'_>) -> Outcome {
    // A job of one would open no network.
    let context: Context = seat.options()?.set("NETWORK", "on")?.join()?;
    let (memory, file) = (Victim::new(Change::Munmap, LEN)?, tempfile::tempfile()?);
    protect(&memory, MprotectFlags::empty())?;
    let dma_buf = Device::DmaBuf {
        descriptor: file.as_raw_fd(),
        base: memory.bytes().addr().get() as u64,
        exporter: None,
    };
    for device in [Device::Gpu(Gpu::Cuda(0)), dma_buf] {
        // SAFETY: the memory outlives the context.
        let refusal = unsafe { context.register_device(memory.bytes(), device, RegionFlags::ALL_RIGHTS) };
        let refusal = refusal.err().ok_or("it was registered")?.to_string();
        assert!(refusal.contains(&format!("the NIC does not reach {device}")), "{refusal}");
    }
    Ok(context.close()?)
}

/// Pages that are pinned and then protected are, like a device's, in reach of the NIC alone.
fn the_cpu_never_touches_device_memory(seat: &Seat<'_>) -> Outcome {
    let (mut memory, context) = (Victim::new(Change::Munmap, LEN)?, seat.join()?);
    memory.fill(7);
    // SAFETY: the memory outlives the context.
    let device = unsafe {
        context.register_device(memory.bytes(), Device::Gpu(Gpu::Cuda(0)), RegionFlags::ALL_RIGHTS)
    }?;
    protect(&memory, MprotectFlags::empty())?;
    let host = Regions::share(&context, context.allocate(LEN, RegionFlags::ALL_RIGHTS)?)?;
    let registrations = seat.counter(&context, "registrations")?;
    // The first two would be short enough to be copied, in host memory.
    for len in [8, 100, LEN / 2] {
        start(&context, || context.put(device.slice(..len), host.at(0)))?;
        context.fence(None)?;
        start(&context, || context.get(device.slice(LEN - len..), host.at(LEN / 2)))?;
        context.sync()?;
        check_bytes(&host.own, 0, &vec![7; len]);
        context.barrier()?;
    }
    assert_eq!(seat.counter(&context, "registrations")?, registrations);
    seat.finish(context)?;
    protect(&memory, MprotectFlags::READ)?;
    // SAFETY: it is readable again, and the NIC has let go of it.
    assert!(unsafe { memory.bytes().as_ref() } == [[7; LEN / 2], [0; LEN / 2]].as_flattened());
    Ok(())
}
