//! The files of one join: one for each rank, which only the user can read, and which is replaced whole.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
    sync::{Mutex, PoisonError},
};

use corewire_btl::{Error, Result, StdioGuard, error};
use rustix::{
    fs::OFlags,
    process::{Resource, geteuid, getrlimit},
};

use super::card::Card;

const LONGEST_FILE: u64 = 1 << 20;

/// How many joins this process has made in each directory as each rank. Its nth meets the others' nth.
static JOINS: Mutex<BTreeMap<(PathBuf, u32), u32>> = Mutex::new(BTreeMap::new());

/// What is in a rank's place.
pub enum Found {
    Nothing,
    Garbage,
    Card(Card),
}

/// Dropping it removes this rank's file.
pub struct Files {
    pub directory: PathBuf,
    rank: u32,
    join: u32,
    written: bool,
}

impl Files {
    /// Those of this process's next join as `rank`.
    pub fn next(directory: PathBuf, rank: u32) -> Self {
        let mut joins = JOINS.lock().unwrap_or_else(PoisonError::into_inner);
        let join = *joins.entry((directory.clone(), rank)).and_modify(|join| *join += 1).or_insert(1);
        Self { directory, rank, join, written: false }
    }

    pub fn path(&self, rank: u32) -> PathBuf {
        self.directory.join(format!("join-{}.rank-{rank}", self.join))
    }

    pub fn write(&mut self, card: &Card) -> Result<()> {
        let (bytes, _stdio) = (card.encode(), StdioGuard::new());
        // Past this limit the kernel answers with a signal.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| limit < bytes.len() as u64) {
            let directory = self.directory.display();
            return Err(error!(
                Limit,
                "cannot write to {directory}: files are limited to {limit} bytes (raise ulimit -f)"
            ));
        }
        // Not the PID, which a process on another host may have too.
        let draft = self.path(self.rank).with_added_extension(format!("{:08x}", card.token as u32));
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
            // A network file system shows other hosts the bytes only once the file is closed.
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?.write_all(&bytes)?;
            fs::rename(&draft, self.path(self.rank))
        };
        write().map_err(|cause| {
            let _ = fs::remove_file(&draft);
            Error::system(format_args!("write to {}", self.directory.display()), cause)
        })?;
        self.written = true;
        Ok(())
    }

    pub fn read(&self, rank: u32) -> Result<Found> {
        let _stdio = StdioGuard::new();
        let read = || {
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let file = OpenOptions::new().read(true).custom_flags(flags).open(self.path(rank))?;
            if file.metadata()?.uid() != geteuid().as_raw() {
                return Err(io::Error::other("it belongs to another user"));
            }
            let mut bytes = Vec::new();
            file.take(LONGEST_FILE).read_to_end(&mut bytes).map(|_| bytes)
        };
        // NFS answers so for a file that another host replaced after it was opened.
        let is_stale = |cause: &io::Error| cause.kind() == io::ErrorKind::StaleNetworkFileHandle;
        match read().or_else(|cause| if is_stale(&cause) { read() } else { Err(cause) }) {
            Ok(bytes) => Ok(Card::parse(&bytes).map_or(Found::Garbage, Found::Card)),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Found::Nothing),
            Err(cause) => Err(Error::system(format_args!("read {}", self.path(rank).display()), cause)),
        }
    }

    /// Leaves this rank's file to the process that has replaced it.
    pub fn disown(&mut self) {
        self.written = false;
    }
}

impl Drop for Files {
    fn drop(&mut self) {
        if self.written {
            let _ = fs::remove_file(self.path(self.rank));
        }
    }
}
