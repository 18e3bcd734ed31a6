//! The formats that are read whole: addresses, keys, parameters, a rank's file, and the packets of ofi and verbs.
//!
//! Checksums and proofs are made to fit, since no fuzzer would guess them. Nothing is connected to.

#![no_main]

use std::{ffi::OsStr, os::unix::ffi::OsStrExt, sync::LazyLock};

use corewire::{
    Key, Options, Peer,
    btl::{
        Directory, Identity,
        params::{Config, Kind, Param},
    },
    fuzzing::{Address, Card},
};
use corewire_datagram::fuzzing as datagram;
use corewire_fuzz::{Input, aligned, bytes_of};
use corewire_ofi::fuzzing as ofi;
use corewire_shm::fuzzing as shm;
use corewire_tcp::fuzzing as tcp;
use corewire_verbs::fuzzing as verbs;
use corewire_wire::{
    self as wire, Control, Secret,
    handshake::{self, Handshaker, Token},
    interfaces::Choice,
    record::Unpacker,
};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

const OWN: Identity = Identity([1; 16]);

const FORMATS: &[fn(Input<'_>)] = &[
    context_address,
    shm_address,
    tcp_address,
    datagram_address,
    ofi_address,
    verbs_address,
    key,
    parameters,
    rank_file,
    handshake::<ofi::Card, Token>,
    ofi_packets,
    handshake::<verbs::Card, verbs::PairNumbers>,
    records,
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    input.pick(FORMATS)(input);
});

/// The address of another context. Whatever is accepted has only one spelling.
fn context_address(Input(body): Input<'_>) {
    let sealed = [body, &crc32fast::hash(body).to_le_bytes()].concat();
    for bytes in [body, &sealed] {
        if let Ok(address) = Address::parse(bytes) {
            assert_eq!(address.encode(), bytes);
            assert_eq!(address.part("shm").is_some(), address.parts.iter().any(|(name, _)| name == b"shm"));
        }
    }
}

fn shm_address(Input(bytes): Input<'_>) {
    if let Ok(home) = shm::parse_address(bytes) {
        assert_eq!(shm::address(home), bytes);
    }
}

fn tcp_address(mut input: Input<'_>) {
    let bytes = input.bytes();
    if let Ok(address) = wire::Address::<tcp::Card>::parse(bytes) {
        assert_eq!(address.encode(), bytes);
    }
}

fn datagram_address(mut input: Input<'_>) {
    let bytes = input.bytes();
    if let Ok(address) = wire::Address::<datagram::Card>::parse(bytes) {
        assert_eq!(address.encode(), bytes);
        let place = datagram::Location::of(&address.card.place);
        let other = datagram::Location::new_zeroed();
        assert_eq!(place.reaches(&other).is_ok(), other.reaches(place).is_ok());
        let [first, second] = datagram::Channel::BOTH.map(|channel| place.name(channel).len());
        assert_eq!(first, second);
    }
}

fn ofi_address(mut input: Input<'_>) {
    if let Ok(address) = wire::Address::<ofi::Card>::parse(input.bytes()) {
        assert_eq!(wire::Address::<ofi::Card>::parse(&address.encode()).unwrap().card, address.card);
        address.card.check_match(&address.card).unwrap();
    }
}

fn verbs_address(mut input: Input<'_>) {
    if let [Ok(first), Ok(second)] = [input.bytes(), input.bytes()].map(wire::Address::<verbs::Card>::parse) {
        let (first, second) = (first.card.place, second.card.place);
        assert_eq!(first.check_route(&second).is_ok(), second.check_route(&first).is_ok());
    }
}

/// The `protocols` target goes on to use such keys.
fn key(mut input: Input<'_>) {
    let mut words: [u64; Key::SIZE / 8] = zerocopy::transmute!(input.array::<{ Key::SIZE }>());
    if input.flag() {
        corewire_fuzz::seal_key(&mut words);
    }
    let mut bytes = words.as_bytes().to_vec();
    input.damage(&mut bytes);
    if let Ok(key) = Key::from_bytes(&bytes) {
        assert_eq!(key.as_bytes(), bytes, "{key:?}");
    }
}

