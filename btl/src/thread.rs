//! The library's own threads.

use std::{
    io,
    mem::MaybeUninit,
    ptr,
    thread::{Builder, JoinHandle},
};

/// Runs `work` on a new thread that has every signal blocked from its first instruction.
pub fn spawn_without_signals(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    let builder = Builder::new().name(name.to_owned());
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is written before it is read. The new thread inherits the mask.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = builder.spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        spawned
    }
}

/// Has the calling thread, when it wakes, displace one that computes on its CPU, and not wait for that one's time slice
/// to end. Linux does so from 6.12 for a thread that asks for shorter slices. It gains no more CPU time by that.
pub fn ask_for_short_slices() {
    const SHORTEST_NS: u64 = 100_000;
    // SAFETY: the struct is all integers, and each call is told its size.
    unsafe {
        let (mut own, size): (libc::sched_attr, _) = (std::mem::zeroed(), size_of::<libc::sched_attr>());
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut own, size, 0) == 0
            && own.sched_policy == libc::SCHED_OTHER as u32
        {
            own.sched_runtime = SHORTEST_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const own, 0);
        }
    }
}
