//! The endpoints on which a queue, a counter or a domain makes progress, and who sleeps on them.

use std::{
    cell::RefCell,
    ptr::{self, NonNull},
    sync::{Arc, Weak},
};

use super::Endpoint;
use crate::{
    errno::{Errno, Result},
    wait::Descriptors,
};

#[derive(Default)]
pub struct Endpoints {
    /// Each leaves before it is freed.
    all: RefCell<Vec<NonNull<Endpoint>>>,
    /// Those that have ever been armed for this list.
    watchers: RefCell<Vec<Weak<Descriptors>>>,
}

impl Endpoints {
    /// Whoever sleeps on the list wakes, and so arms the new one too.
    pub(super) fn add(&self, endpoint: &Endpoint) {
        if self.position(endpoint).is_none() {
            self.all.borrow_mut().push(endpoint.into());
            self.for_each_watcher(Descriptors::ring);
        }
    }

    /// Nobody is woken by it any more, however long its close takes.
    pub fn remove(&self, endpoint: &Endpoint) {
        let Some(position) = self.position(endpoint) else { return };
        self.all.borrow_mut().remove(position);
        // A forked child shares the watchers with its parent.
        if endpoint.origin.is_here() {
            self.for_each_watcher(|watcher| {
                _ = endpoint.context.descriptor().map(|its| watcher.unwatch(its))
            });
        }
    }

    /// Arms each one's descriptor, and has the `watcher` watch it. It answers `AGAIN` if one has work to do.
    pub fn arm(&self, watcher: &Arc<Descriptors>) -> Result<()> {
        let mut watchers = self.watchers.borrow_mut();
        if !watchers.iter().any(|other| ptr::eq(other.as_ptr(), &**watcher)) {
            watchers.retain(|other| other.strong_count() > 0);
            watchers.push(Arc::downgrade(watcher));
        }
        self.try_for_each(|Endpoint { context, .. }| {
            watcher.watch(context.descriptor()?)?;
            Errno::AGAIN.unless(context.arm()?)
        })
    }

    #[inline(always)]
    pub fn progress(&self) -> Result<()> {
        self.try_for_each(
            #[inline(always)]
            |endpoint| {
                endpoint.polls.count();
                Ok(endpoint.context.progress().map(drop)?)
            },
        )
    }

    fn position(&self, endpoint: &Endpoint) -> Option<usize> {
        self.all.borrow().iter().position(|other| ptr::eq(other.as_ptr(), endpoint))
    }

    fn for_each_watcher(&self, visit: impl Fn(&Descriptors)) {
        self.watchers.borrow().iter().filter_map(Weak::upgrade).for_each(|watcher| visit(&watcher));
    }

    #[inline(always)]
    fn try_for_each(&self, mut visit: impl FnMut(&Endpoint) -> Result<()>) -> Result<()> {
        for endpoint in self.all.borrow().iter() {
            // SAFETY: see the field.
            visit(unsafe { endpoint.as_ref() })?;
        }
        Ok(())
    }
}
