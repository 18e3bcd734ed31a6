//! Memory regions. A key is looked up by the target of each access, so any number serves, and nothing is pinned.

use std::{
    ffi::{c_int, c_void},
    ptr::{self, NonNull},
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use corewire::raw::View;
use corewire_libfabric_sys::*;
use rustc_hash::FxHashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{
    counter::Counter,
    domain::Domain,
    endpoint::Endpoint,
    errno::{Errno, Result},
    object::{self, Head, Object, array, calls, given, guarded, lock, only_close, output, publish, share},
};

const REMOTE: u64 = FI_REMOTE_READ | FI_REMOTE_WRITE;
/// How long a close waits for the large accesses that are under way.
const PATIENCE: Duration = Duration::from_secs(5);

/// Some bytes of a peer's region.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Range {
    pub key: u64,
    pub address: u64,
    pub len: u64,
}

/// What peers may reach. Whatever uses the memory outside the lock of its table holds a count.
#[derive(Default)]
pub struct Region {
    /// A region may be the whole address space, so this may be 0.
    start: usize,
    len: usize,
    access: u64,
    /// No access begins, but the key is still its own.
    is_closing: AtomicBool,
    pub counter: OnceLock<Arc<Counter>>,
}

/// A domain's regions, by key.
pub struct Regions {
    table: FxHashMap<u64, Arc<Region>>,
    is_by_address: bool,
    /// The last key, if the provider chooses them.
    last_key: Option<u64>,
}

impl Regions {
    pub fn new(mode: c_int) -> Self {
        let has = |bit| mode & (bit | FI_MR_BASIC as c_int) != 0;
        Self {
            table: FxHashMap::default(),
            is_by_address: has(FI_MR_VIRT_ADDR),
            last_key: has(FI_MR_PROV_KEY).then_some(0),
        }
    }

    /// Returns its key. A region that peers cannot reach needs none of its own.
    fn insert(&mut self, region: &Arc<Region>, requested: u64) -> Result<u64> {
        self.last_key = self.last_key.map(|last| last + 1);
        let key = self.last_key.unwrap_or(requested);
        if region.access & REMOTE != 0 {
            Errno::KEY_REJECTED.unless(key != FI_KEY_NOTAVAIL)?;
            Errno::NO_KEY.unless(!self.table.contains_key(&key))?;
            self.table.insert(key, region.clone());
        }
        Ok(key)
    }

    /// Removes the `region` that has this `key`, and calls `wait` until no access is under way. If that fails, it stays.
    fn remove(
        this: &Mutex<Self>,
        key: u64,
        region: &Arc<Region>,
        mut wait: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        if region.access & REMOTE == 0 {
            return Ok(());
        }
        loop {
            let mut regions = lock(this);
            // The caller has one count, and the table another.
            if Arc::strong_count(region) == 2 {
                regions.table.remove(&key);
                return Ok(());
            }
            region.is_closing.store(true, Relaxed);
            drop(regions);
            wait().inspect_err(|_| region.is_closing.store(false, Relaxed))?;
        }
    }

    /// The memory of `ranges`, if their regions have all these `rights`.
    #[inline]
    pub fn view(&self, ranges: &[Range], rights: u64) -> Result<View> {
        match ranges {
            [only] => self.locate(only, rights).map(View::from),
            _ => Ok(View::vector(
                ranges.iter().map(|range| self.locate(range, rights)).collect::<Result<Vec<_>>>()?,
            )?),
        }
    }

    /// The regions of `ranges`, each once.
    #[inline]
    pub fn touched<'a>(&'a self, ranges: &'a [Range]) -> impl Iterator<Item = &'a Arc<Region>> {
        let is_first =
            |&(index, range): &(usize, &Range)| ranges[..index].iter().all(|other| other.key != range.key);
        ranges.iter().enumerate().filter(is_first).filter_map(|(_, range)| self.table.get(&range.key))
    }

