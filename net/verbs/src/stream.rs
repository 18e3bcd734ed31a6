//! Recognises a stream of messages whose sender does not say "more", so that it can be packed all the same.
//!
//! Only what a sender has just done is evidence. A few messages between two polls always leave at once. Past
//! that the rest wait for the next poll, and so do those of the next interval, if this one was as busy.

/// The messages between two polls that make a stream.
const ONSET: u32 = 8;

#[derive(Debug, Default)]
pub struct Stream {
    /// The pass that the latest message followed, and how many have followed it.
    pass: u64,
    count: u32,
    was_busy: bool,
}

impl Stream {
    /// Counts a message that follows the poll numbered `pass`, and says whether it is part of a stream.
    #[inline(always)]
    pub fn includes(&mut self, pass: u64) -> bool {
        if pass != self.pass {
            *self = Self { pass, count: 0, was_busy: pass == self.pass + 1 && self.count >= ONSET };
        }
        self.count = self.count.saturating_add(1);
        self.was_busy || self.count > ONSET
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many are held, of the messages that follow each poll.
    fn held<const N: usize>(counts: [usize; N]) -> [usize; N] {
        let (mut stream, mut pass) = (Stream::default(), 0);
        counts.map(|count| {
            pass += 1;
            (0..count).filter(|_| stream.includes(pass)).count()
        })
    }

    #[test]
    fn a_few_messages_between_polls_are_never_held() {
        assert_eq!(held([1, 7, 7, 0, 8]), [0; 5]);
    }

    #[test]
    fn a_stream_is_held_across_polls_until_one_interval_is_quiet() {
        assert_eq!(held([64, 64, 1, 1, 64, 0, 1]), [56, 64, 1, 0, 56, 0, 0]);
    }
}
