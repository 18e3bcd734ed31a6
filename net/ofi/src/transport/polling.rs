//! Passes and sleep. A pass serves the links, takes one batch of completions, and hands over what is queued by then.

use std::{os::fd::BorrowedFd, ptr::NonNull, time::Duration};

use corewire_btl::{Event, Peer, Sleep, StdioGuard};
use corewire_fabric::Code;
use corewire_wire::record::Unpacker;
use rustix::time::{ClockId, clock_gettime};
use zerocopy::IntoBytes;

use super::{Open, ending::TICK};
use crate::{
    buffer::Buffer,
    link::{Early, Signals},
};

/// The limit on a sleep that nothing would end. It doubles from the first to the second while nothing completes.
pub const BLIND_SLEEP: (Duration, Duration) = (Duration::from_micros(32), Duration::from_millis(1));
/// The longest sleep with operations under way: a provider in software may have timers, which no descriptor shows.
const BUSY_SLEEP: Duration = Duration::from_millis(10);

/// Something for the context.
pub enum Item {
    Event(Event),
    Records(Peer, Records),
}

/// The messages of one packet.
pub enum Records {
    /// These bytes of a receive buffer.
    InPlace(Buffer, NonNull<[u8]>),
    Early(Early),
}

// SAFETY: the bytes are the buffer's.
unsafe impl Send for Records {}

/// The time, to within a few milliseconds, which is cheap enough for every pass.
#[inline]
pub fn now() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Open {
    #[inline]
    pub(super) fn report(&mut self, event: Event) {
        self.pending.push_back(Item::Event(event));
    }

    #[inline]
    pub(super) fn poll(&mut self) -> Option<Event> {
        loop {
            if let Some((messages, _)) = &mut self.reading {
                let peer = messages.peer();
                match messages.next().filter(|_| !self.links[peer].is_muted) {
                    Some(Ok(message)) => return Some(Event::Message(message)),
                    Some(Err(breach)) => {
                        self.expel(peer, breach.within(format_args!("{peer} broke the protocol")))
                    }
                    None => self.finish_reading(),
                }
                continue;
            }
            let budget = self.budget.unwrap_or_else(|| self.begin_pass());
            self.budget = budget.checked_sub(1);
            if budget == 0 {
                self.grants.sweep();
                self.send_notes();
                self.serve_listed();
                return None;
            }
            match self.pending.pop_front()? {
                Item::Event(event) => return Some(event),
                Item::Records(peer, records) => self.start_reading(peer, records),
            }
        }
    }

    /// Returns how many items the pass hands over. Those that handlers cause are left for the next.
    #[inline]
    fn begin_pass(&mut self) -> usize {
        self.is_stalled = false;
        self.keep_house();
        self.harvest();
        self.serve_listed();
        self.pending.len()
    }

    /// Does what the last pass left, because its caller had an answer to send first.
    #[inline]
    fn keep_house(&mut self) {
        if let Err(code) = self.port.post_receives() {
            log::debug!("libfabric cannot post a receive: {code}");
        }
        self.port.memory.cache.poll();
        if let Some(monitor) = self.port.monitor {
            monitor.deliver();
        }
        let elapsed = now().saturating_sub(self.last_tick);
        if elapsed >= TICK {
            self.last_tick += elapsed;
            // The host may have closed a stream since the last tick.
            self.stdio = StdioGuard::new();
            self.tick(elapsed);
        }
        if !self.severances.is_empty() {
            self.pursue_severances();
        }
    }

    #[inline]
    fn start_reading(&mut self, peer: Peer, records: Records) {
        let bytes = match &records {
            Records::InPlace(_, bytes) => *bytes,
            Records::Early(Early(words)) => words.as_bytes().into(),
        };
        // SAFETY: they are aligned, and lie on the heap, unchanged while `records` is kept beside their reader.
        self.reading = Some((unsafe { Unpacker::new(peer, bytes) }, records));
    }

    #[inline]
    fn finish_reading(&mut self) {
        let Some((messages, records)) = self.reading.take() else { return };
        if let Records::InPlace(buffer, _) = records {
            self.port.recycle(buffer);
        }
        let link = &mut self.links[messages.peer()];
        link.inflow.read();
        if link.inflow.is_overdue() && link.is_open() {
            self.signal(messages.peer(), Signals::CREDIT);
        }
    }

    pub(super) fn arm(&mut self, sleep: &mut Sleep, wait: Option<BorrowedFd<'_>>) {
        self.keep_house();
        self.serve_listed();
        if !self.pending.is_empty() {
            return sleep.wake_after(Duration::ZERO);
        }
        let blind_sleep = self.blind_sleep;
        self.blind_sleep = BLIND_SLEEP.1.min(2 * blind_sleep);
        match wait.map(|descriptor| self.port.endpoint.may_sleep().map(|()| descriptor)) {
            Some(Ok(descriptor)) => sleep.wake_on(descriptor),
            Some(Err(Code::AGAIN)) => sleep.wake_after(Duration::ZERO),
            _ => sleep.wake_after(blind_sleep),
        }
        if self.is_stalled
            || self.links.any_listed()
            || self.port.has_unposted()
            || !self.grants.notes.is_empty()
        {
            sleep.wake_after(blind_sleep);
        } else if self.in_flight > 0 {
            sleep.wake_after(BUSY_SLEEP);
        }
        // The clock is coarse, and would not show a tick's end to a sleep that ended with it.
        sleep.wake_after((self.last_tick + TICK).saturating_sub(now()) + BUSY_SLEEP);
    }
}
