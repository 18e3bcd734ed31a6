//! The names of a context's socket and segment, and the removal of files that killed contexts left.
//!
//! A context that keeps files in /dev/shm first locks one byte of that directory, chosen by its name. The
//! kernel drops the lock when the process ends, in whatever namespace, so a file with no lock is stale.

use std::{
    fmt, fs, io,
    os::fd::{AsFd, AsRawFd},
    path::PathBuf,
};

use corewire_btl::{Error, Identity, Result, fork::Uninherited};

const DIRECTORY: &str = "/dev/shm";
const PREFIX: &str = "corewire-";

/// The public half of an identity. The other half is known only to those who were given the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(u64);

impl Name {
    /// The name of the context `identity`.
    pub fn of(identity: Identity) -> Self {
        Self(u128::from_le_bytes(identity.0) as u64)
    }

    /// The file of a named segment.
    pub fn segment_file(self) -> PathBuf {
        format!("{DIRECTORY}/{self}").into()
    }

    /// The socket beside it.
    pub fn socket_file(self) -> PathBuf {
        format!("{DIRECTORY}/{self}.socket").into()
    }

    /// Marks this name's files as in use, for as long as the result is held.
    pub fn claim(self) -> Result<Uninherited> {
        let claim = || {
            let directory = Uninherited::new(|| Ok(fs::File::open(DIRECTORY)?.into()))?;
            self.lock(&directory, libc::F_OFD_SETLK, libc::F_RDLCK).map(|_| directory)
        };
        claim().map_err(|cause| Error::system(format_args!("keep a named segment in {DIRECTORY}"), cause))
    }

    fn parse(file: &str) -> Option<Self> {
        let digits = file.strip_prefix(PREFIX)?;
        let digits = digits.strip_suffix(".socket").unwrap_or(digits);
        u64::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 16).map(Self)
    }

    /// Runs a locking `command` on this name's byte, and returns the type of lock that the kernel reports.
    fn lock(self, directory: impl AsFd, command: i32, kind: i32) -> io::Result<i32> {
        let start = (self.0 >> 2) as libc::off_t;
        let mut lock = libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: start,
            l_len: 1,
            l_pid: 0,
        };
        // SAFETY: both commands take a pointer to a `flock`.
        match unsafe { libc::fcntl(directory.as_fd().as_raw_fd(), command, &raw mut lock) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(lock.l_type.into()),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{:016x}", self.0)
    }
}

/// Removes the files of contexts that no longer exist, as far as this user may.
pub fn remove_stale_files() {
    let (Ok(directory), Ok(entries)) = (fs::File::open(DIRECTORY), fs::read_dir(DIRECTORY)) else { return };
    for entry in entries.flatten() {
        let Some(name) = entry.file_name().to_str().and_then(Name::parse) else { continue };
        if name.lock(&directory, libc::F_OFD_GETLK, libc::F_WRLCK).is_ok_and(|holder| holder == libc::F_UNLCK)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
