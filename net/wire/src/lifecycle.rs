//! The life cycle of one connection: the handshake, the close protocol, and failure.
//!
//! ```text
//! Idle --> Connecting --> Open --> Closing
//!   `----------`-----------`---------`--> Draining --> Closed
//! ```
//!
//! Each step notes which [`Control`] messages the peer is owed, and the transport sends them as its wire has room.
//! An owed message is only a flag, so it cannot be refused for want of memory.

use std::mem;

use corewire_btl::{Error, Event, Identity, Peer, Result, error};
use zerocopy::TryFromBytes;

use crate::{EventQueue, Secret};

/// A message about the connection itself. Those that are owed leave in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Control {
    /// Asks for a connection.
    Request,
    /// Grants one. Requests that cross are both granted.
    Reply,
    /// Tests whether the other end is there.
    Probe,
    /// The sender is closing, and all its data came before this.
    Close,
    /// The close has arrived, with all that data.
    CloseAck,
    /// The sender has given up on the connection.
    Reset,
}

impl Control {
    const ALL: [Self; 6] =
        [Self::Request, Self::Reply, Self::Probe, Self::Close, Self::CloseAck, Self::Reset];

    const fn bit(self) -> u8 {
        1 << self as u8
    }
}

/// How far a connection has come.
#[derive(Debug)]
pub enum State {
    /// Nothing has been sent or received.
    Idle,
    /// The handshake is under way.
    Connecting,
    /// It carries data.
    Open,
    /// This side is closing.
    Closing,
    /// It is ending for this reason, but what the peer sent may still arrive, and may show that the peer had closed.
    Draining(Error),
    /// It is over, for this reason.
    Closed(Error),
}

/// The part of a connection that is the same on every wire.
#[derive(Debug)]
pub struct Lifecycle {
    /// The other end's number.
    pub peer: Peer,
    /// The other end.
    pub identity: Identity,
    state: State,
    secret: Option<Secret>,
    /// Sets of [`Control`] messages.
    owed: u8,
    sent: u8,
    received: u8,
    /// The context knows of the peer.
    is_announced: bool,
    is_aborted: bool,
}

impl Lifecycle {
    /// An idle connection.
    pub fn new(peer: Peer, identity: Identity) -> Self {
        let (secret, owed, sent, received, is_announced, is_aborted) = Default::default();
        Self { peer, identity, state: State::Idle, secret, owed, sent, received, is_announced, is_aborted }
    }

    /// How far it has come.
    #[inline(always)]
    pub fn state(&self) -> &State {
        &self.state
    }

