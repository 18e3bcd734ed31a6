//! What collectives do on every transport.

use std::{cell::Cell, rc::Rc, thread, time::Duration};

use corewire::{Collective, Context, ErrorKind, Group, Parts, ReduceOp, Reduction, Result};

use super::Trial;
use crate::{
    Outcome, Rank, Seat,
    letters::{Receipts, TAG},
};

const SUM: Collective<'_, u64> = Collective::Allreduce(Reduction::Op(ReduceOp::Sum));
/// More than a link has credit for.
const LONG: usize = 300_000;

pub fn agree_with_the_model(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    Trial::new(&context, &context.job(), 1)?.pass(6)?;
    context.send_and_wait(seat.partner(), TAG, &[], &[])?;
    seat.finish(context)
}

/// Starts a collective in place on so many ones, and expects each to become the job's size.
fn start(context: &Context, collective: Collective<'_, u64>, count: usize) -> Receipts {
    let (receipts, size) = (Receipts::default(), context.size().into());
    let ended = receipts.clone();
    context.collect(Group::JOB, collective, None, vec![1; count], move |_, _, sums, result: Result<()>| {
        assert!(result.is_err() || sums.iter().all(|&sum| sum == size));
        ended.record(0, result);
    });
    receipts
}

/// Rank 0 starts two reductions, and makes no call until the others have ended the first.
pub fn go_on_while_a_member_computes_unless_they_need_its_function(seat: &Seat<'_>) -> Outcome {
    fn add(left: &[u64], right: &mut [u64]) {
        assert_ne!(thread::current().name(), Some("corewire-helper"));
        right.iter_mut().zip(left).for_each(|(right, left)| *right += left);
    }
    let context = seat.join()?;
    let [built_in, own] =
        [SUM, Collective::Allreduce(Reduction::With(add))].map(|sum| start(&context, sum, LONG));
    if seat.index == 0 {
        (1..seat.size).try_for_each(|rank| seat.fetch(&format!("ended-{rank}")).map(drop))?;
        thread::sleep(Duration::from_millis(30));
    }
    built_in.expect_success(&context, 1)?;
    seat.publish(&format!("ended-{}", seat.index), [])?;
    own.expect_success(&context, 1)?;
    seat.finish(context)
}

pub fn need_nothing_of_a_member_whose_own_has_ended(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    for count in [0, 1, LONG] {
        for (turn, collective) in
            [SUM, Collective::Broadcast(1), Collective::Gather(0, Parts::Equal)].into_iter().enumerate()
        {
            let mut output = vec![0; count * if turn == 2 { seat.size as usize } else { 1 }];
            context.collect_and_wait(Group::JOB, collective, Some(&vec![1; count]), &mut output)?;
            // A transport that acknowledges may still need this rank for that.
            match seat.subject.network {
                true => context.barrier()?,
                false => seat.meet(&format!("ended-{count}-{turn}"))?,
            }
        }
    }
    seat.finish(context)
}

pub fn that_differ_break_the_group_for_all(seat: &Seat<'_>) -> Outcome {
    let (context, is_odd) = (seat.join()?, seat.index == 1);
    let most = Collective::Allreduce(ReduceOp::Max.into());
    for (id, (collective, count)) in (0..).zip([(SUM, 9), (most, 8), (Collective::Barrier, 8)]) {
        let group = context.group(&context.job(), id)?;
        let (collective, count) = if is_odd { (collective, count) } else { (SUM, 8) };
        for collective in [collective, Collective::Barrier] {
            let error = context.collect_and_wait(group, collective, None, &mut vec![1; count]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
        }
        context.free_group(group)?;
    }
    seat.finish(context)
}

/// Rank 0 closes with one under way that rank 2 has yet to start.
pub fn are_cancelled_by_a_close(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    context.barrier()?;
    if seat.index == 2 {
        seat.fetch("closed")?;
    }
    let receipts = start(&context, SUM, LONG);
    if seat.index == 0 {
        context.close()?;
        assert_eq!(receipts.outcomes(), [Err(ErrorKind::Cancelled)]);
        return seat.publish("closed", []);
    }
    assert_eq!(receipts.wait(&context, 1)?, [Err(ErrorKind::PeerClosed)]);
    Ok(context.close()?)
}

/// Rank 1 polls, and starts no broadcast until rank 0's have stopped ending.
pub fn keep_a_root_from_running_far_ahead(seat: &Seat<'_>) -> Outcome {
    const COUNT: usize = 1500;
    let (context, ended) = (seat.join()?, Rc::new(Cell::new(0)));
    context.barrier()?;
    if seat.index == 1 {
        seat.serve_until(&context, "stopped")?;
    }
    for number in 0..COUNT {
        let (ended, data) = (ended.clone(), vec![if seat.index == 0 { number as u16 } else { 0 }; 500]);
        context.collect(Group::JOB, Collective::Broadcast(0), None, data, move |_, _, data, result| {
            assert!(result.is_ok() && data == [number as u16; 500]);
            ended.update(|count| count + 1);
        });
    }
    if seat.index == 0 {
        while context.wait(Some(Duration::from_millis(30)))? {}
        assert!(ended.get() * 1000 <= 1 << 20, "{} broadcasts have ended", ended.get());
        seat.publish("stopped", [])?;
    }
    context.wait_until(|| ended.get() == COUNT)?;
    seat.finish(context)
}

/// Rank 2 dies. Rank 1 never enters the barrier that rank 0 waits in, which is the job's first unless the group `is_open`.
fn fail_without_a_live_member(seat: &Seat<'_>, is_open: bool) -> Outcome {
    let context = seat.join()?;
    context.on_peer(|_, _, _| {})?;
    if is_open {
        context.barrier()?;
    }
    seat.meet("ready")?;
    match seat.index {
        0 => {
            for _ in 0..2 {
                assert_eq!(context.barrier().unwrap_err().kind(), ErrorKind::PeerDied);
            }
            seat.publish("failed", [])?;
        }
        1 => seat.fetch("failed").map(drop)?,
        _ => return seat.kill(2),
    }
    Ok(context.close()?)
}

pub fn fail_at_a_death_whatever_the_living_do(seat: &Seat<'_>) -> Outcome {
    fail_without_a_live_member(seat, true)
}

pub fn fail_at_a_death_before_their_group_is_open(seat: &Seat<'_>) -> Outcome {
    fail_without_a_live_member(seat, false)
}

/// Rank 1 starts each only once rank 0's handler has freed the group, or aborted the job, during its wait.
pub fn outlast_a_free_but_not_an_abort(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let (group, rank, mut sum) = (context.group(&context.job(), 0)?, Rank::clone(seat), [1]);
    if seat.index == 0 {
        context.on(TAG, move |context, _| {
            context.free_group(group).expect("it is freed once");
            rank.publish("freed", []).expect("the job's directory is there");
        })?;
        context.send(context.rank(), TAG, &[], &[]).map(drop)?;
    } else {
        seat.fetch("freed")?;
    }
    context.collect_and_wait(group, SUM, None, &mut sum)?;
    assert_eq!((sum, context.counter("collective.groups")?), ([2], seat.index.into()));
    seat.meet("summed")?;
    if seat.index == 0 {
        context.on(TAG, |context, _| context.abort_job(7).expect("it is the first abort"))?;
        context.send(context.rank(), TAG, &[], &[]).map(drop)?;
        assert_eq!(context.barrier().unwrap_err().kind(), ErrorKind::Aborted(7));
    }
    seat.meet("aborted")
}
