//! What a close waits for, and what both sides hear when it gives up.

use std::{cell::RefCell, fs, rc::Rc, thread::sleep, time::Duration};

use corewire::{Context, Error, ErrorKind, Key, Offer, Peer, RegionFlags, Tag};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, TAG, persist},
};

use crate::{KIB, await_end, fill, serve_until};

/// Longer than the deadline that applies where the user has set none.
const LONG: Duration = Duration::from_secs(32);
const LARGE: Shape = (0, 300_000);

#[track_caller]
fn check_loss(error: &Error, kind: ErrorKind) {
    assert!(error.kind() == kind && error.to_string().contains("lost"), "{error:?}");
}

fn await_offer(context: &Context, shape: Shape) -> Outcome<Offer> {
    let offer = Rc::new(RefCell::new(None));
    let kept = offer.clone();
    context.on(TAG, move |_, message| _ = kept.replace(Letter::new(Peer(0), 0, shape).open(message)))?;
    Ok(persist(context, || Ok(offer.take()))?)
}

/// The reader answers each letter, which on tcp would reset a socket that its owner has closed.
pub fn a_rank_that_is_busy_for_longer_than_any_deadline_gets_all(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        seat.publish_count("sent", fill(&context, Peer(1))?)?;
        return Ok(context.close()?);
    }
    let (sent, read) = (seat.fetch_count("sent")?, Rc::new(RefCell::new(0)));
    let counted = read.clone();
    context.on(TAG, move |context, message| {
        Letter::new(Peer(0), counted.replace_with(|read| *read + 1), KIB).open(message);
        let _ = context.send(Peer(0), Tag(1), &[], b"ack");
    })?;
    sleep(LONG);
    assert_eq!((await_end(&context)?.kind(), read.take()), (ErrorKind::PeerClosed, sent));
    Ok(context.close()?)
}

/// The first letter goes by rendezvous too, and the reader computes while it is being fetched.
pub fn an_offer_that_no_handler_has_seen_has_no_deadline(seat: &Seat<'_>) -> Outcome {
    let (context, receipts, shape) = (seat.join()?, Receipts::default(), |number| [KIB, LARGE][number]);
    seat.meet("idle")?;
    if seat.index == 0 {
        (0..2).try_for_each(|number| {
            Letter::new(Peer(0), number, shape(number)).post(&context, Peer(1), &receipts)
        })?;
        seat.publish("closing", [])?;
        return Ok(context.close()?);
    }
    let (inbox, before) = (Inbox::open(&context, shape)?, seat.counter(&context, "received")?);
    seat.fetch("closing")?;
    sleep(Duration::from_millis(500));
    while seat.counter(&context, "received")? < before + 3 {
        context.progress()?;
    }
    sleep(LONG);
    inbox.wait(&context, 2)?;
    Ok(context.close()?)
}

pub fn an_offer_that_only_the_helper_has_seen_has_no_deadline(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| LARGE)?;
    seat.meet("idle")?;
    if seat.index == 0 {
        Letter::new(Peer(0), 0, LARGE).post(&context, Peer(1), &Receipts::default())?;
        seat.publish("closing", [])?;
    } else {
        seat.fetch("closing")?;
        sleep(LONG);
        inbox.wait(&context, 1)?;
    }
    Ok(context.close()?)
}

