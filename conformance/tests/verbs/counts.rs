//! How many doorbells and completions small messages cost.

use corewire::{Context, Flags, Peer, Status};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::{Inbox, Letter, Shape, persist},
};

use crate::counts;

const SHAPE: Shape = (0, 8);
const MESSAGES: usize = 4096;
const WINDOW: usize = 64;

pub fn all(subject: &Subject) -> Vec<Job> {
    // A pass by the helper thread would cut a burst short.
    jobs![subject.clone().set("HELPER_THREAD", "off"), 2;
        counts::a_stream_with_more_makes_at_most_one_of_each_for_sixteen,
        counts::unpacked_messages_with_more_still_share_a_doorbell,
        counts::messages_without_more_each_leave_at_once_and_few_are_signalled,
    ]
    .into()
}

/// Rank 0 sends `count` letters, and makes progress after each `window`. Gives this rank's doorbells, its
/// completions of either kind, and how many of its sends were done at once.
fn stream(
    seat: &Seat<'_>,
    context: &Context,
    count: usize,
    window: usize,
    flags: Flags,
) -> Outcome<[usize; 3]> {
    let inbox = Inbox::open(context, |_| SHAPE)?;
    context.barrier()?;
    let costs = || -> Outcome<_> {
        let completions = seat.counter(context, "completions")? + seat.counter(context, "arrivals")?;
        Ok([seat.counter(context, "doorbells")?, completions])
    };
    let (before, mut done) = (costs()?, 0);
    seat.meet("counting")?;
    if seat.index == 0 {
        for number in 0..count {
            let letter = Letter::new(Peer(0), number, SHAPE);
            let attempt = || {
                Ok(Some(letter.try_send(context, Peer(1), flags)?).filter(|&status| status != Status::Retry))
            };
            done += usize::from(persist(context, attempt)? == Status::Done);
            if (number + 1) % window == 0 {
                context.progress()?;
            }
        }
        context.flush_sent()?;
        seat.fetch("received")?;
        context.progress()?;
    } else {
        inbox.wait(context, count)?;
        seat.publish("received", [])?;
    }
    let [doorbells, completions] = costs()?;
    seat.meet("counted")?;
    let costs = [(doorbells - before[0]) as usize, (completions - before[1]) as usize, done];
    eprintln!("{count} messages: doorbells, completions and done at once: {costs:?}");
    Ok(costs)
}

fn a_stream_with_more_makes_at_most_one_of_each_for_sixteen(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let [doorbells, completions, _] = stream(seat, &context, MESSAGES, WINDOW, Flags::MORE)?;
    assert!(doorbells <= MESSAGES / 16 && (1..=MESSAGES / 16).contains(&completions));
    assert!(doorbells > 0 || seat.index == 1);
    seat.finish(context)
}

fn unpacked_messages_with_more_still_share_a_doorbell(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("PACKING", "off")?.join()?;
    match stream(seat, &context, 16, 16, Flags::MORE)? {
        [doorbells, ..] if seat.index == 0 => assert_eq!(doorbells, 1),
        [_, completions, _] => assert!(completions >= 16),
    }
    seat.finish(context)
}

/// They are fewer than the receiver has buffers, and than the send queue has places.
fn messages_without_more_each_leave_at_once_and_few_are_signalled(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let [doorbells, completions, done] = stream(seat, &context, 48, 48, Flags::empty())?;
    assert!(seat.index == 1 || (doorbells == 48 && done == 48 && completions <= 48 / 16));
    seat.finish(context)
}
