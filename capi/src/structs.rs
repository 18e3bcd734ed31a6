//! The caller's structs, which start with their size and so may come from an earlier or a later header.
//!
//! A struct grows only at its end, has no padding there, and a new field that is 0 asks for the old behaviour.
//! The functions are unsafe alike: a pointer that is aligned and not null must be valid for the size it states.

use std::{
    mem::{MaybeUninit, offset_of},
    ptr::NonNull,
    slice,
};

use corewire::{Result, btl::error};

use crate::{
    arguments, cw_atomic_request, cw_collective, cw_completion, cw_destination, cw_device, cw_layout,
    cw_match, cw_receipt, cw_region, cw_remote, cw_reservation, cw_transfer,
};

/// No struct of any later version will be larger.
const LARGEST: usize = 4096;
const SIZE_FIELD: usize = size_of::<usize>();

/// A `repr(C)` struct whose first field is its size, and whose other fields may all be 0.
pub trait Growing: Sized {
    /// Its size in the first header that had it.
    const FIRST: usize;
    /// While this is false, the code for shorter structs is compiled out of the hot paths.
    const HAS_GROWN: bool = Self::FIRST < size_of::<Self>();
}

macro_rules! first_ended_with {
    ($($name:ident.$field:ident: $type:ty,)*) => {$(
        impl Growing for $name {
            const FIRST: usize = offset_of!($name, $field) + size_of::<$type>();
        }
    )*};
}

// These stay as they are when a struct grows.
first_ended_with! {
    cw_atomic_request.result: usize,
    cw_collective.argument: usize,
    cw_completion.state: [usize; 6],
    cw_destination.counter: u64,
    cw_device.offset: u64,
    cw_layout.unpack: usize,
    cw_match.claim: u64,
    cw_receipt.length: usize,
    cw_region.key: [u8; 128],
    cw_remote.pointer: usize,
    cw_reservation.scratch: usize,
    cw_transfer.local_region: u64,
}

/// A struct that the caller has filled. A shorter one is copied to `spare`, with 0 in the fields that it lacks.
#[inline(always)]
pub unsafe fn input<'a, T: Growing>(
    input: *const T,
    spare: &'a mut MaybeUninit<T>,
    name: &str,
) -> Result<&'a MaybeUninit<T>> {
    // SAFETY: the module's rule, and `spare` is longer than what is copied to it.
    unsafe {
        let (input, size) = check(input, name)?;
        if T::HAS_GROWN && size < size_of::<T>() {
            *spare = MaybeUninit::zeroed();
            spare.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(input.as_ptr().cast(), size);
            return Ok(spare);
        }
        Ok(input.cast().as_ref())
    }
}

/// A struct that the library is to fill.
pub struct Output<T> {
    place: NonNull<T>,
    size: usize,
}

#[inline(always)]
pub unsafe fn output<T: Growing>(output: *mut T, name: &str) -> Result<Output<T>> {
    // SAFETY: the module's rule.
    unsafe { check(output, name) }.map(|(place, size)| Output { place, size })
}

impl<T: Growing> Output<T> {
    /// Sets the fields that the caller's struct has, other than its size.
    #[inline(always)]
    pub fn fill(self, value: T) {
        let end = if T::HAS_GROWN { self.size.min(size_of::<T>()) } else { size_of::<T>() };
        // SAFETY: the promise to `output`, and neither struct is shorter than `end`.
        unsafe {
            let fields = (&raw const value).cast::<u8>().add(SIZE_FIELD);
            self.place
                .as_ptr()
                .cast::<u8>()
                .add(SIZE_FIELD)
                .copy_from_nonoverlapping(fields, end - SIZE_FIELD);
        }
    }
}

#[inline(always)]
unsafe fn check<T: Growing>(given: *const T, name: &str) -> Result<(NonNull<T>, usize)> {
    let given = arguments::pointer(given, name)?;
    // SAFETY: the module's rule.
    let size = unsafe { given.cast::<usize>().read() };
    let earlier = T::HAS_GROWN && (T::FIRST..size_of::<T>()).contains(&size) && size % align_of::<T>() == 0;
    if size != size_of::<T>() && !earlier {
        // SAFETY: the module's rule.
        unsafe { check_later(given.cast(), size_of::<T>(), name) }?;
    }
    Ok((given, size))
}

/// A struct from a later header passes if its new fields are 0.
#[cold]
unsafe fn check_later(given: NonNull<u8>, known: usize, name: &str) -> Result<()> {
    // SAFETY: the module's rule.
    let size = unsafe { given.cast::<usize>().read() };
    // SAFETY: the struct is `size` bytes long.
    let unknown = || unsafe { slice::from_raw_parts(given.add(known).as_ptr(), size - known) };
    if size < known || size > LARGEST {
        Err(error!(Invalid, "`{name}->size` is {size}: set it to the struct's size, which is {known}"))
    } else if unknown().iter().any(|&byte| byte != 0) {
        Err(error!(
            Invalid,
            "`{name}->size` is {size}, and it sets fields that this version, with {known} bytes, lacks"
        ))
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A size and one field at first, and two more fields since.
    type Grown = [usize; 4];
    const WORD: usize = size_of::<usize>();

    impl Growing for Grown {
        const FIRST: usize = 2 * WORD;
    }

    fn read(given: Grown) -> Result<Grown> {
        // SAFETY: no test states a size above the array's.
        unsafe { Ok(input(&given, &mut MaybeUninit::new([9; 4]), "grown")?.assume_init()) }
    }

    #[test]
    fn the_fields_that_an_earlier_struct_lacks_are_read_as_0() {
        assert_eq!(read([2 * WORD, 1, 2, 3]).unwrap(), [2 * WORD, 1, 0, 0]);
        assert_eq!(read([3 * WORD, 1, 2, 3]).unwrap(), [3 * WORD, 1, 2, 0]);
        assert_eq!(read([4 * WORD, 1, 2, 3]).unwrap(), [4 * WORD, 1, 2, 3]);
    }

    #[test]
    fn only_the_fields_that_a_struct_has_are_filled() {
        for (words, fields) in [(2, [1, 0, 0, 0]), (3, [1, 2, 0, 0]), (4, [1, 2, 3, 0]), (5, [1, 2, 3, 0])] {
            let mut given = [words * WORD, 0, 0, 0, 0];
            // SAFETY: the array is as long as it says, or longer.
            unsafe { output(given.as_mut_ptr().cast::<Grown>(), "grown") }.unwrap().fill([9, 1, 2, 3]);
            assert_eq!((given[0], &given[1..]), (words * WORD, &fields[..]));
        }
    }

    #[test]
    fn a_size_that_no_version_had_is_refused() {
        for size in [0, WORD, 2 * WORD + 1, 4 * WORD - 1] {
            let refusal = read([size, 0, 0, 0]).unwrap_err().to_string();
            assert!(refusal.contains(&format!("`grown->size` is {size}:")), "{refusal}");
        }
    }
}
