//! What the [lock](super::lock) needs of the machine. Its model in `tests/lock.rs` has loom's in their place.

use std::{
    sync::atomic::{Ordering::SeqCst, compiler_fence},
    time::Duration,
};
pub use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicBool, AtomicUsize},
    },
    thread::yield_now,
};

use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

/// A thread earns the bias by taking the mutex so many times in a row, which takes far longer than a heavy fence.
pub const STREAK: u32 = 4096;

/// A number that no other live thread has: the address of its control block.
#[inline(always)]
pub fn this_thread() -> usize {
    let pointer: usize;
    // SAFETY: the platform's ABI keeps the thread pointer there. A thread-local would cost a shared library a call.
    unsafe {
        cfg_select! {
            target_arch = "x86_64" => {
                std::arch::asm!("mov {}, fs:0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags))
            }
            target_arch = "aarch64" => {
                std::arch::asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, nomem, pure, preserves_flags))
            }
            _ => pointer = libc::pthread_self() as usize,
        }
    }
    // Its low bits are 0, which leaves the lock room to shift it.
    pointer >> 4
}

/// Is a full fence as far as a [`heavy_fence`] can tell.
#[inline(always)]
pub fn light_fence() {
    compiler_fence(SeqCst);
}

/// Returns whether the system has heavy fences for this process. It registers for them only if that takes no time.
pub fn allow_heavy_fences() -> bool {
    // A directory has two links, and one for each directory in it.
    let is_only_thread = rustix::fs::stat("/proc/self/task").is_ok_and(|threads| threads.st_nlink == 3);
    match is_only_thread {
        true => register_for_heavy_fences(),
        false => membarrier_query().contains_command(MembarrierCommand::PrivateExpedited),
    }
}

/// The first call in a process that has several threads waits for an RCU grace period, which is some 10 ms.
pub fn register_for_heavy_fences() -> bool {
    membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
}

/// Has every running thread of the process pass a full fence. Returns false if there must be no other.
pub fn heavy_fence() -> bool {
    let fence = || membarrier(MembarrierCommand::PrivateExpedited).is_ok();
    let is_allowed = fence() || (register_for_heavy_fences() && fence());
    if !is_allowed {
        // A filter that came after the open has denied it. A store lands within microseconds in any case.
        std::thread::sleep(Duration::from_millis(10));
    }
    is_allowed
}
