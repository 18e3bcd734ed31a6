//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    endpoint::Address,
    greeting::{End, Greeting, Kind},
};
