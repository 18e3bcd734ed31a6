//! Sending: inline or in a fragment, and then making sure that the peer will look.

use std::{hint, ptr::NonNull, slice, sync::atomic::Ordering::Relaxed};

use corewire_btl::{Envelope, Outgoing, Peer, Result, Sent, Slot, error};

use super::Shm;
use crate::{
    fragment::{Class, Fragment, MAX_MESSAGE},
    link::Link,
    memory::{SHORT, Span},
    outbox::{ALWAYS_INLINE, Supplies},
    record::{Header, Kind},
};

/// What [`Sender::push`] did.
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

/// A way to one peer's stream that needs no lookup.
#[derive(Clone, Copy, Debug)]
pub struct Sender(NonNull<Link>);

impl Sender {
    /// The longest message that it takes.
    pub const LONGEST: usize = SHORT;

    /// The common case of a send: a short message, to a peer that is polling for it, with room to spare. It calls nothing.
    ///
    /// # Safety
    ///
    /// Its transport is not otherwise in use, and has not yet given the peer's [`Event::Failed`](corewire_btl::Event::Failed).
    #[inline(always)]
    pub unsafe fn push(mut self, message: Outgoing<'_>) -> Pushed {
        // SAFETY: the caller's promise. A link lasts until that event.
        let (link, header) = (unsafe { self.0.as_mut() }, Header::message(Kind::Inline, message.envelope()));
        let is_sent = message.size() <= Self::LONGEST
            && link.is_watched()
            && link.stream.push(header, message.header, message.payload);
        Pushed::after(is_sent, link)
    }
}

impl Pushed {
    #[inline(always)]
    fn after(is_sent: bool, link: &Link) -> Self {
        if is_sent && link.is_watched() {
            return Self::Yes;
        }
        hint::cold_path();
        if is_sent { Self::Unheard } else { Self::No }
    }
}

impl Shm {
    /// The sender to `peer`, if there is a link.
    pub fn sender(&self, peer: Peer) -> Option<Sender> {
        self.links.pointer(peer).map(Sender)
    }

    /// As [`Sender::push`], for a message of up to 64 KiB.
    ///
    /// # Safety
    ///
    /// `sender` is this transport's, which has not yet given the peer's [`Event::Failed`](corewire_btl::Event::Failed).
    #[inline(always)]
    pub unsafe fn push_long(&mut self, mut sender: Sender, message: Outgoing<'_>) -> Pushed {
        // SAFETY: the caller's promise. A link lasts until that event.
        let link = unsafe { sender.0.as_mut() };
        let is_sent = link.is_watched()
            && link.outbox.send(message, &mut link.stream, &mut self.supplies) == Sent::Done;
        Pushed::after(is_sent, link)
    }

    /// As [`push_long`](Self::push_long), for a message that `fill` writes in place. It goes only in a fragment that
    /// changes hands, so a caller that is refused should [reserve](corewire_btl::Btl::reserve) one.
    ///
    /// # Safety
    ///
    /// As that.
    #[inline(always)]
    pub unsafe fn push_packed(
        &mut self,
        mut sender: Sender,
        envelope: Envelope,
        fill: impl FnOnce(NonNull<u8>),
    ) -> Pushed {
        // SAFETY: the caller's promise. A link lasts until that event.
        let link = unsafe { sender.0.as_mut() };
        let is_sent = link.is_watched()
            && link
                .outbox
                .send_packed(envelope, &mut link.stream, &mut self.supplies, |span| fill(span.base()));
        Pushed::after(is_sent, link)
    }

    #[inline]
    pub(super) fn send_message(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let len = message.size();
        if len > MAX_MESSAGE {
            return Err(error!(
                Limit,
                "cannot send {len} bytes in one shm message: the limit is {MAX_MESSAGE}"
            ));
        }
        let mut is_restocked = false;
        loop {
            let sent = self.transmit(
                peer,
                #[inline(always)]
                |link, supplies| link.outbox.send(message, &mut link.stream, supplies),
            )?;
            match Class::of(len).filter(|_| sent == Sent::Scarce && !is_restocked) {
                Some(class) => self.restock(class),
                None => return Ok(sent),
            }
            is_restocked = true;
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
        let segment = self.segment().span();
        // SAFETY: the caller's promise. The handle is used only once the message has been sent.
        let fragment = || unsafe { fragment_of(segment, slot) };
        if envelope.len as usize > ALWAYS_INLINE {
            return self.transmit(peer, |link, supplies| {
                link.outbox.send_filled(fragment(), envelope, &mut link.stream, supplies)
            });
        }
        // SAFETY: the slot is at least this long.
        let bytes = unsafe { slice::from_raw_parts(slot.data.as_ptr(), envelope.len as usize) };
        let (header, payload) = bytes.split_at(envelope.header_len.into());
        let sent = self.send_message(peer, Outgoing::new(envelope.tag, header, payload))?;
        if sent == Sent::Done {
            self.supplies.fragments.give(fragment());
        }
        Ok(sent)
    }

    /// Makes an `attempt` to write to an open link, and sees to what follows from its answer.
    #[inline(always)]
    fn transmit(&mut self, peer: Peer, attempt: impl Fn(&mut Link, &mut Supplies) -> Sent) -> Result<Sent> {
        let mut link = self.links.require(peer)?;
        if !link.is_watched() {
            self.heed_farewell(peer);
            link = self.links.require(peer)?;
        }
        link.check_open()?;
        let mut progress = None;
        let sent = loop {
            let sent = if link.greeted { attempt(link, &mut self.supplies) } else { Sent::Full };
            match progress {
                _ if sent != Sent::Full => break sent,
                // Room is owed when the reader moves on from a point at which there was none.
                None => progress = Some(link.progress()),
                Some(progress) => {
                    self.blocked.extend((!link.set_blocked(Some(progress))).then_some(peer));
                    break sent;
                }
            }
        };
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
pub(super) unsafe fn fragment_of(segment: Span, slot: &Slot) -> Fragment {
    // SAFETY: the caller's promise.
    unsafe { Fragment::at(segment, slot.data, Class(slot.token as u8)) }
}
