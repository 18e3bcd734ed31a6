//! Loads libfabric, and binds each function at the symbol version whose structs are the ones compiled in.

use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    fmt, mem,
    sync::{Mutex, PoisonError},
};

use crate::{as_guest, fi_fabric_attr, fi_info, fid_fabric, fid_t};

type Text = *const c_char;

/// A version of libfabric or of its API, as `FI_VERSION` encodes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32);

impl Version {
    /// `major.minor`.
    pub const fn new(major: u32, minor: u32) -> Self {
        Self(major << 16 | minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0 >> 16, self.0 & 0xffff)
    }
}

/// The exported functions of one libfabric. Safe code trusts them, so only [`load`](Self::load) makes one:
///
/// ```compile_fail,E0639
/// use corewire_libfabric_sys::Library;
///
/// fn forge(real: &Library) -> Library {
///     Library { ..*real }
/// }
/// ```
#[derive(Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each has a manual page")]
pub struct Library {
    pub version: Version,
    pub fi_getinfo: unsafe extern "C" fn(u32, Text, Text, u64, *const fi_info, *mut *mut fi_info) -> c_int,
    pub fi_freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub fi_dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub fi_fabric: unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int,
    pub fi_open: unsafe extern "C" fn(u32, Text, *mut c_void, usize, u64, *mut fid_t, *mut c_void) -> c_int,
    pub fi_strerror: unsafe extern "C" fn(c_int) -> Text,
}

/// By the loader's handle. Providers leave threads and exit handlers behind, so none is ever unloaded.
static LOADED: Mutex<Vec<(usize, &'static Library)>> = Mutex::new(Vec::new());

impl Library {
    /// Loads the library called `name`, or finds it loaded. The error is the loader's text.
    ///
    /// # Safety
    ///
    /// A library of that name that has libfabric's symbols behaves as libfabric does.
    pub unsafe fn load(name: &str) -> Result<&'static Self, String> {
        let name = CString::new(name).map_err(|_| "its name holds a null byte")?;
        let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the caller vouches for its initialisers.
        let handle = as_guest(|| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_NOW) });
        if handle.is_null() {
            return Err(loader_error());
        }
        if let Some(&(_, library)) = loaded.iter().find(|&&(known, _)| known == handle.addr()) {
            return Ok(library);
        }
        // SAFETY: each field has the type of the function at that version.
        let library = unsafe {
            let version: unsafe extern "C" fn() -> u32 = bind(handle, c"fi_version", c"FABRIC_1.0")?;
            Self {
                version: Version(version()),
                fi_getinfo: bind(handle, c"fi_getinfo", c"FABRIC_1.3")?,
                fi_freeinfo: bind(handle, c"fi_freeinfo", c"FABRIC_1.3")?,
                fi_dupinfo: bind(handle, c"fi_dupinfo", c"FABRIC_1.3")?,
                fi_fabric: bind(handle, c"fi_fabric", c"FABRIC_1.1")?,
                fi_open: bind(handle, c"fi_open", c"FABRIC_1.5")?,
                fi_strerror: bind(handle, c"fi_strerror", c"FABRIC_1.0")?,
            }
        };
        let library = Box::leak(Box::new(library));
        loaded.push((handle.addr(), library));
        Ok(library)
    }

    /// The first that was loaded, for what is the same in all of them.
    pub fn first() -> Option<&'static Self> {
        LOADED.lock().unwrap_or_else(PoisonError::into_inner).first().map(|&(_, library)| library)
    }
}

/// # Safety
///
/// `handle` is a loaded library, and `F` is the type of a pointer to that function.
unsafe fn bind<F>(handle: *mut c_void, name: &CStr, version: &CStr) -> Result<F, String> {
    // SAFETY: the caller's promise.
    unsafe {
        let symbol = libc::dlvsym(handle, name.as_ptr(), version.as_ptr());
        if symbol.is_null() { Err(loader_error()) } else { Ok(mem::transmute_copy(&symbol)) }
    }
}

fn loader_error() -> String {
    // SAFETY: the text belongs to this thread, and lasts until its next call to the loader.
    let text = unsafe { libc::dlerror().as_ref().map(|text| CStr::from_ptr(text)) };
    text.map_or_else(|| "the loader gives no reason".into(), |text| text.to_string_lossy().into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(name: &str) -> Result<&'static Library, String> {
        // SAFETY: the tests name only the system's libraries.
        unsafe { Library::load(name) }
    }

    #[test]
    fn the_system_library_loads_once() {
        let library = load("libfabric.so.1").unwrap();
        assert!(library.version >= Version::new(1, 14));
        assert!(std::ptr::eq(library, load("libfabric.so.1").unwrap()));
    }

    #[test]
    fn a_missing_library_or_another_one_is_refused_by_name() {
        assert!(load("libabsent.so.1").unwrap_err().contains("libabsent.so.1"));
        assert!(load("libc.so.6").unwrap_err().contains("fi_version"));
    }
}
