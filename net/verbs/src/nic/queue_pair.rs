//! Queue pairs, reliable and datagram, the steps that make them ready, and the receive queues that they share.

use std::{mem::MaybeUninit, ptr, sync::Arc};

use corewire_btl::Result;
use corewire_ibverbs_sys::*;

use super::{CHAIN, CompletionQueue, Device, Owned, Span, Work, WorkId, check};

/// Keeps out other programs' datagrams. With the top bit set it would need privilege.
pub(super) const DATAGRAM_KEY: u32 = 0x636f_7265;

/// The way to a port, for datagrams.
pub type AddressHandle = Owned<ibv_ah>;

impl AddressHandle {
    pub fn create(device: &Arc<Device>, mut path: ibv_ah_attr) -> Result<Self> {
        // SAFETY: the domain is open.
        unsafe {
            let raw = (device.library.ibv_create_ah)(device.domain.as_ptr(), &mut path);
            Ok(Self::new(raw, device.library.ibv_destroy_ah, "find a path to its port")?.on(device))
        }
    }
}

/// A receive queue that queue pairs share.
pub type SharedQueue = Owned<ibv_srq>;

impl SharedQueue {
    pub fn create(device: &Arc<Device>, depth: usize) -> Result<Arc<Self>> {
        let attr = ibv_srq_attr { max_wr: depth as u32, max_sge: 1, srq_limit: 0 };
        let mut attributes = ibv_srq_init_attr { srq_context: ptr::null_mut(), attr };
        // SAFETY: the domain is open.
        unsafe {
            let raw = (device.library.ibv_create_srq)(device.domain.as_ptr(), &mut attributes);
            Ok(Self::new(raw, device.library.ibv_destroy_srq, "create a shared receive queue")?
                .on(device)
                .into())
        }
    }

    /// Posts receives, each with an id for its completion. A span may be empty.
    ///
    /// # Safety
    ///
    /// The bytes of each are the device's until it completes, or every queue pair on this queue is gone.
    pub unsafe fn post(&self, receives: &mut [(WorkId, Span)]) -> Result<()> {
        let post = self.device().context.ops.post_srq_recv.expect("a provider that creates the queue has it");
        for chain in receives.chunks_mut(CHAIN) {
            let (mut requests, mut next) = ([MaybeUninit::uninit(); CHAIN], ptr::null_mut());
            for ((id, span), request) in chain.iter_mut().zip(&mut requests).rev() {
                next = request.write(receive_request(*id, span, next));
            }
            // SAFETY: the chain is whole, and the rest is the caller's promise.
            check(unsafe { post(self.as_ptr(), next, &mut ptr::null_mut()) }, "post receives")?;
        }
        Ok(())
    }
}

/// What every queue pair of a transport is attached to.
#[derive(Clone)]
pub struct Queues {
    pub device: Arc<Device>,
    pub port: u8,
    /// For the ends of this side's own work.
    pub local: Arc<CompletionQueue>,
    /// For what peers have sent.
    pub remote: Arc<CompletionQueue>,
}

/// Once it is dropped, the device touches no memory on its behalf.
pub struct QueuePair {
    pub(super) raw: Owned<ibv_qp>,
    pub(super) queues: Queues,
    _receives: Option<Arc<SharedQueue>>,
    /// The most bytes that may be inline.
    pub inline: usize,
}

impl QueuePair {
    /// A reliable one with `depth` places in its send queue. It is yet to be [paired](Self::pair).
    pub fn reliable(queues: &Queues, receives: &Arc<SharedQueue>, depth: usize) -> Result<Self> {
        let create = |max_inline_data| {
            let cap = ibv_qp_cap { max_send_wr: depth as u32, max_inline_data, ..Default::default() };
            Self::create(queues, IBV_QPT_RC, cap, Some(receives))
        };
        // No query gives the most that may be inline.
        let pair = create(128).or_else(|_| create(32)).or_else(|_| create(0))?;
        let atomics = if queues.device.has_atomics() { IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        pair.allowing(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics)
    }

    fn allowing(self, qp_access_flags: ibv_access_flags) -> Result<Self> {
        let attributes = ibv_qp_attr { port_num: self.queues.port, qp_access_flags, ..Default::default() };
        self.enter(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)
            .map(|()| self)
    }

    /// A reliable one for work that never leaves the NIC, one piece at a time. It is yet to be paired with itself.
    pub(super) fn local(queues: &Queues) -> Result<Self> {
        let cap = ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, max_recv_sge: 1, ..Default::default() };
        Self::create(queues, IBV_QPT_RC, cap, None)?.allowing(0)
    }

