//! The job's barrier.

use std::{
    fs,
    panic::{self, AssertUnwindSafe},
    thread,
    time::Duration,
};

use corewire::{Context, ErrorKind, Tag};

use crate::{Outcome, Seat};

const LEAVER: u32 = 3;

/// Each rank in turn is late. The files show who has entered, by a path that the barrier has no part in.
pub fn holds(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    for round in 0..3 * seat.size {
        let mark = |rank| seat.directory().join(format!("entered-{round}-{rank}"));
        if round % seat.size == seat.index {
            thread::sleep(Duration::from_millis(3));
        }
        fs::write(mark(seat.index), [])?;
        context.barrier()?;
        assert!((0..seat.size).all(|rank| mark(rank).exists()), "barrier {round} has ended early");
    }
    (0..100).try_for_each(|_| context.barrier())?;
    if seat.size > 1 {
        seat.check_carrier(&context)?;
    }
    Ok(context.close()?)
}

pub fn fails_everywhere_when_a_rank_dies(seat: &Seat<'_>) -> Outcome {
    // A rank that hears of the death from another, before it sees it, knows only that a rank has left.
    fails_after(seat, &[ErrorKind::PeerDied, ErrorKind::PeerClosed], |_context| seat.kill(LEAVER))
}

pub fn fails_everywhere_when_a_rank_closes(seat: &Seat<'_>) -> Outcome {
    fails_after(seat, &[ErrorKind::PeerClosed], |context| Ok(context.close()?))
}

pub fn goes_on_after_a_panic_has_cut_its_wait_short(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index == 0 {
        context.on(Tag(0), |_, _| panic::resume_unwind(Box::new(())))?;
        context.send_and_wait(context.rank(), Tag(0), &[], &[])?;
        assert!(panic::catch_unwind(AssertUnwindSafe(|| context.barrier())).is_err());
    }
    seat.meet("panicked")?;
    (0..if seat.index == 0 { 1 } else { 2 }).try_for_each(|_| context.barrier())?;
    Ok(context.close()?)
}

/// Waits until the barrier has failed on every rank. On a network, one may still need this rank's acknowledgement.
fn await_all_failures(seat: &Seat<'_>, context: &Context) -> Outcome {
    seat.publish(&format!("failed-{}", seat.index), [])?;
    while !(0..seat.size).all(|rank| seat.has_note(&format!("failed-{rank}"))) {
        match context.wait(Some(Duration::from_millis(1))) {
            Err(error) if error.kind() != ErrorKind::PeerDied => return Err(error.into()),
            _ => {}
        }
    }
    Ok(())
}

fn fails_after(seat: &Seat<'_>, kinds: &[ErrorKind], leave: impl FnOnce(Context) -> Outcome) -> Outcome {
    let context = seat.join()?;
    context.barrier()?;
    seat.check_carrier(&context)?;
    seat.meet("passed")?;
    if seat.index == LEAVER {
        seat.publish(&format!("failed-{LEAVER}"), [])?;
        return leave(context);
    }
    for _ in 0..2 {
        let error = context.barrier().expect_err("a barrier has ended without one of its ranks");
        assert!(kinds.contains(&error.kind()), "{error:?}");
        assert!(error.to_string().contains(&format!("peer {LEAVER}")), "{error:?} blames the wrong rank");
    }
    // No survivor closes yet, or the others could fail because of that instead.
    await_all_failures(seat, &context)
}
