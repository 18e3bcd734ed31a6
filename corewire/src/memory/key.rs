//! Keys: the plain bytes that let a peer reach a region.

use std::fmt;

use corewire_btl::{Peer, Registration, Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U64};

const FORMAT: u64 = u64::from_le_bytes(*b"cwkey\0\0\x01");
/// Atomics go by messages even where a transport could run them. It lies above the [`RegionFlags`].
const EMULATED_ATOMICS: u64 = 1 << 32;
/// The transport for peers on this host has registered the region, and they can map it.
const LOCAL: u64 = 1 << 33;
const ON_DEVICE: u64 = 1 << 34;
/// That transport has registered it, and they can only read it through the kernel.
const PRIVATE: u64 = 1 << 35;
const NIC_ATOMICS: u64 = RegionFlags::NIC_ATOMICS.bits() as u64;

bitflags::bitflags! {
    /// What peers may do with a region, and how.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct RegionFlags: u32 {
        /// They may get from it.
        const READ = 1;
        /// They may put to it.
        const WRITE = 2;
        /// They may run atomics on it, and signal in it.
        const ATOMIC = 4;
        /// They may do all three.
        const ALL_RIGHTS = 7;
        /// It keeps [`Counts`](crate::Counts).
        const COUNTED = 8;
        /// The NIC runs its atomics, if one can, so they need no help from the owner's CPU. That binds every origin,
        /// the owner too, and widths that the NIC lacks are refused. A window makes this choice by itself.
        const NIC_ATOMICS = 32;
    }
}

/// Who runs a region's atomics. They are atomic against each other, and against nothing else.
#[derive(Clone, Copy, Debug)]
pub enum Domain {
    /// Any CPU that has the memory mapped, and the owner's for all other origins.
    Cpu,
    /// The owner's CPU.
    Owner,
    Nic,
}

/// How the transports reach a region.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    pub local: Option<Registration>,
    /// Whether the local transport has allocated the memory.
    pub is_mapped: bool,
    /// The mark of one network, and its registration.
    pub native: Option<(u64, Registration)>,
    pub on_device: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Fields {
    format: U64,
    flags: U64,
    /// The mark of the context that owns the region.
    owner: U64,
    /// Its name for the region.
    region: U64,
    base: U64,
    len: U64,
    /// The mark of the network that made a registration, or 0 if there is none.
    transport: U64,
    registration: [U64; 4],
    local: [U64; 4],
    checksum: U64,
}

/// Names a region to peers. It is plain bytes: send them in any way.
///
/// Each access is checked against what the owner has registered, so a key that has been altered or made up
/// reaches nothing that the owner has not granted.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Key(Fields);

/// A place in a peer's region, from [`Key::at`] or [`Window::at`](crate::Window::at).
#[derive(Clone, Copy, Debug)]
pub struct Target<'a> {
    /// The region's owner.
    pub peer: Peer,
    /// The region's key.
    pub key: &'a Key,
    /// A virtual address in the owner.
    pub address: u64,
}

impl Key {
    /// The bytes in a key.
    pub const SIZE: usize = size_of::<Self>();

