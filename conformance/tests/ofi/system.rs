//! The system's libfabric, whose providers differ between versions.

use std::sync::LazyLock;

use corewire_fabric::sys::{Library, Version};

/// Whether it is Debian 12's, the version that CI runs.
pub fn is_1_17() -> bool {
    // SAFETY: it is the system's libfabric.
    static VERSION: LazyLock<Option<Version>> =
        LazyLock::new(|| unsafe { Library::load("libfabric.so.1") }.ok().map(|library| library.version));
    *VERSION == Some(Version::new(1, 17))
}
