//! Which peers may be in the middle of an access to a region, on a provider that cannot stop one. No I/O.
//!
//! A provider in software checks a key when an access begins, and goes on copying after the registration is closed.
//! It tells the owner nothing. So an origin asks for a grant before it starts, and returns it as soon as it has
//! nothing under way. A deregistration recalls the grants that are out, and ends when all are back. It therefore
//! waits for no idle peer, and a stale key is refused before it reaches the provider, which would hang up on it.
//!
//! A grant also has the region's bounds and rights, so that an altered key never reaches the provider either.
//!
//! These messages need no order. Each but a recall answers the one before it, and a recall is true whenever it arrives.

use std::collections::{HashMap, VecDeque};

use corewire_btl::{Access, Exposure, Peer};
use zerocopy::{
    Immutable, IntoBytes, KnownLayout, TryFromBytes, Unaligned,
    little_endian::{U32, U64},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(u8)]
pub enum GrantKind {
    Ask = 1,
    Grant,
    /// The region has gone.
    Refuse,
    /// The region is going, so its grant is to start nothing more.
    Recall,
    Return,
    /// Its number is no region's, but the TCP port from which its sender has connected.
    Port,
}

/// Names a region. A key that was altered could have one region's number and lead the provider to another, so a
/// grant is for both.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned,
)]
#[repr(C)]
pub struct Name {
    pub number: U32,
    /// The provider's.
    key: U64,
}

impl Name {
    pub const fn new(number: u32, key: u64) -> Self {
        Self { number: U32::new(number), key: U64::new(key) }
    }
}

/// What a region allows, in its owner's words.
#[derive(Clone, Copy, Debug, Default, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Permissions {
    /// What the provider calls its first byte.
    address: U64,
    len: U64,
    readable: bool,
    writable: bool,
    atomics: bool,
}

impl Permissions {
    pub fn new(address: u64, &Exposure { bytes, readable, writable, atomics, .. }: &Exposure) -> Self {
        Self { address: address.into(), len: (bytes.len() as u64).into(), readable, writable, atomics }
    }

    fn allow(self, address: u64, access: &Access) -> bool {
        let (offset, size) = (address.wrapping_sub(self.address.get()), access.size() as u64);
        let has_right = match access {
            Access::Get(_) => self.readable,
            Access::Put(_) => self.writable,
            Access::Atomic(_) => self.atomics && address.is_multiple_of(size),
        };
        has_right && self.len.get().checked_sub(size).is_some_and(|last| offset <= last)
    }
}

/// The body of a packet.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct GrantMessage {
    pub kind: GrantKind,
    pub region: Name,
    /// Those of a grant.
    permissions: Permissions,
}

impl GrantMessage {
    fn new(kind: GrantKind, region: Name) -> Self {
        Self { kind, region, permissions: Permissions::default() }
    }
}

/// Whether a request may start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Verdict {
    Granted,
    #[default]
    Pending,
    Stale,
    /// It is outside the region, or lacks the right.
    Forbidden,
}

/// This side's use of one of a peer's regions.
#[derive(Debug, Default)]
struct Claim {
    verdict: Verdict,
    /// The answer has come, and was a grant.
    is_granted: Option<bool>,
    permissions: Permissions,
    requests: u32,
    /// A request has been put off since the last sweep, and will be tried again.
    is_wanted: bool,
}

#[derive(Debug, Default)]
pub struct Grants {
    claims: HashMap<(Peer, Name), Claim>,
    /// The claim of each request, by its token.
    requests: HashMap<u64, (Peer, Name)>,
    /// Who has a grant for each of this side's regions. A peer is there twice if its next ask has passed its return.
    given: HashMap<Name, Vec<Peer>>,
    /// What is to be sent.
    pub unsent: VecDeque<(Peer, GrantMessage)>,
}

impl Grants {
    pub fn send(&mut self, peer: Peer, kind: GrantKind, region: Name) {
        self.unsent.push_back((peer, GrantMessage::new(kind, region)));
    }

