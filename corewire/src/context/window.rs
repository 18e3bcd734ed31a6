//! Collective calls over a group: allgatherv, and windows.

use std::{fmt, ptr::NonNull};

use corewire_btl::{Error, Peer, Result, error};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::{Context, Mode, region::block_of};
use crate::{
    Key, Region, RegionFlags, Target,
    memory::key::Domain,
    progress::Worker,
    proto::{
        coll::{
            Purpose,
            request::{Extent, Kind, Request, Side},
            wire::digest,
        },
        rma::Memory,
    },
};

/// A region on each member of a group, with every key known to all, and one atomicity domain.
/// It displays as the choice of transports that was made, and why.
#[derive(Debug)]
pub struct Window {
    region: Region,
    group: Vec<Peer>,
    keys: Vec<Key>,
    /// The primary's name, or why there is none.
    primary: Result<&'static str, String>,
    alternates: Vec<&'static str>,
}

/// What each member tells the others.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Entry {
    /// Zeroes, if it could not make its region.
    key: [u8; Key::SIZE],
    /// The mark of the primary that it proposes, or 0.
    primary: u64,
}

impl Window {
    /// This member's region.
    pub fn region(&self) -> &Region {
        &self.region
    }

    /// The members, in the order that they were given.
    pub fn group(&self) -> &[Peer] {
        &self.group
    }

    /// The place at `offset` in the region of the member at this index of the group.
    ///
    /// # Panics
    ///
    /// If there is no such member.
    #[inline]
    pub fn at(&self, member: usize, offset: usize) -> Target<'_> {
        self.keys[member].at(self.group[member], offset)
    }

    /// The name of the transport that runs the window's atomics natively. With `None` they go as messages, which
    /// the target serves during its progress.
    pub fn primary(&self) -> Option<&'static str> {
        self.primary.as_ref().ok().copied()
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.primary {
            Ok(name) => write!(
                f,
                "primary {name}: it reaches every member, completes remotely and has native atomics"
            ),
            Err(why) => write!(f, "alternates {}, with emulated atomics: {why}", self.alternates.join(", ")),
        }
    }
}

/// Every member of a group makes a collective call with the same members in the same order, itself among
/// them. Any two ranks make the calls that they share in the same order, one at a time. A member whose group
/// is valid takes part even if its other arguments are not, and every member then fails.
impl<M: Mode> Context<M> {
    /// The ranks of the job, as a group.
    pub fn job(&self) -> Vec<Peer> {
        (0..self.size()).map(Peer).collect()
    }

    /// Collective: gathers each member's `part` into `all`, end to end in the group's order. `lengths` has
    /// the length of each, which may be 0. No memory need be registered.
    pub fn allgatherv(&self, group: &[Peer], part: &[u8], lengths: &[usize], all: &mut [u8]) -> Result<()> {
        // SAFETY: both are borrowed for the call.
        unsafe { self.gather(group, part.into(), lengths, all.into()) }
    }

    /// Collective: makes a window, in which this member [allocates](Self::allocate) `len` bytes.
    pub fn allocate_window(&self, group: &[Peer], len: usize, flags: RegionFlags) -> Result<Window> {
        self.make_window(group, Memory::Allocate(len), flags)
    }

    /// Collective: makes a window, in which this member [registers](Self::register) `memory`.
    pub fn register_window(&self, group: &[Peer], memory: Vec<u8>, flags: RegionFlags) -> Result<Window> {
        self.make_window(group, Memory::Given(block_of(memory)), flags)
    }

    /// Collective: completes every member's operations to the others, and deregisters this member's region,
    /// even if that fails.
    pub fn free_window(&self, window: Window) -> Result<()> {
        self.core().check_not_in_callback()?;
        let flushed: Vec<_> = window.group.iter().map(|&peer| self.flush(Some(peer))).collect();
        let met = self.allgatherv(&window.group, &[], &vec![0; window.group.len()], &mut []);
        self.deregister_and_wait(&window.region).and(flushed.into_iter().collect::<Result<()>>()).and(met)
    }

