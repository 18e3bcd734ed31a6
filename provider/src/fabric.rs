//! The fabric, which holds only the version of the API.

use std::{
    ffi::{c_int, c_void},
    sync::Arc,
};

use corewire_libfabric_sys::*;

use crate::{
    counter::Counter,
    cq::Cq,
    domain,
    eq::{self, Eq},
    errno::{Errno, Result},
    info,
    object::{
        Head, Object, absent3, absent4, array, calls, given, guarded, only_close, output, publish, share,
        table,
    },
};

#[repr(C)]
pub struct Fabric(Head<fid_fabric>);

// SAFETY: see the struct.
unsafe impl Object for Fabric {
    type Public = fid_fabric;
    const CLASS: u32 = FI_CLASS_FABRIC;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops = only_close::<Fabric>();
        &OPERATIONS
    }
}

static TABLE: fi_ops_fabric = fi_ops_fabric {
    size: size_of::<fi_ops_fabric>(),
    domain: Some(domain::open),
    passive_ep: Some(absent4),
    eq_open: Some(eq::open),
    wait_open: Some(absent3),
    trywait: Some(trywait),
    domain2: None,
};

impl Fabric {
    /// The version that the application asked `fi_getinfo` for.
    pub fn api(&self) -> Version {
        // SAFETY: libfabric has set it before the user has the fabric.
        Version(unsafe { (*self.0.0.get()).api_version })
    }
}

pub unsafe extern "C" fn open(
    attr: *mut fi_fabric_attr,
    handle: *mut *mut fid_fabric,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the manual's terms.
    guarded(|| unsafe {
        Errno::NO_DATA.unless(info::is_ours(given(attr)?.name))?;
        let head = fid_fabric { fid: Fabric::fid(context), ops: table(&TABLE), api_version: 0 };
        output(handle).map(|handle| publish(Fabric(head.into()), handle))
    }) as c_int
}

calls! {
    impl Fabric as fid_fabric => c_int;

    fn trywait(_fabric, objects: *mut *mut fid, count: c_int) {
        array(objects, count as usize, c_int::MAX as usize)?.iter().try_for_each(|&object| try_wait(object))
    }
}

/// # Safety
///
/// As [`share`].
unsafe fn try_wait(object: *const fid) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match given(object)?.fclass as u32 {
            Cq::CLASS => share(object).and_then(|cq: Arc<Cq>| cq.try_wait()),
            Counter::CLASS => share(object).and_then(|counter: Arc<Counter>| counter.try_wait()),
            _ => share(object).and_then(|eq: Arc<Eq>| eq.try_wait()),
        }
    }
}
