//! Sending a payload that its caller packs in place: into the transport's own memory, wherever that lends any.

use std::{ptr::NonNull, slice};

use corewire_btl::{Envelope, Outgoing, Peer, Result, Sent};

use super::{Endpoints, Sender, Storage};
use crate::completion::{Completion, Status};

/// A message whose payload has yet to be packed.
pub struct Unpacked<'a, F: Fn(NonNull<[u8]>)> {
    /// The message, with no payload.
    pub front: Outgoing<'a>,
    /// The payload's length: at most [`limits::SMALL`](crate::limits::SMALL).
    pub len: usize,
    /// Fills the payload. It is called at most once.
    pub pack: F,
}

impl<F: Fn(NonNull<[u8]>)> Unpacked<'_, F> {
    fn envelope(&self) -> Envelope {
        Envelope { len: (self.front.header.len() + self.len) as u32, ..self.front.envelope() }
    }

    /// # Safety
    ///
    /// `start` is writable for the whole message.
    unsafe fn write_to(&self, start: NonNull<u8>) {
        let header = self.front.header;
        // SAFETY: the caller's promise.
        unsafe {
            start.as_ptr().copy_from_nonoverlapping(header.as_ptr(), header.len());
            (self.pack)(NonNull::slice_from_raw_parts(start.add(header.len()), self.len));
        }
    }
}

impl Endpoints {
    /// As [`send_covered`](Self::send_covered).
    #[inline]
    pub fn send_packed(
        &mut self,
        peer: Peer,
        message: &Unpacked<'_, impl Fn(NonNull<[u8]>)>,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        if self.push_packed(peer, message) {
            return Ok(Status::Done);
        }
        let mut storage = Some(self.pack_into_storage(peer, message)?);
        let sent = self.commit(peer, message.envelope(), (&mut storage, 0), message.front.more, completion);
        storage.into_iter().for_each(|storage| self.release_storage(peer, storage));
        sent
    }

    /// As [`send_control`](Self::send_control).
    pub fn send_packed_control(
        &mut self,
        peer: Peer,
        message: &Unpacked<'_, impl Fn(NonNull<[u8]>)>,
    ) -> bool {
        match self.send_packed(peer, message, &mut None) {
            Ok(status) => return status == Status::Done,
            Err(error) if self.peers[peer].check().is_ok() => self.give_up_on(peer, error),
            Err(_) => {}
        }
        false
    }

    /// As [`transmit`](Self::transmit).
    pub fn transmit_packed(
        &mut self,
        peer: Peer,
        message: &Unpacked<'_, impl Fn(NonNull<[u8]>)>,
    ) -> Result<Sent> {
        let route = self.peers[peer].route;
        if self.push_packed(peer, message) {
            return Ok(Sent::Done);
        } else if self.is_leaving(route) || !self.peers[peer].is_settled() {
            return Ok(Sent::Full);
        }
        let storage = self.pack_into_storage(peer, message)?;
        // SAFETY: the storage holds the message, and a slot was reserved on this route for its length.
        let sent = unsafe {
            match &storage {
                Storage::Slot(slot) => {
                    let sent = self.transports.commit(route, peer, slot, message.envelope());
                    self.note_sent(peer, sent)
                }
                Storage::Buffer(buffer) => {
                    let mut whole = message.front;
                    let payload = buffer.data().add(whole.header.len());
                    whole.payload = slice::from_raw_parts(payload.as_ptr(), message.len);
                    self.transmit(peer, whole)
                }
            }
        };
        if !matches!((&storage, &sent), (Storage::Slot(_), Ok(Sent::Done | Sent::Taken))) {
            self.release_storage(peer, storage);
        }
        sent
    }

    #[inline(always)]
    fn push_packed(&mut self, peer: Peer, message: &Unpacked<'_, impl Fn(NonNull<[u8]>)>) -> bool {
        let sender = self.peers.sender(peer).filter(|_| message.envelope().len as usize > Sender::LONGEST);
        let (Some(sender), Some(shm)) = (sender, &mut self.transports.shm) else { return false };
        // SAFETY: the table has no sender once the peer's failure has been heard, and shm lends the envelope's length.
        let pushed = unsafe { shm.push_packed(sender, message.envelope(), |start| message.write_to(start)) };
        self.note_pushed(peer, pushed, message.envelope().len as usize)
    }

    fn pack_into_storage(
        &mut self,
        peer: Peer,
        message: &Unpacked<'_, impl Fn(NonNull<[u8]>)>,
    ) -> Result<Storage> {
        self.peers[peer].check()?;
        let storage = self.take_storage(peer, message.envelope().len as usize)?;
        // SAFETY: it was taken for this length.
        unsafe { message.write_to(storage.data()) };
        Ok(storage)
    }
}
