//! One datagram endpoint, with the only memory that its provider ever sees: one slab of buffers, which is registered if
//! the provider demands it.

use std::{ops::Range, time::Duration};

use corewire_btl::{Error, ErrorKind, Peer, Result, Sleep};
use corewire_fabric::{self as fabric, Buffer, Code, Completion, Endpoint, Info, Local, Options, sys};
use corewire_wire::PollInterval;

/// The most sends in progress, where packets cannot be injected.
const SENDS: usize = 64;

#[derive(Debug)]
pub struct Port {
    /// Its free buffers are for sending.
    pub inner: fabric::Port<()>,
    /// How many buffers it receives into.
    pub receives: usize,
    injects: bool,
    /// Why the last packet could not be sent, if the reason lay on this side.
    refusal: Option<Code>,
    /// Starts afresh at each packet, sent or received.
    poll_interval: PollInterval,
}

impl Port {
    /// Opens an endpoint that has room for about `receives` packets of `size` bytes.
    pub fn open(info: &Info, size: usize, receives: usize) -> Result<Self> {
        let injects = info.prefix() == 0 && !info.demands(sys::FI_MR_LOCAL) && size <= info.tx().inject_size;
        let receives = receives.min(info.rx().size);
        let count = receives + if injects { 0 } else { SENDS.min(info.tx().size) };
        let mut inner = fabric::Port::open(info, Options { completions: count, sleeps: true }, &[size])?;
        inner.grow(size, count, sys::FI_SEND | sys::FI_RECV).map_err(|code| {
            code.during(format_args!("register {} bytes of packet buffers (see ulimit -l)", count * size))
        })?;
        for _ in 0..receives {
            inner.take(size).into_iter().for_each(|buffer| inner.recycle(buffer));
        }
        inner.post_receives()?;
        Ok(Self { inner, receives, injects, refusal: None, poll_interval: PollInterval::default() })
    }

    /// The next packet that has arrived, as these bytes of a buffer that is then to be recycled. On the way it takes
    /// back the buffers of finished sends.
    #[inline]
    pub fn receive(&mut self) -> Option<(Buffer, Range<usize>)> {
        let _ = self.inner.post_receives();
        loop {
            let mut completion = [Completion::default()];
            let (context, len) = match self.inner.endpoint.poll(&mut completion) {
                Ok(0) => return None,
                Ok(_) => (completion[0].op_context.cast(), completion[0].len),
                // To the protocol, whatever went wrong is one more lost packet.
                Err(failure) => {
                    log::debug!("datagram: an operation has failed: {failure}");
                    (failure.context, 0)
                }
            };
            // SAFETY: it has come from the completion queue.
            match unsafe { self.inner.finish(context) }? {
                (buffer, Some(())) => self.inner.give(buffer),
                (buffer, None) => {
                    let packet = self.inner.prefix..len.clamp(self.inner.prefix, buffer.size());
                    self.poll_interval.reset();
                    return Some((buffer, packet));
                }
            }
        }
    }

    /// Sends a copy of `packet`.
    ///
    /// # Safety
    ///
    /// `peer` was inserted into this port's endpoint, and the packet is within the port's size.
    #[inline]
    pub unsafe fn send(&mut self, peer: sys::fi_addr_t, packet: &[u8]) -> Result<(), Code> {
        // SAFETY: the caller's promise.
        let try_once = |port: &mut Self| unsafe { port.try_send(peer, packet) };
        let sent = match try_once(self) {
            // There may be no next poll for long, and a peer may be waiting for this acknowledgement.
            Err(Code::AGAIN) => {
                self.inner.endpoint.nudge();
                try_once(self)
            }
            sent => sent,
        };
        self.refusal = sent.err().filter(|code| code.is_local());
        sent.inspect(|()| self.poll_interval.reset())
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
        if self.injects {
            // SAFETY: the caller's promise, and every packet is short enough.
            return unsafe { self.inner.endpoint.inject(peer, packet) };
        }
        let (mut buffer, prefix) = (self.inner.take(packet.len()).ok_or(Code::AGAIN)?, self.inner.prefix);
        buffer.bytes()[prefix..][..packet.len()].copy_from_slice(packet);
        let local = Local::of(&buffer, prefix + packet.len());
        // SAFETY: the caller's promise, and the operation keeps the buffer and the context.
        let send = |endpoint: &Endpoint, context| unsafe { endpoint.send(peer, local, 0, context) };
        self.inner.start(buffer, Some(()), send).map_err(|(code, buffer, _)| {
            self.inner.give(buffer);
            code
        })
    }

    /// Adds its terms to `sleep`.
    pub fn arm(&mut self, sleep: &mut Sleep) {
        let _ = self.inner.post_receives();
        let endpoint = &self.inner.endpoint;
        match endpoint.wait_descriptor().map(|wait| (wait, endpoint.may_sleep())) {
            // A packet that finds no receive may wake nobody.
            Some((descriptor, Ok(()))) if !self.inner.has_unposted() => sleep.wake_on(descriptor),
            Some((_, Err(Code::AGAIN))) => sleep.wake_after(Duration::ZERO),
            _ => sleep.wake_after(self.poll_interval.back_off()),
        }
    }
}
