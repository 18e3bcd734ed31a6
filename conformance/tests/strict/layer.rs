//! Builds the strict layer, puts jobs under it, and reads its counts. See `conformance/strict/README.md`.

use std::{
    env,
    ffi::{CString, c_char},
    path::Path,
    process::Command,
    sync::OnceLock,
};

use corewire_conformance::{Job, Outcome};
use libloading::Library;

use crate::rxm::with_small_queues;

const BUILT: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/strict");

/// One of the files that are built with the layer.
pub fn file(name: &str) -> String {
    format!("{BUILT}/{name}")
}

/// In a rank, gives the layer the job's directory. It must come before any thread starts.
pub fn enter() {
    let rendezvous = env::var_os("COREWIRE_RENDEZVOUS");
    if let Some(directory) = rendezvous.as_ref().and_then(|path| Path::new(path).parent()) {
        // SAFETY: there is only one thread.
        unsafe { env::set_var("STRICT_DIRECTORY", directory) };
    } else {
        is_built();
    }
}

/// Builds it, unless libfabric's headers are missing.
pub fn is_built() -> bool {
    static IS_BUILT: OnceLock<bool> = OnceLock::new();
    let succeeds = |command: &mut Command| command.status().is_ok_and(|status| status.success());
    *IS_BUILT.get_or_init(|| {
        let has_headers = succeeds(Command::new("pkg-config").args(["--exists", "libfabric"]));
        let mut make = Command::new("make");
        make.args(["--silent", &format!("OUT={BUILT}")]).env_remove("MAKEFLAGS");
        make.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/strict"));
        assert!(!has_headers || succeeds(&mut make), "{make:?} failed");
        has_headers
    })
}

/// Runs `job` under the layer.
pub fn under(demands: &str, job: Job) -> Job {
    let job = with_small_queues(job);
    job.set("OFI_LIBRARY", &file("libstrict.so")).variable("STRICT_DEMANDS", demands).requires(is_built)
}

/// One of the layer's counts for this process.
pub fn count(name: &str) -> Outcome<u64> {
    // SAFETY: corewire has loaded it already, and that is the function's signature.
    unsafe {
        let layer = Library::new(file("libstrict.so"))?;
        let count = layer.get::<unsafe extern "C" fn(*const c_char) -> u64>(b"strict_count")?;
        Ok(count(CString::new(name)?.as_ptr()))
    }
}

/// Adds to the layer's demands in this process.
pub fn demand(words: &str) -> Outcome {
    // SAFETY: corewire has loaded it already, and that is the function's signature.
    unsafe {
        let layer = Library::new(file("libstrict.so"))?;
        layer.get::<unsafe extern "C" fn(*const c_char)>(b"strict_demand")?(CString::new(words)?.as_ptr());
    }
    Ok(())
}
