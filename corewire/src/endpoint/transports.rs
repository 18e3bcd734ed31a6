//! A context's transports, and the choice among them. `shm` and `self` are called without dynamic dispatch.

use corewire_btl::{
    Attributes, Btl, Envelope, Error, ErrorKind, Identity, Outgoing, Peer, Result, Sent, Setup, Slot, error,
};
use corewire_shm::Shm;

use super::{loopback::Loopback, network, wire::is_users};
use crate::{address::Address, params};

/// Opens a transport of the user's.
pub type Opener = Box<dyn FnOnce(&Setup<'_>) -> Result<Box<dyn Btl>> + Send>;

/// Names a transport of this context.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route(pub(super) u8);

impl Route {
    /// The transport between processes of one host: shm.
    pub const LOCAL: Self = Self(0);
    pub(super) const SELF: Self = Self(1);
    pub(super) const FIRST_ADDED: Self = Self(2);
    /// Lies beyond every transport.
    pub(super) const NONE: Self = Self(u8::MAX);

    /// Whether it joins processes of one host, and so runs each one-sided request within its call, or not at all.
    #[inline(always)]
    pub fn is_local(self) -> bool {
        self == Self::LOCAL
    }

    /// Whether it is a built-in network, or a transport of the user's.
    #[inline(always)]
    pub fn is_network(self) -> bool {
        self >= Self::FIRST_ADDED
    }
}

impl Default for Route {
    fn default() -> Self {
        Self::NONE
    }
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

/// How users' messages have gone on a network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Protocols {
    pub eager: u64,
    pub rendezvous: u64,
}

/// The transport for an address.
pub struct Choice<'a> {
    pub route: Route,
    /// Its part of the address.
    pub part: &'a [u8],
    /// Why no better one reaches the address.
    pub passed_over: Vec<String>,
}

pub(super) struct Added {
    pub btl: Box<dyn Btl>,
    traffic: Traffic,
    protocols: Protocols,
}

#[repr(C)]
pub struct Transports {
    pub(super) shm_traffic: Traffic,
    pub(super) shm: Option<Shm>,
    pub(super) own: Option<Loopback>,
    own_traffic: Traffic,
    pub(super) added: Vec<Added>,
    /// The open transports, best first.
    ranked: Vec<Route>,
    /// By route.
    attributes: Vec<Option<Attributes>>,
    /// Why each of the other built-in networks is not open. `None` until they have been tried.
    unopened: Option<Vec<String>>,
    pub is_closed: bool,
}

impl Transports {
    pub fn open(setup: &Setup<'_>, openers: Vec<Opener>) -> Result<Self> {
        let wanted = |name| setup.config.has(&params::TRANSPORTS, name);
        let mut all = Self {
            // SAFETY: this context is its only sender.
            shm: wanted(Shm::NAME).then(|| unsafe { Shm::open(setup) }).transpose()?,
            own: wanted(Loopback::NAME).then(|| Loopback::new(setup.identity)).transpose()?,
            added: Vec::new(),
            shm_traffic: Traffic::default(),
            own_traffic: Traffic::default(),
            ranked: Vec::new(),
            attributes: Vec::new(),
            unopened: None,
            is_closed: false,
        };
        [Route::LOCAL, Route::SELF].into_iter().try_for_each(|route| all.rank(route))?;
        openers.into_iter().try_for_each(|open| all.add(open(setup)?))?;
        Ok(all)
    }

    /// Opens the built-in networks that are wanted and usable, unless that has been done.
    pub fn open_network(&mut self, setup: &Setup<'_>) -> Result<()> {
        if self.unopened.is_none() {
            let mut unopened = Vec::new();
            for kind in network::KINDS.iter().filter(|kind| setup.config.has(&params::TRANSPORTS, kind.name))
            {
                match kind.open(setup) {
                    Ok(btl) => self.add(btl)?,
                    Err(error) if error.kind() == ErrorKind::Parameter => return Err(error),
                    Err(error) => unopened.push(format!("{}: {error}", kind.name)),
                }
            }
            unopened.iter().for_each(|why| log::info!("not opened: {why}"));
            self.unopened = Some(unopened);
        }
        Ok(())
    }

    fn add(&mut self, btl: Box<dyn Btl>) -> Result<()> {
        let route = u8::try_from(self.added.len() + 3)
            .map(|count| Route(count - 1))
            .map_err(|_| error!(Limit, "a context takes 253 transports beside shm and self"))?;
        self.added.push(Added { btl, traffic: Traffic::default(), protocols: Protocols::default() });
        self.rank(route)
    }

    /// Checks the attributes of the transport on `route`, if there is one, and gives it its place.
    fn rank(&mut self, route: Route) -> Result<()> {
        let Some((btl, _)) = self.find(route) else { return Ok(()) };
        let (attributes, address) = (btl.attributes(), btl.address());
        let Attributes { name, sure_message, max_message, max_post, priority, .. } = attributes;
        if !(1..=255).contains(&name.len())
            || self.attributes.iter().flatten().any(|other| other.name == name)
        {
            return Err(error!(Invalid, "the transport name {name:?} is empty, too long or taken"));
        }
        if !(Attributes::MIN_MESSAGE..=max_message).contains(&sure_message)
            || max_post == 0
            || address.len() > u16::MAX.into()
        {
            return Err(error!(Invalid, "the message sizes or the address of {name} are out of range"));
        }
        let place = self.ranked.partition_point(|&other| self.attributes(other).priority >= priority);
        self.ranked.insert(place, route);
        self.attributes.resize(route.0.into(), None);
        self.attributes.push(Some(attributes));
        log::info!("{name} is open, with priority {priority}");
        Ok(())
    }

