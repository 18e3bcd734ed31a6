//! An enabled endpoint, with everything that it stands on, and its addresses.

use std::{
    cell::Cell,
    ffi::c_int,
    marker::PhantomData,
    os::fd::{BorrowedFd, RawFd},
    ptr::null_mut,
    sync::Arc,
};

use corewire_btl::{Result, StdioGuard, error};

use crate::{Code, Info, Registrar, exec::closing_on_exec, handle::Handle, sys::*};

/// The longest address of an endpoint.
const MAX_NAME: usize = 256;

/// How an endpoint is opened.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The most completions that can be waiting at once.
    pub completions: usize,
    /// Whether to ask for a descriptor to sleep on. The provider may have none.
    pub sleeps: bool,
}

/// A domain and its fabric, in the order in which they close.
#[derive(Debug)]
pub(crate) struct Domain {
    pub domain: Handle<fid_domain>,
    fabric: Handle<fid_fabric>,
    pub info: Info,
}

/// An endpoint with one completion queue for both directions. Dropping it ends all of its operations, with no
/// completions, so their buffers must outlive it.
#[derive(Debug)]
pub struct Endpoint {
    pub(crate) endpoint: Handle<fid_ep>,
    pub(crate) queue: Handle<fid_cq>,
    addresses: Handle<fid_av>,
    pub(crate) domain: Arc<Domain>,
    wait: Option<RawFd>,
    /// The domain is `FI_THREAD_DOMAIN`: calls must take turns.
    unshared: PhantomData<Cell<()>>,
}

impl Domain {
    fn open(info: &Info) -> Result<Self> {
        // SAFETY: the info is whole, and outlives the fabric, which outlives the domain.
        unsafe {
            let open = info.library().fi_fabric;
            let fabric = Handle::open(|out| open(info.raw().fabric_attr, out, null_mut()) as isize)
                .map_err(|code| code.during("open a fabric"))?;
            let parent = fabric.get();
            let domain = Handle::open(|out| {
                call!((*parent).ops, domain(parent, info.entry.as_ptr(), out, null_mut()))
            })
            .map_err(|code| code.during("open a domain"))?;
            Ok(Self { domain, fabric, info: info.clone() })
        }
    }

    fn queue(&self, size: usize, wait_obj: fi_wait_obj) -> Result<Handle<fid_cq>, Code> {
        let mut attributes = fi_cq_attr { size, format: FI_CQ_FORMAT_DATA, wait_obj, ..Default::default() };
        let parent = self.domain.get();
        // SAFETY: an endpoint closes its queue before its domain.
        unsafe { Handle::open(|out| call!((*parent).ops, cq_open(parent, &mut attributes, out, null_mut()))) }
    }

    fn waitable_queue(&self, size: usize) -> Option<(Handle<fid_cq>, Option<RawFd>)> {
        let queue = self.queue(size, FI_WAIT_FD).ok()?;
        let mut descriptor: c_int = -1;
        // SAFETY: the wait object is a descriptor.
        unsafe { queue.control(FI_GETWAIT, &mut descriptor) }.ok()?;
        (descriptor >= 0).then_some((queue, Some(descriptor)))
    }
}

impl Endpoint {
    /// Opens and enables what `info` offers. If the provider opens descriptors as it goes, as one with
    /// connections does, the caller keeps a [`StdioGuard`] beside the endpoint.
    pub fn open(info: &Info, options: Options) -> Result<Self> {
        let _guard = StdioGuard::new();
        as_guest(|| closing_on_exec(|| Self::assemble(info, options)))
            .map_err(|error| error.within(info.name()))
    }

