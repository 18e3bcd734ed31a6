//! Allocations of Level Zero's first driver.
//!
//! Its questions need a context, and the user's is not known, so this asks through one of its own. A driver
//! that does not show one context another's memory gives no id, and then nothing is kept.

use std::{ptr, sync::LazyLock};

use crate::span::Span;

const CONTEXT_DESC: u32 = 0xd;
const MEMORY_ALLOCATION_PROPERTIES: u32 = 0x17;
const MEMORY_TYPE_UNKNOWN: u32 = 0;

type Handle = usize;

#[repr(C)]
#[derive(Default)]
struct ContextDesc {
    stype: u32,
    next: usize,
    flags: u32,
}

#[repr(C)]
#[derive(Default)]
struct Properties {
    stype: u32,
    next: usize,
    memory_type: u32,
    id: u64,
    page_size: u64,
}

pub static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(Driver::load);

pub struct Driver {
    context: Handle,
    get_properties: unsafe extern "C" fn(Handle, usize, *mut Properties, *mut Handle) -> u32,
    get_range: unsafe extern "C" fn(Handle, usize, *mut usize, *mut usize) -> u32,
}

impl Driver {
    fn load() -> Option<Self> {
        type Init = unsafe extern "C" fn(u32) -> u32;
        type GetDrivers = unsafe extern "C" fn(*mut u32, *mut Handle) -> u32;
        type CreateContext = unsafe extern "C" fn(Handle, *const ContextDesc, *mut Handle) -> u32;

        let library = super::load(&["libze_loader.so.1"])?;
        let (mut count, mut driver, mut context) = (1, 0, 0);
        let description = ContextDesc { stype: CONTEXT_DESC, ..Default::default() };
        // SAFETY: the signatures are the specification's, and there is room for the one driver asked for.
        unsafe {
            let ready = library.get::<Init>(b"zeInit").ok()?(0) == 0
                && library.get::<GetDrivers>(b"zeDriverGet").ok()?(&mut count, &mut driver) == 0
                && count > 0
                && library.get::<CreateContext>(b"zeContextCreate").ok()?(driver, &description, &mut context)
                    == 0;
            ready.then_some(Self {
                context,
                get_properties: *library.get(b"zeMemGetAllocProperties").ok()?,
                get_range: *library.get(b"zeMemGetAddressRange").ok()?,
            })
        }
    }

    pub fn id(&self, address: usize) -> Option<u64> {
        let mut found = Properties { stype: MEMORY_ALLOCATION_PROPERTIES, ..Default::default() };
        // SAFETY: the context is never destroyed, and the device output is optional.
        let status = unsafe { (self.get_properties)(self.context, address, &mut found, ptr::null_mut()) };
        (status == 0 && found.memory_type != MEMORY_TYPE_UNKNOWN).then_some(found.id)
    }

    pub fn extent(&self, address: usize) -> Option<Span> {
        let (mut start, mut len) = (0, 0);
        // SAFETY: the context is never destroyed, and both outputs are valid.
        (unsafe { (self.get_range)(self.context, address, &mut start, &mut len) } == 0)
            .then(|| Span::at(start, len))
    }
}
