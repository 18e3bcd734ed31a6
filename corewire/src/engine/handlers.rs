//! The handlers by tag, the listener, and the messages that have waited for their handler.

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Envelope, Error, ErrorKind, Incoming, Outgoing, Peer, Result};
use corewire_shm::Run;

use super::{
    Engine,
    credit::Tags,
    departed::REMEMBERED,
    notices::{Notice, Notices},
    sending::check_label,
    unclaimed::{Kept, Unclaimed},
};
use crate::{PeerEvent, cell::Core, limits};

/// A user's handler.
pub trait Handler {
    fn handle(&mut self, core: &Core, message: &Arrived);

    /// Handles messages that are `like` the last, while the core is calm. Returns how many there were.
    fn handle_run(&mut self, core: &Core, like: &Arrived, run: Run) -> usize;
}

pub type Listener = dyn FnMut(&Core, Peer, PeerEvent);

/// Owns a callback through a raw pointer, so that progress can call it while the engine is borrowed again.
pub struct Installed<F: ?Sized>(NonNull<F>);

impl<F: ?Sized + 'static> Installed<F> {
    /// Puts `callback` in `slot`. The one that was there may be running, so progress drops it later.
    fn replace(slot: &mut Option<Self>, callback: Option<Box<F>>, notices: &mut Notices) {
        let new = callback.map(|callback| Self(NonNull::from(Box::leak(callback))));
        if let Some(old) = std::mem::replace(slot, new) {
            notices.push(Notice::Discard(Box::new(old)));
        }
    }
}

impl<F: ?Sized> Drop for Installed<F> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and a callback is dropped only when none is running.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// A message for a user. Its bytes are lent until the engine is asked for the next one.
#[derive(Clone, Copy, Debug)]
pub struct Arrived {
    pub peer: Peer,
    pub tag: u16,
    pub header_len: u8,
    /// The header, and the payload unless this is an offer.
    pub data: NonNull<u8>,
    /// The payload's length.
    pub len: usize,
    /// The offer's name, or 0.
    pub offer: u64,
}

impl From<Incoming> for Arrived {
    /// A user's message that came whole.
    #[inline(always)]
    fn from(Incoming { peer, envelope: Envelope { tag, header_len, len }, data }: Incoming) -> Self {
        Self { peer, tag, header_len, data, len: len as usize - usize::from(header_len), offer: 0 }
    }
}

impl Arrived {
    fn lent_len(&self) -> usize {
        usize::from(self.header_len) + if self.offer == 0 { self.len } else { 0 }
    }
}

pub struct Handlers {
    /// The handlers that no unclaimed message is waiting for.
    ready: [Option<NonNull<dyn Handler>>; limits::TAGS],
    installed: Vec<Option<Installed<dyn Handler>>>,
    listener: Option<Installed<Listener>>,
    /// The failures that came while there was no listener.
    missed: Vec<(Peer, Error)>,
    pub(super) unclaimed: Unclaimed,
    /// Unclaimed messages whose handler has come, oldest first.
    claimed: VecDeque<Kept>,
}

impl Handlers {
    pub fn new(limit: usize) -> Self {
        Self {
            ready: [None; limits::TAGS],
            installed: (0..limits::TAGS).map(|_| None).collect(),
            listener: None,
            missed: Vec::new(),
            unclaimed: Unclaimed::new(limit),
            claimed: VecDeque::new(),
        }
    }

    /// The handler that a message with `tag` can go to at once.
    #[inline(always)]
    pub fn ready(&self, tag: u16) -> Option<NonNull<dyn Handler>> {
        *self.ready.get(usize::from(tag))?
    }

    #[inline(always)]
    pub fn has_claimed(&self) -> bool {
        !self.claimed.is_empty()
    }

    pub fn has_listener(&self) -> bool {
        self.listener.is_some()
    }

    pub(super) fn unhandled(&self) -> Tags {
        (0..limits::TAGS as u16).filter(|&tag| self.installed(tag).is_none()).collect()
    }

    /// Keeps the failure of `peer` from any later listener.
    pub(super) fn forget(&mut self, peer: Peer) {
        self.missed.retain(|&(failed, _)| failed != peer);
    }

