//! The handshake between a client and a server, with frames that are damaged and cut into reads anywhere, and names.

#![no_main]

use std::io::{self, ErrorKind, Read};

use corewire::{
    btl::Identity,
    fuzzing::{
        Name,
        frame::{self, Decoder},
        handshake::{Initiator, Key, Session},
    },
};
use corewire_fuzz::Input;

const SERVER: Identity = Identity([7; 16]);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    match input.below(3) {
        0 => name(&String::from_utf8_lossy(input.0)),
        1 => _ = receive(&mut Input(input.bytes()), input.0),
        _ => _ = shake_hands(&mut input),
    }
});

fn name(text: &str) {
    if let Ok(name) = text.parse::<Name>() {
        assert_eq!(name.to_string().parse::<Name>().ok(), Some(name));
    }
}

/// The first message in `wire`.
fn receive(input: &mut Input<'_>, mut wire: &[u8]) -> Option<Vec<u8>> {
    let mut decoder = Decoder::default();
    loop {
        let read = |room: &mut [u8]| match usize::from(input.byte()) {
            1 => Err(io::Error::from(ErrorKind::WouldBlock)),
            0 => wire.read(room),
            most => wire.by_ref().take(most as u64).read(room),
        };
        if let Some(message) = decoder.next(frame::LONGEST, read).ok()? {
            assert!(message.len() <= frame::LONGEST);
            return Some(message);
        }
    }
}

/// Sends a `message` to whoever is to `take` it, which must succeed if, and only if, it is the same that comes.
fn pass<T>(input: &mut Input<'_>, message: &[u8], take: impl FnOnce(&[u8]) -> io::Result<T>) -> Option<T> {
    let mut wire = frame::encode(Ok(message));
    input.damage(&mut wire);
    let arrived = receive(input, &wire)?;
    let taken = take(&arrived).ok();
    assert_eq!(taken.is_some(), arrived == message);
    taken
}

fn shake_hands(input: &mut Input<'_>) -> Option<()> {
    let key = Key::of(&String::from_utf8_lossy(input.bytes()));
    assert!(Session::answer(&key, input.bytes(), SERVER).is_err());
    let (client, greeting) = Initiator::greet(&key).unwrap();
    let (mut server, answer) = pass(input, &greeting, |greeting| Session::answer(&key, greeting, SERVER))?;
    let (mut client, identity) = pass(input, &answer, |answer| client.finish(answer))?;
    assert_eq!(identity, SERVER);
    for _ in 0..input.below(4) {
        let payload = input.bytes();
        assert_eq!(pass(input, &client.seal(payload).unwrap(), |message| server.open(message))?, payload);
        (client, server) = (server, client);
    }
    Some(())
}
