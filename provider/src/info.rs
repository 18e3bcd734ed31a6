//! `fi_getinfo`: reading an `fi_info`, and making one that any version of libfabric can copy and free.

use std::{
    alloc::{self, Layout},
    ffi::{CStr, c_char, c_int},
    ptr,
};

use corewire::{Options, ShortAddress};
use corewire_libfabric_sys::*;

use crate::{
    domain::Domain,
    errno::{Errno, explain},
    fabric::Fabric,
    launch,
    object::{array, guarded, output, share},
    offer::{self, Attributes, NAME},
};

/// The source address of every offer. An endpoint gets its own as it opens.
const WILDCARD: [u8; ShortAddress::SIZE] = [0; _];

/// The domain's attributes, with those that came after the headers of the bindings.
#[repr(C)]
struct LaterDomain {
    known: fi_domain_attr,
    /// From 1.20.
    max_ep_auth_key: usize,
    /// From 2.0.
    max_group_id: u32,
}

/// A name holds a secret, so no node or service resolves to one. Programs that exchange names out of band pass those all
/// the same, and get an offer with no destination.
pub unsafe extern "C" fn getinfo(
    api: u32,
    _node: *const c_char,
    _service: *const c_char,
    _flags: u64,
    hints: *const fi_info,
    info: *mut *mut fi_info,
) -> c_int {
    // SAFETY: the manual's terms.
    guarded(|| unsafe {
        let options =
            launch::options(true).inspect_err(|error| explain(error)).map_err(|_| Errno::NO_DATA)?;
        let hints = hints.as_ref().copied().unwrap_or_default();
        let offer = answer(&hints, Version(api), &options);
        if let (Err(reason), true) = (&offer, launch::is_verbose(&options)) {
            explain(format_args!("fi_getinfo is declined: {reason}"));
        }
        *output(info)? = allocate(offer.map_err(|_| Errno::NO_DATA)?, &hints);
        Ok(())
    }) as c_int
}

/// The offer that meets `hints`, or why there is none.
///
/// # Safety
///
/// Their pointers are null, or valid in version `api`.
unsafe fn answer(hints: &fi_info, api: Version, options: &Options) -> Result<Attributes, String> {
    // SAFETY: the caller's promise.
    let (mut wanted, fabric) =
        unsafe { (read(hints, api)?, hints.fabric_attr.as_ref().map(|attr| attr.fabric)) };
    if wanted.domain.data_progress == FI_PROGRESS_UNSPEC && !launch::allows_threads(options) {
        wanted.domain.data_progress = FI_PROGRESS_MANUAL;
    }
    // Open MPI asks for `FI_REMOTE_COMM` in any job, and the user has promised that it will not be used.
    if launch::is_confined(options) && (wanted.caps | wanted.domain.caps) & FI_REMOTE_COMM == 0 {
        wanted.caps |= FI_LOCAL_COMM;
    }
    let mut offer = offer::answer(&wanted, api)?;
    // SAFETY: as above.
    unsafe {
        if let Some(fabric) = fabric.filter(|fabric| !fabric.is_null()) {
            share::<Fabric>(fabric.cast()).or(Err("the open fabric is another provider's"))?;
        }
        if !wanted.domain.domain.is_null() {
            let open = share::<Domain>(wanted.domain.domain.cast())
                .or(Err("the open domain is another provider's"))?;
            offer::confine(&mut offer.domain, &wanted.domain, open.threading, open.mr_mode)?;
        }
    }
    Ok(offer)
}

