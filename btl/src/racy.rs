//! Access to memory that other threads, other processes or a NIC may be reading and writing, such as a region's.
//!
//! A plain copy would be a data race there, and so would a 32-bit atomic that meets a 64-bit one. The CPU defines
//! both, so they are done in assembly, about which the compiler assumes nothing. Each block does what a series of
//! relaxed loads and compare-and-swaps on the aligned 64-bit words around its bytes could do. A copy that is raced
//! yields torn bytes, and never undefined behaviour.

use std::{
    ptr::NonNull,
    sync::atomic::{AtomicU64, Ordering::Acquire, fence},
};

pub(crate) use self::machine::update_u32;

/// Copies `len` bytes, as fast as the C library does. The two ranges may overlap. It orders nothing.
///
/// # Safety
///
/// Both ranges are valid. Whatever else in this process uses them meanwhile is atomic, or comes through here.
#[inline(always)]
pub unsafe fn copy(from: NonNull<u8>, to: NonNull<u8>, len: usize) {
    // SAFETY: the caller's promise. A single word is by far the commonest size, and is spared a call.
    unsafe { if len == 8 { machine::copy_8(from, to) } else { machine::copy(from, to, len) } }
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
            1 => pairs.for_each(|(from, to)| machine::copy_1(from, to)),
            2 => pairs.for_each(|(from, to)| machine::copy_2(from, to)),
            4 => pairs.for_each(|(from, to)| machine::copy_4(from, to)),
            8 => pairs.for_each(|(from, to)| machine::copy_8(from, to)),
            16 => pairs.for_each(|(from, to)| {
                machine::copy_8(from, to);
                machine::copy_8(from.add(8), to.add(8));
            }),
            _ => pairs.for_each(|(from, to)| machine::copy(from, to, block)),
        }
    }
}

/// Loads a word of `width` bytes, which is 4 or 8, in one piece and with acquire ordering.
///
/// # Safety
///
/// It is valid and aligned. Whatever else in this process uses it meanwhile is atomic, or comes through here.
#[inline(always)]
pub unsafe fn load(word: NonNull<u8>, width: usize) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        if width == 8 {
            return AtomicU64::from_ptr(word.as_ptr().cast()).load(Acquire);
        }
        let value = machine::load_u32(word.cast());
        fence(Acquire);
        value.into()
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

    /// Declares a function that copies one value by a load and a store: those of x86-64, and then those of AArch64.
    macro_rules! moves {
        ($($name:ident: $load:literal, $store:literal, $arm_load:literal, $arm_store:literal;)*) => {$(
            #[inline(always)]
            pub unsafe fn $name(from: NonNull<u8>, to: NonNull<u8>) {
                // SAFETY: both are valid for the value's size, and neither instruction needs alignment.
                unsafe {
                    cfg_select! {
                        target_arch = "x86_64" => asm!(
                            $load, $store,
                            from = in(reg) from.as_ptr(), to = in(reg) to.as_ptr(), value = out(reg) _,
                            options(nostack, preserves_flags),
                        ),
                        _ => asm!(
                            $arm_load, $arm_store,
                            from = in(reg) from.as_ptr(), to = in(reg) to.as_ptr(), value = out(reg) _,
                            options(nostack, preserves_flags),
                        ),
                    }
                }
            }
        )*};
    }

    moves! {
        copy_1: "movzx {value:e}, byte ptr [{from}]", "mov [{to}], {value:l}",
            "ldrb {value:w}, [{from}]", "strb {value:w}, [{to}]";
        copy_2: "movzx {value:e}, word ptr [{from}]", "mov [{to}], {value:x}",
            "ldrh {value:w}, [{from}]", "strh {value:w}, [{to}]";
        copy_4: "mov {value:e}, [{from}]", "mov [{to}], {value:e}",
            "ldr {value:w}, [{from}]", "str {value:w}, [{to}]";
        copy_8: "mov {value}, [{from}]", "mov [{to}], {value}",
            "ldr {value}, [{from}]", "str {value}, [{to}]";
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

    /// Loads the aligned `word`. It orders nothing.
    #[inline(always)]
    pub unsafe fn load_u32(word: NonNull<u32>) -> u32 {
        let value;
        // SAFETY: the word is valid and aligned.
        unsafe {
            cfg_select! {
                target_arch = "x86_64" => asm!(
                    "mov {:e}, [{}]", out(reg) value, in(reg) word.as_ptr(), options(nostack, preserves_flags),
                ),
                _ => asm!(
                    "ldr {:w}, [{}]", out(reg) value, in(reg) word.as_ptr(), options(nostack, preserves_flags),
                ),
            }
        }
        value
    }

    /// Replaces the aligned `word` by what `change` makes of it, sequentially consistent. Returns the old value.
    #[inline(always)]
    pub unsafe fn update_u32(word: NonNull<u32>, change: impl Fn(u32) -> u32) -> u32 {
        // SAFETY: the word is valid and aligned.
        let mut expected = unsafe { load_u32(word) };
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

    macro_rules! moves {
        ($($name:ident: $len:literal,)*) => {$(
            pub unsafe fn $name(from: NonNull<u8>, to: NonNull<u8>) {
                // SAFETY: both are valid for so many bytes.
                unsafe { copy(from, to, $len) }
            }
        )*};
    }

    moves! { copy_1: 1, copy_2: 2, copy_4: 4, copy_8: 8, }

    pub unsafe fn load_u32(word: NonNull<u32>) -> u32 {
        // SAFETY: the word is valid and aligned.
        unsafe { AtomicU32::from_ptr(word.as_ptr()) }.load(Relaxed)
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
