//! Async round trips between two processes on one host, beside tokio's `UnixStream`.
//!
//!     cargo bench -p corewire --features tokio --bench round_trip [-- SETTING...]
//!
//! Each row has a fresh pair of processes. The client calls by both means in turn, in short slices, so that a change in the
//! machine meets both alike. A figure is the median of its round trips, with how often the client has slept in
//! each. Every answer is checked, outside the timing.

use std::{
    env,
    error::Error,
    fmt, mem,
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use corewire::{
    ErrorKind, Options, Tag,
    aio::{AsyncContext, Connection, Driver},
};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    runtime::Builder,
};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const SLICES: usize = 20;
const SLICE: Duration = Duration::from_millis(15);
/// Longer than a context polls for.
const PAUSE: Duration = Duration::from_millis(1);

#[derive(Clone, Copy)]
struct Row {
    name: &'static str,
    size: usize,
    /// With `COREWIRE_SPIN=0`, each side sleeps as soon as it has nothing to do.
    spins: bool,
    /// The client rests before each call, so that both sides have fallen asleep.
    pauses: bool,
}

const ROWS: [Row; 4] = [
    Row { name: "64 B, both sleep", size: 64, spins: false, pauses: false },
    Row { name: "64 B, after a pause", size: 64, spins: true, pauses: true },
    Row { name: "64 B, busy", size: 64, spins: true, pauses: false },
    Row { name: "1 MiB each way", size: 1 << 20, spins: true, pauses: false },
];

#[derive(Clone, Copy)]
struct Setting {
    name: &'static str,
    driver: Driver,
    is_multi_thread: bool,
    /// The calls are made from a spawned task, and not from `block_on`.
    spawns: bool,
    /// Which of the allowed CPUs the client and the server are bound to.
    cpus: Option<[usize; 2]>,
}

const APART: Setting = Setting {
    name: "apart",
    driver: Driver::Tokio,
    is_multi_thread: false,
    spawns: true,
    cpus: Some([0, 1]),
};
const SETTINGS: [Setting; 6] = [
    APART,
    Setting { name: "together", cpus: Some([0, 0]), ..APART },
    Setting { name: "unbound", cpus: None, ..APART },
    Setting { name: "workers", cpus: None, is_multi_thread: true, ..APART },
    Setting { name: "main", cpus: None, is_multi_thread: true, spawns: false, ..APART },
    Setting { name: "thread", cpus: None, driver: Driver::Thread, ..APART },
];

fn main() -> Result<()> {
    let arguments: Vec<_> = env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let setting = |name: &str| {
        let names = SETTINGS.map(|setting| setting.name).join(", ");
        SETTINGS.into_iter().find(|setting| setting.name == name).ok_or(format!("the settings are {names}"))
    };
    match &Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        &["--side", side, name, row, directory] => {
            take_side(side.parse()?, setting(name)?, ROWS[row.parse::<usize>()?], directory.as_ref())
        }
        [] => SETTINGS.into_iter().try_for_each(measure),
        names => names.iter().try_for_each(|name| measure(setting(name)?)),
    }
}

fn measure(setting: Setting) -> Result<()> {
    for (index, row) in ROWS.iter().enumerate() {
        let directory = tempfile::tempdir()?;
        let start = |side: &str| {
            let mut command = Command::new(env::current_exe()?);
            command.args(["--side", side, setting.name, &index.to_string()]).arg(directory.path());
            command.stdin(Stdio::null()).spawn()
        };
        let (mut server, mut client) = (start("1")?, start("0")?);
        if !client.wait()?.success() {
            server.kill()?;
        }
        if !server.wait()?.success() {
            return Err(format!("{} has failed", row.name).into());
        }
    }
    Ok(())
}

