//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    address::{decode as decode_address, encode as encode_address},
    packet::{Header, Hello},
    window::{Inflow, Outflow},
};
