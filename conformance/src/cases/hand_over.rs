//! An owner comes and goes at random, inside its handlers and outside, while its helper thread takes over each time.

use std::{thread, time::Duration};

use corewire::Peer;

use super::{access, share_region};
use crate::{
    Outcome, Seat,
    dice::Dice,
    letters::{Inbox, Letter, Receipts, Shape},
};

const LETTERS: usize = 300;
/// Longer than the helper takes to notice an absence by itself.
const LONGEST_ABSENCE: Duration = Duration::from_millis(20);

fn shape(longest: usize, number: usize) -> Shape {
    (8, Dice::new(&[number as u64]).size().min(longest))
}

fn perhaps_compute(dice: &mut Dice) {
    if dice.one_in(4) {
        thread::sleep(dice.time(LONGEST_ABSENCE));
    }
}

pub fn nothing_is_lost_or_damaged_at_any_moment(seat: &Seat<'_>) -> Outcome {
    let (context, partner, longest) = (seat.join()?, seat.partner(), seat.subject.longest_transfer);
    let (regions, receipts, index) = (share_region(&context)?, Receipts::default(), u64::from(seat.index));
    let inbox = Inbox::open(&context, move |number| {
        perhaps_compute(&mut Dice::new(&[index, number as u64]));
        shape(longest, number)
    })?;
    let mut dice = Dice::new(&[index]);
    for number in 0..LETTERS {
        Letter::new(Peer(seat.index), number, shape(longest, number)).post(&context, partner, &receipts)?;
        perhaps_compute(&mut dice);
        match dice.below(8) {
            0 => access(&context, &regions, partner)?,
            1..4 => _ = context.progress()?,
            _ => {}
        }
    }
    inbox.wait(&context, LETTERS)?;
    receipts.expect_success(&context, LETTERS)?;
    seat.finish(context)
}
