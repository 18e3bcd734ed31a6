//! The monitor as libfabric's cache sees it.

use corewire_conformance::{Job, Outcome};
use corewire_rcache::monitor::Subscriber;

use crate::{
    guest::threads,
    jobs,
    recorder::*,
    remap::{Change, Victim},
};

pub fn all() -> Vec<Job> {
    jobs![a_changed_range_is_invalid_until_it_has_been_notified, what_cannot_be_watched_is_refused]
}

fn a_changed_range_is_invalid_until_it_has_been_notified() -> Outcome {
    let (subscriber, mut memory, other) = (Subscriber::new(&config(&[])?)?, memory()?, memory()?);
    let (start, other) = (memory.bytes().addr().get(), other.bytes().addr().get());
    for _ in 0..100 {
        assert!(subscriber.subscribe(start + 1, 10) && subscriber.subscribe(other, LEN));
        subscriber.deliver(|_, _| {});
        assert!(subscriber.is_valid(start + 1, 10));
        memory.replace()?;
        assert!(!subscriber.is_valid(start + 1, 10) && subscriber.is_valid(other, LEN));
        let mut notified = Vec::new();
        subscriber.deliver(|address, len| notified.push((address, len, subscriber.is_valid(start + 1, 10))));
        assert_eq!(notified, [(start, LEN, false)]);
    }
    subscriber.stop();
    assert!(!subscriber.is_valid(other, LEN));
    Ok(())
}

fn what_cannot_be_watched_is_refused() -> Outcome {
    let (segment, memory) = (Victim::new(Change::Shmdt, LEN)?, memory()?);
    assert!(
        !Subscriber::new(&config(&[("MEMORY_MONITOR", "none")])?)?
            .subscribe(memory.bytes().addr().get(), LEN)
    );
    let subscriber = Subscriber::new(&config(&[])?)?;
    assert!(!subscriber.subscribe(segment.bytes().addr().get(), LEN));
    assert_eq!(threads()?.len(), 1);
    Ok(())
}
