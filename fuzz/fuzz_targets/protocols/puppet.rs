//! A transport whose peers do whatever the target tells them to. It keeps the contract of [`Btl`] itself.

use std::{
    collections::VecDeque,
    hint::black_box,
    ptr::NonNull,
    sync::{Arc, Mutex, MutexGuard},
};

use corewire::btl::{
    Access, Atomic, Attributes, Btl, Envelope, Error, Event, Exposure, Identity, Incoming, Outgoing, Peer,
    Posted, Registration, Request, Result, Sent, SingleCopy, error,
};
use corewire_fuzz::{GUARD, aligned};

use crate::speech;

pub const NAME: &str = "puppet";

enum Cue {
    Message(Peer, Envelope, Box<[u64]>),
    Event(Event),
}

pub struct Stage {
    pub attributes: Attributes,
    pub single_copy: SingleCopy,
    /// Whether it registers memory and runs requests.
    pub has_nic: bool,
    /// What a send is answered.
    pub answer: Sent,
    /// The context is blocked in a call, so the peers die once they have no more to say.
    pub is_awaited: bool,
    /// The tag and header of each message of the context's own that has had no reply.
    pub heard: VecDeque<(Peer, u16, Vec<u8>)>,
    peers: Vec<Peer>,
    failed: Vec<Peer>,
    cues: VecDeque<Cue>,
    /// The peer of each message that has yet to depart.
    taken: VecDeque<Peer>,
    requests: VecDeque<Request>,
}

// SAFETY: the target has one thread.
unsafe impl Send for Stage {}

impl Stage {
    pub fn new(attributes: Attributes, single_copy: SingleCopy, has_nic: bool) -> Self {
        let (heard, peers, failed, cues, taken, requests) = Default::default();
        Self {
            attributes,
            single_copy,
            has_nic,
            answer: Sent::Done,
            is_awaited: false,
            heard,
            peers,
            failed,
            cues,
            taken,
            requests,
        }
    }

    pub fn lives(&self, peer: Peer) -> bool {
        !self.failed.contains(&peer)
    }

    pub fn say(&mut self, peer: Peer, message: Outgoing<'_>) {
        if self.lives(peer) {
            let words = aligned(&[message.header, message.payload].concat());
            self.cues.push_back(Cue::Message(peer, message.envelope(), words));
        }
    }

    /// Lets all that was taken depart, and tells every peer's sender that there is room.
    pub fn make_room(&mut self) {
        let departures = self.taken.drain(..).map(|peer| (peer, Event::Departed(peer, 1)));
        let events = departures.chain(self.peers.iter().map(|&peer| (peer, Event::Room(peer))));
        self.cues.extend(
            events.filter(|(peer, _)| !self.failed.contains(peer)).map(|(_, event)| Cue::Event(event)),
        );
    }

    /// Ends the oldest request, with the old value of an atomic or with a fault.
    pub fn end_request(&mut self, old: Option<u64>) {
        let Some(Request { token, access, .. }) = self.requests.pop_front() else { return };
        match access {
            // SAFETY: the local bytes are valid until the request ends.
            Access::Get(local) => unsafe { scribble(local.as_ptr()) },
            // SAFETY: as above.
            Access::Put(local) => inspect(unsafe { local.as_ref() }),
            Access::Atomic(_) => {}
        }
        self.cues.push_back(Cue::Event(match old {
            Some(old) => Event::Completed(token, old),
            None => Event::Faulted(token, error!(Protocol, "the NIC has refused it")),
        }));
    }

    pub fn fail(&mut self, peer: Peer, reason: Error) {
        if !self.failed.contains(&peer) {
            self.failed.push(peer);
            self.heard.retain(|&(other, ..)| other != peer);
            self.cues.push_back(Cue::Event(Event::Failed(peer, reason)));
        }
    }
}

/// Reads bytes that are about to leave the process. No buffer holds a run of guards.
fn inspect(bytes: &[u8]) {
    let ends = [bytes.first_chunk(), bytes.last_chunk()];
    assert!(!ends.contains(&Some(&[GUARD; 32])), "bytes from outside a buffer are sent");
    black_box(bytes.to_vec());
}

