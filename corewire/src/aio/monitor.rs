//! State that tasks wait on, whatever their executor.

use std::{
    collections::BTreeMap,
    future::poll_fn,
    mem,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Poll, Waker},
};

/// A value under a lock. A task tests it and enlists in one step, so it misses no change.
#[derive(Debug, Default)]
pub struct Monitor<T>(Mutex<Inner<T>>);

#[derive(Debug, Default)]
struct Inner<T> {
    value: T,
    waiters: BTreeMap<u64, Waker>,
    last_ticket: u64,
}

/// A task's place among the waiters, which it gives up when its future is dropped.
struct Waiter<'a, T> {
    monitor: &'a Monitor<T>,
    ticket: Option<u64>,
}

impl<T> Drop for Waiter<'_, T> {
    fn drop(&mut self) {
        drop(self.ticket.and_then(|ticket| self.monitor.lock().waiters.remove(&ticket)));
    }
}

impl<T> Monitor<T> {
    /// Wakes nobody.
    pub fn with<R>(&self, look: impl FnOnce(&mut T) -> R) -> R {
        look(&mut self.lock().value)
    }

    /// Wakes every waiter, once the lock is free: a waker may run any code.
    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let mut inner = self.lock();
        let (result, waiters) = (change(&mut inner.value), mem::take(&mut inner.waiters));
        drop(inner);
        waiters.into_values().for_each(Waker::wake);
        result
    }

    /// Waits until `take` gives something. It ends in the same poll, so a future that is dropped has taken nothing.
    pub async fn until<R>(&self, mut take: impl FnMut(&mut T) -> Option<R>) -> R {
        let mut waiter = Waiter { monitor: self, ticket: None };
        poll_fn(|task| {
            let mut inner = self.lock();
            let old = waiter.ticket.take().and_then(|ticket| inner.waiters.remove(&ticket));
            let taken = take(&mut inner.value);
            if taken.is_none() {
                inner.last_ticket += 1;
                let ticket = *waiter.ticket.insert(inner.last_ticket);
                inner.waiters.insert(ticket, task.waker().clone());
            }
            drop((inner, old));
            taken.map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn lock(&self) -> MutexGuard<'_, Inner<T>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The side of a one-shot channel that a completion holds.
pub struct Promise<T>(Arc<Monitor<Pledge<T>>>);

#[derive(Default)]
enum Pledge<T> {
    #[default]
    Open,
    Kept(T),
    Broken,
}

/// A promise, and the future of its value.
///
/// Every completion runs, unless a panic has poisoned its context. The buffer that it owes is then lost, so the future
/// passes that panic on.
pub fn promise<T>() -> (Promise<T>, impl Future<Output = T>) {
    let pledge = Arc::new(Monitor::default());
    let promise = Promise(pledge.clone());
    let value = async move {
        let take = |pledge: &mut Pledge<T>| match mem::take(pledge) {
            Pledge::Open => None,
            Pledge::Kept(value) => Some(Some(value)),
            Pledge::Broken => Some(None),
        };
        pledge.until(take).await.expect("a panic on another thread has cut this operation short")
    };
    (promise, value)
}

impl<T> Promise<T> {
    pub fn keep(self, value: T) {
        self.0.with(|pledge| *pledge = Pledge::Kept(value));
    }
}

/// It is the drop that wakes the future, whether the promise was kept or not.
impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        self.0.change(|pledge| {
            if matches!(pledge, Pledge::Open) {
                *pledge = Pledge::Broken;
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use std::{pin::pin, task::Context};

    use super::*;

    #[test]
    fn a_future_that_is_polled_again_or_dropped_leaves_no_waker_behind() {
        let (monitor, mut task) = (Monitor::<()>::default(), Context::from_waker(Waker::noop()));
        {
            let mut never = pin!(monitor.until(|()| None::<()>));
            (0..3).for_each(|_| assert!(never.as_mut().poll(&mut task).is_pending()));
            assert_eq!(monitor.lock().waiters.len(), 1);
        }
        assert!(monitor.lock().waiters.is_empty());
    }
}
