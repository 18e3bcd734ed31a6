//! Address vectors. Both kinds are a table of names, to which an endpoint connects when it first uses one.

use std::{
    collections::BTreeSet,
    ffi::{c_char, c_int, c_void},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use corewire::ShortAddress;
use corewire_libfabric_sys::*;
use rustc_hash::FxHashMap;

use crate::{
    domain::Domain,
    errno::{Errno, Result},
    object::{
        Head, Object, absent4, absent6, absent8, array, calls, copy_out, copy_text, guarded, lock,
        only_close, output, publish, table,
    },
};

type Name = [u8; ShortAddress::SIZE];

#[repr(C)]
pub struct Av {
    head: Head<fid_av>,
    /// Endpoints forget what they have looked up when this changes.
    removals: AtomicU64,
    names: Mutex<Names>,
    pub domain: Arc<Domain>,
}

// SAFETY: see the struct.
unsafe impl Object for Av {
    type Public = fid_av;
    const CLASS: u32 = FI_CLASS_AV;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops = only_close::<Av>();
        &OPERATIONS
    }
}

static TABLE: fi_ops_av = fi_ops_av {
    size: size_of::<fi_ops_av>(),
    insert: Some(insert),
    insertsvc: Some(absent6),
    insertsym: Some(absent8),
    remove: Some(remove),
    lookup: Some(lookup),
    straddr: Some(straddr),
    av_set: Some(absent4),
};

#[derive(Default)]
struct Names {
    table: Vec<Option<ShortAddress>>,
    free: BTreeSet<usize>,
    /// The first place of each name, by its mark.
    places: FxHashMap<u64, usize>,
}

impl Names {
    /// Takes the lowest free place, even for a name that has one.
    fn insert(&mut self, name: ShortAddress) -> fi_addr_t {
        let place = self.free.pop_first().unwrap_or_else(|| {
            self.table.push(None);
            self.table.len() - 1
        });
        self.table[place] = Some(name);
        self.places.entry(name.mark()).or_insert(place);
        place as fi_addr_t
    }

    fn get(&self, address: fi_addr_t) -> Result<ShortAddress> {
        self.table.get(address as usize).copied().flatten().ok_or(Errno::INVALID)
    }

    fn remove(&mut self, address: fi_addr_t) -> Result<()> {
        let (mark, place) = (self.get(address)?.mark(), address as usize);
        let has_duplicates = self.table.len() - self.free.len() > self.places.len();
        self.table[place] = None;
        self.free.insert(place);
        self.places.remove(&mark);
        let is_same = |name: &Option<ShortAddress>| name.is_some_and(|name| name.mark() == mark);
        let other = has_duplicates.then(|| self.table.iter().position(is_same)).flatten();
        self.places.extend(other.map(|other| (mark, other)));
        Ok(())
    }

    fn find(&self, mark: u64) -> fi_addr_t {
        self.places.get(&mark).map_or(FI_ADDR_UNSPEC, |&place| place as fi_addr_t)
    }
}

impl Av {
    pub fn name(&self, address: fi_addr_t) -> Result<ShortAddress> {
        lock(&self.names).get(address)
    }

    /// The address of the context with this `mark`, or `FI_ADDR_NOTAVAIL`.
    pub fn find(&self, mark: u64) -> fi_addr_t {
        lock(&self.names).find(mark)
    }

    #[inline(always)]
    pub fn removals(&self) -> u64 {
        self.removals.load(Relaxed)
    }
}

calls! {
    impl Domain as fid_domain => c_int;

    pub fn open(domain, attr: *mut fi_av_attr, handle: *mut *mut fid_av, context: *mut c_void) {
        let attr = output(attr)?;
        Errno::INVALID.unless(attr.type_ <= FI_AV_TABLE)?;
        Errno::NOT_IMPLEMENTED.unless(attr.name.is_null() && attr.flags & !FI_SYMMETRIC == 0)?;
        if attr.type_ == FI_AV_UNSPEC {
            attr.type_ = FI_AV_TABLE;
        }
        let head = fid_av { fid: Av::fid(context), ops: table(&TABLE) }.into();
        let av = Av { head, removals: 0.into(), names: Mutex::default(), domain: domain.share()? };
        output(handle).map(|handle| publish(av, handle))
    }
}

calls! {
    impl Av as fid_av => c_int;

    fn insert(av, names: *const c_void, count: usize, addresses: *mut fi_addr_t, flags: u64, errors: *mut c_void) {
        Errno::BAD_FLAGS.unless(flags & !(FI_MORE | FI_SYNC_ERR) == 0)?;
        Errno::INVALID.unless(flags & FI_SYNC_ERR == 0 || !errors.is_null())?;
        let (mut table, mut inserted) = (lock(&av.names), 0usize);
        for (index, name) in array(names.cast::<Name>(), count, c_int::MAX as usize)?.iter().enumerate() {
            let address = ShortAddress::from_bytes(name).map(|name| table.insert(name)).map_err(Errno::from);
            inserted += usize::from(address.is_ok());
            if !addresses.is_null() {
                addresses.add(index).write(address.unwrap_or(FI_ADDR_UNSPEC));
            }
            if flags & FI_SYNC_ERR != 0 {
                errors.cast::<c_int>().add(index).write(address.err().map_or(0, |Errno(errno)| errno));
            }
        }
        Ok(inserted)
    }

    fn remove(av, addresses: *mut fi_addr_t, count: usize, flags: u64) {
        Errno::BAD_FLAGS.unless(flags == 0)?;
        let mut table = lock(&av.names);
        av.removals.fetch_add(1, Relaxed);
        array(addresses, count, c_int::MAX as usize)?.iter().try_for_each(|&address| table.remove(address))
    }

    fn lookup(av, address: fi_addr_t, name: *mut c_void, len: *mut usize) {
        let len = output(len)?;
        copy_out(av.name(address)?.as_bytes(), name, *len);
        *len = ShortAddress::SIZE;
        Ok(())
    }
}

/// It shows only the mark, since the rest of a name is secret.
unsafe extern "C" fn straddr(
    _: *mut fid_av,
    name: *const c_void,
    text: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: the manual's terms.
    guarded(|| unsafe {
        let name = name.cast::<Name>().as_ref().and_then(|name| ShortAddress::from_bytes(name).ok());
        let shown =
            name.map_or("corewire://invalid".to_owned(), |name| format!("corewire://{:016x}", name.mark()));
        let len = output(len)?;
        copy_text(shown.as_bytes(), text, *len);
        *len = shown.len() + 1;
        Ok(())
    });
    text
}

#[cfg(test)]
mod tests {
    use corewire::{Options, Single};

    use super::*;

    fn name() -> ShortAddress {
        let options = Options::new().unwrap().set("transports", "self").unwrap();
        ShortAddress::of(options.open::<Single>().unwrap().address()).unwrap()
    }

    #[test]
    fn a_name_takes_the_lowest_free_place_and_is_found_until_its_last_copy_is_removed() {
        let (mut names, [first, second, third]) = (Names::default(), [name(), name(), name()]);
        assert_eq!([first, second, first].map(|name| names.insert(name)), [0, 1, 2]);
        assert_eq!([names.remove(1), names.remove(0)], [Ok(()); 2]);
        assert_eq!([names.remove(1), names.remove(3)], [Err(Errno::INVALID); 2]);
        assert_eq!([first, second].map(|name| names.find(name.mark())), [2, FI_ADDR_UNSPEC]);
        assert_eq!([third, second, third].map(|name| names.insert(name)), [0, 1, 3]);
        assert_eq!(names.get(0).unwrap().as_bytes(), third.as_bytes());
    }
}
