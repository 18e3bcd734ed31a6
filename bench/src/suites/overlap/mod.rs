//! What a rank that computes costs its peer, and what the library's helper thread costs the rank.
//!
//! Each rank is pinned before it opens its context, as a launcher would bind it. So its helper shares its core.

mod accesses;
mod computing;
mod helper;
mod transfers;

use std::{cell::Cell, collections::BTreeMap};

use anyhow::Result;

use self::computing::Cues;
use crate::{
    cpus, crew,
    figure::Figure,
    pair::Pair,
    slices::{self, SLICES, Series, Work},
};

pub fn measure() -> Result<Vec<Figure>> {
    let cues = Cues::new()?;
    let mut ranks = crew::launch(2, |seat| {
        cpus::pin(seat.rank)?;
        let context = seat.open()?;
        let pair = Pair::meet(context, seat.rank, seat.connect(context, 1 - seat.rank)?)?;
        let mut figures = helper::cpu_shares(&pair)?;
        figures.extend(transfers::measure(&pair, cues)?);
        figures.extend(accesses::measure(&pair, cues)?);
        Ok(figures)
    })?;
    Ok(ranks.swap_remove(0).into_iter().chain([helper::computing_speed()?]).collect())
}

/// As [`slices::measure`], for slices that give their own value, because only a part of each is to be timed.
fn sample(
    pair: &Pair<'_>,
    name: &str,
    unit: &str,
    mut slice: impl FnMut() -> Result<f64>,
) -> Result<Vec<Figure>> {
    let (latest, mut values) = (Cell::new(0.0), BTreeMap::<_, Vec<_>>::new());
    let mut run = |_| slice().map(|value| latest.set(value));
    let mut keep = |placement| values.entry(placement).or_default().push(latest.get());
    let mut series = Series::new(name, Work::Latency(1), 1);
    series.complete(pair, SLICES, &mut run, &mut keep)?;
    let restate = |figure: Figure| Figure {
        value: slices::median(values[&figure.placement].clone()),
        unit: unit.into(),
        ..figure
    };
    Ok(series.figures().into_iter().map(restate).collect())
}
