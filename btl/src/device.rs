//! Memory that the CPU must not touch.

use std::{fmt, os::fd::RawFd};

/// The device that some memory belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// The CUDA device with this ordinal.
    Cuda(u32),
    /// The ROCm device with this ordinal.
    Rocm(u32),
    /// The Level Zero device with this ordinal, on the first driver.
    LevelZero(u32),
    /// A dma-buf.
    DmaBuf {
        /// It stays open while the memory is registered.
        descriptor: RawFd,
        /// The address that stands for its first byte.
        base: u64,
    },
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cuda(ordinal) => write!(f, "CUDA device {ordinal}"),
            Self::Rocm(ordinal) => write!(f, "ROCm device {ordinal}"),
            Self::LevelZero(ordinal) => write!(f, "Level Zero device {ordinal}"),
            Self::DmaBuf { descriptor, .. } => write!(f, "the dma-buf on descriptor {descriptor}"),
        }
    }
}
