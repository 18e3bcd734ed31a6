//! An endpoint's life: opening, binding, options and cancelling.

use std::{
    cell::RefCell,
    ffi::{c_int, c_void},
    mem::ManuallyDrop,
    ptr,
    sync::Arc,
};

use corewire::{ShortAddress, btl::fork::Origin};
use corewire_libfabric_sys::*;

use super::{
    Context, Endpoint, atomic, closing, messages, progress::ProgressThread, report::Reports, rma, tagged,
};
use crate::{
    av::Av,
    counter::Counter,
    cq::Cq,
    domain::{self, Domain},
    errno::{Errno, Result, explain},
    launch,
    object::{
        Object, absent1, absent2, absent3, absent4, absent5, calls, copy_out, given, only_close, output,
        publish, share, table,
    },
    offer::{ATOMIC_SIZE, Attributes, INJECT_SIZE, MESSAGE_SIZE},
};

// SAFETY: see the struct.
unsafe impl Object for Endpoint {
    type Public = fid_ep;
    const CLASS: u32 = FI_CLASS_EP;

    fn operations() -> &'static fi_ops {
        static OPERATIONS: fi_ops = fi_ops {
            close: Some(closing::close),
            bind: Some(bind),
            control: Some(control),
            ..only_close::<Endpoint>()
        };
        &OPERATIONS
    }
}

static TABLE: fi_ops_ep = fi_ops_ep {
    size: size_of::<fi_ops_ep>(),
    cancel: Some(cancel),
    getopt: Some(getopt),
    setopt: Some(setopt),
    tx_ctx: Some(absent5),
    rx_ctx: Some(absent5),
    rx_size_left: Some(absent1),
    tx_size_left: Some(absent1),
};

static CONNECTION_TABLE: fi_ops_cm = fi_ops_cm {
    size: size_of::<fi_ops_cm>(),
    setname: Some(absent3),
    getname: Some(getname),
    getpeer: Some(absent3),
    connect: Some(absent4),
    listen: Some(absent1),
    accept: Some(absent3),
    reject: Some(absent4),
    shutdown: Some(absent2),
    join: Some(absent5),
};

impl Endpoint {
    fn open(domain: Arc<Domain>, offer: &Attributes, user: *mut c_void) -> corewire::Result<Arc<Self>> {
        let options = launch::options(offer.caps & FI_REMOTE_COMM != 0)?;
        let is_automatic = offer.domain.data_progress == FI_PROGRESS_AUTO;
        // Only a shared context wakes a thread that sleeps on it when another thread's call has undone its arming.
        let is_shared = is_automatic || domain.threading != FI_THREAD_DOMAIN;
        let patience = launch::patience(&options);
        // SAFETY: it is given no region.
        let context = unsafe { Context::start_foreign(options, is_shared, false) }?;
        let head = fid_ep {
            fid: Self::fid(user),
            ops: table(&TABLE),
            cm: table(&CONNECTION_TABLE),
            msg: table(&messages::TABLE),
            rma: table(&rma::TABLE),
            tagged: table(&tagged::TABLE),
            atomic: table(&atomic::TABLE),
            collective: ptr::null_mut(),
        };
        let endpoint = Arc::new(Self {
            head: head.into(),
            serializer: domain.serializer.clone(),
            context: ManuallyDrop::new(context),
            polls: Default::default(),
            peers: Default::default(),
            reports: Reports::new(offer.tx.op_flags, offer.rx.op_flags),
            receives: Default::default(),
            caps: offer.caps,
            is_enabled: false.into(),
            lent: RefCell::default(),
            copied: 0.into(),
            patience,
            origin: Origin::here(),
            credit: Default::default(),
            holding: Default::default(),
            inbox: RefCell::default(),
            answers: Default::default(),
            served: Default::default(),
            scratch: RefCell::default(),
            thread: None.into(),
            is_automatic,
            eq: Default::default(),
            domain,
        });
        endpoint.listen().expect("a new context takes handlers");
        Ok(endpoint)
    }

    /// # Safety
    ///
    /// As [`share`].
    unsafe fn bind(&self, object: *const fid, flags: u64) -> Result<()> {
        Errno::BAD_STATE.unless(!self.is_enabled.get())?;
        // SAFETY: the caller's promise.
        unsafe {
            match given(object)?.fclass as u32 {
                Av::CLASS => share(object).and_then(|av: Arc<Av>| {
                    self.domain.check_same(&av.domain).and_then(|()| self.peers.bind(av))
                }),
                Cq::CLASS => share(object).and_then(|cq: Arc<Cq>| {
                    self.domain.check_same(&cq.domain).and_then(|()| self.reports.bind_queue(&cq, flags))
                }),
                Counter::CLASS => share(object).and_then(|counter: Arc<Counter>| {
                    self.domain
                        .check_same(&counter.domain)
                        .and_then(|()| self.reports.bind_counter(&counter, flags))
                }),
                _ => self.eq.set(share(object)?).or(Err(Errno::INVALID)),
            }
        }
    }

