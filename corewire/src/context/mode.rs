//! Whether threads share a context, and what that asks of its callbacks.

/// [`Single`] or [`Shared`].
pub trait Mode: sealed::Mode + 'static {}

/// The context stays on the thread that opened it, and never waits for a lock. Its callbacks need not be `Send`.
#[derive(Debug)]
pub enum Single {}

/// Any thread may call the context at any time. Its callbacks run on whichever thread makes progress.
#[derive(Debug)]
pub enum Shared {}

/// A callback or a buffer that a context in mode `M` may keep. It is implemented for every `'static` type, which
/// for [`Shared`] must also be `Send`.
pub trait Fits<M: Mode>: sealed::Fits<M> + 'static {}

pub(crate) mod sealed {
    pub trait Mode {
        const SHARED: bool;
    }

    pub trait Fits<M> {}
}

impl<M: sealed::Mode + 'static> Mode for M {}

impl<M: Mode, T: sealed::Fits<M> + 'static> Fits<M> for T {}

impl sealed::Mode for Single {
    const SHARED: bool = false;
}

impl sealed::Mode for Shared {
    const SHARED: bool = true;
}

impl<T> sealed::Fits<Single> for T {}

impl<T: Send> sealed::Fits<Shared> for T {}
