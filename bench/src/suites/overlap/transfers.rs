//! Large messages of which one side computes, beside what the kernel takes to copy them.

use std::{cell::Cell, io, process, ptr};

use anyhow::{Result, ensure};

use super::{
    computing::{self, Cues, compute, time},
    sample,
};
use crate::{
    api::{Handler, Message},
    buffer::Buffer,
    figure::Figure,
    pair::{Pair, WORK},
    slices::{self, Work},
};

const MEDIUM: usize = 1 << 20;
const LARGE: usize = 16 << 20;
/// The messages of the medium size in a slice.
const MESSAGES: usize = 8;

pub fn measure(pair: &Pair<'_>, cues: Cues) -> Result<Vec<Figure>> {
    let medium = Transfers::start(pair, MEDIUM)?;
    let receive = |count| (0..count).try_for_each(|_| medium.receive_from_computing(cues));
    let mut figures =
        slices::measure(pair, &format!("busy_receive_{MEDIUM}"), Work::Latency(1), MESSAGES, receive)?;
    if medium.has_cma {
        let read = |count| (0..count).try_for_each(|_| medium.read_bare());
        figures.extend(slices::measure(
            pair,
            &format!("cma_read_{MEDIUM}"),
            Work::Latency(1),
            MESSAGES,
            read,
        )?);
    }
    let (large, rate) = (Transfers::start(pair, LARGE)?, computing::step_rate());
    for (name, leader_sends) in [("overlap_send", true), ("overlap_receive", false)] {
        let sends = pair.leads == leader_sends;
        figures.extend(sample(pair, &format!("{name}_{LARGE}"), "x", || large.overlap(sends, rate))?);
    }
    Ok(figures)
}

/// The receiving end.
struct Sink {
    buffer: Buffer,
    accepted: Cell<u64>,
    received: Cell<u64>,
}

impl Handler for Sink {
    fn handle(&'static self, message: Message<'_>) -> Result<()> {
        ensure!(message.length() == self.buffer.size(), "wrong data: {} bytes arrived", message.length());
        self.accepted.update(|accepted| accepted + 1);
        message.accept(self.buffer, &self.received)
    }
}

/// Messages of one size between two heap buffers, one at a time. The first and the last word hold their number.
struct Transfers<'a> {
    pair: &'a Pair<'a>,
    source: Buffer,
    sent: &'static Cell<u64>,
    sink: &'static Sink,
    /// How many messages this rank has waited for.
    awaited: Cell<u64>,
    /// The other rank's process, and the address of its source.
    other: (u64, u64),
    /// Whether the leader may read the other rank's memory.
    has_cma: bool,
}

impl<'a> Transfers<'a> {
    fn start(pair: &'a Pair<'a>, size: usize) -> Result<Self> {
        let [source, buffer] = [size; 2].map(Buffer::new);
        let sink = pair.context.on_message(WORK, Sink { buffer, accepted: 0.into(), received: 0.into() })?;
        let other = (pair.swap(process::id().into())?, pair.swap(source.start().addr() as u64)?);
        let sent = Box::leak(Box::default());
        let transfers = Self { pair, source, sent, sink, awaited: 0.into(), other, has_cma: false };
        let is_allowed = transfers.read_bare().is_ok();
        Ok(Self { has_cma: pair.swap(is_allowed.into())? != 0 && is_allowed, ..transfers })
    }

    /// The leader receives a message whose sender computes until it has arrived.
    fn receive_from_computing(&self, cues: Cues) -> Result<()> {
        if self.pair.leads {
            self.receive(|| Ok(())).map(|()| cues.give(self.pair))
        } else {
            self.send(|| cues.compute(self.pair))
        }
    }

    /// The time of a transfer in which the leader computes, over that of the computing alone.
    ///
    /// It computes for as long as the transfer takes when both ranks poll, or as one CPU takes to copy it if that
    /// is longer: the other rank cannot do the work of two. `rate` is its steps in a nanosecond.
    fn overlap(&self, sends: bool, rate: f64) -> Result<f64> {
        let transfer = |steps| {
            let work = || {
                compute(steps);
                Ok(())
            };
            self.pair.barrier()?;
            let time = time(|| if sends { self.send(work) } else { self.receive(work) })?;
            self.pair.finish().map(|()| time)
        };
        let bare = if self.has_cma { time(|| self.read_bare())? } else { 0.0 };
        let span = transfer(0)?.max(bare);
        let steps = if self.pair.leads { (span * rate) as u64 } else { 0 };
        let alone = computing::time_steps(steps);
        self.pair.finish()?;
        Ok(transfer(steps)? / alone)
    }

    /// Starts a send, does `work`, and waits for the send.
    fn send(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (&Pair { context, peer, .. }, number) = (self.pair, self.sent.get() + 1);
        self.source.stamp(self.source.words() - 1, number);
        context.send_buffer(peer, WORK, self.source, self.sent)?;
        work()?;
        context.poll_until(|| self.sent.get() >= number)
    }

    /// Accepts an offer, does `work`, and waits for the data.
    fn receive(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let (context, Sink { buffer, accepted, received }) = (self.pair.context, self.sink);
        let number = self.awaited.get() + 1;
        self.awaited.set(number);
        context.poll_until(|| accepted.get() >= number)?;
        work()?;
        context.poll_until(|| received.get() >= number)?;
        ensure!(buffer.bears(buffer.words() - 1, number), "wrong data: this is not message {number}");
        Ok(())
    }

    /// The leader copies the other rank's source with one system call.
    fn read_bare(&self) -> Result<()> {
        if !self.pair.leads {
            return Ok(());
        }
        let ((process, address), iov_len) = (self.other, self.source.size());
        let local = libc::iovec { iov_base: self.sink.buffer.start().cast(), iov_len };
        let remote = libc::iovec { iov_base: ptr::without_provenance_mut(address as usize), iov_len };
        // SAFETY: it writes only the sink's buffer, which is as long as the source.
        let copied = unsafe { libc::process_vm_readv(process as libc::pid_t, &local, 1, &remote, 1, 0) };
        ensure!(copied == iov_len as isize, "cannot read the other rank: {}", io::Error::last_os_error());
        Ok(())
    }
}
