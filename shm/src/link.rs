//! All that a context holds for one peer, and the table of them.

use std::{
    ptr::NonNull,
    sync::{
        Arc,
        atomic::{
            Ordering::{Acquire, Relaxed, Release, SeqCst},
            compiler_fence,
        },
    },
};

use corewire_btl::{Error, ErrorKind, Identity, Peer, PeerMap, Result, error};

use crate::{
    cma::{Cma, Direction},
    doorbell::BUTTONS,
    helper::Silence,
    imports::Imports,
    layout::{Channel, Front},
    memory::fence,
    outbox::Outbox,
    segment::{Backing, Mapping},
    socket::{Endpoint, Socket},
    stream::Stream,
};

/// A side's last word on a link. After it, that side does not touch the other's segment. No scribble of small numbers
/// looks like one.
#[derive(Clone, Copy, Debug)]
pub enum Farewell {
    /// Its context has closed.
    Closed = 0x6279_6501,
    /// It has read nonsense from the other side.
    Severed,
    /// Its close has run out of time, with messages unsent.
    Abandoned,
    /// It has given up for some other reason.
    Failed,
    /// Its user has disconnected the other side.
    Disconnected,
}

impl Farewell {
    /// The one for a link that is severed for `reason`.
    pub fn after(reason: &Error) -> Self {
        match reason.kind() {
            ErrorKind::Protocol => Self::Severed,
            ErrorKind::TimedOut => Self::Abandoned,
            ErrorKind::Disconnected => Self::Disconnected,
            _ => Self::Failed,
        }
    }

    /// Any other word is a scribble, and no promise that its side has let go.
    #[inline]
    fn decode(word: u64) -> Option<Self> {
        [Self::Closed, Self::Severed, Self::Abandoned, Self::Failed, Self::Disconnected]
            .into_iter()
            .find(|&farewell| farewell as u64 == word)
    }
}

/// Where a link is in its life.
#[derive(Debug)]
pub enum State {
    /// In use.
    Open,
    /// The peer has gone. What it sent is still being delivered.
    Draining(Error),
    /// All that has been delivered, and the failure is about to be reported.
    Ended(Error),
    /// This side has given up, and waits for the peer to leave this process's memory.
    Severed(Error),
    /// The failure has been reported, but the peer lives and could still write to its channel.
    Quarantined(Error),
}

/// Why a link's stream is being polled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attention {
    /// It is not.
    None,
    /// Until it is found empty.
    Rung,
    /// In every pass, and the peer knows, so it does not ring.
    Watched,
    /// For a moment after being watched: the peer may have just skipped a ring.
    Lingering,
}

/// The peer's side of a link.
#[derive(Debug)]
pub struct Remote {
    /// The peer's segment, which the fields below and the link's stream point into.
    pub mapping: Mapping,
    /// What holds it.
    pub backing: Backing,
    /// The same file as far as its regions reach, once one has been accessed.
    pub heap: Option<Arc<Mapping>>,
    /// The shortest such mapping that the system has refused.
    pub unmappable: usize,
    /// That segment's front.
    pub front: Front,
    /// The peer's channel to this side.
    pub channel: Channel,
    /// This side's button on the peer's doorbell.
    pub button: usize,
    /// The peer's heartbeat at the last tick.
    pub heartbeat: u64,
    /// The way into the peer's private memory.
    pub cma: Cma,
}

