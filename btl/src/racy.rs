//! Access to memory that other threads, other processes or a NIC may be reading and writing, such as a region's.
//!
//! A plain copy would be a data race there, and so would a 32-bit atomic that meets a 64-bit one. The CPU defines
//! both, so they are done in assembly, about which the compiler assumes nothing. Each block does what a series of
//! relaxed loads and compare-and-swaps on the aligned 64-bit words around its bytes could do. A copy that is raced
//! yields torn bytes, and never undefined behaviour.

use std::ptr::NonNull;

pub(crate) use self::machine::update_u32;

/// Copies `len` bytes, as fast as the C library does. The two ranges may overlap. It orders nothing.
///
/// # Safety
///
/// Both ranges are valid. Whatever else in this process uses them meanwhile is atomic, or comes through here.
#[inline(always)]
pub unsafe fn copy(from: NonNull<u8>, to: NonNull<u8>, len: usize) {
    // SAFETY: the caller's promise. A single word is by far the commonest size, and is spared a call.
    unsafe { if len == 8 { machine::copy_word(from, to) } else { machine::copy(from, to, len) } }
}

/// Copies `count` blocks of `block` bytes. Each side gives its first block, and the distance to the next.
///
/// # Safety
///
/// As [`copy`], for each block.
pub unsafe fn copy_blocks(from: (NonNull<u8>, isize), to: (NonNull<u8>, isize), block: usize, count: usize) {
    let at = |(first, stride): (NonNull<u8>, isize), index: usize| {
        // SAFETY: the caller's promise.
        unsafe { first.offset(stride * index as isize) }
    };
    let pairs = (0..count).map(|index| (at(from, index), at(to, index)));
    // SAFETY: as above.
    unsafe {
        match block {
            4 => pairs.for_each(|(from, to)| machine::copy_half_word(from, to)),
            8 => pairs.for_each(|(from, to)| machine::copy_word(from, to)),
            16 | 24 | 32 => pairs.for_each(|(from, to)| {
                (0..block).step_by(8).for_each(|word| machine::copy_word(from.add(word), to.add(word)))
            }),
            _ => pairs.for_each(|(from, to)| machine::copy(from, to, block)),
        }
    }
}

