//! Packets that no honest peer would send.

use std::time::Duration;

use corewire_btl::{ErrorKind, Peer};
use fastrand::Rng;
use zerocopy::{FromZeros, IntoBytes};

use super::world::{World, identity};
use crate::protocol::{Address, HEADER};

/// Where a packet's ticket is.
const TICKET: std::ops::Range<usize> = 4..16;

/// Every packet that station 0 gets in a conversation with station 1, which then closes.
fn overhear(seed: u64) -> Vec<Vec<u8>> {
    let mut world = World::new(seed, 2, |_| ());
    world.ether.borrow_mut().tape = Some(Vec::new());
    world.ether.borrow_mut().weather.loss = 0.1;
    world.connect(1, 0);
    world.run_until(|world| {
        world.pour(1, 0, 2000, 10);
        world.pour(0, 1, 50, 10);
        world.record(0, 1).departed == 10
    });
    world.close(1);
    let tape = world.ether.borrow_mut().tape.take().unwrap();
    tape.into_iter().filter(|(to, _)| *to == 0).map(|(_, packet)| packet).collect()
}

#[test]
fn a_call_without_the_secret_gets_no_answer() {
    let mut world = World::new(1, 2, |_| ());
    let guess = Address::new(FromZeros::new_zeroed(), world.hosts[0].station.address().card);
    world.ether.borrow_mut().tape = Some(Vec::new());
    world.hosts[1].station.connect(Peer(0), identity(0), &guess).unwrap();
    world.run_for(Duration::from_secs(1));
    assert!(world.counters(0).strays > 0 && !world.record(0, 1).connected);
    assert!(world.ether.borrow().tape.iter().flatten().all(|(to, _)| *to == 0));
}

#[test]
fn noise_and_the_packets_of_another_job_are_ignored() {
    let (mut world, mut rng, mut strays) = (World::star(1, 2, |_| ()), Rng::with_seed(1), overhear(2));
    strays.extend((0..2000).map(|len| (0..len % 600).map(|_| rng.u8(..[2, 12, 255][len % 3])).collect()));
    strays.iter().for_each(|packet| world.hosts[0].station.receive(packet));
    assert_eq!((world.hosts[0].take_events(), world.counters(0).strays), (0, strays.len() as u64));
    world.pour(1, 0, 2000, 5);
    world.run_until(|world| world.record(0, 1).received == 5);
}

#[test]
fn a_greeting_with_any_bit_changed_is_ignored() {
    let (mut world, hello) = (World::new(3, 2, |_| ()), overhear(3).remove(0));
    for bit in 0..hello.len() * 8 {
        let mut changed = hello.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        world.hosts[0].station.receive(&changed);
    }
    world.hosts[0].station.receive(&hello);
    assert_eq!(world.counters(0).strays as usize, hello.len() * 8);
}

#[test]
fn a_peer_that_sends_garbage_can_only_fail_itself() {
    let mut broken = 0;
    for seed in 0..1000 {
        // The same seed gives the same tickets.
        let (mut world, mut rng) = (World::star(seed % 10, 3, |_| ()), Rng::with_seed(seed));
        world.hosts[0].trusts_peers = false;
        world.hosts[1].is_polling = false;
        world.pour(0, 1, 50, 10);
        for mut packet in overhear(seed % 10) {
            let at = rng.usize(..packet.len().min(HEADER + 8));
            match rng.u8(..16) {
                0 => packet.truncate(rng.usize(..packet.len())),
                1..4 if !TICKET.contains(&at) => packet[at] = rng.u8(..),
                _ => {}
            }
            world.hosts[0].station.receive(&packet);
            world.hosts[0].take_events();
        }
        broken += usize::from(world.failure(0, 1) == Some(ErrorKind::Protocol));
        world.pour(2, 0, 2000, 3);
        world.run_until(|world| world.record(0, 2).received == 3);
    }
    assert!(broken > 100, "only {broken} were caught");
}

#[test]
fn an_address_that_is_cut_short_or_of_another_version_is_refused() {
    let mut address = World::new(1, 1, |_| ()).hosts[0].station.address().as_bytes().to_vec();
    assert!(Address::parse(&address).is_ok());
    assert!((0..address.len()).all(|len| Address::parse(&address[..len]).is_err()));
    address[0] = 9;
    assert!(Address::parse(&address).unwrap_err().to_string().contains("version 9"));
}