/// The offer is too long to cross in one pass, and the reader computes after it has accepted it.
pub fn an_accepted_offer_has_no_deadline(seat: &Seat<'_>) -> Outcome {
    const HUGE: Shape = (0, 32 << 20);
    let (context, receipts) = (seat.join()?, Receipts::default());
    if seat.index == 0 {
        Letter::new(Peer(0), 0, HUGE).post(&context, Peer(1), &receipts)?;
        context.close()?;
        assert_eq!(receipts.outcomes(), [Ok(())]);
        return Ok(());
    }
    let (offer, received) = (await_offer(&context, HUGE)?, receipts.clone());
    // Meanwhile the closer is told that its offer is unanswered.
    assert_eq!(
        context.wait_for(Duration::from_millis(300), || false).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    Letter::new(Peer(0), 0, HUGE).accept(&context, offer, move |result| received.record(0, result));
    sleep(LONG);
    receipts.expect_success(&context, 1)?;
    Ok(context.close()?)
}

/// Each rank's first close waits for the context that the other closes second.
pub fn two_jobs_that_are_closed_in_opposite_orders_end(seat: &Seat<'_>) -> Outcome {
    let mut contexts = [seat.join()?, seat.join()?];
    seat.meet("idle")?;
    contexts.rotate_left(seat.index as usize);
    fill(&contexts[0], seat.partner())?;
    seat.meet("filled")?;
    let [first, second] = contexts.map(Context::close);
    // The first to give up goes on to its second context, which lets the other's close end well.
    if let Err(error) = first {
        check_loss(&error, ErrorKind::TimedOut);
    }
    Ok(second?)
}

pub fn a_deadline_counts_from_the_last_sign_of_progress(seat: &Seat<'_>) -> Outcome {
    const DEADLINE: Duration = Duration::from_secs(4);
    let context: Context = seat.options()?.set("CLOSE_TIMEOUT", "4 s")?.set("BACKLOG", "64 MiB")?.join()?;
    const LETTERS: usize = 24 << 10;
    if seat.index == 0 {
        (0..LETTERS).try_for_each(|number| Letter::new(Peer(0), number, KIB).send(&context, Peer(1)))?;
        seat.publish("sent", [])?;
        return Ok(context.close()?);
    }
    seat.fetch("sent")?;
    let inbox = Inbox::open(&context, |number| {
        // The sender still holds some for well over one deadline.
        if number % 256 == 0 && number < LETTERS / 2 {
            sleep(DEADLINE / 32);
        }
        KIB
    })?;
    assert_eq!((await_end(&context)?.kind(), inbox.count()), (ErrorKind::PeerClosed, LETTERS));
    Ok(context.close()?)
}

pub fn at_a_deadline_both_sides_hear_of_the_loss(seat: &Seat<'_>) -> Outcome {
    let options = seat.options()?.set("CLOSE_TIMEOUT", "200 ms")?.set("BACKLOG", "16 MiB")?;
    let context: Context = options.set("SILENCE", "10 s")?.join()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        seat.stop(1)?;
        let sent = fill(&context, Peer(1))?;
        check_loss(&context.close().unwrap_err(), ErrorKind::TimedOut);
        seat.resume(1)?;
        return seat.publish_count("sent", sent);
    }
    let (sent, inbox) = (seat.fetch_count("sent")?, Inbox::open(&context, |_| KIB)?);
    check_loss(&await_end(&context)?, ErrorKind::PeerDied);
    assert!(inbox.count() < sent);
    Ok(context.close()?)
}

pub fn an_unanswered_offer_is_a_loss_for_both_sides(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    if seat.index == 0 {
        Letter::new(Peer(0), 0, LARGE).post(&context, Peer(1), &Receipts::default())?;
        serve_until(seat, &context, "seen")?;
        check_loss(&context.close().unwrap_err(), ErrorKind::TimedOut);
        return Ok(());
    }
    let offer = await_offer(&context, LARGE)?;
    seat.publish("seen", [])?;
    check_loss(&await_end(&context)?, ErrorKind::PeerDied);
    check_loss(&context.accept_and_wait(offer, &mut vec![0; LARGE.1]).unwrap_err(), ErrorKind::PeerDied);
    Ok(context.close()?)
}

/// Rank 1 cannot end its close before rank 2 reads, which is stopped until the gets of rank 0 have ended.
pub fn a_get_from_a_closing_rank_ends_before_the_close_does(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let (events, region) =
        (Events::listen(&context)?, context.register(vec![7; 8], RegionFlags::ALL_RIGHTS)?);
    seat.meet("idle")?;
    match seat.index {
        0 => {
            let (key, mut word) = (Key::from_bytes(&seat.fetch("key")?)?, [0; 8]);
            for _ in 0..100 {
                match context.get_and_wait(&mut word, key.at(Peer(1), 0)) {
                    Ok(()) => assert_eq!(word, [7; 8]),
                    Err(error) => assert_eq!(error.kind(), ErrorKind::PeerClosed),
                }
            }
            seat.publish("ended", [])?;
            seat.resume(2)?;
        }
        1 => {
            seat.stop(2)?;
            seat.publish_count("sent", fill(&context, Peer(2))?)?;
            seat.publish("key", region.key().as_bytes())?;
        }
        _ => {
            seat.fetch("ended")?;
            let inbox = Inbox::open(&context, |_| KIB)?;
            assert_eq!(events.await_failure(&context, Peer(1))?, ErrorKind::PeerClosed);
            assert_eq!(inbox.count(), seat.fetch_count("sent")?);
        }
    }
    Ok(context.close()?)
}

pub fn a_drop_prints_the_loss(seat: &Seat<'_>) -> Outcome {
    let options = || seat.options()?.set("CLOSE_TIMEOUT", "10 ms")?.set("LOG", "off");
    let (sender, idler): (Context, Context) =
        (options()?.open()?, options()?.set("HELPER_THREAD", "off")?.open()?);
    fill(&sender, sender.connect(idler.address())?)?;
    drop(sender);
    let printed = fs::read_to_string("/proc/self/fd/2")?;
    assert!(printed.contains("corewire: ") && printed.contains("messages were lost"), "{printed:?}");
    Ok(())
}
