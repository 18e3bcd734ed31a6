//! After memory has changed, its old registration is never used.

use std::{io::Read, ptr, thread};

use corewire_conformance::{Job, Outcome};
use corewire_rcache::Rights;
use rustix::mm::{self, Advice, MapFlags, MremapFlags, ProtFlags};

use crate::{
    job, jobs,
    recorder::*,
    remap::{Change, Victim, attach, while_unmapping},
};

pub fn all() -> Vec<Job> {
    let mut all = jobs![
        each_change_really_replaces_the_pages,
        an_address_mapped_before_its_unmapping_returns_is_not_served_stale,
        a_change_to_one_page_ends_only_the_registrations_that_have_it,
        a_leased_registration_outlives_its_memory_but_serves_no_more,
        a_poll_unpins_what_has_gone,
        more_changes_than_the_journal_holds_lose_none,
        watching_an_address_again_does_not_hide_a_silent_change,
        a_watched_mapping_that_moves_in_does_not_hide_a_silent_change,
        a_silent_change_to_any_one_page_of_several_mappings_is_found,
    ];
    for (name, change) in Change::ALL {
        all.push(job(format!("rcache::changes::{name}_ends_the_registration"), move || {
            never_stale(change, true)
        }));
        all.push(job(format!("rcache::changes::{name}_ends_the_registration_amid_unmapping"), move || {
            let mut other = cache(&[])?;
            while_unmapping(
                move |bytes| _ = transfer(&mut other, bytes).unwrap(),
                || never_stale(change, false),
            )
        }));
    }
    all
}

fn never_stale(change: Change, alone: bool) -> Outcome {
    const ROUNDS: u64 = 100;
    let mut cache = cache(&[])?;
    let (mut kept, mut in_place) = (0, 0);
    for _ in 0..ROUNDS {
        let mut victim = Victim::new(change, LEN)?;
        let before = victim.bytes();
        kept += u64::from(is_kept(&mut cache, before)?);
        victim.replace()?;
        let changed = now();
        assert!(transfer(&mut cache, victim.bytes())?.time > changed, "a stale registration was used");
        in_place += u64::from(victim.bytes().addr() == before.addr());
    }
    assert!(in_place > 0);
    match change {
        Change::Shmdt => assert_eq!(kept, 0),
        _ if alone => assert_eq!(kept, ROUNDS),
        // While the other thread has an event on its way, the cache may choose to pin afresh.
        _ => assert!(kept > 0),
    }
    Ok(())
}

/// A pipe holds spliced pages as a NIC holds pinned ones.
fn each_change_really_replaces_the_pages() -> Outcome {
    // The break goes last, as it leaves `malloc` with room enough not to map.
    let mut changes = Change::ALL.map(|(_, change)| change);
    changes.sort_by_key(|&change| change == Change::Brk);
    for change in changes.into_iter().filter(|&change| change != Change::MadvFree) {
        let mut victim = Victim::new(change, LEN)?;
        victim.fill(1);
        let (mut reader, writer) = std::io::pipe()?;
        let byte = libc::iovec { iov_base: parts(&victim, 8..9).as_ptr().cast(), iov_len: 1 };
        // SAFETY: the byte is valid.
        assert_eq!(unsafe { libc::vmsplice(std::os::fd::AsRawFd::as_raw_fd(&writer), &byte, 1, 0) }, 1);
        victim.replace()?;
        victim.fill(2);
        let mut held = [0];
        reader.read_exact(&mut held)?;
        assert_eq!(held, [1], "{change:?}");
    }
    Ok(())
}

fn an_address_mapped_before_its_unmapping_returns_is_not_served_stale() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let start = memory.bytes().addr().get();
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE);
    for _ in 0..500 {
        transfer(&mut cache, memory.bytes())?;
        thread::scope(|scope| -> Outcome {
            // SAFETY: nothing reads the memory, and it is mapped again below.
            scope.spawn(|| unsafe { mm::munmap(ptr::without_provenance_mut(start), LEN) }.unwrap());
            // SAFETY: it replaces nothing.
            while unsafe { mm::mmap_anonymous(ptr::without_provenance_mut(start), LEN, access, flags) }
                .is_err()
            {}
            let changed = now();
            assert!(transfer(&mut cache, memory.bytes())?.time > changed, "a stale registration was used");
            Ok(())
        })?;
    }
    Ok(())
}

