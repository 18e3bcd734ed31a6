//! A shared receive queue.

use std::{array, ptr, sync::Arc};

use corewire_btl::Result;
use corewire_ibverbs_sys::*;

use super::{CHAIN, Device, Owned, Span, check};

pub struct SharedQueue {
    pub(super) raw: Owned<ibv_srq>,
    device: Arc<Device>,
}

impl SharedQueue {
    pub fn new(device: &Arc<Device>, depth: usize) -> Result<Arc<Self>> {
        let (library, attr) =
            (device.library, ibv_srq_attr { max_wr: depth as u32, max_sge: 1, srq_limit: 0 });
        // SAFETY: the domain is open.
        let raw = unsafe {
            let mut attributes = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
            let raw = (library.ibv_create_srq)(device.domain.as_ptr(), &mut attributes);
            Owned::new(raw, library.ibv_destroy_srq, "create a shared receive queue")?
        };
        Ok(Arc::new(Self { raw, device: device.clone() }))
    }

    /// Posts receives, each with an id for its completion. A span may be empty.
    ///
    /// # Safety
    ///
    /// The bytes of each are the device's until it completes, or every queue pair on this queue is gone.
    pub unsafe fn post(&self, receives: &[(u64, Span)]) -> Result<()> {
        let post = self.device.calls().post_srq_recv.expect("a provider that creates the queue has it");
        for chain in receives.chunks(CHAIN) {
            let mut links: [(ibv_recv_wr, ibv_sge); CHAIN] = array::from_fn(|_| Default::default());
            let mut next = ptr::null_mut();
            for (&(wr_id, span), (request, bytes)) in chain.iter().zip(&mut links).rev() {
                *bytes = span.into();
                *request = ibv_recv_wr { wr_id, next, sg_list: bytes, num_sge: (span.len > 0).into() };
                next = request;
            }
            // SAFETY: the chain is whole, and the rest is the caller's promise.
            check(unsafe { post(self.raw.as_ptr(), next, &mut ptr::null_mut()) }, "post receives")?;
        }
        Ok(())
    }
}