    /// The key that [`as_bytes`](Self::as_bytes) gave. Bytes that are cut short or corrupt are an error.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let fields = Fields::read_from_bytes(bytes);
        let key =
            Self(fields.map_err(|_| error!(Address, "a key has {} bytes, not {}", Self::SIZE, bytes.len()))?);
        key.check().map(|()| key)
    }

    /// A key that has yet to be checked, which each operation does.
    #[doc(hidden)]
    #[inline(always)]
    pub fn unchecked(bytes: &[u8; Self::SIZE]) -> &Self {
        // SAFETY: a key is so many bytes, of any value, at any alignment.
        unsafe { &*bytes.as_ptr().cast() }
    }

    /// The key as plain bytes.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }

    /// The address of the region in its owner.
    #[inline(always)]
    pub fn base(&self) -> u64 {
        self.0.base.get()
    }

    /// The region's length in bytes.
    #[inline(always)]
    pub fn region_size(&self) -> u64 {
        self.0.len.get()
    }

    /// The place at `offset` in the region, which `peer` owns.
    #[inline(always)]
    pub fn at(&self, peer: Peer, offset: usize) -> Target<'_> {
        Target { peer, key: self, address: self.base().wrapping_add(offset as u64) }
    }

    pub(crate) fn new(
        owner: u64,
        region: u64,
        (base, len): (u64, u64),
        flags: RegionFlags,
        reach: Reach,
    ) -> Self {
        let (transport, registration) = reach.native.unwrap_or_default();
        let flags = u64::from(flags.bits())
            | reach.local.map_or(0, |_| if reach.is_mapped { LOCAL } else { PRIVATE })
            | if reach.on_device { ON_DEVICE } else { 0 };
        let [format, flags, owner, region, base, len, transport, checksum] =
            [FORMAT, flags, owner, region, base, len, transport, 0].map(U64::new);
        let (registration, local) =
            (registration.map(U64::new), reach.local.unwrap_or_default().map(U64::new));
        Self(Fields { format, flags, owner, region, base, len, transport, registration, local, checksum })
            .sealed()
    }

    /// The same key, with its atomics in `domain`.
    pub(crate) fn in_domain(mut self, domain: Domain) -> Self {
        self.0.flags &= !(EMULATED_ATOMICS | NIC_ATOMICS);
        self.0.flags |= match domain {
            Domain::Cpu => 0,
            Domain::Owner => EMULATED_ATOMICS,
            Domain::Nic => NIC_ATOMICS,
        };
        self.sealed()
    }

    /// Runs for every operation, since C passes the bytes themselves.
    #[inline(always)]
    pub(crate) fn check(&self) -> Result<()> {
        if self.is_sound() { Ok(()) } else { Err(self.fault()) }
    }

    #[inline(always)]
    pub(crate) fn is_sound(&self) -> bool {
        self.0.format == FORMAT && self.0.checksum == self.checksum()
    }

    #[inline(always)]
    pub(crate) fn owner(&self) -> u64 {
        self.0.owner.get()
    }

    #[inline(always)]
    pub(crate) fn region(&self) -> u64 {
        self.0.region.get()
    }

    #[inline(always)]
    pub(crate) fn flags(&self) -> RegionFlags {
        RegionFlags::from_bits_retain(self.0.flags.get() as u32)
    }

    #[inline(always)]
    pub(crate) fn has_emulated_atomics(&self) -> bool {
        self.0.flags.get() & EMULATED_ATOMICS != 0
    }

    #[inline(always)]
    pub(crate) fn has_nic_atomics(&self) -> bool {
        self.0.flags.get() & NIC_ATOMICS != 0
    }

    #[inline(always)]
    pub(crate) fn is_on_device(&self) -> bool {
        self.0.flags.get() & ON_DEVICE != 0
    }

    /// Whether only a NIC may run an `atomic` on the region, or else a put or a get.
    #[inline(always)]
    pub(crate) fn is_bound_to_nic(&self, atomic: bool) -> bool {
        self.is_on_device() || (atomic && self.has_nic_atomics())
    }

    #[inline(always)]
    pub(crate) fn local_registration(&self) -> Option<Registration> {
        (self.0.flags.get() & LOCAL != 0).then(|| self.0.local.map(U64::get))
    }

    pub(crate) fn private_registration(&self) -> Option<Registration> {
        (self.0.flags.get() & PRIVATE != 0).then(|| self.0.local.map(U64::get))
    }

    /// The registration, if the transport with this mark made it.
    #[inline(always)]
    pub(crate) fn registration(&self, transport: u64) -> Option<Registration> {
        (self.0.transport == transport).then(|| self.0.registration.map(U64::get))
    }

    fn sealed(mut self) -> Self {
        self.0.checksum.set(self.checksum());
        self
    }

    /// Any change within one word changes it, and it costs a few cycles.
    #[inline(always)]
    fn checksum(&self) -> u64 {
        let words: &[U64; Self::SIZE / 8] = zerocopy::transmute_ref!(&self.0);
        words[..words.len() - 1].iter().fold(0, |sum, word| word.get().wrapping_add(sum))
    }

    #[cold]
    fn fault(&self) -> corewire_btl::Error {
        match self.0.format.get() ^ FORMAT {
            1.. if self.0.checksum == self.checksum() && self.as_bytes().starts_with(b"cwkey") => {
                error!(Address, "the key is from another version of corewire")
            }
            _ => error!(Address, "the key is corrupt, or is not a corewire key"),
        }
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Key({} bytes at {:#x}, {:?})", self.region_size(), self.base(), self.flags())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_survives_the_round_trip_and_every_flipped_bit_is_refused() {
        let key = Key::new(
            7,
            9,
            (0x1000, 64),
            RegionFlags::ALL_RIGHTS,
            Reach { native: Some((3, [1, 2, 3, 4])), ..Reach::default() },
        );
        assert_eq!(Key::from_bytes(key.as_bytes()).unwrap(), key);
        assert!(Key::from_bytes(&key.as_bytes()[1..]).is_err());
        assert!(Key::from_bytes(&[0; Key::SIZE]).is_err());
        for bit in 0..Key::SIZE * 8 {
            let mut bytes = key.as_bytes().to_vec();
            bytes[bit / 8] ^= 1 << (bit % 8);
            assert!(Key::from_bytes(&bytes).is_err(), "bit {bit}");
        }
    }
}