    /// Whether it is [`State::Open`].
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Open)
    }

    /// Whether it is neither draining nor closed.
    #[inline(always)]
    pub fn is_alive(&self) -> bool {
        !matches!(self.state, State::Draining(_) | State::Closed(_))
    }

    /// Whether it is [`State::Closed`].
    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        matches!(self.state, State::Closed(_))
    }

    /// Whether nothing more of the peer's is to be delivered.
    #[inline(always)]
    pub fn is_aborted(&self) -> bool {
        self.is_aborted
    }

    /// Fails, with the reason, if it is closed.
    #[inline(always)]
    pub fn check(&self) -> Result<()> {
        if let State::Closed(reason) = &self.state { Err(reason.clone()) } else { Ok(()) }
    }

    /// Fails if it will never take another message.
    #[inline(always)]
    pub fn check_send(&self) -> Result<()> {
        match self.state {
            State::Closing => Err(error!(Cancelled, "this context is closing")),
            _ => self.check(),
        }
    }

    /// The peer's secret, if the context has given its address.
    pub fn secret(&self) -> Option<Secret> {
        self.secret
    }

    /// Takes the secret from the address that the context has given.
    pub fn learn_secret(&mut self, secret: Secret) {
        (self.secret, self.is_announced) = (Some(secret), true);
    }

    /// Tells the context that the peer has connected, unless it knows of the peer.
    pub fn announce<K>(&mut self, events: &mut EventQueue<K>) {
        if !mem::replace(&mut self.is_announced, true) {
            events.push(Event::Connected(self.peer));
        }
    }

    /// Starts the handshake, unless either side has. Returns whether it did.
    pub fn connect(&mut self) -> bool {
        let is_idle = matches!(self.state, State::Idle);
        if is_idle {
            self.state = State::Connecting;
            self.owe(Control::Request);
        }
        is_idle
    }

    /// Ends the handshake, now that both ends are known to be ready. Returns whether it was under way.
    pub fn establish(&mut self) -> bool {
        self.cancel(Control::Request);
        let is_new = matches!(self.state, State::Idle | State::Connecting);
        if is_new {
            self.state = State::Open;
        }
        is_new
    }

    /// Starts an orderly close. The transport sends the close message behind all data.
    pub fn close(&mut self) {
        if matches!(self.state, State::Connecting | State::Open) {
            self.state = State::Closing;
            self.owe(Control::Close);
        }
    }

    /// Takes in a message. A close is passed on only when the data before it has arrived.
    pub fn receive(&mut self, control: Control) {
        let peer = self.peer;
        self.received |= control.bit();
        match (control, &self.state) {
            (Control::CloseAck | Control::Reset, State::Closed(_)) => {}
            (_, State::Closed(_)) => self.repeat(),
            (Control::Request, State::Idle) => {
                (self.state, self.owed) = (State::Connecting, Control::Reply.bit())
            }
            (Control::Request, _) if self.is_alive() => self.owe(Control::Reply),
            // It explains any failure that came of the peer's going.
            (Control::Close, _) if !self.is_aborted => {
                self.state = State::Draining(error!(PeerClosed, "{peer} has closed its context"));
            }
            (Control::Reset, _) => _ = self.drain(error!(PeerDied, "{peer} has given up on this context")),
            _ => {}
        }
    }

    /// Owes again what the peer may be waiting for, on a wire that loses messages.
    pub fn repeat(&mut self) {
        self.owe(match self.state {
            State::Connecting if self.has_received(Control::Request) => Control::Reply,
            State::Connecting => Control::Request,
            State::Closing => Control::Close,
            State::Closed(_) if self.has_received(Control::Close) => Control::CloseAck,
            // The peer has all that was sent, so for it this is still a close.
            State::Closed(_) if self.has_sent(Control::Close) => Control::Close,
            State::Closed(_) => Control::Reset,
            State::Idle | State::Open | State::Draining(_) => return,
        });
    }

    /// Starts to end it. The first `reason` stands. Returns whether this is the first.
    pub fn drain(&mut self, reason: Error) -> bool {
        let is_alive = self.is_alive();
        if is_alive {
            self.state = State::Draining(reason);
        }
        is_alive
    }

    /// Starts to end it because the context has given up on the peer, which no close of the peer's excuses.
    pub fn abort(&mut self, reason: Error) {
        self.is_aborted = true;
        if !self.is_closed() {
            self.state = State::Draining(reason);
        }
    }

    /// Ends one that is draining, and returns the reason to report. The peer is owed a last message.
    pub fn finish(&mut self) -> Option<Error> {
        let State::Draining(reason) = &self.state else { return None };
        let reason = reason.clone();
        // A request that was granted still gets its reply.
        (self.state, self.owed) = (State::Closed(reason.clone()), self.owed & Control::Reply.bit());
        self.repeat();
        Some(reason)
    }

    /// What is owed, in the order to send it.
    #[inline]
    pub fn owed(&self) -> impl Iterator<Item = Control> + use<> {
        let owed = self.owed;
        Control::ALL.into_iter().filter(move |control| owed & control.bit() != 0)
    }

    /// Whether anything is owed.
    #[inline(always)]
    pub fn owes_any(&self) -> bool {
        self.owed != 0
    }

    /// Whether `control` is owed.
    pub fn owes(&self, control: Control) -> bool {
        self.owed & control.bit() != 0
    }

    /// Notes that `control` is to be sent.
    pub fn owe(&mut self, control: Control) {
        self.owed |= control.bit();
    }

    /// Notes that `control` need not be sent.
    #[inline]
    pub fn cancel(&mut self, control: Control) {
        self.owed &= !control.bit();
    }

    /// Notes that nothing can be sent.
    pub fn cancel_all(&mut self) {
        self.owed = 0;
    }

    /// Notes that `control` has gone to the wire.
    pub fn mark_sent(&mut self, control: Control) {
        self.cancel(control);
        self.sent |= control.bit();
    }

    /// Whether `control` has ever been sent.
    pub fn has_sent(&self, control: Control) -> bool {
        self.sent & control.bit() != 0
    }

    /// Whether `control` has ever been received.
    pub fn has_received(&self, control: Control) -> bool {
        self.received & control.bit() != 0
    }
}

