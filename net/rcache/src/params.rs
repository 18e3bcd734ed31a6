//! The parameters of the cache and the monitor.

use corewire_btl::params::{Kind, Param};

pub const MONITOR: Param = Param {
    name: "COREWIRE_MEMORY_MONITOR",
    kind: Kind::Choice(&["auto", "userfaultfd", "external", "none"]),
    default: "auto",
    help: "What tells the registration cache that memory has gone: userfaultfd, which runs one thread, or the \
           host's own hooks. With none, host memory is registered only while it is in use. auto takes \
           userfaultfd where the system allows it, and otherwise none.",
};

pub const ENTRIES: Param = Param {
    name: "COREWIRE_CACHE_ENTRIES",
    kind: Kind::Count { min: 0, max: 1 << 16 },
    default: "1024",
    help: "The most registrations that a transport keeps while they are not in use.",
};

pub const BYTES: Param = Param {
    name: "COREWIRE_CACHE_BYTES",
    kind: Kind::Size { min: 0, max: 1 << 46 },
    default: "16 GiB",
    help: "The most memory that a transport keeps registered while it is not in use.",
};

pub const RACE_CHECK: Param = Param {
    name: "COREWIRE_CACHE_RACE_CHECK",
    kind: Kind::Switch,
    default: "on",
    help: "Before an idle registration is used again, ask userfaultfd whether another thread is half way through \
           an unmapping. A program in which only one thread frees or maps memory does not need it. One system \
           call serves this and COREWIRE_CACHE_PROBE, and is saved if both are off.",
};

pub const PROBE: Param = Param {
    name: "COREWIRE_CACHE_PROBE",
    kind: Kind::Switch,
    default: "on",
    help: "Before an idle registration is used again, check that userfaultfd still watches its pages. A program \
           that never calls shmat(SHM_REMAP) does not need it.",
};

/// The parameters of the cache and the monitor.
pub const PARAMS: &[Param] = &[MONITOR, ENTRIES, BYTES, RACE_CHECK, PROBE];
