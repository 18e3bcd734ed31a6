//! Matched messages.

mod ending;
mod model;
mod rules;

use std::{cell::RefCell, rc::Rc};

use corewire::{Context, ErrorKind, Flags, Match, OperationId, Peer, Receipt, Result};

pub use self::model::holds as holds_against_a_model;
use crate::{
    Job, Subject, jobs,
    letters::{Receipts, noise},
};

/// Too long to go with its envelope.
const LARGE: usize = 100_000;

pub fn all(subject: &Subject) -> Vec<Job> {
    use self::{ending as matching_ends, rules as matching};
    let pair = if subject.alone { 1 } else { 2 };
    let mut all = Vec::from(jobs![subject, pair;
        matching::a_short_receive_gets_what_fits_and_its_sender_succeeds,
        matching::a_synchronous_send_completes_only_once_it_is_received,
        matching::a_claimed_message_goes_only_to_its_claim,
        matching::a_send_past_the_credit_waits_for_its_receive_and_keeps_its_place,
        matching::a_wait_that_times_out_leaves_no_receive_behind,
        matching_ends::a_close_cancels_receives_and_declines_what_has_none,
    ]);
    all.push(subject.job("matching::holds_against_a_model", pair, |seat| {
        let context = seat.join()?;
        holds_against_a_model(&context, 12)?;
        seat.finish(context)
    }));
    if !subject.alone {
        all.extend(jobs![subject, 2;
            matching::a_receive_completes_while_its_owner_computes,
            matching::only_its_owner_unpacks_a_message,
            matching_ends::a_close_completes_the_receives_that_have_a_message,
        ]);
        all.extend(jobs![subject.mortal(), 2;
            matching_ends::a_death_fails_the_receives_that_its_messages_do_not_fill,
        ]);
        if !subject.network {
            all.extend(jobs![subject.without_helper(), 2;
                matching::a_blocking_send_finds_the_credit_that_has_come_back,
                matching::a_send_that_may_not_wait_gets_the_little_credit_that_is_owed,
            ]);
        }
        all.extend(jobs![subject, 3; matching_ends::a_wait_for_any_peer_ends_with_the_last_of_them]);
    }
    all
}

/// Starts to send `len` bytes that follow from `word`, and records the outcome under that number.
fn send(context: &Context, peer: Peer, (bits, word, len): (u64, u64, usize), flags: Flags, sent: &Receipts) {
    let sent = sent.clone();
    context.match_send(peer, bits, word, noise(word, len), flags, move |_, _, result| {
        sent.record(word as usize, result)
    });
}

/// Receives a whole message of that kind, and checks its bytes.
fn receive(context: &Context, wanted: Match) -> Result<Receipt> {
    let mut buffer = vec![0; LARGE];
    let receipt =
        context.match_receive_and_wait(wanted, &mut buffer, None).map_err(|failure| failure.error)?;
    assert!(buffer[..receipt.len] == noise(receipt.word, receipt.len), "{receipt:?} has the wrong bytes");
    Ok(receipt)
}

/// How a receive has ended, and with what in its buffer.
type Ending = (Result<(), ErrorKind>, Option<Receipt>, Vec<u8>);

/// A receive that has been posted.
struct Posted {
    id: OperationId,
    ending: Rc<RefCell<Option<Ending>>>,
}

impl Posted {
    fn new(context: &Context, wanted: Match, capacity: usize) -> Self {
        Self::with(context, wanted, vec![0; capacity], |buffer| buffer)
    }

    /// `open` gives the bytes that `buffer` has been filled with.
    fn with<B>(context: &Context, wanted: Match, buffer: B, open: impl FnOnce(B) -> Vec<u8> + 'static) -> Self
    where
        B: corewire::Sink + 'static,
    {
        let ending = Rc::new(RefCell::new(None));
        let place = ending.clone();
        let id = context.match_receive(wanted, buffer, move |_, buffer, result| {
            place.replace(Some(match result {
                Ok(receipt) => (Ok(()), Some(receipt), open(buffer)),
                Err(failure) => (Err(failure.error.kind()), failure.receipt, open(buffer)),
            }));
        });
        Self { id, ending }
    }

    fn has_ended(&self) -> bool {
        self.ending.borrow().is_some()
    }

    fn wait(self, context: &Context) -> Result<Ending> {
        context.wait_until(|| self.has_ended())?;
        Ok(self.ending.take().expect("it has ended"))
    }
}
