//! No rank waits for one that computes. A rank computes by making no call until a note says that the other is done.

use std::{cell::RefCell, rc::Rc, thread, time::Duration};

use corewire::{AtomicOp, Context, ErrorKind, Flags, Key, Offer, Peer, RegionFlags, Result, Status, limits};

use super::{
    access,
    connecting::{OTHER, open},
    share_region,
};
use crate::{
    Events, Outcome, Rank, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG},
    subject::SILENCE,
};

/// The last is more than any transport holds in flight.
const LARGE: [Shape; 3] = [(0, limits::SMALL + 1), (8, 100_000), (3, (5 << 20) + 7)];
const FIRST: [Shape; 4] = [(0, 8), (9, 3000), (0, limits::SMALL), (64, 200_000)];

/// Posts letters with these `shapes` in the name of `sender`.
fn post_all(context: &Context, sender: Peer, peer: Peer, shapes: &[Shape]) -> Result<Receipts> {
    let sent = Receipts::default();
    for (number, &shape) in shapes.iter().enumerate() {
        Letter::new(sender, number, shape).post(context, peer, &sent)?;
    }
    Ok(sent)
}

/// Rank 0 starts as many letters as `send` returns, and computes. Only then does rank 1 make a call.
fn receive_from_a_sender_that_computes(
    seat: &Seat<'_>,
    plan: fn(usize) -> Shape,
    send: impl FnOnce(&Context) -> Result<usize>,
) -> Outcome {
    let context = seat.join()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        seat.publish_count("started", send(&context)?)?;
        seat.fetch("arrived")?;
    } else {
        let due = seat.fetch_count("started")?;
        Inbox::open(&context, plan)?.wait(&context, due)?;
        seat.publish("arrived", [])?;
    }
    seat.finish(context)
}

pub fn large_sends_need_nothing_more_of_their_sender(seat: &Seat<'_>) -> Outcome {
    let send = |context: &Context| post_all(context, Peer(0), Peer(1), &LARGE).map(|_| LARGE.len());
    receive_from_a_sender_that_computes(seat, |number| LARGE[number], send)
}

pub fn queued_messages_need_nothing_more_of_their_sender(seat: &Seat<'_>) -> Outcome {
    let plan = |number| (8, [2000, 20_000, 8][number % 3]);
    receive_from_a_sender_that_computes(seat, plan, |context| {
        let (mut sent, mut queued) = (0, 0);
        // Otherwise its helper could keep up, and no letter would have to wait.
        seat.stop(1).expect("rank 1 is there");
        loop {
            match Letter::new(Peer(0), sent, plan(sent)).try_send(context, Peer(1), Flags::empty())? {
                Status::Retry => break,
                status => queued += usize::from(status == Status::Queued),
            }
            sent += 1;
        }
        seat.resume(1).expect("rank 1 is there");
        assert!(queued > 0, "none of {sent} letters was queued before the retry");
        Ok(sent)
    })
}

/// Even its last message promises more, and it is longer than a ring.
pub fn a_burst_needs_nothing_more_of_its_sender(seat: &Seat<'_>) -> Outcome {
    const COUNT: usize = 1500;
    let plan = |number| (number % 9, number % 200);
    receive_from_a_sender_that_computes(seat, plan, |context| {
        for letter in (0..COUNT).map(|number| Letter::new(Peer(0), number, plan(number))) {
            assert_ne!(letter.try_send(context, Peer(1), Flags::MORE)?, Status::Retry);
        }
        Ok(COUNT)
    })
}

pub fn a_connection_s_first_messages_need_nothing_more_of_their_sender(seat: &Seat<'_>) -> Outcome {
    let (context, address) = open(seat)?;
    if seat.index == 0 {
        let sent = post_all(&context, OTHER, context.connect(&address)?, &FIRST)?;
        seat.publish("started", [])?;
        seat.fetch("arrived")?;
        sent.expect_success(&context, FIRST.len())?;
    } else {
        seat.fetch("started")?;
        Inbox::open(&context, |number| FIRST[number])?.wait(&context, FIRST.len())?;
        seat.publish("arrived", [])?;
    }
    seat.check_carrier(&context)?;
    Ok(context.close()?)
}

