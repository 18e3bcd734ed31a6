//! The context's own parameters.

use std::time::Duration;

use corewire_btl::params::{Kind, Param};

const MOST_RANKS: u64 = 1 << 24;
const LONGEST: Duration = Duration::from_secs(86_400);
const ANY_TIME: Kind = Kind::Time { min: Duration::ZERO, max: LONGEST };

/// The choice of transports.
pub const TRANSPORTS: Param = Param {
    name: "COREWIRE_TRANSPORTS",
    kind: Kind::List(&["self", "shm", "tcp", "ofi", "verbs", "datagram"]),
    default: "self,shm,tcp,ofi,verbs,datagram",
    help: "The transports that a context may use. Beside tcp, another network is opened only if the host has its \
           hardware, or a parameter names its provider.",
};

/// When the network is opened.
pub const NETWORK: Param = Param {
    name: "COREWIRE_NETWORK",
    kind: Kind::Choice(&["auto", "on"]),
    default: "auto",
    help: "When a rank that joins a job opens the network: only if shared memory does not reach every rank, or \
           always, to meet contexts outside the job.",
};

pub const RANK: Param = Param {
    name: "COREWIRE_RANK",
    kind: Kind::Count { min: 0, max: MOST_RANKS - 1 },
    default: "0",
    help: "This process's rank in its job.",
};

pub const SIZE: Param = Param {
    name: "COREWIRE_SIZE",
    kind: Kind::Count { min: 1, max: MOST_RANKS },
    default: "1",
    help: "The number of ranks in the job.",
};

pub const RENDEZVOUS: Param = Param {
    name: "COREWIRE_RENDEZVOUS",
    kind: Kind::Text,
    default: "",
    help: "A directory that every rank of the job can write to, where they leave their addresses.",
};

pub const PMIX_LIBRARY: Param = Param {
    name: "COREWIRE_PMIX_LIBRARY",
    kind: Kind::Text,
    default: "libpmix.so.2",
    help: "The PMIx library that a join loads under mpirun or srun, unless it has a rendezvous directory.",
};

pub const JOIN_TIMEOUT: Param = Param {
    name: "COREWIRE_JOIN_TIMEOUT",
    kind: ANY_TIME,
    default: "60 s",
    help: "How long a rank waits for the others to start.",
};

/// How long a close waits for a silent peer.
pub const CLOSE_TIMEOUT: Param = Param {
    name: "COREWIRE_CLOSE_TIMEOUT",
    kind: Kind::TimeOr { max: LONGEST, words: &["auto", "never"] },
    default: "auto",
    help: "How long a close waits for a live peer that shows no progress, before it fails and messages are lost. \
           With auto, the job's ranks have no deadline, and other peers have 30 s.",
};

pub const SECRET: Param = Param {
    name: "COREWIRE_SECRET",
    kind: Kind::Secret { min: 16 },
    default: "",
    help: "What a server and its clients must both know. Without it, only a Unix socket can be listened at or connected \
           to, and only by one user. It is never printed.",
};

pub const HANDSHAKE_TIMEOUT: Param = Param {
    name: "COREWIRE_HANDSHAKE_TIMEOUT",
    kind: Kind::Time { min: Duration::from_millis(1), max: LONGEST },
    default: "10 s",
    help: "How long a connect by name may take, and how long a server keeps a caller that has not proved itself.",
};

pub const PEER_WRITES: Param = Param {
    name: "COREWIRE_PEER_WRITES",
    kind: Kind::Choice(&["ranks", "all"]),
    default: "ranks",
    help: "Which local peers may write large data straight into this process. That is sometimes faster, but one that is \
           stopped meanwhile holds up its disconnect. A runtime that connects its own job by addresses sets all. A peer \
           that has come by name never may.",
};

pub const BACKLOG: Param = Param {
    name: "COREWIRE_BACKLOG",
    kind: Kind::Size { min: 64 << 10, max: 1 << 40 },
    default: "1 MiB",
    help: "The most memory that queued messages and open reservations take for one peer. Past it, a send \
           answers retry.",
};

pub const UNCLAIMED_MAX: Param = Param {
    name: "COREWIRE_UNCLAIMED_MAX",
    kind: Kind::Size { min: 0, max: 1 << 40 },
    default: "64 MiB",
    help: "The memory for messages whose tag has no handler yet. Past it, a sender that is over an equal share gets \
           retry for such messages.",
};

pub const SPIN: Param = Param {
    name: "COREWIRE_SPIN",
    kind: ANY_TIME,
    default: "100 us",
    help: "How long a wait polls, with nothing happening, before it sleeps.",
};

/// Whether there is a helper thread.
pub const HELPER_THREAD: Param = Param {
    name: "COREWIRE_HELPER_THREAD",
    kind: Kind::Switch,
    default: "on",
    help: "Give each context a thread that serves its peers while its owner makes no progress. It runs no callback. \
           Off, peers wait for a rank that computes, and some networks take it for dead.",
};

pub const EMULATE: Param = Param {
    name: "COREWIRE_EMULATE",
    kind: Kind::Switch,
    default: "off",
    help: "Run every put, get and atomic as messages that the target serves, even where it could go directly.",
};

pub const STATS: Param = Param {
    name: "COREWIRE_STATS",
    kind: Kind::Switch,
    default: "off",
    help: "At close, print a line of counters on standard error for each transport that was used.",
};

/// The level of the log.
pub const LOG: Param = Param {
    name: "COREWIRE_LOG",
    kind: Kind::Choice(&["off", "warn", "info", "debug"]),
    default: "off",
    help: "What is explained on standard error: failures and fallbacks; also each choice of path, and what a wait \
           is stuck on after 10 s; or also details.",
};

pub const ALL: &[Param] = &[
    TRANSPORTS,
    NETWORK,
    RANK,
    SIZE,
    RENDEZVOUS,
    PMIX_LIBRARY,
    JOIN_TIMEOUT,
    CLOSE_TIMEOUT,
    SECRET,
    HANDSHAKE_TIMEOUT,
    PEER_WRITES,
    BACKLOG,
    UNCLAIMED_MAX,
    SPIN,
    HELPER_THREAD,
    EMULATE,
    STATS,
    LOG,
];
