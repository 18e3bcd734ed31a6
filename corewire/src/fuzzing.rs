//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{address::Address, start::directory::card::Card};

pub mod wire {
    pub use crate::engine::wire::*;
}
