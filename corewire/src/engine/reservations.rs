//! Reservations: memory that a user packs a message into. Each is charged to the backlog when it is made,
//! so that its commit never lacks room.

use std::{ptr::NonNull, slice};

use corewire_btl::{Envelope, Outgoing, Peer, Result, Sent, error};
use slotmap::{DefaultKey, Key};

use super::{
    Engine,
    backlog::{Entry, Storage, Then},
    key_named,
    notices::Completion,
    sending::check_label,
    table::Table,
};
use crate::{Flags, Status, buffers::Buffer, limits};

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

struct Unsent {
    peer: Peer,
    storage: Storage,
    len: usize,
    charge: usize,
}

pub struct Reservation {
    scratch: Buffer,
    /// `None` after a commit that kept the scratch.
    unsent: Option<Unsent>,
}

pub type Reservations = Table<DefaultKey, Reservation>;

impl Engine {
    /// `None` means retry.
    pub fn reserve(&mut self, peer: Peer, len: usize) -> Result<Option<Reserved>> {
        self.check_destination(peer)?;
        if len > limits::RESERVATION {
            return Err(error!(Limit, "cannot reserve {len} bytes: the limit is {}", limits::RESERVATION));
        }
        if !self.admits_reservation(peer) {
            return Ok(None);
        }
        let Some(charge) = self.charge(peer, len) else { return Ok(None) };
        let scratch = self.buffers.take(limits::SCRATCH).inspect_err(|_| self.refund(peer, charge))?;
        let route = self.peers[peer].route;
        let fits =
            len <= self.transports.attributes(route).max_message && self.peers[peer].negotiation.is_none();
        // Even an empty parcel moves a byte.
        let slot = fits.then(|| self.transports.get(route).reserve(peer, len.max(1))).flatten();
        let storage =
            match slot.map(Storage::Slot).map_or_else(|| self.buffers.take(len).map(Storage::Buffer), Ok) {
                Ok(storage) => storage,
                Err(error) => {
                    self.buffers.give(scratch);
                    self.refund(peer, charge);
                    return Err(error);
                }
            };
        let (data, private) = (storage.data(), scratch.data());
        let key = self
            .reservations
            .insert(Reservation { scratch, unsent: Some(Unsent { peer, storage, len, charge }) });
        Ok(Some(Reserved { id: key.data().as_ffi(), data, scratch: private }))
    }

    /// Sends a reservation, and takes `completion` if it answers queued. An error leaves it open.
    pub fn commit(
        &mut self,
        id: u64,
        packed: Packed,
        flags: Flags,
        completion: &mut Option<Completion>,
    ) -> Result<Status> {
        let (key, Packed { tag, header_len, len }) = (key_named(id), packed);
        let unsent = self.reservations.get(key).and_then(|reservation| reservation.unsent.as_ref());
        let unsent = unsent.ok_or_else(|| error!(Invalid, "reservation {id:#x} is not open"))?;
        check_label(tag, header_len)?;
        if len > unsent.len || header_len > len {
            let reserved = unsent.len;
            return Err(error!(
                Invalid,
                "cannot commit {len} bytes, {header_len} of them header, of the {reserved} reserved"
            ));
        }
        let (peer, envelope) = (unsent.peer, Envelope { tag, header_len: header_len as u8, len: len as u32 });
        self.check_destination(peer)?;
        let sent = match &unsent.storage {
            _ if !self.peers[peer].backlog.is_empty() || !self.goes_whole(peer, envelope) => Sent::Full,
            Storage::Slot(slot) => {
                // SAFETY: the slot is open, and was reserved on this route for at least this length.
                let sent = unsafe { self.transports.commit(self.peers[peer].route, peer, slot, envelope) };
                self.note_sent(peer, sent)?
            }
            Storage::Buffer(buffer) => {
                // SAFETY: the buffer is at least this long, and stays where it is during the send.
                let (header, payload) =
                    unsafe { slice::from_raw_parts(buffer.data().as_ptr(), len) }.split_at(header_len);
                self.send_now(peer, Outgoing::new(tag, header, payload).more(flags.contains(Flags::MORE)))?
            }
        };

        self.charge_commit(peer, tag, len);
        let Unsent { storage, charge, .. } =
            self.reservations[key].unsent.take().expect("it was found above");
        if !flags.contains(Flags::KEEP_SCRATCH) {
            self.abort(id)?;
        }
        if !sent.is_accepted() {
            self.enqueue(
                peer,
                Entry { envelope, storage, gone: 0, charge, then: Then::Sent(completion.take()) },
            );
            return Ok(Status::Queued);
        }
        if let Storage::Buffer(buffer) = storage {
            self.buffers.give(buffer);
        }
        self.refund(peer, charge);
        Ok(self.report_accepted(peer, sent, flags.contains(Flags::MORE), completion))
    }

    /// Frees what is left of a reservation.
    pub fn abort(&mut self, id: u64) -> Result<()> {
        let reservation = self.reservations.remove(key_named(id));
        let Reservation { scratch, unsent } =
            reservation.ok_or_else(|| error!(Invalid, "reservation {id:#x} is not open"))?;
        self.buffers.give(scratch);
        if let Some(Unsent { peer, storage, charge, .. }) = unsent {
            self.release_storage(peer, storage);
            self.refund(peer, charge);
        }
        Ok(())
    }
}
