//! How a peer wakes a context's helper thread, when the context's owner does not answer.
//!
//! The helper sleeps on a socket of its own, and not on the doorbell, so an ordinary message never wakes it.

use std::{
    fs,
    os::fd::AsFd,
    sync::atomic::Ordering::{Relaxed, SeqCst},
    time::{Duration, Instant},
};

use corewire_btl::{
    Result, Sleep,
    fork::{Origin, Uninherited},
};
use rustix::net::{self, RecvFlags};

use crate::{
    layout::Front,
    link::{Link, Progress},
    mpool::Mpool,
    socket::{Endpoint, Place, Socket},
};

/// A peer that polls shows some sign of it within this time.
pub const PATIENCE: Duration = Duration::from_micros(100);
/// The longest time between two attempts to wake one helper.
const LONGEST_GAP: Duration = Duration::from_millis(100);

/// What a helper thread tells its context's peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HelperState {
    /// It is not to be woken: it has been, or it has just been woken for nothing.
    Deaf = 1,
    /// The owner was polling when it last looked.
    Standby,
    /// The owner is away, so a peer need not wait before it wakes the helper.
    Active,
}

/// A helper thread's end. It is used without the context's lock.
#[derive(Debug)]
pub struct HelperSocket {
    sockets: Vec<(Endpoint, Uninherited)>,
    pool: Mpool,
    origin: Origin,
}

impl HelperSocket {
    /// Listens wherever the context's own `socket` does.
    pub(crate) fn bind(socket: &Socket, pool: Mpool) -> Result<Self> {
        let places = Place::ALL.into_iter().filter(|&place| socket.at(place).is_some());
        let endpoints = places.map(|place| Endpoint { place, ..socket.endpoint() }.helper());
        let sockets = endpoints.map(|endpoint| Ok((endpoint, endpoint.bind()?))).collect::<Result<_>>()?;
        Ok(Self { sockets, pool, origin: Origin::here() })
    }

    /// Tells the peers of its `state`, and has their wake-up end `sleep`.
    pub fn arm(&self, state: HelperState, sleep: &mut Sleep) {
        self.front().helper().store(state as u64, SeqCst);
        if state != HelperState::Deaf {
            self.sockets.iter().for_each(|(_, socket)| sleep.wake_on(socket.as_fd()));
        }
    }

    /// Takes a wake-up, and returns whether there was one.
    pub fn take_wake_up(&self) -> bool {
        self.sockets.iter().any(|(_, socket)| net::recv(socket, &mut [0; 1], RecvFlags::empty()).is_ok())
    }

    fn front(&self) -> Front {
        Front::of(self.pool.segment().span())
    }
}

impl Drop for HelperSocket {
    fn drop(&mut self) {
        if self.origin.is_here() {
            self.front().helper().store(0, Relaxed);
            for (endpoint, _) in self.sockets.iter().filter(|(endpoint, _)| endpoint.place == Place::File) {
                let _ = fs::remove_file(endpoint.name.socket_file());
            }
        }
    }
}

/// A time in which an awaited peer has neither read nor written.
#[derive(Debug)]
pub struct Silence {
    signs: (u64, Progress),
    /// When its helper is woken next, and how long the wait after that is.
    due: Instant,
    gap: Duration,
}

impl Link {
    /// Wakes the helper of a peer that is awaited, if it has been silent for long enough. Returns when to ask again.
    pub fn wake_helper(&mut self, now: Instant, socket: &Socket) -> Option<Instant> {
        let front = self.remote.as_ref().filter(|_| self.check_open().is_ok())?.front;
        let (state, signs) = (front.helper().load(SeqCst), (self.stream.activity(), self.progress()));
        if state == 0 {
            return None;
        }
        self.silence.take_if(|silence| silence.signs != signs);
        let due = if state == HelperState::Active as u64 { now } else { now + PATIENCE };
        let silence = self.silence.get_or_insert(Silence { signs, due, gap: PATIENCE });
        if now >= silence.due {
            (silence.due, silence.gap) = (now + silence.gap, (2 * silence.gap).min(LONGEST_GAP));
            let is_deaf = |state| state <= HelperState::Deaf as u64;
            if front.is_engaged().load(Relaxed) == 0
                && !is_deaf(state)
                && !is_deaf(front.helper().swap(HelperState::Deaf as u64, SeqCst))
            {
                socket.wake(self.endpoint.helper());
            }
        }
        Some(silence.due)
    }
}
