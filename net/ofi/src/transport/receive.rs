//! Reads the completion queue, and acts on each packet. What is for the context is queued for its polls.

use std::{ops::Range, time::Duration};

use corewire_btl::{Event, Peer, Result};
use corewire_fabric::{
    Buffer, Completion, Context, Descriptor, Failure,
    sys::{FI_REMOTE_CQ_DATA, FI_REMOTE_WRITE},
};
use corewire_wire::Control;

use super::Open;
use crate::{
    defects,
    packet::{HEADER, Header, Kind},
    task::{Content, Staging, Task},
};

impl Open {
    /// Takes one batch of completions.
    #[inline]
    pub(super) fn poll_completions(&mut self) {
        match self.port.endpoint.poll(&mut self.completions) {
            Ok(0) => {}
            Ok(count) => {
                self.poll_interval.reset();
                (0..count).for_each(|index| self.succeed(self.completions[index]));
            }
            Err(failure) => self.fail(&failure),
        }
    }

    #[inline]
    fn succeed(&mut self, Completion { op_context, flags, len, data, .. }: Completion) {
        let own = if flags & FI_REMOTE_WRITE == 0 { op_context } else { std::ptr::null_mut() };
        // SAFETY: it has come from the completion queue.
        let Some((buffer, task)) = (unsafe { self.port.finish(own.cast()) }) else {
            // A peer's put. Before 2.5, shm may give it no flag but that of its data.
            return self
                .count_put(op_context.cast(), (flags & FI_REMOTE_CQ_DATA != 0).then_some(data as u32));
        };
        match task {
            Some(task) => self.end_task(task, buffer, None),
            None => self.receive(buffer, len),
        }
    }

    #[cold]
    fn fail(&mut self, failure: &Failure) {
        if failure.flags & FI_REMOTE_WRITE != 0 {
            return self.count_put(failure.context, None);
        }
        // SAFETY: it has come from the completion queue.
        let Some((buffer, task)) = (unsafe { self.port.finish(failure.context) }) else {
            return log::debug!("libfabric reports a failure of no operation: {failure}");
        };
        let Some(task) = task else {
            // The packet was too long to be a peer's, or its sender died on the way, which shows elsewhere.
            self.counters.strays += 1;
            return self.port.recycle(buffer);
        };
        self.end_task(task, buffer, Some(failure));
    }

    /// Acts on the end of an operation of this side's, which has succeeded unless there is a `failure`.
    #[inline(always)]
    fn end_task(&mut self, task: Task, buffer: Buffer, failure: Option<&Failure>) {
        match (task, failure) {
            (Task::Packet(peer, content), _) => self.end_packet(peer, content, failure),
            (Task::Request(peer, token, staging), None) => {
                self.complete_request(peer, token, staging, &buffer)
            }
            (Task::Request(peer, token, staging), Some(why)) => self.fail_request(peer, token, staging, why),
            (Task::Abandoned(peer, lease), _) => {
                self.connections[peer].abandoned -= 1;
                self.connections.schedule(peer);
                self.unload(Staging::Direct(lease));
            }
        }
        self.allowance += 1;
        self.port.give(buffer);
    }

    #[inline(always)]
    fn end_packet(&mut self, peer: Peer, content: Content, failure: Option<&Failure>) {
        let connection = &mut self.connections[peer];
        connection.packets -= 1;
        self.in_flight -= usize::from(!connection.life.is_closed());
        match (failure, content) {
            (None, Content::Data(sequence)) if !connection.life.is_closed() => {
                connection.outgoing.complete(sequence);
                connection.note_answer();
                self.connections.schedule(peer);
            }
            (None, _) => connection.note_answer(),
            (Some(failure), _) if failure.code.is_local() => self.fail_locally(peer, failure),
            // It will be repeated.
            (Some(_), Content::Request) if defects::loses_first_packets(self.port.endpoint.info()) => {}
            (Some(failure), _) => _ = self.lose(peer, failure),
        }
    }

    /// Acts on the completion of a peer's put.
    fn count_put(&mut self, context: *mut Context, region: Option<u32>) {
        if let Some(number) = region {
            self.memory.count(number);
            self.events.push(Event::Served);
        }
        if self.puts_use_receives
            // SAFETY: in this mode it has used up a receive, and has that one's context.
            && let Some((buffer, _)) = unsafe { self.port.finish(context) }
        {
            self.port.recycle(buffer);
        }
    }

    #[inline]
    fn receive(&mut self, mut buffer: Buffer, len: usize) {
        let is_genuine = match buffer.bytes().get(self.port.prefix..len).and_then(Header::parse) {
            Some((Header { kind: Kind::Handshake, .. }, body)) => self.receive_handshake(body).is_some(),
            Some((header, _)) => {
                let peer = header.token.peer();
                let connection =
                    self.connections.get(peer).filter(|connection| connection.own_token == header.token);
                if connection.is_some_and(|connection| !connection.life.is_closed()) {
                    return self.accept(peer, &header, buffer, self.port.prefix + HEADER..len);
                }
                connection.is_some()
            }
            None => false,
        };
        self.counters.strays += u64::from(!is_genuine);
        self.port.recycle(buffer);
    }

    /// Acts on a packet from `peer`, whose `body` lies in `buffer`.
    #[inline]
    fn accept(&mut self, peer: Peer, header: &Header, mut buffer: Buffer, body: Range<usize>) {
        let connection = &mut self.connections[peer];
        connection.quiet = Duration::ZERO;
        let mut outcome = connection.outgoing.credit(header.credit);
        if header.kind == Kind::Data && connection.incoming.admit(header.sequence.get()) {
            self.events.push_packet(peer, buffer, body);
            while let Some(early) = connection.incoming.release() {
                let records = 0..early.size();
                self.events.push_packet(peer, early, records);
            }
        } else {
            outcome = outcome.and(self.accept_unusual(peer, header, &buffer.bytes()[body]));
            self.port.recycle(buffer);
        }
        let connection = &mut self.connections[peer];
        if let Err(breach) = outcome {
            self.abort(peer, breach.within(format_args!("{peer} broke the protocol")));
        } else if connection.incoming.has_ended() && !connection.life.is_closed() {
            connection.life.receive(Control::Close);
            self.finish(peer);
        } else if connection.holds_data() || connection.life.owes_any() {
            self.connections.schedule(peer);
        }
    }

    /// Acts on anything but data in its turn.
    #[cold]
    fn accept_unusual(&mut self, peer: Peer, header: &Header, body: &[u8]) -> Result<()> {
        let connection = &mut self.connections[peer];
        match header.kind {
            Kind::Data => {
                let mut copy = Buffer::on_heap(body.len(), Descriptor::NONE);
                copy.bytes().copy_from_slice(body);
                connection.incoming.keep(header.sequence.get(), copy)?;
                self.counters.reordered += 1;
            }
            Kind::Close => connection.incoming.end = Some(header.sequence.get()),
            Kind::End if connection.life.has_sent(Control::Close) => {
                connection.life.receive(Control::CloseAck);
                self.cancel(peer);
            }
            Kind::End => {
                connection.life.receive(Control::Reset);
                connection.life.cancel_all();
            }
            Kind::Grant => self.receive_grant_message(peer, body)?,
            Kind::Probe | Kind::Handshake => {}
        }
        Ok(())
    }
}
