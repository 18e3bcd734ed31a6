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
    },
    ioctl::{UFFDIO_API, UFFDIO_CONTINUE, UFFDIO_REGISTER},
};
use rustix::{
    io::{self, Errno},
    ioctl::{Opcode, Updater, ioctl},
    mm::{UserfaultfdFlags, userfaultfd},
};

use crate::span::Span;

const API: u64 = 0xAA;
const REGISTER_MODE_WP: u64 = 2;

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
        unsafe { ioctl(&this, Updater::<{ UFFDIO_API as Opcode }, _>::new(&mut api)) }
            .map_err(|cause| Error::system("get events from userfaultfd", cause))?;
        if api.features & u64::from(UFFD_FEATURE_PAGEFAULT_FLAG_WP) == 0 {
            return Err(error!(Unsupported, "this kernel's userfaultfd has no write-protect mode"));
        }
        // No userfaultfd can have the program's code. A kernel that lacks the request answers as if one did.
        let page = rustix::param::page_size();
        if this.is_registered(Span::at(range as fn(_) -> _ as usize, 1).rounded(page)) != Ok(false) {
            return Err(error!(
                Unsupported,
                "this kernel's userfaultfd lacks UFFDIO_CONTINUE, of Linux 5.13"
            ));
        }
        Ok(this)
    }

    /// Asks for events about `span`. `EBUSY` means that another userfaultfd has it.
    pub fn register(&self, span: Span) -> io::Result<()> {
        let mut register = uffdio_register { range: range(span), mode: REGISTER_MODE_WP, ioctls: 0 };
        // SAFETY: the request takes this struct.
        unsafe { ioctl(self, Updater::<{ UFFDIO_REGISTER as Opcode }, _>::new(&mut register)) }
    }

    /// Whether the pages of `span`, which were private anonymous memory, lie in one mapping that a userfaultfd has.
    /// It fails with `EAGAIN` if an event is on its way.
    ///
    /// The request never succeeds on such memory, but the kernel first looks for the mapping and its registration.
    /// It walks no page table, so the cost does not grow with the length.
    pub fn is_registered(&self, span: Span) -> io::Result<bool> {
        let mut resume = uffdio_continue { range: range(span), mode: 0, mapped: 0 };
        // SAFETY: the request takes this struct.
        match unsafe { ioctl(self, Updater::<{ UFFDIO_CONTINUE as Opcode }, _>::new(&mut resume)) } {
            // Whole huge pages get as far as a search of the page cache, which has no private ones.
            Ok(()) | Err(Errno::INVAL | Errno::FAULT) => Ok(true),
            Err(Errno::NOENT) => Ok(false),
            Err(errno) => Err(errno),
        }
    }

    /// Reads one event, which releases the thread that caused it, and gives `gone` each range that has other
    /// pages now.
    pub fn read(&self, mut gone: impl FnMut(Span)) -> io::Result<()> {
        let mut bytes = [0u8; size_of::<uffd_msg>()];
        io::read(self, &mut bytes)?;
        // SAFETY: it is all integers, as is each arm of its union.
        unsafe {
            let uffd_msg { event, arg, .. } = std::mem::transmute::<[u8; _], uffd_msg>(bytes);
            match u32::from(event) {
                UFFD_EVENT_UNMAP | UFFD_EVENT_REMOVE => {
                    gone(Span { start: arg.remove.start as usize, end: arg.remove.end as usize })
                }
                // The mapping takes its watch along, which would hide a silent change at its new address.
                UFFD_EVENT_REMAP => [arg.remap.from, arg.remap.to]
                    .into_iter()
                    .for_each(|start| gone(Span::at(start as usize, arg.remap.len as usize))),
                _ => gone(Span::EVERYTHING),
            }
        }
        Ok(())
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
