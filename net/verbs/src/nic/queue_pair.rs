//! Queue pairs, reliable and datagram, and the steps that make them ready.

use std::{mem::MaybeUninit, ptr, sync::Arc};

use corewire_btl::Result;
use corewire_ibverbs_sys::*;

use super::{CHAIN, CompletionQueue, Device, Owned, SharedQueue, Span, Work, check};

/// Keeps out other programs' datagrams. With the top bit set it would need privilege.
pub(super) const DATAGRAM_KEY: u32 = 0x636f_7265;

/// The way to a port, for datagrams.
pub struct AddressHandle {
    pub(super) raw: Owned<ibv_ah>,
    _device: Arc<Device>,
}

impl AddressHandle {
    pub fn new(device: &Arc<Device>, mut path: ibv_ah_attr) -> Result<Self> {
        let library = device.library;
        // SAFETY: the domain is open.
        let raw = unsafe {
            let raw = (library.ibv_create_ah)(device.domain.as_ptr(), &mut path);
            Owned::new(raw, library.ibv_destroy_ah, "find a path to its port")?
        };
        Ok(Self { raw, _device: device.clone() })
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

/// How a reliable queue pair is joined to its other end. Times and sizes are in InfiniBand's codes.
#[derive(Clone, Copy)]
pub struct Pairing {
    pub path: ibv_ah_attr,
    pub mtu: ibv_mtu,
    pub own_sequence: u32,
    pub other_sequence: u32,
    /// The reads and atomics that each end may have in flight.
    pub reads: u8,
    pub timeout: u8,
    pub retries: u8,
    pub rnr_delay: u8,
    pub rnr_retries: u8,
}

/// Once it is dropped, the device touches no memory on its behalf.
pub struct QueuePair {
    pub(super) raw: Owned<ibv_qp>,
    queues: Queues,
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
        let qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | atomics;
        let attributes = ibv_qp_attr { port_num: queues.port, qp_access_flags, ..Default::default() };
        pair.enter(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(pair)
    }

    /// A reliable one for work that never leaves the NIC, one piece at a time. It is yet to be paired with itself.
    pub(super) fn local(queues: &Queues) -> Result<Self> {
        let cap = ibv_qp_cap { max_send_wr: 1, max_recv_wr: 1, max_recv_sge: 1, ..Default::default() };
        let pair = Self::create(queues, IBV_QPT_RC, cap, None)?;
        let attributes = ibv_qp_attr { port_num: queues.port, ..Default::default() };
        pair.enter(IBV_QPS_INIT, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(pair)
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
            srq: receives.map_or(ptr::null_mut(), |receives| receives.raw.as_ptr()),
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
        // SAFETY: it is open.
        unsafe { (*self.raw.as_ptr()).qp_num }
    }

    /// Joins it to the queue pair numbered `other`. It may send once that one has done likewise.
    pub fn pair(&self, other: u32, pairing: &Pairing) -> Result<()> {
        let attributes = ibv_qp_attr {
            ah_attr: pairing.path,
            path_mtu: pairing.mtu,
            dest_qp_num: other,
            rq_psn: pairing.other_sequence,
            max_dest_rd_atomic: pairing.reads,
            min_rnr_timer: pairing.rnr_delay,
            sq_psn: pairing.own_sequence,
            max_rd_atomic: pairing.reads,
            timeout: pairing.timeout,
            retry_cnt: pairing.retries,
            rnr_retry: pairing.rnr_retries,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        self.enter(
            IBV_QPS_RTR,
            attributes,
            path | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        )?;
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

    fn enter(&self, qp_state: ibv_qp_state, attributes: ibv_qp_attr, fields: ibv_qp_attr_mask) -> Result<()> {
        let (modify, mut attributes) =
            (self.queues.device.library.ibv_modify_qp, ibv_qp_attr { qp_state, ..attributes });
        // SAFETY: it is open.
        check(
            unsafe { modify(self.raw.as_ptr(), &mut attributes, IBV_QP_STATE | fields) },
            "set up a queue pair",
        )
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
            next = request.write(ibv_send_wr { next, ..work.request(bytes.write(work.local.into())) });
        }
        let post = self.queues.device.calls().post_send.expect("every provider has it");
        // SAFETY: the chain is whole, and the rest is the caller's promise.
        check(unsafe { post(self.raw.as_ptr(), next, &mut ptr::null_mut()) }, "post to a queue pair")
    }

    /// Posts a receive for a datagram.
    ///
    /// # Safety
    ///
    /// The bytes are the device's until it completes, or this is dropped.
    pub unsafe fn receive(&self, id: u64, bytes: Span) -> Result<()> {
        let mut bytes = bytes.into();
        let mut request = ibv_recv_wr { wr_id: id, next: ptr::null_mut(), sg_list: &mut bytes, num_sge: 1 };
        let post = self.queues.device.calls().post_recv.expect("every provider has it");
        // SAFETY: the caller's promise.
        check(unsafe { post(self.raw.as_ptr(), &mut request, &mut ptr::null_mut()) }, "post a receive")
    }
}
