//! The transport's parameters.

use std::time::Duration;

use corewire_btl::params::{Kind, Param};

pub const BACKING: Param = Param {
    name: "COREWIRE_SHM_BACKING",
    kind: Kind::Choice(&["auto", "memfd", "named"]),
    default: "auto",
    help: "What holds a segment: a sealed memfd, which leaves nothing behind, or a named file in /dev/shm, \
           which also reaches other network namespaces. auto takes a memfd where the system allows one, and \
           a join adds a socket in /dev/shm if a rank can be reached only there.",
};

pub const SINGLE_COPY: Param = Param {
    name: "COREWIRE_SHM_SINGLE_COPY",
    kind: Kind::Choice(&["auto", "cma", "off"]),
    default: "auto",
    help: "Whether large data is copied straight between processes (CMA). auto times CMA against the fragment \
           pipeline for each peer and size. cma takes it wherever the kernel allows.",
};

pub const PTRACER: Param = Param {
    name: "COREWIRE_SHM_PTRACER",
    kind: Kind::Switch,
    default: "on",
    help: "Name the job's launcher as this process's ptracer, so that the other ranks may use CMA under Yama's \
           `ptrace_scope=1`. That replaces a ptracer that the program has named itself.",
};

pub const LAUNCHER_PID: Param = Param {
    name: "COREWIRE_LAUNCHER_PID",
    kind: Kind::Count { min: 0, max: i32::MAX as u64 },
    default: "0",
    help: "The process that starts the job's ranks on this host, as `corewire run` sets it. It counts only if it is \
           an ancestor, and not PID 1. Open MPI's, Slurm's and MPICH's launchers are found without it.",
};

pub const LEAST_SEGMENT_SIZE: usize = 64 << 10;

pub const SEGMENT_SIZE: Param = Param {
    name: "COREWIRE_SHM_SEGMENT_SIZE",
    kind: Kind::Size { min: LEAST_SEGMENT_SIZE as u64, max: 2 << 30 },
    default: "32 MiB",
    help: "The most shared memory that a context uses for messages. Pages are committed only as needed. It \
           shrinks to half of `ulimit -f`, which leaves the other half for allocated regions.",
};

pub const RING_SIZE: Param = Param {
    name: "COREWIRE_SHM_RING_SIZE",
    kind: Kind::Size { min: 16 << 10, max: 256 << 10 },
    default: "64 KiB",
    help: "The ring that a sender gives to a peer while it is busy with that peer.",
};

pub const RINGS: Param = Param {
    name: "COREWIRE_SHM_RINGS",
    kind: Kind::Count { min: 0, max: 4096 },
    default: "32",
    help: "How many peers can have such a ring at once.",
};

pub const PEER_SHARE: Param = Param {
    name: "COREWIRE_SHM_PEER_SHARE",
    kind: Kind::Size { min: 128 << 10, max: 1 << 30 },
    default: "2 MiB",
    help: "The most fragment memory that one peer's unread messages may hold.",
};

pub const ROTATION: Param = Param {
    name: "COREWIRE_SHM_ROTATION",
    kind: Kind::Size { min: 0, max: 1 << 30 },
    default: "4 MiB",
    help: "How much memory a busy fragment size rotates through, so that a fragment has left its reader's \
           cache before it is filled again.",
};

pub const TICK: Param = Param {
    name: "COREWIRE_SHM_TICK",
    kind: Kind::Time { min: Duration::from_millis(1), max: Duration::from_secs(86_400) },
    default: "200 ms",
    help: "How often a context checks that its peers live, and takes rings back from idle ones. A death is \
           reported within two ticks. A busy context looks for new peers ten times in a tick.",
};

/// Every parameter of the shared-memory transport.
pub const PARAMS: &[Param] = &[
    BACKING,
    SINGLE_COPY,
    PTRACER,
    LAUNCHER_PID,
    SEGMENT_SIZE,
    RING_SIZE,
    RINGS,
    PEER_SHARE,
    ROTATION,
    TICK,
];
