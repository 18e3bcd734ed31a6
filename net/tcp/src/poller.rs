//! One descriptor for all the transport's sockets, and for its timer.

use std::{
    io,
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, BorrowedFd},
    time::{Duration, Instant},
};

use corewire_btl::{Peer, fork::Uninherited};
use rustix::{
    event::epoll::{self, EventData, EventFlags},
    time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec},
};

const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };
/// The most sockets in one pass. The kernel takes turns among the rest.
pub const BATCH: usize = 64;

/// Whose descriptor is ready. It may be stale, since a child that has yet to exec keeps a socket open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Timer,
    Listener(u32),
    Caller(u32),
    /// Its connection, or any of its connector's.
    Connection(Peer),
}

impl Token {
    fn encode(self) -> EventData {
        let (kind, number) = match self {
            Self::Timer => (0, 0),
            Self::Listener(index) => (1, index),
            Self::Caller(serial) => (2, serial),
            Self::Connection(peer) => (3, peer.0),
        };
        EventData::new_u64(kind << 32 | u64::from(number))
    }

    fn decode(data: EventData) -> Self {
        match (data.u64() >> 32, data.u64() as u32) {
            (0, _) => Self::Timer,
            (1, index) => Self::Listener(index),
            (2, serial) => Self::Caller(serial),
            (_, peer) => Self::Connection(Peer(peer)),
        }
    }
}

pub const READ: EventFlags = EventFlags::IN;
pub const WRITE: EventFlags = EventFlags::OUT;
/// Each change, once.
pub const CHANGES: EventFlags = READ.union(WRITE).union(EventFlags::ET);

#[derive(Debug)]
pub struct Poller {
    epoll: Uninherited,
    timer: Uninherited,
    due: Option<Instant>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let poller = Self {
            epoll: Uninherited::new(|| Ok(epoll::create(epoll::CreateFlags::CLOEXEC)?))?,
            timer: Uninherited::new(|| Ok(time::timerfd_create(TimerfdClockId::Monotonic, flags)?))?,
            due: None,
        };
        poller.add(&poller.timer, Token::Timer, READ).map(|()| poller)
    }

    /// Watches `descriptor` until it is closed.
    pub fn add(&self, descriptor: impl AsFd, token: Token, interest: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, descriptor, token.encode(), interest)?)
    }

    /// `descriptor` has been added.
    pub fn change(&self, descriptor: impl AsFd, token: Token, interest: EventFlags) {
        let changed = epoll::modify(&self.epoll, descriptor, token.encode(), interest);
        debug_assert!(changed.is_ok(), "a change allocates nothing, so it cannot fail");
    }

    /// `descriptor` has been added.
    pub fn remove(&self, descriptor: impl AsFd) {
        let removed = epoll::delete(&self.epoll, descriptor);
        debug_assert!(removed.is_ok(), "a removal allocates nothing, so it cannot fail");
    }

    /// Has [`Token::Timer`] come within `delay`.
    pub fn wake_within(&mut self, delay: Duration) {
        let due = Instant::now() + delay;
        if self.due.is_none_or(|earlier| due < earlier) {
            self.due = Some(due);
            self.set_timer(delay.max(Duration::from_nanos(1)).try_into().unwrap_or(ZERO));
        }
    }

    /// Follows [`Token::Timer`]. Whoever still needs the timer must ask again.
    pub fn clear_timer(&mut self) {
        self.due = None;
        self.set_timer(ZERO);
    }

    fn set_timer(&self, it_value: Timespec) {
        let time = Itimerspec { it_interval: ZERO, it_value };
        let set = time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &time);
        debug_assert!(set.is_ok(), "the timer and the time are valid");
    }

    /// What is ready now.
    #[inline]
    pub fn poll<'a>(
        &self,
        room: &'a mut [MaybeUninit<epoll::Event>; BATCH],
    ) -> impl Iterator<Item = (Token, EventFlags)> + use<'a> {
        let (epoll, none) = (libc::c_long::from(self.epoll.as_fd().as_raw_fd()), 0usize);
        // SAFETY: an `Event` is the kernel's struct, and it fills in as many as it says. rustix would leave the
        // last argument unset, which valgrind reports.
        let found = unsafe {
            let count =
                libc::syscall(libc::SYS_epoll_pwait, epoll, room.as_mut_ptr(), BATCH, none, none, none);
            room[..usize::try_from(count).unwrap_or(0)].assume_init_ref()
        };
        found.iter().map(|&epoll::Event { flags, data, .. }| (Token::decode(data), flags))
    }
}

impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
