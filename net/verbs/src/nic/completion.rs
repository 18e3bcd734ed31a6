//! Completion queues, and the channel that wakes a sleeper for them.

use std::{ffi::c_int, fmt, mem::MaybeUninit, os::fd::BorrowedFd, ptr, sync::Arc};

use corewire_btl::{Result, StdioGuard, error};
use corewire_ibverbs_sys::*;

use super::{Device, Owned, WorkId, check, library, never_block, string};

/// Is readable once a queue that was [armed](CompletionQueue::arm) has a new completion.
pub type Channel = Owned<ibv_comp_channel>;

impl Channel {
    pub fn create(device: &Arc<Device>) -> Result<Arc<Self>> {
        let (library, _stdio) = (device.library, StdioGuard::new());
        // SAFETY: the context is open.
        let channel = unsafe {
            let raw = (library.ibv_create_comp_channel)(device.context.as_ptr());
            Self::new(raw, library.ibv_destroy_comp_channel, "create a completion channel")?.on(device)
        };
        never_block(channel.descriptor())?;
        Ok(Arc::new(channel))
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open as long as the channel.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }

    /// Takes the wake-ups that have come, so that it is no longer readable.
    pub fn clear(&self) {
        let (library, mut queue, mut unused) = (self.device().library, ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is open, and the queue that an event names lives until the acknowledgement.
        unsafe {
            while (library.ibv_get_cq_event)(self.as_ptr(), &mut queue, &mut unused) == 0 {
                (library.ibv_ack_cq_events)(queue, 1);
            }
        }
    }
}

/// Why a work request failed.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub status: ibv_wc_status,
    vendor: u32,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // SAFETY: it returns a constant string for any status.
        let name = library().map(|library| unsafe { string((library.ibv_wc_status_str)(self.status)) });
        write!(f, "{}; vendor's code {:#x}", name.unwrap_or_default(), self.vendor)
    }
}

/// The end of a work request. It shows only the fields that the device has defined.
#[repr(transparent)]
pub struct Completion(MaybeUninit<ibv_wc>);

/// Reads a field that is defined. A provider may leave the others unwritten.
macro_rules! field {
    ($completion:expr, $($path:ident).+) => {
        // SAFETY: each use is of a field that such a completion defines.
        unsafe { (*$completion.0.as_ptr()).$($path).+ }
    };
}

impl Completion {
    /// The [`Work::id`](super::Work::id), or the id of the receive.
    pub fn id(&self) -> WorkId {
        let id: u64 = field!(self, wr_id);
        zerocopy::try_transmute!(id).expect("the device gives back the id that was posted")
    }

    /// The number of the local queue pair.
    pub fn queue_pair(&self) -> u32 {
        field!(self, qp_num)
    }

    pub fn outcome(&self) -> Result<(), Failure> {
        match field!(self, status) {
            IBV_WC_SUCCESS => Ok(()),
            status => Err(Failure { status, vendor: field!(self, vendor_err) }),
        }
    }

    /// Of a receive: how many bytes came, and the immediate word if there was one.
    pub fn received(&self) -> Result<(usize, Option<u32>), Failure> {
        self.outcome()?;
        let has_word = field!(self, wc_flags) & IBV_WC_WITH_IMM != 0;
        let word = has_word.then(|| u32::from_be(field!(self, __bindgen_anon_1.imm_data)));
        Ok((field!(self, byte_len) as usize, word))
    }
}

pub struct CompletionQueue {
    pub(super) raw: Owned<ibv_cq>,
    channel: Arc<Channel>,
}

impl CompletionQueue {
    /// The most completions that one poll takes.
    pub const BATCH: usize = 32;

    pub fn new(channel: &Arc<Channel>, entries: usize) -> Result<Arc<Self>> {
        let (library, context) = (channel.device().library, channel.device().context.as_ptr());
        // SAFETY: the context and the channel are open.
        let raw = unsafe {
            let raw =
                (library.ibv_create_cq)(context, entries as c_int, ptr::null_mut(), channel.as_ptr(), 0);
            Owned::new(raw, library.ibv_destroy_cq, "create a completion queue")?
        };
        Ok(Arc::new(Self { raw, channel: channel.clone() }))
    }

    /// One that starts with `least` entries and can grow, or has `ample` on a device that cannot resize it.
    pub fn growing(channel: &Arc<Channel>, least: usize, ample: usize) -> Result<Arc<Self>> {
        let (queue, most) = (Self::new(channel, least)?, channel.device().limits.max_cqe as usize);
        match queue.reserve(queue.raw.cqe as usize + 1) {
            Ok(()) => Ok(queue),
            Err(_) => Self::new(channel, ample.min(most)),
        }
    }

    /// Makes it hold `entries` at least. An overrun would break every connection.
    pub fn reserve(&self, entries: usize) -> Result<()> {
        let device = self.channel.device();
        let most = device.limits.max_cqe as usize;
        if entries <= self.raw.cqe as usize {
            return Ok(());
        } else if entries > most {
            return Err(error!(
                Limit,
                "more connections would overrun the device's queue of {most} completions"
            ));
        }
        // SAFETY: the queue is open.
        let status =
            unsafe { (device.library.ibv_resize_cq)(self.raw.as_ptr(), most.min(2 * entries) as c_int) };
        check(status, "enlarge the completion queue")
    }

    /// Takes up to a batch of completions, into `room`.
    #[inline]
    pub fn poll<'a>(&self, room: &'a mut MaybeUninit<[Completion; Self::BATCH]>) -> Result<&'a [Completion]> {
        let poll = self.channel.device().context.ops.poll_cq.expect("every provider has it");
        // SAFETY: the queue is open, and there is room for a batch.
        let count = unsafe { poll(self.raw.as_ptr(), Self::BATCH as c_int, room.as_mut_ptr().cast()) };
        let count = usize::try_from(count).map_err(|_| error!(System, "cannot poll a completion queue"))?;
        // SAFETY: a `Completion` may be uninitialised, and only those that were written are given out.
        Ok(&unsafe { room.assume_init_ref() }[..count])
    }

    /// Asks for a wake-up at the next completion. Those that are in the queue already may cause none.
    pub fn arm(&self) -> Result<()> {
        let notify = self.channel.device().context.ops.req_notify_cq.expect("every provider has it");
        // SAFETY: the queue is open.
        check(unsafe { notify(self.raw.as_ptr(), 0) }, "arm a completion queue")
    }
}
