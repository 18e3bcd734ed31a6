//! The cache: the [table](crate::table), with the pinner, the monitor and the device drivers around it.

use std::ptr::NonNull;

use corewire_btl::{Device, Error, Result, error, fork::Origin, params::Config};
use rustix::process::{Resource, getrlimit};

use crate::{
    Counters, Lease, Pinner, Refusal, Rights, device,
    monitor::{Cursor, Monitor, journal::JOURNAL},
    params,
    span::Span,
    table::{Class, Key, Load, Pinned, Table},
};

/// One transport's registrations. Dropping it unpins them all, leased or not, except in a forked child, where
/// they are the parent's.
pub struct Cache<P: Pinner> {
    table: Table<P::Pin>,
    pinner: P,
    monitor: Monitor,
    /// How much of the journal the table reflects.
    cursor: Cursor,
    page: usize,
    /// The limits allow something to be kept.
    has_room: bool,
    counters: Counters,
    origin: Origin,
}

/// What to pin after a miss.
#[derive(Clone, Copy)]
struct Plan {
    span: Span,
    class: Class,
    allocation: Option<u64>,
}

impl<P: Pinner> Cache<P> {
    /// An empty cache. It fails only if `config` demands a monitor that the system denies.
    pub fn new(pinner: P, config: &Config) -> Result<Self> {
        let limit = Load { entries: config.number(&params::ENTRIES), bytes: config.number(&params::BYTES) };
        Ok(Self {
            table: Table::new(limit),
            pinner,
            monitor: Monitor::new(config)?,
            cursor: JOURNAL.end(),
            page: rustix::param::page_size(),
            has_room: limit.entries > 0 && limit.bytes > 0,
            counters: Counters::default(),
            origin: Origin::here(),
        })
    }

    /// Leases a registration that covers `bytes`, which must not be empty.
    ///
    /// The memory must stay as it is mapped until the lease is released, so release it before the user is told
    /// that the memory is free. Without `keep`, the registration ends with its last lease.
    ///
    /// The error is of kind `Limit` if there was a shortage that evicting did not cure.
    #[inline]
    pub fn acquire(
        &mut self,
        bytes: NonNull<[u8]>,
        rights: Rights,
        device: Option<Device>,
        keep: bool,
    ) -> Result<Lease> {
        let exact = Span::at(bytes.cast::<u8>().as_ptr().expose_provenance(), bytes.len());
        if exact.start < self.page && device.is_none() || exact.len() == 0 {
            return Err(error!(Invalid, "cannot register {} bytes at {:#x}", bytes.len(), exact.start));
        }
        let span = if device.is_none() { exact.rounded(self.page) } else { exact };
        let class = Class { rights, device, kept: keep && self.has_room };
        self.catch_up();
        while let Some(key) = self.table.find(span, class) {
            if self.table.is_anchored(key) || self.confirm(key, span) {
                self.counters.hits += 1;
                return Ok(self.table.lease(key, span));
            }
        }
        self.miss(span, class)
    }

    /// The registration behind `lease`.
    #[inline]
    pub fn pin(&self, lease: &Lease) -> &P::Pin {
        &self.table.leased(lease).pin
    }

    /// The address at which that registration starts.
    #[inline]
    pub fn start(&self, lease: &Lease) -> usize {
        self.table.leased(lease).span.start
    }

    /// Ends a lease. The NIC must have finished with the memory.
    #[inline]
    pub fn release(&mut self, lease: Lease) {
        self.table.release(lease);
        self.unpin_retired();
    }

    /// Lets the memory of `lease` be freed before its release, for an operation that the NIC has not given back.
    /// The registration stays until then, and serves no new lease.
    pub fn disown(&mut self, lease: &Lease) {
        self.table.withdraw_leased(lease);
    }

    /// Unpins idle registrations whose memory has gone. With no news it costs one load, so call it on each poll.
    #[inline]
    pub fn poll(&mut self) {
        if self.cursor != JOURNAL.end() {
            self.read_journal();
        }
    }

    /// Unpins every idle registration, for a transport that is short of locked memory for its own buffers.
    /// Returns whether there was any.
    pub fn evict_idle(&mut self) -> bool {
        self.evict(usize::MAX)
    }

    /// The statistics.
    pub fn counters(&self) -> Counters {
        let Load { entries, bytes } = self.table.load();
        Counters {
            evictions: self.table.evictions(),
            entries: entries as u64,
            bytes: bytes as u64,
            ..self.counters
        }
    }

    /// The pinner.
    pub fn pinner(&self) -> &P {
        &self.pinner
    }

    /// The pinner, to change.
    pub fn pinner_mut(&mut self) -> &mut P {
        &mut self.pinner
    }

