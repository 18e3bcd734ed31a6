//! The cache: the [table](crate::table), with the pinner and the monitor around it.

use std::ptr::NonNull;

use corewire_btl::{Device, Error, ErrorKind, Gpu, Result, error, fork::Origin, params::Config};
use rustix::process::{Resource, getrlimit};

use crate::{
    Counters, Lease, Pinner, Rights, cuda,
    monitor::{Cursor, Monitor, journal::JOURNAL},
    params,
    span::Span,
    table::{Class, Key, Load, Pinned, Table},
};

/// One transport's registrations. Dropping it unpins them all, leased or not, except in a forked child, where
/// they are the parent's.
pub struct Cache<P: Pinner> {
    table: Table<P::Pin>,
    /// What it pins with.
    pub pinner: P,
    monitor: Monitor,
    /// How much of the journal the table reflects.
    cursor: Cursor,
    page: usize,
    /// The limits allow something to be kept.
    has_room: bool,
    counters: Counters,
    origin: Origin,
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

    /// Leases a registration that covers `bytes`, which must not be empty, for the local NIC's use.
    ///
    /// The memory must stay as it is mapped until the lease is released, so release it before the user is told
    /// that the memory is free.
    ///
    /// The error is of kind `Limit` if there was a shortage that evicting did not cure.
    #[inline]
    pub fn acquire(&mut self, bytes: NonNull<[u8]>, rights: Rights, device: Option<Device>) -> Result<Lease> {
        debug_assert!(!rights.intersects(Rights::REMOTE), "a peer's right must not be kept");
        let exact = self.extent(bytes, device)?;
        let span = if device.is_none() { exact.rounded(self.page) } else { exact };
        let class = Class { rights, device, kept: self.has_room && device.is_none() };
        self.hit(exact, span, class).map_or_else(|| self.miss(span, class), Ok)
    }

    /// Like [`acquire`](Self::acquire) for host memory, but pins nothing that would end with the lease.
    pub fn acquire_kept(&mut self, bytes: NonNull<[u8]>, rights: Rights) -> Option<Lease> {
        debug_assert!(!rights.intersects(Rights::REMOTE), "a peer's right must not be kept");
        let exact = self.extent(bytes, None).ok()?;
        let (span, class) = (exact.rounded(self.page), Class { rights, device: None, kept: self.has_room });
        self.hit(exact, span, class).or_else(|| {
            let wide = self.watch(span, class)?;
            self.enter(span, wide, class).ok()
        })
    }

    /// Registers exactly `bytes`, under a key that is this region's alone. Local uses of those bytes share the
    /// registration until it is [revoked](Self::revoke).
    pub fn expose(&mut self, bytes: NonNull<[u8]>, rights: Rights, device: Option<Device>) -> Result<Lease> {
        let span = self.extent(bytes, device)?;
        // A device's pages are writable, so one registration can serve both puts and gets.
        let rights = if device.is_some() { rights | Rights::LOCAL_WRITE } else { rights };
        self.enter(span, span, Class { rights, device, kept: false })
    }

    /// Registers exactly `bytes` for peers to read. Nothing shares the registration, so it ends with its release.
    pub fn lend(&mut self, bytes: NonNull<[u8]>) -> Result<Lease> {
        let span = self.extent(bytes, None)?;
        let pinned =
            self.register(span, span, Class { rights: Rights::REMOTE_READ, device: None, kept: false })?;
        Ok(self.table.insert_unlisted(pinned))
    }

    /// Lets nothing more share a region's registration. Returns whether releasing `lease` is now all that is left to
    /// do, and is asked until it does.
    pub fn revoke(&mut self, lease: &Lease) -> bool {
        self.table.revoke(lease)
    }

    /// The registration behind `lease`.
    #[inline]
    pub fn pin(&self, lease: &Lease) -> &P::Pin {
        &self.table.leased(lease).pin
    }

    /// Ends a lease. The NIC must have finished with the memory.
    #[inline]
    pub fn release(&mut self, lease: Lease) {
        self.table.release(lease);
        self.unpin_retired();
    }

    /// Lets the memory of `lease` be freed before its release, for an operation that the NIC has not given back.
    /// The registration stays until then, serves no new lease, and holds up no [`revoke`](Self::revoke).
    pub fn disown(&mut self, lease: &Lease) {
        self.table.disown(lease);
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
            evictions: self.table.evictions,
            entries: entries as u64,
            bytes: bytes as u64,
            ..self.counters
        }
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
            self.counters.invalidations += self.table.withdraw_if(gone, |entry| entry.class.kept);
        });
        self.unpin_retired();
    }

    #[inline]
    fn extent(&self, bytes: NonNull<[u8]>, device: Option<Device>) -> Result<Span> {
        let exact = Span::at(bytes.cast::<u8>().as_ptr().expose_provenance(), bytes.len());
        if exact.start < self.page && device.is_none() || exact.len() == 0 {
            return Err(error!(Invalid, "cannot register {} bytes at {:#x}", bytes.len(), exact.start));
        }
        Ok(exact)
    }

    /// Leases an entry that has the `exact` bytes, which lie in the pages of `span`.
    #[inline]
    fn hit(&mut self, exact: Span, span: Span, class: Class) -> Option<Lease> {
        self.catch_up();
        while let Some(key) = self.table.find(exact, class) {
            if self.table.is_anchored(key) || self.confirm(key, span) {
                self.counters.hits += 1;
                return Some(self.table.lease(key, span));
            }
        }
        None
    }

    /// Checks an entry that no lease vouches for, and withdraws it unless it is right for `span`.
    #[inline]
    fn confirm(&mut self, key: Key, span: Span) -> bool {
        let sound = self.monitor.confirm(span);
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
        match self.watch(span, class) {
            Some(wide) => self.enter(span, wide, class),
            None => {
                let lease = self.enter(span, span, Class { kept: false, ..class })?;
                self.counters.uncached += u64::from(class.kept);
                Ok(lease)
            }
        }
    }

    /// What to pin for an entry that may outlive its leases, if the monitor will tell when `span` goes. Watching
    /// comes before pinning, so that no change falls between the two.
    fn watch(&mut self, span: Span, class: Class) -> Option<Span> {
        let watched = class.kept && self.monitor.watch(span);
        self.catch_up();
        watched.then(|| self.table.widened(span, class))
    }

    /// Makes an entry that others can find, and leases it for `span`.
    fn enter(&mut self, span: Span, wide: Span, class: Class) -> Result<Lease> {
        let pinned = self.register(span, wide, class)?;
        let lease = self.table.insert(pinned, span);
        self.unpin_retired();
        Ok(lease)
    }

    /// Pins `wide`, or else just `span`.
    fn register(&mut self, span: Span, mut wide: Span, class: Class) -> Result<Pinned<P::Pin>> {
        // A dma-buf's addresses are the user's invention, so they mean nothing to its exporter's driver.
        if let Some(Device::Gpu(Gpu::Cuda(_))) = class.device {
            cuda::synchronize_copies(span.start)?;
        }
        let pin = loop {
            match self.pinner.pin(
                wide.bytes().expect("no span starts at address 0"),
                class.rights,
                class.device,
            ) {
                Ok(pin) => break pin,
                // The extra may be what is too much, or another thread may just have unmapped it.
                Err(_) if wide != span => wide = span,
                Err(cause) if cause.kind() != ErrorKind::Limit => return Err(cause),
                Err(_) if self.evict(span.len()) => {}
                Err(cause) => return Err(self.exhausted(span, class, &cause)),
            }
        };
        self.counters.registrations += 1;
        Ok(Pinned { pin, span: wide, class })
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
