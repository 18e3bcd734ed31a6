//! The lock of a context. It is *biased* to one thread, which enters and leaves with plain stores.
//!
//! The favoured thread marks its seat, and then looks at the bias again. Any other takes the mutex, withdraws the bias,
//! makes every running thread of the process pass a fence, and waits until the seat is empty. That fence stands in for
//! the one that the favoured thread leaves out: either it sees the withdrawal, or its mark is seen.
//!
//! The lock is then a mutex, until one thread has taken it many times in a row. A thread that has lost the bias may
//! still mark its seat once more, so no seat is ever given to another.

use std::{
    cell::UnsafeCell,
    sync::{
        PoisonError,
        atomic::Ordering::{Acquire, Relaxed, Release},
    },
};

use super::sync::{
    AtomicBool, AtomicUsize, Mutex, MutexGuard, STREAK, allow_heavy_fences, heavy_fence, light_fence,
    this_thread, yield_now,
};

const SEATS: usize = 8;
/// The seat of whoever holds the mutex.
const MUTEX_SEAT: usize = 0;
/// The seat of the only thread.
const SOLO: usize = SEATS;
/// A bias is a thread's number, shifted above this flag, and the thread's seat below it.
const UNBIASED: usize = SEATS;
const THREAD_SHIFT: u32 = 4;

#[derive(Debug)]
struct Books {
    /// The thread of each seat but the mutex's. None is added if the system has no heavy fence.
    seated: Vec<usize>,
    may_bias: bool,
    /// The seat that has the bias.
    favoured: Option<usize>,
    /// The last thread to take the mutex, and how often in a row it has.
    streak: (usize, u32),
}

#[repr(C)]
pub struct Lock {
    bias: AtomicUsize,
    /// Nobody shares it, nobody is inside, and it is not closed.
    is_solo: AtomicBool,
    is_shared: bool,
    is_occupied: [AtomicBool; SEATS],
    is_closed: AtomicBool,
    /// The thread that holds the mutex, or 0.
    holder: AtomicUsize,
    /// That thread's guard, which borrows `books`. It is kept here so that a [`Held`] is one word.
    guard: UnsafeCell<Option<MutexGuard<'static, Books>>>,
    books: Mutex<Books>,
}

/// Shows that the lock is held. It must be given to [`Lock::leave`], on the same thread.
#[must_use]
pub struct Held(usize);

impl Lock {
    /// Unless it `is_shared`, one thread at a time calls it. It then only keeps that thread from entering twice.
    pub fn new(is_shared: bool) -> Self {
        let may_bias = is_shared && allow_heavy_fences();
        let seated = Vec::from_iter(may_bias.then(this_thread));
        Self {
            bias: AtomicUsize::new(if may_bias { this_thread() << THREAD_SHIFT | 1 } else { UNBIASED }),
            is_solo: AtomicBool::new(!is_shared),
            is_occupied: std::array::from_fn(|_| AtomicBool::new(false)),
            is_closed: AtomicBool::new(false),
            is_shared,
            holder: AtomicUsize::new(0),
            guard: UnsafeCell::new(None),
            books: Mutex::new(Books { seated, may_bias, favoured: may_bias.then_some(1), streak: (0, 0) }),
        }
    }

    /// Whether the caller may go in and out with no more ado, if it calls nothing meanwhile that could come back here.
    #[inline(always)]
    pub fn is_solo(&self) -> bool {
        self.is_solo.load(Relaxed)
    }

    /// Enters if that needs no mutex, and this thread is not inside already.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<Held> {
        if !self.is_solo() {
            return self.try_enter_by_bias();
        }
        self.is_solo.store(false, Relaxed);
        Some(Held(SOLO))
    }

    /// As [`try_enter`](Self::try_enter), for a lock that is not [solo](Self::is_solo).
    #[inline(always)]
    pub fn try_enter_by_bias(&self) -> Option<Held> {
        let bias = self.bias.load(Relaxed);
        let seat = bias % SEATS;
        if bias ^ this_thread() << THREAD_SHIFT >= SEATS || self.is_occupied[seat].load(Relaxed) {
            std::hint::cold_path();
            return None;
        }
        self.is_occupied[seat].store(true, Relaxed);
        light_fence();
        if self.bias.load(Relaxed) != bias {
            std::hint::cold_path();
            self.is_occupied[seat].store(false, Release);
            return None;
        }
        // SAFETY: a bias names a seat from 1 up.
        unsafe { std::hint::assert_unchecked(seat != MUTEX_SEAT) };
        Some(Held(seat))
    }

    /// Enters by the mutex. `None` means that this thread is inside already.
    ///
    /// # Safety
    ///
    /// The lock does not move until it has been left.
    #[cold]
    pub unsafe fn enter(&self) -> Option<Held> {
        let (own, bias) = (this_thread(), self.bias.load(Relaxed));
        let is_seated = bias >> THREAD_SHIFT == own && self.is_occupied[bias % SEATS].load(Relaxed);
        if is_seated || self.holder.load(Relaxed) == own || (!self.is_shared && !self.is_closed()) {
            return None;
        }
        let mut books = self.books.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(seat) = books.favoured.take() {
            self.bias.fetch_or(UNBIASED, Relaxed);
            books.may_bias = heavy_fence();
            while self.is_occupied[seat].load(Acquire) {
                yield_now();
            }
        }
        books.streak = (own, if books.streak.0 == own { books.streak.1.saturating_add(1) } else { 1 });
        self.holder.store(own, Relaxed);
        // SAFETY: only the mutex's holder touches the guard, and it drops it before the lock can move.
        unsafe {
            *self.guard.get() =
                Some(std::mem::transmute::<MutexGuard<'_, Books>, MutexGuard<'static, Books>>(books))
        };
        Some(Held(MUTEX_SEAT))
    }

    #[inline(always)]
    pub fn leave(&self, Held(seat): Held) {
        match seat {
            SOLO => self.is_solo.store(!self.is_closed(), Relaxed),
            MUTEX_SEAT => self.unlock(),
            _ => self.is_occupied[seat % SEATS].store(false, Release),
        }
    }

    /// Has [`try_enter`](Self::try_enter) fail from now on. The lock is held.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.is_solo.store(false, Relaxed);
        self.bias.fetch_or(UNBIASED, Relaxed);
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    #[cold]
    fn unlock(&self) {
        self.holder.store(0, Relaxed);
        // SAFETY: this thread holds the mutex.
        let Some(mut books) = (unsafe { &mut *self.guard.get() }).take() else { return };
        let (own, count) = books.streak;
        if count >= STREAK && books.may_bias && !self.is_closed() {
            if !books.seated.contains(&own) && books.seated.len() < SEATS - 1 {
                books.seated.push(own);
            }
            books.streak.1 = 0;
            books.favoured = books.seated.iter().position(|&thread| thread == own).map(|index| index + 1);
            books.favoured.inspect(|seat| self.bias.store(own << THREAD_SHIFT | seat, Relaxed));
        }
    }
}
