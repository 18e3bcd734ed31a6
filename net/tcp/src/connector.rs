//! The search for a peer among the endpoints in its address.
//!
//! An endpoint may lead nowhere, or to something that never answers, and that looks just like a peer that is
//! stopped. So none is given up for being slow: the next is tried beside it, and the first to prove itself wins.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use corewire_btl::{Identity, Peer, Result, error};
use corewire_wire::{Control, Secret};

use crate::{
    handshake::Handshake,
    keepalive,
    poller::{CHANGES, Poller, Token},
    socket::{Socket, explain},
};

/// How long an endpoint has to itself.
const STAGGER: Duration = Duration::from_millis(250);
/// A listener that is flooded by strangers may hang up on a true peer, so each endpoint gets several attempts.
const ATTEMPTS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Connection,
    Nonce,
    Reply,
}

#[derive(Debug)]
struct Attempt {
    endpoint: SocketAddr,
    attempts_left: u8,
    began: Instant,
    awaiting: Awaiting,
    handshake: Handshake,
}

impl Attempt {
    /// Goes as far as it can, since the poller tells of each change only once. Returns whether the peer has accepted
    /// it.
    fn advance(&mut self, own: Identity) -> io::Result<bool> {
        if self.awaiting == Awaiting::Connection && self.handshake.socket.is_connected()? {
            self.handshake.send_nonce()?;
            self.awaiting = Awaiting::Nonce;
        }
        if self.awaiting == Awaiting::Nonce && self.handshake.receive(Control::Probe)?.is_some() {
            self.awaiting = Awaiting::Reply;
            self.handshake.send(Control::Request, own.0)?;
        } else if self.awaiting == Awaiting::Reply {
            return Ok(self.handshake.receive(Control::Reply)?.is_some());
        }
        Ok(false)
    }
}

#[derive(Debug)]
pub struct Connector {
    peer: Peer,
    secret: Secret,
    silence: Duration,
    /// With the attempts that each has left.
    untried: VecDeque<(SocketAddr, u8)>,
    attempts: Vec<Attempt>,
    /// What has become of each endpoint that is ruled out.
    failures: Vec<String>,
}

impl Connector {
    pub fn new(peer: Peer, secret: Secret, silence: Duration, endpoints: &[SocketAddr]) -> Self {
        let untried = endpoints.iter().map(|&endpoint| (endpoint, ATTEMPTS)).collect();
        Self { peer, secret, silence, untried, attempts: Vec::new(), failures: Vec::new() }
    }

    /// Has `endpoint` tried next.
    pub fn prefer(&mut self, endpoint: SocketAddr) {
        self.untried.push_front((endpoint, ATTEMPTS));
    }

    /// Whether the peer may have taken one of these attempts already.
    pub fn has_sent_request(&self) -> bool {
        self.attempts.iter().any(|attempt| attempt.awaiting == Awaiting::Reply)
    }

    /// Goes as far as it can. Returns the socket, once its handshake is over.
    pub fn advance(&mut self, own: Identity, poller: &mut Poller) -> Result<Option<Socket>> {
        let mut index = 0;
        while index < self.attempts.len() || self.start_attempt(poller) {
            match self.attempts[index].advance(own) {
                Ok(true) => return Ok(Some(self.attempts.swap_remove(index).handshake.socket)),
                Ok(false) if self.attempts[index].awaiting == Awaiting::Reply => {
                    // This one leads to the peer, which must get only one request.
                    self.attempts = vec![self.attempts.swap_remove(index)];
                    self.untried.clear();
                    return Ok(None);
                }
                Ok(false) => index += 1,
                Err(cause) => {
                    let attempt = self.attempts.remove(index);
                    self.retry_or_rule_out(&attempt, &cause);
                }
            }
        }
        if self.attempts.is_empty() {
            let (peer, tried) = (self.peer, self.failures.join("; "));
            let cause = "it has gone, or COREWIRE_INTERFACES is wrong";
            return Err(error!(Unreachable, "cannot connect to {peer}: {cause} (tried {tried})"));
        }
        Ok(None)
    }

    /// Tries the next endpoint, if its turn has come. Returns whether it did.
    fn start_attempt(&mut self, poller: &mut Poller) -> bool {
        while let Some(&(endpoint, attempts)) = self.untried.front() {
            if let Some(wait) =
                self.attempts.last().and_then(|last| STAGGER.checked_sub(last.began.elapsed()))
            {
                poller.wake_within(wait);
                break;
            }
            self.untried.pop_front();
            let dialled = Socket::dial(endpoint).and_then(|socket| {
                keepalive::begin_handshake(&socket, self.silence)?;
                poller.add(&socket, Token::Connection(self.peer), CHANGES).map(|()| socket)
            });
            match dialled.map(|socket| Handshake::new(socket, self.secret)) {
                Ok(handshake) => {
                    let (attempts_left, began, awaiting) =
                        (attempts - 1, Instant::now(), Awaiting::Connection);
                    self.attempts.push(Attempt { endpoint, attempts_left, began, awaiting, handshake });
                    return true;
                }
                Err(cause) => self.rule_out(endpoint, &explain(&cause)),
            }
        }
        false
    }

    /// Decides whether an attempt that failed is worth another.
    fn retry_or_rule_out(&mut self, attempt: &Attempt, cause: &io::Error) {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if !matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
            self.rule_out(attempt.endpoint, &explain(cause));
        } else if attempt.awaiting == Awaiting::Reply || attempt.began.elapsed() >= self.silence {
            // The peer prefers a connection of its own, or this side has kept it waiting. Neither counts against it.
            self.untried.push_front((attempt.endpoint, ATTEMPTS));
        } else if attempt.attempts_left > 0 {
            self.untried.push_back((attempt.endpoint, attempt.attempts_left));
        } else {
            self.rule_out(
                attempt.endpoint,
                "it keeps hanging up, as a peer with no descriptor left does: raise ulimit -n there",
            );
        }
    }

    fn rule_out(&mut self, endpoint: SocketAddr, reason: &str) {
        log::debug!("tcp: {} is not at {endpoint}: {reason}", self.peer);
        self.failures.push(format!("{endpoint}: {reason}"));
    }
}
