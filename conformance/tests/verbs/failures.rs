//! Peers that die, stop or misbehave, and the others beside them.

use std::time::Duration;

use corewire::{Context, ErrorKind, Flags, Peer, RegionFlags, Status};
use corewire_conformance::{
    Events, Job, Outcome, Seat, Subject, jobs,
    letters::{Inbox, Letter, Receipts, Shape, TAG},
    one_sided::{Arena, Regions, check_bytes},
};
use rustix::process::Signal;

use crate::failures;

const VICTIM: Peer = Peer(1);
const SHAPE: Shape = (0, 20_000);

pub fn all(subject: &Subject) -> Vec<Job> {
    let subject = subject.clone().set("SILENCE", "4 s");
    let mut all = Vec::from(jobs![subject, 2;
        failures::an_idle_peer_s_death_is_found_though_its_child_lives,
        failures::a_stopped_peer_with_no_buffer_free_outlasts_the_silence,
        failures::a_peer_that_never_answers_a_call_fails_its_sends,
    ]);
    let unhelped = subject.clone().set("HELPER_THREAD", "off");
    all.extend(jobs![unhelped, 2; failures::finite_rnr_retries_give_up_on_a_peer_that_takes_nothing]);
    // With no monitor, a key ends with its region. With no helper either, a process is one thread, which has let go of
    // all as it dies.
    all.extend(jobs![unhelped.clone().set("MEMORY_MONITOR", "none"), 3;
        failures::a_death_fails_each_posted_put_once_and_no_other_peer_s,
        failures::a_stale_key_ends_that_connection_and_no_other,
    ]);
    all
}

fn an_idle_peer_s_death_is_found_though_its_child_lives(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let events = Events::listen(&context)?;
    context.barrier()?;
    context.flush_sent()?;
    seat.meet("idle")?;
    if context.rank() == VICTIM {
        // SAFETY: the child only sleeps, until the job ends it.
        while unsafe { libc::fork() } == 0 {
            std::thread::sleep(Duration::MAX);
        }
        return seat.kill(VICTIM.0);
    }
    assert_eq!(events.await_failure(&context, VICTIM)?, ErrorKind::PeerDied);
    Ok(context.close()?)
}

/// Sends until the peer's buffers and the backlog are full, and says how many letters that was.
fn flood(context: &Context) -> Outcome<usize> {
    let mut sent = 0;
    while Letter::new(Peer(0), sent, SHAPE).try_send(context, VICTIM, Flags::empty())? != Status::Retry {
        sent += 1;
    }
    Ok(sent)
}

fn with_few_buffers(seat: &Seat<'_>, rnr_retries: &str) -> Outcome<Context> {
    Ok(seat.options()?.set("VERBS_RECEIVES", "16")?.set("VERBS_RNR_RETRIES", rnr_retries)?.join()?)
}

fn a_stopped_peer_with_no_buffer_free_outlasts_the_silence(seat: &Seat<'_>) -> Outcome {
    let context = with_few_buffers(seat, "7")?;
    let (inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
    let regions = Regions::share(&context, context.register(vec![9; 100], RegionFlags::ALL_RIGHTS)?)?;
    context.sync()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        seat.signal(VICTIM.0, Signal::STOP)?;
        seat.await_state(VICTIM.0, 'T')?;
        let sent = flood(&context)?;
        assert!(context.wait_for(Duration::from_secs(5), || !events.failures().is_empty()).is_err());
        let mut read = [0; 100];
        context.get_and_wait(&mut read, regions.at(0))?;
        assert_eq!(read, [9; 100], "a get does not wait behind the messages");
        seat.publish("sent", sent.to_string())?;
        seat.signal(VICTIM.0, Signal::CONT)?;
    } else {
        inbox.wait(&context, String::from_utf8(seat.fetch("sent")?)?.parse()?)?;
    }
    seat.finish(context)
}

