//! corewire as a libfabric provider. `docs/architecture.md` has the design.
//!
//! Each module is one of libfabric's objects, or a part of one. An endpoint is a corewire context. Nothing here calls
//! libfabric, so one build serves whichever loads it.

mod arithmetic;
mod av;
mod counter;
mod cq;
mod domain;
mod endpoint;
mod eq;
mod errno;
mod fabric;
mod info;
mod launch;
mod mr;
mod object;
mod offer;
mod serializer;
mod wait;

use corewire_libfabric_sys::{Version, fi_context, fi_provider};

const VERSION: Version =
    Version::new(number(env!("CARGO_PKG_VERSION_MAJOR")), number(env!("CARGO_PKG_VERSION_MINOR")));
/// libfabric asks a provider for no API that is newer than this. Within a major version its structs only grow.
const NEWEST_API: Version = Version::new(2, 0xffff);

/// libfabric keeps its own state in the `context`.
static mut PROVIDER: fi_provider = fi_provider {
    version: VERSION.0,
    fi_version: NEWEST_API.0,
    context: fi_context { internal: [std::ptr::null_mut(); 4] },
    name: offer::NAME.as_ptr(),
    getinfo: Some(info::getinfo),
    fabric: Some(fabric::open),
    cleanup: None,
};

/// The entry point. libfabric calls it under its own lock, so it does nothing.
#[unsafe(no_mangle)]
pub extern "C" fn fi_prov_ini() -> *mut fi_provider {
    &raw mut PROVIDER
}

const fn number(text: &str) -> u32 {
    match u32::from_str_radix(text, 10) {
        Ok(number) => number,
        Err(_) => panic!("cargo gives a number"),
    }
}
