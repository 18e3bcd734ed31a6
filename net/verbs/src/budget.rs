//! Fits the transport's own buffers into the locked-memory limit, and leaves most of it for the user's data.

use corewire_btl::params::Config;
use corewire_wire::params::{EAGER_MAX, buffer_size};
use rustix::{
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};

use crate::{listener::Listener, params::RECEIVES};

const FEWEST_RECEIVES: usize = 8;
const LEAST_BUFFER: usize = 1 << 10;

/// The bytes that this process may pin, if there is a limit.
pub fn locked_memory_limit() -> Option<usize> {
    let is_exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    getrlimit(Resource::Memlock).current.filter(|_| !is_exempt).map(|limit| limit as usize)
}

/// The sizes of the pools and queues that all peers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub is_eager: bool,
    /// The length of a buffer, to receive into or to send from.
    pub buffer: usize,
    pub receives: usize,
}

impl Budget {
    /// What `config` asks for, shrunk to a quarter of `limit` if that can be done.
    pub fn new(config: &Config, limit: Option<usize>) -> Self {
        let is_eager = config.signed(&EAGER_MAX) >= 0;
        let mut budget =
            Self { is_eager, buffer: buffer_size(config) / 64 * 64, receives: config.number(&RECEIVES) };
        while limit.is_some_and(|limit| budget.bytes() > limit / 4)
            && let Some(smaller) = budget.halved()
        {
            budget = smaller;
        }
        budget
    }

    /// With fewer buffers, or else shorter ones.
    pub fn halved(self) -> Option<Self> {
        if self.receives > FEWEST_RECEIVES {
            Some(Self { receives: (self.receives / 2).max(FEWEST_RECEIVES), ..self })
        } else {
            (self.buffer > LEAST_BUFFER)
                .then(|| Self { buffer: (self.buffer / 128 * 64).max(LEAST_BUFFER), ..self })
        }
    }

    /// The eager buffers to send from.
    pub fn sends(&self) -> usize {
        if self.is_eager { (self.receives / 4).max(4) } else { 0 }
    }

    /// The counted puts that can land between two polls. Each takes a receive that has no buffer.
    pub fn notifications(&self) -> usize {
        (self.receives * 32).min(8192)
    }

    /// The handshake messages that can be in flight each way.
    pub fn handshakes(&self) -> usize {
        self.receives.min(256)
    }

    /// The receives of every kind that can be posted.
    pub fn all_receives(&self) -> usize {
        self.receives + self.notifications() + self.handshakes()
    }

    /// The memory that all of it pins.
    pub fn bytes(&self) -> usize {
        (self.receives + self.sends()) * self.buffer + Listener::bytes(self.handshakes())
    }
}

#[cfg(test)]
mod tests {
    use corewire_wire::params::EAGER_BUFFER;

    use super::*;

    fn budget(limit: Option<usize>) -> Budget {
        Budget::new(&Config::new([EAGER_MAX, EAGER_BUFFER, RECEIVES]).unwrap(), limit)
    }

    #[test]
    fn buffers_become_fewer_before_they_become_shorter() {
        let shape = |limit| (budget(limit).receives, budget(limit).buffer);
        assert_eq!(
            [None, Some(8 << 20), Some(1 << 20)].map(shape),
            [(128, 36 << 10), (32, 36 << 10), (8, 18 << 10)]
        );
    }

    #[test]
    fn three_quarters_are_left_of_any_limit_from_64_kib_up() {
        assert!((16..40).all(|power| budget(Some(1 << power)).bytes() <= 1 << (power - 2)));
        assert_eq!(budget(Some(0)).halved(), None);
    }
}
