//! A rank that forks. Its child maps the same completion queues, and must take nothing from them.

use std::{io, process};

use corewire::Peer;
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::{Inbox, Letter, Shape},
};
use rustix::process::{Pid, WaitOptions, waitpid};

use crate::fork;

const SHAPE: Shape = (8, 100);
const LETTERS: usize = 8;

pub fn all(subject: &Subject) -> Vec<Job> {
    // The helper thread would empty the queues before the fork.
    jobs![subject.clone().set("HELPER_THREAD", "off"), 2; fork::a_child_s_close_leaves_the_parent_its_messages].into()
}

fn a_child_s_close_leaves_the_parent_its_messages(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    context.barrier()?;
    context.flush_sent()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        (0..LETTERS).try_for_each(|number| Letter::new(Peer(0), number, SHAPE).send(&context, Peer(1)))?;
        seat.publish("sent", [])?;
        return seat.finish(context);
    }
    seat.fetch("sent")?;
    // SAFETY: the child needs no lock that another of the rank's threads may hold, but the allocator's.
    let child = match unsafe { libc::fork() } {
        -1 => return Err(io::Error::last_os_error().into()),
        0 => process::exit(context.close().map_or(1, |()| 0)),
        child => Pid::from_raw(child),
    };
    let ended = waitpid(child, WaitOptions::empty())?;
    assert_eq!(ended.and_then(|(_, status)| status.exit_status()), Some(0));
    inbox.wait(&context, LETTERS)?;
    seat.finish(context)
}
