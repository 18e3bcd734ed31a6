//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    address::Address,
    frame::{CHUNK, GET},
    handshake::{Kind, Transcript},
    inflow::{Heard, Inflow, Intake},
    loans::Loans,
};
