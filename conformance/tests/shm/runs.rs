//! Runs of messages in a busy stream. Every context here is in one process,
//! so that a case says exactly what is waiting when a pass begins.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
};

use corewire::{Context, Flags, Peer, Result, Status, Tag};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, Shape, TAG, scatter},
};

/// What each of two contexts calls the other.
const OTHER: Peer = Peer(1);
const SHAPE: Shape = (8, 24);
const LETTERS: usize = 20_000;
/// A prime, so that a handler acts at every place in a run and in the ring.
const PERIOD: usize = 37;

/// Connects `writer` to `reader`, and keeps them busy until they watch each other's streams in large rings.
fn befriend(writer: &Context, reader: &Context) -> Result<()> {
    const GREETING: Tag = Tag(0);
    let pair = [(writer, writer.connect(reader.address())?), (reader, reader.connect(writer.address())?)];
    let unheard = Rc::new(Cell::new(0));
    for (context, _) in pair {
        let unheard = unheard.clone();
        context.on(GREETING, move |_, _| unheard.update(|count| count - 1))?;
    }
    for _ in 0..32 {
        for (context, peer) in pair.repeat(32) {
            assert_ne!(context.send(peer, GREETING, &[], &[0; 32])?, Status::Retry);
            unheard.update(|count| count + 1);
        }
        while unheard.get() > 0 {
            pair.iter().try_for_each(|(context, _)| context.progress().map(drop))?;
        }
    }
    Ok(())
}

/// What a handler does once it has checked its letter.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Deed {
    Nothing,
    ReplaceItself,
    Panic,
    Reply,
}

/// A stream's letters, what the handler does at each, and how far it has come.
struct Script {
    shape: fn(usize) -> Shape,
    deed: fn(usize) -> Deed,
    handled: Cell<usize>,
    replies: Cell<usize>,
    /// How many handlers have been replaced.
    generation: Cell<usize>,
}

fn follow(context: &Context, script: Rc<Script>) -> Result<()> {
    let generation = script.generation.get();
    context.on(TAG, move |context, message| {
        let number = script.handled.replace(script.handled.get() + 1);
        assert_eq!(generation, script.generation.get(), "letter {number} has gone to a replaced handler");
        Letter::new(OTHER, number, (script.shape)(number)).open(message);
        match (script.deed)(number) {
            Deed::Nothing => {}
            Deed::ReplaceItself => {
                script.generation.set(generation + 1);
                follow(context, script.clone()).expect("a handler may replace itself");
            }
            Deed::Panic => panic::resume_unwind(Box::new(Deed::Panic)),
            Deed::Reply => {
                let reply = Letter::new(OTHER, script.replies.replace(script.replies.get() + 1), (0, 8));
                assert_ne!(reply.try_send(context, OTHER, Flags::empty()).unwrap(), Status::Retry);
            }
        }
    })
}

fn play(seat: &Seat<'_>, shape: fn(usize) -> Shape, deed: fn(usize) -> Deed) -> Outcome {
    let (writer, reader): (Context, Context) = (seat.options()?.open()?, seat.options()?.open()?);
    befriend(&writer, &reader)?;
    let script = Rc::new(Script { shape, deed, handled: 0.into(), replies: 0.into(), generation: 0.into() });
    follow(&reader, script.clone())?;
    let replies = Inbox::open(&writer, |_| (0, 8))?;
    let (mut sent, mut panics) = (0, 0);
    while script.handled.get() < LETTERS || replies.count() < script.replies.get() {
        let burst_end = LETTERS.min(sent + scatter(sent as u64) as usize % 600 + 1);
        while sent < burst_end
            && Letter::new(OTHER, sent, shape(sent)).try_send(&writer, OTHER, Flags::NO_QUEUE)?
                == Status::Done
        {
            sent += 1;
        }
        match panic::catch_unwind(AssertUnwindSafe(|| reader.progress())) {
            Ok(events) => drop(events?),
            Err(cause) if cause.is::<Deed>() => panics += 1,
            Err(cause) => panic::resume_unwind(cause),
        }
        writer.progress()?;
    }
    reader.flush_received()?;
    let count = |wanted| (0..LETTERS).filter(|&number| deed(number) == wanted).count();
    assert_eq!(
        [script.handled.get(), script.generation.get(), panics, replies.count()],
        [LETTERS, count(Deed::ReplaceItself), count(Deed::Panic), count(Deed::Reply)]
    );
    // Both also count the few asks for credit.
    assert_eq!(reader.counter("shm.received")?, writer.counter("shm.sent")?);
    Ok(())
}

fn now_and_then(number: usize, deed: Deed) -> Deed {
    if number.is_multiple_of(PERIOD) { deed } else { Deed::Nothing }
}