    /// Whether a request on the `region` of `peer` may start. It asks, unless that has been done.
    pub fn claim(&mut self, peer: Peer, region: Name) -> Verdict {
        let claim = self.claims.entry((peer, region)).or_insert_with(|| {
            self.unsent.push_back((peer, GrantMessage::new(GrantKind::Ask, region)));
            Claim::default()
        });
        claim.is_wanted = claim.verdict != Verdict::Stale;
        claim.verdict
    }

    /// Whether the grant that this side holds for the `region` of `peer` covers `access` at `address`.
    pub fn covers(&self, peer: Peer, region: Name, address: u64, access: &Access) -> bool {
        self.claims.get(&(peer, region)).is_some_and(|claim| claim.permissions.allow(address, access))
    }

    /// Notes that a request which was granted has started.
    pub fn start(&mut self, peer: Peer, region: Name, token: u64) {
        if let Some(claim) = self.claims.get_mut(&(peer, region)) {
            claim.requests += 1;
            self.requests.insert(token, (peer, region));
        }
    }

    /// Notes that the request which claimed the grant has started, ended or been refused.
    pub fn stop_waiting(&mut self, peer: Peer, region: Name) {
        if let Some(claim) = self.claims.get_mut(&(peer, region)) {
            claim.is_wanted = false;
        }
    }

    /// Notes that a request has ended, whether or not it needed a grant.
    #[inline]
    pub fn end(&mut self, token: u64) {
        if !self.requests.is_empty()
            && let Some(claim) = self.requests.remove(&token).and_then(|key| self.claims.get_mut(&key))
        {
            claim.requests -= 1;
        }
    }

    /// Returns the grants that nothing uses or waits for. It is called at the end of each pass, which is before the
    /// user hears that a request has ended, and so before it may stop calling.
    #[inline]
    pub fn sweep(&mut self) {
        if self.claims.is_empty() {
            return;
        }
        self.claims.retain(|&(peer, region), claim| {
            let Some(is_granted) = claim.is_granted else { return true };
            let stays = std::mem::take(&mut claim.is_wanted) || claim.requests > 0;
            if is_granted && !stays {
                self.unsent.push_back((peer, GrantMessage::new(GrantKind::Return, region)));
            }
            stays
        });
    }

    /// Acts on a peer's message. `own` has the permissions of this side's region of that name, unless it is going.
    pub fn receive(
        &mut self,
        peer: Peer,
        GrantMessage { kind, region, permissions }: GrantMessage,
        own: Option<Permissions>,
    ) {
        match (kind, self.claims.get_mut(&(peer, region))) {
            (GrantKind::Ask, _) if let Some(permissions) = own => {
                self.given.entry(region).or_default().push(peer);
                self.unsent.push_back((peer, GrantMessage { kind: GrantKind::Grant, region, permissions }));
            }
            (GrantKind::Ask, _) => self.send(peer, GrantKind::Refuse, region),
            (GrantKind::Return, _) => {
                if let Some(holders) = self.given.get_mut(&region)
                    && let Some(place) = holders.iter().position(|&holder| holder == peer)
                {
                    holders.swap_remove(place);
                }
            }
            (GrantKind::Grant, Some(claim)) => {
                (claim.is_granted, claim.permissions) = (Some(true), permissions);
                if claim.verdict == Verdict::Pending {
                    claim.verdict = Verdict::Granted;
                }
            }
            (GrantKind::Refuse, Some(claim)) => {
                (claim.is_granted, claim.verdict) = (Some(false), Verdict::Stale)
            }
            (GrantKind::Recall, Some(claim)) => claim.verdict = Verdict::Stale,
            (GrantKind::Grant | GrantKind::Refuse | GrantKind::Recall, None) | (GrantKind::Port, _) => {}
        }
    }

