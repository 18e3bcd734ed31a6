//! Reservations: memory that a user packs a message into. Each is charged to the backlog when it is made,
//! so that its commit never lacks room.

use std::ptr::NonNull;

use corewire_btl::{Envelope, Error, Peer, Result, error};
use slotmap::DefaultKey;

use super::{Am, check_label, postponed::Waiting};
use crate::{
    completion::{Completion, Status},
    endpoint::{Endpoints, Flags, Storage},
    limits,
    memory::buffers::Buffer,
    proto::Stack,
    table::{Table, id_of, key_of},
};

/// An open reservation, as its user sees it.
#[derive(Clone, Copy, Debug)]
pub struct Reserved {
    /// Names it to a commit or an abort. It is never 0.
    pub id: u64,
    /// Where the message goes. Aligned to 8.
    pub data: NonNull<u8>,
    /// [`limits::SCRATCH`] private bytes, aligned to 16.
    pub scratch: NonNull<u8>,
}

/// What a commit says about the bytes that were packed.
#[derive(Clone, Copy, Debug)]
pub struct Packed {
    /// Chooses the handler.
    pub tag: u16,
    /// How many of the bytes are header.
    pub header_len: usize,
    /// How many bytes there are.
    pub len: usize,
}

pub(super) struct Reservation {
    peer: Peer,
    len: usize,
    charge: usize,
    scratch: Buffer,
    /// `None` after a commit that kept the scratch.
    storage: Option<Storage>,
}

pub(super) type Reservations = Table<DefaultKey, Reservation>;

impl Am {
    /// `None` means retry.
    #[inline]
    pub fn reserve(&mut self, stack: &mut Stack, peer: Peer, len: usize) -> Result<Option<Reserved>> {
        self.reserve_for(stack, peer, len, None)
    }

    /// The same, for a message whose `tag` may be known already.
    #[inline(always)]
    pub(super) fn reserve_for(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        len: usize,
        tag: Option<u16>,
    ) -> Result<Option<Reserved>> {
        stack.endpoints.check_destination(peer)?;
        if len > limits::RESERVATION {
            return Err(error!(Limit, "cannot reserve {len} bytes: the limit is {}", limits::RESERVATION));
        }
        let has_room = !self.requested.is_needed(stack, peer, len)
            || stack.rendezvous.has_room(&mut stack.endpoints, peer);
        let endpoints = &mut stack.endpoints;
        let is_admitted = has_room
            && match tag {
                Some(tag) => endpoints.admits(peer, tag),
                None => endpoints.admits_reservation(peer),
            };
        let charge = is_admitted.then(|| endpoints.charge(peer, len));
        let Some(charge) = charge.flatten() else { return Ok(None) };
        let memory = endpoints.buffers.take(limits::SCRATCH).and_then(|scratch| {
            match endpoints.take_storage(peer, len) {
                Ok(storage) => Ok((scratch, storage)),
                Err(error) => {
                    endpoints.buffers.give(scratch);
                    Err(error)
                }
            }
        });
        let (scratch, storage) = memory.inspect_err(|_| endpoints.refund(peer, charge))?;
        let (data, private) = (storage.data(), scratch.data());
        let key =
            self.reservations.insert(Reservation { peer, len, charge, scratch, storage: Some(storage) });
        Ok(Some(Reserved { id: id_of(key), data, scratch: private }))
    }

    /// Sends a reservation, and takes `completion` if it answers queued. An error leaves it open.
    #[inline]
    pub fn commit(
        &mut self,
        stack: &mut Stack,
        id: u64,
        Packed { tag, header_len, len }: Packed,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let reservation =
            self.reservations.get_mut(key_of(id)).filter(|reservation| reservation.storage.is_some());
        let &mut Reservation { peer, len: reserved, charge, ref mut storage, .. } =
            reservation.ok_or_else(|| not_open(id))?;
        check_label(tag, header_len)?;
        if len > reserved || header_len > len {
            return Err(error!(
                Invalid,
                "cannot commit {len} bytes, {header_len} of them header, of the {reserved} reserved"
            ));
        }
        stack.endpoints.check_destination(peer)?;
        let envelope = Envelope { tag, header_len: header_len as u8, len: len as u32 };
        let mut packed = storage.take();
        let sent = match packed.take_if(|_| stack.endpoints.must_postpone(peer)) {
            Some(storage) => {
                let waiting =
                    Waiting { envelope, storage, charge, large: None, completion: completion.take() };
                self.postpone(&mut stack.endpoints, peer, waiting);
                Ok(Status::Queued)
            }
            None => self
                .send_packed(
                    stack,
                    peer,
                    envelope,
                    (&mut packed, charge),
                    flags.contains(Flags::MORE),
                    completion,
                )
                .inspect(|_| stack.endpoints.spend_credit(peer, tag, len)),
        };
        let status = sent.inspect_err(|_| self.reservations[key_of(id)].storage = packed)?;
        if !flags.contains(Flags::KEEP_SCRATCH) {
            self.abort(&mut stack.endpoints, id)?;
        }
        Ok(status)
    }

    /// As [`Endpoints::commit`], by rendezvous if the peer's network needs that.
    #[inline(always)]
    pub(super) fn send_packed(
        &mut self,
        stack: &mut Stack,
        peer: Peer,
        envelope: Envelope,
        (storage, charge): (&mut Option<Storage>, usize),
        more: bool,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        match storage.take_if(|_| self.requested.is_needed(stack, peer, envelope.len as usize)) {
            Some(storage) => {
                self.requested.offer(stack, peer, envelope, (storage, charge), completion.take());
                Ok(Status::Queued)
            }
            None => stack.endpoints.commit(peer, envelope, (storage, charge), more, completion),
        }
    }

    /// Frees what is left of a reservation.
    #[inline]
    pub fn abort(&mut self, endpoints: &mut Endpoints, id: u64) -> Result<()> {
        let Reservation { peer, charge, scratch, storage, .. } =
            self.reservations.remove(key_of(id)).ok_or_else(|| not_open(id))?;
        endpoints.buffers.give(scratch);
        if let Some(storage) = storage {
            endpoints.release_storage(peer, storage);
            endpoints.refund(peer, charge);
        }
        Ok(())
    }
}

#[cold]
fn not_open(id: u64) -> Error {
    error!(Invalid, "reservation {id:#x} is not open")
}