    fn installed(&self, tag: u16) -> Option<NonNull<dyn Handler>> {
        self.installed[usize::from(tag)].as_ref().map(|handler| handler.0)
    }

    /// Sorts the waiting messages by whether they have a handler, once `tag` has gained one or any has lost one.
    fn sort(&mut self, tag: u16) {
        for kept in std::mem::take(&mut self.claimed) {
            self.keep(kept);
        }
        if self.installed(tag).is_some() {
            self.claimed.extend(self.unclaimed.claim(tag));
        }
        self.make_ready();
    }

    fn keep(&mut self, kept: Kept) {
        match self.installed(kept.0.tag) {
            Some(_) => self.claimed.push_back(kept),
            None => self.unclaimed.push(kept),
        }
    }

    /// Readies the handlers that no message is waiting for.
    fn make_ready(&mut self) {
        self.ready = std::array::from_fn(|tag| self.installed(tag as u16));
        self.claimed.iter().for_each(|(message, _)| self.ready[usize::from(message.tag)] = None);
    }
}

impl Engine {
    /// Takes `handler` unless it fails.
    pub fn set_handler(&mut self, tag: u16, handler: &mut Option<Box<dyn Handler>>) -> Result<()> {
        check_label(tag, 0)?;
        self.check_running()?;
        Installed::replace(&mut self.handlers.installed[usize::from(tag)], handler.take(), &mut self.notices);
        self.handlers.sort(tag);
        self.bequeath_returned();
        self.review_holds();
        Ok(())
    }

    pub fn set_listener(&mut self, listener: Option<Box<Listener>>) {
        if listener.is_some() {
            self.unheard.clear();
            for (peer, error) in std::mem::take(&mut self.handlers.missed) {
                self.notices.push(Notice::Peer(peer, PeerEvent::Failed(error)));
            }
        }
        Installed::replace(&mut self.handlers.listener, listener, &mut self.notices);
    }

    /// The listener, if it is to hear `event` now. A failure that it is not to hear is kept for later.
    pub fn listener_for(&mut self, peer: Peer, event: &PeerEvent) -> Option<NonNull<Listener>> {
        let listener = self.handlers.listener.as_ref().map(|listener| listener.0);
        let PeerEvent::Failed(error) = event else { return listener };
        match listener {
            // The peer's last messages may be among these, and a flush runs notices without a pass.
            Some(_) if self.handlers.has_claimed() => {
                self.notices.push(Notice::Peer(peer, event.clone()));
                return None;
            }
            Some(_) => {}
            None => {
                self.handlers.missed.push((peer, error.clone()));
                let has_room = self.job.has_rank(peer) || self.unheard.len() < REMEMBERED;
                self.unheard
                    .extend((has_room && error.kind() != ErrorKind::PeerClosed).then(|| error.clone()));
            }
        }
        self.note_departure(peer);
        listener
    }

    /// Stops delivering messages, for a close.
    pub(super) fn remove_handlers(&mut self) {
        for slot in &mut self.handlers.installed {
            Installed::replace(slot, None, &mut self.notices);
        }
        self.handlers.sort(0);
    }

    /// Keeps a copy of a message whose handler is not ready.
    #[cold]
    pub(super) fn keep_unclaimed(&mut self, message: Arrived) -> Result<()> {
        // SAFETY: so many bytes are lent.
        let lent = unsafe { std::slice::from_raw_parts(message.data.as_ptr(), message.lent_len()) };
        let buffer = self.buffers.copy(Outgoing::new(message.tag, &[], lent))?;
        self.handlers.keep((Arrived { data: buffer.data(), ..message }, buffer));
        self.check_share(message.peer);
        Ok(())
    }

    /// The oldest message that waited for its handler.
    #[cold]
    pub(super) fn take_claimed(&mut self) -> Option<(NonNull<dyn Handler>, Arrived)> {
        let (message, buffer) = self.handlers.claimed.pop_front()?;
        self.lend(buffer);
        if self.handlers.claimed.is_empty() {
            self.handlers.make_ready();
        }
        Some((self.handlers.installed(message.tag)?, message))
    }
}
