//! Cross-memory attach: the kernel copies between two processes. Whether it may is decided for each peer.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Identity, Result, error};

use crate::note::Hello;

/// How long a PID is trusted after its cookie was read. A PID is not reused anything like so soon.
const TRUST: Duration = Duration::from_millis(10);

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer.
    Read,
    /// To the peer.
    Write,
}

/// This process's user namespace, or 0 if /proc does not say.
pub fn user_namespace() -> u64 {
    fs::metadata("/proc/self/ns/user").map_or(0, |namespace| namespace.ino())
}

#[derive(Debug)]
struct Target {
    process: libc::pid_t,
    identity: Identity,
    cookie: u64,
    proved: Option<Instant>,
}

/// The way into one peer's memory, or the reason why there is none.
#[derive(Debug)]
pub struct Cma(Result<Target>);

impl Cma {
    /// Access that is turned off.
    pub fn off() -> Self {
        Self(Err(error!(Unsupported, "it is turned off")))
    }

    /// Access to the sender of `hello`, as yet untried.
    pub fn new(identity: Identity, hello: &Hello, process: Option<libc::pid_t>, user_namespace: u64) -> Self {
        Self(match process {
            _ if hello.user_namespace != user_namespace && hello.user_namespace.min(user_namespace) != 0 => {
                Err(error!(Unsupported, "the peer is in another user namespace"))
            }
            None => Err(error!(Unsupported, "the peer is in another PID namespace")),
            Some(process) => Ok(Target { process, identity, cookie: hello.cookie, proved: None }),
        })
    }

    /// Succeeds if access has worked. The first call tries it.
    pub fn check(&mut self) -> Result<()> {
        if matches!(self.0, Ok(Target { proved: Some(_), .. })) { Ok(()) } else { self.prove().map(drop) }
    }

    /// Copies between `local` and the peer's address `remote`.
    ///
    /// # Safety
    ///
    /// `local` is valid for the copy, and the peer has lent the remote range.
    pub unsafe fn copy(&mut self, direction: Direction, local: *mut [u8], remote: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { copy(self.prove()?, direction, local, remote) }.map_err(|cause| {
            // A fault is about this one buffer. Any other refusal would come again.
            let lasting = cause.raw_os_error() != Some(libc::EFAULT);
            let error = Error::system("copy between processes", cause);
            if lasting {
                self.0 = Err(error.clone());
            }
            error
        })
    }

    /// The peer's PID, once its cookie shows that the PID still means the peer.
    fn prove(&mut self) -> Result<libc::pid_t> {
        let target = self.0.as_mut().map_err(|error| error.clone())?;
        let now = Instant::now();
        if target.proved.is_none_or(|then| now - then > TRUST) {
            let mut found = [0; 16];
            // SAFETY: `found` is writable, and a read harms no process.
            let error = match unsafe { copy(target.process, Direction::Read, &mut found, target.cookie) } {
                Ok(()) if found == target.identity.0 => None,
                Ok(()) => Some(error!(Unsupported, "the peer's PID means another process here")),
                Err(cause) => Some(Error::system("read the peer's memory", cause)),
            };
            if let Some(error) = error {
                self.0 = Err(error.clone());
                return Err(error);
            }
            target.proved = Some(now);
        }
        Ok(target.process)
    }
}

/// # Safety
///
/// As [`Cma::copy`].
unsafe fn copy(process: libc::pid_t, direction: Direction, local: *mut [u8], remote: u64) -> io::Result<()> {
    let call = if direction == Direction::Read { libc::process_vm_readv } else { libc::process_vm_writev };
    let mut done = 0;
    while done < local.len() {
        let iov_len = local.len() - done;
        let here = libc::iovec { iov_base: local.cast::<u8>().wrapping_add(done).cast(), iov_len };
        let there = libc::iovec { iov_base: (remote as usize).wrapping_add(done) as *mut _, iov_len };
        // SAFETY: the caller's promise. The kernel may copy less than it is asked to.
        match unsafe { call(process, &raw const here, 1, &raw const there, 1, 0) } {
            0 => return Err(io::Error::from_raw_os_error(libc::EFAULT)),
            ..0 => return Err(io::Error::last_os_error()),
            copied => done += copied as usize,
        }
    }
    Ok(())
}
