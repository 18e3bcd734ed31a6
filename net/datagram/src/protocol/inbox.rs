//! The receiving half of a connection: restores the order, drops duplicates, and puts records together.

use std::collections::VecDeque;

use corewire_btl::{Result, error};

use super::{
    packet::{Held, SPAN},
    pool::{self, Buffer, Pool},
    seq::Seq,
};

/// What a data packet carries.
#[derive(Clone, Copy, Debug)]
pub struct Piece<B> {
    bytes: B,
    /// How many of them lead up to the end of a record.
    whole: usize,
}

impl<'a> Piece<&'a [u8]> {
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
pub struct Inbox {
    next: Seq,
    /// The packets from `next` to the last that has come early.
    early: VecDeque<Option<Piece<Box<[u8]>>>>,
    /// The start of a record whose end has yet to come.
    partial: Option<Buffer>,
    /// The bytes in the longest record that the peer has said it sends.
    longest: usize,
}

impl Inbox {
    pub fn new(longest: usize) -> Self {
        Self { next: Seq::FIRST, early: VecDeque::new(), partial: None, longest }
    }

    /// The first packet that is missing.
    #[inline]
    pub fn next(&self) -> Seq {
        self.next
    }

    #[inline]
    pub fn has_gap(&self) -> bool {
        !self.early.is_empty()
    }

    pub fn held(&self) -> Held {
        let mut held = Held::default();
        (0..self.early.len()).filter(|&at| self.early[at].is_some()).for_each(|at| held.insert(at));
        held
    }

    pub fn partial(&self) -> Option<&Buffer> {
        self.partial.as_ref()
    }

    /// Frees what can no longer be completed.
    pub fn clear(&mut self) {
        (self.early, self.partial) = (VecDeque::new(), None);
    }

    /// Takes in a packet, and gives each run of whole records that is now due to `deliver`.
    #[inline]
    pub fn accept(
        &mut self,
        seq: Seq,
        piece: Piece<&[u8]>,
        pool: &mut Pool,
        mut deliver: impl FnMut(Buffer),
    ) -> Result<Arrival> {
        match seq.since(self.next) {
            None => Ok(Arrival::Duplicate),
            Some(0) => {
                self.append(piece, pool, &mut deliver)?;
                self.early.pop_front();
                while let Some(Some(Piece { bytes, whole })) =
                    self.early.pop_front_if(|early| early.is_some())
                {
                    self.append(Piece { bytes: &bytes, whole }, pool, &mut deliver)?;
                }
                Ok(if self.has_gap() { Arrival::OutOfTurn } else { Arrival::InTurn })
            }
            Some(ahead @ ..SPAN) => {
                self.early.resize(self.early.len().max(ahead + 1), None);
                let earlier =
                    self.early[ahead].replace(Piece { bytes: piece.bytes.into(), whole: piece.whole });
                Ok(if earlier.is_some() { Arrival::Duplicate } else { Arrival::OutOfTurn })
            }
            Some(_) => Err(error!(Protocol, "it has sent a packet beyond the window")),
        }
    }

    #[inline]
    fn append(
        &mut self,
        piece: Piece<&[u8]>,
        pool: &mut Pool,
        deliver: &mut impl FnMut(Buffer),
    ) -> Result<()> {
        let (end, start) = piece.bytes.split_at(piece.whole);
        let mut extend = |partial: Option<Buffer>, bytes| {
            let mut buffer = partial.unwrap_or_else(|| pool.take());
            pool::append(&mut buffer, bytes);
            buffer
        };
        if !end.is_empty() {
            deliver(extend(self.partial.take(), end));
        }
        if !start.is_empty() {
            let partial = extend(self.partial.take(), start);
            if self.partial.insert(partial).len() * 8 >= self.longest {
                return Err(error!(Protocol, "it has sent a longer message than it said it would"));
            }
        }
        self.next += 1;
        Ok(())
    }
}
