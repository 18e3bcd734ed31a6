//! What only a network has: an eager limit, packing, and messages that need progress to leave.

use corewire::{Flags, Status, limits};

use crate::{
    Outcome, Seat,
    letters::{Inbox, Letter, Shape, TAG},
};

/// The default limit lies above the first three, and the last is large at any limit.
const SHAPES: [Shape; 4] = [(0, 0), (0, 1), (8, 900), (0, limits::SMALL + 1)];

pub fn the_counters_show_what_the_eager_limit_allows(seat: &Seat<'_>) -> Outcome {
    let (context, limit) = (seat.join()?, seat.subject.eager_max.unwrap_or(1 << 10));
    let inbox = Inbox::open(&context, |number| SHAPES[number])?;
    let protocols =
        || -> Outcome<_> { Ok([seat.counter(&context, "eager")?, seat.counter(&context, "rendezvous")?]) };
    let mut expected = protocols()?;
    for (number, shape) in SHAPES.into_iter().enumerate() {
        let letter = Letter::new(context.rank(), number, shape);
        context.send_and_wait(seat.partner(), TAG, &letter.header, &letter.payload)?;
        context.flush_sent()?;
        expected[usize::from(letter.size() as isize > limit || shape.1 > limits::SMALL)] += 1;
        assert_eq!(protocols()?, expected, "eager and rendezvous, after {shape:?}");
    }
    inbox.wait(&context, SHAPES.len())?;
    for counter in ["eager_buffers", "eager_bytes"] {
        assert_eq!(seat.counter(&context, counter)? > 0, limit >= 0, "{counter}");
    }
    seat.finish(context)
}

/// Even the last message of the burst promises more, so only progress can send it.
pub fn a_burst_that_ends_with_more_leaves_by_progress(seat: &Seat<'_>) -> Outcome {
    const COUNT: usize = 300;
    let plan = |number| (number % 9, number % 50);
    let context = seat.join()?;
    let inbox = Inbox::open(&context, plan)?;
    for number in 0..COUNT {
        let letter = Letter::new(context.rank(), number, plan(number));
        assert_ne!(letter.try_send(&context, seat.partner(), Flags::MORE)?, Status::Retry);
    }
    inbox.wait(&context, COUNT)?;
    seat.finish(context)
}

/// A send that answers queued is waited for, as its caller must. After that the sender computes.
pub fn two_sends_that_are_done_need_no_further_call(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |number| SHAPES[1 + number])?;
    if seat.index == 0 {
        for number in 0..2 {
            let letter = Letter::new(context.rank(), number, SHAPES[1 + number]);
            context.send_and_wait(seat.partner(), TAG, &letter.header, &letter.payload)?;
        }
        seat.publish("done", [])?;
    } else {
        inbox.wait(&context, 2)?;
        // A rendezvous ends with a word from this side, which a provider may send only while it is polled.
        seat.serve_until(&context, "done")?;
    }
    seat.meet("arrived")?;
    seat.finish(context)
}
