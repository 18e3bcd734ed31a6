//! [`Shm`], and its [`Btl`] methods. The work is in the modules below, one for each job.

mod attach;
mod ending;
mod helpers;
mod poll;
mod regions;
mod send;
mod timers;

use std::{
    collections::VecDeque,
    sync::{Arc, atomic::AtomicU64},
};

use corewire_btl::{
    Atomic, Attributes, Block, Btl, Directory, Envelope, Error, Event, Exposure, Identity, Mapped, Outgoing,
    Peer, Posted, Registration, Request, Result, Sent, Setup, SingleCopy, Sleep, Slot, error,
    fork::{Origin, Uninherited},
};

pub use self::send::{Pushed, Sender};
use self::{poll::Cursor, timers::Schedule};
use crate::{
    cells::Cells,
    cma::{self, Direction},
    doorbell::Doorbell,
    fragment::MAX_MESSAGE,
    heap::{Heap, Lease},
    launcher,
    layout::Front,
    link::{LinkPointer, Links},
    mpool::Mpool,
    names::{self, Home, Name},
    note,
    outbox::{ALWAYS_INLINE, Supplies},
    params,
    segment::{Backing, Segment},
    socket::{Endpoint, Place, Socket},
};

/// The shared-memory transport.
#[derive(Debug)]
#[repr(C)]
pub struct Shm {
    links: Links,
    doorbell: Doorbell,
    /// The links whose streams a pass reads.
    polled: Vec<LinkPointer>,
    cursor: Cursor,
    /// The links that owe an [`Event::Room`].
    blocked: Vec<Peer>,
    events: VecDeque<Event>,
    schedule: Schedule,
    /// Whether [`Btl::poll`] is in a pass.
    is_in_pass: bool,
    /// The link whose message is [pinned](Btl::pin).
    pinned: Option<Peer>,
    /// The links whose hello has yet to be sent.
    ungreeted: Vec<Peer>,
    unsent_refusals: Vec<(Endpoint, Vec<u8>)>,
    supplies: Supplies,
    cells: Cells,
    /// The serial number of the latest registration.
    last_serial: u64,
    heap: Heap,
    /// The cells and the memory of deregistered regions that a peer has imported.
    retired: Vec<(u64, Arc<Lease>)>,
    socket: Socket,
    /// On the heap, where a peer reads it to prove that it has the right process.
    identity: Box<Identity>,
    directory: Directory,
    single_copy: SingleCopy,
    user_namespace: u64,
    /// Unknown, if this context may keep no files.
    home: Home,
    origin: Origin,
    closed: bool,
    /// Last, so that it is held until the named files have been removed.
    claim: Option<Uninherited>,
}

impl Shm {
    /// The transport's name.
    pub const NAME: &str = "shm";

    /// The address of a context of which only the identity is known. That is enough to connect to it.
    pub fn bare_address() -> Vec<u8> {
        note::address(Home::default())
    }

