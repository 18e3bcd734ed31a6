//! Counters. One may count the accesses to a region, so reading it makes progress on every endpoint of its domain.

use std::{
    cell::Cell,
    ffi::{c_int, c_void},
    sync::Arc,
};

use corewire_libfabric_sys::*;

use crate::{
    domain::Domain,
    errno::{Errno, Result},
    object::{Head, Object, calls, given, guarded, only_close, output, publish, table},
    serializer::Serializer,
    wait::Waiter,
};

#[repr(C)]
pub struct Counter {
    head: Head<fid_cntr>,
    serializer: Serializer,
    successes: Cell<u64>,
    errors: Cell<u64>,
    /// Both, when the user last looked.
    seen: Cell<[u64; 2]>,
    waiter: Waiter,
    pub domain: Arc<Domain>,
}

// SAFETY: its state is used only inside its serializer.
unsafe impl Send for Counter {}
// SAFETY: as above.
unsafe impl Sync for Counter {}

// SAFETY: see the struct.
unsafe impl Object for Counter {
    type Public = fid_cntr;
    const CLASS: u32 = FI_CLASS_CNTR;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops = fi_ops { control: Some(control), ..only_close::<Counter>() };
        &OPERATIONS
    }
}

static TABLE: fi_ops_cntr = fi_ops_cntr {
    size: size_of::<fi_ops_cntr>(),
    read: Some(read::<0>),
    readerr: Some(read::<1>),
    add: Some(add),
    set: Some(set),
    wait: Some(wait),
    adderr: Some(adderr),
    seterr: Some(seterr),
};

impl Counter {
    #[inline]
    pub fn count_success(&self) {
        self.change(&self.successes, |count| count.wrapping_add(1));
    }

    pub fn count_error(&self) {
        self.change(&self.errors, |count| count.wrapping_add(1));
    }

    pub fn try_wait(&self) -> Result<()> {
        let _guard = self.serializer.enter();
        Errno::AGAIN.unless(self.seen.get() == self.look()?)?;
        self.waiter.arm(&self.domain.endpoints)
    }

    #[inline]
    fn change(&self, count: &Cell<u64>, change: impl FnOnce(u64) -> u64) {
        count.update(change);
        self.waiter.notify();
    }

    /// Makes progress, and gives the successes and the errors.
    fn look(&self) -> Result<[u64; 2]> {
        let progressed = self.domain.endpoints.progress();
        self.seen.set([self.successes.get(), self.errors.get()]);
        progressed.map(|()| self.seen.get())
    }
}

unsafe extern "C" fn read<const WHICH: usize>(handle: *mut fid_cntr) -> u64 {
    // SAFETY: the manual's terms.
    let counter = unsafe { &*handle.cast::<Counter>() };
    let mut count = 0;
    // It has no way to report an error.
    guarded(|| {
        let _guard = counter.serializer.enter();
        let looked = counter.look();
        count = counter.seen.get()[WHICH];
        looked.map(drop)
    });
    count
}

calls! {
    impl Domain as fid_domain => c_int;

    pub fn open(domain, attr: *mut fi_cntr_attr, handle: *mut *mut fid_cntr, context: *mut c_void) {
        let &fi_cntr_attr { events, wait_obj, flags, .. } = given(attr)?;
        Errno::NOT_IMPLEMENTED.unless(events == FI_CNTR_EVENTS_COMP)?;
        Errno::BAD_FLAGS.unless(flags == 0)?;
        let counter = Counter {
            head: fid_cntr { fid: Counter::fid(context), ops: table(&TABLE) }.into(),
            serializer: domain.serializer.clone(),
            successes: 0.into(),
            errors: 0.into(),
            seen: Cell::default(),
            waiter: Waiter::new(wait_obj)?,
            domain: domain.share()?,
        };
        output(handle).map(|handle| publish(counter, handle))
    }
}

calls! {
    impl Counter as fid => c_int;

    fn control(counter, command: c_int, argument: *mut c_void) {
        counter.waiter.control(command, argument)
    }
}

calls! {
    impl Counter as fid_cntr => c_int, holding serializer;

    fn add(counter, value: u64) {
        counter.change(&counter.successes, |count| count.wrapping_add(value));
        Ok(())
    }

    fn set(counter, value: u64) {
        counter.change(&counter.successes, |_| value);
        Ok(())
    }

    fn adderr(counter, value: u64) {
        counter.change(&counter.errors, |count| count.wrapping_add(value));
        Ok(())
    }

    fn seterr(counter, value: u64) {
        counter.change(&counter.errors, |_| value);
        Ok(())
    }
}

calls! {
    impl Counter as fid_cntr => c_int;

    fn wait(counter, threshold: u64, timeout: c_int) {
        let mut errors_before = None;
        counter.waiter.block((&counter.serializer, &counter.domain.endpoints), timeout, || false, || {
            let before = *errors_before.get_or_insert(counter.errors.get());
            match counter.look()? {
                [successes, _] if successes >= threshold => Ok(()),
                [_, errors] => Err(if errors == before { Errno::AGAIN } else { Errno::AVAILABLE }),
            }
        })
    }
}
