//! Senders that are no peers. The transport is driven directly, so that its address can be tampered with.

use std::{env, ptr::NonNull};

use corewire::btl::{Btl, Directory, Event, Identity, Outgoing, Peer, Setup, params::Config};
use corewire_conformance::{Outcome, Seat, letters::noise, one_sided::Native};
use corewire_fabric::{Code, Completion, Context, Descriptor, Endpoint, Local, Options, Query, sys};
use corewire_ofi::Ofi;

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

    // With other capabilities, rxm would speak another protocol.
    let caps = sys::FI_MSG | if provider.native == Native::Everything { sys::FI_ATOMIC } else { 0 };
    let query = Query { provider: provider.name, kind: sys::FI_EP_RDM, caps, ..Query::default() };
    let offers = query.run(corewire_fabric::load(&config()?)?)?;
    let offer = offers.iter().find(|offer| offer.ip().is_some_and(|ip| ip.is_ipv4() && ip.is_loopback()));
    let stranger = Endpoint::open(offer.ok_or("no loopback")?, Options { completions: 64, sleeps: false })?;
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
            stranger.poll(&mut [Completion::default()]);
            assert!(pass(&mut target).is_empty());
        }
    }
    check_that_a_true_peer_gets_through(&mut target)
}