    /// Opens the transport. `setup.config` declares [`PARAMS`](crate::PARAMS).
    ///
    /// # Safety
    ///
    /// A context that is a peer copies to and from this process at the addresses that messages name. So only a
    /// context chooses what is sent to one.
    ///
    /// ```compile_fail,E0133
    /// fn open(setup: &corewire_btl::Setup<'_>) {
    ///     let _ = corewire_shm::Shm::open(setup);
    /// }
    /// ```
    pub unsafe fn open(setup: &Setup<'_>) -> Result<Self> {
        let (config, name) = (setup.config, Name::of(setup.identity));
        let size = Segment::size_within_limit(config.number(&params::SEGMENT_SIZE))?;
        let memfd = || Ok((None, Segment::create(name, size, Backing::Memfd)?));
        let named = || Ok((Some(name.claim()?), Segment::create(name, size, Backing::Named)?));
        names::remove_stale_files();
        let (claim, segment) = if config.has(&params::BACKING, "auto") {
            memfd().or_else(|first: Error| named().map_err(|second: Error| second.within(first)))?
        } else if config.has(&params::BACKING, "memfd") {
            memfd()?
        } else {
            named()?
        };
        let mut socket = Socket::bind(name)?;
        if claim.is_some() {
            socket.bind_file()?;
        }
        let doorbell = Front::of(segment.span()).doorbell();
        let single_copy = match config.has(&params::SINGLE_COPY, "auto") {
            true => SingleCopy::Possible,
            false if config.has(&params::SINGLE_COPY, "cma") => SingleCopy::Preferred,
            false => SingleCopy::No,
        };
        launcher::admit_siblings(config);
        let pool = Mpool::new(segment)?;
        Ok(Self {
            links: Links::default(),
            cursor: Cursor::default(),
            is_in_pass: false,
            pinned: None,
            doorbell,
            polled: Vec::new(),
            blocked: Vec::new(),
            events: VecDeque::new(),
            schedule: Schedule::new(config.time(&params::TICK)),
            ungreeted: Vec::new(),
            unsent_refusals: Vec::new(),
            cells: Cells::new(pool.clone()),
            last_serial: 0,
            heap: Heap::new(pool.clone()),
            retired: Vec::new(),
            supplies: Supplies::new(pool, config)?,
            socket,
            identity: Box::new(setup.identity),
            directory: setup.directory.clone(),
            single_copy,
            user_namespace: cma::user_namespace(),
            home: if config.has(&params::BACKING, "memfd") { Home::default() } else { Home::here() },
            origin: Origin::here(),
            closed: false,
            claim,
        })
    }

    /// Whether this is the process that opened the transport, and not a forked child of it.
    pub fn is_in_own_process(&self) -> bool {
        self.origin.is_here()
    }

    fn segment(&self) -> &Segment {
        self.supplies.pool.segment()
    }

    fn front(&self) -> Front {
        Front::of(self.segment().span())
    }

    /// # Safety
    ///
    /// As [`Link::copy`](crate::link::Link::copy).
    unsafe fn copy(&mut self, peer: Peer, direction: Direction, local: *mut [u8], remote: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        self.while_engaged(|shm| unsafe { shm.links.require(peer)?.copy(peer, direction, local, remote) })
    }

    fn check_single_copy(&mut self, peer: Peer) -> Result<()> {
        let remote = self.links.require(peer)?.remote.as_mut();
        remote.ok_or_else(|| error!(Unsupported, "the peer has not answered yet"))?.cma.check()
    }
}

// SAFETY: a message is lent from a mapping, a ring and a fragment that only a later poll lets go of. A slot
// is a fragment out of its list. Failure and close both wait for the mark that a peer holds while it writes.
unsafe impl Btl for Shm {
    fn attributes(&self) -> Attributes {
        let mut attributes = Attributes::new(Self::NAME, 100, MAX_MESSAGE);
        attributes.sure_message = ALWAYS_INLINE;
        attributes
    }

    fn address(&self) -> Vec<u8> {
        note::address(self.home)
    }

    fn reaches(&mut self, identity: Identity, address: &[u8]) -> Result<()> {
        self.probe(identity, address)
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        note::parse_address(address)?;
        self.start_link(peer, self.socket.locate(Name::of(identity)), identity)?;
        self.greet(peer);
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.sever(peer, reason);
    }

    fn forget(&mut self, peer: Peer) {
        self.links.forget(peer);
    }