/// Rank 1 has never polled. It hears of the connection, the letters and the close afterwards, in that order.
pub fn a_stranger_comes_and_goes_while_its_receiver_computes(seat: &Seat<'_>) -> Outcome {
    const SMALL: usize = 3;
    let (context, address) = open(seat)?;
    if seat.index == 0 {
        let (key, peer) = (Key::from_bytes(&seat.fetch("key")?)?, context.connect(&address)?);
        post_all(&context, OTHER, peer, &FIRST[..SMALL])?.expect_success(&context, SMALL)?;
        assert_eq!(context.fetch_and_wait(key.at(peer, 0), AtomicOp::Add, 1u64)?, 0);
        context.close()?;
        return seat.publish("left", []);
    }
    let events = Rc::new(Events::listen(&context)?);
    let heard = events.clone();
    let inbox = Inbox::open(&context, move |number| {
        assert_eq!((heard.connected(), heard.failures()), (vec![OTHER], vec![]), "before letter {number}");
        FIRST[number]
    })?;
    seat.publish("key", context.register(vec![0; 8], RegionFlags::ALL_RIGHTS)?.key().as_bytes())?;
    seat.fetch("left")?;
    assert_eq!(events.connected(), [], "the listener has run outside a call");
    assert_eq!(events.await_failure(&context, OTHER)?, ErrorKind::PeerClosed);
    assert_eq!(inbox.count(), SMALL);
    seat.check_carrier(&context)?;
    Ok(context.close()?)
}

/// Rank 1's helper has accepted the connection, and its owner is the first to see a letter.
pub fn a_stranger_that_the_helper_has_met_is_announced_before_its_letter(seat: &Seat<'_>) -> Outcome {
    let (context, address) = open(seat)?;
    if seat.index == 0 {
        let (key, peer) = (Key::from_bytes(&seat.fetch("key")?)?, context.connect(&address)?);
        context.fetch_and_wait(key.at(peer, 0), AtomicOp::Add, 1u64)?;
        Letter::new(OTHER, 0, FIRST[0]).send(&context, peer)?;
        seat.publish("sent", [])?;
        seat.serve_until(&context, "arrived")?;
    } else {
        let events = Events::listen(&context)?;
        let inbox = Inbox::open(&context, move |number| {
            assert_eq!(events.connected(), [OTHER]);
            FIRST[number]
        })?;
        seat.publish("key", context.register(vec![0; 8], RegionFlags::ALL_RIGHTS)?.key().as_bytes())?;
        seat.fetch("sent")?;
        inbox.wait(&context, 1)?;
        seat.publish("arrived", [])?;
    }
    Ok(context.close()?)
}

/// Makes progress until the offers of the [`LARGE`] letters have come.
fn await_offers(context: &Context) -> Result<Vec<(Letter, Offer)>> {
    let offers = Rc::new(RefCell::new(Vec::new()));
    let kept = offers.clone();
    context.on(TAG, move |_, message| {
        let number = kept.borrow().len();
        let letter = Letter::new(message.peer, number, LARGE[number]);
        kept.borrow_mut().extend(letter.open(message).map(|offer| (letter, offer)));
    })?;
    context.wait_until(|| offers.borrow().len() == LARGE.len()).map(|()| offers.take())
}

pub fn accepted_offers_need_nothing_more_of_their_receiver(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index == 0 {
        post_all(&context, Peer(0), Peer(1), &LARGE)?.expect_success(&context, LARGE.len())?;
        seat.publish("sent", [])?;
    } else {
        let received = Receipts::default();
        for (letter, offer) in await_offers(&context)? {
            let (number, received) = (letter.number, received.clone());
            letter.accept(&context, offer, move |result| received.record(number, result));
        }
        seat.fetch("sent")?;
        assert_eq!(received.outcomes(), [], "a completion has run outside a call");
        received.expect_success(&context, LARGE.len())?;
    }
    seat.finish(context)
}

pub fn data_moves_while_both_sides_compute(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let receipts = if seat.index == 0 {
        let sent = post_all(&context, Peer(0), Peer(1), &LARGE)?;
        seat.fetch("arrived")?;
        sent
    } else {
        let (received, mut watches) = (Receipts::default(), Vec::new());
        for (letter, offer) in await_offers(&context)? {
            let (number, received) = (letter.number, received.clone());
            watches
                .push(letter.accept_watched(&context, offer, move |result| received.record(number, result)));
        }
        watches.into_iter().try_for_each(|watch| watch())?;
        seat.publish("arrived", [])?;
        received
    };
    assert_eq!(receipts.outcomes(), [], "a completion has run outside a call");
    receipts.expect_success(&context, LARGE.len())?;
    seat.finish(context)
}

