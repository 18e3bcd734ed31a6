//! The C interface, called as a C runtime calls a shared library: through pointers that no optimiser can
//! see through. Inlining `cw_send` into a loop would flatter every figure.
//!
//! What a callback is given is `'static`, because callbacks may run until the context closes.

use std::{
    cell::Cell,
    ffi::{CStr, c_int, c_void},
    ptr, slice,
    sync::OnceLock,
};

use anyhow::{Error, Result, anyhow};
use corewire_capi::*;

use crate::buffer::Buffer;

/// Calls a function through a volatile load of its address, which costs what a GOT entry does.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {{
        let entry = const { &std::convert::identity::<unsafe extern "C" fn($(call!(@type $argument)),*) -> _>($function) };
        std::ptr::read_volatile(entry)($($argument),*)
    }};
    (@type $argument:expr) => { _ };
}

mod collective;
mod matching;
mod one_sided;

pub use matching::{Data, words_at};
pub use one_sided::{Region, Remote};

/// The first failure in a callback, which cannot return it. The next wait does.
static FAILURE: OnceLock<String> = OnceLock::new();

/// Receives the messages of one tag.
pub trait Handler {
    /// An error ends the benchmark.
    fn handle(&'static self, message: Message<'_>) -> Result<()>;
}

/// What a handler is given.
pub struct Message<'a> {
    context: *mut cw_context,
    raw: &'a cw_message,
}

impl<'a> Message<'a> {
    /// The payload, unless it is large and still with the sender.
    #[inline(always)]
    pub fn payload(&self) -> Option<&'a [u8]> {
        let start = self.raw.payload.cast::<u8>();
        // SAFETY: a small payload lasts until the handler returns.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, self.raw.payload_length) })
    }

    /// The start and the length of a small message's header and payload together.
    #[inline(always)]
    pub fn whole(&self) -> (*const c_void, usize) {
        (self.raw.header, self.raw.header_length + self.raw.payload_length)
    }

    /// The payload, if it is one word.
    #[inline(always)]
    pub fn word(&self) -> Option<u64> {
        self.payload()?.try_into().ok().map(u64::from_ne_bytes)
    }

    /// The bytes in the payload, small or large.
    pub fn length(&self) -> usize {
        self.raw.payload_length
    }

    /// Receives a large payload into `buffer`, and then counts it in `done`.
    pub fn accept(self, buffer: Buffer, done: &'static Cell<u64>) -> Result<()> {
        let (start, completion) = (buffer.start().cast(), counting(done));
        // SAFETY: the context is running this handler, and a buffer is never freed.
        check(unsafe { call!(cw_accept(self.context, self.raw.offer, start, buffer.size(), &completion)) })?;
        Ok(())
    }
}

/// An open context with the default settings.
pub struct Context(*mut cw_context);

impl Context {
    /// A context on its own.
    pub fn open(flags: u32) -> Result<Self> {
        let mut context = ptr::null_mut();
        // SAFETY: the options may be null.
        check(unsafe { call!(cw_open(ptr::null(), flags, &mut context)) }).map(|_| Self(context))
    }

    /// A context in the job that this process was launched in.
    pub fn join() -> Result<Self> {
        let mut context = ptr::null_mut();
        // SAFETY: the options may be null.
        check(unsafe { call!(cw_join(ptr::null(), 0, &mut context)) }).map(|_| Self(context))
    }

    pub fn rank(&self) -> Result<usize> {
        // SAFETY: the context is open.
        check(unsafe { call!(cw_rank(self.0)) }).map(|rank| rank as usize)
    }

    pub fn size(&self) -> Result<usize> {
        // SAFETY: the context is open.
        check(unsafe { call!(cw_size(self.0)) }).map(|size| size as usize)
    }

    pub fn address(&self) -> Result<&[u8]> {
        let (mut start, mut length) = (ptr::null(), 0);
        // SAFETY: the context is open, and keeps the address until it closes.
        unsafe {
            check(call!(cw_address(self.0, &mut start, &mut length)))?;
            Ok(slice::from_raw_parts(start.cast(), length))
        }
    }