/// A link to one peer.
#[derive(Debug)]
#[repr(C, align(64))]
pub struct Link {
    /// The peer's number.
    pub peer: Peer,
    /// Why the stream is being polled.
    pub attention: Attention,
    /// Whether its messages may be delivered: the context has heard of the peer, and has not given up on it.
    pub is_readable: bool,
    /// Whether this side's hello has been sent.
    pub greeted: bool,
    /// Whether the context has forgotten the peer.
    is_forgotten: bool,
    /// The messages, both ways.
    pub stream: Stream,
    /// The stream's [activity](Stream::activity) at the last tick.
    pub activity: u64,
    /// How often the peer has rung since the last tick.
    pub rings: u32,
    /// Where the link is in its life.
    pub state: State,
    /// After a send was refused: the reader's progress just before.
    pub blocked: Option<Progress>,
    /// How long the peer has left this side waiting.
    pub silence: Option<Silence>,
    /// What the outgoing stream has borrowed.
    pub outbox: Outbox,
    /// The peer's regions that this side has imported.
    pub imports: Imports,
    /// The peer's side, once its hello has come.
    pub remote: Option<Remote>,
    /// The peer.
    pub identity: Identity,
    /// Its socket.
    pub endpoint: Endpoint,
    /// Its button on this side's doorbell.
    pub button: usize,
}

/// How far the peer has read: its cursor, its count of fragments, and what it has pinned.
pub type Progress = [u64; 3];

impl Link {
    /// A link that sends on `channel`.
    pub fn new(peer: Peer, identity: Identity, endpoint: Endpoint, channel: Channel, button: usize) -> Self {
        channel.span().clear();
        Self {
            peer,
            imports: Imports::default(),
            stream: Stream::new(channel),
            attention: Attention::None,
            is_readable: true,
            activity: 0,
            greeted: false,
            is_forgotten: false,
            rings: 0,
            state: State::Open,
            blocked: None,
            silence: None,
            outbox: Outbox::new(),
            remote: None,
            identity,
            endpoint,
            button,
        }
    }

    /// Whether the peer says that it polls the outgoing stream. It stops saying so before it closes.
    #[inline(always)]
    pub fn is_watched(&self) -> bool {
        // Keeps the load after any store to the stream. The CPU may still pass it: see `Attention::Lingering`.
        compiler_fence(SeqCst);
        self.stream.own().watched().load(Relaxed) != 0
    }

    /// Tells the peer whether this side polls the incoming stream.
    pub fn show_watched(&self, watched: bool) {
        if let Some(remote) = &self.remote {
            remote.channel.watched().store(watched.into(), Relaxed);
        }
    }

    /// Stops or resumes the delivery of its messages.
    pub fn set_readable(&mut self, is_readable: bool) {
        self.is_readable = is_readable;
        // The receive loop then takes its slow path, which looks at this.
        self.stream.owe_cursor();
    }

    /// Rings the peer's doorbell, and wakes it if it sleeps.
    #[inline(never)]
    pub fn ring(&self, socket: &Socket) {
        if self.remote.as_ref().is_some_and(|remote| remote.front.doorbell().ring(remote.button)) {
            socket.wake(self.endpoint);
        }
    }

    /// Gives back what the incoming stream has lent, and rings if the peer sleeps for want of it.
    #[inline]
    pub fn give_back(&mut self, socket: &Socket) {
        if self.stream.give_back()
            && let Some(remote) = &self.remote
        {
            compiler_fence(SeqCst);
            if remote.channel.wants_room().load(Relaxed) != 0 {
                remote.channel.wants_room().store(0, Relaxed);
                self.ring(socket);
            }
        }
    }

    /// Notes that a send was refused at this `progress` of the reader's, or with `None` that no room is owed. Returns
    /// whether any was.
    pub fn set_blocked(&mut self, progress: Option<Progress>) -> bool {
        self.stream.own().is_backed_up().store(progress.is_some().into(), Relaxed);
        std::mem::replace(&mut self.blocked, progress).is_some()
    }

