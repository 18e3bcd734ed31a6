//! The [`Btl`] trait.

use std::{net::SocketAddr, sync::atomic::AtomicU64, time::Duration};

use crate::{
    Atomic, Block, Directory, Envelope, Error, Event, Exposure, Identity, Mapped, Outgoing, Peer, Posted,
    Registration, Request, Result, Sent, Sleep, Slot, error, fork::Uninherited, params::Config,
};

/// What a transport is opened with.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Setup<'a> {
    /// The context that the transport serves. A connection must tell it to the other side.
    pub identity: Identity,
    /// Gives a [`Peer`] number to a context that connects to this one. Keep a clone of it.
    pub directory: &'a Directory,
    /// The value of every parameter.
    pub config: &'a Config,
}

impl<'a> Setup<'a> {
    /// Gathers what a transport is opened with.
    #[doc(hidden)]
    pub const fn new(identity: Identity, directory: &'a Directory, config: &'a Config) -> Self {
        Self { identity, directory, config }
    }
}

/// What never changes once a transport is open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attributes {
    /// Names the transport in addresses and statistics: 1 to 255 bytes, unique in a context.
    pub name: &'static str,
    /// Of the transports that connect to a peer, the highest is used. `self` has 200, `shm` 100 and `tcp` 50.
    pub priority: u8,
    /// The longest message, header included. The context splits longer ones.
    pub max_message: usize,
    /// The longest message that is never [`Sent::Scarce`]: at least [`Self::MIN_MESSAGE`].
    pub sure_message: usize,
    /// A user's message that is longer, header included, goes by rendezvous. At -1 they all do.
    pub eager_max: isize,
    /// The most bytes in one [`Btl::post`]. The context splits longer puts and gets.
    pub max_post: usize,
    /// Whether requests and loans end promptly after a [`Btl::disconnect`], whatever the peer does. If not, none is made
    /// with a peer that has come by name.
    pub lets_go: bool,
}

impl Attributes {
    /// Every transport carries messages of this length.
    pub const MIN_MESSAGE: usize = 192;

    /// The attributes of a transport that never answers [`Sent::Scarce`].
    pub const fn new(name: &'static str, priority: u8, max_message: usize) -> Self {
        Self {
            name,
            priority,
            max_message,
            sure_message: max_message,
            eager_max: isize::MAX,
            max_post: usize::MAX,
            lets_go: true,
        }
    }
}

/// Whether [`Btl::read`] and [`Btl::write`] work on a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SingleCopy {
    /// They do not.
    No,
    /// They do. The context times them against messages, and takes the faster.
    Possible,
    /// They do, and large data should always go that way.
    Preferred,
}

/// A byte transfer layer: reliable, ordered messages between pairs of contexts.
///
/// Only the methods without a body are required. The context builds everything else on them: the
/// backlog, messages of any size, and whatever the transport lacks. No method blocks.
///
/// A transport never calls out. It hands each event over from [`poll`](Self::poll), so handlers run
/// while it is neither borrowed nor locked, and can send. The context's helper thread takes turns with its owner at
/// calling it.
///
/// # Safety
///
/// The context trusts a transport in these things:
///
/// - The bytes of an [`Incoming`](crate::Incoming) stay valid and unchanged until the next `poll`, or if they are
///   [pinned](Self::pin) the next `unpin`, or else the transport's drop, whatever else is called. Its envelope keeps the
///   limits stated on its fields.
/// - The bytes of a [`Slot`] are initialised. They stay valid, and the caller's alone, until it is committed or
///   aborted, or the transport is dropped.
/// - The bytes of a [`Block`] are zeroed, aligned to 64, and valid until its `owner` is dropped.
/// - No peer touches a registered range after [`deregister`](Self::deregister) has returned true, by an
///   access that had begun or by a stale key.
/// - [`post`](Self::post) touches only what the peer has registered, and only with its
///   rights, whatever registration and offset it is given.
/// - The local bytes of a [`Request`] are untouched once it has completed or faulted, and after `close`.
/// - No method calls into the context that owns the transport.
/// - After a peer's [`Event::Failed`], nothing in this process reads or writes memory on its behalf, but
///   for requests that have yet to end. A NIC may still serve it. After [`close`](Self::close), nothing does.
pub unsafe trait Btl: Send {
    /// Its name, priority and limits, which are the same on every call.
    fn attributes(&self) -> Attributes;

    /// What another context needs, beside the identity, to connect to this one. At most 65,535 bytes.
    fn address(&self) -> Vec<u8>;

