//! corewire as futures, for any executor.
//!
//! An [`AsyncContext`] listens and connects, and has a [`Connection`] for each peer. Nothing here blocks the executor's
//! thread. Every future is `Send`, and may be dropped at any point, as by a time-out.
//!
//! ```
//! use corewire::{
//!     Options, Tag,
//!     aio::{AsyncContext, Driver},
//! };
//!
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("socket").display().to_string();
//! # futures_lite::future::block_on(async {
//! let server = AsyncContext::open(Options::new()?, Driver::Thread)?;
//! server.listen(&path).await?;
//!
//! let client = AsyncContext::open(Options::new()?, Driver::Thread)?;
//! let to_server = client.connect(&path).await?;
//! to_server.send(Tag(0), b"", vec![0.5, 1.5]).await?;
//!
//! let mut numbers = Vec::<f64>::new();
//! server.accept().await?.receive_into(&mut numbers).await?;
//! assert_eq!(numbers, [0.5, 1.5]);
//! client.close().await?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod connection;
mod driver;
mod hub;
mod inbox;
pub mod limits;
mod monitor;
mod one_sided;

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use corewire_btl::{Error, Peer, Result, error, thread::spawn_without_signals};

pub use self::{connection::Connection, driver::Driver};
use self::{
    connection::cancel_on_drop,
    hub::{Ending, Hub},
    monitor::promise,
};
use crate::{Collective, Context, Element, Group, Options, Region, RegionFlags, Shared, Tag};

/// A context whose operations are futures. Clones are handles on the same context.
///
/// Dropping the last one disconnects every peer at once, and tells them so, whatever [`Connection`]s remain. To have all
/// that was sent arrive, [`close`](Self::close) it.
#[derive(Clone)]
pub struct AsyncContext(Arc<Owner>);

struct Owner(Arc<Hub>);

impl Drop for Owner {
    fn drop(&mut self) {
        // A forked child must not speak for its parent.
        if self.0.origin.is_here() {
            self.0.end(Ending::AtOnce, error!(Cancelled, "the context was dropped"));
        }
    }
}

/// A message, from [`Connection::receive`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// The tag that it was sent with.
    pub tag: Tag,
    /// Its header.
    pub header: Vec<u8>,
    /// Its payload.
    pub payload: Vec<u8>,
}

/// A message but for its payload.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Envelope {
    /// The tag that it was sent with.
    pub tag: Tag,
    /// Its header.
    pub header: Vec<u8>,
    /// The bytes in its payload.
    pub size: usize,
}

/// The failure of an operation, with the buffer that it was given.
#[non_exhaustive]
pub struct BufferError<B> {
    /// Why it has failed.
    pub error: Error,
    /// The buffer, which is the caller's again.
    pub buffer: B,
}

impl<B> BufferError<B> {
    fn with(buffer: B, result: Result<()>) -> Result<B, Self> {
        match result {
            Ok(()) => Ok(buffer),
            Err(error) => Err(Self { error, buffer }),
        }
    }
}

impl<B> fmt::Debug for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> fmt::Display for BufferError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

// It has no `From` for `Error`: with a second one, users' closures that use `?` would need their types spelt out.
impl<B> std::error::Error for BufferError<B> {}

/// A collective's input, if it has one, and its output.
pub type Buffers<B> = (Option<B>, B);

impl AsyncContext {
    /// Opens a context whose only peer is itself, as [`Options::open`] does. It waits for no other process.
    pub fn open(options: Options, driver: Driver) -> Result<Self> {
        options.open().and_then(Self::undriven)?.driven_by(driver)
    }

    /// Opens a context as one rank of a job, as [`Options::join`] does. A thread waits for the other ranks. If the future is
    /// dropped, so is the context, once they have come.
    pub async fn join(options: Options, driver: Driver) -> Result<Self> {
        on_thread("corewire-join", || options.join().and_then(Self::undriven)).await?.driven_by(driver)
    }

    /// This context's own number: its rank after a join, and 0 after an open.
    pub fn rank(&self) -> Peer {
        self.hub().rank
    }

    /// The number of ranks in the job: 1 after an open.
    pub fn size(&self) -> u32 {
        self.hub().size
    }

    /// Lets clients connect to `name`, as [`Context::listen`] does. Gives the name as it is bound. A thread does
    /// that, since a host's name has to be looked up.
    pub async fn listen(&self, name: &str) -> Result<String> {
        let (context, name) = (self.hub().context()?, name.to_owned());
        on_thread("corewire-listen", move || context.listen(&name)).await
    }

    /// Waits for the next client. It fails only once this context has ended. If the future is dropped, no client is lost.
    pub async fn accept(&self) -> Result<Connection> {
        let hub = self.hub();
        hub.arrivals.until(|arrivals| arrivals.pop_front().map(Ok).or_else(|| hub.why_ended().map(Err))).await
    }

