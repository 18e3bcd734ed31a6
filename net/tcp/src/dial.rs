//! The search for a peer among the endpoints in its address.
//!
//! An endpoint may lead nowhere, or to something that never answers, and that looks just like a peer that is
//! computing. So none is given up for being slow: the next is tried beside it, and the first to prove itself wins.

use std::{
    collections::VecDeque,
    io,
    net::SocketAddr,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Identity, Peer, Result, error};
use corewire_wire::{Secret, random};

use crate::{
    handshake::{Kind, WELCOME},
    parley::{Breakdown, Parley},
    poller::{Interest, Poller, Token},
    silence::Silence,
    socket::{Socket, explain},
};

/// How long an endpoint has to itself.
const STAGGER: Duration = Duration::from_millis(250);
/// A listener that is crowded with strangers may hang up on a true peer, so each endpoint gets several calls.
const CALLS: u8 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Awaiting {
    Connection,
    Answer,
    Verdict,
}

#[derive(Debug)]
struct Call {
    endpoint: SocketAddr,
    calls_left: u8,
    began: Instant,
    awaiting: Awaiting,
    parley: Parley,
}

impl Call {
    /// Goes as far as it can, since the poller tells of each change only once. Returns whether the peer has welcomed it.
    fn advance(&mut self, own: Identity) -> Result<bool, Breakdown> {
        if self.awaiting == Awaiting::Connection && self.parley.socket.is_connected()? {
            self.parley.say(Kind::Knock, random().map_err(Breakdown::Note)?)?;
            self.awaiting = Awaiting::Answer;
        }
        if self.awaiting == Awaiting::Answer && self.parley.hear(Kind::Answer)?.is_some() {
            self.awaiting = Awaiting::Verdict;
            self.parley.say(Kind::Hello, own.0)?;
        } else if self.awaiting == Awaiting::Verdict {
            let Some(verdict) = self.parley.hear(Kind::Verdict)? else { return Ok(false) };
            // The compiler would compare even a verdict that has not come, and valgrind would report that.
            return match std::hint::black_box(verdict) {
                WELCOME => Ok(true),
                _ => Err(Breakdown::Note(error!(Unreachable, "it has given up on this context"))),
            };
        }
        Ok(false)
    }
}

#[derive(Debug)]
pub struct Dial {
    peer: Peer,
    secret: Secret,
    /// With the calls that each has left.
    untried: VecDeque<(SocketAddr, u8)>,
    calls: Vec<Call>,
    /// What has become of each endpoint that is ruled out.
    failures: Vec<String>,
}

impl Dial {
    pub fn new(peer: Peer, secret: Secret, endpoints: &[SocketAddr]) -> Self {
        let untried = endpoints.iter().map(|&endpoint| (endpoint, CALLS)).collect();
        Self { peer, secret, untried, calls: Vec::new(), failures: Vec::new() }
    }

    /// Whether the peer may have taken one of these calls already.
    pub fn has_said_hello(&self) -> bool {
        self.calls.iter().any(|call| call.awaiting == Awaiting::Verdict)
    }

    /// Goes as far as it can. Returns the connection, once it stands.
    pub fn advance(
        &mut self,
        own: Identity,
        silence: Silence,
        poller: &mut Poller,
    ) -> Result<Option<Socket>> {
        let mut index = 0;
        while index < self.calls.len() || self.place_call(silence, poller) {
            match self.calls[index].advance(own) {
                Ok(true) => return Ok(Some(self.calls.swap_remove(index).parley.socket)),
                Ok(false) if self.calls[index].awaiting == Awaiting::Verdict => {
                    // This one leads to the peer, which must get only one hello.
                    self.calls = vec![self.calls.swap_remove(index)];
                    self.untried.clear();
                    return Ok(None);
                }
                Ok(false) => index += 1,
                Err(breakdown) => {
                    let call = self.calls.remove(index);
                    self.judge(&call, breakdown, silence);
                }
            }
        }
        if self.calls.is_empty() { Err(self.failure()) } else { Ok(None) }
    }

    /// Calls the next endpoint, if its turn has come. Returns whether it did.
    fn place_call(&mut self, silence: Silence, poller: &mut Poller) -> bool {
        while let Some(&(endpoint, calls)) = self.untried.front() {
            if let Some(wait) = self.calls.last().and_then(|last| STAGGER.checked_sub(last.began.elapsed())) {
                poller.wake_within(wait);
                break;
            }
            self.untried.pop_front();
            let dialled = Socket::dial(endpoint).and_then(|socket| {
                silence.begin_handshake(&socket)?;
                poller.add(&socket, Token::Link(self.peer), Interest::Changes).map(|()| socket)
            });
            match dialled.map(|socket| Parley::new(socket, self.secret)) {
                Ok(parley) => {
                    let (began, awaiting) = (Instant::now(), Awaiting::Connection);
                    self.calls.push(Call { endpoint, calls_left: calls - 1, began, awaiting, parley });
                    return true;
                }
                Err(cause) => self.rule_out(endpoint, &explain(&cause)),
            }
        }
        false
    }

    /// Decides whether a call that broke down is worth another.
    fn judge(&mut self, call: &Call, breakdown: Breakdown, silence: Silence) {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match breakdown {
            Breakdown::Socket(cause)
                if matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) =>
            {
                // The peer prefers a call of its own, or this side has kept it waiting: neither counts against it.
                if call.awaiting == Awaiting::Verdict || call.began.elapsed() >= silence.0 {
                    self.untried.push_front((call.endpoint, CALLS));
                } else if call.calls_left > 0 {
                    self.untried.push_back((call.endpoint, call.calls_left));
                } else {
                    self.rule_out(
                        call.endpoint,
                        "it keeps hanging up, as a peer with no descriptor left does",
                    );
                }
            }
            Breakdown::Socket(cause) => self.rule_out(call.endpoint, &explain(&cause)),
            Breakdown::Note(error) => self.rule_out(call.endpoint, &error.to_string()),
        }
    }

    fn rule_out(&mut self, endpoint: SocketAddr, reason: &str) {
        log::debug!("tcp: {} is not at {endpoint}: {reason}", self.peer);
        self.failures.push(format!("{endpoint}: {reason}"));
    }

    fn failure(&self) -> Error {
        let (peer, tried) = (self.peer, self.failures.join("; "));
        error!(
            Unreachable,
            "cannot connect to {peer}: it has gone, or COREWIRE_INTERFACES is wrong (tried {tried})"
        )
    }
}
