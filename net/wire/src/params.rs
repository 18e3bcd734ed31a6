//! The parameters of every network transport.

use std::time::Duration;

use corewire_btl::{
    Result, error,
    params::{Config, Kind, Param},
};

/// The eager limit.
pub const EAGER_MAX: Param = Param {
    name: "COREWIRE_EAGER_MAX",
    kind: Kind::SignedSize { max: 33 << 10 },
    default: "33 KiB",
    help: "The longest message, header included, that goes on the network before its receiver asks for it. At 0 \
           only empty messages do. At -1 none does, and there are no eager buffers.",
};

/// The size of an eager buffer.
pub const EAGER_BUFFER: Param = Param {
    name: "COREWIRE_EAGER_BUFFER",
    kind: Kind::Size { min: 1 << 10, max: 1 << 20 },
    default: "36 KiB",
    help: "The size of an eager buffer, and so of a packed burst. A longer eager message goes in pieces.",
};

/// Whether bursts are packed.
pub const PACKING: Param = Param {
    name: "COREWIRE_PACKING",
    kind: Kind::Switch,
    default: "on",
    help: "Pack a burst of messages to one peer into one message on the network.",
};

/// The choice of interfaces.
pub const INTERFACES: Param = Param {
    name: "COREWIRE_INTERFACES",
    kind: Kind::Names,
    default: "",
    help: "The network interfaces to use, best first, by name or subnet: `eth0,10.1.0.0/16`. Or those not \
           to use: `^docker0`. By default, all.",
};

/// The silence that counts as death.
pub const SILENCE: Param = Param {
    name: "COREWIRE_SILENCE",
    kind: Kind::Time { min: Duration::from_secs(1), max: Duration::from_secs(86_400) },
    default: "2 min",
    help: "How long a peer on the network may stay silent, when asked, before it counts as dead.",
};

/// All of the above.
pub const ALL: &[Param] = &[EAGER_MAX, EAGER_BUFFER, PACKING, INTERFACES, SILENCE];

/// The size of the buffers for the library's own messages, which are the only ones with eager off.
pub const CONTROL_BUFFER: usize = 512;

/// The size of a transport's largest buffers.
pub fn buffer_size(config: &Config) -> usize {
    if config.signed(&EAGER_MAX) < 0 { CONTROL_BUFFER } else { config.number(&EAGER_BUFFER) }
}

/// Fails unless a peer's buffers have the size of this context's.
pub fn check_buffer_sizes(ours: usize, theirs: usize) -> Result<()> {
    let (size, limit) = (EAGER_BUFFER.name, EAGER_MAX.name);
    (ours == theirs).then_some(()).ok_or_else(|| {
        error!(
            Unreachable,
            "the peer has buffers of {theirs} bytes and this context of {ours}: both need the same {size}, and \
             {limit} at -1 in both or neither"
        )
    })
}
