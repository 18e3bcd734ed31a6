//! [`View`]: a user's bytes in any layout, which the protocols see as one run, and pack or unpack a part at a time.

use std::{
    ffi::c_void,
    ops::Range,
    ptr::{self, NonNull},
    sync::Arc,
};

use corewire_btl::{Result, error, racy};

/// Packs `len` bytes from `offset` of some data into `bytes`, or unpacks them from there.
pub type Packer =
    unsafe extern "C-unwind" fn(data: *mut c_void, offset: usize, bytes: *mut c_void, len: usize);

/// A copy between two layouts of short runs goes through a buffer of this size, which stays in the nearest cache.
const CHUNK: usize = 4 << 10;
/// A run of this length is worth finding its place in the other layout for.
const LONG_RUN: usize = 256;

/// One entry of a vector.
#[derive(Clone, Copy, Debug)]
struct Entry {
    start: *mut u8,
    /// How many bytes this and the earlier ones have.
    end: usize,
}

#[derive(Clone, Debug)]
enum Layout {
    Contiguous,
    Strided { block: usize, stride: isize },
    Vector(Arc<[Entry]>),
    Packed(Packer),
}

/// Where the bytes of a message are, in order. It borrows nothing: whoever uses it answers for the memory.
#[derive(Clone, Debug)]
pub struct View {
    start: *mut u8,
    len: usize,
    layout: Layout,
}

impl From<NonNull<[u8]>> for View {
    #[inline(always)]
    fn from(bytes: NonNull<[u8]>) -> Self {
        Self { start: bytes.as_ptr().cast(), len: bytes.len(), layout: Layout::Contiguous }
    }
}

impl View {
    /// `len` bytes in blocks of `block`, each `stride` after the start of the one before. The last may be short.
    #[inline]
    pub fn strided(start: *mut u8, len: usize, block: usize, stride: isize) -> Result<Self> {
        if block == 0 {
            return Err(error!(Invalid, "`block` is 0: a strided layout needs blocks of at least one byte"));
        }
        let is_dense = len <= block || stride == block as isize;
        let layout = if is_dense { Layout::Contiguous } else { Layout::Strided { block, stride } };
        let last = (len.saturating_sub(1) / block) as isize;
        let reach = last.checked_mul(stride).and_then(|reach| start.addr().checked_add_signed(reach));
        match reach.and_then(|reach| reach.max(start.addr()).checked_add(block.min(len))) {
            Some(_) => Self::new(start, len, layout),
            None => Err(error!(Invalid, "a `stride` of {stride} leads outside the address space")),
        }
    }

    /// The `runs`, one after another. The list is copied.
    pub fn vector(runs: impl IntoIterator<Item = NonNull<[u8]>>) -> Result<Self> {
        let mut len = 0usize;
        let entry = |run: NonNull<[u8]>| {
            len = len.saturating_add(run.len());
            Entry { start: run.as_ptr().cast(), end: len }
        };
        let entries: Arc<[Entry]> = runs.into_iter().filter(|run| !run.is_empty()).map(entry).collect();
        match *entries {
            [] => Self::new(ptr::dangling_mut(), 0, Layout::Contiguous),
            [only] => Self::new(only.start, len, Layout::Contiguous),
            _ => Self::new(ptr::null_mut(), len, Layout::Vector(entries)),
        }
    }

    /// `len` bytes that `packer` moves out of `data`, or into it.
    pub fn packed(data: *mut c_void, len: usize, packer: Packer) -> Result<Self> {
        Self::new(data.cast(), len, Layout::Packed(packer))
    }

    #[inline(always)]
    fn new(start: *mut u8, len: usize, layout: Layout) -> Result<Self> {
        match layout {
            _ if isize::try_from(len).is_err() => Err(error!(Invalid, "{len} is an impossible length")),
            _ if len == 0 => Ok(NonNull::from(&[][..]).into()),
            Layout::Contiguous | Layout::Strided { .. } if start.is_null() => {
                Err(error!(Invalid, "the data is at a null pointer, but its length is {len}"))
            }
            _ => Ok(Self { start, len, layout }),
        }
    }

