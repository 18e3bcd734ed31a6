//! When connections are made, with whom, and what they cost.

use std::{cell::Cell, fs, rc::Rc, time::Duration};

use corewire::{
    Context, Peer,
    btl::{Btl, Directory, Event, Identity, Outgoing, Sent, Setup, params::Config},
};
use corewire_conformance::{
    Job, Outcome, Seat, Subject, jobs,
    letters::{Inbox, Letter, Shape, TAG},
};
use corewire_verbs::Verbs;

use crate::connections;

const SHAPE: Shape = (8, 2000);

pub fn all(subject: &Subject) -> Vec<Job> {
    let mut all = Vec::from(jobs![subject, 1;
        connections::each_is_made_at_first_use_and_adds_no_receive_memory,
        connections::a_context_reaches_itself,
        connections::a_call_without_the_secret_is_ignored,
        connections::opening_and_closing_leaves_nothing_behind,
    ]);
    all.extend(jobs![subject, 2;
        connections::ranks_may_disagree_on_their_buffers,
        connections::an_idle_rank_sleeps,
    ]);
    all
}

/// Sends a letter between two contexts of this process. The receiver stays open for more.
fn deliver(from: &Context, to: &Context) -> Outcome {
    let inbox = Rc::new(Cell::new(false));
    let arrived = inbox.clone();
    to.on(TAG, move |_, message| arrived.set(message.data() == Some(b"hello")))?;
    let _ = from.send(from.connect(to.address())?, TAG, &[], b"hello")?;
    while !inbox.get() {
        from.progress()?;
        to.progress()?;
    }
    Ok(())
}

fn small_context(seat: &Seat<'_>) -> Outcome<Context> {
    Ok(seat.options()?.set("VERBS_RECEIVES", "16")?.set("EAGER_BUFFER", "4k")?.open()?)
}

fn each_is_made_at_first_use_and_adds_no_receive_memory(seat: &Seat<'_>) -> Outcome {
    let hub = small_context(seat)?;
    let others = (0..6).map(|_| small_context(seat)).collect::<Outcome<Vec<_>>>()?;
    let (memory, pinned) = (seat.counter(&hub, "eager_bytes")?, seat.status("VmPin")?);
    others.iter().try_for_each(|other| hub.connect(other.address()).map(drop))?;
    for _ in 0..20 {
        others.iter().chain([&hub]).try_for_each(|context| context.progress().map(drop))?;
    }
    assert_eq!((seat.counter(&hub, "connections")?, seat.status("VmPin")?), (0, pinned));

    others.iter().try_for_each(|other| deliver(&hub, other))?;
    assert_eq!((seat.counter(&hub, "connections")?, seat.counter(&hub, "eager_bytes")?), (6, memory));
    assert_eq!(seat.status("VmPin")? - pinned, 2 * 6 * 4, "each end pins one page");
    Ok(hub.close()?)
}

fn a_context_reaches_itself(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("TRANSPORTS", "verbs")?.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    (0..300).try_for_each(|number| Letter::new(Peer(0), number, SHAPE).send(&context, Peer(0)))?;
    inbox.wait(&context, 300)?;
    assert_eq!(seat.counter(&context, "connections")?, 1);
    seat.finish(context)
}

fn a_call_without_the_secret_is_ignored(_: &Seat<'_>) -> Outcome {
    let params = [corewire_verbs::PARAMS, corewire_wire::params::ALL, corewire_rcache::PARAMS];
    let config = Config::new(params.concat())?;
    let open = |byte| Verbs::open(&Setup::new(Identity([byte; 16]), &Directory::default(), &config));
    let (mut called, mut stranger, mut friend) = (open(0)?, open(1)?, open(2)?);
    let call = |caller: &mut Verbs, address: &[u8]| -> Outcome {
        caller.connect(Peer(0), Identity([0; 16]), address)?;
        assert_eq!(caller.send(Peer(0), Outgoing::new(0, &[], &[]))?, Sent::Full);
        Ok(())
    };

    let mut guess = called.address();
    // The secret follows the version.
    guess[1] ^= 1;
    call(&mut stranger, &guess)?;
    while !called.counters().iter().any(|&(name, count)| name == "strangers" && count >= 3) {
        assert!(stranger.poll().is_none() && called.poll().is_none());
    }
    call(&mut friend, &called.address())?;
    let first = std::iter::repeat_with(|| called.poll()).flatten().next();
    assert!(matches!(first, Some(Event::Connected(Peer(0)))), "the stranger was given a number: {first:?}");
    Ok(())
}

fn opening_and_closing_leaves_nothing_behind(seat: &Seat<'_>) -> Outcome {
    let round = || -> Outcome {
        let (one, other) = (small_context(seat)?, small_context(seat)?);
        deliver(&one, &other)?;
        one.close()?;
        Ok(other.close()?)
    };
    let held = || -> Outcome<_> {
        let mappings = fs::read_to_string("/proc/self/maps")?.lines().count();
        Ok((fs::read_dir("/proc/self/fd")?.count(), mappings, seat.status("VmPin")?))
    };
    round()?;
    let before = held()?;
    (0..8).try_for_each(|_| round())?;
    assert_eq!(held()?, before);
    Ok(())
}

fn ranks_may_disagree_on_their_buffers(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("EAGER_MAX", ["-1", "33k"][seat.index as usize])?.join()?;
    let plan = |number| (8, [0, 400, 600, 30_000][number % 4]);
    let inbox = Inbox::open(&context, plan)?;
    (0..40).try_for_each(|number| {
        Letter::new(context.rank(), number, plan(number)).send(&context, seat.partner())
    })?;
    inbox.wait(&context, 40)?;
    for counter in ["eager_buffers", "eager_bytes"] {
        assert_eq!(seat.counter(&context, counter)? == 0, seat.index == 0);
    }
    seat.finish(context)
}

fn an_idle_rank_sleeps(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    context.barrier()?;
    if seat.index == 0 {
        seat.fetch("waiting")?;
        seat.await_state(1, 'S')?;
        std::thread::sleep(Duration::from_secs(1));
        Letter::new(Peer(0), 0, SHAPE).send(&context, Peer(1))?;
    } else {
        let (before, started) = (seat.status("voluntary_ctxt_switches")?, std::time::Instant::now());
        seat.publish("waiting", [])?;
        inbox.wait(&context, 1)?;
        let (sleeps, millis) =
            (seat.status("voluntary_ctxt_switches")? - before, started.elapsed().as_millis());
        assert!((1..millis / 50).contains(&sleeps.into()), "it fell asleep {sleeps} times in {millis} ms");
    }
    seat.finish(context)
}
