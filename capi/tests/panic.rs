//! A panic inside the library, as C sees it. The library logs from deep within a context, so a logger that panics
//! makes one, with no hook. These are the `extern "C"` functions: a panic that reached their edge would abort.

use std::{
    ffi::{CStr, c_void},
    fs,
    ptr::{null, null_mut},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::{Duration, Instant},
};

use corewire_capi::*;

const WATCHDOG: Duration = Duration::from_secs(60);

/// The next record panics.
static ARMED: AtomicBool = AtomicBool::new(false);
static CALLBACKS: AtomicUsize = AtomicUsize::new(0);
static LARGE: [u8; 1 << 16] = [0; 1 << 16];

struct Trap;

impl log::Log for Trap {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, _: &log::Record<'_>) {
        assert!(!ARMED.swap(false, SeqCst), "the trap has sprung");
    }

    fn flush(&self) {}
}

/// One test's turn at the trap. It must end with no more descriptors than it began with.
struct Turn {
    descriptors: usize,
    _held: MutexGuard<'static, ()>,
}

impl Turn {
    fn take() -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let _held = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = log::set_logger(&Trap);
        log::set_max_level(log::LevelFilter::Debug);
        Self { descriptors: descriptors(), _held }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        assert!(thread::panicking() || descriptors() == self.descriptors, "a context was not freed");
    }
}

/// Files are left out: the C library may have one open as another test's thread starts.
fn descriptors() -> usize {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().contains(':')).count()
}

fn last_error() -> String {
    // SAFETY: it is terminated.
    unsafe { CStr::from_ptr(cw_last_error()) }.to_string_lossy().into_owned()
}

#[track_caller]
fn assert_sprung(status: cw_status) {
    assert_eq!(status, CW_ERROR_POISONED, "{}", last_error());
    assert_eq!(last_error(), "corewire has a bug: the trap has sprung");
}

/// Makes a call until it fails, and returns the failure.
fn failure_of(mut call: impl FnMut() -> cw_status) -> cw_status {
    let started = Instant::now();
    loop {
        match call() {
            status @ ..0 => return status,
            _ => assert!(started.elapsed() < WATCHDOG, "it has never failed"),
        }
    }
}

unsafe extern "C" fn count(_: *mut cw_context, _: cw_status, _: *const *mut c_void) {
    CALLBACKS.fetch_add(1, SeqCst);
}

/// An open context, until it is closed.
struct Open(*mut cw_context);

impl Open {
    fn try_new(flags: u32) -> Result<Self, cw_status> {
        let (mut options, mut context) = (null_mut(), null_mut());
        // SAFETY: the header's contract.
        let status = unsafe {
            assert_eq!(cw_options_create(&mut options), CW_OK);
            assert_eq!(cw_options_set(options, c"transports".as_ptr(), c"self,shm".as_ptr()), CW_OK);
            // A helper would race with the test for the record that springs the trap.
            assert_eq!(cw_options_set(options, c"helper_thread".as_ptr(), c"off".as_ptr()), CW_OK);
            let status = cw_open(options, flags, &mut context);
            cw_options_destroy(options);
            status
        };
        if context.is_null() { Err(status) } else { Ok(Self(context)) }
    }

    fn new(flags: u32) -> Self {
        Self::try_new(flags).unwrap()
    }

    /// As the first to connect, `other` is peer 1.
    fn connect(&self, other: &Self) -> cw_status {
        let (mut address, mut length) = (null(), 0);
        // SAFETY: both are open.
        unsafe {
            assert_eq!(cw_address(other.0, &mut address, &mut length), CW_OK);
            cw_connect(self.0, address, length, &mut 0)
        }
    }

    fn progress(&self) -> cw_status {
        // SAFETY: it is open.
        unsafe { cw_progress(self.0) }
    }

    fn send(&self, peer: cw_peer, payload: &'static [u8]) -> cw_status {
        let done = cw_completion {
            size: size_of::<cw_completion>(),
            callback: Some(count),
            state: [null_mut(); CW_COMPLETION_WORDS],
        };
        // SAFETY: it is open, and the payload lasts.
        unsafe { cw_send(self.0, peer, 0, null(), 0, payload.as_ptr().cast(), payload.len(), 0, &done) }
    }

    fn close(self) -> cw_status {
        // SAFETY: it is open, and this is its last use.
        unsafe { cw_close(self.0) }
    }

