//! The report, laid out for a terminal.

use std::fmt;

use super::report::{Limit, Parameter, Report, Transport};

const WIDTH: usize = 100;
const INDENT: &str = "      ";

pub struct Page<'a>(pub &'a Report);

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Report { version, transports, limits, parameters } = self.0;
        writeln!(f, "corewire {version}\n\nTransports")?;
        for Transport { name, usable, reason } in transports {
            writeln!(f, "  {name:<9} {:<9} {reason}", if *usable { "usable" } else { "unusable" })?;
        }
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
