//! Work for a send queue, and its translation into the library's request.

use corewire_ibverbs_sys::*;
use zerocopy::{IntoBytes, TryFromBytes};

use super::{AddressHandle, queue_pair::DATAGRAM_KEY};

/// The most work that one doorbell announces.
pub const CHAIN: usize = 32;

/// Local bytes, with the local key of a region that covers them. Inline bytes need none.
pub type Span = ibv_sge;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes)]
#[repr(u32)]
pub enum Purpose {
    Send,
    Request,
    HandshakeSend,
    Receive,
    HandshakeReceive,
    /// The receive of a counted put.
    Notification,
}

/// Says whose a completion is. The number is the peer's for a send or a request, and the buffer's for a receive. Each
/// queue completes in order, so that is enough.
#[derive(Clone, Copy, Debug, TryFromBytes, IntoBytes)]
#[repr(C)]
pub struct WorkId(pub Purpose, pub u32);

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

#[derive(Clone, Copy)]
pub enum Operation<'a> {
    /// With an immediate word, or none.
    Send(Option<u32>),
    /// To the datagram queue pair with this number.
    SendTo(&'a AddressHandle, u32),
    /// An immediate word makes it consume a receive, which tells the peer of it.
    Write(Remote, Option<u32>),
    Read(Remote),
    FetchAdd(Remote, u64),
    /// With the value that is expected, and the new one.
    CompareSwap(Remote, u64, u64),
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// Comes back in its completion.
    pub id: WorkId,
    pub operation: Operation<'a>,
    pub local: Span,
    /// The CPU copies the local bytes into the request.
    pub inline: bool,
    /// It has a completion even if it succeeds, which also stands for all before it.
    pub signalled: bool,
}

impl Work<'_> {
    /// The request, which points to `local` for its bytes.
    #[inline(always)]
    pub(super) fn request(&self, local: *mut ibv_sge) -> ibv_send_wr {
        let flag = |is_set, flag| if is_set { flag } else { 0 };
        let mut request = ibv_send_wr {
            wr_id: zerocopy::transmute!(self.id),
            sg_list: local,
            // Some devices read a length of 0 as 2 GiB.
            num_sge: (self.local.length > 0).into(),
            send_flags: flag(self.signalled, IBV_SEND_SIGNALED) | flag(self.inline, IBV_SEND_INLINE),
            ..Default::default()
        };
        if let Operation::Send(Some(word)) | Operation::Write(_, Some(word)) = self.operation {
            request.__bindgen_anon_1.imm_data = word.to_be();
        }
        let wr = &mut request.wr;
        let mut atomic = |at: Remote, compare_add, swap| {
            (wr.atomic.remote_addr, wr.atomic.rkey) = (at.address, at.key);
            (wr.atomic.compare_add, wr.atomic.swap) = (compare_add, swap);
        };
        match self.operation {
            Operation::Send(_) => {}
            Operation::FetchAdd(at, operand) => atomic(at, operand, 0),
            Operation::CompareSwap(at, expected, new) => atomic(at, expected, new),
            Operation::Write(at, _) | Operation::Read(at) => {
                (wr.rdma.remote_addr, wr.rdma.rkey) = (at.address, at.key)
            }
            Operation::SendTo(handle, number) => {
                (wr.ud.ah, wr.ud.remote_qpn, wr.ud.remote_qkey) = (handle.as_ptr(), number, DATAGRAM_KEY)
            }
        }
        request.opcode = match self.operation {
            Operation::Send(None) | Operation::SendTo(..) => IBV_WR_SEND,
            Operation::Send(Some(_)) => IBV_WR_SEND_WITH_IMM,
            Operation::Write(_, None) => IBV_WR_RDMA_WRITE,
            Operation::Write(_, Some(_)) => IBV_WR_RDMA_WRITE_WITH_IMM,
            Operation::Read(_) => IBV_WR_RDMA_READ,
            Operation::FetchAdd(..) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Operation::CompareSwap(..) => IBV_WR_ATOMIC_CMP_AND_SWP,
        };
        request
    }
}
