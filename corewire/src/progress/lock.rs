//! The lock of a context. It is *biased* to one thread, which enters and leaves with plain stores.
//!
//! The favoured thread marks its seat, and then looks at the bias again. Any other takes the mutex, withdraws the bias,
//! makes every running thread of the process pass a fence, and waits until the seat is empty. That fence stands in for
//! the one that the favoured thread leaves out: either it sees the withdrawal, or its mark is seen.
//!
//! The lock is then a mutex, until one thread has taken it many times in a row. A thread that has lost the bias may
//! still mark its seat once more, so no seat is ever given to another.
//!
//! A context that is not shared has one seat, for whichever thread calls it. Only the helper thread withdraws that bias.
//! The helper never waits for a seat, and the thread that it displaces has the bias back after its next call.

use std::{
    cell::UnsafeCell,
    iter,
    sync::{
        PoisonError, TryLockError,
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
/// The helper's, which holds the mutex too.
const HELPER: usize = SEATS + 1;
/// A bias is a thread's number, shifted above this flag, and the thread's seat below it.
const UNBIASED: usize = SEATS;
const THREAD_SHIFT: u32 = 4;

#[derive(Debug)]
struct Books {
    /// The thread of each seat but the mutex's. None is added if the system has no heavy fence.
    seated: Vec<usize>,
    may_bias: bool,
    /// The seat that has the bias, or that may still be occupied after losing it.
    favoured: Option<usize>,
    /// The last thread to take the mutex, and how often in a row it has.
    streak: (usize, u32),
}

/// A lock that its usual caller enters with plain stores.
#[repr(C)]
pub struct Lock {
    bias: AtomicUsize,
    /// It is not shared, and its one seat is empty.
    is_solo: AtomicBool,
    is_shared: bool,
    is_occupied: [AtomicBool; SEATS],
    is_closed: AtomicBool,
    /// A thread has come for the mutex since the helper last asked.
    is_wanted: AtomicBool,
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
    /// Unless it `is_shared`, one thread at a time calls it, beside the helper.
    pub fn new(is_shared: bool) -> Self {
        let may_bias = !is_shared || allow_heavy_fences();
        let (bias, favoured) = match is_shared {
            false => (0, Some(SOLO)),
            true if may_bias => (this_thread() << THREAD_SHIFT | 1, Some(1)),
            true => (UNBIASED, None),
        };
        Self {
            bias: AtomicUsize::new(bias),
            is_solo: AtomicBool::new(!is_shared),
            is_occupied: std::array::from_fn(|_| AtomicBool::new(false)),
            is_closed: AtomicBool::new(false),
            is_wanted: AtomicBool::new(false),
            is_shared,
            holder: AtomicUsize::new(0),
            guard: UnsafeCell::new(None),
            books: Mutex::new(Books { seated: vec![this_thread()], may_bias, favoured, streak: (0, 0) }),
        }
    }

    /// Prepares for a helper thread. Nobody is inside.
    pub fn admit_helper(&self) {
        if !allow_heavy_fences() {
            let mut books = self.lock_books();
            (books.may_bias, books.favoured) = (false, None);
            self.bias.fetch_or(UNBIASED, Relaxed);
        }
    }

    /// Whether the way in is [`try_enter_solo`](Self::try_enter_solo).
    #[inline(always)]
    pub fn is_solo(&self) -> bool {
        self.is_solo.load(Relaxed)
    }

    /// Enters if that needs no mutex, and this thread is not inside already.
    #[inline(always)]
    pub fn try_enter(&self) -> Option<Held> {
        // SAFETY: that has just been tested.
        if self.is_solo() { unsafe { self.try_enter_solo() } } else { self.try_enter_by_bias() }
    }

    /// As [`try_enter`](Self::try_enter).
    ///
    /// # Safety
    ///
    /// The lock [is solo](Self::is_solo).
    #[inline(always)]
    pub unsafe fn try_enter_solo(&self) -> Option<Held> {
        self.is_solo.store(false, Relaxed);
        light_fence();
        if self.bias.load(Relaxed) != 0 {
            std::hint::cold_path();
            self.is_solo.store(true, Release);
            return None;
        }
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
        let is_seated = match self.is_shared {
            true => bias >> THREAD_SHIFT == own && self.is_occupied(bias % SEATS),
            false => self.is_occupied(SOLO),
        };
        if is_seated || self.holder.load(Relaxed) == own {
            return None;
        }
        self.is_wanted.store(true, Relaxed);
        let mut books = self.lock_books();
        if let Some(seat) = books.favoured.take().filter(|_| self.is_shared) {
            self.withdraw_bias(&mut books);
            while self.is_occupied(seat) {
                yield_now();
            }
        }
        books.streak = (own, if books.streak.0 == own { books.streak.1.saturating_add(1) } else { 1 });
        // SAFETY: the caller's promise.
        Some(unsafe { self.hold(books, MUTEX_SEAT) })
    }

    /// The helper's way in. `None` means that another thread is inside.
    ///
    /// # Safety
    ///
    /// As [`enter`](Self::enter).
    pub unsafe fn try_enter_as_helper(&self) -> Option<Held> {
        let mut books = self.try_lock_books()?;
        self.is_wanted.store(false, Relaxed);
        if let Some(seat) = books.favoured {
            if seat != SOLO {
                books.streak = (books.seated[seat - 1], STREAK);
            }
            self.withdraw_bias(&mut books);
            if self.is_occupied(seat) {
                return None;
            }
            books.favoured = None;
        }
        // SAFETY: the caller's promise.
        Some(unsafe { self.hold(books, HELPER) })
    }

    /// Whether another thread has come for the lock since the helper last entered.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    /// Leaves it.
    #[inline(always)]
    pub fn leave(&self, Held(seat): Held) {
        match seat {
            SOLO => self.is_solo.store(true, Release),
            MUTEX_SEAT | HELPER => self.unlock(seat),
            _ => self.is_occupied[seat % SEATS].store(false, Release),
        }
    }

    /// Has [`try_enter`](Self::try_enter) fail from now on. The lock is held.
    pub fn close(&self) {
        self.is_closed.store(true, Relaxed);
        self.bias.fetch_or(UNBIASED, Relaxed);
    }

    /// Whether it has been [closed](Self::close).
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    fn lock_books(&self) -> MutexGuard<'_, Books> {
        if cfg!(tsan) {
            // A wait is in the standard library's compiled code, where ThreadSanitizer does not see the lock taken.
            return iter::repeat_with(yield_now)
                .find_map(|()| self.try_lock_books())
                .expect("it repeats for ever");
        }
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn try_lock_books(&self) -> Option<MutexGuard<'_, Books>> {
        match self.books.try_lock() {
            Ok(books) => Some(books),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn is_occupied(&self, seat: usize) -> bool {
        if seat == SOLO { !self.is_solo.load(Acquire) } else { self.is_occupied[seat].load(Acquire) }
    }

    fn withdraw_bias(&self, books: &mut Books) {
        self.bias.fetch_or(UNBIASED, Relaxed);
        books.may_bias = heavy_fence();
    }

    /// # Safety
    ///
    /// The lock does not move until it has been left.
    unsafe fn hold(&self, books: MutexGuard<'_, Books>, seat: usize) -> Held {
        self.holder.store(this_thread(), Relaxed);
        // SAFETY: only the mutex's holder touches the guard, and it drops it before the lock can move.
        unsafe {
            *self.guard.get() =
                Some(std::mem::transmute::<MutexGuard<'_, Books>, MutexGuard<'static, Books>>(books))
        };
        Held(seat)
    }

    #[cold]
    fn unlock(&self, seat: usize) {
        self.holder.store(0, Relaxed);
        // SAFETY: this thread holds the mutex.
        let Some(mut books) = (unsafe { &mut *self.guard.get() }).take() else { return };
        let (own, count) = books.streak;
        if seat == HELPER || !books.may_bias || self.is_closed() {
            return;
        }
        if !self.is_shared {
            books.favoured = Some(SOLO);
            self.bias.store(0, Relaxed);
        } else if count >= STREAK {
            if !books.seated.contains(&own) && books.seated.len() < SEATS - 1 {
                books.seated.push(own);
            }
            books.streak.1 = 0;
            books.favoured = books.seated.iter().position(|&thread| thread == own).map(|index| index + 1);
            books.favoured.inspect(|seat| self.bias.store(own << THREAD_SHIFT | seat, Relaxed));
        }
    }
}
