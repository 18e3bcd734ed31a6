//! Jobs on tcp that are too large for every rank to be every other's neighbour.

use std::env;

use corewire::{Context, ErrorKind, Match, Peer};
use corewire_conformance::{
    Events, Job, Outcome, Seat, Subject, jobs,
    letters::{Inbox, Letter, Shape},
};

const RANKS: u32 = 16;
/// No power of two parts it from rank 0.
const FAR: u32 = 11;
const SHAPE: Shape = (8, 100);

pub fn all() -> Vec<Job> {
    use crate::sparse;
    let tcp = Subject::new("tcp").network().set("INTERFACES", "127.0.0.1").set("SPIN", "0 us");
    let crowd = if env::var_os("FULL_MATRIX").is_some() { 256 } else { 21 };
    let mut all = Vec::from(jobs![tcp, crowd; sparse::a_ring_and_a_barrier_take_few_connections]);
    all.extend(jobs![tcp, RANKS;
        sparse::every_rank_hears_of_a_death_and_of_each_close,
        sparse::the_last_two_still_talk_and_watch_each_other,
        sparse::a_message_outlasts_the_word_that_its_sender_has_closed,
    ]);
    all
}

fn a_ring_and_a_barrier_take_few_connections(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    Letter::new(context.rank(), 0, SHAPE).send(&context, seat.partner())?;
    inbox.wait(&context, 1)?;
    context.barrier()?;
    let (connections, most) =
        (seat.counter(&context, "connections")?, 2 * seat.size.next_power_of_two().ilog2());
    assert!(connections <= most.into(), "{connections} connections among {} ranks", seat.size);
    seat.finish(context)
}

fn every_rank_hears_of_a_death_and_of_each_close(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let events = Events::listen(&context)?;
    seat.meet("joined")?;
    if seat.index == FAR {
        return seat.kill(FAR);
    }
    assert_eq!(events.await_failure(&context, Peer(FAR))?, ErrorKind::PeerDied);
    seat.publish(&format!("heard-{}", seat.index), [])?;
    (0..RANKS)
        .filter(|&rank| rank != FAR)
        .try_for_each(|rank| seat.fetch(&format!("heard-{rank}")).map(drop))?;
    // They close one at a time, so word of each has a way to come.
    for rank in (seat.index + 1..RANKS).rev().filter(|&rank| rank != FAR) {
        assert_eq!(events.await_failure(&context, Peer(rank))?, ErrorKind::PeerClosed, "rank {rank}");
    }
    Ok(context.close()?)
}

/// All the others close at once, and take what they know with them.
fn the_last_two_still_talk_and_watch_each_other(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let events = Events::listen(&context)?;
    if ![0, FAR].contains(&seat.index) {
        return Ok(context.close()?);
    }
    context.wait_until(|| events.failures().len() == RANKS as usize - 2)?;
    assert!(
        events.failures().iter().all(|&(_, kind)| kind == ErrorKind::PeerClosed),
        "{:?}",
        events.failures()
    );
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    if seat.index == FAR {
        inbox.wait(&context, 1)?;
        return seat.kill(FAR);
    }
    Letter::new(context.rank(), 0, SHAPE).send(&context, Peer(FAR))?;
    assert_eq!(events.await_failure(&context, Peer(FAR))?, ErrorKind::PeerDied);
    Ok(())
}

fn a_message_outlasts_the_word_that_its_sender_has_closed(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.join()?;
    let events = Events::listen(&context)?;
    if seat.index == FAR {
        context.match_send(Peer(0), 1, 2, [3], corewire::Flags::empty(), |_, _, result| result.unwrap());
        return Ok(context.close()?);
    }
    assert_eq!(events.await_failure(&context, Peer(FAR))?, ErrorKind::PeerClosed);
    let received = context.match_receive_and_wait(Match::new(Peer(FAR), 1), &mut [0], None);
    let expected = if seat.index == 0 { Ok(2) } else { Err(ErrorKind::PeerClosed) };
    assert_eq!(received.map(|receipt| receipt.word).map_err(|failure| failure.error.kind()), expected);
    Ok(context.close()?)
}
