//! A network that does everything as late as its contract allows, over [`Sockets`].
//!
//! A message is only taken, and is written in the next pass. Every other request finds no room, and the rest run
//! in the next pass. Its NIC has a compare-and-swap and no other atomic, and reaches only this process's memory.

use std::{
    collections::VecDeque,
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use corewire::{
    AtomicOp, Options,
    btl::{
        Access, Atomic, Attributes, Btl, Error, Event, Exposure, Identity, Outgoing, Peer, Posted,
        Registration, Request, Result, Sent, Sleep,
    },
};
use corewire_conformance::Rank;

use crate::sockets::Sockets;

pub const EAGER_MAX: usize = 64;
pub const MAX_POST: usize = 100;
/// How many passes it lingers for.
const LINGER: u32 = 3;

/// What a test tells it, and learns from it.
#[derive(Default)]
pub struct Panel {
    /// Only an urgent message is acknowledged, with those before it, as by a receiver that has stopped polling.
    pub stingy: AtomicBool,
    /// It ends no sleep.
    pub deaf: AtomicBool,
    /// How many requests it has started.
    pub requests: AtomicU64,
    /// How many of them were counted puts.
    pub counted: AtomicU64,
}

struct Held {
    peer: Peer,
    tag: u16,
    header: Vec<u8>,
    payload: Vec<u8>,
    urgent: bool,
}

pub struct Laggard {
    sockets: Sockets,
    panel: Arc<Panel>,
    held: VecDeque<Held>,
    /// The peer of each message that was written, but has yet to depart.
    unacknowledged: Vec<Peer>,
    requests: Vec<Request>,
    had_room: bool,
    events: VecDeque<Event>,
    in_pass: bool,
    /// How many passes there have been since it was first asked to linger.
    lingered: Option<u32>,
}

// SAFETY: the bytes that its requests point to belong to no thread.
unsafe impl Send for Laggard {}

impl Laggard {
    /// The options of a context that has this transport beside the built-in `transports`.
    pub fn beside(transports: &str, rank: &Rank, panel: &Arc<Panel>) -> Result<Options> {
        let (folder, panel) = (rank.directory().to_owned(), panel.clone());
        Ok(Options::new()?.set("TRANSPORTS", transports)?.transport(move |setup| {
            Ok(Self {
                sockets: Sockets::open(setup, folder)?,
                panel,
                held: VecDeque::new(),
                unacknowledged: Vec::new(),
                requests: Vec::new(),
                had_room: false,
                events: VecDeque::new(),
                in_pass: false,
                lingered: None,
            })
        }))
    }

    fn begin_pass(&mut self) {
        self.lingered = self.lingered.map(|passes| passes + 1);
        while let Some(Held { peer, tag, header, payload, urgent }) = self.held.front() {
            if matches!(self.sockets.send(*peer, Outgoing::new(*tag, header, payload)), Ok(Sent::Full)) {
                break;
            }
            self.unacknowledged.push(*peer);
            let departed = self.unacknowledged.extract_if(.., |other| *urgent && other == peer);
            self.events.extend(departed.map(|peer| Event::Departed(peer, 1)));
            self.held.pop_front();
        }
        if !self.panel.stingy.load(Relaxed) {
            self.events.extend(self.unacknowledged.drain(..).map(|peer| Event::Departed(peer, 1)));
        }
        for Request { token, registration: [base, ..], offset, access, .. } in self.requests.drain(..) {
            let target = NonNull::new(ptr::with_exposed_provenance_mut((base + offset) as usize));
            // SAFETY: the context has checked the request against a key, and tests keep their regions.
            let old = unsafe { access.apply(target.expect("a region has an address")) };
            self.events.push_back(Event::Completed(token, old));
        }
    }
}

// SAFETY: messages are those of `Sockets`. A request's bytes are touched only just before its event is queued.
unsafe impl Btl for Laggard {
    fn attributes(&self) -> Attributes {
        let mut attributes = self.sockets.attributes();
        (attributes.name, attributes.eager_max, attributes.max_post) =
            ("laggard", EAGER_MAX as isize, MAX_POST);
        attributes
    }

    fn address(&self) -> Vec<u8> {
        self.sockets.address()
    }

    fn reaches(&mut self, identity: Identity, address: &[u8]) -> Result<()> {
        self.sockets.reaches(identity, address)
    }

    fn connect(&mut self, peer: Peer, identity: Identity, address: &[u8]) -> Result<()> {
        self.sockets.connect(peer, identity, address)
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.sockets.disconnect(peer, reason);
    }

    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        assert!(self.lingered.is_none(), "a message was sent after linger");
        let Outgoing { tag, header, payload, urgent, .. } = message;
        self.held.push_back(Held { peer, tag, header: header.to_vec(), payload: payload.to_vec(), urgent });
        Ok(Sent::Taken)
    }

    fn poll(&mut self) -> Option<Event> {
        if !self.in_pass {
            self.begin_pass();
        }
        let event = self.events.pop_front().or_else(|| self.sockets.poll());
        self.in_pass = event.is_some();
        event
    }

    fn arm(&mut self, sleep: &mut Sleep) {
        if !self.panel.deaf.load(Relaxed) {
            sleep.wake_after(Duration::from_millis(1));
        }
    }

    unsafe fn register(&mut self, exposure: &Exposure) -> Result<Option<Registration>> {
        Ok(Some([exposure.bytes.as_ptr().expose_provenance() as u64, std::process::id().into(), 0, 0]))
    }

    fn offers_atomics(&self, _: &Registration) -> bool {
        true
    }

    fn is_native(&mut self, _: Peer, registration: &Registration, atomic: Option<&Atomic>) -> bool {
        registration[1] == u64::from(std::process::id())
            && atomic.is_none_or(|atomic| atomic.op == AtomicOp::CompareSwap)
    }

    unsafe fn post(&mut self, peer: Peer, request: &Request) -> Result<Posted> {
        assert!(self.lingered.is_none(), "a request was posted after linger");
        assert!(request.access.size() <= MAX_POST, "the context has ignored max_post");
        let atomic = if let Access::Atomic(atomic) = &request.access { Some(atomic) } else { None };
        if !self.is_native(peer, &request.registration, atomic) {
            return Ok(Posted::Declined);
        }
        self.had_room = !self.had_room;
        if !self.had_room {
            return Ok(Posted::Full);
        }
        self.panel.requests.fetch_add(1, Relaxed);
        self.panel.counted.fetch_add(request.counted.into(), Relaxed);
        self.requests.push(*request);
        Ok(Posted::Started)
    }

    fn linger(&mut self) -> Option<Peer> {
        (*self.lingered.get_or_insert(0) < LINGER).then_some(Peer(0))
    }

    fn close(&mut self) {
        self.requests.clear();
        self.sockets.close();
    }
}
