//! The types of parameters, and how to read their values as people type them.

use std::{fmt, time::Duration};

use super::list::List;

/// A parameter's type and range. It displays as what the parameter accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// `on`, `off`, `1`, `0`, `yes`, `no`, `true` or `false`.
    Switch,
    /// A whole number.
    Count {
        /// The least allowed.
        min: u64,
        /// The most allowed.
        max: u64,
    },
    /// A whole number from 0, or `-1` for no choice.
    SignedCount {
        /// The most allowed.
        max: u64,
    },
    /// Bytes, such as `512`, `8k` or `8 KiB`. Units are powers of 1024.
    Size {
        /// The least allowed.
        min: u64,
        /// The most allowed.
        max: u64,
    },
    /// A [`Size`](Self::Size) from 0, or `-1` for none at all.
    SignedSize {
        /// The most allowed.
        max: u64,
    },
    /// A time with its unit, such as `50us`, `0.5 s` or `2min`.
    Time {
        /// The least allowed.
        min: Duration,
        /// The most allowed.
        max: Duration,
    },
    /// A [`Time`](Self::Time) from 0, or one of some words.
    #[doc(hidden)]
    TimeOr {
        /// The most allowed.
        max: Duration,
        /// The words.
        words: &'static [&'static str],
    },
    /// One of these words.
    Choice(&'static [&'static str]),
    /// One or more of these words, with commas, semicolons or spaces between. After a leading `^`, all the others.
    List(&'static [&'static str]),
    /// Any words, written as a [`List`](Self::List) is. Its [text](super::Config::text) has them with commas between,
    /// after the `^` if there was one.
    Names,
    /// Any text.
    Text,
    /// No text, or at least so many characters. It is never shown.
    #[doc(hidden)]
    Secret {
        /// The fewest characters allowed.
        min: usize,
    },
}

#[derive(Clone, PartialEq)]
pub(super) struct Hidden(pub String);

impl fmt::Debug for Hidden {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// Stands in for a secret.
pub(super) const HIDDEN: &str = "(hidden)";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Switch(bool),
    Number(u64),
    Negative,
    Time(Duration),
    Words(Vec<&'static str>),
    Names(String),
    Text,
    Secret(Hidden),
}

/// A unit's size, and its spellings: the first is printed, and all are read in either case.
type Unit = (u64, &'static [&'static str]);

const BYTES: &[Unit] = &[
    (1, &["B", ""]),
    (1 << 10, &["KiB", "k", "kb"]),
    (1 << 20, &["MiB", "m", "mb"]),
    (1 << 30, &["GiB", "g", "gb"]),
    (1 << 40, &["TiB", "t", "tb"]),
];
const NANOSECONDS: &[Unit] = &[
    (1, &["ns"]),
    (1_000, &["us", "µs"]),
    (1_000_000, &["ms"]),
    (1_000_000_000, &["s", "sec"]),
    (60_000_000_000, &["min"]),
    (3_600_000_000_000, &["h"]),
];

impl Kind {
    pub(super) fn parse(&self, text: &str) -> Option<Value> {
        let text = text.trim();
        let known =
            |words: &[&'static str], word: &str| words.iter().copied().find(|w| w.eq_ignore_ascii_case(word));
        match *self {
            Self::Switch => known(&["on", "1", "yes", "true"], text)
                .map(|_| Value::Switch(true))
                .or_else(|| known(&["off", "0", "no", "false"], text).map(|_| Value::Switch(false))),
            Self::Count { min, max } => {
                text.parse().ok().filter(|n| (min..=max).contains(n)).map(Value::Number)
            }
            Self::Size { min, max } => {
                scaled(text, BYTES).filter(|n| (min..=max).contains(n)).map(Value::Number)
            }
            Self::SignedCount { .. } | Self::SignedSize { .. } if text == "-1" => Some(Value::Negative),
            Self::SignedCount { max } => Self::Count { min: 0, max }.parse(text),
            Self::SignedSize { max } => Self::Size { min: 0, max }.parse(text),
            Self::Time { min, max } => (if text == "0" { Some(0) } else { scaled(text, NANOSECONDS) })
                .map(Duration::from_nanos)
                .filter(|time| (min..=max).contains(time))
                .map(Value::Time),
            Self::TimeOr { max, words } => Self::Choice(words)
                .parse(text)
                .or_else(|| Self::Time { min: Duration::ZERO, max }.parse(text)),
            Self::Choice(words) => known(words, text).map(|word| Value::Words(vec![word])),
            Self::List(all) => {
                let List { excludes, words } = List::parse(text)?;
                let mut words = words.iter().map(|word| known(all, word)).collect::<Option<Vec<_>>>()?;
                if excludes {
                    words = all.iter().copied().filter(|word| !words.contains(word)).collect();
                }
                (!words.is_empty()).then_some(Value::Words(words))
            }
            Self::Names => {
                let List { excludes, words } = List::parse(text)?;
                Some(Value::Names(format!("{}{}", if excludes { "^" } else { "" }, words.join(","))))
            }
            Self::Text => Some(Value::Text),
            Self::Secret { min } => {
                (!(1..min).contains(&text.chars().count())).then(|| Value::Secret(Hidden(text.to_owned())))
            }
        }
    }
}

/// Reads a number and its unit, to the nearest whole. It uses no floating point, which the host may trap.
fn scaled(text: &str, units: &[Unit]) -> Option<u64> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (scale, _) =
        units.iter().find(|(_, names)| names.iter().any(|name| name.eq_ignore_ascii_case(unit.trim())))?;
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = |text: &str| text.bytes().map(|c| char::from(c).to_digit(10)).collect::<Option<Vec<_>>>();
    // Twice the fraction's worth, rounded down, so that a half rounds up.
    let halves = digits(fraction)?.iter().rfold(0, |rest, &digit| (2 * scale * u64::from(digit) + rest) / 10);
    let whole: u64 = if whole.is_empty() && !fraction.is_empty() { 0 } else { whole.parse().ok()? };
    whole.checked_mul(*scale)?.checked_add(halves.div_ceil(2))
}

