//! A rank that forks. The child inherits its context, and has no say in its life.

use std::{io, process, sync::Arc, thread};

use corewire::{ErrorKind, ProgressThread, Shared};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts},
};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::death::{Stopwatch, VICTIM};

/// Returns the child in the parent, and `None` in the child.
fn fork() -> io::Result<Option<Pid>> {
    // SAFETY: a child needs no lock that another of the rank's threads may hold, but the allocator's.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        pid => Ok(Pid::from_raw(pid)),
    }
}

fn reap(child: Pid) -> Outcome {
    let ended = waitpid(Some(child), WaitOptions::empty())?;
    assert_eq!(ended.and_then(|(_, status)| status.exit_status()), Some(0));
    Ok(())
}

pub fn a_child_does_not_keep_a_dead_rank_alive(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let events = Events::listen(&context)?;
    seat.meet("joined")?;
    if context.rank() != VICTIM {
        let stopwatch = Stopwatch::start_at_death(seat);
        assert_eq!(events.await_failure(&context, VICTIM)?, ErrorKind::PeerDied);
        stopwatch.check_reported_in_time();
        return Ok(());
    }
    if fork()?.is_none() {
        seat.publish("forked", [])?;
        // It is killed with the job.
        loop {
            thread::park();
        }
    }
    seat.fetch("forked")?;
    seat.kill(VICTIM.0)
}

pub fn a_child_does_not_close_a_live_rank(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let Some(child) = fork()? else {
        drop(context);
        process::exit(0);
    };
    reap(child)?;
    seat.meet("reaped")?;

    // A newcomer needs the socket, and any named files, to be there still.
    let newcomer: corewire::Context = seat.options()?.open()?;
    newcomer.reaches(context.address())?;
    let (plan, sent) = (|number| (8, 8usize << (4 * number)), Receipts::default());
    let inbox = Inbox::open(&context, plan)?;
    for number in 0..5 {
        Letter::new(context.rank(), number, plan(number)).post(&context, seat.partner(), &sent)?;
    }
    inbox.wait(&context, 5)?;
    sent.expect_success(&context, 5)?;
    seat.finish(context)
}

/// The thread never sleeps, so some of the forks find it inside the context's lock.
pub fn a_child_closes_a_context_that_has_a_progress_thread(seat: &Seat<'_>) -> Outcome {
    let context = Arc::new(seat.options()?.set("SPIN", "60 s")?.open::<Shared>()?);
    let progress = ProgressThread::start(context.clone())?;
    for _ in 0..30 {
        let Some(child) = fork()? else {
            drop(progress);
            drop(context);
            process::exit(0);
        };
        reap(child)?;
    }
    Ok(())
}
