//! A context's transports, and the choice among them. `shm` and `self` are called without dynamic dispatch.

use corewire_btl::{Attributes, Btl, Envelope, Identity, Outgoing, Peer, Result, Sent, Setup, Slot, error};
use corewire_shm::Shm;

use crate::{address::Address, loopback::Loopback, options::Opener, params};

/// Names a transport of this context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(pub u8);

impl Route {
    pub const SHM: Self = Self(0);
    pub const SELF: Self = Self(1);
    pub const FIRST_ADDED: Self = Self(2);
}

/// What has gone through one transport, the library's own messages included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub sent: u64,
    pub received: u64,
    /// One-sided operations that the transport ran itself.
    pub accessed: u64,
    /// Sent in messages, or copied to or from a peer's memory by this side.
    pub bytes: u64,
}

pub struct Added {
    pub btl: Box<dyn Btl>,
    traffic: Traffic,
}

#[repr(C)]
pub struct Transports {
    pub shm_traffic: Traffic,
    pub shm: Option<Shm>,
    pub own: Option<Loopback>,
    own_traffic: Traffic,
    pub added: Vec<Added>,
    /// The open transports, best first.
    ranked: Vec<(Route, Attributes)>,
}

impl Transports {
    pub fn open(setup: &Setup<'_>, openers: Vec<Opener>) -> Result<Self> {
        let wanted = |name| setup.config.has(&params::TRANSPORTS, name);
        let add = |open: Opener| Ok(Added { btl: open(setup)?, traffic: Traffic::default() });
        let mut all = Self {
            shm: wanted(Shm::NAME).then(|| Shm::open(setup)).transpose()?,
            own: wanted(Loopback::NAME).then(|| Loopback::new(setup.identity)).transpose()?,
            added: openers.into_iter().map(add).collect::<Result<_>>()?,
            shm_traffic: Traffic::default(),
            own_traffic: Traffic::default(),
            ranked: Vec::new(),
        };
        let count = u8::try_from(all.added.len() + 2)
            .map_err(|_| error!(Limit, "a context takes 253 added transports"))?;
        for route in (0..count).map(Route) {
            let Some((btl, _)) = all.find(route) else { continue };
            let (attributes, address) = (btl.attributes(), btl.address());
            let Attributes { name, sure_message, max_message, .. } = attributes;
            if !(1..=255).contains(&name.len()) || all.ranked.iter().any(|(_, other)| other.name == name) {
                return Err(error!(Invalid, "the transport name {name:?} is empty, too long or taken"));
            }
            if !(Attributes::MIN_MESSAGE..=max_message).contains(&sure_message)
                || address.len() > u16::MAX.into()
            {
                return Err(error!(Invalid, "the message sizes or the address of {name} are out of range"));
            }
            all.ranked.push((route, attributes));
        }
        all.ranked.sort_by_key(|(_, attributes)| std::cmp::Reverse(attributes.priority));
        Ok(all)
    }

    /// The open transports, best first.
    pub fn routes(&self) -> Vec<Route> {
        self.ranked.iter().map(|&(route, _)| route).collect()
    }

    #[inline]
    pub fn attributes(&self, route: Route) -> &Attributes {
        &self.ranked.iter().find(|(other, _)| *other == route).expect("a route names an open transport").1
    }

    /// Names the transport in keys. It is never 0.
    pub fn mark(&self, route: Route) -> u64 {
        1 << 32 | u64::from(crc32fast::hash(self.attributes(route).name.as_bytes()))
    }

    #[inline]
    pub fn get(&mut self, route: Route) -> &mut dyn Btl {
        self.with_traffic(route).0
    }

    #[inline]
    pub fn with_traffic(&mut self, route: Route) -> (&mut dyn Btl, &mut Traffic) {
        self.find(route).expect("a route names an open transport")
    }

    #[inline]
    pub fn send(&mut self, route: Route, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let sent = match &mut self.shm {
            Some(shm) if route == Route::SHM => shm.send(peer, message)?,
            _ => self.get(route).send(peer, message)?,
        };
        if sent == Sent::Done {
            self.with_traffic(route).1.count_sent(message.size());
        }
        Ok(sent)
    }

    /// # Safety
    ///
    /// `slot` is open, and was reserved on `route` for `peer` and at least `envelope.len` bytes.
    #[inline]
    pub unsafe fn commit(
        &mut self,
        route: Route,
        peer: Peer,
        slot: &Slot,
        envelope: Envelope,
    ) -> Result<Sent> {
        let (btl, traffic) = self.with_traffic(route);
        // SAFETY: the caller's promise.
        let sent = unsafe { btl.commit(peer, slot, envelope) }?;
        if sent == Sent::Done {
            traffic.count_sent(envelope.len as usize);
        }
        Ok(sent)
    }

    pub fn address(&mut self, identity: Identity) -> Vec<u8> {
        let parts: Vec<_> = self
            .routes()
            .into_iter()
            .map(|route| (self.attributes(route).name, self.get(route).address()))
            .collect();
        Address { identity, parts: parts.iter().map(|(name, part)| (name.as_bytes(), &part[..])).collect() }
            .encode()
    }

    /// The best transport that reaches `address`, and its part of it. The error has each one's reason.
    pub fn choose<'a>(&mut self, address: &Address<'a>) -> Result<(Route, &'a [u8])> {
        let mut reasons = Vec::new();
        for route in self.routes() {
            let name = self.attributes(route).name;
            let part = address.part(name).ok_or_else(|| error!(Unreachable, "the peer has not opened it"));
            match part.and_then(|part| self.get(route).reaches(address.identity, part).map(|()| part)) {
                Ok(part) => return Ok((route, part)),
                Err(reason) => reasons.push(format!("{name}: {reason}")),
            }
        }
        Err(error!(Unreachable, "no transport reaches the peer ({})", reasons.join("; ")))
    }

    /// The counters of one transport, by name.
    pub fn counters(&mut self, route: Route) -> Vec<(&'static str, u64)> {
        let (btl, &mut Traffic { sent, received, accessed, bytes }) = self.with_traffic(route);
        [("sent", sent), ("received", received), ("bytes", bytes), ("accessed", accessed)]
            .into_iter()
            .chain(btl.counters())
            .collect()
    }

    #[inline]
    fn find(&mut self, route: Route) -> Option<(&mut dyn Btl, &mut Traffic)> {
        Some(match route {
            Route::SHM => (self.shm.as_mut()?, &mut self.shm_traffic),
            Route::SELF => (self.own.as_mut()?, &mut self.own_traffic),
            Route(index) => {
                let added = self.added.get_mut(usize::from(index - Route::FIRST_ADDED.0))?;
                (&mut *added.btl, &mut added.traffic)
            }
        })
    }
}

impl Traffic {
    #[inline(always)]
    pub fn count_access(&mut self, len: usize) {
        self.accessed += 1;
        self.bytes += len as u64;
    }

    #[inline(always)]
    pub fn count_sent(&mut self, len: usize) {
        self.sent += 1;
        self.bytes += len as u64;
    }
}
