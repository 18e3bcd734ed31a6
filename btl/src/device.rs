//! Memory that the CPU must not touch.

use std::{fmt, os::fd::RawFd};

/// An accelerator, by its driver and its ordinal there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Gpu {
    /// NVIDIA's.
    Cuda(u32),
    /// AMD's.
    Rocm(u32),
    /// Intel's, on the first driver.
    LevelZero(u32),
}

/// Where some device memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Device {
    /// At addresses that this device's driver gave.
    Gpu(Gpu),
    /// In a dma-buf.
    DmaBuf {
        /// It stays open while the memory is registered.
        descriptor: RawFd,
        /// The address that stands for its first byte.
        base: u64,
        /// Whose memory it is. Without this, libfabric takes it for memory that it may copy by the CPU.
        exporter: Option<Gpu>,
    },
}

impl Device {
    /// The accelerator that has the memory, if it is known.
    pub const fn gpu(self) -> Option<Gpu> {
        match self {
            Self::Gpu(gpu) => Some(gpu),
            Self::DmaBuf { exporter, .. } => exporter,
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu(Gpu::Cuda(ordinal)) => write!(f, "CUDA device {ordinal}"),
            Self::Gpu(Gpu::Rocm(ordinal)) => write!(f, "ROCm device {ordinal}"),
            Self::Gpu(Gpu::LevelZero(ordinal)) => write!(f, "Level Zero device {ordinal}"),
            Self::DmaBuf { descriptor, .. } => write!(f, "the dma-buf on descriptor {descriptor}"),
        }
    }
}
