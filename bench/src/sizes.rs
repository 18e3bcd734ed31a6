//! The sizes of a sweep, and how people write them.

use std::{collections::BTreeSet, str::FromStr};

use anyhow::{Error, Result, anyhow, ensure};
use corewire_btl::params::{Config, Kind, Param};

const MOST: usize = 256;

/// The longest payload that takes each path, when it has no header.
const THRESHOLDS: [usize; 11] = [
    // The mailbox, the small ring and the large ring.
    24,
    240,
    1 << 10,
    // The classes of fragment, each of which has 128 B to spare for a header.
    (1 << 10) + 128,
    (4 << 10) + 128,
    (16 << 10) + 128,
    // A small message.
    32 << 10,
    // The classes of large message, each of which chooses its own method.
    128 << 10,
    512 << 10,
    2 << 20,
    8 << 20,
];

/// Sizes in bytes, in rising order.
#[derive(Clone, Debug)]
pub struct Sizes(pub Vec<usize>);

impl Default for Sizes {
    /// 0, the powers of two up to 64 MiB, and both sides of each threshold.
    fn default() -> Self {
        let powers = (0..=26).map(|power| 1 << power);
        let edges = THRESHOLDS.into_iter().flat_map(|longest| [longest, longest + 1]);
        Self(powers.chain(edges).chain([0]).collect::<BTreeSet<_>>().into_iter().collect())
    }
}

impl FromStr for Sizes {
    type Err = Error;

    /// Reads a list of sizes and ranges. A range stands for its two ends, and the default sizes between them.
    fn from_str(list: &str) -> Result<Self> {
        let mut sizes = BTreeSet::new();
        for item in list.split(',') {
            let (low, high) = item.split_once("..").unwrap_or((item, item));
            let (low, high) = (bytes(low)?, bytes(high)?);
            ensure!(low <= high, "the range {item} runs backwards");
            sizes.extend(Self::default().0.into_iter().filter(|size| (low..high).contains(size)));
            sizes.extend([low, high]);
        }
        ensure!(sizes.len() <= MOST, "that is {} sizes, and a sweep has at most {MOST}", sizes.len());
        Ok(Self(sizes.into_iter().collect()))
    }
}

/// Reads a size as the library reads its parameters.
fn bytes(text: &str) -> Result<usize> {
    const SIZE: Param =
        Param { name: "COREWIRE_SWEEP", kind: Kind::Size { min: 0, max: 1 << 30 }, default: "0", help: "" };
    let mut config = Config::new([SIZE])?;
    config.set(SIZE.name, text).map_err(|_| anyhow!("{text:?} is not {}", SIZE.kind))?;
    Ok(config.number(&SIZE))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_has_its_ends_and_the_default_sizes_between() {
        let Sizes(sizes) = "1 MiB,20..40,0,32k..40k,24".parse().unwrap();
        assert_eq!(sizes, [0, 20, 24, 25, 32, 40, 32768, 32769, 40960, 1 << 20]);
    }

    #[test]
    fn a_bad_list_is_refused_with_its_fault() {
        let too_many = (0..=MOST).map(|size| size.to_string()).collect::<Vec<_>>().join(",");
        for (list, fault) in [
            ("8,big", "\"big\" is not a size"),
            ("8,", "\"\" is not a size"),
            ("2g", "to 1 GiB"),
            ("8k..1k", "runs backwards"),
            (&too_many, "at most 256"),
        ] {
            let error = list.parse::<Sizes>().unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
