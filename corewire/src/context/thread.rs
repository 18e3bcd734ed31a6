//! The optional progress thread.

use std::{
    any::Any,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::JoinHandle,
};

use corewire_btl::{Error, Result, thread::spawn_without_signals};

use super::{Context, Mode, Shared};
use crate::progress::Core;

/// A thread, named `corewire`, that runs a context's handlers and callbacks while its owner computes. It sleeps when
/// there is nothing to do, and takes no signals. Dropping this stops it.
#[derive(Debug)]
pub struct ProgressThread {
    core: SharedCore,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

/// The core of a shared context, and whatever keeps it where it is.
#[derive(Clone, Debug)]
struct SharedCore(*const Core, #[expect(dead_code, reason = "it is only held")] Arc<dyn Any + Send + Sync>);

// SAFETY: the context is shared.
unsafe impl Send for SharedCore {}
// SAFETY: as above.
unsafe impl Sync for SharedCore {}

impl SharedCore {
    fn get(&self) -> &Core {
        // SAFETY: the promise of `ProgressThread::spawn`.
        unsafe { &*self.0 }
    }
}

impl ProgressThread {
    /// Starts the thread.
    pub fn start(context: Arc<Context<Shared>>) -> Result<Self> {
        // SAFETY: the context is shared, and the thread holds it.
        unsafe { Self::spawn(&context, context.clone()) }
    }

    /// # Safety
    ///
    /// `context` is shared, and lasts until the thread or `keeper` is dropped, whichever is later.
    pub(super) unsafe fn spawn<M: Mode>(
        context: &Context<M>,
        keeper: Arc<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        let (core, stop) = (SharedCore(context.core(), keeper), Arc::new(AtomicBool::new(false)));
        let (its_core, stopped) = (core.clone(), stop.clone());
        let run = move || _ = its_core.get().wait_until(None, &mut || Ok(stopped.load(Relaxed)));
        let thread = spawn_without_signals("corewire", run);
        Ok(Self {
            core,
            stop,
            thread: Some(thread.map_err(|cause| Error::system("start the progress thread", cause))?),
        })
    }
}

impl Drop for ProgressThread {
    fn drop(&mut self) {
        if !self.core.get().origin.is_here() {
            // A forked child has no such thread.
            return mem::forget(self.thread.take());
        }
        self.stop.store(true, Relaxed);
        self.core.get().alarm.ring();
        // From a callback, a join could wait for the very turn that this thread holds.
        if let Some(thread) = self.thread.take().filter(|_| self.core.get().check_not_in_callback().is_ok()) {
            let _ = thread.join();
        }
    }
}
