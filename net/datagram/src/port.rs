//! One datagram endpoint, with the only memory that its provider ever sees.
//!
//! Each buffer starts with the provider's prefix, and every length that the provider is given or reports
//! counts it. All buffers lie in one block, which is registered if the provider demands it.

use std::{ptr::NonNull, time::Duration};

use corewire_btl::{Error, ErrorKind, Peer, Result, Sleep};
use corewire_fabric::{
    Code, Completion, Context, Descriptor, Endpoint, Info, Local, Options, Polled, Region, sys,
};

use crate::offer::prefix_size;

/// The most sends in progress, where packets cannot be injected.
const SENDS: usize = 64;
/// How often a provider that has nothing to sleep on is polled.
const NAP: Duration = Duration::from_millis(1);

/// Equal slots, each the provider's context and then a buffer.
#[derive(Debug)]
struct Block {
    lines: NonNull<[Context]>,
    /// The lines in a slot.
    stride: usize,
}

// SAFETY: it owns the memory, which belongs to no thread.
unsafe impl Send for Block {}

impl Block {
    fn new(slots: usize, bytes: usize) -> Self {
        let stride = 1 + bytes.div_ceil(size_of::<Context>());
        Self { lines: NonNull::from(vec![Context::default(); slots * stride].leak()), stride }
    }

    fn bytes(&self) -> NonNull<[u8]> {
        NonNull::slice_from_raw_parts(self.lines.cast(), self.lines.len() * size_of::<Context>())
    }

    #[inline]
    fn context(&self, slot: usize) -> NonNull<Context> {
        assert!(slot * self.stride < self.lines.len());
        // SAFETY: it is within the block.
        unsafe { self.lines.cast().add(slot * self.stride) }
    }

    /// So many bytes of a slot's buffer, from `offset`.
    #[inline]
    fn buffer(&self, slot: usize, offset: usize, len: usize) -> NonNull<[u8]> {
        assert!(offset + len <= (self.stride - 1) * size_of::<Context>());
        // SAFETY: it is within the slot.
        NonNull::slice_from_raw_parts(unsafe { self.context(slot).add(1).cast().add(offset) }, len)
    }

    /// The slot that has this context, if any has.
    #[inline]
    fn slot(&self, context: *mut Context) -> Option<usize> {
        let line = context.addr().wrapping_sub(self.lines.addr().get()) / size_of::<Context>();
        (line < self.lines.len()).then(|| line / self.stride)
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: it was leaked from a vector of this capacity.
        drop(unsafe { Box::from_raw(self.lines.as_ptr()) });
    }
}

/// A packet in a receive buffer, which is not posted again until this is [given back](Port::release).
#[derive(Debug)]
pub struct Arrival {
    slot: usize,
    pub packet: NonNull<[u8]>,
}

/// The fields drop in this order: the provider has the block until the endpoint has closed.
#[derive(Debug)]
pub struct Port {
    endpoint: Endpoint,
    region: Option<Region>,
    block: Block,
    prefix: usize,
    /// The longest packet.
    size: usize,
    /// The slots before this one receive, and the rest send.
    receives: usize,
    unposted: Vec<usize>,
    /// The idle slots for sending, or `None` if every packet is injected.
    senders: Option<Vec<usize>>,
    /// Why the last packet could not be sent, if the reason lay on this side.
    refusal: Option<Code>,
}

impl Drop for Port {
    fn drop(&mut self) {
        // An endpoint does not close while a region is bound to it.
        self.region.take_if(|_| self.endpoint.info().demands(sys::FI_MR_ENDPOINT));
    }
}