    /// Asks for the grants of `region` back.
    pub fn recall(&mut self, region: Name) {
        let holders = self.given.get(&region).into_iter().flatten();
        self.unsent.extend(holders.map(|&peer| (peer, GrantMessage::new(GrantKind::Recall, region))));
    }

    /// Forgets `region`, unless a grant of it is out. Returns whether it has.
    pub fn retire(&mut self, region: Name) -> bool {
        let is_free = self.given.get(&region).is_none_or(Vec::is_empty);
        if is_free {
            self.given.remove(&region);
        }
        is_free
    }

    pub fn is_held_by(&self, peer: Peer) -> bool {
        self.given.values().any(|holders| holders.contains(&peer))
    }

    /// Takes back all that `peer` has, once it can no longer use it.
    pub fn revoke(&mut self, peer: Peer) {
        self.given.values_mut().for_each(|holders| holders.retain(|&holder| holder != peer));
    }

    /// Drops this side's claims on `peer`, whose connection has ended.
    pub fn abandon(&mut self, peer: Peer) {
        self.claims.retain(|&(owner, _), _| owner != peer);
        self.requests.retain(|_, &mut (owner, _)| owner != peer);
        self.unsent.retain(|&(to, _)| to != peer);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PEER: Peer = Peer(0);
    const REGION: Name = Name::new(7, 9);

    /// Delivers the messages of `from`, last first, and returns what they said.
    fn deliver(from: &mut Grants, to: &mut Grants, is_exposed: bool) -> Vec<GrantKind> {
        let unsent = std::mem::take(&mut from.unsent);
        unsent
            .iter()
            .rev()
            .for_each(|&(_, message)| to.receive(PEER, message, is_exposed.then(Permissions::default)));
        unsent.iter().map(|(_, message)| message.kind).collect()
    }

    /// An origin and an owner, with a request under way.
    fn busy() -> (Grants, Grants) {
        let (mut origin, mut owner) = (Grants::default(), Grants::default());
        assert_eq!(origin.claim(PEER, REGION), Verdict::Pending);
        deliver(&mut origin, &mut owner, true);
        deliver(&mut owner, &mut origin, false);
        origin.sweep();
        assert_eq!(origin.claim(PEER, REGION), Verdict::Granted);
        origin.start(PEER, REGION, 1);
        origin.stop_waiting(PEER, REGION);
        (origin, owner)
    }

    #[test]
    fn a_recalled_grant_starts_nothing_and_comes_back_after_its_last_request() {
        let (mut origin, mut owner) = busy();
        owner.recall(REGION);
        deliver(&mut owner, &mut origin, false);
        assert_eq!(origin.claim(PEER, REGION), Verdict::Stale);
        origin.sweep();
        assert!(origin.unsent.is_empty() && !owner.retire(REGION));
        origin.end(1);
        origin.sweep();
        assert_eq!(deliver(&mut origin, &mut owner, false), [GrantKind::Return]);
        assert!(owner.retire(REGION));
    }

    #[test]
    fn an_ask_that_passes_a_return_keeps_its_grant() {
        let (mut origin, mut owner) = busy();
        origin.end(1);
        origin.sweep();
        origin.claim(PEER, REGION);
        assert_eq!(deliver(&mut origin, &mut owner, true), [GrantKind::Return, GrantKind::Ask]);
        assert!(!owner.retire(REGION));
    }

    #[test]
    fn a_recall_that_passes_its_grant_has_it_returned_unused() {
        let (mut origin, mut owner) = (Grants::default(), Grants::default());
        origin.claim(PEER, REGION);
        deliver(&mut origin, &mut owner, true);
        owner.recall(REGION);
        assert_eq!(deliver(&mut owner, &mut origin, false), [GrantKind::Grant, GrantKind::Recall]);
        assert_eq!(origin.claim(PEER, REGION), Verdict::Stale);
        origin.sweep();
        deliver(&mut origin, &mut owner, false);
        assert!(owner.retire(REGION) && origin.claims.is_empty());
    }
}
