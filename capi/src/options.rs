//! Parameters.

use std::ffi::c_char;

use corewire::Options;

use crate::{arguments, boundary, cw_status};

/// The parameters that contexts open with. One thread at a time may change it.
pub struct cw_options(pub(crate) Options);

/// Makes options that hold each parameter's default, or its `COREWIRE_*` variable if that is set.
/// `corewire info` lists the parameters. Free the options with `cw_options_destroy`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_options_create(options: *mut *mut cw_options) -> cw_status {
    let body = || {
        // SAFETY: the header's contract.
        let options = unsafe { arguments::output(options, "options") }?;
        options.write(Box::into_raw(Box::new(cw_options(Options::new()?))));
        Ok(())
    };
    boundary(body, || ())
}

/// Sets a parameter, as a person would type it: ("shm_ring_size", "128 KiB"). The name may be in either
/// case, with or without `COREWIRE_`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_options_set(
    options: *mut cw_options,
    name: *const c_char,
    value: *const c_char,
) -> cw_status {
    // SAFETY: the header's contract.
    let body = || unsafe {
        let options = &mut arguments::pointer(options, "options")?.as_mut().0;
        *options =
            options.copy_params().set(arguments::text(name, "name")?, arguments::text(value, "value")?)?;
        Ok(())
    };
    boundary(body, || ())
}

/// Frees options. Contexts that were opened with them are not affected. Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn cw_options_destroy(options: *mut cw_options) {
    if let Ok(options) = arguments::pointer(options, "options") {
        // SAFETY: it came from `cw_options_create`.
        drop(unsafe { Box::from_raw(options.as_ptr()) });
    }
}
