//! Packing a message in place.

use corewire::{Context, Flags, Peer, Reservation, Result, Single, Status, limits};

use super::{fill, swap};
use crate::{
    Outcome, Seat,
    letters::{Inbox, Letter, Shape, TAG, persist},
};

const SHAPES: [Shape; 8] =
    [(0, 0), (8, 8), (5, 200), (0, 900), (64, 4000), (3, 16_000), (limits::HEADER, limits::SMALL), (1, 0)];

/// A reservation of `len` bytes that starts with `letter`.
fn pack<'a>(
    context: &'a Context,
    peer: Peer,
    letter: &Letter,
    len: usize,
) -> Result<Reservation<'a, Single>> {
    let mut reservation = persist(context, || context.reserve(peer, len))?;
    assert_eq!(reservation.len(), len);
    reservation.fill(0xee);
    letter.write_to(&mut reservation);
    Ok(reservation)
}

fn commit(reservation: Reservation<'_, Single>, letter: &Letter) -> Result<Status> {
    reservation
        .commit(TAG, letter.header.len(), letter.size())
        .inspect(|&sent| assert_ne!(sent, Status::Retry))
}

pub fn several_are_open_at_once_and_arrive_in_commit_order(seat: &Seat<'_>) -> Outcome {
    let (context, peer) = (seat.join()?, seat.partner());
    let plan = |number| SHAPES[number % SHAPES.len()];
    let (inbox, letter) =
        (Inbox::open(&context, plan)?, |number| Letter::new(context.rank(), number, plan(number)));
    let mut open = Vec::new();
    for letter in (SHAPES.len()..3 * SHAPES.len()).rev().map(letter) {
        open.push((pack(&context, peer, &letter, letter.size())?, letter));
    }
    (0..SHAPES.len()).try_for_each(|number| letter(number).send(&context, peer))?;
    inbox.wait(&context, SHAPES.len())?;
    open.into_iter().rev().try_for_each(|(reservation, letter)| commit(reservation, &letter).map(drop))?;
    inbox.wait(&context, 3 * SHAPES.len())?;
    seat.finish(context)
}

pub fn a_commit_may_be_shorter(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |number| SHAPES[number])?;
    for (number, shape) in SHAPES.into_iter().enumerate() {
        let letter = Letter::new(context.rank(), number, shape);
        let _ = commit(pack(&context, seat.partner(), &letter, limits::RESERVATION)?, &letter)?;
    }
    inbox.wait(&context, SHAPES.len())?;
    seat.finish(context)
}

pub fn an_abort_sends_nothing_and_frees_its_room(seat: &Seat<'_>) -> Outcome {
    let (context, peer) = (seat.join()?, seat.partner());
    let inbox = Inbox::open(&context, |_| (8, 8))?;
    let reserve_all = || -> Result<Vec<_>> {
        std::iter::from_fn(|| context.reserve(peer, limits::RESERVATION).transpose()).take(1000).collect()
    };
    let most = reserve_all()?.len();
    assert!((2..1000).contains(&most), "{most} reservations were open at the first retry");
    for _ in 0..100 {
        assert_eq!(reserve_all()?.len(), most);
    }
    Letter::new(context.rank(), 0, (8, 8)).pack(&context, peer)?;
    inbox.wait(&context, 1)?;
    seat.finish(context)
}

pub fn a_commit_succeeds_when_sends_get_retry(seat: &Seat<'_>) -> Outcome {
    const SHAPE: Shape = (16, 3000);
    let (context, peer) = (seat.join()?, seat.partner());
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    let mut reservation = context.reserve(peer, SHAPE.0 + SHAPE.1)?.ok_or("an idle peer has no room")?;
    seat.meet("idle")?;
    let last = Letter::new(context.rank(), fill(&context, peer, 0, SHAPE, Flags::empty())?, SHAPE);
    assert!(context.reserve(peer, last.size())?.is_none(), "a reservation got room that a send did not");
    last.write_to(&mut reservation);
    assert_eq!(commit(reservation, &last)?, Status::Queued);

    inbox.wait(&context, swap(seat, "sent", last.number + 1)?)?;
    seat.finish(context)
}
