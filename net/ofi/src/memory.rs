//! The user's memory: regions that peers reach, and the local ends of puts and gets.
//!
//! libfabric has no way to end a key but to close its registration. So each region or loan has its own, and the cache
//! keeps only those of local buffers.

use std::{
    collections::{HashMap, hash_map::Entry},
    mem,
    ptr::NonNull,
};

use corewire_btl::{Device, Exposure, Peer, Registration, Result, error, params::Config};
use corewire_fabric::{Code, Descriptor, Endpoint, Info, Local, Region, Registrar, sys::*};
use corewire_rcache::{Cache, Lease, Pinner, Rights, fork};
use corewire_wire::params::CONTROL_BUFFER;

use crate::{
    atomics::Atomics,
    defects,
    grants::{Name, Permissions},
    provider,
};

/// A NIC's registration takes system calls and commands to its firmware, so less than this is copied and not lent.
const LEAST_HARDWARE_LOAN: usize = 256 << 10;

/// The words of a [`Registration`].
#[derive(Clone, Copy, Debug)]
pub struct Target {
    pub key: u64,
    /// What the provider calls the first byte.
    pub address: u64,
    /// The owner's name for it, which a counted put carries as immediate data.
    pub number: u32,
    /// Whether puts go natively. They do not if they must be counted and cannot be.
    pub takes_puts: bool,
    pub atomics: Atomics,
}

impl Target {
    pub fn name(self) -> Name {
        Name::new(self.number, self.key)
    }
}

impl From<&Registration> for Target {
    fn from(&[key, address, packed, atomics]: &Registration) -> Self {
        Self { key, address, number: packed as u32, takes_puts: packed >> 32 != 0, atomics: Atomics(atomics) }
    }
}

impl From<Target> for Registration {
    fn from(Target { key, address, number, takes_puts, atomics }: Target) -> Self {
        [key, address, u64::from(number) | u64::from(takes_puts) << 32, atomics.0]
    }
}

pub struct Regions {
    registrar: Registrar,
    /// The endpoint has been left open, and may be using them.
    pub are_leaked: bool,
}

impl Pinner for Regions {
    type Pin = Region;

    fn pin(&mut self, bytes: NonNull<[u8]>, rights: Rights, device: Option<Device>) -> Result<Region> {
        // A local buffer is the source of a write, and the destination of a read.
        let grants = [
            (Rights::LOCAL_READ, FI_WRITE),
            (Rights::LOCAL_WRITE, FI_READ),
            (Rights::REMOTE_READ, FI_REMOTE_READ),
            (Rights::REMOTE_WRITE, FI_REMOTE_WRITE),
            (Rights::REMOTE_ATOMIC, FI_REMOTE_READ | FI_REMOTE_WRITE),
        ];
        let access =
            grants.iter().filter(|(right, _)| rights.contains(*right)).fold(0, |all, (_, one)| all | one);
        // SAFETY: the transport keeps the cache beside the endpoint, and pins nothing once that is closed.
        unsafe { self.registrar.register(bytes, device, access) }.map_err(|code| match code {
            _ if code == Code::AGAIN || code.is_shortage() => {
                error!(Limit, "libfabric cannot register memory: {code}")
            }
            _ => code.during("register memory"),
        })
    }

    fn unpin(&mut self, region: Region) {
        if self.are_leaked {
            mem::forget(region);
        }
    }
}

/// The shortest access that the provider may go on with after its registration is closed.
fn shortest_unstoppable(info: &Info) -> usize {
    match info.provider().split(';').next() {
        // The NIC checks the key for each packet.
        Some("verbs" | "cxi") => usize::MAX,
        // A stream can pause anywhere.
        _ if provider::is_software(info) => 0,
        // Software may run it, but one packet at once.
        _ => CONTROL_BUFFER + 1,
    }
}

/// The borrower, the address and the length.
type Loan = (Peer, usize, usize);

struct Exposed {
    lease: Lease,
    permissions: Permissions,
    landed: u64,
    loan: Option<Loan>,
    /// Its deregistration has not begun.
    is_open: bool,
}

pub struct Memory {
    pub cache: Cache<Regions>,
    exposed: HashMap<u32, Exposed>,
    /// Messages that lend the same bytes to the same peer at once share a key. This has it, and counts them.
    loans: HashMap<Loan, (Target, usize)>,
    least_loan: usize,
    /// An access of so many bytes needs a [grant](crate::grants).
    pub granted_from: usize,
    next_number: u32,
    /// How many counted puts have landed in all the regions that there have been.
    landed: u64,
    /// What the provider has.
    pub atomics: Atomics,
    pub has_rma: bool,
    has_immediate_data: bool,
    /// The provider pins no host memory, or a fork leaves what it pins where it is.
    is_fork_safe: bool,
    pins_host_buffers: bool,
    pins_device_buffers: bool,
}

impl Memory {
    pub fn new(endpoint: &Endpoint, config: &Config) -> Result<Self> {
        let info = endpoint.info();
        let is_fork_safe = !info.demands(FI_MR_ALLOCATED) || fork::may_pin_user_memory()?;
        Ok(Self {
            cache: Cache::new(Regions { registrar: endpoint.registrar(), are_leaked: false }, config)?,
            exposed: HashMap::new(),
            loans: HashMap::new(),
            least_loan: if provider::is_software(info) { 0 } else { LEAST_HARDWARE_LOAN },
            granted_from: shortest_unstoppable(info),
            next_number: u32::MAX - 2,
            landed: 0,
            atomics: Atomics::of(endpoint),
            has_rma: info.can(FI_RMA),
            has_immediate_data: info.domain().cq_data_size >= size_of::<u32>()
                && !defects::has_broken_immediate_data(info),
            is_fork_safe,
            pins_host_buffers: info.demands(FI_MR_LOCAL),
            pins_device_buffers: info.demands(FI_MR_HMEM),
        })
    }

