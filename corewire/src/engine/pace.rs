//! Keeps a context from polling too eagerly: a look at a line that a peer is about to write takes it away.
//!
//! - A peer that gets mail has fetched the very line that its answer goes to. A look before that answer takes
//!   the line back, and so costs two more trips. So a context that has just answered mail waits before it looks.
//! - Loads that pile up on a polled line must all be undone when it changes. So idle looks go one at a time.
//! - A reader that has caught up with a stream takes each line while it is still being filled. So it then
//!   gives the writer a head start.

use std::{
    hint, mem,
    time::{Duration, Instant},
};

/// A context that has received so many messages since it last sent one is reading a stream.
/// A shorter burst is more likely a window whose last message is awaited.
const STREAK: usize = 256;
const HEAD_START: Duration = Duration::from_micros(1);

/// How to look for an answer.
#[derive(Clone, Copy, Debug)]
struct Gait {
    /// Spin-loop hints before the first look. Too few gain nothing, and each one too many is added to the trip.
    pauses: u32,
    /// An answer from a near core comes within so many looks. Later looks spare the core's other thread.
    brisk_looks: u32,
}

impl Gait {
    const USUAL: Self = Self { pauses: 0, brisk_looks: 64 };
    /// Mail with no header is answered at once.
    const BARE: Self = Self { pauses: 1, brisk_looks: 6 };
    /// Mail with a header goes through a runtime's protocol first.
    const PROTOCOL: Self = Self { pauses: 3, ..Self::USUAL };
}

impl Default for Gait {
    fn default() -> Self {
        Self::USUAL
    }
}

#[derive(Debug, Default)]
pub struct Pace {
    /// No look is taken before this.
    resume: Option<Instant>,
    /// How many messages the context had sent at the last look.
    sent: u64,
    streak: usize,
    brisk_looks: u32,
    /// What follows the next send, if that is a single one.
    next: Gait,
}

impl Pace {
    /// Whether to look now, given how many messages the context has `sent`.
    #[inline(always)]
    pub fn before_look(&mut self, sent: u64) -> bool {
        if sent != self.sent {
            let Gait { pauses, brisk_looks } = mem::take(&mut self.next);
            if sent == self.sent + 1 {
                (0..pauses).for_each(|_| hint::spin_loop());
            }
            (self.resume, self.sent, self.streak, self.brisk_looks) = (None, sent, 0, brisk_looks);
        }
        self.resume.is_none() || self.head_start_is_over()
    }

    /// Notes that a handler is about to get mail, which is `bare` if it has no header.
    #[inline(always)]
    pub fn note_mail(&mut self, bare: bool) {
        self.next = if bare { Gait::BARE } else { Gait::PROTOCOL };
    }

    /// Notes that a look found so many `messages`, and whether it has `drained` every stream.
    #[inline(always)]
    pub fn after_look(&mut self, messages: usize, drained: bool) {
        if messages > 0 {
            self.streak += messages;
            if self.streak >= STREAK && drained {
                self.give_head_start();
            }
        } else if self.brisk_looks > 0 {
            self.brisk_looks -= 1;
            finish_loads();
        } else {
            hint::spin_loop();
        }
    }

    #[cold]
    fn give_head_start(&mut self) {
        self.resume = Some(Instant::now() + HEAD_START);
    }

    #[cold]
    fn head_start_is_over(&mut self) -> bool {
        self.resume.take_if(|resume| Instant::now() >= *resume).is_some()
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