impl Port {
    /// Opens an endpoint that has room for about `receives` packets of `size` bytes.
    pub fn open(info: &Info, size: usize, receives: usize) -> Result<Self> {
        let (prefix, must_register) = (prefix_size(info), info.demands(sys::FI_MR_LOCAL));
        let injects = prefix == 0 && !must_register && size <= info.tx().inject_size;
        let receives = receives.min(info.rx().size);
        let slots = receives + if injects { 0 } else { SENDS.min(info.tx().size) };
        let block = Block::new(slots, prefix + size);
        let endpoint = Endpoint::open(info, Options { completions: slots, sleeps: true })?;
        // SAFETY: the region ends before the block, and gives peers no right.
        let register =
            || unsafe { endpoint.registrar().register(block.bytes(), None, sys::FI_SEND | sys::FI_RECV) };
        let region = must_register.then(register).transpose().map_err(|code| {
            code.during(format_args!(
                "register {} bytes of packet buffers (see ulimit -l)",
                block.bytes().len()
            ))
        })?;
        let (unposted, senders) = ((0..receives).collect(), (!injects).then(|| (receives..slots).collect()));
        let mut port =
            Self { endpoint, region, block, prefix, size, receives, unposted, senders, refusal: None };
        match port.post_receives() {
            Ok(()) | Err(Code::AGAIN) => Ok(port),
            Err(code) => Err(code.during("post a receive")),
        }
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// The longest packet.
    pub fn size(&self) -> usize {
        self.size
    }

    /// How many buffers it receives into, and the bytes in all of its buffers.
    pub fn memory(&self) -> (usize, usize) {
        (self.receives, self.block.bytes().len())
    }

    /// The prefix and `len` bytes more of a slot, as the provider is given them.
    #[inline]
    fn local(&self, slot: usize, len: usize) -> Local {
        let descriptor = self.region.as_ref().map_or(Descriptor::NONE, Region::descriptor);
        Local { bytes: self.block.buffer(slot, 0, self.prefix + len), descriptor }
    }

    #[inline]
    fn post_receives(&mut self) -> Result<(), Code> {
        while let Some(&slot) = self.unposted.last() {
            // SAFETY: the slot is idle, and outlives the endpoint.
            unsafe { self.endpoint.receive(self.local(slot, self.size), self.block.context(slot).as_ptr()) }?;
            self.unposted.pop();
        }
        Ok(())
    }

    /// The next packet that has arrived. On the way it takes back the buffers of finished sends.
    #[inline]
    pub fn receive(&mut self) -> Option<Arrival> {
        // What cannot be posted now is tried again next time.
        let _ = self.post_receives();
        loop {
            let mut completion = [Completion::default()];
            let (context, len) = match self.endpoint.poll(&mut completion) {
                Polled::Completed(0) => return None,
                Polled::Completed(_) => (completion[0].op_context.cast(), completion[0].len),
                // To the protocol, whatever went wrong is one more lost packet.
                Polled::Failed(failure) => {
                    log::debug!("datagram: an operation has failed: {failure}");
                    (failure.context, 0)
                }
            };
            let slot = self.block.slot(context)?;
            if slot < self.receives {
                let len = len.saturating_sub(self.prefix).min(self.size);
                return Some(Arrival { slot, packet: self.block.buffer(slot, self.prefix, len) });
            }
            self.senders.as_mut()?.push(slot);
        }
    }

    /// Lets the buffer of `arrival` receive again.
    #[inline]
    pub fn release(&mut self, arrival: Arrival) {
        self.unposted.push(arrival.slot);
    }

    /// Sends a copy of `packet`.
    ///
    /// # Safety
    ///
    /// `peer` was inserted into this port's endpoint.
    #[inline]
    pub unsafe fn send(&mut self, peer: sys::fi_addr_t, packet: &[u8]) -> Result<(), Code> {
        // SAFETY: the caller's promise.
        let try_once = |port: &mut Self| unsafe { port.try_send(peer, packet) };
        let sent = match try_once(self) {
            // There may be no next poll for long, and a peer may be waiting for this acknowledgement.
            Err(Code::AGAIN) => {
                self.endpoint.nudge();
                try_once(self)
            }
            sent => sent,
        };
        self.refusal = sent.err().filter(|code| code.is_local());
        sent
    }

    /// `reason`, unless it blames `peer` for a silence that this port's refusal to send has caused.
    #[cold]
    pub fn correct(&self, peer: Peer, reason: Error) -> Error {
        match (self.refusal, reason.kind()) {
            (Some(code), ErrorKind::PeerDied | ErrorKind::Unreachable) => {
                code.during(format_args!("send to {peer}"))
            }
            _ => reason,
        }
    }

    /// # Safety
    ///
    /// As [`send`](Self::send).
    #[inline]
    unsafe fn try_send(&mut self, peer: sys::fi_addr_t, packet: &[u8]) -> Result<(), Code> {
        assert!(packet.len() <= self.size);
        let Some(senders) = &mut self.senders else {
            // SAFETY: the caller's promise, and every packet is short enough.
            return unsafe { self.endpoint.inject(peer, packet) };
        };
        let slot = senders.pop().ok_or(Code::AGAIN)?;
        // SAFETY: the caller's promise. The slot is idle, and outlives the endpoint.
        let sent = unsafe {
            self.block.buffer(slot, self.prefix, packet.len()).as_mut().copy_from_slice(packet);
            self.endpoint.send(peer, self.local(slot, packet.len()), 0, self.block.context(slot).as_ptr())
        };
        sent.inspect_err(|_| self.senders.get_or_insert_default().push(slot))
    }

    /// Adds its terms to `sleep`.
    pub fn arm(&mut self, sleep: &mut Sleep) {
        let posted = self.post_receives();
        match self
            .endpoint
            .wait_descriptor()
            .map(|descriptor| (descriptor, posted.and(self.endpoint.may_sleep())))
        {
            Some((descriptor, Ok(()))) => sleep.wake_on(descriptor),
            Some((_, Err(Code::AGAIN))) => sleep.wake_after(Duration::ZERO),
            _ => sleep.wake_after(NAP),
        }
    }
}
