//! Packets that no honest peer would send.

use std::time::Duration;

use corewire_btl::{ErrorKind, Peer};
use corewire_wire::Address;
use fastrand::Rng;
use zerocopy::FromZeros;

use super::simulation::{Simulation, identity};
use crate::protocol::{Card, HEADER};

/// Where a packet's token is.
const TOKEN: std::ops::Range<usize> = 4..16;

/// Every packet that node 0 gets in a conversation with node 1, which then closes.
fn overhear(seed: u64) -> Vec<Vec<u8>> {
    let mut sim = Simulation::new(seed, 2, |_| ());
    sim.medium.borrow_mut().tape = Some(Vec::new());
    sim.medium.borrow_mut().faults.loss = 0.1;
    sim.connect(1, 0);
    sim.run_until(|sim| {
        sim.pour(1, 0, 2000, 10);
        sim.pour(0, 1, 50, 10);
        sim.record(0, 1).departed == 10
    });
    sim.close(1);
    let tape = sim.medium.borrow_mut().tape.take().unwrap();
    tape.into_iter().filter(|(to, _)| *to == 0).map(|(_, packet)| packet).collect()
}

#[test]
fn a_call_without_the_secret_gets_no_answer() {
    let mut sim = Simulation::new(1, 2, |_| ());
    let guess = Address { secret: FromZeros::new_zeroed(), ..*sim.hosts[0].node.address() };
    sim.medium.borrow_mut().tape = Some(Vec::new());
    sim.hosts[1].node.connect(Peer(0), identity(0), &guess).unwrap();
    sim.run_for(Duration::from_secs(1));
    assert!(sim.counters(0).strays > 0 && !sim.record(0, 1).connected);
    assert!(sim.medium.borrow().tape.iter().flatten().all(|(to, _)| *to == 0));
}

#[test]
fn noise_and_the_packets_of_another_job_are_ignored() {
    let (mut sim, mut rng, mut strays) = (Simulation::star(1, 2, |_| ()), Rng::with_seed(1), overhear(2));
    strays.extend((0..2000).map(|len| (0..len % 600).map(|_| rng.u8(..[2, 12, 255][len % 3])).collect()));
    strays.iter().for_each(|packet| sim.hosts[0].node.receive(packet));
    assert_eq!((sim.hosts[0].take_events(), sim.counters(0).strays), (0, strays.len() as u64));
    sim.pour(1, 0, 2000, 5);
    sim.run_until(|sim| sim.record(0, 1).received == 5);
}

#[test]
fn a_request_with_any_bit_changed_is_ignored() {
    let (mut sim, request) = (Simulation::new(3, 2, |_| ()), overhear(3).remove(0));
    for bit in 0..request.len() * 8 {
        let mut changed = request.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        sim.hosts[0].node.receive(&changed);
    }
    sim.hosts[0].node.receive(&request);
    assert_eq!(sim.counters(0).strays as usize, request.len() * 8);
}

#[test]
fn a_peer_that_sends_garbage_can_only_fail_itself() {
    let mut broken = 0;
    for seed in 0..1000 {
        // The same seed gives the same tokens.
        let (mut sim, mut rng) = (Simulation::star(seed % 10, 3, |_| ()), Rng::with_seed(seed));
        sim.hosts[0].trusts_peers = false;
        sim.hosts[1].is_polling = false;
        sim.pour(0, 1, 50, 10);
        for mut packet in overhear(seed % 10) {
            let at = rng.usize(..packet.len().min(HEADER + 8));
            match rng.u8(..16) {
                0 => packet.truncate(rng.usize(..packet.len())),
                1..4 if !TOKEN.contains(&at) => packet[at] = rng.u8(..),
                _ => {}
            }
            sim.hosts[0].node.receive(&packet);
            sim.hosts[0].take_events();
        }
        broken += usize::from(sim.failure(0, 1) == Some(ErrorKind::Protocol));
        sim.pour(2, 0, 2000, 3);
        sim.run_until(|sim| sim.record(0, 2).received == 3);
    }
    assert!(broken > 100, "only {broken} were caught");
}

#[test]
fn an_address_that_is_cut_short_or_of_another_version_is_refused() {
    let mut address = Simulation::new(1, 1, |_| ()).hosts[0].node.address().encode();
    assert!(Address::<Card>::parse(&address).is_ok());
    assert!((0..address.len()).all(|len| Address::<Card>::parse(&address[..len]).is_err()));
    address[0] = 9;
    assert!(Address::<Card>::parse(&address).unwrap_err().to_string().contains("version 9"));
}
