//! Each choice of monitor, and memory that cannot be watched.

use std::{
    mem::offset_of,
    os::fd::{AsRawFd, OwnedFd},
    ptr::{self, NonNull},
};

use corewire_conformance::{Job, Outcome};
use corewire_rcache::{
    Rights,
    monitor::{describe, forget},
};
use rustix::{
    fs::{self, MemfdFlags},
    mm::{self, MapFlags, ProtFlags, UserfaultfdFlags},
};

use crate::{guest::threads, jobs, recorder::*};

pub fn all() -> Vec<Job> {
    jobs![
        with_none_memory_is_registered_only_while_all_of_it_is_in_use,
        the_hosts_hooks_end_a_registration_and_need_no_thread,
        caches_that_ask_for_different_monitors_each_get_theirs,
        files_and_shared_memory_are_never_kept,
        a_denied_userfaultfd_leaves_the_cache_working_and_is_explained,
        memory_that_another_userfaultfd_watches_is_not_kept_and_is_explained,
    ]
}

fn with_none_memory_is_registered_only_while_all_of_it_is_in_use() -> Outcome {
    let (mut cache, memory) = (cache(&[("MEMORY_MONITOR", "none")])?, memory()?);
    assert!(!is_kept(&mut cache, memory.bytes())?);
    assert_eq!((cache.counters().uncached, cache.counters().entries, threads()?.len()), (2, 0, 1));

    let region = cache.expose(memory.bytes(), Rights::all(), None)?;
    let part = cache.acquire(parts(&memory, 0..1), Rights::LOCAL_READ, None)?;
    assert_eq!(cache.pin(&part), cache.pin(&region));
    cache.release(region);
    // The rest may now have been freed, although a part is still in use.
    assert_ne!(&transfer(&mut cache, parts(&memory, 8..9))?, cache.pin(&part));
    Ok(())
}

fn the_hosts_hooks_end_a_registration_and_need_no_thread() -> Outcome {
    let (mut cache, memory) = (cache(&[("MEMORY_MONITOR", "external")])?, memory()?);
    let old = transfer(&mut cache, memory.bytes())?;
    let end = old.addresses.end;
    forget(end, usize::MAX);
    forget(end - 1, 0);
    assert_eq!((transfer(&mut cache, memory.bytes())?, threads()?.len()), (old.clone(), 1));
    std::thread::spawn(move || forget(end - 1, 1)).join().unwrap();
    assert_ne!(transfer(&mut cache, memory.bytes())?, old);
    Ok(())
}

fn caches_that_ask_for_different_monitors_each_get_theirs() -> Outcome {
    let mut caches =
        ["userfaultfd", "auto", "external", "none"].map(|name| cache(&[("MEMORY_MONITOR", name)]).unwrap());
    let memory = memory()?;
    assert_eq!(
        caches.each_mut().map(|cache| is_kept(cache, memory.bytes()).unwrap()),
        [true, true, true, false]
    );
    assert_eq!(threads()?.len(), 2);
    forget(memory.bytes().addr().get(), 1);
    for cache in &mut caches {
        cache.poll();
        assert_eq!(cache.pinner.live(), []);
    }
    Ok(())
}

fn files_and_shared_memory_are_never_kept() -> Outcome {
    let (memfd, file) =
        (fs::memfd_create("test", MemfdFlags::CLOEXEC)?, OwnedFd::from(tempfile::tempfile()?));
    for (monitor, flags) in
        [("auto", MapFlags::SHARED), ("auto", MapFlags::PRIVATE), ("external", MapFlags::SHARED)]
    {
        let mut cache = cache(&[("MEMORY_MONITOR", monitor)])?;
        for backing in [&memfd, &file] {
            fs::ftruncate(backing, LEN as u64)?;
            let memory = memory()?;
            let half = parts(&memory, 8..16);
            // SAFETY: it replaces the test's own memory.
            unsafe {
                mm::mmap(
                    half.as_ptr().cast(),
                    half.len(),
                    ProtFlags::READ,
                    flags | MapFlags::FIXED,
                    backing,
                    0,
                )
            }?;
            assert!(!is_kept(&mut cache, half)? && !is_kept(&mut cache, memory.bytes())?);
            assert!(is_kept(&mut cache, parts(&memory, 0..8))?);
        }
    }
    // SAFETY: it replaces nothing.
    let shared = unsafe { mm::mmap_anonymous(ptr::null_mut(), LEN, ProtFlags::READ, MapFlags::SHARED) }?;
    assert!(!is_kept(&mut cache(&[])?, bytes_at(shared.addr()..shared.addr() + LEN))?);
    Ok(())
}

/// Does to this process what Docker's default profile does.
fn deny_userfaultfd() -> Outcome {
    let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset_of!(libc::seccomp_data, nr) as u32, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_userfaultfd as u32, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true)?;
    // SAFETY: the program is valid.
    let status = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) };
    assert_eq!(status, 0);
    Ok(())
}

fn a_denied_userfaultfd_leaves_the_cache_working_and_is_explained() -> Outcome {
    deny_userfaultfd()?;
    assert!(!is_kept(&mut cache(&[])?, memory()?.bytes())?);
    let (described, why) = (describe(&config(&[])?), "cannot open a userfaultfd: Operation not permitted");
    assert!(described.starts_with("none") && described.contains(why), "{described}");
    let refused = cache(&[("MEMORY_MONITOR", "userfaultfd")]).err().ok_or("the demand was met")?.to_string();
    assert!(refused.starts_with(&format!("COREWIRE_MEMORY_MONITOR=userfaultfd: {why}")), "{refused}");
    Ok(())
}

/// Another library's monitor, which asks for no events.
fn rival(bytes: NonNull<[u8]>) -> Outcome<OwnedFd> {
    const USER_MODE_ONLY: u32 = 1;
    const UFFDIO_API: libc::Ioctl = 0xc018_aa3f;
    const UFFDIO_REGISTER: libc::Ioctl = 0xc020_aa00;
    let (mut api, mut register) = ([0xaa_u64, 0, 0], [bytes.addr().get() as u64, bytes.len() as u64, 2, 0]);
    // SAFETY: the arrays are laid out as the requests' structs, and nothing is protected.
    unsafe {
        let rival = mm::userfaultfd(UserfaultfdFlags::from_bits_retain(USER_MODE_ONLY))?;
        assert_eq!(libc::ioctl(rival.as_raw_fd(), UFFDIO_API, &raw mut api), 0);
        assert_eq!(libc::ioctl(rival.as_raw_fd(), UFFDIO_REGISTER, &raw mut register), 0);
        Ok(rival)
    }
}

fn memory_that_another_userfaultfd_watches_is_not_kept_and_is_explained() -> Outcome {
    let (mut cache, theirs, ours) = (cache(&[])?, memory()?, memory()?);
    let _rival = rival(theirs.bytes())?;
    assert_eq!(describe(&config(&[])?), "userfaultfd");
    assert!(!is_kept(&mut cache, theirs.bytes())? && is_kept(&mut cache, ours.bytes())?);
    let described = describe(&config(&[])?);
    let conflict = format!("another library's userfaultfd watches {:#x}-", theirs.bytes().addr());
    assert!(described.contains(&conflict), "{described}");
    Ok(())
}
