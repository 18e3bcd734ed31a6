//! Handlers run in the order of the sends, whatever path each message takes.

use std::{cell::RefCell, rc::Rc};

use corewire::{Context, Peer, Result, Tag, limits};

use crate::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG, scatter},
};

/// Mostly short letters, so that each longer one has neighbours that could pass it.
fn mixed(number: usize) -> Shape {
    const LONGEST: [usize; 12] = [0, 8, 8, 16, 16, 200, 200, 1000, 1000, 5000, limits::SMALL, 100_000];
    let [class, header, payload] = [0, 1, 2].map(|draw| scatter(3 * number as u64 + draw) as usize);
    let longest = LONGEST[class % LONGEST.len()];
    (header % (longest.min(limits::HEADER) + 1), payload % (longest + 1))
}

/// Sends a letter of the mixed plan in one of the three ways.
fn send_somehow(context: &Context, peer: Peer, number: usize) -> Result<()> {
    let letter = Letter::new(context.rank(), number, mixed(number));
    match number % 3 {
        0 if letter.payload.len() <= limits::SMALL => letter.send(context, peer),
        1 if letter.payload.len() <= limits::SMALL => letter.pack(context, peer),
        _ => letter.post(context, peer, &Receipts::default()),
    }
}

/// Lone messages take a mailbox, where there is one. Bursts outgrow a ring, and then fill the backlog.
pub fn holds_across_every_size_and_way_of_sending(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let (inbox, mut sent) = (Inbox::open(&context, mixed)?, 0);
    for burst in [&[1; 30][..], &[2, 3, 5, 40, 700]].concat().repeat(3) {
        (sent..sent + burst).try_for_each(|number| send_somehow(&context, seat.partner(), number))?;
        sent += burst;
        inbox.wait(&context, sent)?;
    }
    seat.finish(context)
}

pub fn holds_across_all_tags(seat: &Seat<'_>) -> Outcome {
    let (context, seen) = (seat.join()?, Rc::new(RefCell::new(Vec::new())));
    let tags: Vec<_> = (0..limits::TAGS).map(|step| Tag((step * 101 % limits::TAGS) as u16)).collect();
    for &tag in &tags {
        let seen = seen.clone();
        context.on(tag, move |_, message| {
            assert_eq!((message.tag, message.header), (tag, &tag.0.to_le_bytes()[..]));
            seen.borrow_mut().push(tag);
        })?;
    }
    context.barrier()?;
    tags.iter().try_for_each(|&tag| context.send_and_wait(seat.partner(), tag, &tag.0.to_le_bytes(), &[]))?;
    context.wait_until(|| seen.borrow().len() == tags.len())?;
    assert_eq!(*seen.borrow(), tags);
    seat.finish(context)
}

pub fn messages_wait_in_order_for_their_handler(seat: &Seat<'_>) -> Outcome {
    const EARLY: usize = 200;
    const FENCE: Tag = Tag(0);
    let (context, fence) = (seat.join()?, Receipts::default());
    let record = fence.clone();
    context.on(FENCE, move |_, _| record.record(0, Ok(())))?;
    context.on(TAG, |_, _| panic!("a handler ran after it was removed"))?;
    context.off(TAG)?;
    (0..EARLY).try_for_each(|number| send_somehow(&context, seat.partner(), number))?;
    context.send_and_wait(seat.partner(), FENCE, &[], &[])?;
    fence.wait(&context, 1)?;

    let inbox = Inbox::open(&context, mixed)?;
    (EARLY..2 * EARLY).try_for_each(|number| send_somehow(&context, seat.partner(), number))?;
    inbox.wait(&context, 2 * EARLY)?;
    seat.finish(context)
}

pub fn holds_for_each_of_many_senders_to_one_receiver(seat: &Seat<'_>) -> Outcome {
    let each = seat.subject.incast;
    let context = seat.join()?;
    if seat.index == 0 {
        Inbox::open(&context, mixed)?.wait(&context, each * (seat.size as usize - 1))?;
    } else {
        (0..each).try_for_each(|number| send_somehow(&context, Peer(0), number))?;
    }
    seat.finish(context)
}
