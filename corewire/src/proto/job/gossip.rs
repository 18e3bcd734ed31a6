//! How a rank learns of the end of one that it has never talked to.
//!
//! Whoever sees an end tells its [neighbours], and they tell theirs. A close that a transport has seen is certain. Any other
//! word may come of a broken link, so its hearer tries to connect, and believes it only if that fails.
//!
//! Neighbours end too, so each rank also stays connected to the next one that lives. That keeps the survivors in a ring,
//! in which each is watched. A rank that it finds gone, with no word of how, is taken to have died if any other has.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use corewire_btl::{Error, ErrorKind, Peer, Result, error};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::{Endings, neighbours};
use crate::{
    endpoint::{Endpoints, Stage, wire::Record},
    limits,
};

/// How long word of other ends has to come, before the ring is mended. Most jobs have ended by then.
const GRACE: Duration = Duration::from_millis(500);

const CLOSED: u32 = 0;
const PERHAPS_CLOSED: u32 = 1;
const DIED: u32 = 2;
const ABORTED: u32 = 3;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Ending {
    rank: u32,
    how: u32,
    /// That of an abort.
    code: i32,
}

#[derive(Default)]
pub struct Gossip {
    /// Some pair of ranks is unconnected, so word has to be passed on.
    is_on: bool,
    /// In the order that they were learned.
    endings: Vec<Ending>,
    listed: BTreeSet<Peer>,
    /// The ranks to tell, and how many of those each has been told. `None` is owed a message even if there are none.
    audience: BTreeMap<Peer, Option<usize>>,
    /// When to connect to the next rank that lives.
    repair: Option<Instant>,
    /// The last rank that was tried for that.
    candidate: Option<Peer>,
}

impl Gossip {
    pub fn begin(&mut self, endpoints: &mut Endpoints) {
        if !std::mem::replace(&mut self.is_on, true) {
            self.audience.extend(neighbours(endpoints.own.0, endpoints.job_size).map(|peer| (peer, Some(0))));
            for peer in (0..endpoints.job_size).map(Peer) {
                if endpoints.is_idle(peer) {
                    endpoints.presume(peer, ErrorKind::PeerDied);
                }
            }
            endpoints.activate(endpoints.own);
        }
    }

    pub fn hear(&mut self, endpoints: &mut Endpoints, sender: Peer, payload: &[u8]) -> Result<()> {
        let endings = payload.chunks(size_of::<Ending>()).map(|bytes| Ending::read_from_bytes(bytes).ok());
        let is_sound = |ending: &Ending| endpoints.is_rank(Peer(ending.rank)) && ending.how <= ABORTED;
        let endings = endings.map(|ending| ending.filter(is_sound)).collect::<Option<Vec<_>>>();
        let endings = endings.filter(|_| endpoints.is_rank(sender));
        let endings = endings.ok_or_else(|| error!(Protocol, "its word of other ranks is malformed"))?;
        self.begin(endpoints);
        self.audience.entry(sender).or_insert(Some(0));
        for ending @ Ending { rank, how, code } in endings {
            let peer = Peer(rank);
            if peer == endpoints.own || !self.listed.insert(peer) {
                continue;
            }
            self.endings.push(ending);
            let kind = match how {
                CLOSED | PERHAPS_CLOSED => ErrorKind::PeerClosed,
                DIED => ErrorKind::PeerDied,
                _ => ErrorKind::Aborted(code),
            };
            endpoints.presume(peer, kind);
            // A transport that has a connection reports its end by itself, behind the last message.
            match endpoints.is_idle(peer) {
                true if how == CLOSED => {
                    endpoints.write_off(peer, error!(PeerClosed, "{peer} has closed its context"))
                }
                true => _ = self.audience.insert(peer, None),
                false => {}
            }
        }
        endpoints.activate(endpoints.own);
        Ok(())
    }

    pub fn note_end(&mut self, endpoints: &mut Endpoints, peer: Peer, reason: &Error) {
        if !endpoints.is_rank(peer) || endpoints.stage != Stage::Open {
            return;
        }
        let (how, code) = match reason.kind() {
            ErrorKind::PeerClosed if endpoints[peer].has_closed => (CLOSED, 0),
            ErrorKind::PeerClosed => (PERHAPS_CLOSED, 0),
            ErrorKind::Aborted(code) => (ABORTED, code),
            _ => (DIED, 0),
        };
        // One that has only been disconnected is still there for the others.
        let is_disconnected = endpoints[peer].is_leaving() || reason.kind() == ErrorKind::Disconnected;
        if !is_disconnected && self.listed.insert(peer) {
            self.endings.push(Ending { rank: peer.0, how, code });
        }
        self.audience.remove(&peer);
        if self.is_on {
            endpoints.activate(endpoints.own);
        }
    }

    /// Mends the ring, and tells each rank what is new to it.
    pub fn pump(&mut self, endpoints: &mut Endpoints) {
        if !self.is_on || endpoints.check_running().is_err() {
            return;
        }
        self.mend_ring(endpoints);
        self.tell(endpoints);
    }

    /// Passes on what would otherwise end with this rank. It makes no connection for that.
    pub fn begin_close(&mut self, endpoints: &mut Endpoints) {
        self.audience.retain(|&peer, _| !endpoints.is_idle(peer));
        self.tell(endpoints);
    }

    fn tell(&mut self, endpoints: &mut Endpoints) {
        for (&peer, told) in self.audience.iter_mut().filter(|(_, told)| **told != Some(self.endings.len())) {
            let news = &self.endings[told.replace(self.endings.len()).unwrap_or(0)..];
            let parts =
                news.chunks(limits::SMALL / size_of::<Ending>()).chain(news.is_empty().then_some(news));
            parts.for_each(|part| _ = endpoints.send_control(peer, Endings {}.with(part.as_bytes()), None));
        }
    }

    fn mend_ring(&mut self, endpoints: &mut Endpoints) {
        let (Peer(rank), size) = (endpoints.own, endpoints.job_size);
        let next =
            (1..size).map(|step| Peer((rank + step) % size)).find(|&peer| !endpoints[peer].has_failed());
        let Some(next) = next.filter(|next| !self.audience.contains_key(next)) else {
            return self.repair = None;
        };
        let now = Instant::now();
        // The grace is given once for a whole run of ranks that have gone.
        if self.candidate.is_none_or(|last| endpoints[last].has_closed) || self.repair.is_some() {
            let due = *self.repair.get_or_insert(now + GRACE);
            if now < due {
                return endpoints.remind(endpoints.own, due);
            }
        }
        let is_death = |ending: &Ending| ending.how >= DIED && endpoints[Peer(ending.rank)].has_failed();
        let has_deaths = self.endings.iter().any(is_death);
        if !self.listed.contains(&next) {
            endpoints.presume(next, if has_deaths { ErrorKind::PeerDied } else { ErrorKind::PeerClosed });
        }
        (self.repair, self.candidate) = (None, Some(next));
        self.audience.insert(next, None);
    }
}
