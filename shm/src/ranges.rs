//! Keeps track of the free parts of a range of offsets. It hands out the lowest that fits, so the parts in
//! use stay packed at the start.

use std::{collections::BTreeMap, ops::Range};

/// The end of each free part, by its start. No two touch.
#[derive(Debug)]
pub struct Ranges(BTreeMap<usize, usize>);

impl Ranges {
    /// All of `whole` is free.
    pub fn new(whole: Range<usize>) -> Self {
        Self(BTreeMap::from([(whole.start, whole.end)]))
    }

    /// Takes `size` bytes that start at a multiple of `align`.
    pub fn take(&mut self, size: usize, align: usize) -> Option<Range<usize>> {
        let (first, start, last) = self.0.iter().find_map(|(&first, &last)| {
            let start = first.next_multiple_of(align);
            (size <= last.checked_sub(start)?).then_some((first, start, last))
        })?;
        Some(self.cut(first..last, start..start + size))
    }

    /// Takes exactly `part`, if it is all free.
    pub fn take_at(&mut self, part: Range<usize>) -> Option<Range<usize>> {
        let (&first, &last) =
            self.0.range(..=part.start).next_back().filter(|&(_, &last)| part.end <= last)?;
        Some(self.cut(first..last, part))
    }

    /// Frees a part that was taken, and returns the free part that it has merged into.
    pub fn give(&mut self, Range { start, end }: Range<usize>) -> Range<usize> {
        let end = self.0.remove(&end).unwrap_or(end);
        let before = self.0.range(..start).next_back().filter(|&(_, &last)| last == start);
        let start = before.map_or(start, |(&first, _)| first);
        self.0.insert(start, end);
        start..end
    }

    fn cut(&mut self, free: Range<usize>, part: Range<usize>) -> Range<usize> {
        self.0.remove(&free.start);
        let rest = [(free.start, part.start), (part.end, free.end)];
        self.0.extend(rest.into_iter().filter(|(start, end)| start < end));
        part
    }
}
