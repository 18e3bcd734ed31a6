//! Completion queues. One grows as it must, so it is never overrun. An error keeps its place among the successes.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    ffi::{CStr, c_char, c_int, c_void},
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use corewire::Peer;
use corewire_libfabric_sys::*;

use crate::{
    domain::Domain,
    endpoint::{Endpoint, Endpoints},
    errno::{Errno, Failure, Result},
    object::{Head, Object, calls, copy_text, only_close, output, publish, table},
    offer::ERROR_DATA_SIZE,
    serializer::Serializer,
    wait::Waiter,
};

/// A read that the queue can fill makes no progress, but for one in this many.
const STRIDE: u8 = 16;

/// A finished operation.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Each other format is a prefix of this one.
    pub public: fi_cq_tagged_entry,
    /// Its entries go when it closes.
    pub endpoint: NonNull<Endpoint>,
    pub source: Option<Peer>,
}

/// An operation that has failed.
struct Fault {
    entry: Entry,
    failure: Failure,
    /// The bytes that did not fit.
    overflow: usize,
    /// The successes that have come after it, and before the next.
    followers: VecDeque<Entry>,
}

#[derive(Default)]
struct Queue {
    /// Those that have come before any fault.
    successes: VecDeque<Entry>,
    faults: VecDeque<Fault>,
}

#[repr(C)]
pub struct Cq {
    head: Head<fid_cq>,
    serializer: Serializer,
    queue: RefCell<Queue>,
    pub endpoints: Endpoints,
    reads: Cell<u8>,
    waiter: Waiter,
    /// How many times `fi_cq_signal` has been called, and how many of those calls have ended a wait.
    signals: AtomicU64,
    signals_heard: AtomicU64,
    /// The text of the last error, for a user who has given no buffer.
    error_data: RefCell<[c_char; ERROR_DATA_SIZE]>,
    pub domain: Arc<Domain>,
}

// SAFETY: its state is used only inside its serializer.
unsafe impl Send for Cq {}
// SAFETY: as above.
unsafe impl Sync for Cq {}

// SAFETY: see the struct.
unsafe impl Object for Cq {
    type Public = fid_cq;
    const CLASS: u32 = FI_CLASS_CQ;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops = fi_ops { control: Some(control), ..only_close::<Cq>() };
        &OPERATIONS
    }
}

impl Cq {
    #[inline(always)]
    pub fn push(&self, entry: Entry) {
        let Queue { successes, faults } = &mut *self.queue.borrow_mut();
        faults.back_mut().map_or(successes, |fault| &mut fault.followers).push_back(entry);
        self.waiter.notify();
    }

    pub fn push_fault(&self, entry: Entry, failure: Failure, overflow: usize) {
        self.queue.borrow_mut().faults.push_back(Fault {
            entry,
            failure,
            overflow,
            followers: VecDeque::new(),
        });
        self.waiter.notify();
    }

    /// Forgets an `endpoint` that is closing, and its entries.
    pub fn detach(&self, endpoint: &Endpoint) {
        self.endpoints.remove(endpoint);
        let stays = |entry: &Entry| !ptr::eq(entry.endpoint.as_ptr(), endpoint);
        let Queue { successes, faults } = self.queue.take();
        successes.into_iter().filter(stays).for_each(|entry| self.push(entry));
        for Fault { entry, failure, overflow, followers } in faults {
            if stays(&entry) {
                self.push_fault(entry, failure, overflow);
            }
            followers.into_iter().filter(stays).for_each(|entry| self.push(entry));
        }
    }

    pub fn try_wait(&self) -> Result<()> {
        let _guard = self.serializer.enter();
        self.endpoints.progress()?;
        let queue = self.queue.borrow();
        Errno::AGAIN.unless(queue.successes.is_empty() && queue.faults.is_empty())?;
        self.waiter.arm(&self.endpoints)?;
        Errno::AGAIN.unless(!self.hear_signal(self.signals_heard.load(SeqCst)))
    }