fn a_change_to_one_page_ends_only_the_registrations_that_have_it() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    let (low, high) =
        (transfer(&mut cache, parts(&memory, 0..8))?, transfer(&mut cache, parts(&memory, 8..16))?);
    let page = rustix::param::page_size();
    // SAFETY: nothing reads the memory.
    unsafe { mm::munmap(ptr::without_provenance_mut(low.addresses.end - page), page) }?;
    assert_ne!(transfer(&mut cache, parts(&memory, 0..1))?, low);
    assert_eq!(transfer(&mut cache, parts(&memory, 8..9))?, high);
    Ok(())
}

fn a_leased_registration_outlives_its_memory_but_serves_no_more() -> Outcome {
    let (mut cache, mut memory) = (cache(&[])?, memory()?);
    let lease = cache.acquire(memory.bytes(), Rights::LOCAL_READ, None)?;
    memory.replace()?;
    let fresh = transfer(&mut cache, memory.bytes())?;
    assert_eq!(cache.pinner.live(), [cache.pin(&lease).clone(), fresh.clone()]);
    cache.release(lease);
    assert_eq!(cache.pinner.live(), [fresh]);
    Ok(())
}

fn a_poll_unpins_what_has_gone() -> Outcome {
    let mut cache = cache(&[])?;
    transfer(&mut cache, memory()?.bytes())?;
    while !cache.pinner.live().is_empty() {
        cache.poll();
        thread::yield_now();
    }
    assert_eq!(cache.counters().invalidations, 1);
    Ok(())
}

fn more_changes_than_the_journal_holds_lose_none() -> Outcome {
    let (mut cache, mut memory) = (cache(&[])?, memory()?);
    let old = transfer(&mut cache, memory.bytes())?;
    memory.replace()?;
    (0..5000).for_each(|_| corewire_rcache::monitor::forget(1, 1));
    assert_ne!(transfer(&mut cache, memory.bytes())?, old);
    assert!(is_kept(&mut cache, memory.bytes())?);
    Ok(())
}

fn watching_an_address_again_does_not_hide_a_silent_change() -> Outcome {
    let (mut first, mut second) = (cache(&[])?, cache(&[])?);
    let mut memory = Victim::new(Change::ShmRemap, LEN)?;
    let old = transfer(&mut first, memory.bytes())?;
    memory.replace()?;
    let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::FIXED);
    // SAFETY: it replaces the victim's memory, which nothing reads.
    unsafe { mm::mmap_anonymous(memory.bytes().as_ptr().cast(), LEN, access, flags) }?;
    assert!(is_kept(&mut second, memory.bytes())?);
    assert_ne!(transfer(&mut first, memory.bytes())?, old);
    Ok(())
}

fn a_watched_mapping_that_moves_in_does_not_hide_a_silent_change() -> Outcome {
    let (mut cache, mut memory, other) = (cache(&[])?, Victim::new(Change::ShmRemap, LEN)?, memory()?);
    let old = transfer(&mut cache, memory.bytes())?;
    assert!(is_kept(&mut cache, other.bytes())?);
    memory.replace()?;
    let [from, to] = [&other, &memory].map(|victim| victim.bytes().as_ptr().cast());
    // SAFETY: both are the victims' memory, which nothing reads.
    unsafe { mm::mremap_fixed(from, LEN, LEN, MremapFlags::MAYMOVE, to) }?;
    assert_ne!(transfer(&mut cache, memory.bytes())?, old);
    Ok(())
}

fn a_silent_change_to_any_one_page_of_several_mappings_is_found() -> Outcome {
    let (mut cache, page) = (cache(&[])?, rustix::param::page_size());
    for offset in [0, LEN / 8, LEN / 2, LEN - page] {
        let memory = memory()?;
        let middle = parts(&memory, 4..12);
        // SAFETY: it only splits the mapping.
        unsafe { mm::madvise(middle.as_ptr().cast(), middle.len(), Advice::LinuxDontDump) }?;
        assert!(is_kept(&mut cache, memory.bytes())?);
        // SAFETY: it is the victim's memory, which nothing reads.
        unsafe { attach(memory.bytes().as_ptr().byte_add(offset).cast(), page, libc::SHM_REMAP) }?;
        let changed = now();
        assert!(transfer(&mut cache, memory.bytes())?.time > changed, "a stale registration was used");
    }
    Ok(())
}