    fn enable(&self) -> Result<()> {
        Errno::NO_AV.unless(self.peers.is_bound())?;
        Errno::NO_CQ.unless(self.reports.has_queues_for(self.caps))?;
        if self.is_automatic && !self.is_enabled.get() {
            // SAFETY: the close drops it first.
            self.thread
                .set(Some(unsafe { ProgressThread::start(self) }.inspect_err(|error| explain(error))?));
        }
        self.reports.queues().for_each(|cq| cq.endpoints.add(self));
        self.domain.endpoints.add(self);
        self.is_enabled.set(true);
        Ok(())
    }

    fn option(&self, level: c_int, name: c_int) -> Result<usize> {
        Errno::NO_OPTION.unless(level as u32 == FI_OPT_ENDPOINT)?;
        match name as u32 {
            FI_OPT_MIN_MULTI_RECV => Ok(self.inbox.borrow().least_room),
            FI_OPT_MAX_MSG_SIZE..=FI_OPT_MAX_RMA_SIZE => Ok(MESSAGE_SIZE),
            FI_OPT_INJECT_MSG_SIZE..=FI_OPT_INJECT_RMA_SIZE => Ok(INJECT_SIZE),
            FI_OPT_MAX_ATOMIC_SIZE | FI_OPT_INJECT_ATOMIC_SIZE => Ok(ATOMIC_SIZE),
            _ => Err(Errno::NO_OPTION),
        }
    }
}

calls! {
    impl Domain as fid_domain => c_int;

    pub fn open(domain, info: *mut fi_info, handle: *mut *mut fid_ep, context: *mut c_void) {
        let (offer, handle) = (domain::attributes(&domain.fabric, info)?, output(handle)?);
        let opened = Endpoint::open(domain.share()?, &offer, context);
        publish::<Endpoint>(opened.inspect_err(|error| explain(format_args!("cannot open an endpoint: {error}")))?, handle);
        Ok(())
    }
}

calls! {
    impl Endpoint as fid => c_int, holding serializer;

    fn bind(endpoint, object: *mut fid, flags: u64) {
        endpoint.bind(object, flags)
    }

    fn control(endpoint, command: c_int, argument: *mut c_void) {
        match command as u32 {
            FI_ENABLE => endpoint.enable(),
            FI_GETOPSFLAG => endpoint.reports.get_defaults(output(argument.cast())?),
            FI_SETOPSFLAG => endpoint.reports.set_defaults(*given(argument.cast())?),
            _ => Err(Errno::NOT_IMPLEMENTED),
        }
    }

    fn getopt(endpoint, level: c_int, name: c_int, value: *mut c_void, len: *mut usize) {
        let option = endpoint.option(level, name)?;
        Errno::TOO_SMALL.unless(std::mem::replace(output(len)?, size_of::<usize>()) >= size_of::<usize>())?;
        output(value.cast()).map(|value| *value = option)
    }

    fn setopt(endpoint, level: c_int, name: c_int, value: *const c_void, len: usize) {
        let present = endpoint.option(level, name)?;
        Errno::INVALID.unless(len == size_of::<usize>())?;
        let &value = given(value.cast::<usize>())?;
        if name as u32 == FI_OPT_MIN_MULTI_RECV {
            endpoint.inbox.borrow_mut().least_room = value;
            return Ok(());
        }
        // The others promise to stay within a lower limit, which gains nothing here.
        Errno::INVALID.unless(value <= present)
    }

    fn getname(endpoint, name: *mut c_void, len: *mut usize) {
        let room = std::mem::replace(output(len)?, ShortAddress::SIZE);
        let copied = copy_out(ShortAddress::of(endpoint.context.address())?.as_bytes(), name, room);
        Errno::TOO_SMALL.unless(copied == ShortAddress::SIZE)
    }
}

calls! {
    impl Endpoint as fid => isize, holding serializer;

    fn cancel(endpoint, context: *mut c_void) {
        if !context.is_null() && !endpoint.cancel_tagged(context)? {
            endpoint.cancel_untagged(context);
        }
        Ok(())
    }
}
