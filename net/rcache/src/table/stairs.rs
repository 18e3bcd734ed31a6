//! An index of spans that may overlap, but of which none contains another.
//!
//! Sorted by start, such spans are sorted by end as well, so one binary search answers each question.

use crate::span::Span;

#[derive(Debug, Default)]
pub struct Stairs<K>(Vec<(Span, K)>);

impl<K: Copy> Stairs<K> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// One that contains `span`.
    #[inline]
    pub fn containing(&self, span: Span) -> Option<K> {
        let &(step, key) = self.0[..self.0.partition_point(|(step, _)| step.start <= span.start)].last()?;
        step.contains(span).then_some(key)
    }

    /// All that overlap `span`, in order.
    pub fn overlapping(&self, span: Span) -> &[(Span, K)] {
        let rest = &self.0[self.0.partition_point(|(step, _)| step.end <= span.start)..];
        &rest[..rest.partition_point(|(step, _)| step.start < span.end)]
    }

    /// Adds a span that contains no other, and that no other contains.
    pub fn insert(&mut self, span: Span, key: K) {
        debug_assert!(
            self.overlapping(span).iter().all(|&(step, _)| !step.contains(span) && !span.contains(step))
        );
        self.0.insert(self.0.partition_point(|(step, _)| step.start < span.start), (span, key));
    }

    /// Removes a span that is present.
    pub fn remove(&mut self, span: Span) {
        let (removed, _) = self.0.remove(self.0.partition_point(|(step, _)| step.start < span.start));
        debug_assert_eq!(removed, span);
    }
}
