//! Passes and sleep. A pass serves the connections, takes one batch of completions, and hands over what is queued by
//! then.

use std::{os::fd::BorrowedFd, time::Duration};

use corewire_btl::{Event, Peer, Sleep, StdioGuard};
use corewire_fabric::{Buffer, Code};
use corewire_wire::{Control, Next};
use rustix::time::{ClockId, clock_gettime};

use super::{Open, close::TICK};

/// The longest sleep with operations under way: a provider in software may have timers, which no descriptor shows.
const BUSY_SLEEP: Duration = Duration::from_millis(10);

/// The time, to within a few milliseconds, which is cheap enough for every pass.
#[inline]
pub fn now() -> Duration {
    let time = clock_gettime(ClockId::MonotonicCoarse);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Open {
    #[inline]
    pub(super) fn poll(&mut self) -> Option<Event> {
        let mut budget = self.budget.take().unwrap_or_else(|| self.begin_pass());
        while budget > 0 {
            match self.events.poll()? {
                Next::Event(event) => {
                    self.budget = Some(budget - usize::from(!matches!(event, Event::Message(_))));
                    return Some(event);
                }
                Next::Read(peer, buffer) => {
                    budget -= 1;
                    self.reuse(buffer);
                    self.credit_packet(peer);
                }
                Next::Malformed(peer, breach) => self.abort(peer, breach),
            }
        }
        self.grants.sweep();
        self.send_grant_messages();
        self.serve_scheduled();
        None
    }

    /// Returns how many events and packets the pass hands over. Those that handlers cause are left for the next.
    #[inline]
    fn begin_pass(&mut self) -> usize {
        self.is_stalled = false;
        self.do_deferred_work();
        self.poll_completions();
        self.serve_scheduled();
        self.events.len()
    }

    /// Does what the last pass left, because its caller had an answer to send first.
    #[inline]
    fn do_deferred_work(&mut self) {
        self.port.post_receives().unwrap_or_else(|error| log::debug!("{error}"));
        self.memory.cache.poll();
        if let Some(monitor) = self.monitor {
            monitor.deliver();
        }
        let elapsed = now().saturating_sub(self.last_tick);
        if elapsed >= TICK {
            self.last_tick += elapsed;
            // The host may have closed a stream since the last tick.
            self.stdio = StdioGuard::new();
            self.tick(elapsed);
        }
        if !self.revocations.is_empty() {
            self.advance_revocations();
        }
    }

    /// Receives into `buffer` again, unless it is the copy of a packet that came early.
    #[inline]
    pub(super) fn reuse(&mut self, buffer: Option<Buffer>) {
        if let Some(buffer) = buffer.filter(|buffer| !buffer.is_on_heap()) {
            self.port.recycle(buffer);
        }
    }

    #[inline]
    fn credit_packet(&mut self, peer: Peer) {
        let connection = &mut self.connections[peer];
        connection.incoming.read();
        if connection.incoming.is_overdue() && connection.life.is_alive() {
            self.owe(peer, Control::Probe);
        }
    }

    pub(super) fn arm(&mut self, sleep: &mut Sleep, wait: Option<BorrowedFd<'_>>) {
        self.do_deferred_work();
        self.serve_scheduled();
        if !self.events.is_empty() {
            return sleep.wake_after(Duration::ZERO);
        }
        let interval = self.poll_interval.back_off();
        match wait.map(|descriptor| self.port.endpoint.may_sleep().map(|()| descriptor)) {
            Some(Ok(descriptor)) => sleep.wake_on(descriptor),
            Some(Err(Code::AGAIN)) => sleep.wake_after(Duration::ZERO),
            _ => sleep.wake_after(interval),
        }
        if self.is_stalled
            || !self.connections.scheduled().is_empty()
            || self.port.has_unposted()
            || !self.grants.unsent.is_empty()
        {
            sleep.wake_after(interval);
        } else if self.in_flight > 0 {
            sleep.wake_after(BUSY_SLEEP);
        }
        // The clock is coarse, and would not show a tick's end to a sleep that ended with it.
        sleep.wake_after((self.last_tick + TICK).saturating_sub(now()) + BUSY_SLEEP);
    }
}
