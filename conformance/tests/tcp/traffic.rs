//! How bytes share a connection, and how connections share a pass.

use std::{cell::Cell, rc::Rc, sync::atomic::Ordering::Acquire, time::Duration};

use corewire::{AtomicOp, Context, Flags, Peer, RegionFlags, Status, Tag};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape},
};

use crate::connecting::{OTHER, SHAPE, introduce, open, run_until};

/// More round trips than put a link in focus.
const STREAK: usize = 100;

pub fn a_burst_is_one_write_unless_packing_is_off(seat: &Seat<'_>) -> Outcome {
    const BURST: usize = 100;
    for (packing, writes) in [("on", 1), ("off", BURST as u64)] {
        let (sender, receiver): (Context, _) =
            (seat.options()?.set("PACKING", packing)?.open()?, open(seat)?);
        introduce(&sender, &receiver)?;
        let (inbox, before) = (Inbox::open(&receiver, |_| SHAPE)?, seat.counter(&sender, "writes")?);
        for number in 0..BURST {
            let flags = if number + 1 < BURST { Flags::MORE } else { Flags::empty() };
            assert_eq!(Letter::new(OTHER, number, SHAPE).try_send(&sender, OTHER, flags)?, Status::Done);
        }
        inbox.wait(&receiver, BURST)?;
        assert_eq!(seat.counter(&sender, "writes")? - before, writes);
    }
    Ok(())
}

/// There are more than have credit, so some wait in the library, and are packed as they leave it.
pub fn puts_and_atomics_that_say_more_share_their_writes_and_so_do_the_answers(seat: &Seat<'_>) -> Outcome {
    const EACH: u64 = 3000;
    let (origin, owner) = (open(seat)?, open(seat)?);
    introduce(&origin, &owner)?;
    let (region, local) =
        (owner.allocate(16, RegionFlags::ALL_RIGHTS)?, origin.allocate(8, RegionFlags::empty())?);
    for _ in 0..EACH {
        let put = origin
            .put_then(local.slice(..), region.key().at(OTHER, 8), Flags::MORE, |_, result| result.unwrap())?;
        let add = origin.atomic_with(region.key().at(OTHER, 0), AtomicOp::Add, 1u64, Flags::MORE)?;
        assert!(put != Status::Retry && add != Status::Retry);
    }
    run_until(&[&origin, &owner], || region.word(0).load(Acquire) == EACH)?;
    assert!(seat.counter(&origin, "writes")? + seat.counter(&owner, "writes")? < EACH / 10);
    Ok(())
}

pub fn a_message_passes_a_large_transfer_which_is_not_copied(seat: &Seat<'_>) -> Outcome {
    const HUGE: Shape = (0, (64 << 20) + 3);
    const URGENT: Tag = Tag(0);
    let (sender, receiver, sent) = (open(seat)?, open(seat)?, Receipts::default());
    introduce(&sender, &receiver)?;
    let (inbox, has_come) = (Inbox::open(&receiver, |_| HUGE)?, Rc::new(Cell::new(false)));
    let note = has_come.clone();
    receiver.on(URGENT, move |_, _| note.set(true))?;
    Letter::new(OTHER, 0, HUGE).post(&sender, OTHER, &sent)?;
    let (both, lent) = ([&sender, &receiver], || seat.counter(&sender, "lent_bytes").unwrap_or(0));
    run_until(&both, || lent() > 0)?;
    assert_ne!(sender.send(OTHER, URGENT, &[], &[])?, Status::Retry);
    run_until(&both, || has_come.get())?;
    assert!(lent() < HUGE.1 as u64, "the message has waited for all of the transfer");
    run_until(&both, || inbox.count() == 1 && sent.outcomes() == [Ok(())])?;
    assert_eq!(lent(), HUGE.1 as u64);
    Ok(())
}

pub fn a_lone_busy_peer_does_not_hide_another(seat: &Seat<'_>) -> Outcome {
    const NOISE: Tag = Tag(0);
    let (context, busy, newcomer) = (open(seat)?, open(seat)?, open(seat)?);
    introduce(&busy, &context)?;
    let (inbox, heard) = (Inbox::open(&context, |_| SHAPE)?, Rc::new(Cell::new(0)));
    let count = heard.clone();
    context.on(NOISE, move |_, _| count.update(|count| count + 1))?;
    let mut sent = 0;
    let mut chatter = || -> Outcome {
        busy.send_and_wait(OTHER, NOISE, &[], &[])?;
        sent += 1;
        run_until(&[&context], || heard.get() == sent)
    };
    let peer = newcomer.connect(context.address())?;
    for number in 0..3 {
        (0..STREAK).try_for_each(|_| chatter())?;
        Letter::new(Peer(2), number, SHAPE).send(&newcomer, peer)?;
        while inbox.count() == number {
            chatter()?;
            newcomer.progress()?;
        }
    }
    Ok(())
}

/// The connection is in focus as the rank goes to sleep, and the timer has stopped by the second wait.
pub fn an_idle_rank_sleeps_and_a_message_wakes_it(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("SILENCE", "1 s")?.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    for number in 0..STREAK {
        Letter::new(context.rank(), number, SHAPE).send(&context, seat.partner())?;
        inbox.wait(&context, number + 1)?;
    }
    if seat.index == 0 {
        let idle = |millis| context.wait_for(Duration::from_millis(millis), || false).is_err();
        assert!(idle(300));
        let before = seat.status("voluntary_ctxt_switches")?;
        assert!(idle(500));
        let sleeps = seat.status("voluntary_ctxt_switches")? - before;
        assert!((1..10).contains(&sleeps), "an idle half second took {sleeps} sleeps");
        seat.publish("waiting", [])?;
        inbox.wait(&context, STREAK + 1)?;
    } else {
        seat.fetch("waiting")?;
        seat.await_state(0, 'S')?;
        Letter::new(context.rank(), STREAK, SHAPE).send(&context, seat.partner())?;
    }
    seat.finish(context)
}
