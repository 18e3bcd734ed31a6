//! The listening sockets, and the callers that have yet to prove themselves.
//!
//! A stranger costs a descriptor and one message's worth of memory, and only so many may wait, for only so long.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Identity, Result, fork::Uninherited};
use corewire_wire::{Control, Secret, interfaces::Interface};

use crate::{
    address::MOST_ENDPOINTS,
    handshake::{Handshake, REFUSAL},
    keepalive,
    poller::{BATCH, Poller, READ, Token},
    socket::Socket,
};

/// How many callers may wait that have yet to prove that they know the secret.
const MOST_STRANGERS: usize = 16;
/// How many may wait that have. They have no time limit, since a peer may be stopped between its proof and its request.
const MOST_PROVEN: usize = 4096;
/// Near the wrap, so that every listener with a few callers passes it.
const FIRST_SERIAL: u32 = u32::MAX - 2;

#[derive(Debug)]
struct Caller {
    serial: u32,
    since: Instant,
    /// One that has come through a server's port has a deadline even once it is proven, since that may be a replay.
    deadline: Option<Instant>,
    handshake: Handshake,
}

#[derive(Debug)]
pub struct Listener {
    secret: Secret,
    silence: Duration,
    listeners: Vec<Socket>,
    /// Both lists have the oldest first.
    strangers: VecDeque<Caller>,
    proven: VecDeque<Caller>,
    serial: u32,
    /// Given up when descriptors run out, to hang up on a caller that would otherwise wait for ever.
    spare: Option<Uninherited>,
    pub turned_away: u64,
}

impl Listener {
    /// Listens on each of `interfaces` that it can, and returns where.
    pub fn open(
        interfaces: &[Interface],
        secret: Secret,
        silence: Duration,
        poller: &Poller,
    ) -> Result<(Self, Vec<SocketAddr>)> {
        let (mut listeners, mut endpoints, mut failure) = (Vec::new(), Vec::new(), None);
        for interface in interfaces.iter().take(MOST_ENDPOINTS) {
            let token = Token::Listener(listeners.len() as u32);
            let listening = Socket::listen(interface.address())
                .and_then(|(socket, at)| poller.add(&socket, token, READ).map(|()| (socket, at)));
            match listening.map_err(|cause| Error::system(format_args!("listen on {interface}"), cause)) {
                Ok((socket, endpoint)) => {
                    listeners.push(socket);
                    endpoints.push(endpoint);
                }
                Err(error) => log::info!("tcp: {}", failure.insert(error)),
            }
        }
        if let Some(error) = failure.filter(|_| listeners.is_empty()) {
            return Err(error);
        }
        let (strangers, proven, serial, spare) =
            (VecDeque::new(), VecDeque::new(), FIRST_SERIAL, spare(poller));
        Ok((Self { secret, silence, listeners, strangers, proven, serial, spare, turned_away: 0 }, endpoints))
    }

    /// Takes the callers that wait at a listener.
    pub fn accept(&mut self, listener: u32, poller: &mut Poller) {
        for _ in 0..BATCH {
            let Some(listener) = self.listeners.get(listener as usize) else { return };
            match listener.accept() {
                Ok(socket) => self.admit(socket, None, poller),
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    if self.strangers.pop_front().is_none() {
                        self.spare = None;
                        let had_caller = listener.accept().is_ok();
                        self.spare = spare(poller);
                        if !had_caller {
                            return;
                        }
                        log::warn!("tcp: a caller is turned away for lack of descriptors (raise ulimit -n)");
                    }
                    self.turned_away += 1;
                }
                Err(_) => return,
            }
        }
    }

    pub fn admit(&mut self, socket: Socket, time: Option<Duration>, poller: &mut Poller) {
        self.serial = self.serial.wrapping_add(1);
        let watch = |()| poller.add(&socket, Token::Caller(self.serial), READ);
        if keepalive::begin_handshake(&socket, self.silence).and_then(watch).is_ok() {
            let handshake = Handshake::new(socket, self.secret);
            let since = Instant::now();
            self.receive_proof(Caller {
                serial: self.serial,
                since,
                deadline: time.map(|time| since + time),
                handshake,
            });
            self.expire(poller);
        }
    }

    /// Reads from a caller. Returns it once it has proved itself, for its request to be answered.
    pub fn receive(&mut self, serial: u32) -> Option<(Identity, Handshake)> {
        let place = |callers: &VecDeque<Caller>| callers.iter().position(|caller| caller.serial == serial);
        if let Some(stranger) = place(&self.strangers).and_then(|place| self.strangers.remove(place)) {
            self.receive_proof(stranger);
            return None;
        }
        let place = place(&self.proven)?;
        let request = self.proven[place].handshake.receive(Control::Request).transpose()?;
        let caller = self.proven.remove(place)?;
        self.turned_away +=
            u64::from(request.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::InvalidData));
        Some((Identity(request.ok()?), caller.handshake))
    }

    /// Answers the caller's nonce with this side's, once it has come.
    fn receive_proof(&mut self, mut caller: Caller) {
        let nonce = caller.handshake.receive(Control::Probe);
        let (room, most) =
            match nonce.and_then(|nonce| nonce.map(|_| caller.handshake.send_nonce()).transpose()) {
                Ok(Some(())) => (&mut self.proven, MOST_PROVEN),
                Ok(None) => (&mut self.strangers, MOST_STRANGERS),
                Err(failure) => {
                    log::debug!("tcp: turned away {:?}: {failure}", caller.handshake.socket.far_end());
                    let _: io::Result<_> = caller.handshake.socket.write(&REFUSAL);
                    return self.turned_away += 1;
                }
            };
        room.insert(room.partition_point(|other| other.since <= caller.since), caller);
        if room.len() > most {
            room.pop_front();
            self.turned_away += 1;
        }
    }

    /// Hangs up on the callers whose time has passed.
    pub fn expire(&mut self, poller: &mut Poller) {
        let now = Instant::now();
        self.proven.retain(|caller| caller.deadline.is_none_or(|deadline| now < deadline));
        self.proven.iter().find_map(|caller| caller.deadline).inspect(|&next| poller.wake_within(next - now));
        while let Some(oldest) = self.strangers.front() {
            if let Some(left) = self.silence.checked_sub(oldest.since.elapsed()) {
                return poller.wake_within(left);
            }
            self.strangers.pop_front();
            self.turned_away += 1;
        }
    }

    pub fn shut(&mut self) {
        self.listeners.clear();
        self.strangers.clear();
        self.proven.clear();
    }
}

fn spare(any: &Poller) -> Option<Uninherited> {
    Uninherited::new(|| any.as_fd().try_clone_to_owned()).ok()
}