    /// Expects that it refuses every kind of work and runs no callback, and closes it.
    fn assert_poisoned(self) {
        let before = CALLBACKS.load(SeqCst);
        // SAFETY: it is open, and a region is plain numbers.
        let statuses = unsafe {
            let mut region = cw_region { size: size_of::<cw_region>(), ..std::mem::zeroed() };
            [
                self.send(0, &[0; 8]),
                self.send(0, &[0; 1000]),
                self.progress(),
                cw_wait(self.0, CW_FOREVER),
                cw_arm(self.0),
                cw_barrier(self.0),
                cw_flush(self.0, CW_ALL_PEERS),
                cw_allocate(self.0, 8, 0, &mut region),
                cw_on_message(self.0, 0, None, null_mut()),
                cw_check_peer(self.0, 0),
            ]
        };
        assert_eq!(statuses, [CW_ERROR_POISONED; 10]);
        assert!(last_error().contains("can only be closed"), "{}", last_error());
        assert_eq!((self.close(), CALLBACKS.load(SeqCst)), (CW_ERROR_POISONED, before));
    }
}

/// A context and its peer. The context logs when it connects again, and when it finds that the peer has closed.
fn with_a_pending_send(flags: u32) -> (Open, Open) {
    let (context, peer) = (Open::new(flags), Open::new(0));
    assert_eq!((context.connect(&peer), context.send(1, &LARGE)), (CW_OK, CW_QUEUED));
    assert_eq!(peer.connect(&context), CW_OK);
    (context, peer)
}

#[test]
fn in_an_open_it_makes_no_context() {
    let _turn = Turn::take();
    ARMED.store(true, SeqCst);
    assert_sprung(Open::try_new(0).err().unwrap());
    assert_eq!(Open::new(0).close(), CW_OK);
}

#[test]
fn in_a_call_it_poisons_only_that_context_and_cuts_its_peers_off() {
    let _turn = Turn::take();
    for flags in [0, CW_OPEN_SHARED] {
        let ((context, peer), stranger) = (with_a_pending_send(flags), Open::new(0));
        ARMED.store(true, SeqCst);
        assert_sprung(context.connect(&stranger));
        // SAFETY: it is open.
        let cut_off = failure_of(|| unsafe { peer.progress().min(cw_check_peer(peer.0, 1)) });
        assert_eq!(cut_off, CW_ERROR_PEER_CLOSED);
        context.assert_poisoned();
        assert_eq!((peer.send(0, b"word"), peer.close(), stranger.close()), (CW_OK, CW_OK, CW_OK));
    }
}

#[test]
fn in_progress_it_poisons_the_context() {
    let _turn = Turn::take();
    for flags in [0, CW_OPEN_SHARED] {
        let (context, peer) = with_a_pending_send(flags);
        assert_eq!(peer.close(), CW_OK);
        ARMED.store(true, SeqCst);
        assert_sprung(failure_of(|| context.progress()));
        context.assert_poisoned();
    }
}

#[test]
fn on_the_progress_thread_it_poisons_the_context() {
    let _turn = Turn::take();
    let (context, peer) = (Open::new(CW_OPEN_PROGRESS_THREAD), Open::new(0));
    assert_eq!((context.connect(&peer), peer.connect(&context)), (CW_OK, CW_OK));
    ARMED.store(true, SeqCst);
    // The close itself logs nothing.
    assert_eq!(peer.close(), CW_OK);
    // SAFETY: it is open.
    assert_eq!(failure_of(|| unsafe { cw_check_peer(context.0, 0) }), CW_ERROR_POISONED);
    // Until the thread has unwound it holds the turn, and a progress call returns 0.
    failure_of(|| context.progress());
    context.assert_poisoned();
}

#[test]
fn in_a_callback_s_own_call_it_stops_the_callbacks_that_were_due_with_it() {
    static SPRUNG: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn spring(context: *mut cw_context, _: cw_status, state: *const *mut c_void) {
        ARMED.store(SPRUNG.fetch_add(1, SeqCst) == 0, SeqCst);
        // SAFETY: the state has a first word.
        Open(context).connect(&Open(unsafe { *state }.cast()));
    }
    let _turn = Turn::take();
    for flags in [0, CW_OPEN_SHARED] {
        let ((context, peer), stranger) = (with_a_pending_send(flags), Open::new(0));
        let state = [stranger.0.cast(); CW_COMPLETION_WORDS];
        let done = cw_completion { size: size_of::<cw_completion>(), callback: Some(spring), state };
        for _ in 0..2 {
            // SAFETY: it is open, and the payload lasts.
            let status =
                unsafe { cw_send(context.0, 1, 0, null(), 0, LARGE.as_ptr().cast(), LARGE.len(), 0, &done) };
            assert_eq!(status, CW_QUEUED);
        }
        assert_eq!(peer.close(), CW_OK);
        assert_eq!((failure_of(|| context.progress()), SPRUNG.swap(0, SeqCst)), (CW_ERROR_POISONED, 1));
        context.assert_poisoned();
        assert_eq!(stranger.close(), CW_OK);
    }
}

#[test]
fn in_a_close_it_still_frees_the_context() {
    let _turn = Turn::take();
    let (context, peer) = with_a_pending_send(0);
    assert_eq!(peer.close(), CW_OK);
    ARMED.store(true, SeqCst);
    assert_sprung(context.close());
}