/// Prints `value` in the largest unit that divides it.
fn in_units(value: u64, units: &[Unit]) -> String {
    match units.iter().rfind(|(scale, _)| value.is_multiple_of(*scale)) {
        Some((scale, names)) if value > 0 => format!("{} {}", value / scale, names[0]),
        _ => "0".to_owned(),
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = |time: Duration| in_units(time.as_nanos() as u64, NANOSECONDS);
        match *self {
            Self::Switch => write!(f, "on or off"),
            Self::Count { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Size { min, max } => {
                write!(f, "a size from {} to {}", in_units(min, BYTES), in_units(max, BYTES))
            }
            Self::SignedCount { max } => write!(f, "-1, or {}", Self::Count { min: 0, max }),
            Self::SignedSize { max } => write!(f, "-1, or {}", Self::Size { min: 0, max }),
            Self::Time { min, max } => write!(f, "a time with its unit, from {} to {}", time(min), time(max)),
            Self::TimeOr { max, words } => {
                write!(f, "{}, or {}", words.join(", "), Self::Time { min: Duration::ZERO, max })
            }
            Self::Choice(words) => write!(f, "one of {}", words.join(", ")),
            Self::List(words) => write!(f, "a list from {}, or ^ and those to leave out", words.join(", ")),
            Self::Names => write!(f, "a list of names, or ^ and those to leave out"),
            Self::Text => write!(f, "any text"),
            Self::Secret { min } => write!(f, "text of at least {min} characters"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Kind = Kind::Size { min: 0, max: 1 << 40 };
    const TIME: Kind = Kind::Time { min: Duration::ZERO, max: Duration::from_secs(3600) };
    const LIST: Kind = Kind::List(&["shm", "tcp"]);

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["8192", "8k", "8 KiB", " 8KB ", "8192 b"] {
            assert_eq!(SIZE.parse(text), Some(Value::Number(8192)), "{text}");
        }
        assert_eq!(SIZE.parse("1.5M"), Some(Value::Number(3 << 19)));
        for (text, bytes) in [(".5k", 512), ("2.k", 2048), ("0.1k", 102), ("1.49", 1), ("1.5", 2)] {
            assert_eq!(SIZE.parse(text), Some(Value::Number(bytes)), "{text}");
        }
        assert_eq!(TIME.parse("0.25 s"), Some(Value::Time(Duration::from_millis(250))));
        assert_eq!(Kind::SignedSize { max: 8 }.parse(" -1"), Some(Value::Negative));
        assert_eq!(TIME.parse("0"), Some(Value::Time(Duration::ZERO)));
        assert_eq!(Kind::Switch.parse("OFF"), Some(Value::Switch(false)));
        assert_eq!(LIST.parse("SHM, tcp"), Some(Value::Words(vec!["shm", "tcp"])));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "k", ".", "-1", "8x", "1.2.3", "2T", "99999999999999999999999"] {
            assert_eq!(SIZE.parse(text), None, "{text}");
        }
        assert_eq!(Kind::SignedSize { max: 8 }.parse("-2"), None);
        assert_eq!(TIME.parse("5"), None);
        for text in [",", "shm,udp", "^", "^udp", "^shm,tcp", "shm,^tcp", "^^tcp"] {
            assert_eq!(LIST.parse(text), None, "{text}");
        }
    }
}
