//! A pass: one batch from each completion queue, handed out an event at a time. And sleep.

use std::{
    mem::MaybeUninit,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use corewire_btl::{Event, Peer, Sleep, error};
use corewire_wire::record::Unpacker;

use super::Verbs;
use crate::{
    connection::{Ending, Phase},
    nic::Completion,
    outbox::{FAREWELL, Outbox},
    ticket::Receive,
};

/// How often a busy context makes the system call that reads the device's incidents.
const TICK: Duration = Duration::from_millis(50);

/// What has come from a peer, in the order that it came.
pub enum Arrival {
    /// So many bytes are in the buffer at this index.
    Packet(Peer, u32, usize),
    Farewell(Peer),
    /// Nothing more will come.
    End(Peer),
}

/// The packet that messages are being lent from.
pub struct Reading {
    index: u32,
    pub peer: Peer,
    /// There are none once the peer is expelled.
    pub messages: Option<Unpacker>,
}

impl Verbs {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            if let Some(Reading { index, peer, messages }) = &mut self.reading {
                let (index, peer) = (*index, *peer);
                match messages.as_mut().and_then(Unpacker::next) {
                    Some(Ok(message)) => return Some(Event::Message(message)),
                    Some(Err(fault)) => self.expel(peer, fault.within(peer)),
                    None => {}
                }
                self.reading = None;
                self.inbox.release(index);
            }
            if let Some(event) = self.events.pop_front() {
                return Some(event);
            } else if let Some(arrival) = self.arrivals.pop_front() {
                self.unwrap(arrival);
            } else if !self.is_in_pass {
                self.begin_pass();
            } else if !self.holding.is_empty() {
                // The handlers' replies, packed.
                self.ring_all();
            } else {
                self.is_in_pass = false;
                self.inbox.replenish().unwrap_or_else(|error| self.break_down(error));
                return None;
            }
        }
    }

    #[inline]
    fn begin_pass(&mut self) {
        (self.is_in_pass, self.passes) = (true, self.passes + 1);
        self.ring_all();
        self.gather();
        self.reap();
        self.regions.cache.poll();
        let now = Instant::now();
        if now >= self.next_tick || !self.meeting.is_empty() || !self.ending.is_empty() {
            self.do_chores(now);
        }
    }

    #[cold]
    fn do_chores(&mut self, now: Instant) {
        if now >= self.next_tick || !self.ending.is_empty() {
            self.next_tick = now + TICK;
            self.read_incidents();
        }
        if now >= self.next_sweep {
            self.next_sweep = now + self.patience.sweep();
            for peer in self.links.open() {
                if self
                    .links
                    .connection(peer)
                    .is_some_and(|connection| !std::mem::take(&mut connection.was_heard))
                {
                    self.with_outbox(peer, Outbox::probe);
                }
            }
        }
        self.pursue_meetings(now);
        self.pursue_endings(now);
    }

    /// Takes a batch of remote completions, and says how many there were.
    #[inline]
    pub(super) fn gather(&mut self) -> usize {
        let mut room = MaybeUninit::uninit();
        let batch =
            self.queues.remote.poll(&mut room).map_err(|error| self.break_down(error)).unwrap_or_default();
        batch.iter().for_each(|completion| self.sort(completion));
        self.counts.arrivals += batch.len() as u64;
        batch.len()
    }

    fn sort(&mut self, completion: &Completion) {
        let (peer, received) = (self.owners.get(&completion.queue_pair()).copied(), completion.received());
        match (completion.id().into(), peer, received) {
            (Receive::Packet(index), Some(peer), Ok((len, None))) => {
                self.arrivals.push_back(Arrival::Packet(peer, index, len));
            }
            (Receive::Packet(index), Some(peer), Ok((_, Some(word)))) => {
                self.inbox.release(index);
                match word {
                    FAREWELL => self.arrivals.push_back(Arrival::Farewell(peer)),
                    _ => self.expel(peer, error!(Protocol, "{peer} sent a message of no known kind")),
                }
            }
            (Receive::Packet(index), ..) => self.inbox.release(index),
            (Receive::Tally, ..) => {
                self.inbox.release_tally();
                if let Ok((_, Some(id))) = received {
                    self.regions.count(id);
                    if !matches!(self.events.back(), Some(Event::Served)) {
                        self.events.push_back(Event::Served);
                    }
                }
            }
            (Receive::Greeting(index), ..) => {
                let datagram =
                    received.map_err(|failure| error!(System, "cannot receive greetings ({failure})"));
                match datagram.and_then(|(len, _)| self.switchboard.received(index, len)) {
                    Ok(datagram) => self.hear(&datagram),
                    // Its queue pair is lost, so no peer can connect. Those that have are unharmed.
                    Err(error) => _ = self.breakdown.get_or_insert(error),
                }
            }
        }
        if let (Some(peer), Err(failure)) = (peer, received) {
            self.fail_by(peer, failure);
        }
    }

    #[inline]
    fn unwrap(&mut self, arrival: Arrival) {
        match arrival {
            Arrival::Packet(peer, index, len) => {
                let Some(connection) = self.links.connection(peer) else { return self.inbox.release(index) };
                connection.was_heard = true;
                match connection.phase {
                    Phase::Meeting(_) => self.stand(peer),
                    Phase::Ending(Ending { is_muted: true, .. }) => return self.inbox.release(index),
                    _ => {}
                }
                // SAFETY: buffers are aligned, and this one is not posted again until it is released.
                let messages = unsafe { Unpacker::new(peer, self.inbox.contents(index, len)) };
                self.reading = Some(Reading { index, peer, messages: Some(messages) });
            }
            Arrival::Farewell(peer) => self.see_off(peer),
            Arrival::End(peer) => self.bury(peer),
        }
    }

    pub(super) fn prepare_sleep(&mut self, sleep: &mut Sleep) {
        self.ring_all();
        self.read_incidents();
        self.channel.clear();
        let armed = self.queues.local.arm().and_then(|()| self.queues.remote.arm());
        armed.unwrap_or_else(|error| self.break_down(error));
        // What came before the arming wakes nobody.
        if self.gather() + self.reap() + self.events.len() + self.arrivals.len() > 0 {
            sleep.wake_after(Duration::ZERO);
        }
        sleep.wake_on(self.channel.as_fd());
        sleep.wake_on(self.port.device.incidents());

        let timed = self.meeting.iter().chain(&self.ending).filter_map(|&peer| {
            match &self.links.connection(peer)?.phase {
                Phase::Meeting(meeting) => Some(meeting.due()),
                Phase::Ending(ending) => Some(ending.deadline),
                Phase::Standing | Phase::Leaving => None,
            }
        });
        let sweep = (!self.owners.is_empty()).then(|| self.next_sweep.max(self.next_tick));
        if let Some(due) = timed.chain(sweep).min() {
            sleep.wake_after(due.saturating_duration_since(Instant::now()));
        }
    }
}