/// A variable in the environment. Whatever is accepted is in range.
fn parameters(mut input: Input<'_>) {
    static PARAMS: LazyLock<Vec<Param>> =
        LazyLock::new(|| Options::new().unwrap().params().map(|(param, _)| *param).collect());
    static DEFAULTS: LazyLock<Config> = LazyLock::new(|| Config::new(PARAMS.clone()).unwrap());
    let (mut config, param) = (DEFAULTS.clone(), input.pick(&PARAMS));
    let mut name = param.name.as_bytes().to_vec();
    input.damage(&mut name);
    if config.load([(OsStr::from_bytes(&name).into(), OsStr::from_bytes(input.bytes()).into())]).is_err() {
        return;
    }
    match param.kind {
        Kind::Count { min, max } | Kind::Size { min, max } => {
            assert!((min..=max).contains(&(config.number(&param) as u64)))
        }
        Kind::SignedSize { max } => assert!((-1..=max as isize).contains(&config.signed(&param))),
        Kind::Time { min, max } => assert!((min..=max).contains(&config.time(&param))),
        Kind::Choice(words) | Kind::List(words) => assert!(words.iter().any(|word| config.has(&param, word))),
        _ => {}
    }
    if let Ok(choice) = Choice::new(&config) {
        assert!(choice.rank("eth0", Some([10, 1, 2, 3].into())).is_some() || !choice.is_open());
    }
}

fn rank_file(mut input: Input<'_>) {
    let bytes = input.bytes();
    if let Some(card) = Card::parse(bytes) {
        assert_eq!(card.encode(), bytes);
    }
}

/// A message with any body is read if and only if it is unchanged, and its body is sound.
fn handshake<C: wire::Card, P: FromBytes>(mut input: Input<'_>) {
    let (secret, control, body) =
        (Secret::new_zeroed(), input.pick(&[Control::Request, Control::Reset]), input.bytes());
    let sound = handshake::seal::<C>(control, body, &secret, &OWN.0);
    let mut bytes = sound.clone();
    input.damage(&mut bytes);
    assert_eq!(handshake::unseal::<C>(&bytes, &secret, &OWN.0), (bytes == sound).then_some((control, body)));
    if let Some(card) = body.get(size_of::<Identity>() + size_of::<P>()..).and_then(C::decode) {
        let own = Handshaker {
            identity: OWN,
            address: wire::Address { secret, card },
            directory: Directory::default(),
        };
        assert_eq!(own.unseal::<P>(&bytes, |_| None).is_some(), bytes == sound);
    }
}

/// Headers in any order and with any credit. Packets must come out in sequence.
fn ofi_packets(mut input: Input<'_>) {
    let (mut sender, mut receiver) = (ofi::SendWindow::new(), ofi::ReceiveWindow::new());
    let mut next = sender.next();
    while let Some((header, _)) = ofi::Header::parse(input.bytes()) {
        if sender.has_room() {
            sender.queue.push(None, 8, false);
            sender.post();
        }
        let sequence = next.wrapping_add(header.sequence.get());
        let admitted = receiver.admit(sequence).then_some(sequence);
        if sender.credit(header.credit).is_err()
            || admitted.is_none() && receiver.keep(sequence, sequence).is_err()
        {
            return;
        }
        for sequence in admitted.into_iter().chain(std::iter::from_fn(|| receiver.release())) {
            assert_eq!(sequence, next);
            next = next.wrapping_add(1);
        }
    }
}

/// The body of a data packet of ofi or verbs.
fn records(mut input: Input<'_>) {
    let mut bytes: Vec<u8> = (0..input.below(4)).map(|_| input.message()).collect::<Vec<_>>().concat();
    bytes.extend(input.bytes());
    input.damage(&mut bytes);
    let words = aligned(&bytes);
    let packet = &words.as_bytes()[..bytes.len()];
    // SAFETY: the packet is aligned, and outlives its messages.
    for message in unsafe { Unpacker::new(Peer(0), packet.into()) }.flatten() {
        // SAFETY: as above.
        let len = unsafe { bytes_of(message.envelope, message.data) }.len();
        assert!(message.data.addr().get() + len <= packet.as_ptr_range().end.addr());
    }
}
