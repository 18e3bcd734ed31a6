//! The private items that the fuzz targets drive. Only `--cfg fuzzing` builds this.

pub use crate::{
    doorbell::SIZE as DOORBELL,
    layout::{Channel, Front},
    names::{Home, Name},
    note::{Hello, MAX_NOTE, Note, address, parse_address},
    record::{Header, Kind},
    segment::{Backing, Mapping, Segment},
    socket::{Endpoint, Place, Socket},
};
