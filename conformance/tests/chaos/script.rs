//! What the director and a rank tell each other, a line at a time. It goes through pipes, which no fault of the
//! library can stop.

use std::{error::Error, fmt, str::FromStr, time::Duration};

use corewire_conformance::Outcome;

use crate::{
    footprint::Footprint,
    network::{Name, Network},
};

/// All that a rank knows as it starts.
#[derive(Clone, Copy, Debug)]
pub struct Role {
    pub seed: u64,
    pub network: Network,
    pub name: Name,
}

/// From the director. An address is in hexadecimal.
#[derive(Debug)]
pub enum Order {
    /// Connect, and start to talk.
    Meet(Name, String),
    /// Start nothing more, square up with these ranks, and hear of the end of all others.
    Settle(Vec<Name>),
    Resume,
    /// Make no call for this long.
    Compute(Duration),
    /// Close the context with whatever is in flight, and exit.
    Close,
    /// The same, but first disconnect each peer, at once or else in order.
    Disconnect {
        at_once: bool,
    },
    Dump,
}

/// From a rank.
#[derive(Debug)]
pub enum Report {
    Open(String),
    Lost(Name, Loss),
    Settled(Footprint, Work),
    Dumped,
}

/// How the end of a peer has looked.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Nothing had come from it.
    Unmet,
    Died,
    /// As a close, after the last message that it meant to send.
    Closed,
    /// As a close, without that message.
    CutShort,
    Disconnected,
}

/// What has been done since the last report.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// The letters, reads and atomics whose data was checked.
    pub checked: u64,
    /// The operations that the end of a peer has failed.
    pub failed: u64,
}

pub fn to_hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn from_hex(text: &str) -> Outcome<Vec<u8>> {
    (0..text.len()).step_by(2).map(|at| Ok(u8::from_str_radix(&text[at..at + 2], 16)?)).collect()
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.seed, self.network, self.name.0)
    }
}

impl FromStr for Role {
    type Err = Box<dyn Error>;

    fn from_str(line: &str) -> Outcome<Self> {
        let [seed, network, name] = words(line)[..] else { return Err(format!("no role: {line}").into()) };
        Ok(Self { seed: seed.parse()?, network: network.parse()?, name: Name(name.parse()?) })
    }
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Meet(name, address) => write!(f, "meet {} {address}", name.0),
            Self::Settle(names) => {
                f.write_str("settle")?;
                names.iter().try_for_each(|name| write!(f, " {}", name.0))
            }
            Self::Resume => f.write_str("resume"),
            Self::Compute(time) => write!(f, "compute {}", time.as_micros()),
            Self::Close => f.write_str("close"),
            Self::Disconnect { at_once } => write!(f, "disconnect {at_once}"),
            Self::Dump => f.write_str("dump"),
        }
    }
}

impl FromStr for Order {
    type Err = Box<dyn Error>;

    fn from_str(line: &str) -> Outcome<Self> {
        Ok(match words(line)[..] {
            ["meet", name, address] => Self::Meet(Name(name.parse()?), address.to_owned()),
            ["settle", ref names @ ..] => {
                Self::Settle(names.iter().map(|name| name.parse().map(Name)).collect::<Result<_, _>>()?)
            }
            ["resume"] => Self::Resume,
            ["compute", micros] => Self::Compute(Duration::from_micros(micros.parse()?)),
            ["close"] => Self::Close,
            ["disconnect", at_once] => Self::Disconnect { at_once: at_once.parse()? },
            ["dump"] => Self::Dump,
            _ => return Err(format!("no order: {line}").into()),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Open(address) => write!(f, "open {address}"),
            Self::Lost(name, loss) => write!(f, "lost {} {}", name.0, *loss as usize),
            Self::Settled(Footprint { heap, shared, mappings, descriptors }, Work { checked, failed }) => {
                write!(f, "settled {heap} {shared} {mappings} {descriptors} {checked} {failed}")
            }
            Self::Dumped => f.write_str("dumped"),
        }
    }
}

impl FromStr for Report {
    type Err = Box<dyn Error>;

    fn from_str(line: &str) -> Outcome<Self> {
        const LOSSES: [Loss; 5] = [Loss::Unmet, Loss::Died, Loss::Closed, Loss::CutShort, Loss::Disconnected];
        Ok(match words(line)[..] {
            ["open", address] => Self::Open(address.to_owned()),
            ["lost", name, loss] => Self::Lost(Name(name.parse()?), LOSSES[loss.parse::<usize>()?]),
            ["settled", heap, shared, mappings, descriptors, checked, failed] => Self::Settled(
                Footprint {
                    heap: heap.parse()?,
                    shared: shared.parse()?,
                    mappings: mappings.parse()?,
                    descriptors: descriptors.parse()?,
                },
                Work { checked: checked.parse()?, failed: failed.parse()? },
            ),
            ["dumped"] => Self::Dumped,
            _ => return Err(format!("no report: {line}").into()),
        })
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}