    /// Whether the peer has more to send than it had room for.
    pub fn is_peer_backed_up(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.channel.is_backed_up().load(Relaxed) != 0)
    }

    /// How far the peer has read.
    #[inline]
    pub fn progress(&self) -> Progress {
        let own = self.stream.own();
        [self.stream.writer.cursor(), own.released().load(Acquire), own.pinned().load(Acquire)]
    }

    /// The error that the peer's farewell stands for, if it has given one.
    #[inline]
    pub fn farewell(&self, peer: Peer) -> Option<Error> {
        Some(match Farewell::decode(self.remote.as_ref()?.channel.farewell().load(Acquire))? {
            Farewell::Closed => error!(PeerClosed, "{peer} has closed its context"),
            Farewell::Severed => {
                error!(Protocol, "{peer} has broken off the connection, having read nonsense from it")
            }
            Farewell::Abandoned => {
                error!(
                    PeerDied,
                    "{peer} has closed before this context took all that it sent: messages were lost"
                )
            }
            Farewell::Failed => error!(PeerDied, "{peer} has given up on this context"),
            Farewell::Disconnected => error!(Disconnected, "{peer} has disconnected this context"),
        })
    }

    /// Tells the peer that this side has done with the link, unless it has been told.
    pub fn say_farewell(&self, farewell: Farewell, socket: &Socket) {
        self.clear_mark();
        if Farewell::decode(self.stream.own().farewell().load(Relaxed)).is_some() {
            return;
        }
        self.stream.own().watched().store(0, Relaxed);
        self.show_watched(false);
        self.remote.iter().for_each(|remote| remote.channel.let_go().store(farewell as u64, Release));
        self.stream.own().farewell().store(farewell as u64, Release);
        // Pairs with the fence in `copy`: a writer sees the farewell, or this side sees its mark.
        fence(SeqCst);
        self.ring(socket);
    }

    /// After a farewell: whether the peer will not touch this side's channel again.
    pub fn is_let_go(&self, socket: &Socket) -> bool {
        !self.greeted
            || Farewell::decode(self.stream.own().let_go().load(Acquire)).is_some()
            || self.farewell(self.peer).is_some()
            || !self.lives(socket)
    }

    /// After a farewell: whether the peer may still be writing to the buffer of a message.
    pub fn is_message_being_written(&self, socket: &Socket) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.channel.writing().load(Acquire) == 1)
            && self.lives(socket)
    }

    /// This side holds no mark between calls, but a scribble could look like one, and the peer would wait for it.
    pub fn clear_mark(&self) {
        self.stream.own().writing().store(0, Release);
    }

    /// After a farewell: whether the peer may still be writing to this process's private memory.
    pub fn is_being_written_by_peer(&self, socket: &Socket) -> bool {
        // No offset in a segment is larger, so anything else is a scribble.
        let marks = 1..=u64::from(u32::MAX);
        self.remote.as_ref().is_some_and(|remote| marks.contains(&remote.channel.writing().load(Acquire)))
            && self.lives(socket)
    }

    /// Whether the peer's socket still exists. It does while the peer is stopped or busy.
    pub fn lives(&self, socket: &Socket) -> bool {
        !socket.probe(self.endpoint).is_err_and(crate::socket::is_absence)
    }

    /// The error that has ended the link, if one has.
    #[inline]
    pub fn check_open(&self) -> Result<()> {
        match &self.state {
            State::Open => Ok(()),
            State::Draining(error)
            | State::Ended(error)
            | State::Severed(error)
            | State::Quarantined(error) => Err(error.clone()),
        }
    }

    /// Copies to or from the peer's private memory. A farewell takes that memory back, so none may come
    /// before a write has ended, or before a read is trusted.
    ///
    /// # Safety
    ///
    /// As [`Cma::copy`].
    pub unsafe fn copy(
        &mut self,
        peer: Peer,
        direction: Direction,
        local: *mut [u8],
        remote: u64,
    ) -> Result<()> {
        self.check_open()?;
        let mark = self.stream.own().writing();
        if direction == Direction::Write {
            mark.store(1, Relaxed);
            fence(SeqCst);
        }
        let result = match (self.farewell(peer), &mut self.remote) {
            (Some(error), _) => Err(error),
            (None, None) => Err(error!(Unsupported, "{peer} has not answered yet")),
            // SAFETY: the caller's promise, and the peer has not taken its memory back.
            (None, Some(side)) => unsafe { side.cma.copy(direction, local, remote) },
        };
        if direction == Direction::Write {
            mark.store(0, Release);
        }
        self.farewell(peer).map_or(result, Err)
    }
}