    pub fn connect(&self, address: &[u8]) -> Result<cw_peer> {
        let (start, mut peer) = (address.as_ptr().cast(), 0);
        // SAFETY: the context is open.
        check(unsafe { call!(cw_connect(self.0, start, address.len(), &mut peer)) }).map(|_| peer)
    }

    pub fn counter(&self, name: &CStr) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the context is open.
        check(unsafe { call!(cw_counter(self.0, name.as_ptr(), &mut value)) }).map(|_| value)
    }

    /// Whether `peer` is reached by a network.
    pub fn is_remote(&self, peer: cw_peer) -> Result<bool> {
        let mut path = [0u8; 4];
        // SAFETY: the context is open, and the text is cut to fit.
        check(unsafe { call!(cw_describe_peer(self.0, peer, path.as_mut_ptr().cast(), path.len())) })?;
        Ok(&path != b"shm\0")
    }

    pub fn barrier(&self) -> Result<()> {
        // SAFETY: the context is open.
        check(unsafe { call!(cw_barrier(self.0)) }).map(drop)
    }

    /// Makes `handler` the handler for `tag`, and keeps it for the life of the process.
    pub fn on_message<H: Handler>(&self, tag: u32, handler: H) -> Result<&'static H> {
        unsafe extern "C" fn handle<H: Handler + 'static>(
            context: *mut cw_context,
            message: *const cw_message,
            handler: *mut c_void,
        ) {
            // SAFETY: the message lasts for this call, and the handler was leaked below.
            let (raw, handler) = unsafe { (&*message, &*handler.cast::<H>()) };
            if let Err(error) = handler.handle(Message { context, raw }) {
                fail(error);
            }
        }
        let handler = &*Box::leak(Box::new(handler));
        let argument = ptr::from_ref(handler).cast_mut().cast();
        // SAFETY: the context is open, and `handle` is given the type that it expects.
        check(unsafe { call!(cw_on_message(self.0, tag, Some(handle::<H>), argument)) }).map(|_| handler)
    }

    /// Makes waits fail once `peer` has gone, even if it closed its context in good order.
    pub fn depend_on(&self, peer: cw_peer) -> Result<()> {
        unsafe extern "C" fn listen(
            _: *mut cw_context,
            peer: cw_peer,
            event: u32,
            _: i32,
            needed: *mut c_void,
        ) {
            if event == CW_PEER_FAILED && peer as usize == needed.addr() {
                fail(last_error());
            }
        }
        let needed = ptr::without_provenance_mut(peer as usize);
        // SAFETY: the context is open.
        check(unsafe { call!(cw_on_peer(self.0, Some(listen), needed)) }).map(drop)
    }

    /// Sends one word. In shared memory it has left on return. On a network it may need progress.
    #[inline(always)]
    pub fn send_word(&self, peer: cw_peer, tag: u32, word: u64) -> Result<()> {
        self.send_word_with(peer, tag, word, CW_SEND_NO_QUEUE)
    }

    #[inline(always)]
    pub fn send_word_with(&self, peer: cw_peer, tag: u32, word: u64, flags: u32) -> Result<()> {
        // SAFETY: a small payload is the caller's again on return.
        unsafe { self.send(peer, tag, ptr::from_ref(&word).cast(), 8, flags, ptr::null()) }.map(drop)
    }

    /// Sends a small `message`, of which so many bytes are `header`.
    #[inline(always)]
    pub fn send_parts(&self, peer: cw_peer, tag: u32, message: Buffer, header: usize) -> Result<()> {
        let (start, rest) = (message.start().cast_const().cast::<c_void>(), message.size() - header);
        // SAFETY: both parts lie in the buffer.
        self.retry(|| unsafe {
            call!(cw_send(
                self.0,
                peer,
                tag,
                start,
                header,
                start.byte_add(header),
                rest,
                CW_SEND_NO_QUEUE,
                ptr::null()
            ))
        })
        .map(drop)
    }

    /// Sends one word, or queues it: with more ranks than CPUs, polling for room holds up the receiver.
    pub fn queue_word(&self, peer: cw_peer, tag: u32, word: u64) -> Result<()> {
        self.send_word_with(peer, tag, word, 0)
    }

    /// Starts to send `buffer`, and counts it in `done` when the send is complete.
    #[inline]
    pub fn send_buffer(
        &self,
        peer: cw_peer,
        tag: u32,
        buffer: Buffer,
        done: &'static Cell<u64>,
    ) -> Result<()> {
        // SAFETY: a buffer is never freed.
        if unsafe { self.send(peer, tag, buffer.start().cast(), buffer.size(), 0, &counting(done)) }? == CW_OK
        {
            done.update(|done| done + 1);
        }
        Ok(())
    }

    /// Makes progress until every send is complete.
    pub fn flush_sent(&self) -> Result<()> {
        // SAFETY: the context is open.
        check(unsafe { call!(cw_flush_sent(self.0)) }).map(drop)
    }

    /// Makes progress once.
    #[inline(always)]
    pub fn progress(&self) -> Result<()> {
        earlier_failure()?;
        // SAFETY: the context is open.
        check(unsafe { call!(cw_progress(self.0)) }).map(drop)
    }

    /// Makes progress, and never sleeps, until `done`.
    #[inline(always)]
    pub fn poll_until(&self, done: impl Fn() -> bool) -> Result<()> {
        while !done() {
            self.progress()?;
        }
        Ok(())
    }

    /// Makes progress until `done`, and sleeps while nothing happens.
    pub fn sleep_until<F: Fn() -> bool>(&self, done: F) -> Result<()> {
        unsafe extern "C" fn ask<F: Fn() -> bool>(done: *mut c_void) -> c_int {
            // SAFETY: it points to the closure below, which outlives the wait.
            (FAILURE.get().is_some() || unsafe { (*done.cast::<F>())() }).into()
        }
        let argument = ptr::from_ref(&done).cast_mut().cast();
        // SAFETY: the context is open, and `ask` is given the type that it expects.
        check(unsafe { call!(cw_wait_until(self.0, Some(ask::<F>), argument, CW_FOREVER)) })?;
        earlier_failure()
    }

    /// Sends, once there is room.
    ///
    /// # Safety
    ///
    /// As for `cw_send`.
    #[inline(always)]
    unsafe fn send(
        &self,
        peer: cw_peer,
        tag: u32,
        payload: *const c_void,
        length: usize,
        flags: u32,
        completion: *const cw_completion,
    ) -> Result<cw_status> {
        // SAFETY: the caller's promise.
        self.retry(|| unsafe {
            call!(cw_send(self.0, peer, tag, ptr::null(), 0, payload, length, flags, completion))
        })
    }

    /// Makes a call, with progress for as long as the answer is `CW_RETRY`.
    #[inline(always)]
    fn retry(&self, attempt: impl Fn() -> cw_status) -> Result<cw_status> {
        loop {
            match attempt() {
                CW_OK => return Ok(CW_OK),
                CW_RETRY => self.progress()?,
                status => return check(status),
            }
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: the context is open. Whatever it still has queued is no longer wanted.
        unsafe { call!(cw_close(self.0)) };
    }
}

