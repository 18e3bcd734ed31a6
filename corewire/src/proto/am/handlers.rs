//! The handlers by tag, and the way of a message to one.

use std::ptr::NonNull;

use corewire_btl::{Peer, Result};

use super::{Am, Arrived, check_label, unclaimed::Kept};
use crate::{
    completion::{Caller, Installed},
    endpoint::{Endpoints, Pending, Stage, credit::Tags},
    limits,
    proto::Stack,
};

/// It takes an [`Arrived`] in parts that each fit a register: see [`erase`].
pub type Handler = dyn FnMut(Caller, u64, NonNull<u8>, usize, u64);

/// Makes a [`Handler`].
pub fn erase(mut handler: impl FnMut(Caller, Arrived) + 'static) -> Box<Handler> {
    Box::new(move |caller, label, data, len, offer| {
        let (peer, tag, header_len) = (Peer((label >> 32) as u32), (label >> 16) as u16, (label >> 8) as u8);
        handler(caller, Arrived { peer, tag, header_len, data, len, offer })
    })
}

/// Runs a handler.
///
/// # Safety
///
/// It has not been dropped, and is not running.
#[inline(always)]
pub unsafe fn run(
    caller: Caller,
    (mut handler, Arrived { peer, tag, header_len, data, len, offer }): Delivery,
) {
    let label = u64::from(peer.0) << 32 | u64::from(tag) << 16 | u64::from(header_len) << 8;
    // SAFETY: the caller's promise.
    unsafe { handler.as_mut()(caller, label, data, len, offer) }
}

/// A message, and the handler that progress is to give it to.
pub type Delivery = (NonNull<Handler>, Arrived);

pub(super) struct Handlers {
    /// The handlers, while no kept message would be passed, and delivery is not suspended. Otherwise none.
    ready: [Option<NonNull<Handler>>; limits::TAGS],
    is_suspended: bool,
    installed: Vec<Option<Installed<Handler>>>,
}

impl Handlers {
    pub fn new() -> Self {
        Self {
            ready: [None; limits::TAGS],
            is_suspended: false,
            installed: (0..limits::TAGS).map(|_| None).collect(),
        }
    }

    pub fn missing(&self) -> Tags {
        (0..limits::TAGS as u16).filter(|&tag| self.get(tag).is_none()).collect()
    }

    fn get(&self, tag: u16) -> Option<NonNull<Handler>> {
        self.installed[usize::from(tag)].as_ref().map(Installed::get)
    }
}

impl Am {
    /// The handler that a message with `tag` can go to at once. The library's own tags have none.
    #[inline(always)]
    pub fn handler(&self, tag: u16) -> Option<NonNull<Handler>> {
        *self.handlers.ready.get(usize::from(tag))?
    }

    /// Sets or removes a handler. It takes `handler` unless it fails.
    pub fn set_handler(
        &mut self,
        stack: &mut Stack,
        tag: u16,
        handler: &mut Option<Box<Handler>>,
    ) -> Result<()> {
        check_label(tag, 0)?;
        stack.endpoints.check_running()?;
        let replaced = Installed::replace(&mut self.handlers.installed[usize::from(tag)], handler.take());
        replaced.into_iter().for_each(|notice| stack.endpoints.notify(notice));
        let claimed = self.handlers.get(tag).map_or_else(Vec::new, |_| self.unclaimed.claim(tag));
        self.sort(&mut stack.endpoints, claimed);
        self.bequeath_returned(stack);
        self.review_holds(&mut stack.endpoints);
        Ok(())
    }

    /// Stops delivering messages. A sender that has been told to hold some would wait for ever, so it is refused.
    pub fn begin_close(&mut self, endpoints: &mut Endpoints) {
        let installed = self.handlers.installed.iter_mut();
        installed
            .filter_map(|slot| Installed::replace(slot, None))
            .for_each(|notice| endpoints.notify(notice));
        self.sort(endpoints, Vec::new());
        self.unclaimed.held().for_each(|peer| endpoints.refuse_service(peer));
    }

