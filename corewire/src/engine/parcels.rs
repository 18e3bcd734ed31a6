//! Rendezvous for a small message that is above a network's eager limit.
//!
//! It waits at the head of the backlog, and is offered like a large one. The receiver takes it into a buffer of
//! its own, and handles it as if it had just come. Nothing behind it is sent until then, which keeps the order.

use std::ptr::NonNull;

use corewire_btl::{Attributes, Envelope, Incoming, Peer, Result, error};

use super::{
    Engine,
    large::{Ending, InboundKey},
    wire::{Control, Parcel, Part},
};
use crate::{buffers::Buffer, limits};

/// Whether a message goes as a parcel. The library's shortest never do, since the rendezvous is made of them.
#[inline]
pub fn is_parcel(transport: &Attributes, Envelope { tag, len, .. }: Envelope) -> bool {
    len as isize > transport.eager_max
        && (usize::from(tag) < limits::TAGS || len as usize > Attributes::MIN_MESSAGE)
}

/// The bytes that a parcel's transfer moves. A transfer is never empty, and neither is a buffer.
fn transfer_len(envelope: Envelope) -> usize {
    (envelope.len as usize).max(1)
}

impl Engine {
    /// # Safety
    ///
    /// `data` holds the message, and stays valid until the transfer ends.
    pub(super) unsafe fn offer_parcel(&mut self, peer: Peer, envelope: Envelope, data: NonNull<u8>) {
        if usize::from(envelope.tag) < limits::TAGS {
            self.transports.count_protocol(self.peers[peer].route, |protocols| &mut protocols.rendezvous);
        }
        let data = NonNull::slice_from_raw_parts(data, transfer_len(envelope));
        // SAFETY: the caller's promise.
        unsafe { self.offer_control(peer, &Parcel { label: envelope.into() }, data, Ending::ParcelSent) }
    }

    pub(super) fn hear_parcel(
        &mut self,
        peer: Peer,
        parcel: Parcel,
        offer: InboundKey,
        len: usize,
    ) -> Result<()> {
        let envelope = parcel.label.envelope()?;
        if len != transfer_len(envelope) || std::mem::replace(&mut self.peers[peer].unpacking, true) {
            return Err(error!(
                Protocol,
                "a parcel has the wrong length, or comes before the last has ended"
            ));
        }
        let buffer = self.buffers.take(len)?;
        // SAFETY: the buffer is this long, and the transfer owns it.
        unsafe { self.receive_into(offer, buffer.data(), Ending::ParcelReceived(envelope, buffer)) };
        Ok(())
    }

    /// Has a parcel that has `arrived` handled before the next event.
    pub(super) fn unpack(&mut self, peer: Peer, envelope: Envelope, buffer: Buffer, arrived: bool) {
        self.peers[peer].unpacking = false;
        if envelope.tag == Part::TAG {
            self.owe_for_part(peer);
        }
        match arrived {
            true => self.unpacked = Some(Incoming { peer, envelope, data: self.lend(buffer) }),
            false => self.buffers.give(buffer),
        }
    }
}
