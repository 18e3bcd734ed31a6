//! The suites. A new one needs a variant here, and a function that measures it.

mod large;
mod rma;
mod scale;
mod small;

use std::fmt;

use anyhow::Result;
use clap::ValueEnum;

use crate::{figure::Figure, pair::Pair};

/// A group of figures.
#[derive(Clone, Copy, ValueEnum)]
pub enum Suite {
    /// Half a round trip of 8 bytes
    Latency,
    /// A one-way stream of 8-byte messages
    Rate,
    /// Half a round trip of 256 B to 16 MiB, with every cache line written and read
    Fresh,
    /// A stream of 64 KiB to 16 MiB messages, from heap to heap
    Bandwidth,
    /// Put, get and fetch-and-add, on heap memory and on library memory
    Rma,
    /// Latency and shared memory with 256 ranks, and the time to a first message
    Scale,
}

/// How a suite is run.
pub enum Plan {
    /// By both ranks of a pair, in any job.
    Pair(fn(&Pair<'_>) -> Result<Vec<Figure>>),
    /// By the launcher: the suite starts the ranks that it needs.
    OwnRanks(fn() -> Result<Vec<Figure>>),
}

impl Suite {
    pub fn plan(self) -> Plan {
        match self {
            Self::Latency => Plan::Pair(|pair| small::latency(pair, "latency_8")),
            Self::Rate => Plan::Pair(small::rate),
            Self::Fresh => Plan::Pair(large::fresh),
            Self::Bandwidth => Plan::Pair(large::bandwidth),
            Self::Rma => Plan::Pair(rma::measure),
            Self::Scale => Plan::OwnRanks(scale::measure),
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no suite is hidden").get_name())
    }
}
