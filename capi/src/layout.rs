//! Data that is not one run of bytes.

use std::{ffi::c_void, mem::MaybeUninit, ops::Range};

use corewire::{
    RemoteLayout, Result,
    btl::error,
    raw::{Packer, View},
};

use crate::{arguments, structs};

/// Blocks of `block` bytes, each `stride` after the start of the one before. The first is at the data's pointer, and the
/// last may be short.
pub const CW_LAYOUT_STRIDED: u32 = 1;
/// The `count` `spans`, one after another. The data's pointer is ignored, and its length is their sum.
pub const CW_LAYOUT_VECTOR: u32 = 2;
/// Whatever `pack` or `unpack` makes of it. The data's pointer is only passed on to them.
pub const CW_LAYOUT_PACKED: u32 = 3;

/// One run of bytes. It has the layout of `struct iovec`.
#[repr(C)]
pub struct cw_span {
    /// The first.
    pub start: *mut c_void,
    /// How many there are.
    pub length: usize,
}

/// Says where the bytes are that a call names by a pointer and a length, as an MPI datatype does. A null layout means
/// that they are one run. The library copies the struct and its spans.
///
/// The bytes are packed straight into the transport's memory, a part at a time, and the two sides need not use the same
/// layout. `pack` and `unpack` run only inside this side's own calls, while the context is locked, and must not call it.
/// Parts come in order and may end at any byte, but one may be packed again.
#[repr(C)]
pub struct cw_layout {
    /// `sizeof(cw_layout)`.
    pub size: usize,
    /// One of `CW_LAYOUT_*`. It says which other fields count.
    pub kind: u32,
    /// The bytes in a block.
    pub block: usize,
    /// It may be negative.
    pub stride: isize,
    /// The entries of a vector.
    pub spans: *const cw_span,
    /// How many there are.
    pub count: usize,
    /// Fills `bytes` with the `length` bytes from `offset` on. Only data that is sent needs it.
    pub pack:
        Option<unsafe extern "C" fn(data: *mut c_void, offset: usize, bytes: *mut c_void, length: usize)>,
    /// Takes the `length` `bytes` from `offset` on. Only data that is received needs it.
    pub unpack:
        Option<unsafe extern "C" fn(data: *mut c_void, offset: usize, bytes: *const c_void, length: usize)>,
}

/// Whether a call reads the user's data, or writes it.
#[derive(Clone, Copy)]
pub(crate) enum Use {
    Source,
    Sink,
}

/// The view of the `length` bytes at `data`, which the caller knows by `name`.
///
/// # Safety
///
/// The header's contract.
#[inline(always)]
pub(crate) unsafe fn view(
    (data, length, name): (*const c_void, usize, &str),
    layout: *const cw_layout,
    usage: Use,
) -> Result<View> {
    match layout.is_null() {
        true => arguments::range(data, length, name).map(View::from),
        // SAFETY: the caller's promise.
        false => unsafe { described(data.cast_mut(), length, layout, usage) }
            .map_err(|error| error.within(format_args!("the layout of `{name}` is wrong"))),
    }
}

#[inline(never)]
unsafe fn described(data: *mut c_void, length: usize, layout: *const cw_layout, usage: Use) -> Result<View> {
    let mut spare = MaybeUninit::uninit();
    // SAFETY: the caller's promise. A C function may be called as one that could unwind, and a pointer's constness is no
    // part of the calling convention.
    unsafe {
        let layout = structs::input(layout, &mut spare, "layout")?.assume_init_ref();
        match layout.kind {
            CW_LAYOUT_STRIDED => View::strided(data.cast(), length, layout.block, layout.stride),
            CW_LAYOUT_VECTOR => {
                let spans = arguments::array(layout.spans, layout.count, "spans")?.iter();
                let runs = spans.map(|span| arguments::range(span.start, span.length, "start"));
                runs.clone().try_for_each(|run| run.map(drop))?;
                let view = View::vector(runs.flatten())?;
                match view.size() {
                    sum if sum == length => Ok(view),
                    sum => Err(error!(Invalid, "its `spans` have {sum} bytes, but the length is {length}")),
                }
            }
            CW_LAYOUT_PACKED => {
                let (packer, name) = match usage {
                    Use::Source => (layout.pack.map(|pack| pack as *const ()), "pack"),
                    Use::Sink => (layout.unpack.map(|unpack| unpack as *const ()), "unpack"),
                };
                let packer = packer.ok_or_else(|| error!(Invalid, "`{name}` is a null pointer"))?;
                View::packed(data, length, std::mem::transmute::<*const (), Packer>(packer))
            }
            kind => Err(unknown(kind)),
        }
    }
}

/// The layout of the remote side of a put or a get. A vector's addresses go to `ranges`.
///
/// # Safety
///
/// The header's contract.
pub(crate) unsafe fn remote(
    layout: *const cw_layout,
    ranges: &mut Vec<Range<usize>>,
) -> Result<RemoteLayout<'_>> {
    if layout.is_null() {
        return Ok(RemoteLayout::Contiguous);
    }
    let mut spare = MaybeUninit::uninit();
    // SAFETY: the caller's promise.
    let layout = unsafe { structs::input(layout, &mut spare, "layout")?.assume_init_ref() };
    match layout.kind {
        CW_LAYOUT_STRIDED => Ok(RemoteLayout::Strided { block: layout.block, stride: layout.stride }),
        CW_LAYOUT_VECTOR => {
            // SAFETY: as above.
            let spans = unsafe { arguments::array(layout.spans, layout.count, "spans") }?;
            for &cw_span { start, length } in spans {
                let end = start.addr().checked_add(length);
                ranges.push(
                    start.addr()
                        ..end.ok_or_else(|| error!(Invalid, "a span has the impossible length {length}"))?,
                );
            }
            Ok(RemoteLayout::Vector(ranges))
        }
        CW_LAYOUT_PACKED => {
            Err(error!(Invalid, "`kind` is CW_LAYOUT_PACKED, but no callback runs at a target"))
        }
        kind => Err(unknown(kind)),
    }
}

fn unknown(kind: u32) -> corewire::Error {
    error!(Invalid, "`kind` is {kind}, which is no CW_LAYOUT_*")
}
