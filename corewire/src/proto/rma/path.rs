//! The choice of an operation's path, and of the transport that runs a window's atomics.
//!
//! Some operations only a NIC may run: atomics on a region whose domain is the NIC, and all that touches device memory.
//! These take the NIC even to a local peer, or to this context.

use corewire_btl::{Atomic, Device, Peer, Registration, Result, error};

use super::{Rma, origin::check_key};
use crate::{
    endpoint::{Endpoint, Endpoints, swaps::as_compare_swap, transports::Route},
    memory::{
        key::{Domain, Key},
        regions::RegionKey,
    },
};

#[derive(Clone, Copy, Debug)]
pub(super) enum Path {
    /// The region is this context's.
    Own,
    /// The transport between processes of this host is asked first.
    Local(Registration),
    /// A network is. If it `is_bound`, nothing else may run the operation.
    Network {
        route: Route,
        registration: Registration,
        is_bound: bool,
    },
    Messages,
    /// A large get goes by messages, unless the local target seems to be computing. The origin then reads by itself.
    Shared(Registration),
}

/// A place in a peer's region that has passed the checks, and the way there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub region: u64,
    pub offset: u64,
    pub path: Path,
    /// The region counts its puts.
    pub is_counted: bool,
    pub role: Role,
}

/// An operation's part in a put with a signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Alone,
    Put,
    Signal,
}

/// The transport that runs a window's atomics natively.
#[derive(Clone, Copy, Debug)]
pub struct Primary {
    /// Names it to other members.
    pub mark: u64,
    pub name: &'static str,
    pub domain: Domain,
}

impl Rma {
    /// Whether a transport would just now run `atomic`, or with `None` a put or a get.
    pub fn is_native(
        &self,
        endpoints: &mut Endpoints,
        peer: Peer,
        key: &Key,
        atomic: Option<Atomic>,
    ) -> Result<bool> {
        check_key(endpoints, peer, key)?;
        atomic.as_ref().map_or(Ok(()), Atomic::check)?;
        if key.is_bound_to_nic(atomic.is_some()) {
            return Ok(self.bound_path(endpoints, peer, key, atomic).is_ok());
        }
        let route = endpoints[peer].route;
        Ok(match self.path(&endpoints[peer], key, atomic.is_some()) {
            Path::Own => true,
            Path::Local(registration) | Path::Network { registration, .. } => {
                endpoints.transports.get(route).is_native(peer, &registration, atomic.as_ref())
            }
            Path::Messages | Path::Shared(_) => false,
        })
    }

    /// The primary of a window over `group`, as far as this member can tell: a transport that runs atomics on its
    /// region, and reaches every member. A NIC is not proposed for members that all have another route.
    pub fn primary_for(
        &self,
        endpoints: &mut Endpoints,
        group: &[Peer],
        key: &Key,
    ) -> Result<Primary, String> {
        let mut why = "no transport runs atomics on its memory".to_owned();
        for registration in
            [endpoints.transports.local().zip(key.local_registration()), registrar(endpoints, key)]
        {
            let Some((route, _)) = registration.filter(|_| self.runs_atomics(endpoints, registration)) else {
                continue;
            };
            let name = endpoints.transports.attributes(route).name;
            let is_used = group.iter().any(|&peer| endpoints[peer].route == route);
            let stray = group.iter().position(|&peer| match route.is_local() {
                _ if endpoints[peer].route == route => false,
                true => peer != endpoints.own,
                false => !is_used || endpoints.reach_aside(peer, route).is_err(),
            });
            let domain = if route.is_local() { Domain::Cpu } else { Domain::Nic };
            match stray {
                Some(member) => why = format!("{name} does not reach member {member} from it"),
                None => return Ok(Primary { mark: endpoints.transports.mark(route), name, domain }),
            }
        }
        Err(why)
    }

    pub(super) fn runs_atomics(
        &self,
        endpoints: &mut Endpoints,
        registration: Option<(Route, Registration)>,
    ) -> bool {
        let offers = |(route, registration)| endpoints.transports.get(route).offers_atomics(&registration);
        !self.emulate && registration.is_some_and(offers)
    }

    #[inline(always)]
    pub(super) fn path(&self, endpoint: &Endpoint, key: &Key, is_atomic: bool) -> Path {
        if self.emulate || (is_atomic && key.has_emulated_atomics()) {
            Path::Messages
        } else if key.owner() == self.mark {
            Path::Own
        } else if endpoint.route.is_local() {
            key.local_registration().map_or(Path::Messages, Path::Local)
        } else {
            // A NIC's atomics are not atomic against the CPU's.
            let registration = key.registration(endpoint.transport_mark).filter(|_| !is_atomic);
            registration.map_or(Path::Messages, |registration| Path::Network {
                route: endpoint.route,
                registration,
                is_bound: false,
            })
        }
    }

    /// The path of an operation that only the NIC may run.
    #[cold]
    pub(super) fn bound_path(
        &self,
        endpoints: &mut Endpoints,
        peer: Peer,
        key: &Key,
        atomic: Option<Atomic>,
    ) -> Result<Path> {
        let by_nic = atomic.is_some() && key.has_nic_atomics();
        let what =
            if by_nic { "the region's atomics are its NIC's" } else { "the CPU cannot touch device memory" };
        let refuse = |why: &dyn std::fmt::Display| error!(Unsupported, "{what}, and {why}");
        if !by_nic && atomic.is_some() {
            return Err(refuse(&"no NIC runs the region's atomics"));
        } else if !by_nic && self.emulate {
            return Err(refuse(&"COREWIRE_EMULATE is on"));
        }
        let (route, registration) = registrar(endpoints, key).ok_or_else(|| {
            refuse(&"no network that is open here has registered the region (see COREWIRE_NETWORK)")
        })?;
        let name = endpoints.transports.attributes(route).name;
        endpoints
            .connect_aside(peer, route)
            .map_err(|why| refuse(&format_args!("{name} does not reach {peer}: {why}")))?;
        let btl = endpoints.transports.get(route);
        let mut runs = |atomic: &Atomic| btl.is_native(peer, &registration, Some(atomic));
        match atomic {
            Some(atomic) if !runs(&atomic) && !runs(&as_compare_swap(&atomic, 0)) => {
                Err(refuse(&format_args!("{name} has none of {} bytes", atomic.scalar.width())))
            }
            _ => Ok(Path::Network { route, registration, is_bound: true }),
        }
    }

    #[inline(always)]
    pub(super) fn device_of(&self, region: Option<RegionKey>) -> Option<Device> {
        self.regions[region?].device
    }
}

/// The network that made the key's registration, if it is open here.
fn registrar(Endpoints { transports, .. }: &Endpoints, key: &Key) -> Option<(Route, Registration)> {
    transports.networks().find_map(|route| Some((route, key.registration(transports.mark(route))?)))
}
