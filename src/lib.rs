//! `libcorewire.so` and `libcorewire.a`: the C interface, linked with all that it needs.

pub use corewire_capi::*;
