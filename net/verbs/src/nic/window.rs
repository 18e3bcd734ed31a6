//! Memory windows: keys to registered memory that come and go with no system call, and leave its pages pinned.

use std::{
    hint,
    mem::MaybeUninit,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use corewire_btl::{Result, error};
use corewire_ibverbs_sys::*;

use super::{Channel, CompletionQueue, Device, MemoryRegion, Owned, Pairing, QueuePair, Queues, check};

/// A bind takes microseconds, so a NIC that takes this long has failed.
const BIND_TIMEOUT: Duration = Duration::from_secs(10);

/// One of type 1, which every queue pair of the device honours. Dropping it ends its key. While it is bound, its
/// region cannot be dropped.
pub struct Window {
    raw: Owned<ibv_mw>,
    _device: Arc<Device>,
}

impl Window {
    /// The most that mlx5 binds.
    pub const LONGEST: usize = 1 << 31;

    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let calls = device.calls();
        let (allocate, free) =
            calls.alloc_mw.zip(calls.dealloc_mw).ok_or_else(|| error!(Unsupported, "it has no windows"))?;
        // SAFETY: the domain is open.
        let raw =
            unsafe { Owned::new(allocate(device.domain.as_ptr(), IBV_MW_TYPE_1), free, "make a window") }?;
        Ok(Self { raw, _device: device.clone() })
    }

    /// Each bind counts its low byte up.
    pub fn key(&self) -> u32 {
        // SAFETY: it is allocated.
        unsafe { (*self.raw.as_ptr()).rkey }
    }
}

/// Binds windows, by a queue pair that is connected to itself. On a peer's, a bind would wait for that peer.
pub struct Binder {
    pair: QueuePair,
    completions: Arc<CompletionQueue>,
    device: Arc<Device>,
}

impl Binder {
    /// `path` leads from `port` to itself.
    pub fn new(device: &Arc<Device>, channel: &Arc<Channel>, port: u8, path: ibv_ah_attr) -> Result<Self> {
        let completions = CompletionQueue::new(channel, 1)?;
        let queues =
            Queues { device: device.clone(), port, local: completions.clone(), remote: completions.clone() };
        let pair = QueuePair::local(&queues)?;
        // It sends no packet, so the figures need only be valid.
        let pairing = Pairing {
            path,
            mtu: IBV_MTU_256,
            own_sequence: 0,
            other_sequence: 0,
            reads: 1,
            timeout: 1,
            retries: 0,
            rnr_delay: 1,
            rnr_retries: 0,
        };
        pair.pair(pair.number(), &pairing)?;
        Ok(Self { pair, completions, device: device.clone() })
    }

    /// Ends the window's key, and gives it a new one with `access` to `range`, which may be empty. After an error,
    /// this and the window are good only for dropping.
    ///
    /// # Safety
    ///
    /// The caller may let whoever learns the key do to `range` what `access` allows.
    pub unsafe fn bind(
        &self,
        window: &mut Window,
        region: &MemoryRegion,
        range: Range<usize>,
        access: ibv_access_flags,
    ) -> Result<()> {
        let bind_info = ibv_mw_bind_info {
            mr: region.raw.as_ptr(),
            addr: range.start as u64,
            length: range.len() as u64,
            mw_access_flags: access,
        };
        let mut request = ibv_mw_bind { wr_id: 0, send_flags: IBV_SEND_SIGNALED, bind_info };
        let bind = self.device.calls().bind_mw.expect("a provider that makes windows binds them");
        // SAFETY: all three are open, and the rest is the caller's promise.
        check(unsafe { bind(self.pair.raw.as_ptr(), window.raw.as_ptr(), &mut request) }, "bind a window")?;
        let (mut room, started) = (MaybeUninit::uninit(), Instant::now());
        loop {
            // The clock is read first, so that time off the CPU is not taken for the NIC's.
            let is_late = started.elapsed() > BIND_TIMEOUT;
            match self.completions.poll(&mut room)? {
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
