//! Reads the fuzzer's bytes as choices. Past the end they are all 0, so any input is valid.

use corewire::btl::Envelope;
use corewire_wire::record;

/// Sizes on both sides of the library's limits. With few of them, two that must agree often do.
const SIZES: [usize; 16] = [0, 1, 4, 8, 24, 25, 64, 129, 192, 500, 1464, 4096, 9000, 32768, 32769, 40000];

pub struct Input<'a>(pub &'a [u8]);

impl<'a> Input<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    pub fn flag(&mut self) -> bool {
        self.byte() & 1 == 1
    }

    /// True once in 16, for a choice that would usually end the run.
    pub fn rarely(&mut self) -> bool {
        self.byte() % 16 == 15
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(self.byte()) % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub fn array<const N: usize>(&mut self) -> [u8; N] {
        let (mut array, bytes) = ([0; N], self.take(N));
        array[..bytes.len()].copy_from_slice(bytes);
        array
    }

    /// Up to 255 bytes.
    pub fn bytes(&mut self) -> &'a [u8] {
        let len = self.byte();
        self.take(len.into())
    }

    /// A length that is small enough to allocate.
    pub fn size(&mut self) -> usize {
        if self.rarely() { u16::from_le_bytes(self.array()).into() } else { self.pick(&SIZES) }
    }

    /// Any number, but mostly a [size](Self::size), or one that is about to wrap.
    pub fn number(&mut self) -> u64 {
        match self.below(8) {
            0..5 => self.size() as u64,
            5 => self.byte().into(),
            6 => (self.size() as u64).wrapping_neg(),
            _ => u64::from_le_bytes(self.array()),
        }
    }

    /// `sound`, but for the rare time when it is any [number](Self::number).
    pub fn mostly(&mut self, sound: u64) -> u64 {
        if self.rarely() { self.number() } else { sound }
    }

    /// Now and then, changes a byte of `bytes` or cuts them short.
    pub fn damage(&mut self, bytes: &mut Vec<u8>) {
        while !bytes.is_empty() && self.rarely() {
            let at = self.below(bytes.len());
            if self.flag() { bytes.truncate(at) } else { bytes[at] = self.byte() }
        }
    }

    /// A record of this `kind` around `body`. Its front may lie.
    pub fn record(&mut self, kind: u8, body: &[u8]) -> Vec<u8> {
        let envelope =
            Envelope { tag: 0, header_len: self.mostly(0) as u8, len: self.mostly(body.len() as u64) as u32 };
        [&record::prefix(self.mostly(kind.into()) as u8, envelope), body].concat()
    }

    /// The record of a message, with its padding.
    pub fn message(&mut self) -> Vec<u8> {
        let len = self.size();
        let mut bytes = self.record(record::MESSAGE, &vec![0; len]);
        bytes.resize(record::size(len), 0);
        bytes
    }

    fn take(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len.min(self.0.len())).unwrap_or_default()
    }
}
