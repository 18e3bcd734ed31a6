//! The choice of libfabric.

use corewire_btl::{
    Result, StdioGuard, error,
    params::{Config, Kind, Param},
};

use crate::sys::{Library, Version};

/// Names the library.
pub const LIBRARY: Param = Param {
    name: "COREWIRE_OFI_LIBRARY",
    kind: Kind::Text,
    default: "libfabric.so.1",
    help: "The name or path of libfabric, which is loaded only when it is needed.",
};

/// The first that can import a memory monitor.
const OLDEST: Version = Version::new(1, 14);

/// Loads the library that `config` names.
pub fn load(config: &Config) -> Result<&'static Library> {
    let name = config.text(&LIBRARY);
    let _guard = StdioGuard::new();
    corewire_rcache::fork::protect();
    // SAFETY: the user says that it is libfabric.
    let library = unsafe { Library::load(name) }.map_err(|why| {
        error!(Unsupported, "cannot load libfabric: {why} (install it, or set {})", LIBRARY.name)
    })?;
    if library.version < OLDEST {
        return Err(error!(
            Unsupported,
            "{name} is libfabric {}: {OLDEST} or later is needed", library.version
        ));
    }
    Ok(library)
}

/// The API that is asked for. 1.20 has dma-buf, and nothing later is used.
pub(crate) fn api(library: &Library) -> Version {
    library.version.min(Version::new(1, 20))
}
