//! An open device with its protection domain: its queries, and its asynchronous events.

use std::{
    io,
    os::fd::{BorrowedFd, FromRawFd, OwnedFd},
    slice,
    sync::Arc,
};

use corewire_btl::{Error, Result, StdioGuard, error, fork::Uninherited};
use corewire_ibverbs_sys::*;

use super::{Owned, check, fork, library, never_block, string};

/// In `ibv_device_attr::device_cap_flags`: it has memory windows of type 1.
const MEM_WINDOW: u32 = 1 << 17;

/// What a device reports of its own accord.
#[derive(Debug)]
pub enum AsyncEvent {
    /// The queue pair with this number has gone into the error state.
    Broken(u32, String),
    /// The queue pair with this number will take no more from its shared receive queue.
    Drained(u32),
    /// The device, or a queue that all peers share, is lost.
    Fatal(String),
    /// Something that needs no action. Retries ride out a port that goes down and comes back.
    Notice(String),
}

pub struct Device {
    pub(super) domain: Owned<ibv_pd>,
    pub(super) context: Owned<ibv_context>,
    /// The descriptor that the context was opened with.
    _commands: Uninherited,
    pub(super) library: &'static Library,
    pub limits: ibv_device_attr,
}

impl Device {
    /// Opens every device, and gives each one's name.
    pub fn open_all() -> Result<Vec<(String, Result<Arc<Self>>)>> {
        let _stdio = StdioGuard::new();
        let (library, mut count) = (library()?, 0);
        // SAFETY: the list has `count` devices, which are used only before it is freed. An open one outlives it.
        unsafe {
            let list = (library.ibv_get_device_list)(&mut count);
            if list.is_null() {
                return Err(Error::system("list the RDMA devices", io::Error::last_os_error()));
            }
            let open =
                |&device: &*mut ibv_device| (string((*device).name.as_ptr()), Self::open(library, device));
            let devices = slice::from_raw_parts(list, count as usize).iter().map(open).collect();
            (library.ibv_free_device_list)(list);
            Ok(devices)
        }
    }

    /// # Safety
    ///
    /// `device` is in a list that has not been freed.
    unsafe fn open(library: &'static Library, device: *mut ibv_device) -> Result<Arc<Self>> {
        let mut limits = ibv_device_attr::default();
        // SAFETY: the caller's promise, and each later call is on the context that the first has opened.
        let device = unsafe {
            match (*device).transport_type {
                IBV_TRANSPORT_IB => {}
                IBV_TRANSPORT_IWARP => return Err(error!(Unsupported, "iWARP needs rdma_cm: use ofi")),
                _ => return Err(error!(Unsupported, "it is neither InfiniBand nor RoCE: use ofi")),
            }
            let context = Owned::new((library.ibv_open_device)(device), library.ibv_close_device, "open it")?;
            check((library.ibv_query_device)(context.as_ptr(), &mut limits), "query it")?;
            let domain = (library.ibv_alloc_pd)(context.as_ptr());
            let domain = Owned::new(domain, library.ibv_dealloc_pd, "allocate a protection domain")?;
            let commands = Uninherited::new(|| Ok(OwnedFd::from_raw_fd(context.cmd_fd)));
            let _commands = commands.map_err(|cause| Error::system("open it", cause))?;
            Self { domain, context, _commands, library, limits }
        };
        fork::withhold_mappings();
        never_block(device.async_events())?;
        Ok(Arc::new(device))
    }

    pub fn has_atomics(&self) -> bool {
        self.limits.atomic_cap != IBV_ATOMIC_NONE
    }

    pub fn has_windows(&self) -> bool {
        self.limits.device_cap_flags & MEM_WINDOW != 0
    }

    /// The state of the port with this `number`, which counts from 1.
    pub fn port(&self, number: u8) -> Result<ibv_port_attr> {
        // Later versions have made the struct longer.
        let mut room = [ibv_port_attr::default(); 2];
        // SAFETY: the context is open.
        let status =
            unsafe { (self.library.ibv_query_port)(self.context.as_ptr(), number, room.as_mut_ptr()) };
        check(status, "query the port").map(|()| room[0])
    }

    /// An entry of a port's GID table, unless it is a hole.
    pub fn gid(&self, port: u8, index: u8) -> Option<ibv_gid_entry> {
        let (mut entry, query) = (ibv_gid_entry::default(), self.library._ibv_query_gid_ex);
        let size = size_of_val(&entry);
        // SAFETY: the context is open, and the entry has that size.
        (unsafe { query(self.context.as_ptr(), port.into(), index.into(), &mut entry, 0, size) } == 0)
            .then_some(entry)
    }

    /// Is readable while there is an [`async_event`](Self::async_event).
    pub fn async_events(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the context.
        unsafe { BorrowedFd::borrow_raw(self.context.async_fd) }
    }

    /// The next one. It is acknowledged at once, since its object cannot be destroyed until then.
    pub fn async_event(&self) -> Option<AsyncEvent> {
        let mut event = ibv_async_event::default();
        // SAFETY: the context is open. An event of a queue pair names one, which lives until the acknowledgement.
        unsafe {
            if (self.library.ibv_get_async_event)(self.context.as_ptr(), &mut event) != 0 {
                return None;
            }
            let name = string((self.library.ibv_event_type_str)(event.event_type));
            let async_event = match event.event_type {
                IBV_EVENT_QP_FATAL | IBV_EVENT_QP_REQ_ERR | IBV_EVENT_QP_ACCESS_ERR => {
                    AsyncEvent::Broken((*event.element.qp).qp_num, name)
                }
                IBV_EVENT_QP_LAST_WQE_REACHED => AsyncEvent::Drained((*event.element.qp).qp_num),
                IBV_EVENT_DEVICE_FATAL | IBV_EVENT_CQ_ERR | IBV_EVENT_SRQ_ERR => AsyncEvent::Fatal(name),
                _ => AsyncEvent::Notice(name),
            };
            (self.library.ibv_ack_async_event)(&mut event);
            Some(async_event)
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        if self.context.origin.is_here() {
            // SAFETY: nothing else uses the context now. Closing it closes a descriptor, so it gets one of its own.
            unsafe {
                let commands = &mut (*self.context.as_ptr()).cmd_fd;
                *commands = libc::fcntl(*commands, libc::F_DUPFD_CLOEXEC, libc::STDERR_FILENO + 1);
            }
        }
    }
}