    /// Cuts every peer off from this process's memory.
    pub fn close(&mut self) {
        self.is_closed = true;
        self.routes().into_iter().for_each(|route| self.get(route).close());
    }

    /// The transport between processes of this host, if it is open.
    pub fn local(&self) -> Option<Route> {
        self.shm.as_ref().map(|_| Route::LOCAL)
    }

    /// The open networks, best first.
    pub fn networks(&self) -> impl Iterator<Item = Route> {
        self.ranked.iter().copied().filter(|&route| route.is_network())
    }

    /// Counts a user's message, if `route` is a network.
    #[inline]
    pub fn count_protocol(&mut self, route: Route, which: fn(&mut Protocols) -> &mut u64) {
        if let Some(added) = self.added_at(route) {
            *which(&mut added.protocols) += 1;
        }
    }

    #[inline]
    fn added_at(&mut self, route: Route) -> Option<&mut Added> {
        self.added.get_mut(usize::from(route.0.checked_sub(Route::FIRST_ADDED.0)?))
    }

    /// The open transports, best first.
    pub fn routes(&self) -> Vec<Route> {
        self.ranked.clone()
    }

    #[inline]
    pub fn attributes(&self, route: Route) -> &Attributes {
        self.attributes[usize::from(route.0)].as_ref().expect("a route names an open transport")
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
    pub(super) fn send(&mut self, route: Route, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        let sent = match &mut self.shm {
            Some(shm) if route == Route::LOCAL => shm.send(peer, message)?,
            _ => self.get(route).send(peer, message)?,
        };
        Ok(self.count(route, message.envelope(), sent))
    }

    /// # Safety
    ///
    /// `slot` is open, and was reserved on `route` for `peer` and at least `envelope.len` bytes.
    #[inline]
    pub(super) unsafe fn commit(
        &mut self,
        route: Route,
        peer: Peer,
        slot: &Slot,
        envelope: Envelope,
    ) -> Result<Sent> {
        // SAFETY: the caller's promise.
        let sent = unsafe { self.get(route).commit(peer, slot, envelope) }?;
        Ok(self.count(route, envelope, sent))
    }

    #[inline(always)]
    fn count(&mut self, route: Route, envelope: Envelope, sent: Sent) -> Sent {
        if sent.is_accepted() {
            self.with_traffic(route).1.count_sent(envelope.len as usize);
            if is_users(envelope.tag) {
                self.count_protocol(route, |protocols| &mut protocols.eager);
            }
        }
        sent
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

    /// The part of `address` for the transport on `route`, if that reaches it.
    pub fn reaches<'a>(&mut self, route: Route, address: &Address<'a>) -> Result<&'a [u8]> {
        let part = address.part(self.attributes(route).name);
        let part = part.ok_or_else(|| error!(Unreachable, "the peer has not opened it"))?;
        self.get(route).reaches(address.identity, part).map(|()| part)
    }

    /// The best transport that reaches `address`, and has not `refused` it. The error has each one's reason.
    pub fn choose<'a>(&mut self, address: &Address<'a>, refused: &[(Route, Error)]) -> Result<Choice<'a>> {
        let mut reasons = Vec::new();
        for route in self.routes() {
            let refusal = refused.iter().find(|(other, _)| *other == route);
            match refusal.map_or_else(|| self.reaches(route, address), |(_, why)| Err(why.clone())) {
                Ok(part) => return Ok(Choice { route, part, passed_over: reasons }),
                Err(reason) => reasons.push(format!("{}: {reason}", self.attributes(route).name)),
            }
        }
        match &self.unopened {
            Some(unopened) => reasons.extend_from_slice(unopened),
            None => reasons.push(format!("the job needed no network: see {}", params::NETWORK.name)),
        }
        Err(error!(Unreachable, "no transport reaches the peer ({})", reasons.join("; ")))
    }

    /// The counters of one transport, by name.
    pub fn counters(&mut self, route: Route) -> Vec<(&'static str, u64)> {
        let protocols = self.added_at(route).map(|added| added.protocols);
        let protocols =
            protocols.map(|Protocols { eager, rendezvous }| [("eager", eager), ("rendezvous", rendezvous)]);
        let (btl, &mut Traffic { sent, received, accessed, bytes }) = self.with_traffic(route);
        [("sent", sent), ("received", received), ("bytes", bytes), ("accessed", accessed)]
            .into_iter()
            .chain(protocols.into_iter().flatten())
            .chain(btl.counters())
            .collect()
    }

    #[inline]
    fn find(&mut self, route: Route) -> Option<(&mut dyn Btl, &mut Traffic)> {
        Some(match route {
            Route::LOCAL => (self.shm.as_mut()?, &mut self.shm_traffic),
            Route::SELF => (self.own.as_mut()?, &mut self.own_traffic),
            _ => {
                let added = self.added_at(route)?;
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
