//! A segment that is too small for a message's fragment.

use corewire::{Context, limits};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Shape},
};

const SHAPE: Shape = (limits::HEADER, limits::SMALL);

pub fn a_tiny_segment_carries_one_message_in_many(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("SHM_SEGMENT_SIZE", "64k")?.join()?;
    let (inbox, before) = (Inbox::open(&context, |_| SHAPE)?, context.counter("shm.sent")?);
    Letter::new(context.rank(), 0, SHAPE).send(&context, seat.partner())?;
    context.flush_sent()?;
    assert!(context.counter("shm.sent")? - before > 1, "the message went whole");
    inbox.wait(&context, 1)?;
    assert!(context.counter("shm.committed")? <= 64 << 10);
    seat.finish(context)
}
