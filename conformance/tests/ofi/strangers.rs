//! Senders that are no peers, and the ends of a close. The transport is driven directly, so that its address and its
//! packets can be tampered with.

use std::{env, ptr::NonNull};

use corewire::btl::{Btl, Directory, ErrorKind, Event, Identity, Outgoing, Peer, Setup, params::Config};
use corewire_conformance::{Outcome, Seat, letters::noise, one_sided::Native};
use corewire_fabric::{Code, Completion, Context, Descriptor, Endpoint, Local, Options, Query, sys};
use corewire_ofi::Ofi;
use corewire_wire::{
    Address, Card, Control, Lifecycle,
    handshake::{Handshaker, Token},
};

use crate::providers::Provider;

const TARGET: Identity = Identity([0; 16]);

fn config() -> Outcome<Config> {
    let mut config =
        Config::new([corewire_wire::params::ALL, corewire_rcache::PARAMS, corewire_ofi::PARAMS].concat())?;
    config.load(env::vars_os())?;
    Ok(config)
}

fn open(identity: Identity, directory: &Directory) -> Outcome<Ofi> {
    Ok(Ofi::open(&Setup::new(identity, directory, &config()?))?)
}

fn strays(ofi: &Ofi) -> u64 {
    ofi.counters().into_iter().find(|&(name, _)| name == "strays").map_or(0, |(_, count)| count)
}

/// A context that has sent one message to `address`.
fn caller(number: u8, address: &[u8]) -> Outcome<Ofi> {
    let directory = Directory::default();
    let mut ofi = open(Identity([number; 16]), &directory)?;
    ofi.connect(directory.number(TARGET), TARGET, address)?;
    assert!(ofi.send(Peer(0), Outgoing::new(number.into(), &[], b"knock"))?.is_accepted());
    Ok(ofi)
}

fn pass(ofi: &mut Ofi) -> Vec<Event> {
    std::iter::from_fn(|| ofi.poll()).collect()
}

fn check_that_a_true_peer_gets_through(target: &mut Ofi) -> Outcome {
    let (mut peer, mut events) = (caller(9, &target.address())?, Vec::new());
    while events.len() < 2 {
        pass(&mut peer);
        events.extend(pass(target));
    }
    let is_its_message =
        |event: &Event| matches!(event, Event::Message(message) if message.envelope.tag == 9);
    assert!(matches!(events[0], Event::Connected(Peer(0))) && is_its_message(&events[1]), "{events:?}");
    Ok(())
}

fn bare_endpoint(provider: Provider) -> Outcome<Endpoint> {
    // With other capabilities, rxm would speak another protocol.
    let caps = sys::FI_MSG | if provider.native == Native::Everything { sys::FI_ATOMIC } else { 0 };
    let query = Query { provider: provider.name, kind: sys::FI_EP_RDM, caps, ..Query::default() };
    let offers = query.run(corewire_fabric::load(&config()?)?)?;
    let offer = offers.iter().find(|offer| offer.ip().is_some_and(|ip| ip.is_ipv4() && ip.is_loopback()));
    Ok(Endpoint::open(offer.ok_or("no loopback")?, Options { completions: 64, sleeps: false })?)
}

pub fn one_without_the_secret_is_ignored(_: &Seat<'_>) -> Outcome {
    let mut target = open(TARGET, &Directory::default())?;
    let mut address = target.address();
    // The secret follows the version.
    address[1] ^= 1;
    let mut stranger = caller(1, &address)?;
    while strays(&target) == 0 {
        assert!(pass(&mut stranger).is_empty() && pass(&mut target).is_empty());
    }
    check_that_a_true_peer_gets_through(&mut target)
}

pub fn garbage_is_counted_and_harms_nothing(_: &Seat<'_>, provider: Provider) -> Outcome {
    // Each kind of header, with a body of zeroes, then noise that is short, long and longer than a buffer.
    let headers = (0..8).map(|kind| [&[0; 15][..], &[kind], &[0; 48]].concat());
    let packets: Vec<_> =
        headers.chain([1, 15, 16, 17, 3000, 100_000].map(|len| noise(len as u64, len))).collect();
    let mut contexts = vec![Context::default(); packets.len()];

    let stranger = bare_endpoint(provider)?;
    let mut target = open(TARGET, &Directory::default())?;
    // An address ends with the endpoint's name, which is as long as the stranger's own.
    let address = target.address();
    let destination = stranger.insert(&address[address.len() - stranger.name()?.len()..])?;

    for (sent, (packet, context)) in (1..).zip(packets.iter().zip(&mut contexts)) {
        let (local, mut posted) =
            (Local { bytes: NonNull::from(&packet[..]), descriptor: Descriptor::NONE }, false);
        while strays(&target) < sent {
            // SAFETY: the packets and their contexts outlive the endpoint.
            posted = posted || unsafe { stranger.send(destination, local, 0, context) } != Err(Code::AGAIN);
            _ = stranger.poll(&mut [Completion::default()]);
            assert!(pass(&mut target).is_empty());
        }
    }
    check_that_a_true_peer_gets_through(&mut target)
}

