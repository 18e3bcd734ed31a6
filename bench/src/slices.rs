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
    progress,
};

pub const SLICES: usize = 40;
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
    let mut series = Series::new(name, work, iterations);
    series.complete(pair, SLICES, &mut run, &mut |_| {})?;
    Ok(series.figures())
}

/// The upper median.
pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

type Run<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

/// The slices of one name, for a suite that needs more say than [`measure`] gives.
pub struct Series {
    name: String,
    work: Work,
    iterations: u64,
    times: BTreeMap<Placement, Vec<f64>>,
}

impl Series {
    pub fn new(name: &str, work: Work, iterations: usize) -> Self {
        Self { name: name.into(), work, iterations: iterations.max(1) as u64, times: BTreeMap::new() }
    }

    /// Warms up, and times so many `slices`. `keep` hears of each that is filed, before the next starts.
    pub fn extend(
        &mut self,
        pair: &Pair<'_>,
        slices: usize,
        run: Run<'_>,
        keep: &mut dyn FnMut(Placement),
    ) -> Result<()> {
        if pair.leads {
            progress::start_figure(&self.name);
        }
        let mut time_slices = || {
            let iterations = warm_up(pair, self.iterations, run)?;
            let mut before = placement(pair)?;
            for _ in 0..slices {
                let (time, after) = (timed(pair, iterations, run)?, placement(pair)?);
                if after == before {
                    self.times.entry(after).or_default().push(time);
                    keep(after);
                }
                before = after;
            }
            anyhow::Ok(())
        };
        time_slices().with_context(|| self.name.clone())
    }

    /// As [`extend`](Self::extend), but again until there is a figure: on a loaded machine the probes may hardly
    /// ever agree.
    pub fn complete(
        &mut self,
        pair: &Pair<'_>,
        slices: usize,
        run: Run<'_>,
        keep: &mut dyn FnMut(Placement),
    ) -> Result<()> {
        loop {
            self.extend(pair, slices, run, keep)?;
            let satisfied = !pair.leads || !self.figures().is_empty();
            if pair.swap(satisfied.into())? != 0 && satisfied {
                return Ok(());
            }
        }
    }

    /// The median in each placement that has enough slices.
    pub fn figures(&self) -> Vec<Figure> {
        let enough = self.times.iter().filter(|(_, times)| times.len() >= FEWEST_SLICES);
        enough
            .map(|(&placement, times)| self.work.figure(&self.name, median(times.clone()), placement))
            .collect()
    }
}

/// Returns the iterations in a slice. The suites ask for what suits shared memory, and a network gets fewer.
fn warm_up(pair: &Pair<'_>, most: u64, run: Run<'_>) -> Result<u64> {
    if !pair.remote {
        return timed(pair, most, run).map(|_| most);
    }
    let times = (0..3).map(|_| timed(pair, most.div_ceil(32), run)).collect::<Result<_>>()?;
    let own = ((REMOTE_SLICE / median(times)) as u64).clamp(1, most);
    Ok(pair.swap(own)?.min(own))
}

/// Nanoseconds for each iteration, until both ranks have finished.
fn timed(pair: &Pair<'_>, iterations: u64, run: Run<'_>) -> Result<f64> {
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
