//! [`Request`]: one member's arguments to a collective, and the checks on them.

use std::{ptr::NonNull, slice};

use corewire_btl::{Result, error};

use super::reducer::Reducer;
use crate::memory::regions::Regions;

/// The collectives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "`Collective` describes them")]
pub enum Kind {
    Barrier,
    Broadcast,
    Reduce,
    Allreduce,
    ReduceScatter,
    Gather,
    Scatter,
    Allgather,
    Alltoall,
}

impl Kind {
    /// Whether it needs a reducer.
    pub fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }

    pub(super) fn has_root(self) -> bool {
        matches!(self, Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter)
    }
}

/// Where one member's part lies in a buffer, in elements.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Extent {
    /// Of its first element.
    pub offset: usize,
    /// How many it has.
    pub len: usize,
}

/// One of a request's two buffers.
#[derive(Clone, Copy, Debug)]
pub struct Side<'a> {
    /// Its memory, which may be longer than the collective needs.
    pub bytes: NonNull<[u8]>,
    /// Where each member's part is, if it has a part for each, and they vary.
    pub extents: &'a [Extent],
}

/// One member's arguments.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// What to do.
    pub kind: Kind,
    /// Whether the members' parts lie where the extents say.
    pub is_varying: bool,
    /// The member that has all the data, or is to have it.
    pub root: usize,
    /// The bytes in this member's part.
    pub len: usize,
    /// The bytes in an element of an extent.
    pub unit: usize,
    /// `None` means in place: this member's data is in the output.
    pub input: Option<Side<'a>>,
    /// Where the result goes.
    pub output: Side<'a>,
    /// How a reduction combines.
    pub reducer: Option<Reducer>,
}

/// What a collective needs of a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Need {
    Nothing,
    /// This member's part.
    One,
    /// A part for each member.
    All,
}

/// Some bytes of the user's, or of the scratch memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: *mut u8,
    pub len: usize,
}

impl Span {
    #[inline(always)]
    pub fn part(self, offset: usize, len: usize) -> Self {
        Self { start: self.start.wrapping_add(offset), len }
    }

    /// # Safety
    ///
    /// Its bytes, if it has any, have been written, and stay as they are meanwhile.
    #[inline(always)]
    pub unsafe fn as_slice<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe {
            slice::from_raw_parts(NonNull::new(self.start).unwrap_or(NonNull::dangling()).as_ptr(), self.len)
        }
    }

    #[inline(always)]
    pub fn overlaps(self, other: Self) -> bool {
        let reaches = |one: Self, other: Self| {
            other.len > 0 && other.start.addr().wrapping_sub(one.start.addr()) < one.len
        };
        reaches(self, other) || reaches(other, self)
    }
}

impl<'a> Side<'a> {
    /// One that has no extents.
    #[inline]
    pub fn new(bytes: NonNull<[u8]>) -> Self {
        Self { bytes, extents: &[] }
    }

    /// Its first `len` bytes.
    #[inline(always)]
    pub(super) fn first(&self, len: usize) -> Span {
        Span { start: self.bytes.as_ptr().cast(), len }
    }
}

/// A request that waits for its turn, with a copy of its extents.
pub(super) struct Kept {
    request: Request<'static>,
    extents: [Box<[Extent]>; 2],
}

impl Kept {
    pub fn new(request: &Request<'_>) -> Self {
        let extents =
            [request.input.map_or(&[][..], |input| input.extents).into(), request.output.extents.into()];
        let input = request.input.map(|input| Side::new(input.bytes));
        Self { request: Request { input, output: Side::new(request.output.bytes), ..*request }, extents }
    }

    pub fn request(&self) -> Request<'_> {
        let Self { request, extents: [input_extents, extents] } = self;
        let input = request.input.map(|input| Side { extents: input_extents, ..input });
        Request { input, output: Side { extents, ..request.output }, ..*request }
    }
}

/// One member's arguments, in the form that an interface takes them. Those that repeat an earlier collective's are never decoded.
pub trait Arguments {
    /// `None` if a [`Signature`] cannot hold them all.
    fn signature(&self) -> Option<Signature>;

