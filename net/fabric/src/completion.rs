//! Reads an endpoint's completion queue, which also drives the provider.

use std::{ffi::CStr, fmt, ptr::null_mut};

use crate::{Code, Context, Endpoint, sys::*};

/// An operation that has succeeded.
pub type Completion = fi_cq_data_entry;

/// An entry of the error queue.
#[derive(Debug)]
pub struct Failure {
    /// The operation's, or null if the failure belongs to none.
    pub context: *mut Context,
    /// The kind of operation, as in a completion.
    pub flags: u64,
    /// What went wrong.
    pub code: Code,
    /// The same in the provider's words, if it has others.
    detail: Option<String>,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.code)?;
        self.detail.as_ref().map_or(Ok(()), |detail| write!(f, " ({detail})"))
    }
}

impl Endpoint {
    /// Fills the start of `completions`, and returns how many there are. An error is an operation's, or the endpoint's.
    #[inline]
    pub fn poll(&self, completions: &mut [Completion]) -> Result<usize, Box<Failure>> {
        let queue = self.queue.get();
        // SAFETY: the queue has this format.
        let read =
            unsafe { call!((*queue).ops, read(queue, completions.as_mut_ptr().cast(), completions.len())) };
        match Code::check(read) {
            Ok(count) => Ok(count),
            Err(Code::AGAIN | Code(libc::EINTR)) => Ok(0),
            Err(code) => self.failure(code).map_or(Ok(0), |failure| Err(Box::new(failure))),
        }
    }

    /// Lets the provider make progress, and takes no completion.
    pub fn nudge(&self) {
        let queue = self.queue.get();
        // SAFETY: a read of no entries writes nothing.
        _ = unsafe { call!((*queue).ops, read(queue, null_mut(), 0)) };
    }

    #[cold]
    fn failure(&self, code: Code) -> Option<Failure> {
        if code != Code(FI_EAVAIL as i32) {
            return Some(Failure { context: null_mut(), flags: 0, code, detail: None });
        }
        let (queue, mut padded, mut room) =
            (self.queue.get(), Padded::<fi_cq_err_entry>::default(), [0; 256]);
        // SAFETY: with no buffer given, the provider lends its own error data until the next read.
        (unsafe { call!((*queue).ops, readerr(queue, padded.as_mut_ptr(), 0)) } > 0).then_some(())?;
        let fi_cq_err_entry { op_context, flags, err, prov_errno, err_data, .. } = padded.known;
        // SAFETY: the error data is still lent, and the last byte of the room stays 0.
        let detail = unsafe {
            let explain = (*(*queue).ops).strerror.filter(|_| prov_errno > 0);
            let text = explain
                .map(|explain| explain(queue, prov_errno, err_data, room.as_mut_ptr(), room.len() - 1));
            text.filter(|text| !text.is_null())
                .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        // Some providers store the number negated.
        let code = Code(err.wrapping_abs());
        let detail = detail.filter(|detail| !detail.is_empty() && *detail != code.to_string());
        Some(Failure { context: op_context.cast(), flags, code, detail })
    }
}
