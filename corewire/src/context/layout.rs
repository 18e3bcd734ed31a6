//! Data that is not one run of bytes. It is packed straight into the transport's memory, a part at a time.

use std::{ffi::c_void, marker::PhantomData, ptr::NonNull, slice};

use corewire_btl::{Result, error};

use crate::{Element, Region, memory::view::View};

/// Data to send: any `AsRef<[u8]>`, as a [`Typed`] buffer is, or one that is [`Strided`], a [`Vector`] or [`Packed`].
pub trait Source: sealed::Source {}

/// Room to receive into: any `AsMut<[u8]>`, or one that is [`Strided`], a [`Vector`] or [`Packed`].
pub trait Sink: sealed::Sink {}

pub(super) mod sealed {
    /// The view is valid for as long as `self` stays where it is, and is left alone.
    pub trait Source {
        fn source(&self) -> super::Result<super::View>;

        /// The same bytes, if they are in a region.
        fn in_region(&self) -> Option<(&super::Region, super::Blocks)> {
            None
        }
    }

    /// As [`Source`].
    pub trait Sink {
        fn sink(&mut self) -> super::Result<super::View>;

        fn in_region(&self) -> Option<(&super::Region, super::Blocks)> {
            None
        }
    }
}

impl<T: sealed::Source + ?Sized> Source for T {}

impl<T: sealed::Sink + ?Sized> Sink for T {}

impl<T: AsRef<[u8]> + ?Sized> sealed::Source for T {
    #[inline(always)]
    fn source(&self) -> Result<View> {
        Ok(NonNull::from(self.as_ref()).into())
    }
}

impl<T: AsMut<[u8]> + ?Sized> sealed::Sink for T {
    #[inline(always)]
    fn sink(&mut self) -> Result<View> {
        Ok(NonNull::from(self.as_mut()).into())
    }
}

/// A buffer of any plain data, such as a `Vec<f64>`, as its bytes. It serves wherever a buffer of bytes does.
#[derive(Clone, Debug)]
pub struct Typed<B, T>(B, PhantomData<fn() -> T>);

impl<B, T> Typed<B, T> {
    /// Wraps `buffer`, and copies nothing.
    pub fn new(buffer: B) -> Self {
        Self(buffer, PhantomData)
    }

    /// The buffer.
    pub fn into_inner(self) -> B {
        self.0
    }
}

impl<B: AsRef<[T]>, T: Element> AsRef<[u8]> for Typed<B, T> {
    fn as_ref(&self) -> &[u8] {
        bytes_of(self.0.as_ref())
    }
}

impl<B: AsMut<[T]>, T: Element> AsMut<[u8]> for Typed<B, T> {
    fn as_mut(&mut self) -> &mut [u8] {
        bytes_of_mut(self.0.as_mut())
    }
}

pub(crate) fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: an element has no padding.
    unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

pub(crate) fn bytes_of_mut<T: Element>(elements: &mut [T]) -> &mut [u8] {
    // SAFETY: an element has no padding, and any bytes are one.
    unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), size_of_val(elements)) }
}

/// Blocks of equal size at equal distances, such as a column of a matrix. All counts are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// Where the first starts.
    pub offset: usize,
    /// The size of each.
    pub block: usize,
    /// From the start of one to the start of the next.
    pub stride: isize,
    /// How many blocks there are.
    pub count: usize,
}

impl Blocks {
    /// Their view, if they lie within `memory`.
    pub(super) fn within(self, memory: NonNull<[u8]>) -> Result<View> {
        let Self { offset, block, stride, count } = self;
        let last = offset as i128 + count.saturating_sub(1) as i128 * stride as i128;
        let fits = |start: i128| start >= 0 && start + block as i128 <= memory.len() as i128;
        if count > 0 && !(fits(offset as i128) && fits(last)) {
            return Err(error!(Invalid, "{self:?} do not lie within a buffer of {} bytes", memory.len()));
        }
        View::strided(
            memory.as_ptr().cast::<u8>().wrapping_add(offset),
            block.saturating_mul(count),
            block,
            stride,
        )
    }
}

