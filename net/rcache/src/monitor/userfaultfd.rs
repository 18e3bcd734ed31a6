//! The userfaultfd system calls. None of them allocates or locks, except to open.
//!
//! Memory is registered in write-protect mode and nothing is ever protected, so no fault arrives, only events.

use std::os::fd::{AsFd, BorrowedFd};

use corewire_btl::{Error, Result, error, fork::Uninherited};
use linux_raw_sys::{
    general::{
        UFFD_EVENT_REMAP, UFFD_EVENT_REMOVE, UFFD_EVENT_UNMAP, UFFD_FEATURE_EVENT_REMAP,
        UFFD_FEATURE_EVENT_REMOVE, UFFD_FEATURE_EVENT_UNMAP, UFFD_FEATURE_PAGEFAULT_FLAG_WP,
        UFFD_USER_MODE_ONLY, uffd_msg, uffdio_api, uffdio_continue, uffdio_range, uffdio_register,
        uffdio_writeprotect,
    },
    ioctl::{UFFDIO_API, UFFDIO_CONTINUE, UFFDIO_REGISTER, UFFDIO_WRITEPROTECT},
};
use rustix::{
    io::{self, Errno},
    ioctl::{Opcode, Updater, ioctl},
    mm::{UserfaultfdFlags, userfaultfd},
};

use crate::span::Span;

const API: u64 = 0xAA;
const REGISTER_MODE_WP: u64 = 2;
const WRITEPROTECT_MODE_DONTWAKE: u64 = 2;

pub struct Userfaultfd(Uninherited);

impl Userfaultfd {
    pub fn open() -> Result<Self> {
        let flags = UserfaultfdFlags::CLOEXEC | UserfaultfdFlags::NONBLOCK;
        // SAFETY: no page is ever filled in or protected through it, so it changes no memory.
        let create = || unsafe {
            // Without privilege the flag is needed, but Linux before 5.11 does not know it.
            match userfaultfd(flags | UserfaultfdFlags::from_bits_retain(UFFD_USER_MODE_ONLY)) {
                Err(Errno::INVAL) => Ok(userfaultfd(flags)?),
                opened => Ok(opened?),
            }
        };
        let this =
            Self(Uninherited::new(create).map_err(|cause| Error::system("open a userfaultfd", cause))?);
        let events = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
        let mut api = uffdio_api { api: API, features: events.into(), ioctls: 0 };
        // SAFETY: the request takes this struct.
        unsafe { this.request::<{ UFFDIO_API as Opcode }, _>(&mut api) }
            .map_err(|cause| Error::system("get events from userfaultfd", cause))?;
        if api.features & u64::from(UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0 {
            return Err(error!(Unsupported, "this kernel's userfaultfd has no write-protect mode"));
        }
        Ok(this)
    }

    /// Asks for events about `span`. `EBUSY` means that another userfaultfd has it.
    pub fn register(&self, span: Span) -> io::Result<()> {
        let mut register = uffdio_register { range: range(span), mode: REGISTER_MODE_WP, ioctls: 0 };
        // SAFETY: the request takes this struct.
        unsafe { self.request::<{ UFFDIO_REGISTER as Opcode }, _>(&mut register) }
    }

    /// Lifts a protection that was never set, for the sake of the error: first `EAGAIN` if an event is on its way,
    /// then `EINVAL` if `span` is empty or splits a huge page, and `ENOENT` if part of it is not registered.
    pub fn unprotect(&self, span: Span) -> io::Result<()> {
        let mut unprotect = uffdio_writeprotect { range: range(span), mode: WRITEPROTECT_MODE_DONTWAKE };
        // SAFETY: the request takes this struct.
        unsafe { self.request::<{ UFFDIO_WRITEPROTECT as Opcode }, _>(&mut unprotect) }
    }

    /// Whether any userfaultfd has the private anonymous page at `address`. It fails with `EAGAIN` if an event is
    /// on its way.
    ///
    /// [`unprotect`](Self::unprotect) could lift another library's protection. This request never succeeds on such
    /// memory, and the kernel looks for a registration before it looks at the kind of memory.
    pub fn is_registered(&self, address: usize) -> io::Result<bool> {
        let page = Span::at(address, rustix::param::page_size());
        let mut resume = uffdio_continue { range: range(page), mode: 0, mapped: 0 };
        // SAFETY: the request takes this struct.
        match unsafe { self.request::<{ UFFDIO_CONTINUE as Opcode }, _>(&mut resume) } {
            Ok(()) | Err(Errno::INVAL) => Ok(true),
            Err(Errno::NOENT) => Ok(false),
            Err(errno) => Err(errno),
        }
    }

    /// Reads one event, which releases the thread that caused it, and returns what has gone.
    pub fn read(&self) -> io::Result<Span> {
        let mut bytes = [0u8; size_of::<uffd_msg>()];
        io::read(self, &mut bytes)?;
        // SAFETY: it is all integers, as is each arm of its union.
        unsafe {
            let uffd_msg { event, arg, .. } = std::mem::transmute::<[u8; _], uffd_msg>(bytes);
            Ok(match u32::from(event) {
                UFFD_EVENT_UNMAP | UFFD_EVENT_REMOVE => {
                    Span { start: arg.remove.start as usize, end: arg.remove.end as usize }
                }
                UFFD_EVENT_REMAP => Span::at(arg.remap.from as usize, arg.remap.len as usize),
                _ => Span::EVERYTHING,
            })
        }
    }

    /// # Safety
    ///
    /// `OPCODE` takes a `T`.
    unsafe fn request<const OPCODE: Opcode, T>(&self, argument: &mut T) -> io::Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ioctl(self, Updater::<OPCODE, T>::new(argument)) }
    }
}

impl AsFd for Userfaultfd {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn range(span: Span) -> uffdio_range {
    uffdio_range { start: span.start as u64, len: span.len() as u64 }
}
