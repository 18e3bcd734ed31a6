//! Contexts in one process, so that a case decides exactly who makes progress when.

use std::time::Duration;

use corewire::{Context, ErrorKind, Peer, Result};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Receipts, Shape, scatter},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::descriptors;

/// What a context calls the first other that it comes to know.
pub const OTHER: Peer = Peer(1);
pub const SHAPE: Shape = (8, 100);

pub fn open(seat: &Seat<'_>) -> Result<Context> {
    seat.options()?.open()
}

/// Makes progress on each of `contexts` in turn, until `done`.
pub fn run_until(contexts: &[&Context], mut done: impl FnMut() -> bool) -> Outcome {
    while !done() {
        contexts.iter().try_for_each(|context| context.progress().map(drop))?;
    }
    Ok(())
}

/// Has `caller` reach `listener` with one letter.
pub fn introduce(caller: &Context, listener: &Context) -> Outcome {
    let (inbox, peer) = (Inbox::open(listener, |_| SHAPE)?, caller.connect(listener.address())?);
    let letter = Letter::new(listener.connect(caller.address())?, 0, SHAPE);
    letter.send(caller, peer)?;
    run_until(&[caller, listener], || inbox.count() == 1)
}

/// Sends a letter that cannot arrive, and returns why. The `others` make progress meanwhile.
pub fn failure_to_send(context: &Context, peer: Peer, others: &[&Context]) -> Outcome<corewire::Error> {
    let events = Events::listen(context)?;
    let _ = Letter::new(OTHER, 0, SHAPE).send(context, peer);
    run_until(&[&[context], others].concat(), || !events.failures().is_empty())?;
    Ok(Letter::new(OTHER, 0, SHAPE).send(context, peer).expect_err("the peer has failed"))
}

pub fn no_socket_is_made_before_the_first_send(seat: &Seat<'_>) -> Outcome {
    let (first, second) = (open(seat)?, open(seat)?);
    let before = descriptors::count()?;
    first.connect(second.address())?;
    first.wait(Some(Duration::from_millis(20)))?;
    assert_eq!(descriptors::count()?, before);
    introduce(&first, &second)?;
    assert_eq!(descriptors::count()?, before + 2);
    Ok(())
}

pub fn crossed_calls_leave_one_connection_and_keep_the_order_in_any_interleaving(seat: &Seat<'_>) -> Outcome {
    const LETTERS: usize = 12;
    for round in 0..200 {
        let contexts = [open(seat)?, open(seat)?];
        let [first, second] = &contexts;
        let (before, receipts) = (descriptors::count()?, [Receipts::default(), Receipts::default()]);
        let inboxes = [Inbox::open(first, |_| SHAPE)?, Inbox::open(second, |_| SHAPE)?];
        assert_eq!([first.connect(second.address())?, second.connect(first.address())?], [OTHER; 2]);
        let (mut sent, mut step) = ([0; 2], round << 32);
        while inboxes.iter().any(|inbox| inbox.count() < LETTERS) {
            let (side, sends) = (scatter(step) as usize % 2, scatter(!step).is_multiple_of(3));
            if sends && sent[side] < LETTERS {
                Letter::new(OTHER, sent[side], SHAPE).post(&contexts[side], OTHER, &receipts[side])?;
                sent[side] += 1;
            } else {
                contexts[side].progress()?;
            }
            step += 1;
        }
        run_until(&[first, second], || descriptors::count().is_ok_and(|count| count == before + 2))?;
        for (context, receipts) in contexts.iter().zip(&receipts) {
            receipts.expect_success(context, LETTERS)?;
        }
        // Otherwise each close would wait for a delayed acknowledgement.
        quicken_acknowledgements()?;
    }
    Ok(())
}

fn quicken_acknowledgements() -> Outcome {
    descriptors::sockets()?
        .into_iter()
        .for_each(|(socket, _)| _ = rustix::net::sockopt::set_tcp_quickack(socket, true));
    Ok(())
}

pub fn rounds_of_open_connect_and_close_leave_nothing_behind(seat: &Seat<'_>) -> Outcome {
    let rounds = |count| -> Outcome<_> {
        for _ in 0..count {
            let (first, second) = (open(seat)?, open(seat)?);
            introduce(&first, &second)?;
            quicken_acknowledgements()?;
            first.close().and(second.close())?;
        }
        Ok((descriptors::count()?, seat.status("RssAnon")?))
    };
    let (before, after) = (rounds(50)?, rounds(500)?);
    assert_eq!(after.0, before.0);
    assert!(after.1 < before.1 + 500, "memory has grown from {} to {} KiB", before.1, after.1);
    Ok(())
}

pub fn a_peer_that_has_gone_before_the_first_send_is_an_error(seat: &Seat<'_>) -> Outcome {
    let gone = open(seat)?;
    let (listener, context) = (descriptors::listener()?, open(seat)?);
    let peer = context.connect(gone.address())?;
    gone.close()?;
    let error = failure_to_send(&context, peer, &[])?;
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains(&format!("{listener}: Connection refused")), "{error}");
    Ok(())
}

pub fn contexts_with_different_buffers_refuse_each_other(seat: &Seat<'_>) -> Outcome {
    let usual = open(seat)?;
    for (parameter, value) in [("EAGER_MAX", "-1"), ("EAGER_BUFFER", "8k")] {
        let odd: Context = seat.options()?.set(parameter, value)?.open()?;
        for error in [usual.connect(odd.address()).unwrap_err(), odd.connect(usual.address()).unwrap_err()] {
            assert!(
                error.kind() == ErrorKind::Unreachable && error.to_string().contains(parameter),
                "{error}"
            );
        }
    }
    introduce(&seat.options()?.set("EAGER_MAX", "0")?.open()?, &usual)
}

pub fn a_lack_of_descriptors_at_either_end_is_an_error(seat: &Seat<'_>) -> Outcome {
    for (left, cause) in [(0, "(raise ulimit -n)"), (1, "raise ulimit -n there")] {
        let (caller, listener, usual) = (open(seat)?, open(seat)?, getrlimit(Resource::Nofile));
        let peer = caller.connect(listener.address())?;
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), ..usual })?;
        let mut hoard: Vec<_> = std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
        hoard.truncate(hoard.len() - left);
        let error = failure_to_send(&caller, peer, &[&listener])?;
        assert!(error.to_string().contains(cause), "{error}");
        drop(hoard);
        introduce(&open(seat)?, &listener)?;
    }
    Ok(())
}
