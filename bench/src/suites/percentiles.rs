//! How the times of single 8-byte round trips are spread.
//!
//! The leader reads the clock once between two trips, so each interval holds one trip and one reading. The cost
//! of a reading is measured in the same way with no trip, and taken off.

use std::{cell::RefCell, collections::BTreeMap, time::Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

use super::small::{self, Received};
use crate::{
    figure::Figure,
    pair::{Pair, WORK},
    slices::{self, SLICES, Series, Work},
};

const NAME: &str = "round_trip_8";
const TRIPS: usize = 5000;
const PERCENTILES: [(&str, f64); 4] = [("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("p999", 99.9)];

pub fn measure(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let (received, mut next) = (pair.context.on_message(WORK, Received::default())?, 1);
    // The warm-up touches its pages, so no fault is timed.
    let readings = RefCell::new(Vec::with_capacity(TRIPS + 2));
    let mut run = |trips: u64| {
        let mut readings = readings.borrow_mut();
        readings.clear();
        // The first trip also waits for the other rank to leave the barrier, so it is not timed.
        for number in next..=next + trips {
            small::round_trip(pair, received, number)?;
            if pair.leads {
                readings.push(Instant::now());
            }
        }
        next += trips + 1;
        Ok(())
    };
    let mut spreads = BTreeMap::new();
    let mut keep = |placement| {
        let spread =
            spreads.entry(placement).or_insert_with(|| Histogram::new(3).expect("3 digits are allowed"));
        record(spread, &readings.borrow(), cost_of_reading());
    };
    let mut series = Series::new(NAME, Work::Latency(1), TRIPS);
    series.complete(pair, SLICES, &mut run, &mut keep)?;

    let medians = series.figures();
    let figures = PERCENTILES.into_iter().flat_map(|(suffix, percentile)| {
        let spreads = &spreads;
        medians.iter().map(move |median| Figure {
            name: format!("{NAME}_{suffix}"),
            value: spreads[&median.placement].value_at_percentile(percentile) as f64,
            unit: median.unit.clone(),
            placement: median.placement,
        })
    });
    Ok(figures.collect())
}

/// Adds the nanoseconds between each two `readings`, less the `cost` of one.
fn record(spread: &mut Histogram<u64>, readings: &[Instant], cost: u64) {
    for [earlier, later] in readings.array_windows() {
        *spread += ((*later - *earlier).as_nanos() as u64).saturating_sub(cost);
    }
}

/// In nanoseconds. A clock may tick more coarsely than that, so each sample is a mean.
fn cost_of_reading() -> u64 {
    const READINGS: u32 = 100;
    let mean = |_| {
        let start = Instant::now();
        let end = (0..READINGS).fold(start, |_, _| Instant::now());
        (end - start).as_nanos() as f64 / f64::from(READINGS)
    };
    slices::median((0..5).map(mean).collect()).round() as u64
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_interval_is_recorded_without_the_cost_of_a_reading() {
        let (start, mut spread) = (Instant::now(), Histogram::new(3).unwrap());
        record(&mut spread, &[0, 120, 130, 1150].map(|time| start + Duration::from_nanos(time)), 20);
        let recorded: Vec<_> = spread.iter_recorded().map(|value| value.value_iterated_to()).collect();
        assert_eq!(recorded, [0, 100, 1000]);
    }
}
