//! A pass: one batch from each completion queue, handed out an event at a time. And sleep.

use std::{
    mem::{self, MaybeUninit},
    time::Duration,
};

use corewire_btl::{Event, Peer, Sleep, error};
use corewire_wire::{Control, Next, State};

use super::Verbs;
use crate::{
    connection::Connection,
    nic::{Completion, Purpose, WorkId},
    sender::{CLOSE, Sender},
    slab::Buffer,
};

/// How often a busy context makes the system call that reads the device's asynchronous events.
const TICK: Duration = Duration::from_millis(50);
/// How often idle peers are probed within the silence limit.
const SWEEPS: u32 = 8;

impl Verbs {
    #[inline]
    pub(super) fn next_event(&mut self) -> Option<Event> {
        loop {
            match self.events.poll() {
                Some(Next::Event(event)) => return Some(event),
                Some(Next::Read(_, Some(buffer))) => self.receiver.release(buffer),
                Some(Next::Read(_, None)) => {}
                Some(Next::Malformed(peer, fault)) => self.abort(peer, fault),
                None if !self.is_in_pass => self.begin_pass(),
                // What handlers have sent with the "more" flag.
                None if !self.connections.scheduled().is_empty() => self.flush_scheduled(),
                None => {
                    self.is_in_pass = false;
                    self.receiver.replenish().unwrap_or_else(|error| self.fail_all(error));
                    return None;
                }
            }
        }
    }

    #[inline]
    fn begin_pass(&mut self) {
        self.is_in_pass = true;
        self.flush_scheduled();
        self.poll_remote();
        self.poll_local();
        self.regions.cache.poll();
        let now = self.now();
        if now >= self.next_tick || self.halted > 0 {
            self.tick(now);
        }
        while let Some(peer) = self.connections.next_alarm(now) {
            let Connection { life, pairs: Some(pairs), .. } = &self.connections[peer] else { continue };
            match (life.state(), pairs.halted) {
                (State::Connecting, _) => self.advance_handshake(peer),
                (_, Some((_, deadline))) if now < deadline => self.connections.set_alarm(peer, deadline),
                (_, Some(_)) => self.finish_draining(peer),
                _ => {}
            }
        }
    }

    #[cold]
    fn tick(&mut self, now: Duration) {
        self.next_tick = now + TICK;
        self.read_async_events();
        if now >= self.next_sweep {
            self.next_sweep = now + self.silence / SWEEPS;
            for peer in self.connected_peers() {
                if self.connections[peer].pairs.as_mut().is_some_and(|pairs| !mem::take(&mut pairs.was_heard))
                {
                    self.with_sender(peer, Sender::probe);
                }
            }
        }
    }

    /// Takes a batch of remote completions, and says how many there were.
    #[inline]
    pub(super) fn poll_remote(&mut self) -> usize {
        let mut room = MaybeUninit::uninit();
        let batch =
            self.queues.remote.poll(&mut room).map_err(|error| self.fail_all(error)).unwrap_or_default();
        batch.iter().for_each(|completion| self.receive(completion));
        self.counts.arrivals += batch.len() as u64;
        batch.len()
    }

    fn receive(&mut self, completion: &Completion) {
        let (peer, received) = (self.owners.get(&completion.queue_pair()).copied(), completion.received());
        match completion.id() {
            WorkId(Purpose::Receive, index) => match (self.receiver.take(index), peer, received) {
                (buffer, Some(peer), Ok((len, word))) => self.receive_packet(peer, buffer, len, word),
                (buffer, ..) => self.receiver.release(buffer),
            },
            WorkId(Purpose::HandshakeReceive, index) => {
                let datagram =
                    received.map_err(|failure| error!(System, "cannot receive handshakes ({failure})"));
                match datagram.and_then(|(len, _)| self.listener.received(index, len)) {
                    Ok(datagram) => self.receive_handshake(&datagram),
                    // Its queue pair is lost, so no peer can connect. Those that have are unharmed.
                    Err(error) => _ = self.fatal.get_or_insert(error),
                }
            }
            _ => {
                self.receiver.release_notification();
                if let Ok((_, Some(id))) = received {
                    self.regions.count(id);
                    self.events.push(Event::Served);
                }
            }
        }
        if let (Some(peer), Err(failure)) = (peer, received) {
            self.fail_by(peer, failure);
        }
    }

    #[inline]
    fn receive_packet(&mut self, peer: Peer, buffer: Buffer, len: usize, word: Option<u32>) {
        let Connection { life, pairs, .. } = &mut self.connections[peer];
        pairs.iter_mut().for_each(|pairs| pairs.was_heard = true);
        if word.is_none() && !life.is_aborted() {
            if matches!(life.state(), State::Connecting) {
                self.establish(peer);
            }
            let records = 0..len.min(buffer.size());
            return self.events.push_packet(peer, buffer, records);
        }
        self.receiver.release(buffer);
        match word {
            Some(CLOSE) => {
                life.receive(Control::Close);
                self.halt(peer);
            }
            Some(_) => self.abort(peer, error!(Protocol, "{peer} sent a message of no known kind")),
            None => {}
        }
    }

    pub(super) fn prepare_sleep(&mut self, sleep: &mut Sleep) {
        self.flush_scheduled();
        self.read_async_events();
        self.channel.clear();
        let armed = self.queues.local.arm().and_then(|()| self.queues.remote.arm());
        armed.unwrap_or_else(|error| self.fail_all(error));
        // What came before the arming wakes nobody.
        if self.poll_remote() + self.poll_local() + self.events.len() > 0 {
            sleep.wake_after(Duration::ZERO);
        }
        // The descriptors of a device that has been removed are ready for ever.
        if self.fatal.is_none() || !self.owners.is_empty() {
            sleep.wake_on(self.channel.descriptor());
            sleep.wake_on(self.port.device.async_events());
        }

        let sweep = (!self.owners.is_empty()).then(|| self.next_sweep.max(self.next_tick));
        if let Some(due) = self.connections.first_alarm().into_iter().chain(sweep).min() {
            sleep.wake_after(due.saturating_sub(self.now()));
        }
    }
}