    #[inline]
    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        self.send_message(peer, message)
    }

    fn poll(&mut self) -> Option<Event> {
        if !self.is_in_pass && self.begin_pass() {
            self.tend();
        }
        let event =
            self.next_event().or_else(|| self.receive().map(Event::Message)).or_else(|| self.next_event());
        self.is_in_pass = event.is_some();
        event
    }

    fn pin(&mut self) -> bool {
        self.pin_lent();
        true
    }

    fn unpin(&mut self) {
        self.unpin_lent();
    }

    fn reserve(&mut self, _: Peer, len: usize) -> Option<Slot> {
        self.lend_fragment(len)
    }

    unsafe fn commit(&mut self, peer: Peer, slot: &Slot, envelope: Envelope) -> Result<Sent> {
        // SAFETY: the caller's promise.
        unsafe { self.send_slot(peer, slot, envelope) }
    }

    unsafe fn abort(&mut self, slot: Slot) {
        // SAFETY: the caller's promise.
        self.supplies.fragments.give(unsafe { send::fragment_of(self.segment().span(), &slot) });
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        Place::ALL
            .into_iter()
            .filter_map(|place| self.socket.at(place))
            .for_each(|socket| sleep.wake_on(socket));
        sleep.wake_after(self.prepare_to_sleep());
    }

    fn single_copy(&mut self, peer: Peer) -> SingleCopy {
        if self.check_single_copy(peer).is_ok() { self.single_copy } else { SingleCopy::No }
    }

    unsafe fn read(&mut self, peer: Peer, local: *mut [u8], remote: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.copy(peer, Direction::Read, local, remote) }
    }

    unsafe fn write(&mut self, peer: Peer, local: *const [u8], remote: u64) -> Result<()> {
        // SAFETY: the caller's promise. A write only reads `local`.
        unsafe { self.copy(peer, Direction::Write, local.cast_mut(), remote) }
    }

    fn claims(&mut self, peer: Peer, is_outgoing: bool) -> Option<&[AtomicU64; 3]> {
        let link = self.links.get(peer).filter(|link| link.check_open().is_ok())?;
        let channel = link
            .remote
            .as_ref()
            .map(|remote| if is_outgoing { link.stream.own() } else { remote.channel })?;
        // SAFETY: they are three aligned words that both sides touch only atomically, and last as long as the link.
        Some(unsafe { channel.claims().base().cast().as_ref() })
    }

    fn allocate(&mut self, len: usize) -> Result<Option<Block>> {
        self.free_unimported();
        self.heap.allocate(len).map(Some)
    }

    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        self.expose(exposure)
    }

    unsafe fn deregister(&mut self, registration: &Registration) -> bool {
        self.withdraw(registration)
    }

    fn landed(&self, registration: Option<&Registration>) -> u64 {
        self.count_landed(registration)
    }

    fn offers_atomics(&self, registration: &Registration) -> bool {
        regions::is_mapped(registration)
    }

    fn is_native(&mut self, peer: Peer, registration: &Registration, _: Option<&Atomic>) -> bool {
        self.can_access(peer, registration)
    }

    #[inline(always)]
    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        // SAFETY: the caller's promise.
        unsafe {
            match regions::is_mapped(&request.registration) {
                true => self.access_region(peer, request),
                false => self.read_private_region(peer, *request),
            }
        }
    }

    fn map(&mut self, peer: Peer, registration: &Registration) -> Result<Option<Mapped>> {
        self.import(peer, registration)
    }

    fn unmap(&mut self, peer: Peer, mapped: Mapped) {
        self.links.get(peer).into_iter().for_each(|link| link.imports.remove(mapped.token));
    }

    fn wake(&mut self, peer: Peer) {
        self.alert(peer);
    }

    fn describe(&mut self, peer: Peer) -> String {
        let Some(link) = self.links.get(peer) else { return "not connected".to_owned() };
        let place = match link.endpoint.place {
            Place::Abstract => "on this host",
            Place::File => "in the same /dev/shm",
        };
        let segment = match link.remote.as_ref().map(|remote| remote.backing) {
            Some(Backing::Memfd) => ", and it has a memfd segment",
            Some(Backing::Named) => ", and it has a named segment",
            None => "",
        };
        match self.check_single_copy(peer) {
            Ok(()) => format!("its socket is {place}{segment}; CMA works"),
            Err(reason) => format!("its socket is {place}{segment}; no CMA: {reason}"),
        }
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let Supplies { pool, promotions, demotions, handed_over, .. } = &self.supplies;
        let (committed, used) = (pool.committed() as u64, pool.used() as u64);
        vec![
            ("promotions", *promotions),
            ("demotions", *demotions),
            ("committed", committed),
            ("used", used),
            ("handed_over", *handed_over as u64),
        ]
    }

    fn close(&mut self) {
        if !std::mem::replace(&mut self.closed, true) && self.is_in_own_process() {
            self.leave_all();
        }
    }
}

impl Drop for Shm {
    fn drop(&mut self) {
        self.close();
    }
}
