//! Executors, transports, and contexts that are connected.

use std::{
    panic,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use corewire::{
    Context, Options, Peer, Shared,
    aio::{AsyncContext, Connection, Driver},
};
use futures_lite::future;
use tempfile::TempDir;
use tokio::runtime::Builder;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const LARGE: usize = 3 << 20;

#[derive(Clone, Copy)]
pub enum Executor {
    OneThread,
    Workers,
    NotTokio,
}

/// Makes each of these `async fn(Rig) -> Result` a test in each setting.
macro_rules! everywhere {
    ($($test:ident,)*) => {$(
        mod $test {
            use crate::rig::{Executor::*, run};

            #[test]
            fn on_one_thread_and_shm() {
                run(OneThread, "self,shm", super::$test);
            }

            #[test]
            fn on_workers_and_tcp() {
                run(Workers, "self,tcp", super::$test);
            }

            #[test]
            fn without_tokio() {
                run(NotTokio, "self,shm,tcp", super::$test);
            }
        }
    )*};
}
pub(crate) use everywhere;

/// Runs `test` under a watchdog.
pub fn run<F>(executor: Executor, transports: &'static str, test: fn(Rig) -> F)
where
    F: Future<Output = Result> + Send + 'static,
{
    watched(move || {
        let directory = TempDir::new()?;
        let path = directory.path().display().to_string();
        let test = |driver| test(Rig { driver, transports, directory: path });
        let mut runtime = match executor {
            Executor::NotTokio => return future::block_on(test(Driver::Thread)),
            Executor::OneThread => Builder::new_current_thread(),
            Executor::Workers => Builder::new_multi_thread(),
        };
        let runtime = runtime.worker_threads(2).enable_all().build()?;
        runtime.block_on(runtime.spawn(test(Driver::Tokio)))?
    });
}

pub fn watched(test: impl FnOnce() -> Result + Send + 'static) {
    let (sender, outcome) = mpsc::channel();
    let thread = thread::spawn(move || sender.send(test()));
    match outcome.recv_timeout(Duration::from_secs(300)) {
        Ok(result) => result.unwrap(),
        Err(RecvTimeoutError::Timeout) => panic!("it hangs"),
        Err(RecvTimeoutError::Disconnected) => panic::resume_unwind(thread.join().unwrap_err()),
    }
}

#[derive(Clone)]
pub struct Rig {
    pub driver: Driver,
    pub transports: &'static str,
    pub directory: String,
}

/// One side of a connection.
pub struct Side {
    pub context: AsyncContext,
    pub connection: Connection,
}

/// A plain context that is connected to a server, and makes no progress by itself.
pub struct Puppet {
    pub context: Context<Shared>,
    pub server: Peer,
}

impl Rig {
    /// No clock of the library's ends a sleep, a silence or a close, so a lost wake-up is a hang, and a slow machine is no
    /// failure.
    pub fn options(&self) -> Result<Options> {
        let settings = [
            ("transports", self.transports),
            ("secret", "sixteen characters or more"),
            ("shm_tick", "3600 s"),
            ("close_timeout", "3600 s"),
            ("handshake_timeout", "3600 s"),
            ("silence", "3600 s"),
        ];
        Ok(settings
            .into_iter()
            .try_fold(Options::new()?, |options, (name, value)| options.set(name, value))?)
    }

    pub fn open(&self) -> Result<AsyncContext> {
        Ok(AsyncContext::open(self.options()?, self.driver)?)
    }

    /// A server, and its name.
    pub async fn server(&self) -> Result<(AsyncContext, String)> {
        let server = self.open()?;
        let name = server.listen("127.0.0.1:0").await?;
        Ok((server, name))
    }

    /// A client, and its server.
    pub async fn pair(&self) -> Result<(Side, Side)> {
        let ((server, name), client) = (self.server().await?, self.open()?);
        let client = Side { connection: client.connect(&name).await?, context: client };
        Ok((client, Side { connection: server.accept().await?, context: server }))
    }

    /// Connects one, and exchanges a message with it, so that nothing of the connection is still under way.
    pub async fn puppet(&self, server: &AsyncContext, name: &str) -> Result<(Puppet, Connection)> {
        let context: Context<Shared> = self.options()?.set("helper_thread", "off")?.open()?;
        context.on_peer(|_, _, _| {})?;
        let (sender, connected) = mpsc::channel();
        context.connect_to(name, move |_, peer| _ = sender.send(peer));
        let puppet =
            Puppet { server: progress_until(&context, move || connected.try_recv().ok()).await?, context };
        _ = puppet.context.send(puppet.server, corewire::Tag(0), b"", b"")?;
        let connection = puppet
            .during(async {
                let connection = server.accept().await?;
                connection.receive().await.map(|_| connection)
            })
            .await?;
        Ok((puppet, connection))
    }
}

impl Puppet {
    /// Makes its progress for as long as `work` takes.
    pub async fn during<T>(&self, work: impl Future<Output = T>) -> T {
        future::or(work, progress_until(&self.context, || None)).await
    }

    pub async fn until<T>(&self, outcome: impl FnMut() -> Option<T>) -> T {
        progress_until(&self.context, outcome).await
    }
}

async fn progress_until<T>(context: &Context<Shared>, mut outcome: impl FnMut() -> Option<T>) -> T {
    loop {
        context.progress().unwrap();
        if let Some(outcome) = outcome() {
            return outcome;
        }
        give_way().await;
    }
}

/// Lets other tasks and other threads run.
pub async fn give_way() {
    thread::sleep(Duration::from_micros(50));
    match tokio::runtime::Handle::try_current() {
        Ok(_) => tokio::task::yield_now().await,
        Err(_) => future::yield_now().await,
    }
}

/// Bytes in which a piece that is lost, doubled or misplaced shows.
pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    let word = |index: u64| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes();
    let mut bytes = Vec::from_iter((1 + seed as u64..).map(word).take(len.div_ceil(8))).into_flattened();
    bytes.truncate(len);
    bytes
}
