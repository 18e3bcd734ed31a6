//! Reads an endpoint's completion queue, which also drives the provider.

use std::{ffi::CStr, fmt, ptr::null_mut};

use crate::{Code, Context, Endpoint, sys::*};

/// An operation that has succeeded.
pub type Completion = fi_cq_data_entry;

/// What a read of the queue found.
#[derive(Debug)]
pub enum Polled {
    /// So many completions, perhaps none.
    Completed(usize),
    /// An operation has failed, or the endpoint has.
    Failed(Box<Failure>),
}

/// An entry of the error queue.
#[derive(Debug)]
pub struct Failure {
    /// The operation's, or null if the failure belongs to none.
    pub context: *mut Context,
    /// The kind of operation, as in a completion.
    pub flags: u64,
    /// What went wrong.
    pub code: Code,
    /// The same in the provider's words, if it has any.
    detail: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let general = self.code.to_string();
        if self.detail.is_empty() || self.detail == general {
            f.write_str(&general)
        } else {
            write!(f, "{general} ({})", self.detail)
        }
    }
}

impl Endpoint {
    /// Fills the start of `completions`.
    #[inline]
    pub fn poll(&self, completions: &mut [Completion]) -> Polled {
        let queue = self.queue.get();
        // SAFETY: the queue has this format.
        let read =
            unsafe { call!((*queue).ops, read(queue, completions.as_mut_ptr().cast(), completions.len())) };
        match Code::check(read) {
            Ok(count) => Polled::Completed(count),
            Err(Code::AGAIN | Code(libc::EINTR)) => Polled::Completed(0),
            Err(code) => self.failure(code),
        }
    }

    /// Lets the provider make progress, and takes no completion.
    pub fn nudge(&self) {
        let queue = self.queue.get();
        // SAFETY: a read of no entries writes nothing.
        _ = unsafe { call!((*queue).ops, read(queue, null_mut(), 0)) };
    }

    #[cold]
    fn failure(&self, code: Code) -> Polled {
        let mut failure = Failure { context: null_mut(), flags: 0, code, detail: String::new() };
        if code == Code(FI_EAVAIL as i32) {
            let (queue, mut padded) = (self.queue.get(), Padded::<fi_cq_err_entry>::default());
            // SAFETY: with no buffer given, the provider lends its own error data until the next read.
            if unsafe { call!((*queue).ops, readerr(queue, padded.as_mut_ptr(), 0)) } <= 0 {
                return Polled::Completed(0);
            }
            let entry = padded.known;
            // Some providers store the number negated.
            let code = Code(entry.err.wrapping_abs());
            failure = Failure {
                context: entry.op_context.cast(),
                flags: entry.flags,
                code,
                detail: self.detail(&entry),
            };
        }
        Polled::Failed(Box::new(failure))
    }

    fn detail(&self, entry: &fi_cq_err_entry) -> String {
        let (queue, mut room) = (self.queue.get(), [0; 256]);
        // SAFETY: the error data is still lent, and the last byte of the room stays 0.
        unsafe {
            let Some(explain) = (*(*queue).ops).strerror.filter(|_| entry.prov_errno > 0) else {
                return String::new();
            };
            let text = explain(queue, entry.prov_errno, entry.err_data, room.as_mut_ptr(), room.len() - 1);
            if text.is_null() { String::new() } else { CStr::from_ptr(text).to_string_lossy().into_owned() }
        }
    }
}