    /// Whether there has been a signal since so many were `heard`.
    fn hear_signal(&self, heard: u64) -> bool {
        let signals = self.signals.load(SeqCst);
        signals != heard && (self.signals_heard.store(signals, SeqCst), true).1
    }

    /// # Safety
    ///
    /// `entries` has room for `count`, and so has `sources` unless it is null.
    #[inline(always)]
    unsafe fn read<F>(&self, entries: *mut F, count: usize, sources: *mut fi_addr_t) -> Result<usize> {
        if self.queue.borrow().successes.len() < count.max(1)
            || self.reads.replace((self.reads.get() + 1) % STRIDE) == 0
        {
            self.endpoints.progress()?;
        }
        let Queue { successes, faults } = &mut *self.queue.borrow_mut();
        if successes.is_empty() {
            return Err(if faults.is_empty() { Errno::AGAIN } else { Errno::AVAILABLE });
        }
        let mut taken = 0;
        while taken < count
            && let Some(entry) = successes.front()
        {
            // SAFETY: the caller's promise, and an entry's endpoint is open.
            unsafe {
                ptr::copy_nonoverlapping((&raw const entry.public).cast::<F>(), entries.add(taken), 1);
                if !sources.is_null() {
                    sources.add(taken).write(entry.endpoint.as_ref().address_of(entry.source));
                }
            }
            successes.pop_front();
            taken += 1;
        }
        if successes.is_empty() {
            // It starts again at the front of its memory, which is in the cache.
            successes.clear();
        }
        Ok(taken)
    }

    /// # Safety
    ///
    /// As [`read`](Self::read).
    unsafe fn wait<F>(
        &self,
        entries: *mut F,
        count: usize,
        sources: *mut fi_addr_t,
        timeout: c_int,
    ) -> Result<usize> {
        // SAFETY: the caller's promise.
        let (heard, read) =
            (self.signals_heard.load(SeqCst), || unsafe { self.read(entries, count, sources) });
        let ended =
            self.waiter.block((&self.serializer, &self.endpoints), timeout, || self.hear_signal(heard), read);
        ended.map_err(|errno| if errno == Errno::TIMED_OUT { Errno::AGAIN } else { errno })
    }

    /// # Safety
    ///
    /// `place` is an entry of the application's version.
    unsafe fn read_fault(&self, place: NonNull<fi_cq_err_entry>) -> Result<()> {
        let Queue { successes, faults } = &mut *self.queue.borrow_mut();
        let Fault { entry, failure: Failure { errno: Errno(errno), cause }, overflow, followers } =
            faults.pop_front().ok_or(Errno::AGAIN)?;
        successes.extend(followers);
        let (place, api) = (place.as_ptr(), self.domain.fabric.api());
        // SAFETY: the caller's promise. It starts as the other entries do, and has each later field from its version on.
        unsafe {
            place.cast::<fi_cq_tagged_entry>().write(entry.public);
            ((*place).olen, (*place).err, (*place).prov_errno) = (overflow, errno, errno);
            let has_size = api >= Version::new(1, 5);
            let given =
                (has_size && (*place).err_data_size > 0).then(|| ((*place).err_data, (*place).err_data_size));
            let (buffer, room) = given.unwrap_or((self.error_data.as_ptr().cast(), ERROR_DATA_SIZE));
            let len = cause.map(|cause| copy_text(cause.to_string().as_bytes(), buffer.cast(), room));
            // With no cause nothing is written there, and a pointer that the user has given stays.
            (*place).err_data = if len.is_some() || given.is_some() { buffer } else { ptr::null_mut() };
            if has_size {
                (*place).err_data_size = len.unwrap_or(0);
            }
            if api >= Version::new(1, 20) {
                place.add(1).cast::<fi_addr_t>().write(entry.endpoint.as_ref().address_of(entry.source));
            }
        }
        Ok(())
    }
}

