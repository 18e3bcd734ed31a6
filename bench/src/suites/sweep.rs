//! Latency and bandwidth at many sizes.
//!
//! The sizes are compared with each other, so they take turns: a slow spell of the machine then falls on a few
//! slices of every size, and not on all the slices of a few.

use anyhow::Result;

use super::traffic::{self, FIRST_WORD, Traffic, WINDOW_BYTES};
use crate::{
    curve::Quantity,
    figure::Figure,
    pair::Pair,
    sizes::Sizes,
    slices::{SLICES, Series, Work},
};

const TURNS: usize = 5;

pub fn measure(pair: &Pair<'_>, Sizes(sizes): &Sizes) -> Result<Vec<Figure>> {
    let traffic = Traffic::start(pair, sizes.iter().copied().max().unwrap_or_default())?;
    let points =
        Quantity::ALL.into_iter().flat_map(|quantity| sizes.iter().map(move |&size| (quantity, size)));
    let mut all: Vec<_> =
        points.filter_map(|(quantity, size)| Some((quantity, size, series(quantity, size)?))).collect();
    for turn in 1..=TURNS {
        for (quantity, size, series) in &mut all {
            traffic.resize(*size);
            let mut run = |iterations| match quantity {
                Quantity::Latency => traffic.round_trips(pair, iterations, FIRST_WORD),
                Quantity::Bandwidth => traffic.stream(pair, iterations),
            };
            let add_slices = if turn < TURNS { Series::extend } else { Series::complete };
            add_slices(series, pair, SLICES / TURNS, &mut run, &mut |_| {})?;
            if matches!(quantity, Quantity::Latency) || !pair.leads {
                traffic.check_unstamped()?;
            }
        }
    }
    Ok(all.into_iter().flat_map(|(.., series)| series.figures()).collect())
}

/// Empty messages have no bandwidth.
fn series(quantity: Quantity, size: usize) -> Option<Series> {
    let (name, window) = (format!("{}_{size}", quantity.stem()), traffic::window(size));
    match quantity {
        Quantity::Latency => Some(Series::new(&name, Work::Latency(2), traffic::trips_in_slice(size))),
        Quantity::Bandwidth => (size > 0).then(|| {
            Series::new(&name, Work::Bandwidth(window * size), WINDOW_BYTES / window / (size + 4096))
        }),
    }
}