#[cfg(test)]
mod tests {
    use corewire_btl::ErrorKind;

    use super::{Control::*, *};

    fn pair() -> [Lifecycle; 2] {
        [0, 1].map(|number| Lifecycle::new(Peer(number), Identity([0; 16])))
    }

    /// Sends what `from` owes, and returns it. It is lost unless there is a receiver.
    fn send(from: &mut Lifecycle, mut to: Option<&mut Lifecycle>) -> Vec<Control> {
        let owed: Vec<_> = from.owed().collect();
        for &control in &owed {
            from.mark_sent(control);
            to.iter_mut().for_each(|to| to.receive(control));
        }
        owed
    }

    #[test]
    fn each_side_repeats_its_own_half_of_the_handshake_until_that_is_over() {
        let [mut caller, mut called] = pair();
        assert!(caller.connect() && !caller.connect());
        assert_eq!(send(&mut caller, None), [Request]);
        caller.repeat();
        assert_eq!([send(&mut caller, Some(&mut called)), send(&mut called, None)], [[Request], [Reply]]);
        called.repeat();
        assert_eq!(send(&mut called, Some(&mut caller)), [Reply]);
        assert!(!called.connect() && caller.establish() && !caller.establish());
        caller.repeat();
        assert!(!caller.owes_any());
    }

    #[test]
    fn a_close_excuses_a_failure_but_not_an_abort_and_is_acknowledged_each_time() {
        let [mut failed, mut aborted] = pair();
        assert!(failed.drain(error!(PeerDied, "")) && !failed.drain(error!(System, "")));
        aborted.abort(error!(Protocol, ""));
        for (mut side, kind) in [(failed, ErrorKind::PeerClosed), (aborted, ErrorKind::Protocol)] {
            side.receive(Close);
            assert_eq!(side.finish().map(|reason| reason.kind()), Some(kind));
            assert!(side.finish().is_none() && side.check().is_err());
            assert_eq!(send(&mut side, None), [CloseAck]);
            side.receive(Close);
            assert_eq!(send(&mut side, None), [CloseAck]);
        }
    }

    #[test]
    fn a_failure_resets_the_peer_unless_this_side_has_closed_and_the_resets_come_to_an_end() {
        let [mut one, mut other] = pair();
        one.drain(error!(System, ""));
        one.finish();
        assert_eq!(send(&mut one, Some(&mut other)), [Reset]);
        assert_eq!(other.finish().map(|reason| reason.kind()), Some(ErrorKind::PeerDied));
        send(&mut other, Some(&mut one));
        assert!(!one.owes_any());

        let [mut closer, _] = pair();
        closer.establish();
        closer.close();
        assert!(closer.check_send().is_err() && send(&mut closer, None) == [Close]);
        closer.drain(error!(System, ""));
        closer.finish();
        assert_eq!(send(&mut closer, None), [Close]);
    }
}