fn finite_rnr_retries_give_up_on_a_peer_that_takes_nothing(seat: &Seat<'_>) -> Outcome {
    let context = with_few_buffers(seat, "3")?;
    let events = Events::listen(&context)?;
    context.flush_sent()?;
    seat.meet("idle")?;
    if seat.index == 0 {
        flood(&context)?;
        assert_eq!(events.await_failure(&context, VICTIM)?, ErrorKind::TimedOut);
        assert!(context.check_peer(VICTIM).unwrap_err().to_string().contains("COREWIRE_VERBS_RNR_RETRIES"));
    }
    seat.meet("failed")
}

fn a_peer_that_never_answers_a_call_fails_its_sends(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("SILENCE", "1 s")?.open()?;
    if seat.index == VICTIM.0 {
        seat.publish("address", context.address())?;
        return seat.kill(VICTIM.0);
    }
    let peer = context.connect(&seat.fetch("address")?)?;
    seat.await_state(VICTIM.0, 'Z')?;
    let refusal = context.send_and_wait(peer, TAG, &[], &[1; 100_000]).unwrap_err();
    assert!(
        refusal.kind() == ErrorKind::PeerDied && refusal.to_string().contains("COREWIRE_SILENCE"),
        "{refusal}"
    );
    Ok(context.close()?)
}

/// Rank 0 puts to both others in turn. Those to the victim must each fail once, and the rest succeed.
fn put_to_both(arena: &Arena<'_>, regions: &Regions) -> Outcome {
    const PUTS: usize = 200;
    let (source, receipts) = (arena.holding(&[5; 1000])?, Receipts::default());
    for number in 0..PUTS {
        let (receipt, target) = (receipts.clone(), regions.on(Peer(1 + number as u32 % 2), 0));
        let done = move |_: &Context, result| receipt.record(number, result);
        assert_eq!(arena.put_then(source.slice(..), target, Flags::REMOTE, done)?, Status::Queued);
    }
    assert_eq!(receipts.wait(arena, PUTS)?, [Err(ErrorKind::PeerDied), Ok(())].repeat(PUTS / 2));
    Ok(())
}

fn a_death_fails_each_posted_put_once_and_no_other_peer_s(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let (regions, events) = (arena.share(&[0; 1000])?, Events::listen(&arena)?);
    arena.sync()?;
    seat.meet("idle")?;
    match seat.index {
        0 => {
            seat.kill(VICTIM.0)?;
            seat.await_state(VICTIM.0, 'Z')?;
            put_to_both(&arena, &regions)?;
            seat.publish("ended", [])?;
        }
        1 => _ = seat.fetch("never")?,
        _ => {
            assert_eq!(events.await_failure(&arena, VICTIM)?, ErrorKind::PeerDied);
            arena.serve_until("ended")?;
            check_bytes(&regions.own, 0, &[5; 1000]);
        }
    }
    Ok(arena.context.close()?)
}

fn a_stale_key_ends_that_connection_and_no_other(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let (regions, events) = (arena.share(&[0; 1000])?, Events::listen(&arena)?);
    arena.sync()?;
    if arena.rank() == VICTIM {
        arena.deregister_and_wait(&regions.own)?;
    }
    seat.meet("stale")?;
    match seat.index {
        0 => {
            put_to_both(&arena, &regions)?;
            // Soft-RoCE tells the target too, which may hang up before its refusal has left.
            let reasons =
                arena.check_peer(VICTIM).unwrap_err().to_string() + str::from_utf8(&seat.fetch("reason")?)?;
            assert!(reasons.contains("stale key"), "{reasons}");
        }
        1 => {
            events.await_failure(&arena, Peer(0))?;
            seat.publish("reason", arena.check_peer(Peer(0)).unwrap_err().to_string())?;
        }
        _ => {}
    }
    seat.meet("ended")?;
    check_bytes(&regions.own, 0, &[[0, 0, 5][seat.index as usize]; 1000]);
    Ok(arena.context.close()?)
}
