//! Counts locks and system calls, by having each one trap. It is for x86-64, and a process with one thread.

use std::{
    arch::asm,
    hint::black_box,
    mem, ptr,
    sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed, Ordering::SeqCst, compiler_fence},
};

use libc::{REG_RIP, c_int, siginfo_t, ucontext_t};

const TRAP_FLAG: u64 = 1 << 8;
const PR_SET_SYSCALL_USER_DISPATCH: c_int = 59;
const SYSCALL_LEN: i64 = 2;

static COUNT: AtomicU64 = AtomicU64::new(0);
/// While this is 1, the kernel answers a system call with `SIGSYS`.
static DIVERTING: AtomicU8 = AtomicU8::new(0);

/// Installs the handlers that the counts need.
pub fn prepare() {
    type Handler = extern "C" fn(c_int, *mut siginfo_t, &mut ucontext_t);
    for (signal, handler) in [(libc::SIGTRAP, on_step as Handler), (libc::SIGSYS, on_system_call)] {
        // SAFETY: zeros are a valid `sigaction`, and the handlers take no lock.
        let installed = unsafe {
            let action = libc::sigaction {
                sa_sigaction: handler as usize,
                sa_flags: libc::SA_SIGINFO,
                ..mem::zeroed()
            };
            libc::sigaction(signal, &raw const action, ptr::null_mut())
        };
        assert_eq!(installed, 0);
    }
    // SAFETY: the kernel only reads the static.
    let diverted =
        unsafe { libc::prctl(PR_SET_SYSCALL_USER_DISPATCH, 1usize, 0usize, 0usize, DIVERTING.as_ptr()) };
    assert_eq!(diverted, 0, "counting system calls needs Linux 5.11");
}

/// Runs `work` one instruction at a time, and counts those that have a `lock` prefix or are an `xchg` with
/// memory. Every lock, and every atomic read-modify-write, has one.
pub fn locks(work: &mut dyn FnMut()) -> u64 {
    flip_trap_flag();
    black_box(work)();
    flip_trap_flag();
    COUNT.swap(0, Relaxed)
}

/// Returns 1 if `work` makes any system call, and otherwise 0.
pub fn system_calls(work: &mut dyn FnMut()) -> u64 {
    DIVERTING.store(1, Relaxed);
    compiler_fence(SeqCst);
    black_box(work)();
    compiler_fence(SeqCst);
    DIVERTING.store(0, Relaxed);
    COUNT.swap(0, Relaxed)
}

#[inline(always)]
fn flip_trap_flag() {
    // SAFETY: the stack ends as it began, and the traps have a handler. None comes before the instruction
    // that follows the `popfq`, so that one is a `nop`.
    unsafe { asm!("pushfq", "xor qword ptr [rsp], {}", "popfq", "nop", const TRAP_FLAG) };
}

extern "C" fn on_step(_: c_int, _: *mut siginfo_t, context: &mut ucontext_t) {
    let next = context.uc_mcontext.gregs[REG_RIP as usize] as usize;
    // SAFETY: the CPU is about to run these bytes, and none is read past the instruction's end.
    let mut bytes = (next..).map(|address| unsafe { ptr::with_exposed_provenance::<u8>(address).read() });
    // Passes over REX, and the prefixes for size, segment and repetition.
    let locks =
        match bytes.find(|byte| !matches!(byte, 0x40..=0x4f | 0x64..=0x67 | 0x2e | 0x3e | 0xf2 | 0xf3)) {
            Some(0x86 | 0x87) => bytes.next() < Some(0xc0),
            opcode => opcode == Some(0xf0),
        };
    COUNT.fetch_add(locks.into(), Relaxed);
}

/// Counts the call, and has it made again, undiverted.
extern "C" fn on_system_call(_: c_int, _: *mut siginfo_t, context: &mut ucontext_t) {
    DIVERTING.store(0, Relaxed);
    COUNT.fetch_add(1, Relaxed);
    context.uc_mcontext.gregs[REG_RIP as usize] -= SYSCALL_LEN;
}