/// Adds to the aligned `word`, sequentially consistent. Returns the old value.
#[inline(always)]
pub(crate) unsafe fn add_u32(word: NonNull<u32>, operand: u32) -> u32 {
    cfg_select! {
        target_arch = "x86_64" => {
            let old;
            // SAFETY: the word is valid and aligned.
            unsafe {
                std::arch::asm!(
                    "lock xadd [{}], {:e}", in(reg) word.as_ptr(), inout(reg) operand => old, options(nostack),
                );
            }
            old
        }
        _ => {
            // SAFETY: the word is valid and aligned.
            unsafe { update_u32(word, |old| old.wrapping_add(operand)) }
        }
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod machine {
    use std::{arch::asm, ptr::NonNull};

    #[inline(always)]
    pub unsafe fn copy_word(from: NonNull<u8>, to: NonNull<u8>) {
        // SAFETY: both are valid for 8 bytes, and neither instruction needs alignment.
        unsafe {
            cfg_select! {
                target_arch = "x86_64" => asm!(
                    "mov {word}, [{from}]", "mov [{to}], {word}",
                    from = in(reg) from.as_ptr(), to = in(reg) to.as_ptr(), word = out(reg) _,
                    options(nostack, preserves_flags),
                ),
                _ => asm!(
                    "ldr {word}, [{from}]", "str {word}, [{to}]",
                    from = in(reg) from.as_ptr(), to = in(reg) to.as_ptr(), word = out(reg) _,
                    options(nostack, preserves_flags),
                ),
            }
        }
    }

    #[inline(always)]
    pub unsafe fn copy_half_word(from: NonNull<u8>, to: NonNull<u8>) {
        // SAFETY: both are valid for 4 bytes, and neither instruction needs alignment.
        unsafe {
            cfg_select! {
                target_arch = "x86_64" => asm!(
                    "mov {word:e}, [{from}]", "mov [{to}], {word:e}",
                    from = in(reg) from.as_ptr(), to = in(reg) to.as_ptr(), word = out(reg) _,
                    options(nostack, preserves_flags),
                ),
                _ => asm!(
                    "ldr {word:w}, [{from}]", "str {word:w}, [{to}]",
                    from = in(reg) from.as_ptr(), to = in(reg) to.as_ptr(), word = out(reg) _,
                    options(nostack, preserves_flags),
                ),
            }
        }
    }

    /// The C library's routine is loads and stores within the two ranges, tuned for each CPU. The compiler knows it
    /// by name, and would take a direct call for a plain copy.
    #[inline(always)]
    pub unsafe fn copy(from: NonNull<u8>, to: NonNull<u8>, len: usize) {
        let (routine, from, to) = (libc::memmove as *const (), from.as_ptr(), to.as_ptr());
        // SAFETY: both are valid for `len` bytes, and this is a call by the C convention.
        unsafe {
            cfg_select! {
                target_arch = "x86_64" => asm!(
                    "call {}", in(reg) routine, in("rdi") to, in("rsi") from, in("rdx") len, clobber_abi("C"),
                ),
                _ => asm!(
                    "blr {}", in(reg) routine, in("x0") to, in("x1") from, in("x2") len, clobber_abi("C"),
                ),
            }
        }
    }

    /// Replaces the aligned `word` by what `change` makes of it, sequentially consistent. Returns the old value.
    #[inline(always)]
    pub unsafe fn update_u32(word: NonNull<u32>, change: impl Fn(u32) -> u32) -> u32 {
        let mut expected: u32;
        // SAFETY: the word is valid and aligned.
        unsafe {
            cfg_select! {
                target_arch = "x86_64" => asm!(
                    "mov {:e}, [{}]", out(reg) expected, in(reg) word.as_ptr(), options(nostack, preserves_flags),
                ),
                _ => asm!(
                    "ldr {:w}, [{}]", out(reg) expected, in(reg) word.as_ptr(), options(nostack, preserves_flags),
                ),
            }
        }
        loop {
            let new = change(expected);
            let found: u32;
            // SAFETY: as above.
            unsafe {
                cfg_select! {
                    target_arch = "x86_64" => asm!(
                        "lock cmpxchg [{word}], {new:e}",
                        word = in(reg) word.as_ptr(), new = in(reg) new, inout("eax") expected => found,
                        options(nostack),
                    ),
                    _ => asm!(
                        "2: ldaxr {found:w}, [{word}]",
                        "cmp {found:w}, {expected:w}",
                        "b.ne 3f",
                        "stlxr {failed:w}, {new:w}, [{word}]",
                        "cbnz {failed:w}, 2b",
                        "3:",
                        word = in(reg) word.as_ptr(), new = in(reg) new, expected = in(reg) expected,
                        found = out(reg) found, failed = out(reg) _,
                        options(nostack),
                    ),
                }
            }
            if std::mem::replace(&mut expected, found) == found {
                return found;
            }
        }
    }
}

/// Other CPUs get Rust's own atomics, a byte at a time.
#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod machine {
    use std::{
        ptr::NonNull,
        sync::atomic::{
            AtomicU8, AtomicU32,
            Ordering::{Relaxed, SeqCst},
        },
    };

    pub unsafe fn copy_word(from: NonNull<u8>, to: NonNull<u8>) {
        // SAFETY: both are valid for 8 bytes.
        unsafe { copy(from, to, 8) }
    }

    pub unsafe fn copy_half_word(from: NonNull<u8>, to: NonNull<u8>) {
        // SAFETY: both are valid for 4 bytes.
        unsafe { copy(from, to, 4) }
    }

    pub unsafe fn copy(from: NonNull<u8>, to: NonNull<u8>, len: usize) {
        // SAFETY: both are valid for `len` bytes.
        let byte = |start: NonNull<u8>, at| unsafe { AtomicU8::from_ptr(start.add(at).as_ptr()) };
        let step = |at| byte(to, at).store(byte(from, at).load(Relaxed), Relaxed);
        if to < from { (0..len).for_each(step) } else { (0..len).rev().for_each(step) }
    }

    pub unsafe fn update_u32(word: NonNull<u32>, change: impl Fn(u32) -> u32) -> u32 {
        // SAFETY: the word is valid and aligned.
        unsafe { AtomicU32::from_ptr(word.as_ptr()) }.update(SeqCst, SeqCst, change)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_and_overlap_moves_its_bytes_and_no_others() {
        for len in (0..=70).chain([4095, 4097]) {
            for (from, to) in [(0, 3), (3, 0), (1, 4200), (4203, 2)] {
                let mut bytes: Vec<u8> = (0..8400).map(|at| (at % 251) as u8).collect();
                let mut expected = bytes.clone();
                expected.copy_within(from..from + len, to);
                let start = NonNull::from(&mut bytes[..]).cast::<u8>();
                // SAFETY: both ranges are within the vector.
                unsafe { copy(start.add(from), start.add(to), len) };
                assert!(bytes == expected, "{len} bytes from {from} to {to}");
            }
        }
    }
}
