//! The monitor as a guest in its host's process.

use std::{fs, hint::black_box, path::PathBuf, thread};

use corewire_conformance::{Job, Outcome};
use corewire_rcache::Rights;
use rustix::{
    mm::{self, MremapFlags},
    process::{self, Pid, WaitOptions},
};

use crate::{
    jobs,
    recorder::*,
    remap::{Change, Victim},
};

pub fn all() -> Vec<Job> {
    jobs![
        the_thread_runs_only_while_needed_with_a_name_and_no_signals,
        many_opens_and_closes_leave_nothing,
        a_partly_registered_mapping_can_still_be_resized,
        caches_in_many_threads_come_and_go_while_the_allocator_unmaps,
        a_forked_child_leaves_the_parents_pins_and_has_its_own_monitor,
        a_process_can_exit_while_watched_memory_is_being_unmapped,
    ]
}

pub fn threads() -> Outcome<Vec<PathBuf>> {
    fs::read_dir("/proc/self/task")?.map(|task| Ok(task?.path())).collect()
}

/// A thread stays in /proc for a moment after it is joined.
fn wait_until_alone() -> Outcome {
    while threads()?.len() > 1 {
        thread::yield_now();
    }
    Ok(())
}

fn the_thread_runs_only_while_needed_with_a_name_and_no_signals() -> Outcome {
    let field = |status: &str, name: &str| {
        status.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()))
    };
    let own_mask = || Outcome::Ok(field(&fs::read_to_string("/proc/thread-self/status")?, "SigBlk:"));
    let (mut cache, memory, mask) = (cache(&[])?, memory()?, own_mask()?);
    let region = cache.expose(memory.bytes(), Rights::all(), None)?;
    cache.release(region);
    assert_eq!(threads()?.len(), 1);

    transfer(&mut cache, memory.bytes())?;
    let status = fs::read_to_string(threads()?[1].join("status"))?;
    assert_eq!(field(&status, "Name:").as_deref(), Some("corewire-memory"));
    let blocked = u64::from_str_radix(&field(&status, "SigBlk:").ok_or("no mask")?, 16)?;
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGUSR1, libc::SIGALRM, libc::SIGPROF, libc::SIGRTMAX()]
    {
        assert_eq!(blocked >> (signal - 1) & 1, 1, "signal {signal}");
    }
    assert_eq!(own_mask()?, mask);
    drop(cache);
    wait_until_alone()
}

fn many_opens_and_closes_leave_nothing() -> Outcome {
    let mut memory = memory()?;
    let mut rounds = |count: usize| -> Outcome<[usize; 3]> {
        for _ in 0..count {
            assert!(is_kept(&mut cache(&[])?, memory.bytes())?);
            memory.replace()?;
        }
        wait_until_alone()?;
        // SAFETY: it has no precondition.
        let heap = unsafe { libc::mallinfo2() }.uordblks;
        Ok([
            fs::read_dir("/proc/self/fd")?.count(),
            fs::read_to_string("/proc/self/maps")?.lines().count(),
            heap,
        ])
    };
    let ([descriptors, mappings, heap], after) = (rounds(50)?, rounds(1000)?);
    assert_eq!([descriptors, mappings], after[..2]);
    // The least block is 32 bytes, so a leak in each round would be four times this.
    assert!(after[2] < heap + 8000, "the heap grew from {heap} to {}", after[2]);
    Ok(())
}

fn a_partly_registered_mapping_can_still_be_resized() -> Outcome {
    let (mut cache, memory) = (cache(&[])?, memory()?);
    assert!(is_kept(&mut cache, parts(&memory, 4..8))?);
    // SAFETY: it grows in place, into addresses that are free.
    unsafe { mm::mremap(memory.bytes().as_ptr().cast(), LEN, 2 * LEN, MremapFlags::empty()) }?;
    Ok(())
}

/// With one arena that is trimmed at each chance, threads wait for the monitor with the allocator's lock held.
fn caches_in_many_threads_come_and_go_while_the_allocator_unmaps() -> Outcome {
    for (setting, value) in [(libc::M_ARENA_MAX, 1), (libc::M_TRIM_THRESHOLD, 0), (libc::M_TOP_PAD, 0)] {
        // SAFETY: the settings are valid.
        assert_eq!(unsafe { libc::mallopt(setting, value) }, 1);
    }
    let work = || -> Outcome {
        let mut victim = Victim::new(Change::MapFixed, LEN)?;
        for _ in 0..40 {
            let mut cache = cache(&[])?;
            for _ in 0..5 {
                transfer(&mut cache, black_box(vec![1u8; 100_000])[..].into())?;
                transfer(&mut cache, victim.bytes())?;
                victim.replace()?;
                let changed = now();
                assert!(
                    transfer(&mut cache, victim.bytes())?.time > changed,
                    "a stale registration was used"
                );
            }
        }
        Ok(())
    };
    thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(|| work().unwrap())));
    assert_eq!(corewire_rcache::monitor::describe(&config(&[])?), "userfaultfd");
    Ok(())
}

/// Runs `child` in a forked process, which then exits, and waits for it to succeed.
fn in_child(child: impl FnOnce() -> Outcome) -> Outcome {
    // SAFETY: the only other thread is the monitor's, which holds no lock.
    let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
        std::process::exit(child().inspect_err(|error| eprintln!("child: {error}")).is_err().into())
    };
    let status =
        process::waitpid(Some(pid), WaitOptions::empty())?.and_then(|(_, status)| status.exit_status());
    assert_eq!(status, Some(0));
    Ok(())
}

fn a_forked_child_leaves_the_parents_pins_and_has_its_own_monitor() -> Outcome {
    let (mut parents, mut memory) = (Some(cache(&[])?), memory()?);
    let old = transfer(parents.as_mut().unwrap(), memory.bytes())?;
    in_child(|| {
        let mut own = cache(&[])?;
        assert!(is_kept(&mut own, memory.bytes())?);
        let recorder = parents.take().unwrap().pinner.clone();
        assert_eq!(recorder.live().len(), 1);
        memory.replace()?;
        let changed = now();
        assert!(transfer(&mut own, memory.bytes())?.time > changed);
        Ok(())
    })?;
    let cache = parents.as_mut().unwrap();
    assert_eq!(transfer(cache, memory.bytes())?, old);
    memory.replace()?;
    assert_ne!(transfer(cache, memory.bytes())?, old);
    Ok(())
}

fn a_process_can_exit_while_watched_memory_is_being_unmapped() -> Outcome {
    (0..20).try_for_each(|_| {
        in_child(|| {
            let mut cache = cache(&[])?;
            let touch = move |bytes| _ = transfer(&mut cache, bytes).unwrap();
            crate::remap::while_unmapping(touch, || std::process::exit(0))
        })
    })
}
