//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{address::Card, connection::PairNumbers};
