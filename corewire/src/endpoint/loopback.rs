//! The `self` transport: a bounded queue from a context to itself.

use std::{
    collections::VecDeque,
    ptr::{self, NonNull},
    time::Duration,
};

use corewire_btl::{
    Access, Attributes, Btl, Envelope, Error, Event, Identity, Incoming, Outgoing, Peer, Result, Sent,
    SingleCopy, Sleep, error,
};

use crate::memory::buffers::{self, Buffer, Buffers};

const CAPACITY: usize = 256 << 10;

#[derive(Debug)]
pub struct Loopback {
    /// Whether a poll could find anything.
    has_events: bool,
    queue: VecDeque<(Envelope, Buffer)>,
    queued_bytes: usize,
    /// How many more messages this pass delivers. Those that handlers send wait for the next.
    pass: Option<usize>,
    lent: Option<Buffer>,
    pinned: Option<Buffer>,
    owes_room: bool,
    failure: Option<Error>,
    peer: Peer,
    identity: Identity,
    buffers: Buffers,
}

impl Loopback {
    pub const NAME: &str = "self";

    pub fn new(identity: Identity) -> Result<Self> {
        Ok(Self {
            has_events: false,
            queue: VecDeque::new(),
            queued_bytes: 0,
            pass: None,
            lent: None,
            pinned: None,
            owes_room: false,
            failure: None,
            peer: Peer(0),
            identity,
            buffers: Buffers::new()?,
        })
    }

    #[inline(always)]
    pub fn has_events(&self) -> bool {
        self.has_events
    }
}

/// The byte at an address that this context has lent to itself.
fn at(address: u64) -> Result<NonNull<u8>> {
    NonNull::new(ptr::with_exposed_provenance_mut(address as usize))
        .ok_or_else(|| error!(Protocol, "it has lent the address 0"))
}

// SAFETY: a lent buffer is given back by the next poll, and the only peer is this context.
unsafe impl Btl for Loopback {
    fn attributes(&self) -> Attributes {
        Attributes::new(Self::NAME, 200, buffers::LONGEST)
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn reaches(&mut self, identity: Identity, _: &[u8]) -> Result<()> {
        if identity == self.identity { Ok(()) } else { Err(error!(Unreachable, "it is another context")) }
    }

    fn connect(&mut self, peer: Peer, _: Identity, _: &[u8]) -> Result<()> {
        self.peer = peer;
        Ok(())
    }

    fn disconnect(&mut self, _: Peer, reason: Error) {
        (self.failure, self.has_events) = (Some(reason), true);
    }

    fn send(&mut self, _: Peer, message: Outgoing<'_>) -> Result<Sent> {
        if self.queued_bytes >= CAPACITY {
            self.owes_room = true;
            return Ok(Sent::Full);
        }
        let buffer = self.buffers.copy(message)?;
        self.queued_bytes += buffer.capacity();
        self.queue.push_back((message.envelope(), buffer));
        self.has_events = true;
        Ok(Sent::Done)
    }

    fn poll(&mut self) -> Option<Event> {
        if let Some(buffer) = self.lent.take() {
            self.buffers.give(buffer);
        }
        let left = self.pass.get_or_insert(self.queue.len());
        if *left > 0
            && let Some((envelope, buffer)) = self.queue.pop_front()
        {
            *left -= 1;
            self.queued_bytes -= buffer.capacity();
            return Some(Event::Message(Incoming {
                peer: self.peer,
                envelope,
                data: self.lent.insert(buffer).data(),
            }));
        }
        if std::mem::take(&mut self.owes_room) {
            return Some(Event::Room(self.peer));
        }
        if let Some(reason) = self.failure.take() {
            return Some(Event::Failed(self.peer, reason));
        }
        (self.pass, self.has_events) = (None, !self.queue.is_empty());
        None
    }

    fn pin(&mut self) -> bool {
        self.pinned = self.lent.take();
        true
    }

    fn unpin(&mut self) {
        self.pinned.take().into_iter().for_each(|buffer| self.buffers.give(buffer));
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        if self.has_events {
            sleep.wake_after(Duration::ZERO);
        }
    }

    fn single_copy(&mut self, _: Peer) -> SingleCopy {
        SingleCopy::Preferred
    }

    unsafe fn read(&mut self, _: Peer, local: *mut [u8], remote: u64) -> Result<()> {
        // SAFETY: the caller's promise, and the peer's memory is this process's.
        unsafe { Access::Get(NonNull::new_unchecked(local)).apply(at(remote)?) };
        Ok(())
    }

    unsafe fn write(&mut self, _: Peer, local: *const [u8], remote: u64) -> Result<()> {
        // SAFETY: as in `read`.
        unsafe { Access::Put(NonNull::new_unchecked(local.cast_mut())).apply(at(remote)?) };
        Ok(())
    }

    fn describe(&mut self, _: Peer) -> String {
        "it is this context".to_owned()
    }
}
