//! The primitives under `--cfg loom`: each word of a segment has a twin in loom's model of memory.
//!
//! Plain bytes stay in the segment, and their twins record who touched them, so a missing acquire or
//! release is a reported race. A twin is made at its word's first use, which counts as a write: a model
//! clears a span before two threads share it.

use std::{cell::RefCell, collections::BTreeMap, ptr::NonNull, rc::Rc, sync::atomic::Ordering::Relaxed};

pub use loom::sync::atomic::fence;
use loom::{cell::UnsafeCell, sync::atomic::AtomicU64};

#[derive(Default)]
struct Twin {
    value: AtomicU64,
    plain: UnsafeCell<()>,
}

loom::lazy_static! {
    /// Made anew for each execution. It needs no lock: loom runs its threads in turn, on one of the system's.
    static ref TWINS: RefCell<BTreeMap<usize, Rc<Twin>>> = RefCell::default();
}

fn twin<'a>(address: usize) -> &'a Twin {
    let twin = Rc::as_ptr(TWINS.borrow_mut().entry(address).or_default());
    // SAFETY: a twin neither moves nor goes until the execution ends.
    unsafe { &*twin }
}

/// The words that hold any of `len` bytes at `start`.
fn words(start: NonNull<u8>, len: usize) -> impl Iterator<Item = *const u64> {
    let first = start.addr().get();
    let range = if len == 0 { 0..0 } else { first & !7..first + len };
    range.step_by(8).map(move |address| start.as_ptr().with_addr(address).cast_const().cast())
}

/// # Safety
///
/// `'a` ends within this execution of the model.
pub unsafe fn atomic<'a>(word: NonNull<u64>) -> &'a AtomicU64 {
    let twin = twin(word.addr().get());
    twin.plain.with(|_| ());
    &twin.value
}

/// Copies `bytes`. An atomic load sees them too, so old payload can pass for a header as it really would.
///
/// # Safety
///
/// `to` is in a span, is writable for as many bytes, and does not overlap them.
pub unsafe fn write(to: NonNull<u8>, bytes: &[u8]) {
    // SAFETY: the caller's promise.
    unsafe { to.as_ptr().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
    for word in words(to, bytes.len()) {
        let twin = twin(word.addr());
        twin.plain.with_mut(|_| ());
        // SAFETY: a segment is made of whole words.
        twin.value.store(unsafe { word.read() }, Relaxed);
    }
}

pub use write as stream;

/// Records a plain read, which must be ordered with every write to these words, plain or atomic.
pub fn lend(bytes: NonNull<u8>, len: usize) -> NonNull<u8> {
    for word in words(bytes, len) {
        let twin = twin(word.addr());
        twin.plain.with(|_| ());
        // SAFETY: loom's threads take turns, and it reports a race instead of having one.
        unsafe { twin.value.unsync_load() };
    }
    bytes
}
