//! Who sits where, and what joins them.

use std::{fmt, str::FromStr};

/// How many ranks a run has at most, at one time.
pub const SEATS: u32 = 8;

/// Names one process. Whoever replaces it has the same seat and a new name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub u32);

impl Name {
    pub fn seat(self) -> u32 {
        self.0 % SEATS
    }

    pub fn successor(self) -> Self {
        Self(self.0 + SEATS)
    }

    /// The others last the whole run: one with shm, and one without.
    pub fn is_mortal(self) -> bool {
        !matches!(self.seat(), 0 | 2)
    }

    /// No two of the first three have it, so that a small job is all on the network.
    fn has_shm(self) -> bool {
        (2..SEATS - 1).contains(&self.seat())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {}", self.0)
    }
}

/// The transport between ranks that do not both have shm.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(&'static str);

impl Network {
    pub const ALL: [Self; 4] = [Self("shm"), Self("tcp"), Self("ofi"), Self("datagram")];

    /// The value of `COREWIRE_TRANSPORTS` for a rank.
    pub fn transports(self, name: Name) -> String {
        if name.has_shm() && self.0 != "shm" { format!("self,shm,{self}") } else { format!("self,{self}") }
    }

    /// The transport that must carry the traffic of two ranks.
    pub fn between(self, one: Name, other: Name) -> &'static str {
        if one.has_shm() && other.has_shm() { "shm" } else { self.0 }
    }

    /// The variables of a rank that does not inherit them.
    pub fn defaults(self) -> Vec<(&'static str, &'static str)> {
        let mut all = vec![("COREWIRE_SPIN", "0 us"), ("COREWIRE_INTERFACES", "127.0.0.1")];
        // By default rxm spends most of a small job on filling its buffers.
        all.push(("FI_OFI_RXM_MSG_RX_SIZE", "128"));
        // A busy size of fragment spreads over this much of a segment, which would look like growth.
        all.push(("COREWIRE_SHM_ROTATION", "512 KiB"));
        // The others learn of a death from the kernel, and must not need a silence.
        all.extend((self.0 == "datagram").then_some(("COREWIRE_SILENCE", "3 s")));
        all
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl FromStr for Network {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|network| network.0 == text).ok_or_else(|| format!("no network is {text}"))
    }
}
