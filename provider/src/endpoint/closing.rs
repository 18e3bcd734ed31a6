//! Closing an endpoint. What it has reported as sent or has served is waited for, and all else is discarded.
//!
//! That may take long, so it first leaves its domain, and waits outside the lock.

use std::{ffi::c_int, mem::ManuallyDrop, ptr, sync::Arc, time::Duration};

use corewire::Peer;
use corewire_libfabric_sys::fid;

use super::{Endpoint, wire};
use crate::{errno::explain, object::guarded};

/// How long a close waits for a peer to which the user has left a send unfinished.
const BRIEF_PATIENCE: Duration = Duration::from_millis(200);

impl Endpoint {
    /// From here on, no other call reaches it, and it touches no queue or counter.
    fn leave_domain(&self) {
        let _guard = self.serializer.enter();
        drop(self.thread.take());
        self.reports.silence();
        self.domain.endpoints.remove(self);
        self.reports.queues().for_each(|cq| cq.detach(self));
    }

    /// The peers to which the user has left a send unfinished.
    fn borrowers(&self) -> Vec<Peer> {
        self.lent.borrow().iter().filter(|&(_, &count)| count > 0).map(|(peer, _)| peer).collect()
    }

    /// Sends what the context's close would not wait for: answers that it has had no room for, and copies that would be
    /// discarded with the unfinished sends.
    fn settle_debts(&self) -> corewire::Result<()> {
        // A request that is not served takes no effect, so its failure at the origin is the truth.
        wire::REQUESTS.into_iter().try_for_each(|tag| self.context.off(tag))?;
        // An answer that leaves its queue may become a copy, which is progress too.
        let discards = !self.borrowers().is_empty();
        let debts = || 2 * self.answers.deferred() + if discards { self.copied.get() } else { 0 };
        while let before @ 1.. = debts() {
            self.context.wait_for(self.patience, || debts() < before)?;
        }
        Ok(())
    }

    /// A connection is all that can be cut short. Injected messages that wait for their receives would go with it.
    fn discard_unfinished(&self) {
        for peer in self.borrowers().into_iter().filter(|_| self.holding.is_empty()) {
            self.context.disconnect(peer, Some(BRIEF_PATIENCE), "it closed with sends unfinished", |_, _| {});
        }
    }

    /// # Safety
    ///
    /// The endpoint is only dropped afterwards.
    unsafe fn close(&self) -> corewire::Result<()> {
        self.leave_domain();
        // A forked child leaves the connections to its parent.
        let settled = match self.origin.is_here() {
            true => self.settle_debts().map(|()| self.discard_unfinished()),
            false => Ok(()),
        };
        // SAFETY: the caller's promise. Callbacks use the other copy only while this one is closing.
        let context = unsafe { ptr::read(&*self.context) };
        match settled {
            Ok(()) => context.close(),
            Err(_) => settled.and(context.close_within(BRIEF_PATIENCE)),
        }
    }
}

pub unsafe extern "C" fn close(handle: *mut fid) -> c_int {
    // SAFETY: the user gives up their count, which is the only one.
    guarded(|| unsafe {
        let endpoint = ManuallyDrop::new(Arc::from_raw(handle.cast::<Endpoint>()));
        if let Err(error) = endpoint.close() {
            explain(format_args!("an endpoint did not close cleanly, and messages may be lost: {error}"));
        }
        // After a panic it is leaked instead, since its queues may still point to it.
        drop(ManuallyDrop::into_inner(endpoint));
        Ok(())
    }) as c_int
}
