//! Where a context's two endpoints are, as its address says it.

use corewire_btl::{Result, error};
use corewire_fabric::Info;
use corewire_wire::interfaces::Site;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned, little_endian::U32};

use crate::protocol::{Channel, Place};

/// The room for the name of an endpoint.
const NAME: usize = 67;

/// The meaning of a [`Place`].
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Location {
    /// Endpoints understand each other if these two are the same.
    protocol: U32,
    format: U32,
    pub site: Site,
    is_loopback: u8,
    name_len: u8,
    names: [[u8; NAME]; 2],
}

impl Location {
    /// Of the endpoints that were opened from `info`, and have these `names`.
    pub fn new(info: &Info, names: [Vec<u8>; 2]) -> Result<Self> {
        let len = names.iter().map(Vec::len).max().filter(|&len| len <= NAME);
        let len =
            len.ok_or_else(|| error!(Limit, "the addresses of {} are over {NAME} bytes", info.provider()))?;
        Ok(Self {
            protocol: info.endpoint().protocol.into(),
            format: info.raw().addr_format.into(),
            site: Site::here(),
            is_loopback: info.ip().is_some_and(|ip| ip.is_loopback()).into(),
            name_len: len as u8,
            names: names.map(|name| std::array::from_fn(|at| name.get(at).copied().unwrap_or(0))),
        })
    }

    pub fn of(place: &Place) -> &Self {
        zerocopy::transmute_ref!(place)
    }

    pub fn place(self) -> Place {
        zerocopy::transmute!(self)
    }

    pub fn name(&self, channel: Channel) -> &[u8] {
        &self.names[channel as usize][..NAME.min(self.name_len.into())]
    }

    /// Tests whether packets can pass between here and `other`.
    pub fn reaches(&self, other: &Self) -> Result<()> {
        if (self.protocol, self.format) != (other.protocol, other.format) {
            Err(error!(Unreachable, "it uses another datagram provider, or another kind of address"))
        } else if self.site != other.site && self.is_loopback | other.is_loopback != 0 {
            Err(error!(Unreachable, "it is on another host, and one of the two uses only loopback"))
        } else {
            Ok(())
        }
    }
}
