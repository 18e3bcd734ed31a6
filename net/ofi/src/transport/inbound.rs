//! Reads the completion queue, and acts on each packet. What is for the context is queued for its polls.

use std::{ptr::NonNull, time::Duration};

use corewire_btl::{Event, Peer, Result, error};
use corewire_fabric::{
    Completion, Failure, Polled,
    sys::{FI_REMOTE_CQ_DATA, FI_REMOTE_WRITE},
};
use zerocopy::{FromBytes, IntoBytes};

use super::{Item, Open, Records, polling::BLIND_SLEEP};
use crate::{
    buffer::{Buffer, Task},
    defects,
    link::Early,
    packet::{Header, Kind, Route},
};

impl Open {
    /// Takes one batch of completions.
    #[inline]
    pub(super) fn harvest(&mut self) {
        match self.port.endpoint.poll(&mut self.completions) {
            Polled::Completed(0) => {}
            Polled::Completed(count) => {
                self.blind_sleep = BLIND_SLEEP.0;
                (0..count).for_each(|index| self.succeed(self.completions[index]));
            }
            Polled::Failed(failure) => self.fail(&failure),
        }
    }

    #[inline]
    fn succeed(&mut self, Completion { op_context, flags, len, data, .. }: Completion) {
        let own = if flags & FI_REMOTE_WRITE == 0 { op_context } else { std::ptr::null_mut() };
        // SAFETY: every operation's context is its buffer's.
        let Some(mut buffer) = (unsafe { Buffer::returned(own.cast()) }) else {
            // A peer's put. Before 2.5, shm may give it no flag but that of its data.
            return self
                .count_put(op_context.cast(), (flags & FI_REMOTE_CQ_DATA != 0).then_some(data as u32));
        };
        match buffer.replace_task(Task::None) {
            Task::Receive => return self.receive(buffer, len),
            Task::Data(peer, sequence) => {
                self.retire_packet(peer);
                let link = &mut self.links[peer];
                link.outflow.complete(sequence);
                link.note_answer();
                self.links.list(peer);
            }
            Task::Hello(peer) | Task::Signal(peer) => {
                self.retire_packet(peer);
                self.links[peer].note_answer();
            }
            Task::Request(peer, token, carriage) => self.complete_request(peer, token, carriage, &mut buffer),
            Task::Abandoned(peer, lease) => self.retire_abandoned(peer, lease),
            Task::None => {}
        }
        self.allowance += 1;
        self.port.give(buffer);
    }

    #[cold]
    fn fail(&mut self, failure: &Failure) {
        if failure.flags & FI_REMOTE_WRITE != 0 {
            return self.count_put(failure.context, None);
        }
        // SAFETY: every operation's context is its buffer's.
        let Some(mut buffer) = (unsafe { Buffer::returned(failure.context) }) else {
            return log::debug!("libfabric reports a failure of no operation: {failure}");
        };
        match buffer.replace_task(Task::None) {
            // It was too long to be a peer's, or its sender died on the way, which shows elsewhere.
            Task::Receive => {
                self.counters.strays += 1;
                return self.port.recycle(buffer);
            }
            // It will be repeated.
            Task::Hello(peer)
                if defects::loses_hellos(self.port.endpoint.info()) && !failure.code.is_local() =>
            {
                self.retire_packet(peer)
            }
            Task::Data(peer, _) | Task::Hello(peer) | Task::Signal(peer) => {
                self.retire_packet(peer);
                if failure.code.is_local() {
                    self.fail_locally(peer, failure);
                } else {
                    self.lose(peer, failure);
                }
            }
            Task::Request(peer, token, carriage) => self.fail_request(peer, token, carriage, failure),
            Task::Abandoned(peer, lease) => self.retire_abandoned(peer, lease),
            Task::None => {}
        }
        self.allowance += 1;
        self.port.give(buffer);
    }

