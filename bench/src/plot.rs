//! Draws a sweep as SVG: a chart for each quantity, with a curve for each placement, on logarithmic axes.
//!
//! There is no background, and every colour is a mid-tone with a contrast of about 4 on both white and near black.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context as _, Result, ensure};

use crate::{
    curve::{Curve, Quantity},
    figure::{Figure, Placement},
};

const WIDTH: f64 = 760.0;
const HEIGHT: f64 = 360.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 30.0;
const TOP: f64 = 40.0;
const BOTTOM: f64 = HEIGHT - 52.0;
const INK: &str = "#767c85";
/// The most labels on an axis.
const TICKS: usize = 10;

/// Writes both charts to `path` if it ends in `.svg`, and otherwise each to a file in that directory.
pub fn write(figures: &[Figure], path: &Path) -> Result<()> {
    let charts: Vec<_> =
        Quantity::ALL.into_iter().filter_map(|quantity| Chart::new(quantity, figures)).collect();
    ensure!(!charts.is_empty(), "there is nothing to plot: these figures have no sweep");
    let save = |path: &Path, charts: &[Chart]| {
        fs::write(path, document(charts)).with_context(|| format!("cannot write {}", path.display()))
    };
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("svg")) {
        return save(path, &charts);
    }
    fs::create_dir_all(path).with_context(|| format!("cannot make the directory {}", path.display()))?;
    charts.chunks(1).try_for_each(|one| save(&path.join(one[0].quantity.stem()).with_extension("svg"), one))
}

fn document(charts: &[Chart]) -> String {
    let height = HEIGHT * charts.len() as f64;
    let mut svg = vec![format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="{INK}">"#
    )];
    for (index, chart) in charts.iter().enumerate() {
        svg.push(format!(r#"<g transform="translate(0 {})">"#, HEIGHT * index as f64));
        chart.draw_axes(&mut svg);
        chart.draw_curves(&mut svg);
        svg.push("</g>".into());
    }
    svg.join("\n") + "\n</svg>\n"
}

/// The powers that an axis runs between.
struct Span(i32, i32);

impl Span {
    fn around(powers: impl Iterator<Item = f64> + Clone) -> Self {
        let low = powers.clone().fold(f64::INFINITY, f64::min).floor() as i32;
        Self(low, (powers.fold(f64::NEG_INFINITY, f64::max).ceil() as i32).max(low + 1))
    }

    /// How far along `power` is, from 0 to 1.
    fn part(&self, power: f64) -> f64 {
        (power - f64::from(self.0)) / f64::from(self.1 - self.0)
    }
}

struct Chart {
    quantity: Quantity,
    curves: BTreeMap<Placement, Curve>,
    /// In powers of two.
    sizes: Span,
    /// In powers of ten.
    values: Span,
}

impl Chart {
    fn new(quantity: Quantity, figures: &[Figure]) -> Option<Self> {
        let curves = quantity.curves(figures);
        let points = curves.values().flatten();
        points.clone().next()?;
        let sizes = Span::around(points.clone().map(|(&size, _)| power_of(size)));
        let values = Span::around(points.map(|(_, value)| value.log10()));
        Some(Self { quantity, curves, sizes, values })
    }

    fn x(&self, power: f64) -> f64 {
        LEFT + (RIGHT - LEFT) * self.sizes.part(power)
    }

    fn y(&self, value: f64) -> f64 {
        BOTTOM - (BOTTOM - TOP) * self.values.part(value.log10())
    }

    fn draw_axes(&self, svg: &mut Vec<String>) {
        let (title, units): (_, &[_]) = match self.quantity {
            Quantity::Latency => ("Half a round trip", &[(1.0, "ns"), (1e3, "µs"), (1e6, "ms"), (1e9, "s")]),
            Quantity::Bandwidth => {
                ("Bandwidth of a stream", &[(1e-6, "kB/s"), (1e-3, "MB/s"), (1.0, "GB/s")])
            }
        };
        svg.push(format!(r#"<text x="{LEFT}" y="22" font-size="15" font-weight="bold">{title}</text>"#));
        svg.push(text((LEFT + RIGHT) / 2.0, HEIGHT - 12.0, "middle", "Message size"));

        let stride = ((self.sizes.1 - self.sizes.0) as usize).div_ceil(TICKS) as i32;
        for power in (self.sizes.0..=self.sizes.1).filter(|power| (power - self.sizes.1) % stride == 0) {
            let (x, size) = (self.x(power.into()), if power < 0 { 0.0 } else { f64::from(power).exp2() });
            let label =
                in_units(size, &[(1.0, "B"), (1024.0, "KiB"), (1048576.0, "MiB"), (1073741824.0, "GiB")]);
            svg.extend([
                rule(format!("M{x:.1} {TOP}V{BOTTOM}"), 0.3),
                text(x, BOTTOM + 19.0, "middle", &label),
            ]);
        }
        for power in self.values.0..=self.values.1 {
            let decade = 10f64.powi(power);
            let across = |value| format!("M{LEFT} {:.1}H{RIGHT}", self.y(value));
            svg.push(rule(across(decade), 0.3));
            svg.push(text(LEFT - 8.0, self.y(decade) + 4.0, "end", &in_units(decade, units)));
            if power < self.values.1 {
                svg.push(rule([2.0, 5.0].map(|times| across(times * decade)).concat(), 0.1));
            }
        }
    }

    /// The placements differ in their dashes too, for readers who cannot tell the colours apart.
    fn draw_curves(&self, svg: &mut Vec<String>) {
        for (index, (&placement, curve)) in self.curves.iter().rev().enumerate() {
            let (colour, dashes) = match placement {
                Placement::SameCore => ("#1a8f5c", "2 3"),
                Placement::Near => ("#2f7bdb", "none"),
                Placement::Far => ("#c8620a", "7 3"),
                Placement::Remote => ("#b055c4", "9 3 2 3"),
                Placement::Any => (INK, "none"),
            };
            let stroke =
                format!(r#"fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}""#);
            let points: Vec<_> =
                curve.iter().map(|(&size, &value)| (self.x(power_of(size)), self.y(value))).collect();
            let line: Vec<_> = points.iter().map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
            svg.push(format!(r#"<polyline points="{}" {stroke}/>"#, line.join(" ")));
            svg.extend(
                points
                    .iter()
                    .map(|(x, y)| format!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="2.5" fill="{colour}"/>"#)),
            );
            let key = RIGHT - 100.0 * (index + 1) as f64;
            svg.push(format!(r#"<path d="M{key} 18h24" {stroke}/>"#));
            svg.push(text(key + 30.0, 22.0, "start", placement.name()));
        }
    }
}

/// A logarithmic axis has no place for 0 B, so that stands where half a byte would.
fn power_of(size: usize) -> f64 {
    (size as f64).max(0.5).log2()
}

/// Prints a round `value` in the largest unit that it reaches.
fn in_units(value: f64, units: &[(f64, &str)]) -> String {
    let (scale, name) = units.iter().rfind(|(scale, _)| value / scale > 0.999).unwrap_or(&units[0]);
    format!("{} {name}", (value / scale) as f32)
}

fn rule(path: String, opacity: f64) -> String {
    format!(r#"<path d="{path}" stroke="{INK}" stroke-opacity="{opacity}"/>"#)
}

fn text(x: f64, y: f64, anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}
