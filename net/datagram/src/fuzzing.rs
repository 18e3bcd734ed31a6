//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    place::Whereabouts,
    protocol::{
        Address, Card, Channel, Limits, Network, Place, SMALL, Settings, Station,
        greeting::Greeting,
        packet::{Header, Kind, Ticket},
    },
};