    #[inline(always)]
    fn retire_packet(&mut self, peer: Peer) {
        let link = &mut self.links[peer];
        link.packets -= 1;
        self.in_flight -= usize::from(link.ending().is_none());
    }

    /// Acts on the completion of a peer's put.
    fn count_put(&mut self, context: *mut corewire_fabric::Context, region: Option<u32>) {
        if let Some(number) = region {
            self.port.memory.count(number);
            if !matches!(self.pending.back(), Some(Item::Event(Event::Served))) {
                self.report(Event::Served);
            }
        }
        if self.port.puts_use_receives
            // SAFETY: in this mode it has used up a receive, and has that one's context.
            && let Some(buffer) = unsafe { Buffer::returned(context) }
        {
            self.port.recycle(buffer);
        }
    }

    #[inline]
    fn receive(&mut self, buffer: Buffer, len: usize) {
        // SAFETY: the provider has let go of the bytes, and gets them again only from a poll.
        let packet = unsafe { buffer.whole().bytes.as_ref() }.get(self.port.prefix..len);
        let is_genuine = match packet.and_then(Header::parse) {
            Some((Header { kind: Kind::Hello, .. }, body)) => self.greet(body),
            Some((header, body)) => {
                let peer = Peer(header.route.peer.get());
                let link = self.links.get(peer).filter(|link| link.own_route == header.route);
                let is_genuine = link.is_some();
                if link.is_some_and(|link| link.ending().is_none()) {
                    return self.accept(peer, &header, body, buffer);
                }
                is_genuine
            }
            None => false,
        };
        self.counters.strays += u64::from(!is_genuine);
        self.port.recycle(buffer);
    }

    /// Acts on a packet from `peer`, whose `body` lies in `buffer`.
    #[inline]
    fn accept(&mut self, peer: Peer, header: &Header, body: &[u8], buffer: Buffer) {
        let link = &mut self.links[peer];
        link.quiet = Duration::ZERO;
        let mut verdict = link.outflow.credit(header.credit);
        if header.kind == Kind::Data && link.inflow.admit(header.sequence.get()) {
            self.pending.push_back(Item::Records(peer, Records::InPlace(buffer, NonNull::from(body))));
            while let Some(early) = link.inflow.release() {
                self.pending.push_back(Item::Records(peer, Records::Early(early)));
            }
        } else {
            verdict = verdict.and(self.accept_unusual(peer, header, body));
            self.port.recycle(buffer);
        }
        let link = &mut self.links[peer];
        if let Err(breach) = verdict {
            self.expel(peer, breach.within(format_args!("{peer} broke the protocol")));
        } else if link.inflow.has_ended() {
            link.has_parted = true;
            self.end(peer, error!(PeerClosed, "{peer} has closed its context"));
        } else if link.held.is_some() || !link.owed.is_empty() {
            self.links.list(peer);
        }
    }

    /// Acts on anything but data in its turn.
    #[cold]
    fn accept_unusual(&mut self, peer: Peer, header: &Header, body: &[u8]) -> Result<()> {
        let link = &mut self.links[peer];
        match header.kind {
            Kind::Data => {
                let mut words = vec![0; body.len() / 8];
                body.write_to(words.as_mut_bytes())
                    .map_err(|_| error!(Protocol, "its packet ends within a record"))?;
                link.inflow.keep(header.sequence.get(), Early(words))?;
                self.counters.reordered += 1;
            }
            Kind::Welcome => {
                let route =
                    Route::read_from_bytes(body).map_err(|_| error!(Protocol, "its welcome is malformed"))?;
                link.learn_route(route);
                self.expect_socket();
            }
            Kind::Goodbye => link.inflow.end_at(header.sequence.get()),
            Kind::Farewell => self.take_farewell(peer),
            Kind::Note => self.hear_note(peer, body)?,
            Kind::Credit | Kind::Hello => {}
        }
        Ok(())
    }
}