    /// Decodes them for the member `own` of a group of that `size`.
    fn request(&self, own: usize, size: usize) -> Result<Request<'_>>;
}

/// All that the checks and the plan of a request follow from.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    words: [u64; 8],
    /// Whether they are a [`Request`]'s, and not another interface's own.
    is_decoded: bool,
}

impl Signature {
    /// That of arguments which are these `words`, for an interface that has one form of its own.
    #[inline(always)]
    pub fn new(words: [u64; 8]) -> Self {
        Self { words, is_decoded: false }
    }

    /// It compares word by word, so that a fresh one stays in registers.
    #[inline(always)]
    pub(super) fn is(&self, other: Self) -> bool {
        let ([a, b, c, d, e, f, g, h], own) = (other.words, &self.words);
        own[0] == a
            && own[1] == b
            && own[2] == c
            && own[3] == d
            && own[4] == e
            && own[5] == f
            && own[6] == g
            && own[7] == h
            && self.is_decoded == other.is_decoded
    }
}

impl Arguments for Request<'_> {
    #[inline(always)]
    fn signature(&self) -> Option<Signature> {
        let (from, to) = (self.source().bytes, self.output.bytes);
        let from_start = if self.input.is_some() { from.addr().get() } else { 0 };
        let [function, argument] = self.reducer.as_ref().map_or([0; 2], Reducer::users_addresses);
        let mut words = [0, self.len, from_start, from.len(), to.addr().get(), to.len(), function, argument]
            .map(|word| word as u64);
        words[0] = self.shape();
        let has_extents = self.source().extents.len() | self.output.extents.len() != 0;
        (!has_extents).then_some(Signature { words, is_decoded: true })
    }

    fn request(&self, _: usize, _: usize) -> Result<Request<'_>> {
        Ok(*self)
    }
}

impl<'a> Request<'a> {
    /// One that has no data.
    #[inline]
    pub fn barrier() -> Self {
        let output = Side::new(NonNull::from(&[][..]));
        Self {
            kind: Kind::Barrier,
            is_varying: false,
            root: 0,
            len: 0,
            unit: 1,
            input: None,
            output,
            reducer: None,
        }
    }

    /// What every member's request must have in common, beside the lengths.
    #[inline(always)]
    pub(super) fn shape(&self) -> u64 {
        let (name, root) = (
            self.reducer.map_or(0, |reducer| reducer.name),
            if self.kind.has_root() { self.root } else { 0 },
        );
        u64::from(name) << 40
            | (root.min(u32::MAX as usize) as u64) << 8
            | (self.kind as u64) << 1
            | u64::from(self.is_varying)
    }

