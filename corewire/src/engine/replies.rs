//! Sends the library's own messages, which are never refused, so that delivery never waits for room: their number
//! is bounded by the requests for them.
//!
//! Those that steer transfers need no order with the rest, and take the backlog's express line, since a parcel may
//! be holding up the other.

use corewire_btl::{Outgoing, Peer, Sent};

use super::{
    Engine,
    backlog::{Entry, Line, Storage, Then},
    notices::Completion,
    wire::Control,
};

impl Engine {
    /// Sends one of the library's own messages, now or later. A failure shows as the peer's.
    #[inline]
    pub(super) fn send_control<C: Control>(&mut self, peer: Peer, control: &C) {
        self.send_reply(peer, Outgoing::new(C::TAG, control.as_bytes(), &[]), None);
    }

    /// As [`send_control`](Self::send_control), and returns whether the message has left. `succeeded` runs once
    /// it has, so that a user who stops calling progress at that point leaves no peer waiting for it.
    #[inline(always)]
    pub(super) fn send_reply(
        &mut self,
        peer: Peer,
        message: Outgoing<'_>,
        succeeded: Option<Completion>,
    ) -> bool {
        if !self.push_directly(peer, message) {
            return self.send_reply_in(peer, Line::Ordered, message, succeeded);
        }
        self.notices.complete(succeeded, Ok(()));
        true
    }

    /// As [`send_reply`](Self::send_reply), for a message that steers a transfer.
    #[inline]
    pub(super) fn steer<C: Control>(&mut self, peer: Peer, control: &C, succeeded: Option<Completion>) {
        let message = Outgoing::new(C::TAG, control.as_bytes(), &[]);
        match self.push_directly(peer, message) {
            true => self.notices.complete(succeeded, Ok(())),
            false => _ = self.send_reply_in(peer, Line::Express, message, succeeded),
        }
    }

    #[inline(never)]
    pub(super) fn send_reply_in(
        &mut self,
        peer: Peer,
        line: Line,
        message: Outgoing<'_>,
        succeeded: Option<Completion>,
    ) -> bool {
        let sent = self.peers[peer].check().and_then(|()| match line {
            Line::Express if self.peers[peer].backlog.is_clear(line) => self.transmit(peer, message),
            _ => self.send_now(peer, message),
        });
        let then = Then::Succeeded(succeeded);
        if matches!(sent, Ok(Sent::Full | Sent::Scarce)) {
            match self.buffers.copy(message).map(Storage::Buffer) {
                Ok(storage) => {
                    self.enqueue_in(
                        peer,
                        line,
                        Entry { envelope: message.envelope(), storage, gone: 0, charge: 0, then },
                    );
                    return false;
                }
                Err(error) => self.give_up_on(peer, error),
            }
        }
        self.after_departure(peer, *sent.as_ref().unwrap_or(&Sent::Full), then);
        matches!(sent, Ok(Sent::Done))
    }
}
