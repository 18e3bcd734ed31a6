//! A domain: the memory regions that its endpoints serve, and their common lock.

use std::{
    ffi::{c_int, c_void},
    ptr,
    sync::{Arc, Mutex},
};

use corewire_libfabric_sys::*;

use crate::{
    arithmetic::{Atomic, Form},
    av, counter, cq,
    endpoint::{self, Endpoints},
    eq::Eq,
    errno::{Errno, Result, explain},
    fabric::Fabric,
    info,
    mr::{self, Regions},
    object::{Head, Object, absent3, absent4, calls, given, lock, only_close, output, publish, share, table},
    offer::{self, ATOMIC_SIZE, Attributes},
    serializer::Serializer,
};

#[repr(C)]
pub struct Domain {
    head: Head<fid_domain>,
    pub serializer: Serializer,
    pub threading: fi_threading,
    pub mr_mode: c_int,
    pub endpoints: Endpoints,
    /// Registration is safe from any thread, whatever the threading model.
    pub regions: Mutex<Regions>,
    eq: Mutex<Option<Arc<Eq>>>,
    pub fabric: Arc<Fabric>,
}

// SAFETY: its list of endpoints is used only inside its serializer.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

// SAFETY: see the struct.
unsafe impl Object for Domain {
    type Public = fid_domain;
    const CLASS: u32 = FI_CLASS_DOMAIN;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops = fi_ops { bind: Some(bind), ..only_close::<Domain>() };
        &OPERATIONS
    }
}

static TABLE: fi_ops_domain = fi_ops_domain {
    size: size_of::<fi_ops_domain>(),
    av_open: Some(av::open),
    cq_open: Some(cq::open),
    endpoint: Some(endpoint::open),
    scalable_ep: Some(absent4),
    cntr_open: Some(counter::open),
    poll_open: Some(absent3),
    stx_ctx: Some(absent4),
    srx_ctx: Some(absent4),
    query_atomic: Some(query_atomic),
    query_collective: Some(absent4),
    endpoint2: None,
};

impl Domain {
    /// A count for one of its objects.
    pub fn share(&self) -> Result<Arc<Self>> {
        // SAFETY: a domain is reached only through its handle.
        unsafe { share(ptr::from_ref(self).cast()) }
    }

    /// Fails unless `other` is this one.
    pub fn check_same(&self, other: &Self) -> Result<()> {
        Errno::DOMAIN.unless(ptr::eq(self, other))
    }
}

/// What `info` asks of a domain or an endpoint. The user may have changed it since `fi_getinfo`.
///
/// # Safety
///
/// It is null or valid.
pub unsafe fn attributes(fabric: &Fabric, info: *const fi_info) -> Result<Attributes> {
    // SAFETY: the caller's promise.
    unsafe { info::read(given(info)?, fabric.api()) }
        .and_then(|hints| offer::answer(&hints, fabric.api()))
        .inspect_err(|reason| explain(reason))
        .or(Err(Errno::INVALID))
}

calls! {
    impl Fabric as fid_fabric => c_int;

    pub fn open(fabric, info: *mut fi_info, handle: *mut *mut fid_domain, context: *mut c_void) {
        let fi_domain_attr { threading, mr_mode, .. } = attributes(fabric, info)?.domain;
        let asked = given(info)?.domain_attr.as_ref().map_or(0, |attr| attr.mr_mode);
        let mr_mode = mr_mode | asked & (FI_MR_PROV_KEY | FI_MR_VIRT_ADDR);
        let domain = Domain {
            head: fid_domain { fid: Domain::fid(context), ops: table(&TABLE), mr: table(&mr::TABLE) }.into(),
            serializer: Serializer::new(),
            endpoints: Endpoints::default(),
            threading,
            mr_mode,
            regions: Regions::new(mr_mode).into(),
            eq: Mutex::default(),
            fabric: share(ptr::from_ref(fabric).cast())?,
        };
        output(handle).map(|handle| publish(domain, handle))
    }
}

calls! {
    impl Domain as fid => c_int;

    fn bind(domain, eq: *mut fid, flags: u64) {
        Errno::BAD_FLAGS.unless(flags == 0)?;
        share(eq).map(|eq| *lock(&domain.eq) = Some(eq))
    }
}

calls! {
    impl Domain as fid_domain => c_int;

    fn query_atomic(_domain, datatype: fi_datatype, op: fi_op, attr: *mut fi_atomic_attr, flags: u64) {
        let form = match flags {
            0 => Form::Plain,
            FI_FETCH_ATOMIC => Form::Fetch,
            FI_COMPARE_ATOMIC => Form::Compare,
            _ if flags & FI_TAGGED != 0 => return Err(Errno::NOT_SUPPORTED),
            _ => return Err(Errno::BAD_FLAGS),
        };
        let size = Atomic::new(form, datatype, op)?.size;
        attr.as_mut().into_iter().for_each(|attr| *attr = fi_atomic_attr { count: ATOMIC_SIZE / size, size });
        Ok(())
    }
}