    /// The side that has this member's data.
    #[inline(always)]
    pub(super) fn source(&self) -> &Side<'a> {
        self.input.as_ref().unwrap_or(&self.output)
    }

    /// The part of `member` in a `side` that has one for each.
    #[inline(always)]
    pub(super) fn part(&self, side: &Side<'_>, member: u32) -> Span {
        match side.extents.get(member as usize) {
            Some(extent) => side.first(0).part(extent.offset.wrapping_mul(self.unit), extent.len * self.unit),
            None => side.first(0).part(member as usize * self.len, self.len),
        }
    }

    /// Checks it for the member `own` of a group of that `size`.
    #[inline(never)]
    pub(super) fn check(&self, own: u32, size: usize, regions: &Regions) -> Result<()> {
        let (kind, is_root) = (self.kind, self.root == own as usize);
        if kind.has_root() && self.root >= size {
            return Err(error!(Invalid, "`root` is {}, but the group has {size} members", self.root));
        }
        let at_root = |need| if is_root { need } else { Need::Nothing };
        let (input, output) = match kind {
            Kind::Barrier | Kind::Broadcast | Kind::Reduce | Kind::Allreduce if self.is_varying => {
                return Err(error!(Invalid, "`kind` is {kind:?}, which has no parts that could vary"));
            }
            Kind::Barrier => return Ok(()),
            Kind::Broadcast => (at_root(Need::One), Need::One),
            Kind::Reduce => (Need::One, at_root(Need::One)),
            Kind::Allreduce => (Need::One, Need::One),
            Kind::ReduceScatter => (Need::All, Need::One),
            Kind::Gather => (Need::One, at_root(Need::All)),
            Kind::Scatter => (at_root(Need::All), Need::One),
            Kind::Allgather => (Need::One, Need::All),
            Kind::Alltoall => (Need::All, Need::All),
        };
        let reach = |side, need, name| -> Result<Span> {
            let used = self.reach(side, need, name, (own, size))?;
            regions
                .check_host_memory(NonNull::slice_from_raw_parts(side.bytes.cast(), used.len))
                .map(|()| used)
        };
        let Some(source) = &self.input else {
            let need = if input == Need::All || output == Need::Nothing { input } else { output };
            return reach(&self.output, need, "output").map(drop);
        };
        let (read, written) = (reach(source, input, "input")?, reach(&self.output, output, "output")?);
        if matches!(kind, Kind::Reduce | Kind::Allreduce | Kind::Alltoall)
            && !self.is_varying
            && read.overlaps(written)
        {
            return Err(error!(Invalid, "`input` overlaps `output`, and is not the same"));
        }
        if kind == Kind::Alltoall && self.part(source, own).len != self.part(&self.output, own).len {
            return Err(error!(
                Invalid,
                "`input_extents` and `output_extents` give this member's own part two lengths"
            ));
        }
        Ok(())
    }

    /// The bytes of a `side` up to the last that is used.
    #[inline(always)]
    fn reach(&self, side: &Side<'_>, need: Need, name: &str, (own, size): (u32, usize)) -> Result<Span> {
        let end = match need {
            Need::Nothing => Some(0),
            Need::All if self.is_varying => self.check_extents(side, name, (own, size))?,
            Need::All if !side.extents.is_empty() => {
                return Err(error!(
                    Invalid,
                    "`{name}_extents` is given, but `kind` does not say that the parts vary"
                ));
            }
            Need::All => self.check_whole(self.len, "length")?.checked_mul(size),
            Need::One => Some(self.check_whole(self.len, "length")?),
        };
        end.filter(|&end| end <= side.bytes.len()).map(|end| side.first(end)).ok_or_else(|| {
            match side.bytes.len() {
                0 => error!(Invalid, "`{name}` is null or empty, but this collective needs it"),
                _ => error!(Invalid, "`{name}` is too short for this collective"),
            }
        })
    }

    /// Returns where the last extent ends.
    fn check_extents(&self, side: &Side<'_>, name: &str, (own, size): (u32, usize)) -> Result<Option<usize>> {
        if side.extents.len() != size {
            return Err(error!(
                Invalid,
                "`{name}_extents` needs an entry for each of the group's {size} members"
            ));
        }
        let (mut end, mut total) = (0, 0usize);
        for &Extent { offset, len } in side.extents.iter().filter(|extent| extent.len > 0) {
            end = end.max(offset.saturating_add(len).saturating_mul(self.unit));
            total =
                total.saturating_add(self.check_whole(len.saturating_mul(self.unit), "an extent's length")?);
        }
        let own_len = side.extents[own as usize].len.saturating_mul(self.unit);
        if self.input.is_some() && self.kind != Kind::Alltoall && own_len != self.len {
            return Err(error!(
                Invalid,
                "this member's part has {} bytes, but `{name}_extents` gives it {own_len}", self.len
            ));
        }
        Ok(isize::try_from(total).ok().map(|_| end))
    }

    #[inline(always)]
    fn check_whole(&self, len: usize, name: &str) -> Result<usize> {
        match self.reducer {
            Some(Reducer { element, .. }) if !is_multiple(len, element) => Err(error!(
                Invalid,
                "`{name}` is {len} bytes, which is no whole number of elements of {element}"
            )),
            _ => Ok(len),
        }
    }
}

/// It spares a division for the usual sizes.
#[inline(always)]
pub(super) fn is_multiple(len: usize, element: usize) -> bool {
    if element.is_power_of_two() { len & (element - 1) == 0 } else { len.is_multiple_of(element) }
}
