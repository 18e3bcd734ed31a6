//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    address::Card,
    frame::{CHUNK, GET},
    handshake::Transcript,
    loans::Loans,
    reader::{ReadBuffer, Reader, Received},
};
