//! Where one mapping was found to end and the next to begin, within memory that was watched. No I/O.
//!
//! The kernel answers for one mapping at a time, so a question about a range is split there. A seam that has gone
//! costs one question more. One that is missing fails the question, and the miss that follows records it.

use crate::span::Span;

/// Seams in memory that has gone are never met again, so all are forgotten when there are so many.
const MOST: usize = 4096;

/// The addresses, in order.
#[derive(Debug, Default)]
pub struct Seams(Vec<usize>);

impl Seams {
    /// Replaces what is known of `mappings`, which are in order and leave no gap.
    pub fn record(&mut self, mappings: &[Span]) {
        let (Some(&first), Some(&last)) = (mappings.first(), mappings.last()) else { return };
        if self.0.len() > MOST {
            self.0.clear();
        }
        let within = self.within(first.hull(last));
        self.0.splice(within, mappings[1..].iter().map(|mapping| mapping.start));
    }

    /// The parts of `span` between its seams.
    #[inline]
    pub fn split(&self, span: Span) -> impl Iterator<Item = Span> {
        let ends = self.0[self.within(span)].iter().copied().chain([span.end]);
        ends.scan(span.start, |start, end| Some(Span { start: std::mem::replace(start, end), end }))
    }

    #[inline]
    fn within(&self, span: Span) -> std::ops::Range<usize> {
        let first = self.0.partition_point(|&seam| seam <= span.start);
        first..first + self.0[first..].partition_point(|&seam| seam < span.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_split_only_at_the_latest_seams_inside_it() {
        let mut seams = Seams::default();
        let split = |seams: &Seams, start, end| {
            Vec::from_iter(seams.split(Span { start, end }).map(|part| (part.start, part.end)))
        };
        seams.record(&[Span::at(10, 10), Span::at(20, 10), Span::at(30, 10)]);
        assert_eq!(split(&seams, 15, 35), [(15, 20), (20, 30), (30, 35)]);
        assert_eq!(split(&seams, 20, 30), [(20, 30)]);
        seams.record(&[Span::at(10, 20)]);
        assert_eq!(split(&seams, 15, 35), [(15, 30), (30, 35)]);
    }
}
