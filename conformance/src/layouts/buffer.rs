//! [`Buffer`]: bytes in a layout that dice have chosen.

use std::{
    cell::Cell,
    rc::Rc,
    thread::{self, ThreadId},
};

use corewire::{Blocks, Context, Pack, Packed, Region, RegionFlags, Result, Strided, Unpack, Vector};

use crate::dice::Dice;

/// Lies between the blocks.
const GUARD: u8 = 0xa5;

/// A kind of layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Contiguous,
    Strided,
    InRegion,
    Vector,
    Packed,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Contiguous, Self::Strided, Self::InRegion, Self::Vector, Self::Packed];

    /// Every pair comes once in 25 rounds.
    pub fn pair(round: usize) -> (Self, Self) {
        (Self::ALL[round % 5], Self::ALL[round / 5 % 5])
    }
}

/// A length of up to `longest`. Half are multiples of many sizes of block.
pub fn draw_length(dice: &mut Dice, longest: usize) -> usize {
    let len = if dice.one_in(4) { dice.below(longest + 1) } else { dice.size().min(longest) };
    len - len % dice.pick(&[1, 48])
}

/// A size of block for `len` bytes.
pub(super) fn draw_block(dice: &mut Dice, len: usize) -> usize {
    dice.pick(&[1, 2, 3, 4, 8, 8, 12, 16, 48, 1000, len / 24, len / 4, len / 3, len / 2, len]).max(1)
}

/// Lengths that add up to `len`. Some are 0.
pub(super) fn draw_cuts(dice: &mut Dice, len: usize) -> Vec<usize> {
    let mut ends = Vec::from_iter((0..dice.pick(&[0, 1, 3, 40, 2500])).map(|_| dice.below(len + 1)));
    ends.extend([0, len]);
    ends.sort_unstable();
    ends.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

/// Bytes that pack and unpack themselves, and check how they are asked to.
#[derive(Debug)]
pub struct Tape {
    bytes: Vec<u8>,
    /// How far it has come.
    pub reached: Rc<Cell<usize>>,
    owner: ThreadId,
}

impl Tape {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, reached: Rc::default(), owner: thread::current().id() }
    }

    fn visit(&self, offset: usize, len: usize) {
        assert_eq!(thread::current().id(), self.owner, "a callback runs on the helper thread");
        assert!(len > 0, "a callback is given no bytes");
        self.reached.set(self.reached.get().max(offset + len));
    }
}

impl Pack for Tape {
    fn size(&self) -> usize {
        self.bytes.len()
    }

    fn pack(&self, offset: usize, bytes: &mut [u8]) {
        // The first is wherever the receiver's part starts.
        assert!(self.reached.get() == 0 || offset <= self.reached.get(), "a part is packed out of order");
        self.visit(offset, bytes.len());
        bytes.copy_from_slice(&self.bytes[offset..][..bytes.len()]);
    }
}

impl Unpack for Tape {
    fn capacity(&self) -> usize {
        self.bytes.len()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        assert_eq!(offset, self.reached.get(), "a part is unpacked out of order");
        self.visit(offset, bytes.len());
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }
}

#[derive(Debug)]
pub enum Buffer {
    Contiguous(Vec<u8>),
    Strided(Strided<Vec<u8>>),
    InRegion(Strided<Region>),
    Vector(Vector<Vec<u8>>),
    Packed(Packed<Tape>),
}

/// Evaluates an expression with the source or sink that a [`Buffer`] holds, and the function that makes a buffer of it again.
macro_rules! unwrapped {
    ($buffer:expr, |$inner:ident, $wrap:ident| $body:expr) => {
        unwrapped!($buffer, $inner, $wrap, $body; Contiguous Strided InRegion Vector Packed)
    };
    ($buffer:expr, $inner:ident, $wrap:ident, $body:expr; $($kind:ident)*) => {
        match $buffer {$(
            $crate::layouts::Buffer::$kind($inner) => {
                let $wrap = $crate::layouts::Buffer::$kind;
                $body
            }
        )*}
    };
}
pub(super) use unwrapped;

fn places(Blocks { offset, block, stride, count }: Blocks) -> impl Iterator<Item = usize> {
    let starts = (0..count).map(move |index| offset.wrapping_add_signed(index as isize * stride));
    starts.flat_map(move |start| start..start + block)
}

impl Buffer {
    /// One of `kind` that holds `bytes`.
    pub fn draw(context: &Context, dice: &mut Dice, kind: Kind, bytes: &[u8]) -> Result<Self> {
        let len = bytes.len();
        Ok(match kind {
            Kind::Contiguous => Self::Contiguous(bytes.to_vec()),
            Kind::Packed => Self::Packed(Packed(Tape::new(bytes.to_vec()))),
            Kind::Vector => {
                let mut rest = bytes;
                let cut = |len| rest.split_off(..len).expect("the cuts add up").to_vec();
                Self::Vector(Vector(draw_cuts(dice, len).into_iter().map(cut).collect()))
            }
            Kind::Strided | Kind::InRegion => {
                let block =
                    std::iter::repeat_with(|| draw_block(dice, len)).find(|&block| len.is_multiple_of(block));
                let block = block.expect("it is endless");
                let (count, step) = (len / block, block + dice.pick(&[0, 1, block.min(8), block.min(40)]));
                let (offset, stride) =
                    dice.pick(&[(1, step as isize), (1 + count.saturating_sub(1) * step, -(step as isize))]);
                let (blocks, mut memory) =
                    (Blocks { offset, block, stride, count }, vec![GUARD; count * step + 2]);
                places(blocks).zip(bytes).for_each(|(place, &byte)| memory[place] = byte);
                match kind {
                    Kind::Strided => Self::Strided(Strided(memory, blocks)),
                    _ => Self::InRegion(Strided(context.register(memory, RegionFlags::empty())?, blocks)),
                }
            }
        })
    }

    /// The bytes that it holds. It checks that those between them have not changed.
    pub fn into_bytes(self, context: &Context) -> Vec<u8> {
        let gather = |mut memory: Vec<u8>, blocks| {
            let bytes = places(blocks).map(|place| std::mem::replace(&mut memory[place], GUARD)).collect();
            assert!(memory.iter().all(|&byte| byte == GUARD), "a byte between {blocks:?} was written");
            bytes
        };
        match self {
            Self::Contiguous(bytes) | Self::Packed(Packed(Tape { bytes, .. })) => bytes,
            Self::Vector(Vector(parts)) => parts.concat(),
            Self::Strided(Strided(memory, blocks)) => gather(memory, blocks),
            Self::InRegion(Strided(region, blocks)) => {
                let mut memory = vec![0; region.size()];
                region.read(0, &mut memory);
                context.deregister(&region, |_, _| {});
                gather(memory, blocks)
            }
        }
    }
}
