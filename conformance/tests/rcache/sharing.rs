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
        each_key_for_a_peer_is_exact_and_new_and_ends_with_its_use,
        a_region_is_revoked_once_its_local_uses_have_ended_or_been_disowned,
        a_region_inside_another_does_not_keep_that_from_being_shared,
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
    let lease = cache.acquire(parts(&memory, 0..4), Rights::LOCAL_READ, None)?;
    let merged = transfer(&mut cache, parts(&memory, 2..6))?;
    assert_eq!(merged.addresses, addresses(parts(&memory, 0..6)));
    assert_eq!(cache.pinner.live(), [cache.pin(&lease).clone(), merged.clone()]);
    cache.release(lease);
    assert_eq!(cache.pinner.live(), [merged]);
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
    cache.pinner.longest = Some(LEN / 4);
    transfer(&mut cache, parts(&memory, 0..4))?;
    assert_eq!(transfer(&mut cache, parts(&memory, 2..6))?.addresses, addresses(parts(&memory, 2..6)));
    let refused = cache.acquire(memory.bytes(), Rights::LOCAL_READ, None).unwrap_err();
    assert_eq!((refused.to_string().as_str(), cache.counters().evictions), ("too long", 0));
    Ok(())
}

fn each_key_for_a_peer_is_exact_and_new_and_ends_with_its_use() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let (kept, whole) = (transfer(&mut cache, memory.bytes())?, addresses(memory.bytes()));
    let bytes = bytes_at(whole.start + 1..whole.end - 1);
    let mut region = || cache.expose(bytes, Rights::REMOTE_READ, None);
    let leases = [region()?, region()?, cache.lend(bytes)?, cache.lend(bytes)?];
    assert_eq!(cache.pinner.live().len(), 1 + leases.len());
    for lease in leases {
        let pin = cache.pin(&lease);
        assert_eq!((&pin.addresses, pin.rights), (&addresses(bytes), Rights::REMOTE_READ));
        assert!(cache.revoke(&lease));
        cache.release(lease);
    }
    assert_eq!(cache.pinner.live(), [kept]);
    Ok(())
}

fn a_region_is_revoked_once_its_local_uses_have_ended_or_been_disowned() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    for is_disowned in [false, true] {
        let region = cache.expose(memory.bytes(), Rights::all(), None)?;
        let inside = cache.acquire(parts(&memory, 5..6), Rights::LOCAL_READ, None)?;
        assert_eq!(cache.pin(&inside), cache.pin(&region));
        assert!(!cache.revoke(&region));
        assert_ne!(&transfer(&mut cache, parts(&memory, 8..9))?, cache.pin(&region));
        if is_disowned {
            cache.disown(&inside);
        } else {
            cache.release(inside);
        }
        assert!(cache.revoke(&region));
        cache.release(region);
    }
    Ok(())
}

fn a_region_inside_another_does_not_keep_that_from_being_shared() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let outer = cache.expose(memory.bytes(), Rights::all(), None)?;
    let inner = cache.expose(parts(&memory, 4..8), Rights::all(), None)?;
    cache.release(inner);
    assert_eq!(&transfer(&mut cache, parts(&memory, 5..6))?, cache.pin(&outer));
    Ok(())
}

fn a_disowned_registration_lasts_and_serves_no_other() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let stuck = cache.acquire(parts(&memory, 0..1), Rights::LOCAL_READ, None)?;
    cache.disown(&stuck);
    let next = transfer(&mut cache, parts(&memory, 0..1))?;
    assert!(&next != cache.pin(&stuck) && cache.pinner.live().len() == 2);
    cache.release(stuck);
    assert_eq!(cache.pinner.live(), [next]);
    Ok(())
}

fn an_empty_range_is_an_error() -> Outcome {
    let refused = cache(&[])?.acquire(parts(&memory()?, 1..1), Rights::LOCAL_READ, None).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Invalid);
    Ok(())
}

fn dropping_the_cache_unpins_everything() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let recorder = cache.pinner.clone();
    transfer(&mut cache, parts(&memory, 0..1))?;
    let _lease = cache.acquire(parts(&memory, 1..2), Rights::LOCAL_READ, None)?;
    assert_eq!(recorder.live().len(), 2);
    drop(cache);
    assert_eq!(recorder.live(), []);
    Ok(())
}
