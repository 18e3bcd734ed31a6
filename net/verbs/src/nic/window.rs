//! Memory windows: keys to registered memory that come and go with no system call, and leave its pages pinned.

use std::{
    hint,
    mem::MaybeUninit,
    ptr::NonNull,
    sync::Arc,
    time::{Duration, Instant},
};

use corewire_btl::{Result, error};
use corewire_ibverbs_sys::*;

use super::{Channel, CompletionQueue, Device, MemoryRegion, Owned, QueuePair, Queues, check};

/// A bind takes microseconds, so a NIC that takes this long has failed.
const BIND_TIMEOUT: Duration = Duration::from_secs(10);

/// One of type 1, which every queue pair of the device honours. Each bind counts the low byte of its key up, and
/// dropping it ends that key. While it is bound, its region cannot be dropped.
pub type Window = Owned<ibv_mw>;

impl Window {
    /// The most that mlx5 binds.
    pub const LONGEST: usize = 1 << 31;

    pub fn allocate(device: &Arc<Device>) -> Result<Self> {
        let calls = &device.context.ops;
        let (allocate, free) =
            calls.alloc_mw.zip(calls.dealloc_mw).ok_or_else(|| error!(Unsupported, "it has no windows"))?;
        // SAFETY: the domain is open.
        unsafe {
            let raw = allocate(device.domain.as_ptr(), IBV_MW_TYPE_1);
            Ok(Self::new(raw, free, "make a window")?.on(device))
        }
    }
}

/// Binds windows, by a queue pair that is connected to itself. On a peer's, a bind would wait for that peer.
pub struct Binder(QueuePair);

impl Binder {
    /// `path` leads from `port` to itself.
    pub fn new(channel: &Arc<Channel>, port: u8, path: ibv_ah_attr) -> Result<Self> {
        let local = CompletionQueue::new(channel, 1)?;
        let queues = Queues { device: channel.device().clone(), port, remote: local.clone(), local };
        let pair = QueuePair::local(&queues)?;
        // It sends no packet, so the figures need only be valid.
        let mut attributes =
            ibv_qp_attr { ah_attr: path, path_mtu: IBV_MTU_256, timeout: 1, ..Default::default() };
        (attributes.max_rd_atomic, attributes.max_dest_rd_atomic, attributes.min_rnr_timer) = (1, 1, 1);
        pair.pair(pair.number(), attributes)?;
        Ok(Self(pair))
    }

    /// Ends the window's key, and gives it a new one with `access` to `bytes`, which may be empty. After an error,
    /// this and the window are good only for dropping.
    ///
    /// # Safety
    ///
    /// The caller may let whoever learns the key do to `bytes` what `access` allows.
    pub unsafe fn bind(
        &self,
        window: &mut Window,
        region: &MemoryRegion,
        bytes: NonNull<[u8]>,
        access: ibv_access_flags,
    ) -> Result<()> {
        let (addr, length) =
            (if bytes.is_empty() { 0 } else { bytes.addr().get() as u64 }, bytes.len() as u64);
        let bind_info = ibv_mw_bind_info { mr: region.as_ptr(), addr, length, mw_access_flags: access };
        let mut request = ibv_mw_bind { wr_id: 0, send_flags: IBV_SEND_SIGNALED, bind_info };
        let bind =
            self.0.queues.device.context.ops.bind_mw.expect("a provider that makes windows binds them");
        // SAFETY: all three are open, and the rest is the caller's promise.
        check(unsafe { bind(self.0.raw.as_ptr(), window.as_ptr(), &mut request) }, "bind a window")?;
        let (mut room, started) = (MaybeUninit::uninit(), Instant::now());
        loop {
            // The clock is read first, so that time off the CPU is not taken for the NIC's.
            let is_late = started.elapsed() > BIND_TIMEOUT;
            match self.0.queues.local.poll(&mut room)? {
                [end, ..] => {
                    return end.outcome().map_err(|why| error!(System, "cannot bind a window ({why})"));
                }
                [] if is_late => {
                    return Err(error!(TimedOut, "the NIC has not bound a window in {BIND_TIMEOUT:?}"));
                }
                [] => hint::spin_loop(),
            }
        }
    }
}
