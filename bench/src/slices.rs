//! Timing on a virtual machine whose CPUs move: the method of `yardstick/slices.h`.
//!
//! Work is timed in slices of about a millisecond. A bare ring's latency is probed before and after each,
//! and the slice is filed under that placement, or dropped if the probes disagree. Each placement with
//! enough slices gives one figure: their median.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Context as _, Result};

use crate::{
    figure::{Figure, Placement},
    pair::Pair,
};

const SLICES: usize = 40;
const FEWEST_SLICES: usize = 5;
const PROBE_TRIPS: u64 = 200;
/// The nanoseconds that a slice on a network should take.
const REMOTE_SLICE: f64 = 2e6;

/// What one iteration does, and so how its time is reported.
#[derive(Clone, Copy)]
pub enum Work {
    /// This many transfers, one after another: nanoseconds for each.
    Latency(usize),
    /// This many messages: millions a second.
    Rate(usize),
    /// This many bytes: gigabytes a second.
    Bandwidth(usize),
}

impl Work {
    fn figure(self, name: &str, nanoseconds: f64, placement: Placement) -> Figure {
        let (value, unit) = match self {
            Self::Latency(transfers) => (nanoseconds / transfers as f64, "ns"),
            Self::Rate(messages) => (messages as f64 * 1e3 / nanoseconds, "M/s"),
            Self::Bandwidth(bytes) => (bytes as f64 / nanoseconds, "GB/s"),
        };
        Figure { name: name.into(), value, unit: unit.into(), placement }
    }
}

/// Both ranks call this. `run` does a slice: as many iterations as it is given. When it returns, neither
/// rank may need the other to make more progress.
pub fn measure(
    pair: &Pair<'_>,
    name: &str,
    work: Work,
    iterations: usize,
    mut run: impl FnMut(u64) -> Result<()>,
) -> Result<Vec<Figure>> {
    let times = time_slices(pair, iterations.max(1) as u64, &mut run).with_context(|| name.to_owned())?;
    let enough = times.into_iter().filter(|(_, times)| times.len() >= FEWEST_SLICES);
    Ok(enough.map(|(placement, times)| work.figure(name, median(times), placement)).collect())
}

/// The upper median.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn time_slices(
    pair: &Pair<'_>,
    iterations: u64,
    run: &mut dyn FnMut(u64) -> Result<()>,
) -> Result<BTreeMap<Placement, Vec<f64>>> {
    let mut times = BTreeMap::<_, Vec<_>>::new();
    let iterations = warm_up(pair, iterations, run)?;
    loop {
        let mut before = placement(pair)?;
        for _ in 0..SLICES {
            let (time, after) = (timed(pair, iterations, run)?, placement(pair)?);
            if after == before {
                times.entry(after).or_default().push(time);
            }
            before = after;
        }
        // On a loaded machine the probes may hardly ever agree. Go on, so that no name is missing.
        let satisfied = !pair.leads || times.values().any(|times| times.len() >= FEWEST_SLICES);
        if pair.swap(satisfied.into())? != 0 && satisfied {
            return Ok(times);
        }
    }
}

/// Returns the iterations in a slice. The suites ask for what suits shared memory, and a network gets fewer.
fn warm_up(pair: &Pair<'_>, most: u64, run: &mut dyn FnMut(u64) -> Result<()>) -> Result<u64> {
    if !pair.remote {
        return timed(pair, most, run).map(|_| most);
    }
    let times = (0..3).map(|_| timed(pair, most.div_ceil(32), run)).collect::<Result<_>>()?;
    let own = ((REMOTE_SLICE / median(times)) as u64).clamp(1, most);
    Ok(pair.swap(own)?.min(own))
}

/// Nanoseconds for each iteration, until both ranks have finished.
fn timed(pair: &Pair<'_>, iterations: u64, run: &mut dyn FnMut(u64) -> Result<()>) -> Result<f64> {
    pair.barrier()?;
    let start = Instant::now();
    run(iterations)?;
    pair.barrier()?;
    Ok(start.elapsed().as_nanos() as f64 / iterations as f64)
}

fn placement(pair: &Pair<'_>) -> Result<Placement> {
    let Some(probe) = &pair.probe else { return Ok(Placement::Any) };
    let round_trip = timed(pair, PROBE_TRIPS, &mut |trips| probe.ping_pong(trips, pair.context))?;
    Ok(match round_trip / 2.0 {
        ..=50.0 => Placement::SameCore,
        ..=170.0 => Placement::Near,
        ..=500.0 => Placement::Far,
        _ => Placement::Remote,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_reported_in_the_unit_of_its_work() {
        let report = |work: Work| work.figure("name", 200.0, Placement::Any);
        let figures = [Work::Latency(2), Work::Rate(4), Work::Bandwidth(1000)].map(report);
        let seen = figures.each_ref().map(|figure| (figure.value, figure.unit.as_str()));
        assert_eq!(seen, [(100.0, "ns"), (20.0, "M/s"), (5.0, "GB/s")]);
    }
}
