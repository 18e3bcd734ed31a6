//! The names of a context's socket and segment, and the removal of files that killed contexts left.
//!
//! A context that keeps files in /dev/shm first locks one byte of that directory, chosen by its name. The
//! kernel drops the lock when the process ends, in whatever namespace, so a file with no lock is stale.

use std::{
    fmt, fs, io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
    path::PathBuf,
};

use corewire_btl::{Error, Identity, Result, StdioGuard, fork::Uninherited};
use rustix::fs::statvfs;
use zerocopy::{FromBytes, Immutable, IntoBytes};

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

    /// The name of its helper thread's socket. It has the same byte in the directory, so one claim covers both.
    pub fn helper(self) -> Self {
        Self(self.0 ^ 1)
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
        claim().map_err(|cause| Error::system(format_args!("keep files in {DIRECTORY}"), cause))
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

/// Where a context runs, as far as it can tell. It is a hint that proves nothing: 0 stands for unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Home {
    directory: u64,
    network_namespace: u64,
}

impl Home {
    /// The calling thread's.
    pub fn here() -> Self {
        let network_namespace = fs::metadata("/proc/thread-self/ns/net").map_or(0, |file| file.ino());
        Self { directory: directory_mark(), network_namespace }
    }

    /// Whether /dev/shm may be all that the two share.
    pub fn is_next_to(self, other: Self) -> bool {
        let shares = |own, other| own != 0 && own == other;
        shares(self.directory, other.directory) && !shares(self.network_namespace, other.network_namespace)
    }
}

/// Tells this /dev/shm from any other, on any host.
fn directory_mark() -> u64 {
    let (Ok(directory), Ok(system)) = (fs::metadata(DIRECTORY), statvfs(DIRECTORY)) else { return 0 };
    // A tmpfs has had a random id since Linux 5.13. Before that, only the boot sets hosts apart.
    let boot = || {
        let _stdio = StdioGuard::new();
        let id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
        u128::from_str_radix(&id.trim().replace('-', ""), 16).ok()
    };
    let system = if system.f_fsid == 0 { boot().unwrap_or(0) as u64 } else { system.f_fsid };
    system ^ directory.dev().rotate_left(32) ^ directory.ino()
}

/// Removes the files of contexts that no longer exist, as far as this user may.
pub fn remove_stale_files() {
    let _stdio = StdioGuard::new();
    let (Ok(directory), Ok(entries)) = (fs::File::open(DIRECTORY), fs::read_dir(DIRECTORY)) else { return };
    for entry in entries.flatten() {
        let Some(name) = entry.file_name().to_str().and_then(Name::parse) else { continue };
        if name.lock(&directory, libc::F_OFD_GETLK, libc::F_WRLCK).is_ok_and(|holder| holder == libc::F_UNLCK)
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
