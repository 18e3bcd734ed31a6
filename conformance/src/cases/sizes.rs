//! Sizes on both sides of every point where a message changes path.

use corewire::{ErrorKind, Tag, limits};

use crate::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG},
};

const K: usize = 1024;
/// The mailbox, the two inline limits, the fragment classes, an offer, and the pipeline's steps.
const THRESHOLDS: [usize; 11] =
    [1, 24, 240, K, K + 128, 4 * K + 128, 16 * K + 128, 32 * K + 128, limits::SMALL, 256 * K, K * K];

/// Each threshold -1, +0 and +1: as a payload, and as header and payload together.
fn shapes() -> Vec<Shape> {
    let mut shapes = Vec::new();
    for size in THRESHOLDS.into_iter().flat_map(|threshold| threshold - 1..=threshold + 1) {
        for header in [0, 13, limits::HEADER] {
            shapes.push((header, size));
            shapes.extend(size.checked_sub(header).filter(|_| header > 0).map(|payload| (header, payload)));
        }
    }
    shapes
}

pub fn each_threshold_arrives_intact_one_at_a_time(seat: &Seat<'_>) -> Outcome {
    let (context, shapes) = (seat.join()?, shapes());
    let plan = shapes.clone();
    let inbox = Inbox::open(&context, move |number| plan[number])?;
    for (number, &shape) in shapes.iter().enumerate() {
        let letter = Letter::new(context.rank(), number, shape);
        context.send_and_wait(seat.partner(), TAG, &letter.header, &letter.payload)?;
        inbox.wait(&context, number + 1)?;
    }
    seat.finish(context)
}

pub fn each_threshold_arrives_intact_in_a_burst(seat: &Seat<'_>) -> Outcome {
    let (context, shapes, receipts) = (seat.join()?, shapes(), Receipts::default());
    let plan = shapes.clone();
    let inbox = Inbox::open(&context, move |number| plan[number])?;
    for (number, &shape) in shapes.iter().enumerate() {
        Letter::new(context.rank(), number, shape).post(&context, seat.partner(), &receipts)?;
    }
    inbox.wait(&context, shapes.len())?;
    receipts.expect_success(&context, shapes.len())?;
    seat.finish(context)
}

pub fn each_threshold_arrives_intact_from_a_reservation(seat: &Seat<'_>) -> Outcome {
    let (context, mut shapes) = (seat.join()?, shapes());
    shapes.retain(|&(_, payload)| payload <= limits::SMALL);
    let plan = shapes.clone();
    let inbox = Inbox::open(&context, move |number| plan[number])?;
    for (number, &shape) in shapes.iter().enumerate() {
        Letter::new(context.rank(), number, shape).pack(&context, seat.partner())?;
    }
    inbox.wait(&context, shapes.len())?;
    seat.finish(context)
}

pub fn a_message_beyond_the_limits_is_refused_and_nothing_is_sent(seat: &Seat<'_>) -> Outcome {
    let (context, peer) = (seat.join()?, seat.partner());
    let inbox = Inbox::open(&context, |_| (8, 8))?;
    let refusal = |tag, header, payload| {
        context.send(peer, tag, &vec![0; header], &vec![0; payload]).map_err(|error| error.kind())
    };
    assert_eq!(refusal(TAG, limits::HEADER + 1, 0), Err(ErrorKind::Limit));
    assert_eq!(refusal(TAG, 0, limits::SMALL + 1), Err(ErrorKind::Limit));
    assert_eq!(refusal(Tag(limits::TAGS as u16), 0, 0), Err(ErrorKind::Invalid));
    assert_eq!(context.reserve(peer, limits::RESERVATION + 1).unwrap_err().kind(), ErrorKind::Limit);
    Letter::new(context.rank(), 0, (8, 8)).send(&context, peer)?;
    inbox.wait(&context, 1)?;
    seat.finish(context)
}