pub fn the_acknowledgement_of_a_close_is_not_taken_for_a_reset(_: &Seat<'_>) -> Outcome {
    let mut target = open(TARGET, &Directory::default())?;
    let mut closer = caller(1, &target.address())?;
    while closer.linger().is_some() {
        pass(&mut closer);
        pass(&mut target);
    }
    // The closer's unfinished puts and gets end with this same error.
    let error = closer.send(Peer(0), Outgoing::new(0, &[], &[])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Cancelled, "{error}");
    Ok(())
}

/// The card of `ofi`, as bytes.
struct BareCard(Vec<u8>);

impl Card for BareCard {
    const PROTOCOL: &str = "ofi";
    const VERSION: u8 = 2;

    fn encode(&self) -> Vec<u8> {
        self.0.clone()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self(bytes.to_vec()))
    }
}

/// A bare endpoint plays a peer that closes as soon as it has replied, on a provider that reorders packets.
pub fn a_close_that_overtakes_the_reply_is_acknowledged(_: &Seat<'_>, provider: Provider) -> Outcome {
    // A header is a token of 12 bytes, a sequence number, a credit and a kind.
    const HEADER: usize = 16;
    const FIRST_SEQUENCE: u16 = u16::MAX - 99;
    let [handshake, close, end] = [2, 4, 5];
    let packet =
        |token: &[u8], kind, body: &[u8]| [token, &FIRST_SEQUENCE.to_le_bytes(), &[0, kind], body].concat();

    let (mut received, mut packets, mut contexts) = ([[0u8; 512]; 8], Vec::new(), [Context::default(); 10]);
    let (peer, identity, directory) = (bare_endpoint(provider)?, Identity([1; 16]), Directory::default());
    let (mut target, model, name) =
        (open(TARGET, &directory)?, open(identity, &Directory::default())?, peer.name()?);
    let [own, mut address] = [&target, &model].map(Btl::address);
    let destination = peer.insert(&own[own.len() - name.len()..])?;
    address.splice(address.len() - name.len().., name);
    let (receives, sends) = contexts.split_at_mut(received.len());
    for (buffer, context) in received.iter_mut().zip(&mut *receives) {
        // SAFETY: the buffers and the contexts outlive the endpoint.
        unsafe {
            peer.receive(
                Local { bytes: NonNull::from(&mut buffer[..]), descriptor: Descriptor::NONE },
                context,
            )
        }
        .unwrap();
    }
    let await_packet = |target: &mut Ofi, kind: u8| loop {
        let mut completion = [Completion::default()];
        pass(target);
        if let Ok(1) = peer.poll(&mut completion)
            && let Some(index) =
                receives.iter().position(|context| std::ptr::addr_eq(context, completion[0].op_context))
            && received[index][HEADER - 1] == kind
        {
            return received[index];
        }
    };

    target.connect(directory.number(identity), identity, &address)?;
    let request = await_packet(&mut target, handshake);
    // It follows the version, the control and the identity.
    let token = &request[HEADER + 2 + size_of::<Identity>()..][..size_of::<Token>()];
    let handshaker = Handshaker { identity, address: Address::<BareCard>::parse(&address)?, directory };
    let reply = handshaker.seal(Control::Reply, Token::default(), &Lifecycle::new(Peer(0), TARGET));
    packets.extend([packet(token, close, &[]), packet(token, handshake, &reply)]);
    for (packet, context) in packets.iter().zip(sends) {
        let local = Local { bytes: NonNull::from(&packet[..]), descriptor: Descriptor::NONE };
        // SAFETY: the packets and the contexts outlive the endpoint.
        while unsafe { peer.send(destination, local, 0, context) } == Err(Code::AGAIN) {
            peer.nudge();
            pass(&mut target);
        }
    }
    await_packet(&mut target, end);
    Ok(())
}
