//! Long messages that go both ways at once.

use std::{cell::RefCell, rc::Rc};

use corewire::{Context, ErrorKind, limits};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, TAG, persist, scatter},
};

/// After each round, the ticks take back what the peer has kept.
pub fn fragments_change_hands_and_all_come_home(seat: &Seat<'_>) -> Outcome {
    const LETTERS: usize = 400;
    let shape = |number: usize| {
        (number % 5 * 8, 200 + scatter((number % LETTERS) as u64) as usize % (100usize << (number % 9)))
    };
    let options = seat.options()?.set("SHM_TICK", "2 ms")?.set("SHM_ROTATION", "0")?.set("SHM_RINGS", "0")?;
    let (context, peer): (Context, _) = (options.join()?, seat.partner());
    let (inbox, sent, mut most) = (Inbox::open(&context, shape)?, Receipts::default(), 0);
    for number in 0..8 * LETTERS {
        Letter::new(context.rank(), number, shape(number)).post(&context, peer, &sent)?;
        inbox.wait(&context, number + 1)?;
        most = most.max(context.counter("shm.handed_over")?);
        if (number + 1) % LETTERS == 0 {
            persist(&context, || Ok((context.counter("shm.handed_over")? == 0).then_some(())))?;
            context.barrier()?;
        }
    }
    assert!(most > 0, "no fragment has changed hands");
    sent.expect_success(&context, 8 * LETTERS)?;
    seat.finish(context)
}

/// A receiver that accepts at once asks for eager bytes, and then takes its time over the next offer, or declines it.
pub fn eager_bytes_are_used_or_dropped_whatever_the_answer_to_their_offer(seat: &Seat<'_>) -> Outcome {
    const LETTERS: usize = 300;
    let shape = |number| (8, limits::SMALL + 1 + scatter(number as u64) as usize % (400 << 10));
    let (is_late, is_declined) = (|number: usize| number % 7 == 3, |number: usize| number % 11 == 5);
    let (context, peer) = (seat.join()?, seat.partner());
    let (sent, received, late) = (Receipts::default(), Receipts::default(), Rc::new(RefCell::new(None)));
    let (receipts, kept, mut numbers) = (received.clone(), late.clone(), 0..);
    context.on(TAG, move |context, message| {
        let (number, receipts) = (numbers.next().unwrap(), receipts.clone());
        let letter = Letter::new(peer, number, shape(number));
        let offer = letter.open(message).unwrap();
        let accept = move |context: &Context| match is_declined(number) {
            true => receipts.record(number, Ok(())),
            false => letter.accept(context, offer, move |result| receipts.record(number, result)),
        };
        if is_late(number) { *kept.borrow_mut() = Some(accept) } else { accept(context) }
    })?;
    for number in 0..LETTERS {
        Letter::new(context.rank(), number, shape(number)).post(&context, peer, &sent)?;
        if is_late(number) {
            let accept = persist(&context, || Ok(late.borrow_mut().take()))?;
            context.flush_received()?;
            accept(&context);
        }
        received.wait(&context, number + 1)?;
        let outcome = sent.wait(&context, number + 1)?[number];
        assert_eq!(outcome, if is_declined(number) { Err(ErrorKind::Declined) } else { Ok(()) });
    }
    received.expect_success(&context, LETTERS)?;
    seat.finish(context)
}
