//! The puts, gets and atomics of one connection. Each is posted at once, and they complete in order.

use std::{collections::VecDeque, ptr::NonNull};

use corewire_btl::{Access, Atomic, AtomicOp, Event, Peer, Posted, Request, Result, Scalar, racy};
use corewire_rcache::{Cache, Lease, Rights, without_registration};

use crate::{
    nic::{Operation, Purpose, QueuePair, Remote, Span, Work, WorkId},
    regions::{Key, Registrar},
    slab::{self, Buffer},
};

const WORD: usize = size_of::<u64>();

/// Whether verbs has `atomic`.
pub fn is_native(atomic: &Atomic) -> bool {
    matches!(atomic.scalar, Scalar::U64 | Scalar::I64)
        && matches!(atomic.op, AtomicOp::Add | AtomicOp::CompareSwap)
}

/// What a request in flight has on this side.
enum Staging {
    /// Its bytes went inline.
    Nothing,
    /// The NIC uses the user's bytes in place.
    Pinned(Lease),
    /// An atomic's old value comes to its cell.
    Old,
    /// A short get comes to its cell, and belongs here.
    Short(NonNull<[u8]>),
}

// SAFETY: the bytes belong to no thread.
unsafe impl Send for Staging {}

pub struct Requests {
    pub pair: QueuePair,
    peer: Peer,
    /// A word for each place in the queue, which spares the shortest operations a registration.
    cells: Buffer,
    /// The cell of the oldest.
    first: usize,
    /// With their tokens, oldest first.
    in_flight: VecDeque<(u64, Staging)>,
}

impl Requests {
    /// The places in the send queue.
    pub const DEPTH: usize = 64;

    /// `cells` has a word for each place.
    pub fn new(peer: Peer, pair: QueuePair, cells: Buffer) -> Self {
        assert!(cells.size() >= Self::DEPTH * WORD);
        Self { pair, peer, cells, first: 0, in_flight: VecDeque::new() }
    }

    pub fn is_full(&self) -> bool {
        self.in_flight.len() == Self::DEPTH
    }

    /// Posts `request`, unless the queue is full or its local bytes cannot be registered.
    ///
    /// # Safety
    ///
    /// The local bytes stay valid until it ends. An atomic [`is_native`].
    pub unsafe fn post(&mut self, request: &Request, cache: &mut Cache<Registrar>) -> Result<Posted> {
        if self.is_full() {
            return Ok(Posted::Full);
        }
        let key = Key::from(&request.registration);
        let at = Remote { address: key.start.address.wrapping_add(request.offset), ..key.start };
        // A device in software may check the bounds by a sum, which must not wrap.
        if at.address.checked_add(request.access.size() as u64).is_none() {
            return Ok(Posted::Declined);
        }
        let is_pinned = |(_, staging): &(u64, Staging)| matches!(staging, Staging::Pinned(_));
        let (local, staging) = match self.stage(request, cache) {
            Ok(staged) => staged,
            Err(error) => return without_registration(request, error, self.in_flight.iter().any(is_pinned)),
        };
        let operation = match request.access {
            Access::Put(_) => Operation::Write(at, request.counted.then_some(key.id)),
            Access::Get(_) => Operation::Read(at),
            Access::Atomic(Atomic { op: AtomicOp::Add, operand, .. }) => Operation::FetchAdd(at, operand),
            Access::Atomic(Atomic { expected, operand, .. }) => Operation::CompareSwap(at, expected, operand),
        };
        let inline = matches!(staging, Staging::Nothing) && local.length > 0;
        let work =
            Work { id: WorkId(Purpose::Request, self.peer.0), operation, local, inline, signalled: true };
        // SAFETY: the caller's promise, and the cell is this request's until it ends.
        if let Err(error) = unsafe { self.pair.post([work].into_iter()) } {
            release(staging, cache);
            return Err(error);
        }
        self.in_flight.push_back((request.token, staging));
        Ok(Posted::Started)
    }

    /// Ends the oldest request, which has succeeded.
    pub fn complete(&mut self, cache: &mut Cache<Registrar>) -> Option<Event> {
        let (token, staging) = self.in_flight.pop_front()?;
        // SAFETY: the cell is within the buffer, and the NIC has finished with it.
        let cell = unsafe { self.cells.first(0).cast::<u64>().add(self.first) };
        self.first = (self.first + 1) % Self::DEPTH;
        let mut old = 0;
        match staging {
            // SAFETY: as above.
            Staging::Old => old = unsafe { cell.read() },
            // SAFETY: as above, and the promise given to `post`.
            Staging::Short(bytes) => unsafe { racy::copy(cell.cast(), bytes.cast(), bytes.len()) },
            staging => release(staging, cache),
        }
        Some(Event::Completed(token, old))
    }

    /// Destroys the queue pair, and only then gives the tokens of the requests that had not ended.
    pub fn dismantle(self, cache: &mut Cache<Registrar>) -> Vec<u64> {
        drop(self.pair);
        let token = |(token, staging)| {
            release(staging, cache);
            token
        };
        self.in_flight.into_iter().map(token).collect()
    }

    /// Finds the NIC a way to the local bytes. The CPU touches none that are a device's.
    fn stage(&self, request: &Request, cache: &mut Cache<Registrar>) -> Result<(Span, Staging)> {
        let cell = |len| {
            let (first, index) =
                (slab::span(&self.cells, len), (self.first + self.in_flight.len()) % Self::DEPTH);
            Span { addr: first.addr + (index * WORD) as u64, ..first }
        };
        let on_host = request.device.is_none();
        let (bytes, rights) = match request.access {
            Access::Atomic(_) => return Ok((cell(WORD), Staging::Old)),
            Access::Put(bytes) | Access::Get(bytes) if bytes.is_empty() => {
                return Ok((Span::default(), Staging::Nothing));
            }
            Access::Put(bytes) if on_host && bytes.len() <= self.pair.inline => {
                return Ok((slab::span_of(bytes, 0), Staging::Nothing));
            }
            Access::Get(bytes) if on_host && bytes.len() <= WORD => {
                return Ok((cell(bytes.len()), Staging::Short(bytes)));
            }
            Access::Put(bytes) => (bytes, Rights::LOCAL_READ),
            Access::Get(bytes) => (bytes, Rights::LOCAL_WRITE),
        };
        let lease = cache.acquire(bytes, rights, request.device)?;
        Ok((slab::span_of(bytes, cache.pin(&lease).0.lkey), Staging::Pinned(lease)))
    }
}

fn release(staging: Staging, cache: &mut Cache<Registrar>) {
    if let Staging::Pinned(lease) = staging {
        cache.release(lease);
    }
}
