//! Sending: inline or in a fragment, and then making sure that the peer will look.

use std::{hint, slice, sync::atomic::Ordering::Relaxed};

use corewire_btl::{Envelope, Outgoing, Peer, Result, Sent, Slot, error};

use super::Shm;
use crate::{
    fragment::{Class, Fragment, MAX_MESSAGE},
    link::Link,
    outbox::{ALWAYS_INLINE, LONGEST_INLINE, Supplies},
    record::{Header, Kind},
};

/// What [`Shm::push`] did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Pushed {
    /// Nothing.
    No,
    /// It sent the message.
    Yes,
    /// It wrote the message just as the peer stopped watching, so the caller must [`alert`](Shm::alert) it.
    Unheard,
}

impl Shm {
    /// The common case of a send: a short message, to a peer that is polling for it, with room to spare.
    /// It calls nothing but a copy.
    #[inline(always)]
    pub fn push(&mut self, peer: Peer, message: Outgoing<'_>) -> Pushed {
        let Some(link) = self.links.peek(peer) else { return Pushed::No };
        let header = Header::message(Kind::Inline, message.envelope());
        if message.size() > LONGEST_INLINE
            || !link.is_watched()
            || !link.stream.push(header, message.header, message.payload)
        {
            hint::cold_path();
            Pushed::No
        } else if link.is_watched() {
            Pushed::Yes
        } else {
            hint::cold_path();
            Pushed::Unheard
        }
    }

    #[inline(never)]
    pub(super) fn send_carefully(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let (len, lead) = (message.size(), message.header.len());
        let class = Class::of(len).ok_or_else(|| {
            error!(Limit, "cannot send {len} bytes in one shm message: the limit is {MAX_MESSAGE}")
        })?;
        let mut attempt = |link: &mut Link, supplies: &mut Supplies| {
            let Link { outbox, stream, .. } = link;
            if outbox.takes_inline(len, stream, supplies) {
                return if outbox.send_inline(message, stream, supplies) { Sent::Done } else { Sent::Full };
            }
            let fragment = match message.tight {
                true if outbox.admits_tight(class, stream, supplies) => supplies.fragments.take_newest(class),
                false if outbox.admits(class, stream, supplies) => supplies.fragments.take(class),
                _ => return Sent::Full,
            };
            let Some(fragment) = fragment else { return Sent::Scarce };
            fragment.message(lead).fill(message.header, message.payload);
            outbox.post(fragment, lead, message.envelope(), stream, supplies);
            Sent::Done
        };
        match self.transmit(peer, &mut attempt)? {
            Sent::Scarce => {
                self.restock(class);
                self.transmit(peer, &mut attempt)
            }
            sent => Ok(sent),
        }
    }

    /// A short message is better packed in private memory, and then copied inline.
    pub(super) fn lend_fragment(&mut self, len: usize) -> Option<Slot> {
        let class = Class::of(len).filter(|_| len > ALWAYS_INLINE)?;
        let fragment = self.supplies.fragments.take(class).or_else(|| {
            self.restock(class);
            self.supplies.fragments.take(class)
        })?;
        Some(Slot { data: fragment.message(0).base(), token: class.0.into() })
    }

    /// # Safety
    ///
    /// As [`Btl::commit`](corewire_btl::Btl::commit).
    pub(super) unsafe fn send_slot(&mut self, peer: Peer, slot: &Slot, envelope: Envelope) -> Result<Sent> {
        // SAFETY: the caller's promise. The handle is used only once the message has been sent.
        let fragment = || unsafe { fragment_of(slot) };
        if envelope.len as usize <= ALWAYS_INLINE {
            // SAFETY: the slot is at least this long.
            let bytes = unsafe { slice::from_raw_parts(slot.data.as_ptr(), envelope.len as usize) };
            let (header, payload) = bytes.split_at(envelope.header_len.into());
            let sent = self.send_carefully(peer, Outgoing::new(envelope.tag, header, payload))?;
            if sent == Sent::Done {
                self.supplies.fragments.give(fragment());
            }
            return Ok(sent);
        }
        self.transmit(peer, &mut |Link { outbox, stream, .. }, supplies| {
            if !outbox.admits(fragment().class(), stream, supplies) {
                return Sent::Full;
            }
            outbox.post(fragment(), 0, envelope, stream, supplies);
            Sent::Done
        })
    }

    /// Makes an `attempt` to write to an open link, and sees to what follows from its answer.
    #[inline(always)]
    fn transmit(
        &mut self,
        peer: Peer,
        attempt: &mut impl FnMut(&mut Link, &mut Supplies) -> Sent,
    ) -> Result<Sent> {
        if !self.links.require(peer)?.is_watched() {
            self.heed_farewell(peer);
        }
        let link = self.links.require(peer)?;
        link.check_open()?;
        let mut sent = if link.greeted { attempt(link, &mut self.supplies) } else { Sent::Full };
        if sent == Sent::Full {
            // Room is owed when the reader moves on from a point at which there was none.
            let progress = link.progress();
            if link.greeted {
                sent = attempt(link, &mut self.supplies);
            }
            if sent == Sent::Full && link.blocked.replace(progress).is_none() {
                self.blocked.push(peer);
            }
        }
        // Even a refused send may have written a jump.
        if !link.is_watched() && link.greeted {
            self.alert(peer);
        }
        Ok(sent)
    }

    /// Makes the peer look at its stream.
    #[inline(never)]
    pub fn alert(&mut self, peer: Peer) {
        if let Some(link) = self.links.get(peer).filter(|link| link.remote.is_some()) {
            return link.ring(&self.socket);
        }
        // The peer reads the stream after it has sent its hello. If the hello is here, attaching rings.
        self.read_socket_unasked();
    }

    /// Finds fragments for an empty class: those that readers have done with, or else new ones.
    #[cold]
    fn restock(&mut self, class: Class) {
        for button in 0..self.links.buttons() {
            if let Some(link) = self.links.at_button(button).and_then(|peer| self.links.get(peer)) {
                link.outbox.reclaim(&link.stream, &mut self.supplies);
            }
        }
        if self.supplies.fragments.is_empty(class) {
            self.supplies.fragments.grow(class);
        }
    }

    /// Asks each reader that this side waits for to ring when it has made room. Returns whether any is new.
    pub(super) fn ask_for_room(&mut self) -> bool {
        let mut asked = false;
        for &peer in &self.blocked {
            asked |=
                self.links.get(peer).is_some_and(|link| link.stream.own().wants_room().swap(1, Relaxed) == 0);
        }
        asked
    }
}

/// # Safety
///
/// `slot` is open, and came from [`Shm::lend_fragment`].
pub(super) unsafe fn fragment_of(slot: &Slot) -> Fragment {
    // SAFETY: the caller's promise.
    unsafe { Fragment::from_message(slot.data, Class(slot.token as u8)) }
}