    #[inline]
    fn locate(&self, &Range { key, address, len }: &Range, rights: u64) -> Result<NonNull<[u8]>> {
        if len == 0 {
            return Ok(NonNull::from(&[][..]));
        }
        let allows =
            |region: &&Arc<Region>| region.access & rights == rights && !region.is_closing.load(Relaxed);
        let region = self.table.get(&key).filter(allows).ok_or(Errno::ACCESS)?;
        let offset = address.checked_sub(if self.is_by_address { region.start as u64 } else { 0 });
        let fits = |offset: &u64| offset.checked_add(len).is_some_and(|end| end <= region.len as u64);
        let offset = offset.filter(fits).filter(|_| isize::try_from(len).is_ok()).ok_or(Errno::ACCESS)?;
        let start = NonNull::new(ptr::with_exposed_provenance_mut(region.start + offset as usize));
        Ok(NonNull::slice_from_raw_parts(start.ok_or(Errno::ACCESS)?, len as usize))
    }
}

#[repr(C)]
pub struct Mr {
    head: Head<fid_mr>,
    key: u64,
    region: Arc<Region>,
    domain: Arc<Domain>,
}

// SAFETY: see the struct.
unsafe impl Object for Mr {
    type Public = fid_mr;
    const CLASS: u32 = FI_CLASS_MR;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops =
            fi_ops { close: Some(close), bind: Some(bind), control: Some(control), ..only_close::<Mr>() };
        &OPERATIONS
    }
}

pub static TABLE: fi_ops_mr =
    fi_ops_mr { size: size_of::<fi_ops_mr>(), reg: Some(reg), regv: Some(regv), regattr: Some(regattr) };

impl Mr {
    fn register(domain: &Domain, memory: &[iovec], attr: fi_mr_attr, flags: u64) -> Result<Self> {
        let (&[iovec { iov_base, iov_len: len }], 0) = (memory, attr.offset) else {
            return Err(Errno::INVALID);
        };
        Errno::BAD_FLAGS.unless(flags & !FI_RMA_EVENT == 0)?;
        let start = iov_base.expose_provenance();
        Errno::INVALID.unless(start.checked_add(len).is_some())?;
        let region = Arc::new(Region { start, len, access: attr.access, ..Region::default() });
        let key = lock(&domain.regions).insert(&region, attr.requested_key)?;
        let head = fid_mr { fid: Self::fid(attr.context), mem_desc: ptr::null_mut(), key }.into();
        Ok(Self { head, key, region, domain: domain.share()? })
    }

    fn withdraw(&self) -> Result<()> {
        let mut start = None;
        Regions::remove(&self.domain.regions, self.key, &self.region, || {
            Errno::BUSY.unless(start.get_or_insert_with(Instant::now).elapsed() < PATIENCE)?;
            thread::yield_now();
            let _guard = self.domain.serializer.enter();
            self.domain.endpoints.progress()
        })
    }
}

unsafe extern "C" fn close(handle: *mut fid) -> c_int {
    // SAFETY: the manual's terms.
    unsafe {
        match guarded(|| (*handle.cast::<Mr>()).withdraw()) {
            0 => object::close::<Mr>(handle),
            error => error as c_int,
        }
    }
}

calls! {
    impl Domain as fid => c_int;

    fn reg(
        domain, start: *const c_void, len: usize, access: u64, offset: u64, key: u64, flags: u64,
        handle: *mut *mut fid_mr, context: *mut c_void,
    ) {
        let (memory, handle) = ([iovec { iov_base: start.cast_mut(), iov_len: len }], output(handle)?);
        let attr = fi_mr_attr { access, offset, requested_key: key, context, ..Default::default() };
        Mr::register(domain, &memory, attr, flags).map(|mr| publish(mr, handle))
    }

    fn regv(
        domain, memory: *const iovec, count: usize, access: u64, offset: u64, key: u64, flags: u64,
        handle: *mut *mut fid_mr, context: *mut c_void,
    ) {
        let (memory, handle) = (array(memory, count, 1)?, output(handle)?);
        let attr = fi_mr_attr { access, offset, requested_key: key, context, ..Default::default() };
        Mr::register(domain, memory, attr, flags).map(|mr| publish(mr, handle))
    }

    fn regattr(domain, attr: *const fi_mr_attr, flags: u64, handle: *mut *mut fid_mr) {
        // Without FI_HMEM the fields after these are ignored, and an old application has none.
        Errno::INVALID.unless(!attr.is_null())?;
        let fi_mr_attr { mr_iov, iov_count, access, offset, requested_key, context, .. } = *attr;
        Errno::INVALID.unless(domain.fabric.api() < Version::new(1, 5) || (*attr).auth_key_size == 0)?;
        let (memory, handle) = (array(mr_iov, iov_count, 1)?, output(handle)?);
        let attr = fi_mr_attr { access, offset, requested_key, context, ..Default::default() };
        Mr::register(domain, memory, attr, flags).map(|mr| publish(mr, handle))
    }
}