/// Side 0 is the client.
fn take_side(side: usize, setting: Setting, row: Row, directory: &Path) -> Result<()> {
    if let Some(cpus) = setting.cpus {
        let (allowed, mut own) = (sched_getaffinity(None)?, CpuSet::new());
        own.set(
            (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).nth(cpus[side]).ok_or("too few CPUs")?,
        );
        sched_setaffinity(None, &own)?;
    }
    let mut builder =
        if setting.is_multi_thread { Builder::new_multi_thread() } else { Builder::new_current_thread() };
    let [name, socket] = ["corewire", "socket"].map(|name| directory.join(name).display().to_string());
    let options = if row.spins { Options::new()? } else { Options::new()?.set("spin", "0 us")? };
    let work = async move {
        let context = AsyncContext::open(options, setting.driver)?;
        if side == 1 {
            serve(&context, &name, &socket, row.size).await?;
        } else {
            let [ours, theirs] = call(&context, &name, &socket, row).await?;
            let ratio = ours.median().div_duration_f64(theirs.median());
            println!(
                "{:8} {:20} corewire {ours}   UnixStream {theirs}   ratio {ratio:.2}",
                setting.name, row.name
            );
        }
        Ok(context.close().await?)
    };
    builder
        .enable_all()
        .build()?
        .block_on(async { if setting.spawns { tokio::spawn(work).await? } else { work.await } })
}

async fn serve(context: &AsyncContext, name: &str, socket: &str, size: usize) -> Result<()> {
    context.listen(name).await?;
    let (mut stream, _) = UnixListener::bind(socket)?.accept().await?;
    let theirs = tokio::spawn(async move {
        let mut buffer = vec![0; size];
        while stream.read_exact(&mut buffer).await.is_ok() && stream.write_all(&buffer).await.is_ok() {}
    });
    tokio::spawn(echo(context.accept().await?)).await??;
    Ok(theirs.await?)
}

async fn echo(connection: Connection) -> Result<()> {
    let mut buffer = Vec::<u8>::new();
    loop {
        match connection.receive_into(&mut buffer).await {
            Ok(envelope) => buffer = connection.send(envelope.tag, b"", buffer).await?,
            Err(error) if error.kind() == ErrorKind::PeerClosed => return Ok(()),
            Err(error) => return Err(error.into()),
        }
    }
}

/// The round trips by corewire, and by the stream.
async fn call(context: &AsyncContext, name: &str, socket: &str, row: Row) -> Result<[Trips; 2]> {
    let started = Instant::now();
    let mut stream = loop {
        match UnixStream::connect(socket).await {
            Err(_) if started.elapsed() < Duration::from_secs(10) => thread::sleep(PAUSE),
            stream => break stream?,
        }
    };
    let connection = context.connect(name).await?;
    let (mut question, mut answer) = (vec![7u8; row.size], vec![0u8; row.size]);
    let mut trips = [Trips::default(), Trips::default()];
    for slice in 0..2 * SLICES {
        let (means, begun, slept) = (slice % 2, Instant::now(), sleeps());
        while begun.elapsed() < SLICE {
            question[row.size - 1] = question[row.size - 1].wrapping_add(1);
            if row.pauses {
                tokio::time::sleep(PAUSE).await;
            }
            let asked = Instant::now();
            if means == 0 {
                question = connection.send(Tag(0), b"", question).await?;
                connection.receive_into(&mut answer).await?;
            } else {
                stream.write_all(&question).await?;
                stream.read_exact(&mut answer).await?;
            }
            trips[means].times.push(asked.elapsed());
            assert!(answer == question, "the answer is wrong");
        }
        trips[means].sleeps += sleeps() - slept;
    }
    connection.close().await?;
    Ok(trips)
}

#[derive(Default)]
struct Trips {
    times: Vec<Duration>,
    sleeps: i64,
}

impl Trips {
    fn median(&self) -> Duration {
        *self.times.clone().select_nth_unstable(self.times.len() / 2).1
    }
}

impl fmt::Display for Trips {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (time, sleeps) =
            (self.median().as_secs_f64() * 1e6, self.sleeps as f64 / self.times.len() as f64);
        write!(f, "{time:7.2} us, {sleeps:.2} sleeps")
    }
}

/// How often this process's threads have given up their CPUs to wait.
fn sleeps() -> i64 {
    // SAFETY: the struct is all integers, and the call writes only there.
    unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        libc::getrusage(libc::RUSAGE_SELF, &raw mut usage);
        usage.ru_nvcsw
    }
}
