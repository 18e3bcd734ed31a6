//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    location::Location,
    protocol::{
        Card, Channel, Network, Node, Place, SMALL, Settings,
        packet::{Header, Kind},
    },
};
