//! Callers that are no peers, and a peer that stops making sense.

use std::{
    io::{ErrorKind::WouldBlock, Read, Write},
    net::{SocketAddr, TcpStream},
};

use corewire::{Context, ErrorKind, Peer};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, noise},
};
use corewire_wire::Control;

use crate::{
    connecting::{OTHER, SHAPE, introduce, open, run_until},
    descriptors,
};

fn call(listener: SocketAddr, words: &[u8]) -> Outcome<TcpStream> {
    let mut stream = TcpStream::connect(listener)?;
    stream.write_all(words)?;
    stream.set_nonblocking(true)?;
    Ok(stream)
}

fn is_dropped(mut stream: &TcpStream) -> bool {
    stream.read(&mut [0; 256]).map_or_else(|error| error.kind() != WouldBlock, |count| count == 0)
}

pub fn that_send_garbage_or_lack_the_secret_are_dropped(seat: &Seat<'_>) -> Outcome {
    let context = open(seat)?;
    let (listener, events, before) =
        (descriptors::listener()?, Events::listen(&context)?, descriptors::count()?);
    // The version, a probe, its nonce, and a wrong proof.
    let unproven = [&[2, Control::Probe as u8][..], &noise(1, 32)].concat();
    let speeches = [unproven, noise(2, 40), noise(3, 20_000), vec![0xff; 1000], vec![0; 1000]];
    for words in &speeches {
        let stranger = call(listener, words)?;
        run_until(&[&context], || is_dropped(&stranger))?;
    }
    assert_eq!(seat.counter(&context, "turned_away")?, speeches.len() as u64);
    assert_eq!((events.connected(), descriptors::count()?), (vec![], before));
    introduce(&open(seat)?, &context)
}

pub fn that_send_nothing_hold_few_descriptors_and_not_for_long(seat: &Seat<'_>) -> Outcome {
    const STRANGERS: usize = 200;
    let context: Context = seat.options()?.set("SILENCE", "1 s")?.open()?;
    let (listener, peer) = (descriptors::listener()?, open(seat)?);
    let (before, mut most, mut strangers) = (descriptors::count()?, 0, Vec::new());
    for number in 0..STRANGERS {
        // The kernel holds back the wholly silent for a while, and those that begin a message come in at once.
        strangers.push(call(listener, &[2; 3][..number % 4])?);
        context.progress()?;
        most = most.max(descriptors::count()? - before - strangers.len());
    }
    assert!((1..=16).contains(&most), "strangers have held {most} descriptors");
    introduce(&peer, &context)?;
    while !strangers.iter().all(is_dropped) {
        context.wait(Some(std::time::Duration::from_millis(50)))?;
    }
    assert_eq!(descriptors::count()?, before + STRANGERS + 2);
    Ok(())
}

pub fn garbage_from_a_peer_fails_only_that_peer(seat: &Seat<'_>) -> Outcome {
    const SOUND: Peer = Peer(2);
    let context = open(seat)?;
    let (listener, broken, sound) = (descriptors::listener()?, open(seat)?, open(seat)?);
    introduce(&broken, &context)?;
    let socket = descriptors::callers_of(listener)?[0];
    introduce(&sound, &context)?;
    let (events, inbox, _) =
        (Events::listen(&context)?, Inbox::open(&context, |_| SHAPE)?, Events::listen(&broken)?);
    // It reads as a message of nearly 4 GiB.
    rustix::io::write(socket, &[0xf0, 0xff, 0xff, 0xff, 0, 0, 0, 0])?;
    assert_eq!(events.await_failure(&context, OTHER)?, ErrorKind::Protocol);
    Letter::new(SOUND, 0, SHAPE).send(&sound, OTHER)?;
    inbox.wait(&context, 1)?;
    assert_eq!(events.failures().len(), 1);
    Ok(())
}