    /// Returns a user's message with its handler, or else keeps a copy of it.
    #[inline]
    pub fn arrive(&mut self, endpoints: &mut Endpoints, message: Arrived) -> Result<Option<Delivery>> {
        match self.handler(message.tag) {
            Some(handler) => return Ok(Some((handler, message))),
            None if endpoints.stage != Stage::Open => {}
            None => self.keep_copy(endpoints, message)?,
        }
        Ok(None)
    }

    /// Keeps a copy of a message, for [`take_claimed`](Self::take_claimed) or for a later handler.
    pub fn keep_copy(&mut self, endpoints: &mut Endpoints, message: Arrived) -> Result<()> {
        Kept::copy(endpoints, message).map(|kept| self.keep(endpoints, kept))
    }

    /// Has every message kept from now on.
    pub fn suspend_delivery(&mut self) {
        if !std::mem::replace(&mut self.handlers.is_suspended, true) {
            self.review_ready();
        }
    }

    pub fn resume_delivery(&mut self) {
        if std::mem::take(&mut self.handlers.is_suspended) {
            self.review_ready();
        }
    }

    /// Whether a message from `peer` waits for nothing but a pass.
    pub fn has_claimed_from(&self, peer: Peer) -> bool {
        self.claimed_counts.get(peer).is_some()
    }

    /// Stands for the messages that have been kept so far.
    pub fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// Whether one of those `arrivals` waits for nothing but a pass.
    pub fn has_claimed_among(&self, arrivals: u64) -> bool {
        self.claimed.front().is_some_and(|oldest| oldest.serial <= arrivals)
    }

    /// Whether a kept message has its handler now.
    #[inline]
    pub fn has_claimed(&self) -> bool {
        !self.claimed.is_empty()
    }

    /// The oldest such message.
    #[inline]
    pub fn take_claimed(&mut self, endpoints: &mut Endpoints) -> Option<Delivery> {
        let Kept { message, buffer, .. } = self.claimed.pop_front()?;
        match self.claimed_counts.get_mut(message.peer) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.claimed_counts.remove(message.peer),
        }
        endpoints.lend(buffer);
        let handler = self.handlers.get(message.tag);
        if self.claimed.is_empty() {
            self.review_ready();
        }
        Some((handler?, message))
    }

    /// Puts a message behind those that have a handler, or else those that have none.
    pub(super) fn keep(&mut self, endpoints: &mut Endpoints, mut kept: Kept) {
        let Arrived { peer, tag, .. } = kept.message;
        if kept.serial == 0 {
            self.arrivals += 1;
            kept.serial = self.arrivals;
        }
        if self.handlers.get(tag).is_some() {
            self.claimed.push_back(kept);
            match self.claimed_counts.get_mut(peer) {
                Some(count) => *count += 1,
                None => self.claimed_counts.insert(peer, 1),
            }
            endpoints.pending |= Pending::PROTOCOL;
            if self.claimed.len() == 1 {
                self.review_ready();
            }
        } else {
            self.unclaimed.push(kept);
            self.check_share(endpoints, peer);
        }
    }

    /// Sorts the claimed messages, and some `more`, by whether they have a handler now. They keep the order that they
    /// came in, whichever handler was set first.
    fn sort(&mut self, endpoints: &mut Endpoints, mut more: Vec<Kept>) {
        more.extend(std::mem::take(&mut self.claimed));
        self.claimed_counts = Default::default();
        more.sort_by_key(|kept| kept.serial);
        more.into_iter().for_each(|kept| self.keep(endpoints, kept));
        self.review_ready();
    }

    fn review_ready(&mut self) {
        self.handlers.ready = match self.handlers.is_suspended || self.has_claimed() {
            true => [None; limits::TAGS],
            false => std::array::from_fn(|tag| self.handlers.get(tag as u16)),
        };
    }
}
