//! Gives a job a loopback, a /dev/shm and a /tmp of its own. So its traffic stays there, the port of a dead rank
//! goes to no other test, and whatever file is left is the job's.

use std::{env, ffi::CStr, fs, io, process::Command, ptr, thread};

use corewire_conformance::Outcome;
use rustix::thread::{UnshareFlags, unshare_unsafe};

const PRIVATE: [&CStr; 2] = [c"/dev/shm", c"/tmp"];

pub fn is_allowed() -> bool {
    run(|| Ok(())).is_ok()
}

/// Runs `job` on a thread whose children are in the sandbox, and checks that they have left no file.
pub fn run<T: Send>(job: impl FnOnce() -> Outcome<T> + Send) -> Result<T, String> {
    let enclosed = || -> Outcome<T> {
        enter()?;
        let outcome = job()?;
        for directory in PRIVATE {
            if let Some(file) = fs::read_dir(directory.to_str()?)?.next() {
                return Err(format!("{} was left behind", file?.path().display()).into());
            }
        }
        Ok(outcome)
    };
    let joined = thread::scope(|scope| scope.spawn(|| enclosed().map_err(|error| error.to_string())).join());
    joined.map_err(|_| "the director has panicked")?
}

fn enter() -> Outcome {
    // SAFETY: these flags leave the table of descriptors as it is.
    unsafe { unshare_unsafe(UnshareFlags::NEWNS | UnshareFlags::NEWNET) }?;
    mount(c"/", c"none", libc::MS_REC | libc::MS_PRIVATE)?;
    PRIVATE.into_iter().try_for_each(|directory| mount(directory, c"tmpfs", 0))?;
    let path = format!("{}:/usr/sbin:/sbin", env::var("PATH")?);
    let status = Command::new("ip").env("PATH", path).args(["link", "set", "lo", "up"]).status()?;
    status.success().then_some(()).ok_or_else(|| "cannot bring loopback up".into())
}

fn mount(place: &CStr, kind: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // SAFETY: the strings are terminated, and the options may be null.
    let status = unsafe { libc::mount(kind.as_ptr(), place.as_ptr(), kind.as_ptr(), flags, ptr::null()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
