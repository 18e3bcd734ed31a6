//! Event queues. No control operation is asynchronous, so one holds only what its user writes to it.

use std::{
    cell::RefCell,
    collections::VecDeque,
    ffi::{c_int, c_void},
    sync::Arc,
};

use corewire_libfabric_sys::*;

use crate::{
    cq,
    endpoint::Endpoints,
    errno::{Errno, Result},
    fabric::Fabric,
    object::{Head, Object, array, calls, copy_out, given, only_close, output, publish, share, table},
    serializer::Serializer,
    wait::Waiter,
};

#[repr(C)]
pub struct Eq {
    head: Head<fid_eq>,
    serializer: Serializer,
    events: RefCell<VecDeque<(u32, Box<[u8]>)>>,
    waiter: Waiter,
    is_writable: bool,
    _fabric: Arc<Fabric>,
}

// SAFETY: its state is used only inside its serializer.
unsafe impl Send for Eq {}
// SAFETY: as above.
unsafe impl Sync for Eq {}

// SAFETY: see the struct.
unsafe impl Object for Eq {
    type Public = fid_eq;
    const CLASS: u32 = FI_CLASS_EQ;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops = fi_ops { control: Some(control), ..only_close::<Eq>() };
        &OPERATIONS
    }
}

static TABLE: fi_ops_eq = fi_ops_eq {
    size: size_of::<fi_ops_eq>(),
    read: Some(read),
    readerr: Some(readerr),
    write: Some(write),
    sread: Some(sread),
    strerror: Some(cq::strerror),
};

impl Eq {
    pub fn try_wait(&self) -> Result<()> {
        let _guard = self.serializer.enter();
        Errno::AGAIN.unless(self.events.borrow().is_empty())?;
        self.waiter.arm(&Endpoints::default())
    }

    /// # Safety
    ///
    /// The manual's terms for `fi_eq_read`.
    unsafe fn read(&self, event: *mut u32, buffer: *mut c_void, room: usize, flags: u64) -> Result<usize> {
        let mut events = self.events.borrow_mut();
        let (kind, bytes) = events.front().ok_or(Errno::AGAIN)?;
        Errno::TOO_SMALL.unless(bytes.len() <= room)?;
        // SAFETY: the caller's promise.
        let len = unsafe {
            *output(event)? = *kind;
            copy_out(bytes, buffer, room)
        };
        events.pop_front_if(|_| flags & FI_PEEK == 0);
        Ok(len)
    }
}

calls! {
    impl Fabric as fid_fabric => c_int;

    pub fn open(fabric, attr: *mut fi_eq_attr, handle: *mut *mut fid_eq, context: *mut c_void) {
        let &fi_eq_attr { flags, wait_obj, .. } = given(attr)?;
        Errno::BAD_FLAGS.unless(flags & !(FI_WRITE | FI_AFFINITY) == 0)?;
        let eq = Eq {
            head: fid_eq { fid: Eq::fid(context), ops: table(&TABLE) }.into(),
            serializer: Serializer::new(),
            events: RefCell::default(),
            waiter: Waiter::new(wait_obj)?,
            is_writable: flags & FI_WRITE != 0,
            _fabric: share(std::ptr::from_ref(fabric).cast())?,
        };
        output(handle).map(|handle| publish(eq, handle))
    }
}

calls! {
    impl Eq as fid => c_int;

    fn control(eq, command: c_int, argument: *mut c_void) {
        eq.waiter.control(command, argument)
    }
}

calls! {
    impl Eq as fid_eq => isize, holding serializer;

    fn read(eq, event: *mut u32, buffer: *mut c_void, room: usize, flags: u64) {
        eq.read(event, buffer, room, flags)
    }

    fn readerr(_eq, _: *mut fi_eq_err_entry, _: u64) {
        Err::<(), _>(Errno::AGAIN)
    }

    fn write(eq, event: u32, bytes: *const c_void, len: usize, _: u64) {
        Errno::NOT_SUPPORTED.unless(eq.is_writable)?;
        eq.events.borrow_mut().push_back((event, array(bytes.cast::<u8>(), len, c_int::MAX as usize)?.into()));
        eq.waiter.notify();
        Ok(len)
    }
}

calls! {
    impl Eq as fid_eq => isize;

    fn sread(eq, event: *mut u32, buffer: *mut c_void, room: usize, timeout: c_int, flags: u64) {
        let read = || eq.read(event, buffer, room, flags);
        let ended = eq.waiter.block((&eq.serializer, &Endpoints::default()), timeout, || false, read);
        ended.map_err(|errno| if errno == Errno::TIMED_OUT { Errno::AGAIN } else { errno })
    }
}
