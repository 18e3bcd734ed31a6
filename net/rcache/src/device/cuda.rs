//! Allocations of CUDA, and of ROCm, whose HIP copies CUDA's call and its numbering of attributes.

use std::{
    ffi::{c_int, c_uint},
    sync::LazyLock,
};

use crate::span::Span;

const BUFFER_ID: c_int = 7;
const RANGE_START_ADDR: c_int = 11;
const RANGE_SIZE: c_int = 12;

pub static CUDA: LazyLock<Option<Driver>> =
    LazyLock::new(|| Driver::load(&["libcuda.so.1"], b"cuInit", b"cuPointerGetAttribute"));

pub static HIP: LazyLock<Option<Driver>> = LazyLock::new(|| {
    let names = ["libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"];
    Driver::load(&names, b"hipInit", b"hipPointerGetAttribute")
});

pub struct Driver {
    get_attribute: unsafe extern "C" fn(*mut u64, c_int, usize) -> c_int,
}

impl Driver {
    fn load(names: &[&str], init: &[u8], get_attribute: &[u8]) -> Option<Self> {
        let library = super::load(names)?;
        // SAFETY: the signatures are the manuals', and initialising twice is allowed.
        unsafe {
            let init = library.get::<unsafe extern "C" fn(c_uint) -> c_int>(init).ok()?;
            (init(0) == 0).then_some(Self { get_attribute: *library.get(get_attribute).ok()? })
        }
    }

    pub fn id(&self, address: usize) -> Option<u64> {
        self.attribute(BUFFER_ID, address)
    }

    pub fn extent(&self, address: usize) -> Option<Span> {
        Some(Span::at(
            self.attribute(RANGE_START_ADDR, address)? as usize,
            self.attribute(RANGE_SIZE, address)? as usize,
        ))
    }

    fn attribute(&self, attribute: c_int, address: usize) -> Option<u64> {
        let mut value = 0;
        // SAFETY: none of the three attributes is wider than `value`, and any address may be asked about.
        (unsafe { (self.get_attribute)(&mut value, attribute, address) } == 0).then_some(value)
    }
}