/// Points to a link in [`Links`], until that is removed.
#[derive(Clone, Copy, Debug)]
pub struct LinkPointer(pub NonNull<Link>);

// SAFETY: it goes wherever its table does.
unsafe impl Send for LinkPointer {}

/// The links, by peer and by doorbell button. A link never moves, so the fast paths can point to it.
#[derive(Debug, Default)]
pub struct Links {
    by_peer: PeerMap<LinkPointer>,
    by_button: Vec<Option<Peer>>,
    /// The peers whose links have been removed, until the context forgets them.
    ended: PeerMap<()>,
}

impl Drop for Links {
    fn drop(&mut self) {
        self.by_peer.peers().into_iter().for_each(|peer| drop(self.remove(peer)));
    }
}

impl Links {
    /// The link to `peer`.
    #[inline(always)]
    pub fn get(&mut self, peer: Peer) -> Option<&mut Link> {
        // SAFETY: the table owns the link, and is borrowed.
        self.pointer(peer).map(|mut link| unsafe { link.as_mut() })
    }

    /// Where that is.
    #[inline(always)]
    pub fn pointer(&self, peer: Peer) -> Option<NonNull<Link>> {
        self.by_peer.get(peer).map(|link| link.0)
    }

    /// The link that `pointer` points to.
    ///
    /// # Safety
    ///
    /// It is in this table.
    #[inline(always)]
    pub unsafe fn follow(&mut self, mut pointer: LinkPointer) -> &mut Link {
        // SAFETY: the caller's promise, and the table is borrowed.
        unsafe { pointer.0.as_mut() }
    }

    /// The link to `peer`, or an error.
    #[inline(always)]
    pub fn require(&mut self, peer: Peer) -> Result<&mut Link> {
        self.get(peer).ok_or_else(|| error!(Unreachable, "shm has no connection to {peer}"))
    }

    /// Who rings `button`.
    #[inline]
    pub fn at_button(&self, button: usize) -> Option<Peer> {
        *self.by_button.get(button)?
    }

    /// Every link.
    pub fn all(&self) -> impl Iterator<Item = &Link> {
        // SAFETY: as in `get`.
        self.by_button
            .iter()
            .flatten()
            .filter_map(|&peer| self.pointer(peer))
            .map(|link| unsafe { link.as_ref() })
    }

    /// One more than the highest button in use.
    pub fn buttons(&self) -> usize {
        self.by_button.len()
    }

    /// A button for a new link.
    pub fn free_button(&self) -> Result<usize> {
        let button = self.by_button.iter().position(Option::is_none).unwrap_or(self.by_button.len());
        (button < BUTTONS)
            .then_some(button)
            .ok_or_else(|| error!(Limit, "shm serves at most {BUTTONS} peers at once"))
    }

    /// Adds a link.
    pub fn insert(&mut self, peer: Peer, link: Link) {
        self.by_button.resize(self.by_button.len().max(link.button + 1), None);
        self.by_button[link.button] = Some(peer);
        self.by_peer.insert(peer, LinkPointer(NonNull::from(Box::leak(Box::new(link)))));
    }

    /// Removes a link. Unless its peer [is forgotten](Self::forget), it stays known to have ended.
    pub fn remove(&mut self, peer: Peer) -> Option<Box<Link>> {
        // SAFETY: it came from a box, and is no longer in the table.
        let link = unsafe { Box::from_raw(self.by_peer.remove(peer)?.0.as_ptr()) };
        self.by_button[link.button] = None;
        if !link.is_forgotten {
            self.ended.insert(peer, ());
        }
        Some(link)
    }

    /// Whether `peer` has had a link that was removed.
    pub fn has_ended(&self, peer: Peer) -> bool {
        self.ended.get(peer).is_some()
    }

    /// Keeps nothing of `peer` once its link has been removed.
    pub fn forget(&mut self, peer: Peer) {
        self.ended.remove(peer);
        if let Some(link) = self.get(peer) {
            link.is_forgotten = true;
        }
    }
}