    /// # Safety
    ///
    /// `part` is readable and `all` writable for the call. They may overlap.
    pub(super) unsafe fn gather(
        &self,
        group: &[Peer],
        part: NonNull<[u8]>,
        lengths: &[usize],
        all: NonNull<[u8]>,
    ) -> Result<()> {
        self.core().check_not_in_callback()?;
        let total = lengths.iter().try_fold(0usize, |total, &len| total.checked_add(len));
        if lengths.len() != group.len() || total.is_none_or(|total| total > all.len()) {
            let reason = error!(
                Invalid,
                "a gather needs a length for each of its {} members, and a buffer that holds them all",
                group.len()
            );
            return Err(self.withdraw(group, reason));
        }
        let extent =
            |offset: &mut usize, &len| Some(Extent { offset: std::mem::replace(offset, *offset + len), len });
        let extents: Vec<_> = lengths.iter().scan(0, extent).collect();
        let request = Request {
            kind: Kind::Allgather,
            is_varying: true,
            len: part.len(),
            input: Some(Side::new(part)),
            output: Side { bytes: all, extents: &extents },
            ..Request::barrier()
        };
        let check = |worker: &mut Worker| {
            let own = group.iter().position(|&peer| peer == worker.stack.endpoints.own).unwrap_or(0);
            if let Some(given) = lengths.get(own).filter(|&&given| given != part.len()) {
                let len = part.len();
                return Err(error!(
                    Invalid,
                    "this member's part has {len} bytes, but its length is given as {given}"
                ));
            }
            let used = NonNull::slice_from_raw_parts(all.cast(), lengths.iter().sum());
            [part, used].into_iter().try_for_each(|bytes| worker.rma.regions.check_host_memory(bytes))
        };
        self.core().with(check).map_err(|reason| self.withdraw(group, reason))?;
        let terms = digest(lengths.iter().map(|&len| len as u64)) as u32;
        // SAFETY: the caller's promise.
        unsafe { self.collect_once(group, Some(terms), &request) }
    }

    /// Stands in for a collective call that cannot be made for `reason`, which it returns. If `group` is
    /// valid, the other members fail too, and do not wait for this one.
    #[doc(hidden)]
    pub fn withdraw(&self, group: &[Peer], reason: Error) -> Error {
        if self.core().check_not_in_callback().is_ok() {
            // SAFETY: a barrier has no memory.
            let _ = unsafe { self.collect_once(group, None, &Request::barrier()) };
        }
        reason
    }

    /// Runs one collective on a group of its own, so that a failure leaves the next in step.
    ///
    /// # Safety
    ///
    /// The request's memory is valid for the call.
    unsafe fn collect_once(&self, members: &[Peer], terms: Option<u32>, request: &Request<'_>) -> Result<()> {
        let group = self.make_group(members, Purpose::Call(terms))?;
        // SAFETY: the caller's promise.
        let collected = unsafe { self.run_collective(group, request) };
        collected.and(self.free_group(group))
    }

    pub(super) fn make_window(&self, group: &[Peer], memory: Memory, flags: RegionFlags) -> Result<Window> {
        self.core().check_not_in_callback()?;
        // A member that fails still takes part, so that the others fail too, and do not wait for it.
        let region = self.make_region(memory, flags);
        let window = self.agree_on_window(group, &region);
        if let (Ok(region), Err(_)) = (&region, &window) {
            let _ = self.deregister_and_wait(region);
        }
        window
    }

    fn agree_on_window(&self, group: &[Peer], region: &Result<Region>) -> Result<Window> {
        let (mut own, mut proposal) = (Entry::new_zeroed(), Err(String::new()));
        if let Ok(region) = region {
            proposal = self.core().with(|worker| {
                Ok(worker.rma.primary_for(&mut worker.stack.endpoints, group, region.key()))
            })?;
            own.key.copy_from_slice(region.key().as_bytes());
            own.primary = proposal.as_ref().map_or(0, |primary| primary.mark);
        }
        let mut entries: Vec<Entry> = group.iter().map(|_| Entry::new_zeroed()).collect();
        let gathered = self.allgatherv(
            group,
            own.as_bytes(),
            &vec![size_of::<Entry>(); group.len()],
            entries.as_mut_bytes(),
        );
        let region = region.clone().and_then(|region| gathered.map(|()| region))?;

        let primary = match (proposal, entries.iter().position(|entry| entry.primary != own.primary)) {
            (Ok(primary), None) => Ok(primary),
            (Ok(primary), Some(member)) => {
                Err(format!("{} cannot be the primary for member {member}", primary.name))
            }
            (Err(why), _) => Err(format!("this member has no primary, since {why}")),
        };
        // The alternates' wrapper is a mark in the keys, so no transport's capabilities change.
        let domain = primary.as_ref().map_or(Domain::Owner, |primary| primary.domain);
        let primary = primary.map(|primary| primary.name);
        let in_domain = |key: Key| key.in_domain(domain);
        let key = |(member, entry): (usize, &Entry)| {
            Key::from_bytes(&entry.key)
                .map(in_domain)
                .map_err(|_| error!(System, "member {member} could not make its region"))
        };
        let keys = entries.iter().enumerate().map(key).collect::<Result<_>>()?;
        let mut alternates = self.core().with(|worker| {
            group.iter().map(|&peer| worker.stack.endpoints.transport_name(peer)).collect::<Result<Vec<_>>>()
        })?;
        alternates.sort_unstable();
        alternates.dedup();
        let key = in_domain(*region.key());
        let window =
            Window { region: region.with_key(key), group: group.to_vec(), keys, primary, alternates };
        log::info!("a window of {} members has {window}", group.len());
        Ok(window)
    }
}
