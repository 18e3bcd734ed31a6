//! A rank's view of its job. Ranks keep in step through files, so that a test can say exactly when a
//! rank makes no call. No wait here has a limit of its own: the watchdog ends them all.

use std::{
    env, fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

use rustix::process::{self, Pid, Signal};

use super::Outcome;

pub(super) const DIRECTORY: &str = "CONFORMANCE_DIRECTORY";
pub(super) const INDEX: &str = "COREWIRE_RANK";
pub(super) const SIZE: &str = "COREWIRE_SIZE";
pub(super) const RENDEZVOUS: &str = "rendezvous";
const PAUSE: Duration = Duration::from_millis(1);

/// One process of a [`Job`](super::Job). Its environment is ready for [`corewire::Context::join`].
#[derive(Clone, Debug)]
pub struct Rank {
    /// Which rank this is.
    pub index: u32,
    /// How many there are.
    pub size: u32,
    directory: PathBuf,
}

impl Rank {
    pub(super) fn from_environment() -> Outcome<Self> {
        let rank = Self {
            index: env::var(INDEX)?.parse()?,
            size: env::var(SIZE)?.parse()?,
            directory: env::var(DIRECTORY)?.into(),
        };
        rank.publish(&format!("pid-{}", rank.index), std::process::id().to_string())?;
        Ok(rank)
    }

    /// A directory that the ranks share, and that is removed with the job.
    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// The directory in `COREWIRE_RENDEZVOUS`. The first join makes it.
    pub fn rendezvous(&self) -> PathBuf {
        self.directory.join(RENDEZVOUS)
    }

    /// Leaves a note for any rank to [`fetch`](Self::fetch).
    pub fn publish(&self, name: &str, contents: impl AsRef<[u8]>) -> Outcome {
        let draft = self.directory.join(format!("draft-{}-{name}", self.index));
        fs::write(&draft, contents)?;
        Ok(fs::rename(draft, note(&self.directory, name))?)
    }

    /// Sleeps until the note `name` exists, and reads it.
    pub fn fetch(&self, name: &str) -> Outcome<Vec<u8>> {
        loop {
            match fs::read(note(&self.directory, name)) {
                Err(error) if error.kind() == ErrorKind::NotFound => thread::sleep(PAUSE),
                contents => return Ok(contents?),
            }
        }
    }

    /// Leaves a note that holds a number.
    pub fn publish_count(&self, name: &str, count: usize) -> Outcome {
        self.publish(name, count.to_string())
    }

    /// Sleeps until the note `name` exists, and reads its number.
    pub fn fetch_count(&self, name: &str) -> Outcome<usize> {
        Ok(String::from_utf8(self.fetch(name)?)?.parse()?)
    }

    /// Whether the note `name` exists.
    pub fn has_note(&self, name: &str) -> bool {
        note(&self.directory, name).exists()
    }

    /// Sleeps until every rank has come to `place`. Each place serves once.
    pub fn meet(&self, place: &str) -> Outcome {
        self.publish(&format!("{place}-{}", self.index), [])?;
        (0..self.size).try_for_each(|other| self.fetch(&format!("{place}-{other}")).map(drop))
    }

    /// Sends `signal` to the rank `other`.
    #[doc(hidden)]
    pub fn signal(&self, other: u32, signal: Signal) -> Outcome {
        let pid = Pid::from_raw(self.pid(other)?).ok_or("a rank has published PID 0")?;
        Ok(process::kill_process(pid, signal)?)
    }

    /// Stops the rank `other`, and sleeps until each of its threads has stopped. Unlike one that computes, it then
    /// answers nothing.
    pub fn stop(&self, other: u32) -> Outcome {
        self.signal(other, Signal::STOP)?;
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.pid(other)?))?;
        threads.try_for_each(|thread| await_state(&thread?.path(), 'T'))
    }

    /// Lets the rank `other` go on after a [`stop`](Self::stop).
    pub fn resume(&self, other: u32) -> Outcome {
        self.signal(other, Signal::CONT)
    }

    /// Kills the rank `other`, which may be this one, without failing the job.
    pub fn kill(&self, other: u32) -> Outcome {
        self.publish(&doom(other), [])?;
        self.signal(other, Signal::KILL)
    }

    /// Sleeps until the kernel gives the rank `other` this `state`: `S` asleep, `T` stopped or `Z` ended.
    pub fn await_state(&self, other: u32, state: char) -> Outcome {
        await_state(&Path::new("/proc").join(self.pid(other)?.to_string()), state)
    }

    /// The kernel's figure for this process under `name` in /proc/self/status, without its unit.
    pub fn status(&self, name: &str) -> Outcome<u64> {
        let status = fs::read_to_string("/proc/self/status")?;
        let rest = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        let figure = rest.and_then(|rest| rest.split_whitespace().next());
        Ok(figure.ok_or_else(|| format!("/proc/self/status has no {name}"))?.parse()?)
    }

    fn pid(&self, other: u32) -> Outcome<i32> {
        Ok(String::from_utf8(self.fetch(&format!("pid-{other}"))?)?.parse()?)
    }
}

/// Sleeps until the process or thread with this `directory` in /proc has the `state`.
fn await_state(directory: &Path, state: char) -> Outcome {
    let (file, line) = (directory.join("status"), format!("State:\t{state}"));
    // The first thread may end before the others, and the process holds its descriptors until they have.
    let has_state =
        |status: String| status.contains(&line) && (state != 'Z' || status.contains("Threads:\t1\n"));
    while !has_state(fs::read_to_string(&file)?) {
        thread::sleep(PAUSE);
    }
    Ok(())
}

/// Whether a rank was killed on purpose.
pub(super) fn is_doomed(directory: &Path, index: u32) -> bool {
    note(directory, &doom(index)).exists()
}

fn doom(index: u32) -> String {
    format!("doomed-{index}")
}

fn note(directory: &Path, name: &str) -> PathBuf {
    directory.join(format!("note-{name}"))
}