    /// One for datagrams, with `depth` places in each queue. It is ready.
    pub fn datagram(queues: &Queues, depth: usize) -> Result<Self> {
        let depth = depth as u32;
        let cap =
            ibv_qp_cap { max_send_wr: depth, max_recv_wr: depth, max_recv_sge: 1, ..Default::default() };
        let pair = Self::create(queues, IBV_QPT_UD, cap, None)?;
        let attributes = ibv_qp_attr { port_num: queues.port, qkey: DATAGRAM_KEY, ..Default::default() };
        pair.enter(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        pair.enter(IBV_QPS_RTR, attributes, 0)?;
        pair.enter(IBV_QPS_RTS, attributes, IBV_QP_SQ_PSN)?;
        Ok(pair)
    }

    fn create(
        queues: &Queues,
        qp_type: ibv_qp_type,
        cap: ibv_qp_cap,
        receives: Option<&Arc<SharedQueue>>,
    ) -> Result<Self> {
        let library = queues.device.library;
        let mut attributes = ibv_qp_init_attr {
            send_cq: queues.local.raw.as_ptr(),
            recv_cq: queues.remote.raw.as_ptr(),
            srq: receives.map_or(ptr::null_mut(), |receives| receives.as_ptr()),
            cap: ibv_qp_cap { max_send_sge: 1, ..cap },
            qp_type,
            ..Default::default()
        };
        // SAFETY: the domain and the queues are open, and are kept so.
        let raw = unsafe {
            let raw = (library.ibv_create_qp)(queues.device.domain.as_ptr(), &mut attributes);
            Owned::new(raw, library.ibv_destroy_qp, "create a queue pair")?
        };
        let inline = attributes.cap.max_inline_data as usize;
        Ok(Self { raw, queues: queues.clone(), _receives: receives.cloned(), inline })
    }

    pub fn number(&self) -> u32 {
        self.raw.qp_num
    }

    /// Joins it to the queue pair numbered `other`. It may send once that one has done likewise.
    pub fn pair(&self, other: u32, attributes: ibv_qp_attr) -> Result<()> {
        let attributes = ibv_qp_attr { dest_qp_num: other, ..attributes };
        let receiving = IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
        self.enter(IBV_QPS_RTR, attributes, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | receiving)?;
        let retrying = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        self.enter(IBV_QPS_RTS, attributes, retrying | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Lets a datagram queue pair send again, after a send has failed.
    pub fn resume(&self) -> Result<()> {
        self.enter(IBV_QPS_RTS, ibv_qp_attr::default(), 0)
    }

    /// Ends all its traffic. What it has in flight is flushed.
    pub fn halt(&self) -> Result<()> {
        self.enter(IBV_QPS_ERR, ibv_qp_attr::default(), 0)
    }

    fn enter(
        &self,
        state: ibv_qp_state,
        mut attributes: ibv_qp_attr,
        fields: ibv_qp_attr_mask,
    ) -> Result<()> {
        attributes.qp_state = state;
        let modify = self.queues.device.library.ibv_modify_qp;
        // SAFETY: it is open.
        let status = unsafe { modify(self.raw.as_ptr(), &mut attributes, IBV_QP_STATE | fields) };
        check(status, "set up a queue pair")
    }

    /// Posts from 1 to [`CHAIN`] pieces of work, with one doorbell.
    ///
    /// # Safety
    ///
    /// The local bytes of each are valid: inline ones for the call, and others, which are then the device's,
    /// until the work completes or this is dropped. So is a datagram's address handle.
    #[inline]
    pub unsafe fn post<'a>(&self, chain: impl DoubleEndedIterator<Item = Work<'a>>) -> Result<()> {
        let mut links = [(MaybeUninit::<ibv_send_wr>::uninit(), MaybeUninit::<ibv_sge>::uninit()); CHAIN];
        let (mut places, mut next) = (links.iter_mut(), ptr::null_mut());
        for work in chain.rev() {
            let (request, bytes) = places.next().expect("the chain is too long");
            next = request.write(ibv_send_wr { next, ..work.request(bytes.write(work.local)) });
        }
        let post = self.queues.device.context.ops.post_send.expect("every provider has it");
        // SAFETY: the chain is whole, and the rest is the caller's promise.
        check(unsafe { post(self.raw.as_ptr(), next, &mut ptr::null_mut()) }, "post to a queue pair")
    }

    /// Posts a receive for a datagram.
    ///
    /// # Safety
    ///
    /// The bytes are the device's until it completes, or this is dropped.
    pub unsafe fn receive(&self, id: WorkId, mut bytes: Span) -> Result<()> {
        let mut request = receive_request(id, &mut bytes, ptr::null_mut());
        let post = self.queues.device.context.ops.post_recv.expect("every provider has it");
        // SAFETY: the caller's promise.
        check(unsafe { post(self.raw.as_ptr(), &mut request, &mut ptr::null_mut()) }, "post a receive")
    }
}

#[inline(always)]
fn receive_request(id: WorkId, bytes: &mut Span, next: *mut ibv_recv_wr) -> ibv_recv_wr {
    ibv_recv_wr { wr_id: zerocopy::transmute!(id), next, num_sge: (bytes.length > 0).into(), sg_list: bytes }
}