    /// Whether the provider moves data to and from memory in that place.
    pub fn reaches(&self, device: Option<Device>) -> bool {
        self.has_rma && device.map_or(self.is_fork_safe, |device| self.cache.pinner.registrar.reaches(device))
    }

    pub fn expose(&mut self, exposure: &Exposure) -> Result<Option<Target>> {
        let Exposure { bytes, device, .. } = *exposure;
        let is_target = exposure.readable || exposure.writable || exposure.atomics;
        // The cache keeps no device memory, so its region holds the registration for local use too.
        let is_needed = is_target || device.is_some() && self.must_register(device);
        let loan = exposure.lent_to.map(|peer| (peer, bytes.addr().get(), bytes.len()));
        let least = if loan.is_some() { self.least_loan } else { 0 };
        if !is_needed || bytes.len() < least.max(1) || !self.reaches(device) {
            return Ok(None);
        }
        if let Some((target, messages)) = loan.and_then(|loan| self.loans.get_mut(&loan)) {
            *messages += 1;
            return Ok(Some(*target));
        }
        let lease = match loan {
            Some(_) => self.cache.lend(bytes),
            None => self.cache.expose(bytes, Rights::of(exposure), device),
        }?;
        while self.exposed.contains_key(&self.next_number) {
            self.next_number = self.next_number.wrapping_add(1);
        }
        let region = self.cache.pin(&lease);
        let target = Target {
            key: region.key(),
            address: region.remote_address(bytes.addr().get()),
            number: self.next_number,
            takes_puts: !exposure.counted || self.has_immediate_data,
            atomics: if exposure.atomics { self.atomics } else { Atomics::default() },
        };
        let permissions = Permissions::new(target.address, exposure);
        self.exposed
            .insert(target.number, Exposed { lease, permissions, landed: 0, loan, is_open: loan.is_none() });
        self.loans.extend(loan.map(|loan| (loan, (target, 1))));
        self.next_number = self.next_number.wrapping_add(1);
        Ok(Some(target))
    }

    /// Those of the region that has this name, if it may still be granted.
    pub fn permissions(&self, name: Name) -> Option<Permissions> {
        let number = name.number.get();
        let exposed = self.exposed.get(&number).filter(|exposed| exposed.is_open)?;
        (name == Name::new(number, self.cache.pin(&exposed.lease).key())).then_some(exposed.permissions)
    }

    /// Lets a region be granted no more. Returns whether it was open.
    pub fn close(&mut self, target: Target) -> bool {
        self.exposed.get_mut(&target.number).is_some_and(|exposed| mem::take(&mut exposed.is_open))
    }

    /// Ends a key. Returns false while it cannot, because puts and gets of this side's are using its registration.
    pub fn withdraw(&mut self, target: Target) -> bool {
        let Entry::Occupied(exposed) = self.exposed.entry(target.number) else { return true };
        if let Some(Entry::Occupied(mut loan)) = exposed.get().loan.map(|loan| self.loans.entry(loan)) {
            let (_, messages) = loan.get_mut();
            *messages -= 1;
            if *messages > 0 {
                return true;
            }
            loan.remove();
        }
        let is_unused = self.cache.revoke(&exposed.get().lease);
        if is_unused {
            self.cache.release(exposed.remove().lease);
        }
        is_unused
    }

    /// Whether the provider may be reading a loan for `peer`, and would go on after the loan's end.
    pub fn has_lent_to(&self, peer: Peer) -> bool {
        self.loans.keys().any(|&(borrower, _, len)| borrower == peer && len >= self.granted_from)
    }

    /// Counts a put that carried `number`.
    pub fn count(&mut self, number: u32) {
        if let Some(Exposed { landed, .. }) = self.exposed.get_mut(&number) {
            *landed += 1;
            self.landed += 1;
        }
    }

    pub fn landed(&self, target: Option<Target>) -> u64 {
        target.map_or(self.landed, |target| {
            self.exposed.get(&target.number).map_or(0, |exposed| exposed.landed)
        })
    }

    pub fn landed_by_region(&self) -> HashMap<u32, u64> {
        self.exposed.iter().map(|(&number, exposed)| (number, exposed.landed)).collect()
    }

    /// Makes `bytes` the local end of a put or a get, registering them if the provider demands it.
    pub fn lend(
        &mut self,
        bytes: NonNull<[u8]>,
        rights: Rights,
        device: Option<Device>,
    ) -> Result<(Local, Option<Lease>)> {
        if !self.must_register(device) {
            return Ok((Local { bytes, descriptor: Descriptor::NONE }, None));
        }
        let lease = self.cache.acquire(bytes, rights, device)?;
        Ok((Local { bytes, descriptor: self.cache.pin(&lease).descriptor() }, Some(lease)))
    }

    /// Whether the provider needs a descriptor for a local buffer in that place.
    fn must_register(&self, device: Option<Device>) -> bool {
        // `FI_MR_LOCAL` speaks of every local buffer.
        self.pins_host_buffers
            || match device {
                None => false,
                // Its addresses mean nothing to the provider without its descriptor.
                Some(Device::DmaBuf { .. }) => true,
                Some(_) => self.pins_device_buffers,
            }
    }
}
