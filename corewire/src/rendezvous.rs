//! Exchanges a job's addresses through a directory: one file for each rank, which only the user can read.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt},
    path::PathBuf,
    process,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Result, error, params::Config};
use rustix::{fs::OFlags, process::geteuid};

use crate::params;

/// How long a file that names an unreachable context is given to be replaced. A killed job leaves such files.
const GRACE: Duration = Duration::from_secs(5);
const PAUSES: (Duration, Duration) = (Duration::from_micros(50), Duration::from_millis(10));
const LONGEST_ADDRESS: u64 = 1 << 20;

/// How many joins this process has made in each directory as each rank. Its nth meets the others' nth.
static JOINS: Mutex<Vec<(PathBuf, u32, u32)>> = Mutex::new(Vec::new());

/// One rank's part in an exchange. Dropping it removes that rank's file.
#[derive(Debug)]
pub struct Rendezvous {
    pub rank: u32,
    pub size: u32,
    pub timeout: Duration,
    directory: PathBuf,
    join: u32,
    published: bool,
}

impl Rendezvous {
    /// The job that `config` describes, or `None` for a job of one rank.
    pub fn new(config: &Config) -> Result<Option<Self>> {
        let (rank, size) = (config.number(&params::RANK) as u32, config.number(&params::SIZE) as u32);
        let directory = PathBuf::from(config.text(&params::RENDEZVOUS));
        if rank >= size {
            return Err(error!(
                Parameter,
                "{}={rank} is not below {}={size}",
                params::RANK.name,
                params::SIZE.name
            ));
        } else if size == 1 {
            return Ok(None);
        } else if directory.as_os_str().is_empty() {
            return Err(error!(
                Parameter,
                "a job of {size} ranks needs a directory in {}",
                params::RENDEZVOUS.name
            ));
        }
        let mut joins = JOINS.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        let known = joins.iter().position(|(path, other, _)| (path, *other) == (&directory, rank));
        let index = known.unwrap_or_else(|| {
            joins.push((directory.clone(), rank, 0));
            joins.len() - 1
        });
        joins[index].2 += 1;
        let timeout = config.time(&params::JOIN_TIMEOUT);
        Ok(Some(Self { rank, size, timeout, directory, join: joins[index].2, published: false }))
    }

    /// Publishes `own`, and returns every rank's address once `reaches` accepts it.
    pub fn exchange(
        &mut self,
        own: &[u8],
        mut reaches: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Vec<Vec<u8>>> {
        if self.read(self.rank)?.is_some_and(|other| reaches(&other).is_ok()) {
            let (rank, directory) = (self.rank, self.directory.display());
            return Err(error!(Parameter, "another live process is rank {rank} in {directory}"));
        }
        self.publish(own)
            .map_err(|cause| Error::system(format_args!("write to {}", self.directory.display()), cause))?;
        let started = Instant::now();
        (0..self.size).map(|rank| self.await_address(rank, started, &mut reaches)).collect()
    }

    fn await_address(
        &self,
        rank: u32,
        started: Instant,
        mut reaches: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<Vec<u8>> {
        let (mut pause, mut unreachable_since) = (PAUSES.0, None);
        loop {
            let late = started.elapsed() >= self.timeout;
            match self.read(rank)?.map(|address| reaches(&address).map(|()| address)) {
                Some(Ok(address)) => return Ok(address),
                Some(Err(error))
                    if late || unreachable_since.get_or_insert_with(Instant::now).elapsed() > GRACE =>
                {
                    return Err(error.within(format_args!(
                        "rank {rank}, whose address is in {}",
                        self.file(rank).display()
                    )));
                }
                None if late => {
                    let (timeout, name, directory) =
                        (self.timeout, params::JOIN_TIMEOUT.name, self.directory.display());
                    return Err(error!(
                        TimedOut,
                        "rank {rank} left no address in {directory} within {timeout:?} ({name})"
                    ));
                }
                _ => thread::sleep(pause),
            }
            pause = (pause + pause / 4).min(PAUSES.1);
        }
    }

    fn file(&self, rank: u32) -> PathBuf {
        self.directory.join(format!("join-{}.rank-{rank}", self.join))
    }

    fn publish(&mut self, address: &[u8]) -> io::Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        let draft = self.file(self.rank).with_added_extension(process::id().to_string());
        let _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        let written = file.write_all(address).and_then(|()| fs::rename(&draft, self.file(self.rank)));
        self.published = written.is_ok();
        written.inspect_err(|_| _ = fs::remove_file(&draft))
    }

    fn read(&self, rank: u32) -> Result<Option<Vec<u8>>> {
        let read = || {
            let flags = (OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32;
            let file = OpenOptions::new().read(true).custom_flags(flags).open(self.file(rank))?;
            if file.metadata()?.uid() != geteuid().as_raw() {
                return Err(io::Error::other("it belongs to another user"));
            }
            let mut address = Vec::new();
            file.take(LONGEST_ADDRESS).read_to_end(&mut address).map(|_| address)
        };
        match read() {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read
                .map(Some)
                .map_err(|cause| Error::system(format_args!("read {}", self.file(rank).display()), cause)),
        }
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        if self.published {
            let _ = fs::remove_file(self.file(self.rank));
        }
    }
}