    /// Applies every change whose system call has returned.
    #[inline]
    fn catch_up(&mut self) {
        self.monitor.wait_for_journal();
        self.poll();
    }

    #[cold]
    fn read_journal(&mut self) {
        self.cursor = JOURNAL.read(self.cursor, |gone| {
            self.counters.invalidations +=
                self.table.withdraw_if(gone, |entry| entry.class.kept && entry.class.device.is_none());
        });
        self.unpin_retired();
    }

    /// Checks an entry that no lease vouches for, and withdraws it unless it is right for `span`.
    #[inline]
    fn confirm(&mut self, key: Key, span: Span) -> bool {
        let entry = self.table.get(key);
        let sound = match entry.class.device {
            Some(device) => device::id(device, span.start) == entry.allocation,
            None => self.monitor.confirm(span),
        };
        self.catch_up();
        if !sound && self.table.is_listed(key) {
            self.counters.invalidations += 1;
            self.table.withdraw(key);
            self.unpin_retired();
        }
        self.table.is_listed(key)
    }

    #[cold]
    fn miss(&mut self, span: Span, class: Class) -> Result<Lease> {
        let exact = Plan { span, class: Class { kept: false, ..class }, allocation: None };
        let kept = if class.kept { self.plan_to_keep(span, class) } else { None };
        let mut plan = kept.unwrap_or(exact);
        let pin = loop {
            let bytes = plan.span.bytes().unwrap_or_else(|| unreachable!("no plan starts at address 0"));
            match self.pinner.pin(bytes, class.rights, class.device) {
                Ok(pin) => break pin,
                // The extra may be what is too much, or another thread may just have unmapped it.
                Err(_) if plan.span != span => plan.span = span,
                Err(Refusal::Shortage(_)) if self.evict(span.len()) => {}
                Err(Refusal::Shortage(cause)) => return Err(self.exhausted(span, class, &cause)),
                Err(Refusal::Final(cause)) => return Err(cause),
            }
        };
        self.counters.registrations += 1;
        self.counters.uncached += u64::from(class.kept && kept.is_none());
        let pinned = Pinned { pin, span: plan.span, class: plan.class, allocation: plan.allocation };
        let lease = self.table.insert(pinned, span);
        self.unpin_retired();
        Ok(lease)
    }

    /// A plan for an entry that may outlive its leases, if something will tell when its memory goes.
    fn plan_to_keep(&mut self, span: Span, class: Class) -> Option<Plan> {
        let Some(device) = class.device else {
            // Watching comes before pinning, so that no change falls between the two.
            let watched = self.monitor.watch(span);
            self.catch_up();
            return watched.then(|| Plan { span: self.table.widened(span, class), class, allocation: None });
        };
        let found = device::allocation(device, span)?;
        let allocation = Some(found.id);
        self.counters.invalidations += self.table.withdraw_if(found.span, |entry| {
            entry.class.kept && entry.class.device == class.device && entry.allocation != allocation
        });
        self.unpin_retired();
        let span = self.table.widened(span.rounded(device::PAGE), class).clipped(found.span);
        Some(Plan { span, class, allocation })
    }

    /// Evicts until `wanted` bytes are free or nothing is idle. Returns whether it freed any.
    fn evict(&mut self, wanted: usize) -> bool {
        let mut freed = 0;
        while freed < wanted
            && let Some(len) = self.table.evict()
        {
            freed += len;
        }
        self.unpin_retired();
        freed > 0
    }

    /// The error for a shortage with nothing left to evict.
    fn exhausted(&self, span: Span, class: Class, cause: &Error) -> Error {
        let (wanted, held) = (span.len().div_ceil(1024), self.table.load().bytes.div_ceil(1024));
        let limit = match (class.device, getrlimit(Resource::Memlock).current) {
            (Some(device), _) => format!("{device} or the NIC can map no more"),
            (None, Some(limit)) => {
                format!("the locked-memory limit is {} KiB (raise ulimit -l)", limit / 1024)
            }
            (None, None) => "there is no locked-memory limit, so the NIC or the host is full".to_owned(),
        };
        error!(Limit, "cannot register {wanted} KiB beside the {held} KiB in use: {limit}: {cause}")
    }

    #[inline]
    fn unpin_retired(&mut self) {
        while let Some(pin) = self.table.pop_retired() {
            self.unpin(pin);
        }
    }

    fn unpin(&mut self, pin: P::Pin) {
        if self.origin.is_here() { self.pinner.unpin(pin) } else { std::mem::forget(pin) }
    }
}

impl<P: Pinner> Drop for Cache<P> {
    fn drop(&mut self) {
        self.table.drain().for_each(|pin| self.unpin(pin));
    }
}