/// The table for one format of entries.
macro_rules! format_table {
    ($format:ty) => {{
        calls! {
            impl Cq as fid_cq => isize, holding serializer;

            fn read(cq, entries: *mut c_void, count: usize) {
                cq.read(entries.cast::<$format>(), count, ptr::null_mut())
            }

            fn readfrom(cq, entries: *mut c_void, count: usize, sources: *mut fi_addr_t) {
                cq.read(entries.cast::<$format>(), count, sources)
            }
        }
        calls! {
            impl Cq as fid_cq => isize;

            fn sread(cq, entries: *mut c_void, count: usize, _: *const c_void, timeout: c_int) {
                cq.wait(entries.cast::<$format>(), count, ptr::null_mut(), timeout)
            }

            fn sreadfrom(cq, entries: *mut c_void, count: usize, sources: *mut fi_addr_t, _: *const c_void, timeout: c_int) {
                cq.wait(entries.cast::<$format>(), count, sources, timeout)
            }
        }
        static TABLE: fi_ops_cq = fi_ops_cq {
            size: size_of::<fi_ops_cq>(),
            read: Some(read),
            readfrom: Some(readfrom),
            readerr: Some(readerr),
            sread: Some(sread),
            sreadfrom: Some(sreadfrom),
            signal: Some(signal),
            strerror: Some(strerror),
        };
        table(&TABLE)
    }};
}

fn table_for(format: fi_cq_format) -> Result<*mut fi_ops_cq> {
    Ok(match format {
        FI_CQ_FORMAT_UNSPEC | FI_CQ_FORMAT_CONTEXT => format_table!(fi_cq_entry),
        FI_CQ_FORMAT_MSG => format_table!(fi_cq_msg_entry),
        FI_CQ_FORMAT_DATA => format_table!(fi_cq_data_entry),
        FI_CQ_FORMAT_TAGGED => format_table!(fi_cq_tagged_entry),
        _ => return Err(Errno::INVALID),
    })
}

calls! {
    impl Domain as fid_domain => c_int;

    pub fn open(domain, attr: *mut fi_cq_attr, handle: *mut *mut fid_cq, context: *mut c_void) {
        let attr = output(attr)?;
        Errno::BAD_FLAGS.unless(attr.flags & !FI_AFFINITY == 0)?;
        let cq = Cq {
            head: fid_cq { fid: Cq::fid(context), ops: table_for(attr.format)? }.into(),
            serializer: domain.serializer.clone(),
            queue: RefCell::default(),
            endpoints: Endpoints::default(),
            reads: 0.into(),
            waiter: Waiter::new(attr.wait_obj)?,
            signals: 0.into(),
            signals_heard: 0.into(),
            error_data: [0; _].into(),
            domain: domain.share()?,
        };
        if attr.format == FI_CQ_FORMAT_UNSPEC {
            attr.format = FI_CQ_FORMAT_CONTEXT;
        }
        output(handle).map(|handle| publish(cq, handle))
    }
}

calls! {
    impl Cq as fid => c_int;

    fn control(cq, command: c_int, argument: *mut c_void) {
        cq.waiter.control(command, argument)
    }
}

calls! {
    impl Cq as fid_cq => c_int;

    fn signal(cq) {
        cq.signals.fetch_add(1, SeqCst);
        cq.waiter.ring();
        Ok(())
    }
}

calls! {
    impl Cq as fid_cq => isize, holding serializer;

    fn readerr(cq, place: *mut fi_cq_err_entry, _: u64) {
        cq.read_fault(NonNull::new(place).ok_or(Errno::INVALID)?).map(|()| 1usize)
    }
}

/// For either kind of queue. An error's data, if it has any, is its text.
pub unsafe extern "C" fn strerror<Q>(
    _: *mut Q,
    errno: c_int,
    data: *const c_void,
    buffer: *mut c_char,
    room: usize,
) -> *const c_char {
    // SAFETY: the manual's terms.
    unsafe {
        let text = match Errno(errno).fixed_text() {
            Some(text) => text.as_ptr(),
            None if data.is_null() => libc::strerror(errno).cast_const(),
            None => data.cast(),
        };
        if copy_text(CStr::from_ptr(text).to_bytes(), buffer, room) > 0 { buffer } else { text }
    }
}
