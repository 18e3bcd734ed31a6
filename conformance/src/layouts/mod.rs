//! Layouts, against a plain model: a buffer is a list of bytes, and what lies between them never changes.

mod accesses;
mod buffer;
mod messages;

pub use self::{
    accesses::{Spread, run as run_accesses},
    buffer::{Buffer, Kind, Tape, draw_length},
    messages::run as run_messages,
};
use crate::{Outcome, Seat, one_sided::Memory};

/// Sends, puts and gets between all the ranks, each with itself too.
pub fn all_agree_with_the_model(seat: &Seat<'_>) -> Outcome {
    const LONGEST: usize = 150_000;
    let context = seat.join()?;
    run_messages(&context, &context.job(), LONGEST)?;
    for memory in [Memory::Allocated, Memory::Registered] {
        run_accesses(&context, &context.job(), memory, LONGEST)?;
    }
    Ok(context.close()?)
}