pub fn a_handler_that_replaces_itself_gets_no_more(seat: &Seat<'_>) -> Outcome {
    play(seat, |_| SHAPE, |number| now_and_then(number, Deed::ReplaceItself))
}

pub fn a_handler_that_panics_loses_and_repeats_nothing(seat: &Seat<'_>) -> Outcome {
    play(seat, |_| SHAPE, |number| now_and_then(number, Deed::Panic))
}

pub fn a_handler_that_replies_keeps_both_streams_in_order(seat: &Seat<'_>) -> Outcome {
    play(seat, |_| SHAPE, |number| now_and_then(number, Deed::Reply))
}

/// Some runs fit the mailbox, some only the ring, and some need fragments.
pub fn order_holds_through_a_seeded_mix_of_sizes_and_deeds(seat: &Seat<'_>) -> Outcome {
    let shape = |number: usize| {
        let run = scatter((number / 50) as u64) ^ scatter((number / PERIOD) as u64);
        [(0, 0), (0, 8), (8, 16), (0, 25), SHAPE, (8, 200), (0, 5000)][run as usize % 7]
    };
    let deed = |number: usize| {
        let deeds = [Deed::ReplaceItself, Deed::Panic, Deed::Reply, Deed::Reply, Deed::Reply];
        *deeds.get(scatter(!number as u64) as usize % 64).unwrap_or(&Deed::Nothing)
    };
    play(seat, shape, deed)
}

/// Each message of the flood causes another. No two neighbours in the other stream are alike.
pub fn a_flood_leaves_another_stream_its_share_of_a_pass(seat: &Seat<'_>) -> Outcome {
    const FLOOD: Tag = Tag(1);
    const WAITING: usize = 100;
    let shape = |number| (0, 32 + number % 2);
    let open = || seat.options()?.open();
    let (reader, flooder, writer): (Context, Context, Context) = (open()?, open()?, open()?);
    [&flooder, &writer].into_iter().try_for_each(|context| befriend(context, &reader))?;
    let (inbox, name) = (Inbox::open(&reader, shape)?, reader.connect(writer.address())?);
    for number in 0..WAITING {
        let letter = Letter::new(name, number, shape(number));
        assert_eq!(letter.try_send(&writer, OTHER, Flags::NO_QUEUE)?, Status::Done);
    }
    let flood = move || assert_eq!(flooder.send(OTHER, FLOOD, &[], &[0; 32]).unwrap(), Status::Done);
    flood();
    reader.on(FLOOD, move |_, _| flood())?;
    while reader.progress()? == 0 {}
    assert_eq!(inbox.count(), WAITING);
    Ok(())
}

/// Each answer begins a turn, and so looks like the only message. The asker answers each in its turn.
pub fn a_flush_takes_in_a_queue_of_answers(seat: &Seat<'_>) -> Outcome {
    const QUESTIONS: usize = 3000;
    let open = || seat.options()?.set("SHM_RING_SIZE", "256 KiB")?.open();
    let (asker, answerer, answers): (Context, Context, _) = (open()?, open()?, Rc::new(Cell::new(0)));
    befriend(&asker, &answerer)?;
    let send =
        |context: &Context, tag| assert_eq!(context.send(OTHER, tag, &[], &[0; 32]).unwrap(), Status::Done);
    let count = answers.clone();
    answerer.on(TAG, move |context, _| send(context, TAG))?;
    asker.on(TAG, move |context, _| {
        count.update(|count| count + 1);
        send(context, Tag(1));
    })?;
    (0..QUESTIONS).for_each(|_| send(&asker, TAG));
    answerer.flush_received()?;
    asker.flush_received()?;
    assert_eq!(answers.get(), QUESTIONS);
    Ok(())
}

pub fn an_asker_that_polls_once_for_many_questions_keeps_up_with_the_answers(seat: &Seat<'_>) -> Outcome {
    let (asker, answerer): (Context, Context) = (seat.options()?.open()?, seat.options()?.open()?);
    befriend(&asker, &answerer)?;
    let (answers, send) =
        (Rc::new(Cell::new(0)), |context: &Context| context.send(OTHER, TAG, &[], &[0; 32]).map(drop));
    let count = answers.clone();
    answerer.on(TAG, move |context, _| send(context).unwrap())?;
    asker.on(TAG, move |_, _| count.update(|count| count + 1))?;
    for round in 1..=200 {
        (0..10).try_for_each(|_| send(&asker))?;
        answerer.flush_received()?;
        asker.progress()?;
        assert!(answers.get() + 20 >= 10 * round, "only {} answers in round {round}", answers.get());
    }
    Ok(())
}
