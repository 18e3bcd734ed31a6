//! Packing: messages lie end to end as records, so that a burst is one message on the network.
//!
//! ```text
//! len: u32 | tag: u16 | header length: u8 | kind: u8 | header, payload | zeroes, to a multiple of 8
//! ```
//!
//! Numbers are little-endian. Kind 0 is a message, and a transport may give the others a meaning.

use std::ptr::NonNull;

use corewire_btl::{Envelope, Incoming, MAX_HEADER, Outgoing, Peer, Result, error};

/// The bytes in front of a record's message.
pub const PREFIX: usize = 8;
/// The kind of record that holds a message.
pub const MESSAGE: u8 = 0;

/// The bytes in the record of a message of `len` bytes.
#[inline(always)]
pub const fn size(len: usize) -> usize {
    PREFIX + len.next_multiple_of(8)
}

/// The longest message whose record fits `room` bytes.
pub const fn longest_in(room: usize) -> usize {
    (room - PREFIX) / 8 * 8
}

/// The front of a record.
#[inline(always)]
pub fn prefix(kind: u8, Envelope { tag, header_len, len }: Envelope) -> [u8; PREFIX] {
    (u64::from(len) | u64::from(tag) << 32 | u64::from(header_len) << 48 | u64::from(kind) << 56)
        .to_le_bytes()
}

/// The kind and the envelope in the front of a record. The caller checks the length.
#[inline(always)]
pub fn parse(prefix: [u8; PREFIX]) -> Result<(u8, Envelope)> {
    let word = u64::from_le_bytes(prefix);
    let envelope = Envelope { len: word as u32, tag: (word >> 32) as u16, header_len: (word >> 48) as u8 };
    if usize::from(envelope.header_len) > MAX_HEADER.min(envelope.len as usize) {
        return Err(error!(Protocol, "a record's header is too long"));
    }
    Ok(((word >> 56) as u8, envelope))
}

/// Writes `message` as a record of this `kind` to the start of `room`, and returns its size. `None` means that it does
/// not fit.
#[inline(always)]
pub fn pack(room: &mut [u8], kind: u8, message: &Outgoing<'_>) -> Option<usize> {
    let record = room.get_mut(..size(message.size()))?;
    // The padding goes first, so that nothing of an earlier message leaves with this one.
    *record.last_chunk_mut()? = [0; 8];
    let (front, body) = record.split_first_chunk_mut()?;
    *front = prefix(kind, message.envelope());
    let (header, rest) = body.split_at_mut(message.header.len());
    if !header.is_empty() {
        header.copy_from_slice(message.header);
    }
    rest[..message.payload.len()].copy_from_slice(message.payload);
    Some(record.len())
}

/// Takes the messages out of a run of whole records, in place.
#[derive(Debug)]
pub struct Unpacker {
    peer: Peer,
    next: NonNull<u8>,
    left: usize,
}

// SAFETY: the bytes are only read, and belong to no thread.
unsafe impl Send for Unpacker {}

impl Unpacker {
    /// Starts on `records`, which `peer` has sent.
    ///
    /// # Safety
    ///
    /// They are aligned to 8, and stay valid and unchanged while this or one of its messages is used.
    pub unsafe fn new(peer: Peer, records: NonNull<[u8]>) -> Self {
        Self { peer, next: records.cast(), left: records.len() }
    }
}

impl Iterator for Unpacker {
    /// A message, or the fault that ends the run.
    type Item = Result<Incoming>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let left = Some(std::mem::take(&mut self.left)).filter(|&left| left > 0)?;
        // SAFETY: the promise given to `new`.
        let front = (left >= PREFIX).then(|| parse(unsafe { self.next.cast().read() }));
        Some(match front {
            Some(Ok((MESSAGE, envelope))) if size(envelope.len as usize) <= left => {
                let size = size(envelope.len as usize);
                // SAFETY: the record is within the run.
                let (data, next) = unsafe { (self.next.add(PREFIX), self.next.add(size)) };
                (self.next, self.left) = (next, left - size);
                Ok(Incoming { peer: self.peer, envelope, data })
            }
            _ => Err(error!(Protocol, "a packet holds a malformed record")),
        })
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    fn unpack(records: &[u8]) -> Result<Vec<(Envelope, Vec<u8>)>> {
        // SAFETY: the callers' buffers are aligned, and outlive this call.
        let messages = unsafe { Unpacker::new(Peer(0), records.into()) };
        let copy = |Incoming { envelope, data, .. }| {
            // SAFETY: a message lies within the records.
            (envelope, unsafe { std::slice::from_raw_parts(data.as_ptr(), envelope.len as usize) }.to_vec())
        };
        messages.map(|message| message.map(copy)).collect()
    }

    #[test]
    fn a_burst_comes_out_as_it_went_in_and_carries_no_old_bytes() {
        let mut words = [u64::MAX; 7];
        let room = words.as_mut_bytes();
        let burst =
            [Outgoing::new(1, b"", b""), Outgoing::new(2, b"abc", b"defghi"), Outgoing::new(3, b"", b"j")];
        let len =
            burst.iter().fold(0, |len, message| len + pack(&mut room[len..], MESSAGE, message).unwrap());
        assert_eq!(pack(&mut room[len..], MESSAGE, &burst[2]), None);
        assert!(!room[..len].contains(&0xff));
        assert_eq!(
            unpack(&room[..len]).unwrap(),
            burst.map(|m| (m.envelope(), [m.header, m.payload].concat()))
        );
    }

    #[test]
    fn a_record_that_is_cut_short_or_misshapen_is_refused() {
        let mut words = [0u64; 3];
        let room = words.as_mut_bytes();
        assert_eq!(pack(room, MESSAGE, &Outgoing::new(2, b"abc", b"defghi")), Some(24));
        assert!((1..24).all(|len| unpack(&room[..len]).is_err()));
        room[6] = 10;
        assert!(unpack(room).is_err());
    }
}
