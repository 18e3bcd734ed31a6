//! Queues of [numbers](Number), each of which leaves in constant time from wherever it stands.

use super::slab::Number;

const NONE: Number = Number::MAX;

/// The oldest number in a ring of them.
#[derive(Clone, Copy)]
pub struct Queue(Number);

impl Default for Queue {
    fn default() -> Self {
        Self(NONE)
    }
}

impl Queue {
    #[inline(always)]
    pub fn first(self) -> Option<Number> {
        (self.0 != NONE).then_some(self.0)
    }
}

#[derive(Clone, Copy)]
struct Link<T> {
    before: Number,
    after: Number,
    label: T,
}

/// The rings of any number of queues. A number stands in at most one of them, with a label that searches go by.
pub struct Links<T>(Vec<Link<T>>);

impl<T> Default for Links<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Links<T> {
    #[inline(always)]
    pub fn push(&mut self, queue: &mut Queue, number: Number, label: T) {
        if number as usize >= self.0.len() {
            self.grow(number, label);
        }
        let (before, after) = match queue.first() {
            None => {
                queue.0 = number;
                (number, number)
            }
            Some(first) => {
                let last = std::mem::replace(&mut self.0[first as usize].before, number);
                self.0[last as usize].after = number;
                (last, first)
            }
        };
        self.0[number as usize] = Link { before, after, label };
    }

    #[inline(always)]
    pub fn unlink(&mut self, queue: &mut Queue, number: Number) {
        let Link { before, after, .. } = self.0[number as usize];
        if after == number {
            queue.0 = NONE;
            return;
        }
        self.0[before as usize].after = after;
        self.0[after as usize].before = before;
        if queue.0 == number {
            queue.0 = after;
        }
    }

    #[inline(always)]
    pub fn label(&self, number: Number) -> T {
        self.0[number as usize].label
    }

    #[inline(always)]
    pub fn after(&self, queue: Queue, number: Number) -> Option<Number> {
        Some(self.0[number as usize].after).filter(|&after| after != queue.0)
    }

    /// The oldest whose label is `wanted`.
    #[inline(always)]
    pub fn find(&self, queue: Queue, wanted: impl Fn(&T) -> bool) -> Option<Number> {
        let mut number = queue.first()?;
        while !wanted(&self.0[number as usize].label) {
            number = self.after(queue, number)?;
        }
        Some(number)
    }

    /// Oldest first.
    pub fn iter(&self, queue: Queue) -> impl Iterator<Item = Number> {
        std::iter::successors(queue.first(), move |&number| self.after(queue, number))
    }

    #[cold]
    fn grow(&mut self, number: Number, label: T) {
        self.0.resize(number as usize + 1, Link { before: NONE, after: NONE, label });
    }
}
