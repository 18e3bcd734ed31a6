//! A payload stays put while its handler runs, whatever the helper thread reads from the same peer meanwhile.

use std::{cell::Cell, rc::Rc, thread, time::Duration};

use corewire::{Context, ErrorKind, Flags, Peer, Status, limits};

use super::{access, fill, share_region};
use crate::{
    Events, Outcome, Rank, Seat, Subject,
    letters::{Inbox, Letter, Shape, TAG},
};

/// The shape of a rank's letters, and how many it answers before the one that it stays in. Those turns lead shm
/// to its mailbox, its large ring, and fragments that change hands. A network takes only the first two.
const PATHS: [(Shape, usize); 7] = [
    ((limits::HEADER, limits::SMALL), 0),
    ((8, 900), 300),
    ((0, 8), 100),
    ((8, 200), 0),
    ((8, 3000), 0),
    ((8, 3000), 20),
    ((0, limits::SMALL), 20),
];

pub fn ranks(subject: &Subject) -> u32 {
    1 + if subject.network { 2 } else { PATHS.len() as u32 }
}

/// How many letters follow the lent one: enough to go round any ring, and well within the credit.
fn flood(seat: &Seat<'_>, (header, payload): Shape) -> usize {
    seat.subject.longest_transfer / (header + payload + 256)
}

/// A long answer would send the next letter through a fragment, where the ring is wanted.
fn answer(shape: Shape) -> Shape {
    if shape.1 > 1024 { shape } else { (0, 8) }
}

/// This holds whether the transport pins the payload, or is left alone meanwhile. Rank 1 computes as soon as the handler
/// has returned, and must then be served in either case.
pub fn a_payload_outlasts_the_letters_behind_it(seat: &Seat<'_>) -> Outcome {
    const SHAPE: Shape = (8, 900);
    let context = seat.join()?;
    let regions = share_region(&context)?;
    if seat.index == 0 {
        seat.fetch("listening")?;
        Letter::new(Peer(0), 0, SHAPE).send(&context, Peer(1))?;
        seat.serve_until(&context, "staying-1")?;
        seat.publish_count("sent", fill(&context, Peer(1), 1, SHAPE, Flags::empty())?)?;
        access(&context, &regions, Peer(1))?;
        seat.publish("served", [])?;
    } else {
        let read = stay_in_handler(seat, &context, (SHAPE, 0), |rank| {
            rank.fetch("sent").map(|_| thread::sleep(Duration::from_millis(50)))
        })?;
        seat.publish("listening", [])?;
        while read.get() == 0 {
            context.progress()?;
        }
        seat.fetch("served")?;
        let due = seat.fetch_count("sent")?;
        context.wait_until(|| read.get() == due)?;
    }
    seat.finish(context)
}

pub fn a_payload_outlasts_a_flood_accesses_and_its_sender_s_close(seat: &Seat<'_>) -> Outcome {
    lend(seat, ErrorKind::PeerClosed)
}

pub fn a_payload_outlasts_a_flood_accesses_and_its_sender_s_death(seat: &Seat<'_>) -> Outcome {
    lend(seat, ErrorKind::PeerDied)
}

/// Rank 0 sends. Each other rank stays in the handler of one letter, which has come by a path of its own.
fn lend(seat: &Seat<'_>, end: ErrorKind) -> Outcome {
    let context = seat.join()?;
    let (events, regions) = (Events::listen(&context)?, share_region(&context)?);
    if seat.index > 0 {
        let (shape, turns) = PATHS[seat.index as usize - 1];
        let read = stay_in_handler(seat, &context, (shape, turns), |rank| {
            // The helper finds out within two of shm's ticks.
            rank.await_state(0, 'Z').map(|()| thread::sleep(Duration::from_millis(450)))
        })?;
        assert_eq!(events.await_failure(&context, Peer(0))?, end);
        assert_eq!(read.get(), turns + 1 + flood(seat, shape));
        return Ok(context.close()?);
    }
    for (peer, (shape, turns)) in (1..seat.size).map(Peer).zip(PATHS) {
        let send = |number| Letter::new(Peer(0), number, shape).send(&context, peer);
        let answers = Inbox::open(&context, move |_| answer(shape))?;
        (0..turns).try_for_each(|number| send(number).and_then(|()| answers.wait(&context, number + 1)))?;
        send(turns)?;
        seat.serve_until(&context, &format!("staying-{}", peer.0))?;
        (turns + 1..=turns + flood(seat, shape)).try_for_each(send)?;
        context.flush_sent()?;
        access(&context, &regions, peer)?;
    }
    seat.check_carrier(&context)?;
    if end == ErrorKind::PeerDied { seat.kill(0) } else { Ok(context.close()?) }
}

/// Answers so many letters, and does `stay` in the handler of the next before it checks that. Returns a count of letters.
fn stay_in_handler(
    seat: &Seat<'_>,
    context: &Context,
    (shape, turns): (Shape, usize),
    stay: fn(&Rank) -> Outcome,
) -> Outcome<Rc<Cell<usize>>> {
    let (rank, read) = (Rank::clone(seat), Rc::new(Cell::new(0)));
    let counted = read.clone();
    context.on(TAG, move |context, message| {
        let number = counted.replace(counted.get() + 1);
        if number == turns {
            let note = format!("staying-{}", rank.index);
            rank.publish(&note, []).and_then(|()| stay(&rank)).expect("rank 0 can be watched");
        }
        Letter::new(Peer(0), number, shape).open(message);
        if number < turns {
            let reply = Letter::new(context.rank(), number, answer(shape));
            let sent = context.send(Peer(0), TAG, &reply.header, &reply.payload).expect("rank 0 lives");
            assert_ne!(sent, Status::Retry);
        }
    })?;
    Ok(read)
}
