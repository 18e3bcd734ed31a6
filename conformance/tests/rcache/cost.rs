//! What the fast paths cost, by count.

#[path = "../fast_path/allocations.rs"]
mod allocations;
#[path = "../fast_path/traps.rs"]
mod traps;

use corewire_conformance::{Job, Outcome};
use corewire_rcache::{Rights, monitor::forget};

use crate::{jobs, recorder::*};

pub fn all() -> Vec<Job> {
    jobs![
        a_hit_never_allocates_and_calls_the_kernel_once_at_most,
        a_hook_neither_allocates_nor_calls_the_kernel
    ]
}

fn a_hit_never_allocates_and_calls_the_kernel_once_at_most() -> Outcome {
    traps::prepare();
    let memory = memory()?;
    for (setting, in_region, calls) in [
        (&[][..], false, 1),
        (&[], true, 0),
        (&[("CACHE_RACE_CHECK", "off"), ("CACHE_PROBE", "off")], false, 0),
        (&[("MEMORY_MONITOR", "external")], false, 0),
        (&[("MEMORY_MONITOR", "none")], true, 0),
    ] {
        let mut cache = cache(setting)?;
        let _region = in_region.then(|| cache.expose(memory.bytes(), Rights::all(), None)).transpose()?;
        transfer(&mut cache, memory.bytes())?;
        let mut hit = || {
            let lease = cache.acquire(parts(&memory, 1..2), Rights::LOCAL_READ, None).unwrap();
            cache.release(lease);
            cache.poll();
        };
        assert_eq!((allocations::count(&mut hit), traps::system_calls(&mut hit)), (0, calls), "{setting:?}");
        if calls == 0 {
            assert_eq!(traps::locks(&mut hit), 0, "{setting:?}");
        }
        assert_eq!(cache.counters().registrations, 1);
    }
    Ok(())
}

fn a_hook_neither_allocates_nor_calls_the_kernel() -> Outcome {
    traps::prepare();
    let mut hooks = || (1..5000).for_each(|address| forget(address, 1));
    assert_eq!((allocations::count(&mut hooks), traps::system_calls(&mut hooks)), (0, 0));
    Ok(())
}