calls! {
    impl Mr as fid => c_int;

    fn bind(mr, object: *mut fid, flags: u64) {
        if given(object)?.fclass as u32 == Endpoint::CLASS {
            // Every endpoint of the domain serves it already.
            return mr.domain.check_same(&share::<Endpoint>(object)?.domain);
        }
        let counter = share::<Counter>(object)?;
        mr.domain.check_same(&counter.domain)?;
        Errno::BAD_FLAGS.unless(flags == FI_REMOTE_WRITE)?;
        mr.region.counter.set(counter).or(Err(Errno::INVALID))
    }

    fn control(_mr, command: c_int, _: *mut c_void) {
        // A region is enabled from the start, and follows any change to its pages.
        Errno::NOT_IMPLEMENTED.unless(matches!(command as u32, FI_ENABLE | FI_REFRESH))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region(start: usize, len: usize, access: u64) -> Arc<Region> {
        Arc::new(Region { start, len, access, ..Region::default() })
    }

    fn reach(regions: &Regions, key: u64, address: u64, len: u64) -> Result<usize> {
        regions.locate(&Range { key, address, len }, FI_REMOTE_READ).map(|bytes| bytes.addr().get())
    }

    #[test]
    fn an_access_needs_the_key_the_right_and_every_byte_within_the_region() {
        for (mode, base) in [(0, 0), (FI_MR_VIRT_ADDR, 0x1000)] {
            let mut regions = Regions::new(mode);
            regions.insert(&region(0x1000, 64, FI_REMOTE_READ), 7).unwrap();
            regions.insert(&region(0x1000, 64, FI_REMOTE_WRITE), 8).unwrap();
            assert_eq!(reach(&regions, 7, base + 60, 4), Ok(0x1000 + 60));
            let wrong = [
                (7, base + 61, 4),
                (7, base.wrapping_sub(1), 4),
                (7, base + 1, u64::MAX),
                (8, base, 4),
                (9, base, 4),
            ];
            assert_eq!(
                wrong.map(|(key, address, len)| reach(&regions, key, address, len)),
                [Err(Errno::ACCESS); 5]
            );
        }
    }

    #[test]
    fn a_closing_region_keeps_its_key_and_serves_again_if_the_close_fails() {
        let (regions, busy) = (Mutex::new(Regions::new(0)), region(8, 8, REMOTE));
        lock(&regions).insert(&busy, 7).unwrap();
        let mut access = Some(busy.clone());
        let give_up = || {
            assert_eq!(reach(&lock(&regions), 7, 0, 8), Err(Errno::ACCESS));
            assert_eq!(lock(&regions).insert(&region(8, 8, REMOTE), 7), Err(Errno::NO_KEY));
            Err(Errno::BUSY)
        };
        assert_eq!(Regions::remove(&regions, 7, &busy, give_up), Err(Errno::BUSY));
        assert_eq!(reach(&lock(&regions), 7, 0, 8), Ok(8));
        assert_eq!(
            Regions::remove(&regions, 7, &busy, || access.take().map(drop).ok_or(Errno::BUSY)),
            Ok(())
        );
        assert_eq!(reach(&lock(&regions), 7, 0, 8), Err(Errno::ACCESS));
    }

    #[test]
    fn a_key_names_one_region_that_peers_can_reach() {
        let (mut regions, remote, local) = (Regions::new(0), region(8, 8, REMOTE), region(8, 8, FI_SEND));
        assert_eq!(
            [&remote, &local, &remote].map(|one| regions.insert(one, 7)),
            [Ok(7), Ok(7), Err(Errno::NO_KEY)]
        );
        assert_eq!(regions.insert(&remote, FI_KEY_NOTAVAIL), Err(Errno::KEY_REJECTED));
        let mut regions = Regions::new(FI_MR_BASIC as c_int);
        assert_ne!(regions.insert(&remote, 7).unwrap(), regions.insert(&remote, 7).unwrap());
    }
}