unsafe fn scribble(bytes: *mut [u8]) {
    // SAFETY: the caller's promise that they are writable.
    unsafe { bytes.cast::<u8>().write_bytes(1, bytes.len()) }
}

#[derive(Clone)]
pub struct Puppet {
    stage: Arc<Mutex<Stage>>,
    /// Each message has an allocation of its own, so that a use after the next poll is seen.
    lent: Box<[u64]>,
}

impl Puppet {
    pub fn new(stage: Stage) -> Self {
        Self { stage: Arc::new(Mutex::new(stage)), lent: Box::default() }
    }

    pub fn stage(&self) -> MutexGuard<'_, Stage> {
        self.stage.lock().unwrap()
    }
}

// SAFETY: a message is lent until the next poll, and local bytes are touched only while their request is open.
unsafe impl Btl for Puppet {
    fn attributes(&self) -> Attributes {
        self.stage().attributes
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn reaches(&mut self, _: Identity, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn connect(&mut self, peer: Peer, _: Identity, _: &[u8]) -> Result<()> {
        self.stage().peers.push(peer);
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        self.stage().fail(peer, reason);
    }

    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let mut stage = self.stage();
        assert!(message.size() <= stage.attributes.max_message);
        inspect(message.payload);
        let answer = match stage.answer {
            _ if stage.failed.contains(&peer) => return Err(error!(PeerDied, "{peer} has failed")),
            Sent::Scarce if message.size() > stage.attributes.sure_message => Sent::Scarce,
            Sent::Full => Sent::Full,
            answer if answer == Sent::Taken || stage.taken.contains(&peer) => Sent::Taken,
            _ => Sent::Done,
        };
        stage.taken.extend((answer == Sent::Taken).then_some(peer));
        if answer.is_accepted() && speech::wants_reply(message.tag) {
            stage.heard.push_back((peer, message.tag, message.header.to_vec()));
        }
        Ok(answer)
    }

    fn poll(&mut self) -> Option<Event> {
        let mut stage = self.stage.lock().unwrap();
        if stage.is_awaited && stage.cues.is_empty() {
            stage.end_request(None);
            stage
                .peers
                .clone()
                .into_iter()
                .for_each(|peer| stage.fail(peer, error!(PeerDied, "{peer} has died")));
        }
        self.lent = Box::default();
        Some(match stage.cues.pop_front()? {
            Cue::Message(peer, envelope, words) => {
                self.lent = words;
                Event::Message(Incoming { peer, envelope, data: NonNull::from(&*self.lent).cast() })
            }
            Cue::Event(event) => event,
        })
    }

    fn single_copy(&mut self, _: Peer) -> SingleCopy {
        self.stage().single_copy
    }

    unsafe fn read(&mut self, _: Peer, local: *mut [u8], remote: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { scribble(local) };
        copy_at(remote)
    }

    unsafe fn write(&mut self, _: Peer, local: *const [u8], remote: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        inspect(unsafe { &*local });
        copy_at(remote)
    }

    unsafe fn register(&mut self, _: &Exposure) -> Result<Option<Registration>> {
        Ok(self.stage().has_nic.then_some([1; 4]))
    }

    fn is_native(&mut self, _: Peer, _: &Registration, _: Option<&Atomic>) -> bool {
        self.stage().has_nic
    }

    unsafe fn post(&mut self, _: Peer, request: &Request) -> Result<Posted> {
        let mut stage = self.stage();
        Ok(match stage.answer {
            _ if !stage.has_nic => Posted::Declined,
            Sent::Full if !stage.is_awaited => Posted::Full,
            _ => {
                stage.requests.push_back(*request);
                Posted::Started
            }
        })
    }
}

/// A peer's memory is at even addresses, so that the input chooses whether a copy works.
fn copy_at(remote: u64) -> Result<()> {
    remote.is_multiple_of(2).then_some(()).ok_or_else(|| error!(Invalid, "the peer has no memory there"))
}
