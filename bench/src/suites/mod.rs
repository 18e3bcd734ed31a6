//! The suites. A new one needs a variant here, and a function that measures it.

mod collectives;
mod large;
mod overlap;
mod percentiles;
mod rma;
mod scale;
mod shapes;
mod sharing;
mod small;
mod sweep;
mod tagged;
mod tally;
mod threads;
mod traffic;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use crate::{figure::Figure, pair::Pair, sizes::Sizes};

/// A group of figures.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Suite {
    /// Half a round trip of 8 bytes
    Latency,
    /// Single round trips of 8 bytes: their 50th, 90th, 99th and 99.9th percentiles
    Percentiles,
    /// A one-way stream of 8-byte messages
    Rate,
    /// Latency, exchange and rate of messages with a header, from 8 B to 4 KiB
    Shapes,
    /// Half a round trip of 256 B to 16 MiB, with every cache line written and read
    Fresh,
    /// Half a round trip of 4 to 32 KiB and of 1 MiB, with the data left as it is
    Pingpong,
    /// A stream of 4 to 32 KiB messages, from heap to heap
    Medium,
    /// A stream of 64 KiB to 16 MiB messages, from heap to heap
    Bandwidth,
    /// Latency and bandwidth from 0 B to 64 MiB, on both sides of each threshold, and the worst step
    Sweep,
    /// Matched messages: halos, columns of a matrix, and deep queues
    Tagged,
    /// Barrier, allreduce, broadcast and all-to-all between two ranks
    Collectives,
    /// Allreduce among 8 ranks on two CPUs
    Crowd,
    /// Put, strided put, get and fetch-and-add, on heap memory and on library memory
    Rma,
    /// A one-way stream of atomics on heap memory
    Atomics,
    /// Half a round trip of 8 bytes, on contexts that threads may share
    Shared,
    /// Latency and shared memory with 256 ranks, and the time to a first message
    Scale,
    /// Latency in shared memory while idle peers are connected by tcp
    Mixed,
    /// A token ring of 8 ranks on two CPUs, beside one over pipes, and the CPU that an idle rank takes
    Sharing,
    /// Transfers and one-sided operations while a rank computes, and the CPU that its helper thread takes
    Overlap,
}

/// How a suite is run.
pub enum Plan {
    /// By both ranks of a pair, in any job.
    Pair(fn(&Pair<'_>, &Sizes) -> Result<Vec<Figure>>),
    /// By the launcher: the suite starts the ranks that it needs.
    OwnRanks(fn() -> Result<Vec<Figure>>),
}

impl Suite {
    pub fn plan(self) -> Plan {
        match self {
            Self::Latency => Plan::Pair(|pair, _| small::latency(pair, "latency_8")),
            Self::Percentiles => Plan::Pair(|pair, _| percentiles::measure(pair)),
            Self::Rate => Plan::Pair(|pair, _| small::rate(pair)),
            Self::Shapes => Plan::Pair(|pair, _| shapes::measure(pair)),
            Self::Fresh => Plan::Pair(|pair, _| large::fresh(pair)),
            Self::Pingpong => Plan::Pair(|pair, _| large::pingpong(pair)),
            Self::Medium => Plan::Pair(|pair, _| large::medium(pair)),
            Self::Bandwidth => Plan::Pair(|pair, _| large::bandwidth(pair)),
            Self::Sweep => Plan::Pair(sweep::measure),
            Self::Tagged => Plan::Pair(|pair, _| tagged::measure(pair)),
            Self::Collectives => Plan::Pair(|pair, _| collectives::measure(pair)),
            Self::Crowd => Plan::OwnRanks(collectives::measure_crowd),
            Self::Rma => Plan::Pair(|pair, _| rma::measure(pair)),
            Self::Atomics => Plan::Pair(|pair, _| rma::atomic_rate(pair)),
            Self::Shared => Plan::OwnRanks(small::shared_latency),
            Self::Scale => Plan::OwnRanks(scale::measure),
            Self::Mixed => Plan::OwnRanks(scale::latency_among_remote),
            Self::Sharing => Plan::OwnRanks(sharing::measure),
            Self::Overlap => Plan::OwnRanks(overlap::measure),
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no suite is hidden").get_name())
    }
}
