//! Work for a send queue, and its translation into the library's request.

use corewire_ibverbs_sys::*;

use super::{AddressHandle, Span, queue_pair::DATAGRAM_KEY};

/// The most work that one doorbell announces.
pub const CHAIN: usize = 32;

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
    CompareSwap {
        word: Remote,
        expected: u64,
        new: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Work<'a> {
    /// Comes back in its completion.
    pub id: u64,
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
            wr_id: self.id,
            sg_list: local,
            // Some devices read a length of 0 as 2 GiB.
            num_sge: (self.local.len > 0).into(),
            send_flags: flag(self.signalled, IBV_SEND_SIGNALED) | flag(self.inline, IBV_SEND_INLINE),
            ..Default::default()
        };
        if let Operation::Send(Some(word)) | Operation::Write(_, Some(word)) = self.operation {
            request.__bindgen_anon_1.imm_data = word.to_be();
        }
        let mut atomic = |at: Remote, compare_add, swap| {
            let (remote_addr, rkey) = (at.address, at.key);
            request.wr.atomic =
                ibv_send_wr__bindgen_ty_2__bindgen_ty_2 { remote_addr, compare_add, swap, rkey };
        };
        match self.operation {
            Operation::Send(_) => {}
            Operation::FetchAdd(word, operand) => atomic(word, operand, 0),
            Operation::CompareSwap { word, expected, new } => atomic(word, expected, new),
            Operation::Write(at, _) | Operation::Read(at) => {
                request.wr.rdma =
                    ibv_send_wr__bindgen_ty_2__bindgen_ty_1 { remote_addr: at.address, rkey: at.key };
            }
            Operation::SendTo(handle, remote_qpn) => {
                let (ah, remote_qkey) = (handle.raw.as_ptr(), DATAGRAM_KEY);
                request.wr.ud = ibv_send_wr__bindgen_ty_2__bindgen_ty_3 { ah, remote_qpn, remote_qkey };
            }
        }
        request.opcode = match self.operation {
            Operation::Send(None) | Operation::SendTo(..) => IBV_WR_SEND,
            Operation::Send(Some(_)) => IBV_WR_SEND_WITH_IMM,
            Operation::Write(_, None) => IBV_WR_RDMA_WRITE,
            Operation::Write(_, Some(_)) => IBV_WR_RDMA_WRITE_WITH_IMM,
            Operation::Read(_) => IBV_WR_RDMA_READ,
            Operation::FetchAdd(..) => IBV_WR_ATOMIC_FETCH_AND_ADD,
            Operation::CompareSwap { .. } => IBV_WR_ATOMIC_CMP_AND_SWP,
        };
        request
    }
}