    /// How many bytes it has.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.len
    }

    /// The bytes, if they are one run in memory.
    #[inline(always)]
    pub fn as_contiguous(&self) -> Option<NonNull<[u8]>> {
        // SAFETY: such a view is never made from a null pointer.
        matches!(self.layout, Layout::Contiguous)
            .then(|| NonNull::slice_from_raw_parts(unsafe { NonNull::new_unchecked(self.start) }, self.len))
    }

    /// Whether moving its bytes runs the user's code, which the helper thread must not.
    #[inline(always)]
    pub fn needs_owner(&self) -> bool {
        matches!(self.layout, Layout::Packed(_))
    }

    /// The same bytes, which others may write meanwhile. They are then always packed, and never lent as a slice.
    pub fn racy(self) -> Self {
        match self.layout {
            Layout::Contiguous if self.len > 0 => {
                Self { layout: Layout::Strided { block: self.len, stride: 0 }, ..self }
            }
            _ => self,
        }
    }

    /// The mean length of its runs of memory, or 0 if it has none.
    pub fn mean_run(&self) -> usize {
        match &self.layout {
            Layout::Contiguous => self.len,
            &Layout::Strided { block, .. } => block,
            Layout::Vector(entries) => self.len / entries.len(),
            Layout::Packed(_) => 0,
        }
    }

    /// The memory from its lowest byte to its highest. It is empty if it [is packed](Self::packed).
    pub fn hull(&self) -> NonNull<[u8]> {
        let ends = match self.layout {
            // A last block that is short may end before the one ahead of it does.
            Layout::Strided { block, .. } => [0..block, (self.len / block - 1) * block..self.len],
            _ => [0..self.len, 0..0],
        };
        let runs = ends.into_iter().flat_map(|range| self.runs(range));
        let hull = runs.reduce(|one, other| {
            let end = |run: NonNull<[u8]>| run.addr().get().saturating_add(run.len());
            let first = one.cast::<u8>().min(other.cast());
            NonNull::slice_from_raw_parts(first, end(one).max(end(other)) - first.addr().get())
        });
        hull.unwrap_or(NonNull::from(&[][..]))
    }

    /// The runs of memory that hold the bytes in `range`, in order. There are none if it [is packed](Self::packed).
    pub fn runs(&self, range: Range<usize>) -> impl Iterator<Item = NonNull<[u8]>> {
        let mut offset = range.start;
        let mut index = match &self.layout {
            Layout::Vector(entries) => entries.partition_point(|entry| entry.end <= offset),
            Layout::Strided { block, .. } => offset / block,
            Layout::Contiguous | Layout::Packed(_) => 0,
        };
        std::iter::from_fn(move || {
            let (start, whole) = match &self.layout {
                _ if offset >= range.end => return None,
                Layout::Packed(_) => return None,
                Layout::Contiguous => (self.start, 0..self.len),
                &Layout::Strided { block, stride } => {
                    (self.start.wrapping_offset(index as isize * stride), index * block..(index + 1) * block)
                }
                Layout::Vector(entries) => {
                    let before = index.checked_sub(1).map_or(0, |before| entries[before].end);
                    (entries[index].start, before..entries[index].end)
                }
            };
            let (start, len) = (start.wrapping_add(offset - whole.start), whole.end.min(range.end) - offset);
            (offset, index) = (offset + len, index + 1);
            Some(NonNull::slice_from_raw_parts(NonNull::new(start)?, len))
        })
    }

    /// Copies its bytes from `offset` on, to fill `to`.
    ///
    /// # Safety
    ///
    /// Those bytes exist and are readable, and `to` is writable. If it [needs the owner](Self::needs_owner), this is that.
    #[inline(always)]
    pub unsafe fn pack(&self, offset: usize, to: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { self.exchange::<true>(offset, to) }
    }

    /// Copies `from` to its bytes from `offset` on.
    ///
    /// # Safety
    ///
    /// As [`pack`](Self::pack), the other way round.
    #[inline(always)]
    pub unsafe fn unpack(&self, offset: usize, from: NonNull<[u8]>) {
        // SAFETY: the caller's promise.
        unsafe { self.exchange::<false>(offset, from) }
    }

    /// Copies all its bytes to those of `to`. A callback is given private memory, and never the other view's.
    ///
    /// # Safety
    ///
    /// The two have one size, and are as [`pack`](Self::pack) and [`unpack`](Self::unpack) need them.
    pub unsafe fn copy_to(&self, to: &Self) {
        let (coarser, finer) = if self.mean_run() >= to.mean_run() { (self, to) } else { (to, self) };
        // SAFETY: the caller's promise, and every part lies within both.
        unsafe {
            if let (&Layout::Strided { block, stride }, &Layout::Strided { block: other, stride: to_stride }) =
                (&self.layout, &to.layout)
                && block == other
                && self.len.is_multiple_of(block)
            {
                let (from, to) = (NonNull::new_unchecked(self.start), NonNull::new_unchecked(to.start));
                racy::copy_blocks((from, stride), (to, to_stride), block, self.len / block);
            } else if coarser.mean_run() >= LONG_RUN.min(self.len) && !finer.needs_owner() {
                let mut offset = 0;
                for run in coarser.runs(0..self.len) {
                    if ptr::eq(coarser, self) {
                        to.unpack(offset, run)
                    } else {
                        self.pack(offset, run)
                    }
                    offset += run.len();
                }
            } else {
                let mut chunk = [0; CHUNK];
                for offset in (0..self.len).step_by(CHUNK) {
                    let part = NonNull::from(&mut chunk[..CHUNK.min(self.len - offset)]);
                    self.pack(offset, part);
                    to.unpack(offset, part);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn exchange<const PACK: bool>(&self, offset: usize, packed: NonNull<[u8]>) {
        debug_assert!(offset + packed.len() <= self.len);
        // SAFETY: the caller's promise.
        unsafe {
            match self.as_contiguous() {
                Some(bytes) => copy::<PACK>(bytes.cast().add(offset), packed.cast(), packed.len()),
                None => self.exchange_scattered::<PACK>(offset, packed),
            }
        }
    }

    #[inline(never)]
    unsafe fn exchange_scattered<const PACK: bool>(&self, offset: usize, packed: NonNull<[u8]>) {
        let (end, mut next) = (offset + packed.len(), packed.cast::<u8>());
        // SAFETY: the caller's promise. The three parts make up the range, and so fill `packed`.
        unsafe {
            let by_runs = |range: Range<usize>, next: &mut NonNull<u8>| {
                for run in self.runs(range) {
                    copy::<PACK>(run.cast(), *next, run.len());
                    *next = next.add(run.len());
                }
            };
            match self.layout {
                _ if packed.is_empty() => {}
                Layout::Packed(packer) => {
                    packer(self.start.cast(), offset, next.as_ptr().cast(), packed.len())
                }
                // Most calls are for all of a view. Each division below costs as much as a dozen blocks.
                Layout::Strided { block, stride } if offset == 0 && end.is_multiple_of(block) => {
                    let (own, dense) = ((NonNull::new_unchecked(self.start), stride), (next, block as isize));
                    let (from, to) = if PACK { (own, dense) } else { (dense, own) };
                    racy::copy_blocks(from, to, block, end / block);
                }
                Layout::Strided { block, stride } if offset.div_ceil(block) < end / block => {
                    let whole = offset.div_ceil(block)..end / block;
                    by_runs(offset..whole.start * block, &mut next);
                    let first =
                        NonNull::new_unchecked(self.start.wrapping_offset(whole.start as isize * stride));
                    let (own, dense) = ((first, stride), (next, block as isize));
                    let (from, to) = if PACK { (own, dense) } else { (dense, own) };
                    racy::copy_blocks(from, to, block, whole.len());
                    next = next.add(whole.len() * block);
                    by_runs(whole.end * block..end, &mut next);
                }
                _ => by_runs(offset..end, &mut next),
            }
        }
    }
}

#[inline(always)]
unsafe fn copy<const PACK: bool>(own: NonNull<u8>, packed: NonNull<u8>, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { if PACK { racy::copy(own, packed, len) } else { racy::copy(packed, own, len) } }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Packs and unpacks every range, and compares with the `places` that the bytes should have in `memory`.
    fn check(memory: NonNull<[u8; 256]>, view: &View, places: &[usize]) {
        assert_eq!(view.size(), places.len());
        let first = view.hull().addr().get() - memory.addr().get();
        assert_eq!(
            (places.iter().min(), places.iter().max()),
            (Some(&first), Some(&(first + view.hull().len() - 1)))
        );
        let numbered = std::array::from_fn(|index| index as u8);
        for range in (0..=places.len()).flat_map(|end| (0..=end).map(move |start| start..end)) {
            let (mut packed, mut expected) = (vec![0; range.len()], [0; 256]);
            places[range.clone()].iter().for_each(|&place| expected[place] = place as u8);
            // SAFETY: the view lies within the memory.
            unsafe {
                memory.write(numbered);
                view.pack(range.start, packed.as_mut_slice().into());
                memory.write([0; 256]);
                view.unpack(range.start, packed.as_slice().into());
                assert_eq!(memory.read(), expected, "{view:?} at {range:?}");
            }
            assert!(packed.iter().map(|&byte| usize::from(byte)).eq(places[range].iter().copied()));
        }
    }

    #[test]
    fn every_part_of_each_layout_has_its_own_bytes_and_no_others() {
        let mut memory = [0; 256];
        let memory = NonNull::from(&mut memory);
        let at = |place: usize| memory.as_ptr().cast::<u8>().wrapping_add(place);
        for (block, gap) in
            [1, 2, 3, 4, 8, 12, 16, 24, 33].into_iter().flat_map(|block| [(block, 0), (block, 5)])
        {
            for (first, stride) in [(1, (block + gap) as isize), (200, -((block + gap) as isize))] {
                let len = 4 * block + block / 2;
                let place = |byte: usize| (first + (byte / block) as isize * stride) as usize + byte % block;
                let view = View::strided(at(first as usize), len, block, stride).unwrap();
                check(memory, &view, &Vec::from_iter((0..len).map(place)));
            }
        }
        let runs = [40..43, 7..7, 1..9, 100..101, 200..230];
        let run = |run: Range<usize>| {
            NonNull::slice_from_raw_parts(NonNull::new(at(run.start)).unwrap(), run.len())
        };
        check(
            memory,
            &View::vector(runs.clone().map(run)).unwrap(),
            &Vec::from_iter(runs.into_iter().flatten()),
        );
    }

    #[test]
    fn a_stride_that_wraps_is_refused() {
        let start = ptr::without_provenance_mut(4096);
        for stride in [-4097, isize::MAX, isize::MIN] {
            assert!(View::strided(start, 32, 8, stride).unwrap_err().to_string().contains("`stride`"));
        }
    }
}