    /// Tests whether the context at `address` can be reached. The error says why not.
    fn reaches(&mut self, identity: Identity, address: &[u8]) -> Result<()>;

    /// Starts a connection, with no help from the other side, which learns of it through
    /// [`Event::Connected`]. Both sides may do so at once. Sends may be [`Sent::Full`] until it stands.
    /// `peer` may be this context itself, or one that has connected already.
    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()>;

    /// Whether nothing has passed between this side and `peer` yet, in a transport that connects at the first send. A
    /// join leaves such pairs unconnected.
    fn is_idle(&self, peer: Peer) -> bool {
        let _ = peer;
        false
    }

    /// Has a connection that is still idle try this TCP `port` first. Whoever listens there [admits](Self::admit) it.
    #[doc(hidden)]
    fn reach_through(&mut self, peer: Peer, port: SocketAddr) {
        let _ = (peer, port);
    }

    /// Offers a TCP socket that another listener has accepted. The transport takes it if it starts with its own handshake,
    /// and gives that so much `time`.
    #[doc(hidden)]
    fn admit(&mut self, socket: &mut Option<Uninherited>, time: Duration) {
        let _ = (socket, time);
    }

    /// Gives up on a peer, which must not take that for a clean close. [`Event::Failed`] follows, with `reason`.
    fn disconnect(&mut self, peer: Peer, reason: Error);

    /// Frees what is left of a peer that has ended, here or on another transport. The context will not name it again,
    /// and ignores any event that does. Its identity may come back under a new number. It is called between passes.
    fn forget(&mut self, peer: Peer) {
        let _ = peer;
    }

    /// Sends all of `message` or nothing. An error means that [`Event::Failed`] has come, or will.
    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent>;

    /// The next event, or `None` at the end of a pass. A pass is bounded and fair between peers, and
    /// the context always runs it to its end. Each call takes back the message that the last one lent.
    fn poll(&mut self) -> Option<Event>;

    /// Keeps the message that the last [`poll`](Self::poll) lent, if it lent one, valid and unchanged through later
    /// polls, whatever becomes of its peer. Those must go on delivering. The context's helper thread asks this while a
    /// handler runs. With false, the transport is not polled until that has returned.
    ///
    /// It is not called again before [`unpin`](Self::unpin).
    fn pin(&mut self) -> bool {
        false
    }

    /// Takes back what [`pin`](Self::pin) has kept. It follows each call of that which returned true.
    fn unpin(&mut self) {}

    /// Lends `len` bytes to pack a message into. Any number of slots may be open, and they hold up no
    /// message. With `None`, the context lends memory of its own and calls [`send`](Self::send).
    fn reserve(&mut self, peer: Peer, len: usize) -> Option<Slot> {
        let _ = (peer, len);
        None
    }

    /// Sends the start of `slot`, ordered as a send made now. Only a send that is
    /// [accepted](Sent::is_accepted) uses the slot up.
    ///
    /// # Safety
    ///
    /// `slot` is open, and was reserved from this transport for `peer` and at least `envelope.len` bytes.
    unsafe fn commit(&mut self, peer: Peer, slot: &Slot, envelope: Envelope) -> Result<Sent> {
        let _ = (peer, slot, envelope);
        Err(error!(Unsupported, "{} lends no slots", self.attributes().name))
    }

    /// Takes back a slot unsent.
    ///
    /// # Safety
    ///
    /// `slot` is open, and was reserved from this transport.
    unsafe fn abort(&mut self, slot: Slot) {
        let _ = slot;
    }

    /// Prepares to sleep until the next poll: from now on, any event must meet a term added to `sleep`.
    /// The default suits a transport that has no descriptor: it is polled every millisecond.
    fn arm(&mut self, sleep: &mut Sleep) {
        sleep.wake_after(Duration::from_millis(1));
    }

    /// Whether this process can copy to and from the memory of `peer` by itself.
    fn single_copy(&mut self, peer: Peer) -> SingleCopy {
        let _ = peer;
        SingleCopy::No
    }

    /// Copies from the address `remote` in `peer`, before it returns. After an error, the context
    /// moves the same bytes by messages.
    ///
    /// # Safety
    ///
    /// `local` is writable, and `peer` has lent the remote range.
    unsafe fn read(&mut self, peer: Peer, local: *mut [u8], remote: u64) -> Result<()> {
        let _ = (local, remote);
        Err(error!(Unsupported, "{} cannot read the memory of {peer}", self.attributes().name))
    }

