//! The transport's parameters.

use std::time::Duration;

use corewire_btl::params::{Kind, Param};

pub const PROVIDER: Param = Param {
    name: "COREWIRE_DATAGRAM_PROVIDER",
    kind: Kind::Text,
    default: "",
    help: "The libfabric provider of datagram endpoints. By default usnic, or failing that udp.",
};

pub const WINDOW: Param = Param {
    name: "COREWIRE_DATAGRAM_WINDOW",
    kind: Kind::Count { min: 2, max: 255 },
    default: "64",
    help: "How many packets all peers together may have in flight to this context. On udp, packets are \
           kept short enough for that many to fit a socket's buffer (net.core.rmem_default).",
};

pub const ACK_TICKS: Param = Param {
    name: "COREWIRE_DATAGRAM_ACK_TICKS",
    kind: Kind::Count { min: 0, max: 1 << 20 },
    default: "32",
    help: "How many progress passes an acknowledgement waits for a packet to ride on. It goes sooner if passes \
           are rare, and always before the context sleeps.",
};

pub const RESENDS: Param = Param {
    name: "COREWIRE_DATAGRAM_RESENDS",
    kind: Kind::Count { min: 1, max: 1 << 20 },
    default: "16",
    help: "The most packets that one progress pass sends again, so that receiving gets its turn.",
};

pub const MIN_TIMEOUT: Param = Param {
    name: "COREWIRE_DATAGRAM_MIN_TIMEOUT",
    kind: Kind::Time { min: Duration::from_micros(10), max: Duration::from_secs(1) },
    default: "500 us",
    help: "The floor of the time-out after which a sender asks which of its packets were lost.",
};

/// Every parameter of the datagram transport.
pub const PARAMS: &[Param] = &[PROVIDER, WINDOW, ACK_TICKS, RESENDS, MIN_TIMEOUT];
