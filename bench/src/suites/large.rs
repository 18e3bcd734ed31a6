//! Latency with fresh data, and bandwidth, at the sizes that `yardstick/mpi_yardstick.c` has.

use std::iter;

use anyhow::Result;

use super::traffic::{self, FIRST_WORD, Traffic, WINDOW_BYTES};
use crate::{
    figure::Figure,
    pair::Pair,
    slices::{self, Work},
};

const LARGEST: usize = 16 << 20;
const WORDS_IN_LINE: usize = 8;
/// The sizes that a network may send eagerly or by rendezvous.
const MEDIUM: [usize; 4] = [4 << 10, 8 << 10, 16 << 10, 32 << 10];

fn sizes_from(smallest: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(smallest), |size| Some(size * 16)).take_while(|&size| size <= LARGEST)
}

/// Round trips as an application makes them: the sender writes every line, and the receiver reads every line.
pub fn fresh(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    round_trips(pair, "fresh_latency", sizes_from(256), WORDS_IN_LINE)
}

/// Round trips as `fi_pingpong` makes them, of data that stays as it is but for its first word.
pub fn pingpong(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    round_trips(pair, "latency", MEDIUM.into_iter().chain([1 << 20]), FIRST_WORD)
}

pub fn bandwidth(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    streams(pair, sizes_from(64 << 10))
}

pub fn medium(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    streams(pair, MEDIUM.into_iter())
}

fn round_trips(
    pair: &Pair<'_>,
    name: &str,
    sizes: impl Iterator<Item = usize>,
    stride: usize,
) -> Result<Vec<Figure>> {
    let (traffic, mut figures) = (Traffic::start(pair, LARGEST)?, Vec::new());
    for size in sizes {
        traffic.resize(size);
        let (name, trips) = (format!("{name}_{size}"), traffic::trips_in_slice(size));
        let run = |trips| traffic.round_trips(pair, trips, stride);
        figures.extend(slices::measure(pair, &name, Work::Latency(2), trips, run)?);
    }
    Ok(figures)
}

fn streams(pair: &Pair<'_>, sizes: impl Iterator<Item = usize>) -> Result<Vec<Figure>> {
    let (traffic, mut figures) = (Traffic::start(pair, LARGEST)?, Vec::new());
    for size in sizes {
        traffic.resize(size);
        let (name, bytes) = (format!("bandwidth_{size}"), traffic::window(size) * size);
        let run = |windows| traffic.stream(pair, windows);
        figures.extend(slices::measure(pair, &name, Work::Bandwidth(bytes), WINDOW_BYTES / bytes, run)?);
        if !pair.leads {
            traffic.check_unstamped()?;
        }
    }
    Ok(figures)
}
