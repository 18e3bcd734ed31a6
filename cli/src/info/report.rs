//! What there is to tell about this host. The field names are those of the JSON form.

use anyhow::{Result, bail};
use corewire::{
    Key, Options,
    btl::params::{Kind, Param},
    limits,
};
use serde::Serialize;

use super::{
    network::Network,
    probe::{TRANSPORTS, probe},
};

const LIMITS: &[Limit] = &[
    Limit { name: "tags", value: limits::TAGS, meaning: "Tags are below this." },
    Limit { name: "header", value: limits::HEADER, meaning: "The longest header, in bytes." },
    Limit { name: "small", value: limits::SMALL, meaning: "The longest payload that is lent to a handler." },
    Limit { name: "reservation", value: limits::RESERVATION, meaning: "The longest reservation." },
    Limit { name: "scratch", value: limits::SCRATCH, meaning: "The private bytes of a reservation." },
    Limit { name: "offers", value: limits::OFFERS, meaning: "The most unfinished large messages to a peer." },
    Limit {
        name: "operations",
        value: limits::OPERATIONS,
        meaning: "The most one-sided operations that wait to go to a peer.",
    },
    Limit { name: "element", value: limits::ELEMENT, meaning: "The longest element of a user's reduction." },
    Limit { name: "key", value: Key::SIZE, meaning: "The bytes in a region's key." },
];

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub transports: Vec<Transport>,
    /// What keeps the registration cache from going stale.
    pub memory_monitor: String,
    pub limits: &'static [Limit],
    pub parameters: Vec<Parameter>,
}

#[derive(Serialize)]
pub struct Transport {
    pub name: &'static str,
    pub usable: bool,
    /// How it reached a peer, or why it could not.
    pub reason: String,
    /// Only a network has this.
    #[serde(flatten)]
    pub network: Option<Network>,
}

#[derive(Serialize)]
pub struct Limit {
    pub name: &'static str,
    pub value: usize,
    pub meaning: &'static str,
}

#[derive(Serialize)]
pub struct Parameter {
    pub name: &'static str,
    pub value: String,
    pub default: &'static str,
    pub accepts: String,
    pub meaning: &'static str,
}

impl Report {
    pub fn gather() -> Result<Self> {
        let options = Options::new()?;
        let found = options.params().find(|(param, _)| param.name == TRANSPORTS);
        let Some((&Param { kind: Kind::List(names), .. }, allowed)) = found else {
            bail!("the library declares no list named {TRANSPORTS}");
        };
        let surveys = options.survey();
        let transport = |&name: &&'static str| {
            let outcome = probe(name, allowed);
            Transport {
                name,
                usable: outcome.is_ok(),
                reason: outcome.unwrap_or_else(|why| format!("{why:#}")),
                network: surveys.iter().find(|survey| survey.name == name).map(Network::new),
            }
        };
        Ok(Self {
            version: env!("CARGO_PKG_VERSION"),
            transports: names.iter().map(transport).collect(),
            memory_monitor: options.memory_monitor(),
            limits: LIMITS,
            parameters: parameters(&options),
        })
    }
}

pub fn parameters(options: &Options) -> Vec<Parameter> {
    let parameter = |(param, value): (&Param, &str)| Parameter {
        name: param.name,
        value: value.to_owned(),
        default: param.default,
        accepts: param.kind.to_string(),
        meaning: param.help,
    };
    options.params().map(parameter).collect()
}
