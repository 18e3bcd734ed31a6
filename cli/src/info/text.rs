//! The report, laid out for a terminal.

use std::fmt;

use super::{
    network::{Device, Network},
    report::{Limit, Parameter, Report, Transport},
};

const WIDTH: usize = 100;
const INDENT: &str = "      ";

pub struct Page<'a>(pub &'a Report);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { version, transports, memory_monitor, limits, parameters } = self.0;
        writeln!(f, "corewire {version}\n\nTransports")?;
        for Transport { name, usable, reason, network } in transports {
            writeln!(f, "  {name:<9} {:<9} {reason}", if *usable { "usable" } else { "unusable" })?;
            let Some(Network { passed_over, devices }) = network else { continue };
            if let Some(why) = passed_over.as_ref().filter(|_| *usable) {
                writeln!(f, "{INDENT}Not preferred: {why}")?;
            }
            for Device { name, detail, unused } in devices {
                let why = unused.as_ref().map(|why| format!(" (not used: {why})")).unwrap_or_default();
                writeln!(f, "{INDENT}{name}: {detail}{why}")?;
            }
        }
        writeln!(f, "\nMemory monitor\n  {memory_monitor}")?;
        writeln!(f, "\nLimits")?;
        for Limit { name, value, meaning } in *limits {
            writeln!(f, "  {name:<12} {value:>6}  {meaning}")?;
        }
        writeln!(f, "\nParameters")?;
        let paragraph = textwrap::Options::new(WIDTH).initial_indent(INDENT).subsequent_indent(INDENT);
        for Parameter { name, value, default, accepts, meaning } in parameters {
            writeln!(f, "  {name} = {}", or_unset(value))?;
            writeln!(f, "{}", textwrap::fill(meaning, &paragraph))?;
            writeln!(f, "{INDENT}Default: {}. Accepts {accepts}.", or_unset(default))?;
        }
        Ok(())
    }
}

fn or_unset(value: &str) -> &str {
    if value.is_empty() { "(unset)" } else { value }
}
