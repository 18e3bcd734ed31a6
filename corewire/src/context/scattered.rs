//! Puts and gets with a layout on each side.

use corewire_btl::Result;

use super::{
    Context, Fits, Mode,
    layout::{Sink, Source},
    send::Pinned,
};
use crate::{
    Blocks, Flags, Region, RemoteLayout, Retry, Status, Target,
    memory::view::View,
    proto::rma::{Direction, LaidOut},
};

impl<M: Mode> Context<M> {
    /// Puts a `source` of any [layout](Source), which it owns meanwhile, to the bytes that `layout` names at `target`. It
    /// is one put, for fences, flushes and counts, and if any of those bytes is outside the region, none moves. For an
    /// import, the target is [`Remote::at`](crate::Remote::at).
    ///
    /// It never blocks. Unless this returns [`Retry`], `done` runs exactly once, during progress, with the source and the
    /// outcome. Any error goes there too. With [`Flags::REMOTE`], success means that the data is visible at the target.
    pub fn put_layout<B, F>(
        &self,
        source: B,
        target: Target<'_>,
        layout: RemoteLayout<'_>,
        flags: Flags,
        done: F,
    ) -> Result<(), Retry<B>>
    where
        B: Source + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        let operation = |source: &mut B| {
            let (view, local) = match source.in_region() {
                Some(part) => self.local_side(part)?,
                None => (source.source()?, 0),
            };
            Ok(LaidOut { direction: Direction::Put, view, local, target, layout, flags })
        };
        self.lend_to(source, operation, done)
    }

    /// As [`put_layout`](Self::put_layout), the other way: it fills `destination`.
    pub fn get_layout<B, F>(
        &self,
        destination: B,
        target: Target<'_>,
        layout: RemoteLayout<'_>,
        done: F,
    ) -> Result<(), Retry<B>>
    where
        B: Sink + Fits<M>,
        F: FnOnce(&Self, B, Result<()>) + Fits<M>,
    {
        let operation = |destination: &mut B| {
            let (view, local) = match destination.in_region() {
                Some(part) => self.local_side(part)?,
                None => (destination.sink()?, 0),
            };
            Ok(LaidOut { direction: Direction::Get, view, local, target, layout, flags: Flags::empty() })
        };
        self.lend_to(destination, operation, done)
    }

    fn local_side(&self, (region, blocks): (&Region, Blocks)) -> Result<(View, u64)> {
        Ok((blocks.within(region.slice(..).bytes)?, self.id_of_own(region)?))
    }

    fn lend_to<'a, B: 'static>(
        &self,
        buffer: B,
        operation: impl FnOnce(&mut B) -> Result<LaidOut<'a>>,
        done: impl FnOnce(&Self, B, Result<()>) + 'static,
    ) -> Result<(), Retry<B>> {
        let buffer = Pinned::new(buffer);
        let spare = buffer.alias();
        let mut completion =
            Some(Self::completion(move |context, result| done(context, buffer.into_inner(), result)));
        // SAFETY: the buffer is pinned, and untouched until its completion runs.
        let started = unsafe {
            operation(spare.get().as_mut()).and_then(|operation| {
                self.core()
                    .with(|worker| worker.rma.operate_laid_out(&mut worker.stack, operation, &mut completion))
            })
        };
        match started {
            Ok(Status::Retry) => return Err(Retry(spare.into_inner())),
            Ok(Status::Queued) => {}
            started => self.settle(completion, started.map(drop)),
        }
        Ok(())
    }
}
