//! Loads libibverbs. Many of its functions also exist for an older layout of the structs, so each is bound at
//! the version that matches the bindings.

use std::{
    ffi::{CStr, c_char, c_int, c_uint, c_void},
    ptr::NonNull,
    sync::OnceLock,
};

use crate::*;

const FILE: &CStr = c"libibverbs.so.1";

macro_rules! library {
    (
        required { $($version:literal $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }
        optional { $($later:literal $extra:ident($($input:ty),*) -> $output:ty;)* }
    ) => {
        /// The functions. Those that came after rdma-core 32 are optional.
        #[allow(missing_docs, reason = "each has a manual page")]
        #[derive(Debug)]
        pub struct Library {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $extra: Option<unsafe extern "C" fn($($input),*) -> $output>,)*
        }

        impl Library {
            #[allow(clippy::missing_transmute_annotations, reason = "the fields give the types")]
            fn bind(handle: NonNull<c_void>) -> Result<Self, String> {
                macro_rules! find {
                    ($symbol:ident, $at:literal) => {{
                        let (name, version) = (concat!(stringify!($symbol), "\0"), concat!("IBVERBS_", $at, "\0"));
                        // SAFETY: the handle is open, and the strings are terminated. At that version the
                        // function has the type that is declared for it, or the result is null.
                        unsafe {
                            let address = libc::dlvsym(handle.as_ptr(), name.as_ptr().cast(), version.as_ptr().cast());
                            NonNull::new(address).map(|address| std::mem::transmute(address))
                        }
                    }};
                }
                Ok(Self { $($name: find!($name, $version).ok_or_else(last_error)?,)* $($extra: find!($extra, $later),)* })
            }
        }
    };
}

library! {
    required {
        "1.1" ibv_fork_init() -> c_int;
        "1.1" ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
        "1.1" ibv_free_device_list(*mut *mut ibv_device);
        "1.1" ibv_open_device(*mut ibv_device) -> *mut ibv_context;
        "1.1" ibv_close_device(*mut ibv_context) -> c_int;
        "1.1" ibv_query_device(*mut ibv_context, *mut ibv_device_attr) -> c_int;
        "1.1" ibv_query_port(*mut ibv_context, u8, *mut ibv_port_attr) -> c_int;
        "1.11" _ibv_query_gid_ex(*mut ibv_context, u32, u32, *mut ibv_gid_entry, u32, usize) -> c_int;
        "1.1" ibv_get_async_event(*mut ibv_context, *mut ibv_async_event) -> c_int;
        "1.1" ibv_ack_async_event(*mut ibv_async_event);
        "1.1" ibv_alloc_pd(*mut ibv_context) -> *mut ibv_pd;
        "1.1" ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        "1.1" ibv_reg_mr(*mut ibv_pd, *mut c_void, usize, c_uint) -> *mut ibv_mr;
        "1.1" ibv_dereg_mr(*mut ibv_mr) -> c_int;
        "1.0" ibv_create_comp_channel(*mut ibv_context) -> *mut ibv_comp_channel;
        "1.0" ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        "1.1" ibv_create_cq(*mut ibv_context, c_int, *mut c_void, *mut ibv_comp_channel, c_int) -> *mut ibv_cq;
        "1.1" ibv_resize_cq(*mut ibv_cq, c_int) -> c_int;
        "1.1" ibv_destroy_cq(*mut ibv_cq) -> c_int;
        "1.1" ibv_get_cq_event(*mut ibv_comp_channel, *mut *mut ibv_cq, *mut *mut c_void) -> c_int;
        "1.1" ibv_ack_cq_events(*mut ibv_cq, c_uint);
        "1.1" ibv_create_srq(*mut ibv_pd, *mut ibv_srq_init_attr) -> *mut ibv_srq;
        "1.1" ibv_destroy_srq(*mut ibv_srq) -> c_int;
        "1.1" ibv_create_qp(*mut ibv_pd, *mut ibv_qp_init_attr) -> *mut ibv_qp;
        "1.1" ibv_modify_qp(*mut ibv_qp, *mut ibv_qp_attr, c_uint) -> c_int;
        "1.1" ibv_destroy_qp(*mut ibv_qp) -> c_int;
        "1.1" ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
        "1.1" ibv_destroy_ah(*mut ibv_ah) -> c_int;
        "1.1" ibv_event_type_str(ibv_event_type) -> *const c_char;
        "1.1" ibv_wc_status_str(ibv_wc_status) -> *const c_char;
    }
    optional {
        "1.12" ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, c_uint) -> *mut ibv_mr;
        "1.13" ibv_is_fork_initialized() -> c_uint;
    }
}

impl Library {
    /// Loads the library, once and for good. The error is the dynamic linker's.
    pub fn get() -> Result<&'static Self, &'static str> {
        static LOADED: OnceLock<Result<Library, String>> = OnceLock::new();
        let load = || {
            // SAFETY: the library's initialisers only set up its own state.
            let handle = unsafe { libc::dlopen(FILE.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
            Self::bind(NonNull::new(handle).ok_or_else(last_error)?)
        };
        LOADED.get_or_init(load).as_ref().map_err(String::as_str)
    }
}

fn last_error() -> String {
    // SAFETY: the message is this thread's own, and is copied before the next call.
    let message = unsafe { NonNull::new(libc::dlerror()).map(|text| CStr::from_ptr(text.as_ptr())) };
    message.unwrap_or(c"no reason was given").to_string_lossy().into_owned()
}