    fn assemble(info: &Info, Options { completions, sleeps }: Options) -> Result<Self> {
        let domain = Arc::new(Domain::open(info)?);
        let (queue, wait) = match sleeps.then(|| domain.waitable_queue(completions)).flatten() {
            Some(waitable) => waitable,
            None => {
                let queue = domain.queue(completions, FI_WAIT_NONE);
                (queue.map_err(|code| code.during("open a completion queue"))?, None)
            }
        };
        let parent = domain.domain.get();
        let mut table = fi_av_attr { type_: info.domain().av_type, ..Default::default() };
        // SAFETY: the fields of `Self`, like these variables, close children first.
        unsafe {
            let addresses =
                Handle::open(|out| call!((*parent).ops, av_open(parent, &mut table, out, null_mut())))
                    .map_err(|code| code.during("open an address vector"))?;
            let endpoint = Handle::open(|out| {
                call!((*parent).ops, endpoint(parent, info.entry.as_ptr(), out, null_mut()))
            })
            .map_err(|code| code.during("open an endpoint"))?;
            endpoint
                .bind(addresses.fid(), 0)
                .and_then(|()| endpoint.bind(queue.fid(), FI_TRANSMIT | FI_RECV))
                .and_then(|()| endpoint.control(FI_ENABLE, null_mut::<()>()))
                .map_err(|code| code.during("enable an endpoint"))?;
            Ok(Self { endpoint, queue, addresses, domain, wait, unshared: PhantomData })
        }
    }

    /// What it was opened from.
    pub fn info(&self) -> &Info {
        &self.domain.info
    }

    /// What registers memory for it.
    pub fn registrar(&self) -> Registrar {
        Registrar { domain: self.domain.clone(), endpoint: self.endpoint.fid() }
    }

    /// Its address, which a peer [inserts](Self::insert).
    pub fn name(&self) -> Result<Vec<u8>> {
        let (mut name, mut len) = (vec![0u8; MAX_NAME], MAX_NAME);
        let endpoint = self.endpoint.get();
        // SAFETY: the buffer has that length.
        Code::check(unsafe {
            call!((*endpoint).cm, getname(endpoint.cast(), name.as_mut_ptr().cast(), &mut len))
        })
        .map_err(|code| code.during("name an endpoint"))?;
        name.truncate(len);
        Ok(name)
    }

    /// Makes a peer's [name](Self::name) a destination.
    pub fn insert(&self, name: &[u8]) -> Result<fi_addr_t> {
        // The provider is not told the length, so it must find zeroes after a name that is too short.
        let mut padded = [0u64; MAX_NAME / 8 + 1];
        if name.len() > MAX_NAME {
            return Err(error!(Address, "a libfabric address of {} bytes is too long", name.len()));
        }
        let (table, mut address) = (self.addresses.get(), FI_ADDR_UNSPEC);
        let _guard = StdioGuard::new();
        // SAFETY: the name fits, and one address is stored.
        let inserted = Code::check(unsafe {
            padded.as_mut_ptr().cast::<u8>().copy_from(name.as_ptr(), name.len());
            call!((*table).ops, insert(table, padded.as_ptr().cast(), 1, &mut address, 0, null_mut()))
        });
        match inserted {
            Ok(1) if address != FI_ADDR_UNSPEC => Ok(address),
            Ok(_) => Err(error!(Address, "{} does not accept the address", self.info().provider())),
            Err(code) => Err(code.during("add an address")),
        }
    }

    /// Forgets a destination.
    ///
    /// # Safety
    ///
    /// It came from [`insert`](Self::insert), no operation on it is under way, and it is not used again.
    pub unsafe fn remove(&self, mut address: fi_addr_t) {
        let table = self.addresses.get();
        // SAFETY: the caller's promise.
        if let Err(code) = Code::status(unsafe { call!((*table).ops, remove(table, &mut address, 1, 0)) }) {
            log::debug!("libfabric cannot forget an address: {code}");
        }
    }

    /// What becomes readable when there is work, once [`may_sleep`](Self::may_sleep) has said yes.
    pub fn wait_descriptor(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: it is open as long as the queue is.
        self.wait.map(|descriptor| unsafe { BorrowedFd::borrow_raw(descriptor) })
    }

    /// `fi_trywait`. [`Code::AGAIN`] means that there is work now, and another error that the descriptor is no use.
    pub fn may_sleep(&self) -> Result<(), Code> {
        let (fabric, mut queue) = (self.domain.fabric.get(), self.queue.fid());
        // SAFETY: the queue belongs to the fabric.
        Code::status(unsafe { call!((*fabric).ops, trywait(fabric, &mut queue, 1)) })
    }
}