    /// Copies to the address `remote` in `peer`, as [`read`](Self::read) copies from it.
    ///
    /// # Safety
    ///
    /// `local` is readable, and `peer` has lent the remote range.
    unsafe fn write(&mut self, peer: Peer, local: *const [u8], remote: u64) -> Result<()> {
        let _ = (local, remote);
        Err(error!(Unsupported, "{} cannot write the memory of {peer}", self.attributes().name))
    }

    /// Counters that this side shares with `peer`, for the data that `is_outgoing` or else for what comes. They start at
    /// 0. With them the two agree on who copies which bytes, so that either may do it all.
    #[doc(hidden)]
    fn claims(&mut self, peer: Peer, is_outgoing: bool) -> Option<&[AtomicU64; 3]> {
        let _ = (peer, is_outgoing);
        None
    }

    /// Memory that peers on this transport can reach fastest. With `None`, the context finds its own.
    fn allocate(&mut self, len: usize) -> Result<Option<Block>> {
        let _ = len;
        Ok(None)
    }

    /// Lets peers [`post`](Self::post) requests on some memory. With `None`, they reach it by messages.
    ///
    /// # Safety
    ///
    /// The memory stays valid until it is deregistered, or the transport is closed.
    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        let _ = exposure;
        Ok(None)
    }

    /// Stops new access. Returns true once no peer is using the memory, and is called until it does.
    ///
    /// # Safety
    ///
    /// `registration` is this transport's own, and this has not yet returned true for it.
    unsafe fn deregister(&mut self, registration: &Registration) -> bool {
        let _ = registration;
        true
    }

    /// How many counted puts have landed in one of its registrations, or with `None` in all that it has ever had.
    fn landed(&self, registration: Option<&Registration>) -> u64 {
        let _ = registration;
        0
    }

    /// Whether peers could run atomics on one of this transport's own registrations by themselves. It needs a
    /// compare-and-swap for each width that it serves, on which the context builds what else it lacks.
    fn offers_atomics(&self, registration: &Registration) -> bool {
        let _ = registration;
        false
    }

    /// Whether [`post`](Self::post) would run `atomic`, or with `None` a put or
    /// a get. The answer holds also while the connection is being made.
    fn is_native(&mut self, peer: Peer, registration: &Registration, atomic: Option<&Atomic>) -> bool {
        let _ = (peer, registration, atomic);
        false
    }

    /// Runs or starts a one-sided operation. Requests are in no order, with each other or with messages. An error
    /// means that nothing has happened, and is [`Access`](crate::ErrorKind::Access) for a region that has gone.
    ///
    /// # Safety
    ///
    /// The local bytes stay valid until the request ends. Nothing is promised of its registration and its offset,
    /// which come from a key.
    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        let _ = (peer, request);
        Ok(Posted::Declined)
    }

    /// Maps a peer's registration into this process, if the transport can. The error is as for [`post`](Self::post).
    #[doc(hidden)]
    fn map(&mut self, peer: Peer, registration: &Registration) -> Result<Option<Mapped>> {
        let _ = (peer, registration);
        Ok(None)
    }

    /// Takes back what [`map`](Self::map) gave.
    #[doc(hidden)]
    fn unmap(&mut self, peer: Peer, mapped: Mapped) {
        let _ = (peer, mapped);
    }

    /// Ends the sleep of a peer whose mapped region has been written.
    #[doc(hidden)]
    fn wake(&mut self, peer: Peer) {
        let _ = peer;
    }

    /// For people: how `peer` is reached, and why. It follows the transport's name.
    fn describe(&mut self, peer: Peer) -> String {
        let _ = peer;
        String::new()
    }

    /// The transport's own statistics, by name. The context puts the transport's name and a dot before each.
    fn counters(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    /// Prepares to close: nothing more will be sent. Returns a live peer that would lose what was sent, or take
    /// the close for a death, if it came now. The context polls, and asks again, until there is none.
    fn linger(&mut self) -> Option<Peer> {
        None
    }

    /// How many bytes that were sent to `peer` are not known to have arrived, if the transport can tell. A close takes
    /// any change for a sign of progress. At 0, a peer that it gives up on has lost no message.
    fn unacknowledged(&mut self, peer: Peer) -> Option<u64> {
        let _ = peer;
        None
    }

    /// Tells every peer that this context has closed. What was sent still arrives. Nothing but
    /// [`abort`](Self::abort) and the queries is called afterwards.
    fn close(&mut self) {}
}
