//! The handshake's messages on a byte stream. It does no I/O.
//!
//! ```text
//! "c" | version: u8 | refusal: u8 | length: u16 | a Noise message
//! ```

use std::io::{self, ErrorKind};

use crate::address;

/// No transport's own handshake starts with it.
pub const MAGIC: u8 = b'c';
const VERSION: u8 = address::VERSION as u8;
const HEADER: usize = 5;
/// The longest message. It fits any socket's buffer.
pub const LONGEST: usize = 4096;

/// Why a server hangs up. It goes in the clear, and has no message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Secret = 1,
    User,
    /// The client's frame was nonsense, perhaps for its version.
    Frame,
}

impl From<Refusal> for io::Error {
    fn from(refusal: Refusal) -> Self {
        let (kind, why) = match refusal {
            Refusal::Secret => (ErrorKind::PermissionDenied, "the two do not have the same COREWIRE_SECRET"),
            Refusal::User => {
                (ErrorKind::PermissionDenied, "the two are different users, and so need COREWIRE_SECRET")
            }
            Refusal::Frame => (ErrorKind::InvalidData, "it does not understand this context"),
        };
        Self::new(kind, why)
    }
}

pub fn encode(frame: Result<&[u8], Refusal>) -> Vec<u8> {
    let (refusal, message) = frame.map_or_else(|refusal| (refusal as u8, &[][..]), |message| (0, message));
    [&[MAGIC, VERSION, refusal], &(message.len() as u16).to_le_bytes()[..], message].concat()
}

/// Gathers a frame from reads that end anywhere.
#[derive(Debug, Default)]
pub struct Decoder(Vec<u8>);

impl Decoder {
    /// The next message, once `read` has given all of it, and no byte more. One above `longest` is an error, and so is a
    /// refusal.
    pub fn next(
        &mut self,
        longest: usize,
        mut read: impl FnMut(&mut [u8]) -> io::Result<usize>,
    ) -> io::Result<Option<Vec<u8>>> {
        loop {
            let (filled, whole) = (self.0.len(), self.whole_length(longest)?);
            if filled == whole {
                return Ok(Some(std::mem::take(&mut self.0).split_off(HEADER)));
            }
            self.0.resize(whole, 0);
            let count = read(&mut self.0[filled..]);
            self.0.truncate(filled + count.as_ref().map_or(0, |&count| count));
            match count {
                Ok(0) => return Err(io::Error::new(ErrorKind::UnexpectedEof, "it has hung up")),
                Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Ok(None),
                count => _ = count?,
            }
        }
    }

    /// Whether it has part of a frame.
    pub fn has_begun(&self) -> bool {
        !self.0.is_empty()
    }

    /// That of the frame, as far as it is known.
    fn whole_length(&self, longest: usize) -> io::Result<usize> {
        let invalid = |why: &str| Err(io::Error::new(ErrorKind::InvalidData, why));
        match self.0[..] {
            [first, ..] if first != MAGIC => invalid("what is there is not corewire"),
            [_, other, ..] if other != VERSION => {
                invalid(&format!("it has protocol version {other}, and this library has {VERSION}"))
            }
            [_, _, code @ 1..=u8::MAX, _, _, ..] => {
                let known = [Refusal::Secret, Refusal::User].into_iter().find(|&known| known as u8 == code);
                Err(known.unwrap_or(Refusal::Frame).into())
            }
            [_, _, _, low, high, ..] => match usize::from(u16::from_le_bytes([low, high])) {
                len if len > longest => invalid("its message is too long"),
                len => Ok(HEADER + len),
            },
            _ => Ok(HEADER),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn decode(mut bytes: &[u8]) -> io::Result<Option<Vec<u8>>> {
        Decoder::default().next(4, |room| bytes.read(&mut room[..1]))
    }

    #[test]
    fn a_frame_is_read_whole_or_refused_with_its_cause() {
        assert_eq!(decode(&encode(Ok(b"four"))).unwrap().unwrap(), b"four");
        for (bytes, cause) in [
            (&encode(Ok(b"four"))[..8], "hung up"),
            (&encode(Ok(b"seven")), "too long"),
            (&encode(Err(Refusal::Secret)), "same COREWIRE_SECRET"),
            (&encode(Err(Refusal::User)), "different users"),
            (b"HTTP/1.1", "not corewire"),
            (&[MAGIC, 99], "version 99"),
        ] {
            assert!(decode(bytes).unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
