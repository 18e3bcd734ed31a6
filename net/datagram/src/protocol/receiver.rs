//! The receiving half of a connection: restores the order, drops duplicates, and puts records together.

use std::collections::VecDeque;

use corewire_btl::{Error, Result, error};
use corewire_wire::{Buffer, Pool};

use super::{
    packet::{SPAN, Sack},
    seq::Seq,
};

/// What a data packet carries.
#[derive(Clone, Copy, Debug)]
pub struct Fragment<B> {
    bytes: B,
    /// How many of them lead up to the end of a record.
    whole: usize,
}

impl<'a> Fragment<&'a [u8]> {
    #[inline]
    pub fn new(bytes: &'a [u8], whole: usize) -> Result<Self> {
        match whole <= bytes.len() && (whole | bytes.len()).is_multiple_of(8) {
            true => Ok(Self { bytes, whole }),
            false => Err(error!(Protocol, "it has sent a malformed packet")),
        }
    }
}

/// How a packet stood to those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    InTurn,
    /// There is a gap before it, or before a later one.
    OutOfTurn,
    Duplicate,
}

#[derive(Debug)]
pub struct Receiver {
    /// The first packet that is missing.
    pub next: Seq,
    /// The packets from `next` to the last that has come early.
    early: VecDeque<Option<Fragment<Box<[u8]>>>>,
    /// The start of a record whose end has yet to come, and its length so far.
    partial: Option<(Buffer, usize)>,
    /// The bytes in the longest record that the peer has said it sends.
    longest: usize,
}

impl Receiver {
    pub fn new(longest: usize) -> Self {
        Self { next: Seq::FIRST, early: VecDeque::new(), partial: None, longest }
    }

    #[inline]
    pub fn has_gap(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn sack(&self) -> Sack {
        let mut sack = Sack::default();
        (0..self.early.len()).filter(|&at| self.early[at].is_some()).for_each(|at| sack.insert(at));
        sack
    }

    pub fn is_assembling(&self) -> bool {
        self.partial.is_some()
    }

    /// Frees what can no longer be completed.
    pub fn clear(&mut self, pool: &mut Pool) {
        self.early = VecDeque::new();
        pool.extend(self.partial.take().map(|(buffer, _)| buffer));
    }

    /// Takes in a packet, and gives each run of whole records that is now due to `deliver`, with its length.
    #[inline]
    pub fn accept(
        &mut self,
        seq: Seq,
        fragment: Fragment<&[u8]>,
        pool: &mut Pool,
        mut deliver: impl FnMut((Buffer, usize)),
    ) -> Result<Arrival> {
        match seq.since(self.next) {
            None => Ok(Arrival::Duplicate),
            Some(0) => {
                self.append(fragment, pool, &mut deliver)?;
                self.early.pop_front();
                while let Some(Some(Fragment { bytes, whole })) =
                    self.early.pop_front_if(|early| early.is_some())
                {
                    self.append(Fragment { bytes: &bytes, whole }, pool, &mut deliver)?;
                }
                Ok(if self.has_gap() { Arrival::OutOfTurn } else { Arrival::InTurn })
            }
            Some(ahead @ ..SPAN) => {
                self.early.resize(self.early.len().max(ahead + 1), None);
                let earlier = self.early[ahead]
                    .replace(Fragment { bytes: fragment.bytes.into(), whole: fragment.whole });
                Ok(if earlier.is_some() { Arrival::Duplicate } else { Arrival::OutOfTurn })
            }
            Some(_) => Err(error!(Protocol, "it has sent a packet beyond the window")),
        }
    }

    #[inline]
    fn append(
        &mut self,
        fragment: Fragment<&[u8]>,
        pool: &mut Pool,
        deliver: &mut impl FnMut((Buffer, usize)),
    ) -> Result<()> {
        let (end, start) = fragment.bytes.split_at(fragment.whole);
        if !end.is_empty() {
            self.extend(end, end.len(), pool)?;
            self.partial.take().into_iter().for_each(deliver);
        }
        // The packet that ends a record may bring whole ones after it.
        if !start.is_empty() && self.extend(start, self.longest + pool.size(), pool)? >= self.longest {
            return Err(too_long());
        }
        self.next += 1;
        Ok(())
    }

    /// Adds `bytes` to the partial record, whose buffer has `room` bytes if it is new. Returns the length so far.
    #[inline]
    fn extend(&mut self, bytes: &[u8], room: usize, pool: &mut Pool) -> Result<usize> {
        let (buffer, len) = self.partial.get_or_insert_with(|| (pool.take_or_allocate(room), 0));
        buffer.bytes().get_mut(*len..*len + bytes.len()).ok_or_else(too_long)?.copy_from_slice(bytes);
        *len += bytes.len();
        Ok(*len)
    }
}

fn too_long() -> Error {
    error!(Protocol, "it has sent a longer message than it said it would")
}
