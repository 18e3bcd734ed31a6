//! The limits of the cache, and of the kernel.

use std::ptr::NonNull;

use corewire::btl::{Device, Error, ErrorKind};
use corewire_conformance::{Job, Outcome};
use corewire_rcache::{Pinner, Rights};
use rustix::{
    mm,
    process::{self, Resource, Rlimit},
};

use crate::{jobs, recorder::*};

pub fn all() -> Vec<Job> {
    jobs![
        the_least_recently_used_goes_first,
        what_exceeds_the_byte_limit_is_served_and_displaces_nothing,
        a_low_locked_memory_limit_is_met_by_evicting_and_then_named,
    ]
}

fn the_least_recently_used_goes_first() -> Outcome {
    for limit in [("CACHE_ENTRIES", "3"), ("CACHE_BYTES", "192k")] {
        let (mut cache, memory) = (cache(&[limit])?, memory()?);
        let [a, _, c, _, d] =
            [0, 1, 2, 0, 3].map(|at| transfer(&mut cache, parts(&memory, at..at + 1)).unwrap());
        assert_eq!(cache.pinner.live(), [a, c, d]);
        assert_eq!((cache.counters().evictions, cache.counters().bytes), (1, 192 << 10));
    }
    Ok(())
}

fn what_exceeds_the_byte_limit_is_served_and_displaces_nothing() -> Outcome {
    let (mut cache, memory) = (cache(&[("CACHE_BYTES", "192k")])?, memory()?);
    let small = transfer(&mut cache, parts(&memory, 0..1))?;
    assert!(!is_kept(&mut cache, parts(&memory, 8..16))?);
    assert_eq!(cache.pinner.live(), [small]);
    Ok(())
}

/// Pins with `mlock`, which counts against the same limit as a NIC's pins.
struct Locker;

impl Pinner for Locker {
    type Pin = NonNull<[u8]>;

    fn pin(&mut self, bytes: NonNull<[u8]>, _: Rights, _: Option<Device>) -> Result<Self::Pin, Error> {
        // SAFETY: the memory is mapped.
        let locked = unsafe { mm::mlock(bytes.as_ptr().cast(), bytes.len()) };
        locked.map(|()| bytes).map_err(|errno| Error::new(ErrorKind::Limit, errno))
    }

    fn unpin(&mut self, bytes: Self::Pin) {
        // SAFETY: the memory outlives the cache.
        unsafe { mm::munlock(bytes.as_ptr().cast(), bytes.len()) }.unwrap();
    }
}

fn a_low_locked_memory_limit_is_met_by_evicting_and_then_named() -> Outcome {
    process::setrlimit(Resource::Memlock, Rlimit { current: Some(256 << 10), maximum: Some(256 << 10) })?;
    // Root ignores the limit, and needs no flag to open a userfaultfd.
    let none = rustix::thread::CapabilitySet::empty();
    rustix::thread::set_capabilities(
        None,
        rustix::thread::CapabilitySets { effective: none, permitted: none, inheritable: none },
    )?;
    let memory = memory()?;
    let mut cache = corewire_rcache::Cache::new(Locker, &config(&[])?)?;
    for at in 0..16 {
        let lease = cache.acquire(parts(&memory, at..at + 1), Rights::LOCAL_READ, None)?;
        cache.release(lease);
    }
    assert_eq!((cache.counters().evictions, cache.counters().entries), (12, 4));

    let _held = cache.acquire(parts(&memory, 0..3), Rights::LOCAL_READ, None)?;
    let refused = cache.acquire(parts(&memory, 4..6), Rights::LOCAL_READ, None).unwrap_err();
    let expected = "cannot register 128 KiB beside the 192 KiB in use: the locked-memory limit is 256 KiB (raise ulimit -l)";
    assert!(refused.kind() == ErrorKind::Limit && refused.to_string().starts_with(expected), "{refused}");
    Ok(())
}
