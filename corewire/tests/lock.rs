//! A context's lock under loom. A light fence and a heavy one are both full fences here, which is what the
//! pair amounts to.

#![cfg(loom)]

use std::rc::Rc;

#[expect(dead_code, reason = "the helper's courtesy has nothing to model")]
#[path = "../src/progress/lock.rs"]
mod lock;

mod sync {
    pub use loom::{
        sync::{Mutex, MutexGuard, atomic::*},
        thread::yield_now,
    };

    pub const STREAK: u32 = 1;

    pub fn this_thread() -> usize {
        loom::thread_local!(static MARK: Box<u8> = Box::new(0));
        MARK.with(|mark| (&raw const **mark).addr())
    }

    pub fn light_fence() {
        fence(Ordering::SeqCst);
    }

    pub fn heavy_fence() -> bool {
        light_fence();
        true
    }

    pub use heavy_fence as allow_heavy_fences;
}

struct Counter(lock::Lock, loom::cell::UnsafeCell<u32>);

impl Counter {
    fn new(is_shared: bool) -> Rc<Self> {
        let lock = lock::Lock::new(is_shared);
        lock.admit_helper();
        Rc::new(Self(lock, loom::cell::UnsafeCell::new(0)))
    }

    fn add(&self) -> u32 {
        // SAFETY: the lock stays in its `Rc`.
        let enter = || self.0.try_enter().or_else(|| unsafe { self.0.enter() });
        let held = enter().unwrap();
        assert!(enter().is_none(), "it was entered twice");
        self.add_and_leave(held)
    }

    fn add_as_helper(&self) -> Option<u32> {
        // SAFETY: as above.
        unsafe { self.0.try_enter_as_helper() }.map(|held| self.add_and_leave(held))
    }

    fn add_and_leave(&self, held: lock::Held) -> u32 {
        // SAFETY: loom reports any race on the count.
        let count = self.1.with_mut(|count| unsafe { count.replace(*count + 1) });
        self.0.leave(held);
        count
    }
}

fn check(model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(model);
}

fn assert_each_once(mut counts: Vec<u32>) {
    counts.sort_unstable();
    assert!(counts.iter().copied().eq(0..counts.len() as u32), "{counts:?}");
}

#[test]
fn loom_finds_no_race_while_the_bias_is_withdrawn_and_moves() {
    check(|| {
        let counter = Counter::new(true);
        let other = counter.clone();
        let thread = loom::thread::spawn(move || [other.add(), other.add()]);
        assert_each_once([[counter.add(), counter.add()], thread.join().unwrap()].concat());
    });
}

#[test]
fn loom_finds_no_race_between_the_owner_and_its_helper() {
    for is_shared in [false, true] {
        check(move || {
            let counter = Counter::new(is_shared);
            let other = counter.clone();
            let helper = loom::thread::spawn(move || [other.add_as_helper(), other.add_as_helper()]);
            let mut counts = vec![counter.add(), counter.add()];
            counts.extend(helper.join().unwrap().into_iter().flatten());
            // The helper gets in once the owner is away, and the owner has its fast path back after one call.
            counts.extend([counter.add_as_helper().unwrap(), counter.add()]);
            counts.push(counter.add_and_leave(counter.0.try_enter().unwrap()));
            assert_each_once(counts);
        });
    }
}

#[test]
fn loom_finds_the_helper_never_inside_with_an_owner_that_closes_the_lock() {
    check(|| {
        let counter = Counter::new(false);
        let other = counter.clone();
        let helper = loom::thread::spawn(move || other.add_as_helper());
        // SAFETY: the lock stays in its `Rc`.
        let held = counter.0.try_enter().or_else(|| unsafe { counter.0.enter() }).unwrap();
        counter.0.close();
        assert_each_once([counter.add_and_leave(held)].into_iter().chain(helper.join().unwrap()).collect());
        assert!(counter.0.try_enter().is_none() && counter.0.is_closed());
    });
}
