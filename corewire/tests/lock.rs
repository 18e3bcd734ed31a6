//! The lock of a shared context under loom. A light fence and a heavy one are both full fences here, which is what the
//! pair amounts to.

#![cfg(loom)]

#[expect(dead_code, reason = "a lock that is not shared has nothing to model")]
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
    fn add(&self) -> u32 {
        // SAFETY: the lock stays in its `Rc`, and loom reports any race on the count.
        unsafe {
            let held = self.0.try_enter().or_else(|| self.0.enter()).unwrap();
            let count = self.1.with_mut(|count| count.replace(*count + 1));
            assert!(self.0.try_enter().is_none() && self.0.enter().is_none(), "it was entered twice");
            self.0.leave(held);
            count
        }
    }
}

#[test]
fn loom_finds_no_race_while_the_bias_is_withdrawn_and_moves() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound = Some(3);
    builder.check(|| {
        let counter = std::rc::Rc::new(Counter(lock::Lock::new(true), loom::cell::UnsafeCell::new(0)));
        let other = counter.clone();
        let thread = loom::thread::spawn(move || [other.add(), other.add()]);
        let mut counts = [[counter.add(), counter.add()], thread.join().unwrap()].concat();
        counts.sort_unstable();
        assert_eq!(counts, [0, 1, 2, 3]);
    });
}