/// Some [`Blocks`] of a buffer, or of a [`Region`].
#[derive(Clone, Copy, Debug)]
pub struct Strided<B>(pub B, pub Blocks);

impl<B: AsRef<[u8]>> sealed::Source for Strided<B> {
    fn source(&self) -> Result<View> {
        self.1.within(self.0.as_ref().into())
    }
}

impl<B: AsMut<[u8]>> sealed::Sink for Strided<B> {
    fn sink(&mut self) -> Result<View> {
        self.1.within(self.0.as_mut().into())
    }
}

impl sealed::Source for Strided<Region> {
    fn source(&self) -> Result<View> {
        match self.0.key().is_on_device() {
            true => Err(error!(
                Unsupported,
                "the region is on a device, and only a put or a get can move such memory"
            )),
            false => self.1.within(self.0.slice(..).bytes).map(View::racy),
        }
    }

    fn in_region(&self) -> Option<(&Region, Blocks)> {
        Some((&self.0, self.1))
    }
}

impl sealed::Sink for Strided<Region> {
    fn sink(&mut self) -> Result<View> {
        sealed::Source::source(self)
    }

    fn in_region(&self) -> Option<(&Region, Blocks)> {
        Some((&self.0, self.1))
    }
}

/// Several buffers, one after another.
#[derive(Clone, Debug)]
pub struct Vector<B>(pub Vec<B>);

impl<B: AsRef<[u8]>> sealed::Source for Vector<B> {
    fn source(&self) -> Result<View> {
        View::vector(self.0.iter().map(|buffer| buffer.as_ref().into()))
    }
}

impl<B: AsMut<[u8]>> sealed::Sink for Vector<B> {
    fn sink(&mut self) -> Result<View> {
        View::vector(self.0.iter_mut().map(|buffer| buffer.as_mut().into()))
    }
}

/// Data that packs or unpacks itself. That is the user's code, so it runs only inside their own calls.
///
/// It runs while the context is locked, so a call to that fails, and a panic poisons it. Parts come in order and may end at
/// any byte, but one may be asked for again.
#[derive(Clone, Copy, Debug)]
pub struct Packed<T>(pub T);

/// How [`Packed`] data is sent.
pub trait Pack {
    /// How many bytes it packs to.
    fn size(&self) -> usize;

    /// Fills `bytes` with those from `offset` on.
    fn pack(&self, offset: usize, bytes: &mut [u8]);
}

/// How [`Packed`] data is received.
pub trait Unpack {
    /// How many bytes it can take.
    fn capacity(&self) -> usize;

    /// Takes the `bytes` from `offset` on.
    fn unpack(&mut self, offset: usize, bytes: &[u8]);
}

impl<T: Pack> sealed::Source for Packed<T> {
    fn source(&self) -> Result<View> {
        unsafe extern "C-unwind" fn pack<T: Pack>(
            data: *mut c_void,
            offset: usize,
            to: *mut c_void,
            len: usize,
        ) {
            // SAFETY: the view is valid, and the library lends initialised memory that nothing else uses.
            unsafe { (*data.cast::<T>()).pack(offset, slice::from_raw_parts_mut(to.cast(), len)) }
        }
        View::packed((&raw const self.0).cast_mut().cast(), self.0.size(), pack::<T>)
    }
}

impl<T: Unpack> sealed::Sink for Packed<T> {
    fn sink(&mut self) -> Result<View> {
        unsafe extern "C-unwind" fn unpack<T: Unpack>(
            data: *mut c_void,
            offset: usize,
            from: *mut c_void,
            len: usize,
        ) {
            // SAFETY: the view is valid, and the library lends bytes that nothing changes.
            unsafe { (*data.cast::<T>()).unpack(offset, slice::from_raw_parts(from.cast(), len)) }
        }
        let capacity = self.0.capacity();
        View::packed((&raw mut self.0).cast(), capacity, unpack::<T>)
    }
}
