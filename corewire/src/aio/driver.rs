//! What makes a context's progress. A future only starts an operation, and waits for its callback.

use std::sync::Arc;

use corewire_btl::{Error, Result, error, thread::spawn_without_signals};

use super::hub::{Ending, Hub};

/// What makes the progress of an [`AsyncContext`](super::AsyncContext). Its futures work on any executor, with either.
///
/// Both poll until nothing has happened for `COREWIRE_SPIN`, and then sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// A thread of its own, named `corewire`. Each message costs a wake-up from that thread to the executor's.
    Thread,
    /// A task on the current tokio runtime, which needs its I/O driver. It lets other tasks run every few microseconds.
    /// The context ends when the runtime does, as if it had been dropped. It needs the Cargo feature `tokio`.
    #[cfg(feature = "tokio")]
    Tokio,
}

impl Driver {
    pub(super) fn start(self, hub: Arc<Hub>) -> Result<()> {
        let duty = Duty(hub);
        match self {
            Self::Thread => spawn_without_signals("corewire", move || duty.end(wait(&duty.0)))
                .map(drop)
                .map_err(|cause| Error::system("start the progress thread", cause)),
            #[cfg(feature = "tokio")]
            Self::Tokio => task::start(duty),
        }
    }
}

/// Ends the context when its driver stops, however it does, so that no future waits for ever.
struct Duty(Arc<Hub>);

impl Duty {
    fn end(&self, outcome: Result<()>) {
        outcome.unwrap_or_else(|error| self.0.end(Ending::AtOnce, error));
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.end(Err(error!(Cancelled, "the context's driver has stopped")));
    }
}

fn wait(hub: &Hub) -> Result<()> {
    let context = hub.context()?;
    while hub.why_ended().is_none() {
        context.wait(None)?;
    }
    Ok(())
}

#[cfg(feature = "tokio")]
mod task {
    use std::{future::poll_fn, mem, os::fd::OwnedFd, task::Poll};

    use corewire_btl::{Error, Result, StdioGuard, error};
    use tokio::{
        io::{Interest, unix::AsyncFd},
        runtime::Handle,
        task::yield_now,
    };

    use super::{Duty, Hub};

    pub fn start(duty: Duty) -> Result<()> {
        let runtime = Handle::try_current();
        let runtime =
            runtime.map_err(|_| error!(Invalid, "`Driver::Tokio` must start within a tokio runtime"))?;
        // It has a copy, since a close does not wait for this task to run.
        let descriptor = {
            let _stdio = StdioGuard::new();
            duty.0.context()?.descriptor()?.try_clone_to_owned()
        };
        // SAFETY: it owns the descriptor.
        let register =
            |descriptor| unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let descriptor = descriptor.and_then(|descriptor| Ok(register(descriptor)?));
        let descriptor =
            descriptor.map_err(|cause| Error::system("give tokio the context's descriptor", cause))?;
        runtime.spawn(async move { duty.end(drive(&duty.0, descriptor).await) });
        Ok(())
    }

    async fn drive(hub: &Hub, descriptor: AsyncFd<OwnedFd>) -> Result<()> {
        let waker = poll_fn(|task| Poll::Ready(task.waker().clone())).await;
        hub.context()?.engine().alarm.rouse_by(&waker);
        let mut idle_since = None;
        loop {
            if !hub.context()?.engine().poll_briefly(&mut idle_since)? {
                let may_sleep = arm(hub)?;
                if may_sleep {
                    sleep(&descriptor).await?;
                }
                if hub.context()?.engine().disarm(may_sleep)? {
                    idle_since = None;
                }
                if may_sleep {
                    continue;
                }
            }
            // The tasks that an event has woken run first. So their answers leave ahead of the arming's system calls.
            yield_now().await;
        }
    }

    /// tokio hears only of changes, so a descriptor that is readable already would wake nobody.
    fn arm(hub: &Hub) -> Result<bool> {
        let context = hub.context()?;
        Ok(context.arm()? && !context.engine().alarm.is_readable())
    }

    /// Ends when the descriptor is readable, or anything else wakes the task.
    async fn sleep(descriptor: &AsyncFd<OwnedFd>) -> Result<()> {
        let mut has_slept = false;
        let woken = poll_fn(|task| match descriptor.poll_read_ready(task) {
            Poll::Ready(ready) => Poll::Ready(ready.map(|mut ready| ready.clear_ready())),
            Poll::Pending if mem::replace(&mut has_slept, true) => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        woken.await.map_err(|cause| Error::system("wait for the context's descriptor", cause))
    }
}
