//! Back-off between looks at shared memory: a look at a line that a peer is about to write takes it away.
//!
//! - Loads that pile up on a polled line must all be undone when it changes. So idle looks go one at a time.
//! - A reader that has caught up with a stream takes each line while it is still being filled. So it then
//!   gives the writer a head start.
//! - A caller that finds nothing for long may be looking between pieces of its own work, which a pause would hold up.

use std::{
    hint,
    time::{Duration, Instant},
};

/// A context that has received so many messages since it last sent one is reading a stream.
const STREAK: usize = 8;
/// The head start grows with the stream, since a short one is more likely a window whose last message is awaited.
const HEAD_START_FOR_EACH: Duration = Duration::from_nanos(8);
const LONGEST_HEAD_START: Duration = Duration::from_micros(2);
/// More than fit in that time. It ends a head start under a clock that stands still.
const MOST_SKIPPED: u32 = 100;
/// An answer from a near core comes within so many looks. Later ones pause, which spares the core's other thread
/// and leaves a far writer the line for longer.
const BRISK_LOOKS: u32 = 10;
/// One from a far core comes within so many. After them, only one look in `PAUSE_INTERVAL` pauses.
const EXPECTANT_LOOKS: u32 = 48;
const PAUSE_INTERVAL: u32 = 32;

#[derive(Debug, Default)]
pub struct Backoff {
    /// No look is taken before this time, or before so many have been skipped.
    resume: Option<(Instant, u32)>,
    /// How many messages the context had sent at the last look.
    sent: u64,
    streak: usize,
    /// How many looks have found nothing since the last send. A message that comes counts as the brisk ones.
    idle_looks: u32,
}

impl Backoff {
    /// Whether to look now, given how many messages the context has `sent`.
    #[inline(always)]
    pub fn before_look(&mut self, sent: u64) -> bool {
        if sent != self.sent {
            (self.resume, self.sent, self.streak, self.idle_looks) = (None, sent, 0, 0);
        }
        self.resume.is_none() || self.is_head_start_over()
    }

    /// Notes that a look found so many `messages`, and whether the pass `goes_on` to other work. Returns whether the
    /// context is reading a stream.
    #[inline(always)]
    pub fn after_look(&mut self, messages: usize, goes_on: bool) -> bool {
        if messages > 0 {
            self.streak += messages;
            self.idle_looks = self.idle_looks.min(BRISK_LOOKS);
            return self.streak >= STREAK;
        }
        self.idle_looks = self.idle_looks.wrapping_add(1);
        if self.idle_looks <= BRISK_LOOKS {
            finish_loads();
        } else if !goes_on
            && (self.idle_looks <= EXPECTANT_LOOKS || self.idle_looks.is_multiple_of(PAUSE_INTERVAL))
        {
            hint::spin_loop();
        }
        false
    }

    #[cold]
    pub fn give_head_start(&mut self) {
        let length = (HEAD_START_FOR_EACH * self.streak.min(1 << 16) as u32).min(LONGEST_HEAD_START);
        self.resume = Some((Instant::now() + length, MOST_SKIPPED));
    }

    #[cold]
    fn is_head_start_over(&mut self) -> bool {
        let is_over = |(time, left): &mut (Instant, u32)| {
            *left -= 1;
            *left == 0 || Instant::now() >= *time
        };
        self.resume.take_if(is_over).is_some()
    }
}

#[inline(always)]
fn finish_loads() {
    // SAFETY: every x86-64 CPU has this instruction.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_lfence();
    }
    #[cfg(not(target_arch = "x86_64"))]
    hint::spin_loop();
}