/// The receiver computes for long enough that its helper hears both the offer and the closer's inquiry.
pub fn a_close_waits_for_an_offer_that_its_receiver_has_yet_to_see(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        let sent = post_all(&context, Peer(0), Peer(1), &FIRST)?;
        seat.publish("closing", [])?;
        context.close()?;
        assert_eq!(sent.outcomes(), [Ok(()); FIRST.len()]);
        return Ok(());
    }
    let (inbox, events) = (Inbox::open(&context, |number| FIRST[number])?, Events::listen(&context)?);
    seat.fetch("closing")?;
    thread::sleep(Duration::from_millis(200));
    assert_eq!(events.await_failure(&context, Peer(0))?, ErrorKind::PeerClosed);
    assert_eq!(inbox.count(), FIRST.len());
    Ok(context.close()?)
}

/// The receiver's helper hears of the death, and its handler then accepts the offers of the dead.
pub fn a_death_is_reported_after_the_failure_of_each_offer_that_was_kept(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("SHM_TICK", "5 ms")?.join()?;
    let regions = share_region(&context)?;
    seat.meet("idle")?;
    if seat.index == 0 {
        post_all(&context, Peer(0), Peer(1), &LARGE)?;
        access(&context, &regions, Peer(1))?;
        return seat.kill(0);
    }
    let (events, received, mut numbers) = (Rc::new(Events::listen(&context)?), Receipts::default(), 0..);
    let (heard, receipts) = (events.clone(), received.clone());
    context.on(TAG, move |context, message| {
        let (number, heard, receipts) =
            (numbers.next().expect("it is endless"), heard.clone(), receipts.clone());
        let letter = Letter::new(Peer(0), number, LARGE[number]);
        let offer = letter.open(message).expect("the letter is large");
        letter.accept(context, offer, move |result| {
            assert_eq!(heard.failures(), [], "offer {number} has outlasted the failure of its sender");
            receipts.record(number, result);
        });
    })?;
    seat.await_state(0, 'Z')?;
    thread::sleep(Duration::from_millis(100));
    assert_eq!(events.await_failure(&context, Peer(0))?, ErrorKind::PeerDied);
    assert_eq!(received.outcomes(), [Err(ErrorKind::PeerDied); LARGE.len()]);
    Ok(context.close()?)
}

/// Rank 0 has letters on their way to each of the others, and polls for longer than the silence. Rank 1 has computed
/// since it opened, rank 2 since the first letter, and rank 3 does so inside the handler of that letter.
pub fn a_rank_outlives_the_silence(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("SILENCE", &format!("{} s", SILENCE.as_secs()))?.open()?;
    let events = Events::listen(&context)?;
    seat.publish(&format!("address-{}", seat.index), context.address())?;
    if seat.index == 0 {
        let connect = |rank| Ok(context.connect(&seat.fetch(&format!("address-{rank}"))?)?);
        let peers = (1..seat.size).map(connect).collect::<Outcome<Vec<_>>>()?;
        peers.iter().try_for_each(|&peer| Letter::new(OTHER, 0, FIRST[0]).send(&context, peer))?;
        (2..seat.size).try_for_each(|rank| seat.serve_until(&context, &format!("computing-{rank}")))?;
        for (number, &shape) in FIRST.iter().enumerate().skip(1) {
            let post = |&peer| Letter::new(OTHER, number, shape).post(&context, peer, &Receipts::default());
            peers.iter().try_for_each(post)?;
        }
        let waited = context.wait_for(SILENCE * 3 / 2, || !events.failures().is_empty());
        assert_eq!(
            (waited.map_err(|error| error.kind()), events.failures()),
            (Err(ErrorKind::TimedOut), vec![])
        );
        seat.publish("waited", [])?;
        return Ok(context.close()?);
    }
    let rank = Rank::clone(seat);
    let compute = move || {
        rank.publish(&format!("computing-{}", rank.index), []).and_then(|()| rank.fetch("waited")).map(drop)
    };
    let (in_handler, is_in_handler) = (compute.clone(), seat.index == 3);
    let inbox = Inbox::open(&context, move |number| {
        if is_in_handler && number == 0 {
            in_handler().expect("the job's directory is there");
        }
        FIRST[number]
    })?;
    inbox.wait(&context, usize::from(seat.index > 1))?;
    compute()?;
    assert_eq!(events.await_failure(&context, OTHER)?, ErrorKind::PeerClosed);
    assert_eq!(inbox.count(), FIRST.len());
    seat.check_carrier(&context)?;
    Ok(context.close()?)
}
