//! A sweep's figures as curves over the size, and the worst step in each.

use std::collections::BTreeMap;

use crate::figure::{Figure, Placement};

/// What a sweep measures at each size.
#[derive(Clone, Copy)]
pub enum Quantity {
    Latency,
    Bandwidth,
}

/// A value for each size.
pub type Curve = BTreeMap<usize, f64>;

/// Two sizes, and the time for a message of the smaller over that for one of the larger.
#[derive(Debug, PartialEq)]
pub struct Step {
    pub from: usize,
    pub to: usize,
    pub ratio: f64,
}

impl Quantity {
    pub const ALL: [Self; 2] = [Self::Latency, Self::Bandwidth];

    /// What the names of its figures start with.
    pub fn stem(self) -> &'static str {
        match self {
            Self::Latency => "sweep_latency",
            Self::Bandwidth => "sweep_bandwidth",
        }
    }

    /// Its curve in each placement that `figures` has.
    pub fn curves(self, figures: &[Figure]) -> BTreeMap<Placement, Curve> {
        let mut curves = BTreeMap::<_, Curve>::new();
        for Figure { name, value, placement, .. } in figures {
            let size = name.strip_prefix(self.stem()).and_then(|rest| rest.strip_prefix('_')?.parse().ok());
            if let Some(size) = size.filter(|_| *value > 0.0) {
                curves.entry(*placement).or_default().insert(size, *value);
            }
        }
        curves
    }

    /// The step with the highest ratio, between any two sizes: a slow stretch may be many sizes long.
    pub fn worst_step(self, curve: &Curve) -> Option<Step> {
        let time = |size: usize| match self {
            Self::Latency => curve[&size],
            Self::Bandwidth => size as f64 / curve[&size],
        };
        let pairs = curve.keys().flat_map(|&to| curve.range(..to).map(move |(&from, _)| (from, to)));
        let steps = pairs.map(|(from, to)| Step { from, to, ratio: time(from) / time(to) });
        steps.max_by(|a, b| a.ratio.total_cmp(&b.ratio))
    }
}

/// Gives `figures` the worst step of each of its curves, in place of any that it has.
///
/// A placement that was seen at few of the sizes has none: its gaps could hide any step.
pub fn add_worst_steps(figures: &mut Vec<Figure>) {
    for quantity in Quantity::ALL {
        let stem = format!("{}_worst_step", quantity.stem());
        figures.retain(|figure| !figure.name.starts_with(&stem));
        let mut curves = quantity.curves(figures);
        let most = curves.values().map(Curve::len).max().unwrap_or_default();
        curves.retain(|_, curve| 10 * curve.len() >= 9 * most);
        let steps: Vec<_> = curves
            .iter()
            .filter_map(|(&placement, curve)| Some((placement, quantity.worst_step(curve)?)))
            .collect();
        let mut add = |suffix: &str, unit: &str, value: fn(&Step) -> f64| {
            figures.extend(steps.iter().map(|(placement, step)| Figure {
                name: format!("{stem}{suffix}"),
                value: value(step),
                unit: unit.into(),
                placement: *placement,
            }));
        };
        add("", "x", |step| step.ratio);
        add("_from", "B", |step| step.from as f64);
        add("_to", "B", |step| step.to as f64);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_step_may_span_several_sizes() {
        let curve = [(8, 50.0), (16, 120.0), (32, 110.0), (64, 100.0), (128, 300.0)].into();
        assert_eq!(Quantity::Latency.worst_step(&curve), Some(Step { from: 16, to: 64, ratio: 1.2 }));
    }

    #[test]
    fn a_step_in_bandwidth_compares_the_time_for_a_message() {
        let curve = [(1000, 10.0), (2000, 40.0), (4000, 20.0)].into();
        assert_eq!(Quantity::Bandwidth.worst_step(&curve), Some(Step { from: 1000, to: 2000, ratio: 2.0 }));
    }

    #[test]
    fn a_placement_that_was_seen_at_few_sizes_has_no_worst_step() {
        let (near, far) = (Placement::Near, Placement::Far);
        let mut figures =
            Vec::from([(1, near), (1, far), (2, near), (2, far), (4, near)].map(|(size, placement)| {
                Figure { name: format!("sweep_latency_{size}"), value: 50.0, unit: "ns".into(), placement }
            }));
        add_worst_steps(&mut figures);
        assert_eq!(figures[5..].iter().map(|figure| figure.placement).collect::<Vec<_>>(), [near; 3]);
    }

    #[test]
    fn one_size_has_no_step() {
        assert_eq!(Quantity::Latency.worst_step(&[(8, 50.0)].into()), None);
    }
}
