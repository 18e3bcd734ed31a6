//! Keys come and go by memory windows, while the pages stay pinned.

use std::{cell::Cell, ptr::NonNull, rc::Rc};

use corewire::{Body, Context, Peer, RegionFlags, Tag};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::noise,
    one_sided::{Regions, check_bytes},
};
use rustix::mm::{MprotectFlags, mprotect};

use crate::{
    remap::{Change, Victim},
    revocation, windows,
};

const LEN: usize = 256 << 10;
const SENT: usize = 40_000;

pub fn all(subject: &Subject) -> Vec<Job> {
    let cases = jobs![subject, 2;
        windows::many_messages_from_one_buffer_pin_it_once,
        windows::read_only_memory_is_lent_by_a_registration_of_its_own,
        windows::many_regions_of_one_buffer_pin_it_once,
    ];
    cases.into()
}

/// Rank 0 sends `payload` so many times. Returns this rank's registrations and windows.
fn send(seat: &Seat<'_>, payload: &'static [u8], times: u64) -> Outcome<[u64; 2]> {
    let (context, received) = (seat.join()?, Rc::new(Cell::new(0)));
    let count = received.clone();
    context.on(Tag(0), move |context, message| {
        let (Body::Offer(offer), count) = (message.body, count.clone()) else { panic!("it is large") };
        context.accept(offer, vec![0; SENT], move |_, buffer, result| {
            assert!(result.is_ok() && buffer == payload);
            count.update(|count| count + 1);
        });
    })?;
    for _ in 0..if seat.index == 0 { times } else { 0 } {
        let done = |_: &Context, _, result: corewire::Result<()>| result.unwrap();
        assert!(context.post(Peer(1), Tag(0), &[], payload, done).is_ok());
        context.flush_sent()?;
    }
    context.wait_until(|| received.get() == times * u64::from(seat.index))?;
    assert_eq!(context.counter("large.fetch")?, received.get());
    let counters = [seat.counter(&context, "registrations")?, seat.counter(&context, "windows")?];
    seat.finish(context).map(|()| counters)
}

/// They are more than one window serves.
fn many_messages_from_one_buffer_pin_it_once(seat: &Seat<'_>) -> Outcome {
    let counters = send(seat, noise(1, SENT).leak(), 150)?;
    assert!(seat.index == 1 || counters == [1, 150], "{counters:?}");
    Ok(())
}

fn read_only_memory_is_lent_by_a_registration_of_its_own(seat: &Seat<'_>) -> Outcome {
    let memory = Box::leak(Box::new(Victim::new(Change::Munmap, LEN)?));
    memory.fill(7);
    // SAFETY: it is never written again, nor unmapped.
    let payload = unsafe {
        mprotect(memory.bytes().as_ptr().cast(), LEN, MprotectFlags::READ)?;
        &memory.bytes().as_ref()[..SENT]
    };
    let counters = send(seat, payload, 3)?;
    assert!(seat.index == 1 || counters == [3, 0], "{counters:?}");
    Ok(())
}

fn many_regions_of_one_buffer_pin_it_once(seat: &Seat<'_>) -> Outcome {
    let (context, memory) = (revocation::join(seat)?, NonNull::from(vec![0u8; LEN].leak()));
    for round in 1..=5 {
        // SAFETY: it is never freed.
        let own = unsafe { context.register_raw(memory, RegionFlags::ALL_RIGHTS) }?;
        let regions = Regions::share(&context, own)?;
        context.put_and_wait(&[round; 8], regions.at(LEN - 8))?;
        context.sync()?;
        check_bytes(&regions.own, LEN - 8, &[round; 8]);
        context.deregister_and_wait(&regions.own)?;
    }
    assert_eq!([seat.counter(&context, "registrations")?, seat.counter(&context, "windows")?], [1, 5]);
    revocation::finish(context)
}