/// A completion that adds one to `done`.
#[inline(always)]
fn counting(done: &'static Cell<u64>) -> cw_completion {
    unsafe extern "C" fn count(_: *mut cw_context, status: cw_status, state: *const *mut c_void) {
        match check(status) {
            // SAFETY: the first word of the state is the counter below.
            Ok(_) => unsafe { &*(*state).cast::<Cell<u64>>() }.update(|done| done + 1),
            Err(error) => fail(error),
        }
    }
    let mut state = [ptr::null_mut(); CW_COMPLETION_WORDS];
    state[0] = ptr::from_ref(done).cast_mut().cast();
    cw_completion { size: size_of::<cw_completion>(), callback: Some(count), state }
}

#[inline(always)]
fn check(status: cw_status) -> Result<cw_status> {
    if status < 0 { Err(last_error()) } else { Ok(status) }
}

#[cold]
fn last_error() -> Error {
    // SAFETY: the text is terminated, and lasts until this thread's next error.
    anyhow!(unsafe { CStr::from_ptr(call!(cw_last_error())) }.to_string_lossy().into_owned())
}

#[cold]
#[inline(never)]
fn fail(error: Error) {
    FAILURE.get_or_init(|| format!("{error:#}"));
}

#[inline(always)]
fn earlier_failure() -> Result<()> {
    FAILURE.get().map_or(Ok(()), |failure| Err(anyhow!(failure)))
}