    /// Connects to the context that listens at `name`, as [`Context::connect_to`] does. Two contexts have one connection
    /// between them, so while there is one, this gives another handle on it. Dropping the future gives the attempt up.
    pub async fn connect(&self, name: &str) -> Result<Connection> {
        loop {
            let ((promise, outcome), hub) = (promise(), self.hub().clone());
            let operation = self.hub().context()?.connect_to(name, move |context, peer| {
                promise.keep(peer.and_then(|peer| hub.connection(context, peer)));
            });
            // There is none if another task has just ended the last.
            if let Some(connection) = cancel_on_drop(self.hub(), operation, outcome).await? {
                return Ok(connection);
            }
        }
    }

    /// The connection to a peer that this context has already, such as a rank of its job.
    pub fn connection(&self, peer: Peer) -> Result<Connection> {
        let connection = self.hub().connection(&*self.hub().context()?, peer)?;
        connection.ok_or_else(|| error!(Disconnected, "this side has ended its connection to {peer}"))
    }

    /// Sets the longest message that is received from a peer outside the job, in place of [`limits::MESSAGE`]. One message
    /// at a time arrives on a connection, and only once a receive asks for it.
    pub fn set_message_limit(&self, bytes: usize) {
        self.hub().message_limit.store(bytes, Relaxed);
    }

    /// Makes a region for peers to [put](Connection::put) to and [get](Connection::get) from, as [`Context::allocate`] does.
    pub fn allocate(&self, len: usize, flags: RegionFlags) -> Result<Region> {
        self.hub().context()?.allocate(len, flags)
    }

    /// Makes a region's key stale, and ends when no peer can touch its memory. It goes on if the future is dropped.
    pub async fn deregister(&self, region: &Region) -> Result<()> {
        let (promise, outcome) = promise();
        self.hub().context()?.deregister(region, |_, result| promise.keep(result));
        outcome.await
    }

    /// Makes a group, as [`Context::group`] does.
    pub fn group(&self, members: &[Peer], id: u64) -> Result<Group> {
        self.hub().context()?.group(members, id)
    }

    /// Starts a collective, as [`Context::collect`] does. The future gives the buffers back.
    ///
    /// It starts in this call, so a group's collectives run in the order of their calls. If the future is dropped, it runs on
    /// with its buffers, and the other members notice nothing.
    pub fn collect<B, T>(
        &self,
        group: Group,
        collective: Collective<'_, T>,
        input: Option<B>,
        output: B,
    ) -> impl Future<Output = Result<Buffers<B>, BufferError<Buffers<B>>>> + use<B, T>
    where
        B: AsMut<[T]> + Send + 'static,
        T: Element,
    {
        let (promise, outcome) = promise();
        match self.hub().context() {
            Ok(context) => context.collect(group, collective, input, output, |_, input, output, result| {
                promise.keep(BufferError::with((input, output), result));
            }),
            Err(error) => promise.keep(Err(BufferError { error, buffer: (input, output) })),
        }
        outcome
    }

    /// Enters a barrier, which is a [collective](Self::collect). The future ends once every member has.
    pub fn barrier(&self, group: Group) -> impl Future<Output = Result<()>> + use<> {
        let outcome = self.collect(group, Collective::<u8>::Barrier, None, []);
        async { outcome.await.map(drop).map_err(|failure| failure.error) }
    }

    /// Makes any other `call` that does not block, such as [`Context::register`] or [`Context::counters`]. It must set no
    /// handler or listener, since this interface has them all.
    pub fn with<R>(&self, call: impl FnOnce(&Context<Shared>) -> Result<R>) -> Result<R> {
        call(&*self.hub().context()?)
    }

    /// Closes the context for every handle, as [`Context::close`] does: each peer gets all that was sent, and then
    /// [`PeerClosed`](crate::ErrorKind::PeerClosed). Accepts, receives and later operations fail with
    /// [`Cancelled`](crate::ErrorKind::Cancelled).
    ///
    /// A thread does the waiting, and goes on if the future is dropped after its first poll.
    pub async fn close(self) -> Result<()> {
        self.hub().end(Ending::InOrder, error!(Cancelled, "the context was closed"));
        self.hub().closed.until(|outcome| outcome.clone()).await
    }

    fn undriven(context: Context<Shared>) -> Result<Self> {
        let context = Self(Arc::new(Owner(Hub::new(context))));
        context.hub().install_callbacks().map(|()| context)
    }

    fn driven_by(self, driver: Driver) -> Result<Self> {
        driver.start(self.hub().clone()).map(|()| self)
    }

    fn hub(&self) -> &Arc<Hub> {
        &self.0.0
    }
}

impl fmt::Debug for AsyncContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AsyncContext")
            .field("rank", &self.rank().0)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

/// Runs `work` that may block.
async fn on_thread<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (promise, outcome) = promise();
    let thread = spawn_without_signals(name, || promise.keep(work()));
    thread.map_err(|cause| Error::system(format_args!("start the thread {name}"), cause))?;
    outcome.await
}