/// The numbers in `hints`, unless their names or addresses rule this provider out.
///
/// # Safety
///
/// As [`answer`].
pub unsafe fn read(hints: &fi_info, api: Version) -> Result<Attributes, String> {
    // SAFETY: the caller's promise.
    unsafe {
        let attributes = Attributes {
            caps: hints.caps,
            addr_format: hints.addr_format,
            tx: hints.tx_attr.as_ref().copied().unwrap_or_default(),
            rx: hints.rx_attr.as_ref().copied().unwrap_or_default(),
            endpoint: hints.ep_attr.as_ref().copied().unwrap_or_default(),
            domain: hints.domain_attr.as_ref().copied().unwrap_or_default(),
        };
        let names =
            [attributes.domain.name, hints.fabric_attr.as_ref().map_or(ptr::null_mut(), |attr| attr.name)];
        let later = hints.domain_attr.cast::<LaterDomain>();
        let has_later = |version| !later.is_null() && api >= version;
        let source = || array(hints.src_addr.cast::<u8>(), hints.src_addrlen, WILDCARD.len());
        let refusal = if !names.into_iter().all(|name| is_ours(name)) {
            "another fabric or domain is named"
        } else if (!hints.src_addr.is_null() && source() != Ok(&WILDCARD)) || !hints.handle.is_null() {
            "an endpoint cannot be given its address"
        } else if !hints.dest_addr.is_null() && destination(hints).is_none() {
            "dest_addr is not the name of one of its endpoints"
        } else if (has_later(Version::new(1, 20)) && (*later).max_ep_auth_key > 0)
            || (has_later(Version::new(2, 0)) && (*later).max_group_id > 0)
        {
            "it has no authorization keys or peer groups"
        } else {
            return Ok(attributes);
        };
        Err(refusal.to_owned())
    }
}

/// Whether `name` is this provider's, or null.
///
/// # Safety
///
/// It is null or a string.
pub unsafe fn is_ours(name: *const c_char) -> bool {
    // SAFETY: the caller's promise.
    name.is_null() || unsafe { CStr::from_ptr(name) }.to_bytes().eq_ignore_ascii_case(NAME.to_bytes())
}

/// # Safety
///
/// As [`answer`].
unsafe fn destination(hints: &fi_info) -> Option<ShortAddress> {
    // SAFETY: the caller's promise.
    let bytes = unsafe { array(hints.dest_addr.cast(), hints.dest_addrlen, ShortAddress::SIZE) };
    ShortAddress::from_bytes(bytes.ok()?).ok()
}

/// # Safety
///
/// As [`answer`].
unsafe fn allocate(offer: Attributes, hints: &fi_info) -> *mut fi_info {
    let name = || on_heap(*NAME.to_bytes().first_chunk::<8>().expect("it has eight letters")).cast();
    // SAFETY: the caller's promise.
    let (domain, fabric, destination) = unsafe {
        let domain = hints.domain_attr.as_ref().map_or(ptr::null_mut(), |attr| attr.domain);
        (domain, hints.fabric_attr.as_ref().map_or(ptr::null_mut(), |attr| attr.fabric), destination(hints))
    };
    on_heap(fi_info {
        caps: offer.caps,
        addr_format: offer.addr_format,
        src_addrlen: WILDCARD.len(),
        src_addr: on_heap(WILDCARD).cast(),
        dest_addrlen: destination.map_or(0, |_| ShortAddress::SIZE),
        dest_addr: destination.map_or(ptr::null_mut(), on_heap).cast(),
        tx_attr: on_heap(offer.tx),
        rx_attr: on_heap(offer.rx),
        ep_attr: on_heap(offer.endpoint),
        domain_attr: on_heap(fi_domain_attr { domain, name: name(), ..offer.domain }),
        // libfabric adds the provider's name and versions.
        fabric_attr: on_heap(fi_fabric_attr { fabric, name: name(), ..Default::default() }),
        ..Default::default()
    })
}

/// Moves `value` to memory for `free`. The zeroes behind it end a string, or are the fields of later versions.
fn on_heap<T>(value: T) -> *mut T {
    // SAFETY: the memory has room for it, and the alignment of any C type.
    unsafe {
        let place = libc::calloc(1, size_of::<Padded<T>>()).cast::<T>();
        if place.is_null() {
            alloc::handle_alloc_error(Layout::new::<Padded<T>>());
        }
        place.write(value);
        place
    }
}
