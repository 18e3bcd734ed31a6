//! Keeps a context from polling too eagerly: a look at a line that a peer is about to write takes it away.
//!
//! - A peer that gets mail has fetched the very line that its answer goes to. A look before that answer takes
//!   the line back, and so costs two more trips. So a context that has just answered mail waits before it looks.
//! - Loads that pile up on a polled line must all be undone when it changes. So idle looks go one at a time.
//! - A reader that has caught up with a stream takes each line while it is still being filled. So it then
//!   gives the writer a head start.

use std::{
    hint,
    time::{Duration, Instant},
};

/// A context that has received so many messages since it last sent one is reading a stream.
/// A shorter burst is more likely a window whose last message is awaited.
const STREAK: usize = 256;
const HEAD_START: Duration = Duration::from_micros(1);
/// An answer from a near core comes within so many looks: a bare one, and any other. Later looks spare the core's
/// other thread.
const BRISK_LOOKS: (u32, u32) = (6, 64);

/// The last mail, which says how soon the answer to its answer will come.
#[derive(Clone, Copy, Debug, Default)]
enum Mail {
    #[default]
    None,
    /// It has no header, and is answered at once.
    Bare,
    /// It goes through a runtime's protocol first.
    WithHeader,
}

#[derive(Debug, Default)]
pub struct Pace {
    /// No look is taken before this.
    resume: Option<Instant>,
    /// How many messages the context had sent at the last look.
    sent: u64,
    streak: usize,
    brisk_looks: u32,
    /// Since the last send.
    mail: Mail,
}

impl Pace {
    /// Whether to look now, given how many messages the context has `sent`.
    #[inline(always)]
    pub fn before_look(&mut self, sent: u64) -> bool {
        if sent != self.sent {
            let mail = if sent == self.sent + 1 { self.mail } else { Mail::None };
            (self.resume, self.sent, self.streak, self.mail) = (None, sent, 0, Mail::None);
            self.brisk_looks = BRISK_LOOKS.1;
            // Too few pauses gain nothing, and each one too many is added to the trip.
            match mail {
                Mail::Bare => {
                    self.brisk_looks = BRISK_LOOKS.0;
                    hint::spin_loop();
                }
                Mail::WithHeader => (0..3).for_each(|_| hint::spin_loop()),
                Mail::None => {}
            }
        }
        self.resume.is_none() || self.head_start_is_over()
    }

    /// Notes that a handler is about to get mail, which is `bare` if it has no header.
    #[inline(always)]
    pub fn note_mail(&mut self, bare: bool) {
        self.mail = if bare { Mail::Bare } else { Mail::WithHeader };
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
