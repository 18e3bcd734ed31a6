//! Tells valgrind of memory that a peer or a NIC may write to. It sees only this process's own stores, and would
//! report each use of such data as uninitialised.

use std::ptr::NonNull;

/// Has valgrind take `bytes` for initialised. Outside valgrind, this is five instructions that do nothing.
#[inline(always)]
pub fn written_from_outside(bytes: NonNull<[u8]>) {
    #[cfg(target_arch = "x86_64")]
    {
        const MAKE_MEM_DEFINED_IF_ADDRESSABLE: usize = 0x4d43_000b;
        let request = [MAKE_MEM_DEFINED_IF_ADDRESSABLE, bytes.addr().get(), bytes.len(), 0, 0, 0];
        // SAFETY: the rotations add up to two whole turns. Valgrind knows them as a request, and answers in `rdx`.
        unsafe {
            std::arch::asm!(
                "rol rdi, 3", "rol rdi, 13", "rol rdi, 61", "rol rdi, 51", "xchg rbx, rbx",
                in("rax") &request, inout("rdx") 0usize => _, inout("rdi") 0usize => _, options(nostack),
            );
        }
    }
    let _ = bytes;
}
