//! Exports corewire's memory monitor to libfabric, so that the process has one.
//!
//! A provider with a cache of its own would otherwise start a second, and a mapping can have one userfaultfd only.

use std::{
    ffi::{c_int, c_void},
    mem, ptr,
    sync::{Mutex, PoisonError},
};

use corewire_btl::{Result, params::Config};
use corewire_rcache::monitor::{self, Subscriber};

use crate::{Code, Info, handle::Handle, library, sys::*};

/// The monitor as one libfabric has imported it. It cannot be taken back, so it lasts as long as the process.
#[repr(C)]
pub struct Monitor {
    /// First, so that the callbacks find the rest from it.
    fid: fid_mem_monitor,
    operations: fi_ops_mem_monitor,
    subscriber: Subscriber,
}

// SAFETY: the pointers are fixed once it is imported, and any thread may use the subscriber and notify.
unsafe impl Sync for Monitor {}

impl Monitor {
    /// Offers it to the library that `info` came from, which must happen before a domain is opened. `None` means
    /// that the library keeps another: one that the host imported first, or its own if ours does not work here.
    pub fn export(info: &Info, config: &Config) -> Result<Option<&'static Self>> {
        static OFFERED: Mutex<Vec<(&Library, Option<&Monitor>)>> = Mutex::new(Vec::new());
        let library = info.library();
        let mut offered = OFFERED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, monitor)) = offered.iter().find(|(known, _)| ptr::eq(*known, library)) {
            return Ok(monitor);
        }
        let subscriber = Subscriber::new(config)?;
        // It would refuse every range, and so turn off a cache that libfabric's own monitor could serve.
        if !monitor::works(config) {
            return Ok(None);
        }
        let monitor = Self::offer(library, subscriber)
            .inspect_err(|code| log::info!("libfabric keeps another memory monitor: {code}"))
            .ok();
        offered.push((library, monitor));
        Ok(monitor)
    }

    fn offer(library: &Library, subscriber: Subscriber) -> Result<&'static Self, Code> {
        let (api, null) = (library::api(library).0, ptr::null_mut());
        // SAFETY: this object takes no attributes, and has no parent.
        let cache = unsafe {
            Handle::<fid>::open(|out| {
                (library.fi_open)(api, c"mr_cache".as_ptr(), null, 0, 0, out, null) as isize
            })
        }?;
        let operations = fi_ops_mem_monitor {
            size: size_of::<fi_ops_mem_monitor>(),
            start: Some(start),
            stop: Some(stop),
            subscribe: Some(subscribe),
            unsubscribe: Some(unsubscribe),
            valid: Some(valid),
        };
        let monitor = Box::into_raw(Box::new(Self { fid: Default::default(), operations, subscriber }));
        // SAFETY: the box is ours until the import succeeds, and is then never freed.
        unsafe {
            (*monitor).fid.fid.fclass = FI_CLASS_MEM_MONITOR as usize;
            (*monitor).fid.export_ops = &raw mut (*monitor).operations;
            cache.bind(monitor.cast(), 0).inspect_err(|_| drop(Box::from_raw(monitor)))?;
            stay_loaded();
            Ok(&*monitor)
        }
    }

    /// Tells libfabric of memory that has gone. Call it on each poll, and never from inside libfabric.
    #[inline]
    pub fn deliver(&self) {
        self.subscriber.deliver(|address, len| {
            // SAFETY: the import has filled the table in.
            if let Some(notify) = unsafe { self.fid.import_ops.as_ref() }.and_then(|table| table.notify) {
                // SAFETY: it only reads the monitor.
                unsafe {
                    notify(ptr::from_ref(self).cast_mut().cast(), ptr::without_provenance(address), len)
                }
            }
        });
    }
}

/// Keeps the callbacks mapped if the host unloads the library that holds them, as Open MPI does its components.
fn stay_loaded() {
    // SAFETY: zeroes are a valid `Dl_info`, and nothing new is loaded.
    unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        if libc::dladdr(start as *const c_void, &mut object) != 0 {
            libc::dlopen(object.dli_fname, libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    }
}

/// # Safety
///
/// `monitor` is what was imported.
unsafe fn subscriber(monitor: *mut fid_mem_monitor) -> &'static Subscriber {
    // SAFETY: the caller's promise.
    unsafe { &(*monitor.cast::<Monitor>()).subscriber }
}

/// Nothing starts until there is something to watch.
extern "C" fn start(_: *mut fid_mem_monitor) -> c_int {
    0
}

unsafe extern "C" fn stop(monitor: *mut fid_mem_monitor) {
    // SAFETY: libfabric passes what it imported.
    unsafe { subscriber(monitor) }.stop();
}

unsafe extern "C" fn subscribe(monitor: *mut fid_mem_monitor, address: *const c_void, len: usize) -> c_int {
    // SAFETY: libfabric passes what it imported.
    if unsafe { subscriber(monitor) }.subscribe(address.addr(), len) { 0 } else { -libc::EFAULT }
}

/// A watch is shared, and ends with its mapping.
extern "C" fn unsubscribe(_: *mut fid_mem_monitor, _: *const c_void, _: usize) {}

unsafe extern "C" fn valid(monitor: *mut fid_mem_monitor, address: *const c_void, len: usize) -> bool {
    // SAFETY: libfabric passes what it imported.
    unsafe { subscriber(monitor) }.is_valid(address.addr(), len)
}
