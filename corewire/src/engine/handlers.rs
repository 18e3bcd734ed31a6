//! The handlers by tag, and the messages that came before their tag had one.

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Envelope, Error, ErrorKind, Incoming, Outgoing, Peer, Result, error};
use corewire_shm::Run;

use super::{
    Engine,
    notices::{Notice, Notices},
    sending::check_label,
};
use crate::{
    PeerEvent,
    buffers::{Buffer, Buffers},
    cell::Core,
    limits, params,
};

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
    unclaimed: VecDeque<(Arrived, Buffer)>,
    /// Unclaimed messages whose handler has come, oldest first.
    claimed: VecDeque<(Arrived, Buffer)>,
    waiting_bytes: usize,
    limit: usize,
}

impl Handlers {
    pub fn new(limit: usize) -> Self {
        Self {
            ready: [None; limits::TAGS],
            installed: (0..limits::TAGS).map(|_| None).collect(),
            listener: None,
            missed: Vec::new(),
            unclaimed: VecDeque::new(),
            claimed: VecDeque::new(),
            waiting_bytes: 0,
            limit,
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

    pub fn dump(&self) -> Option<String> {
        let ((oldest, _), count) = (self.unclaimed.front()?, self.unclaimed.len());
        Some(format!(
            "{count} messages have no handler, the oldest with tag {} from {}",
            oldest.tag, oldest.peer
        ))
    }

    fn installed(&self, tag: u16) -> Option<NonNull<dyn Handler>> {
        self.installed[usize::from(tag)].as_ref().map(|handler| handler.0)
    }

    /// Sorts the waiting messages by whether they have a handler, and readies the handlers that have none.
    fn sort(&mut self) {
        let waiting =
            std::mem::take(&mut self.claimed).into_iter().chain(std::mem::take(&mut self.unclaimed));
        (self.claimed, self.unclaimed) =
            waiting.partition(|(message, _)| self.installed(message.tag).is_some());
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
        self.handlers.sort();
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
            Some(_) if self.handlers.has_claimed() => self.notices.push(Notice::Peer(peer, event.clone())),
            Some(_) => return listener,
            None => {
                self.handlers.missed.push((peer, error.clone()));
                self.unheard.extend((error.kind() != ErrorKind::PeerClosed).then(|| error.clone()));
            }
        }
        None
    }

    /// Stops delivering messages, for a close.
    pub(super) fn remove_handlers(&mut self) {
        for slot in &mut self.handlers.installed {
            Installed::replace(slot, None, &mut self.notices);
        }
        self.handlers.sort();
    }

    /// Keeps a copy of a message whose handler is not ready.
    #[cold]
    pub(super) fn keep_unclaimed(&mut self, message: Arrived) -> Result<()> {
        let handlers = &mut self.handlers;
        let claimed = handlers.installed(message.tag).is_some();
        let bytes = handlers.waiting_bytes + Buffers::capacity_for(message.lent_len());
        if bytes > handlers.limit && !claimed {
            let (tag, limit, name) = (message.tag, handlers.limit, params::UNCLAIMED_MAX.name);
            return Err(error!(
                Limit,
                "tag {tag} has no handler, and unclaimed messages exceed {limit} bytes ({name})"
            ));
        }
        // SAFETY: so many bytes are lent.
        let lent = unsafe { std::slice::from_raw_parts(message.data.as_ptr(), message.lent_len()) };
        let buffer = self.buffers.copy(Outgoing::new(message.tag, &[], lent))?;
        let queue = if claimed { &mut handlers.claimed } else { &mut handlers.unclaimed };
        queue.push_back((Arrived { data: buffer.data(), ..message }, buffer));
        handlers.waiting_bytes = bytes;
        Ok(())
    }

    /// The oldest message that waited for its handler.
    #[cold]
    pub(super) fn take_claimed(&mut self) -> Option<(NonNull<dyn Handler>, Arrived)> {
        let (message, buffer) = self.handlers.claimed.pop_front()?;
        self.handlers.waiting_bytes -= buffer.capacity();
        self.lend(buffer);
        if self.handlers.claimed.is_empty() {
            self.handlers.sort();
        }
        Some((self.handlers.installed(message.tag)?, message))
    }
}
