//! Which uses share a registration.

use corewire::btl::ErrorKind;
use corewire_conformance::{Job, Outcome};
use corewire_rcache::Rights;

use crate::{jobs, recorder::*};

pub fn all() -> Vec<Job> {
    jobs![
        ten_thousand_transfers_from_one_buffer_make_one_registration,
        overlapping_ranges_merge_and_the_one_in_use_stays,
        a_walk_through_a_buffer_pins_it_a_few_times_at_most,
        a_refused_merge_falls_back_to_what_was_asked,
        a_key_for_a_peer_allows_no_more_than_was_asked,
        memory_that_is_not_kept_is_unpinned_at_its_last_release,
        a_disowned_registration_lasts_and_serves_no_other,
        an_empty_range_is_an_error,
        dropping_the_cache_unpins_everything,
    ]
}

fn ten_thousand_transfers_from_one_buffer_make_one_registration() -> Outcome {
    let (mut cache, buffer) = (cache(&[])?, vec![0u8; 10_000]);
    (0..10_000).try_for_each(|skip| transfer(&mut cache, buffer[skip..].into()).map(drop))?;
    let counters = cache.counters();
    assert_eq!((counters.registrations, counters.hits, counters.entries), (1, 9_999, 1));
    Ok(())
}

fn overlapping_ranges_merge_and_the_one_in_use_stays() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let lease = cache.acquire(parts(&memory, 0..4), Rights::LOCAL_READ, None, true)?;
    let merged = transfer(&mut cache, parts(&memory, 2..6))?;
    assert_eq!(merged.addresses, addresses(parts(&memory, 0..6)));
    assert_eq!(cache.pinner().live(), [cache.pin(&lease).clone(), merged.clone()]);
    cache.release(lease);
    assert_eq!(cache.pinner().live(), [merged]);
    Ok(())
}

fn a_walk_through_a_buffer_pins_it_a_few_times_at_most() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let pins: Vec<_> =
        (0..15).map(|at| transfer(&mut cache, parts(&memory, at..at + 2))).collect::<Outcome<_>>()?;
    assert!(pins.iter().all(|pin| pin.addresses.len() <= LEN / 4));
    let first_walk = cache.counters().registrations;
    (0..15).try_for_each(|at| transfer(&mut cache, parts(&memory, at..at + 2)).map(drop))?;
    assert_eq!(cache.counters().registrations, first_walk);
    Ok(())
}

fn a_refused_merge_falls_back_to_what_was_asked() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    cache.pinner_mut().longest = Some(LEN / 4);
    transfer(&mut cache, parts(&memory, 0..4))?;
    assert_eq!(transfer(&mut cache, parts(&memory, 2..6))?.addresses, addresses(parts(&memory, 2..6)));
    let refused = cache.acquire(memory.bytes(), Rights::LOCAL_READ, None, true).unwrap_err();
    assert_eq!((refused.to_string().as_str(), cache.counters().evictions), ("too long", 0));
    Ok(())
}

fn a_key_for_a_peer_allows_no_more_than_was_asked() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let mut served = |rights| -> Outcome<Rights> {
        let lease = cache.acquire(memory.bytes(), rights, None, true)?;
        let served = cache.pin(&lease).rights;
        cache.release(lease);
        Ok(served)
    };
    assert_eq!(served(Rights::all())?, Rights::all());
    assert_eq!(served(Rights::LOCAL_WRITE)?, Rights::all());
    assert_eq!(served(Rights::REMOTE_READ)?, Rights::REMOTE_READ);
    Ok(())
}

fn memory_that_is_not_kept_is_unpinned_at_its_last_release() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let neighbour = transfer(&mut cache, parts(&memory, 0..4))?;
    let region = cache.acquire(parts(&memory, 2..8), Rights::LOCAL_READ, None, false)?;
    assert_eq!(cache.pin(&region).addresses, addresses(parts(&memory, 2..8)));
    let inside = cache.acquire(parts(&memory, 5..6), Rights::LOCAL_READ, None, true)?;
    assert_eq!(cache.pin(&inside), cache.pin(&region));
    cache.release(region);
    assert_eq!(cache.pinner().live().len(), 2);
    cache.release(inside);
    assert_eq!(cache.pinner().live(), [neighbour]);
    Ok(())
}

fn a_disowned_registration_lasts_and_serves_no_other() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let stuck = cache.acquire(parts(&memory, 0..1), Rights::LOCAL_READ, None, true)?;
    cache.disown(&stuck);
    let next = transfer(&mut cache, parts(&memory, 0..1))?;
    assert!(&next != cache.pin(&stuck) && cache.pinner().live().len() == 2);
    cache.release(stuck);
    assert_eq!(cache.pinner().live(), [next]);
    Ok(())
}

fn an_empty_range_is_an_error() -> Outcome {
    let refused = cache(&[])?.acquire(parts(&memory()?, 1..1), Rights::LOCAL_READ, None, true).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Invalid);
    Ok(())
}

fn dropping_the_cache_unpins_everything() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let recorder = cache.pinner().clone();
    transfer(&mut cache, parts(&memory, 0..1))?;
    let _lease = cache.acquire(parts(&memory, 1..2), Rights::LOCAL_READ, None, true)?;
    assert_eq!(recorder.live().len(), 2);
    drop(cache);
    assert_eq!(recorder.live(), []);
    Ok(())
}
