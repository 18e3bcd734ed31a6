//! Closes, deaths, and telling one from the other.

use std::time::Duration;

use corewire_btl::{ErrorKind, Outgoing, Peer, error};

use super::simulation::{Faults, SILENCE, Simulation};

const LOSSY: Faults = Faults { loss: 0.2, duplication: 0.2, reordering: 0.2, refusal: 0.0 };

fn await_failure(sim: &mut Simulation, at: usize, of: usize) -> ErrorKind {
    sim.run_until(|sim| sim.failure(at, of).is_some());
    sim.failure(at, of).unwrap()
}

#[test]
fn a_close_on_a_lossy_network_is_reported_as_one_after_all_its_messages() {
    for seed in 0..300 {
        // At some seeds the connection has yet to be made, and nothing is sent.
        let (mut sim, count) = (Simulation::new(seed, 2, |_| ()), seed as usize % 5);
        sim.medium.borrow_mut().faults = LOSSY;
        sim.connect(0, 1);
        sim.connect(1, 0);
        sim.pour(1, 0, 3000, count);
        sim.close(1);
        assert_eq!(await_failure(&mut sim, 0, 1), ErrorKind::PeerClosed, "seed {seed}");
        assert_eq!((sim.record(0, 1).received, sim.record(1, 0).departed), (count, count));
    }
}

#[test]
fn two_that_close_at_once_both_finish_and_neither_sees_a_death() {
    for seed in 0..300 {
        let mut sim = Simulation::star(seed, 2, |_| ());
        sim.medium.borrow_mut().faults = LOSSY;
        sim.pour(0, 1, 3000, 5);
        sim.pour(1, 0, 3000, 5);
        sim.run_until(|sim| {
            for host in sim.hosts.iter_mut().filter(|host| host.is_polling) {
                host.is_polling = host.node.linger().is_some();
                if !host.is_polling {
                    host.node.close();
                }
            }
            sim.hosts.iter().all(|host| !host.is_polling)
        });
        assert!(sim.now() < SILENCE / 10, "seed {seed}");
        assert!((0..2).any(|at| sim.record(at, 1 - at).received == 5));
        assert!((0..2).all(|at| sim.failure(at, 1 - at).is_none_or(|kind| kind == ErrorKind::PeerClosed)));
    }
}

#[test]
fn a_closer_waits_one_round_trip_for_a_peer_that_polls_and_the_silence_for_one_that_does_not() {
    assert!(Simulation::star(1, 2, |_| ()).close(1) < Duration::from_micros(50));
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.hosts[0].is_polling = false;
    assert!((SILENCE..SILENCE * 6 / 5).contains(&sim.close(1)));
    sim.hosts[0].is_polling = true;
    assert_eq!(await_failure(&mut sim, 0, 1), ErrorKind::PeerClosed);
}

#[test]
fn a_close_during_an_outage_is_still_a_close() {
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.medium.borrow_mut().faults.loss = 1.0;
    assert_eq!(sim.hosts[1].node.linger(), Some(Peer(0)));
    sim.run_for(SILENCE / 2);
    sim.medium.borrow_mut().faults.loss = 0.0;
    sim.close(1);
    assert_eq!(await_failure(&mut sim, 0, 1), ErrorKind::PeerClosed);
}

#[test]
fn a_close_message_that_overtakes_data_waits_for_it() {
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.pour(1, 0, 3000, 2);
    sim.hosts[1].node.close();
    sim.hosts[1].is_polling = false;
    assert_eq!(await_failure(&mut sim, 0, 1), ErrorKind::PeerClosed);
    assert_eq!(sim.record(0, 1).received, 2);
}

#[test]
fn silence_is_death_whether_or_not_anything_was_sent() {
    for count in [0, 3] {
        let mut sim = Simulation::star(1, 2, |_| ());
        sim.hosts[1].is_polling = false;
        let start = sim.now();
        sim.pour(0, 1, 100, count);
        assert_eq!(await_failure(&mut sim, 0, 1), ErrorKind::PeerDied);
        assert!((SILENCE..SILENCE.mul_f64(1.2)).contains(&(sim.now() - start)));
        // One that was only stopped learns that it has been given up.
        sim.hosts[1].is_polling = true;
        assert_eq!(await_failure(&mut sim, 1, 0), ErrorKind::PeerDied);
    }
}

#[test]
fn idle_peers_stay_connected_for_a_few_packets() {
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.run_for(10 * SILENCE);
    assert_eq!([sim.failure(0, 1), sim.failure(1, 0)], [None; 2]);
    assert!((10..200).contains(&(sim.counters(0).probes + sim.counters(1).probes)));
}

#[test]
fn a_node_that_was_stopped_itself_does_not_blame_its_peer() {
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.hosts[1].is_polling = false;
    sim.send(0, 1, 8);
    sim.run_for(Duration::from_secs(1));
    sim.step(10 * SILENCE);
    sim.hosts[1].is_polling = true;
    sim.run_for(SILENCE);
    assert_eq!((sim.record(0, 1).departed, sim.failure(0, 1)), (1, None));
}

#[test]
fn a_send_that_finds_no_room_after_a_long_quiet_leaves_later() {
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.medium.borrow_mut().faults.refusal = 1.0;
    sim.send(0, 1, 8);
    sim.step(SILENCE / 4);
    sim.medium.borrow_mut().faults.refusal = 0.0;
    sim.run_until(|sim| sim.record(0, 1).departed == 1);
    assert_eq!((sim.record(1, 0).received, sim.failure(0, 1)), (1, None));
}

#[test]
fn a_send_after_the_close_message_is_refused() {
    let mut sim = Simulation::star(1, 2, |_| ());
    let node = &mut sim.hosts[0].node;
    assert_eq!(node.linger(), Some(Peer(1)));
    let refusal = node.send(Peer(1), &Outgoing::new(0, b"", b"")).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Cancelled);
}

#[test]
fn a_call_that_is_never_answered_fails() {
    let mut sim = Simulation::new(1, 2, |_| ());
    sim.hosts[1].is_polling = false;
    sim.connect(0, 1);
    assert_eq!(await_failure(&mut sim, 0, 1), ErrorKind::Unreachable);
}

#[test]
fn a_path_that_drops_only_long_packets_is_diagnosed() {
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.medium.borrow_mut().mtu = 1000;
    sim.send(0, 1, 1400);
    assert_eq!(await_failure(&mut sim, 0, 1), ErrorKind::Unreachable);
    assert!(sim.record(0, 1).failure.as_ref().unwrap().1.contains("packets of 1472 bytes"));
}

#[test]
fn a_peer_that_is_disconnected_is_told_and_heard_no_more() {
    let mut sim = Simulation::star(1, 2, |_| ());
    sim.pour(1, 0, 100, 3);
    sim.hosts[0].node.disconnect(Peer(1), error!(Protocol, "it is rude"));
    assert_eq!(await_failure(&mut sim, 1, 0), ErrorKind::PeerDied);
    assert_eq!((sim.record(0, 1).received, sim.failure(0, 1)), (0, Some(ErrorKind::Protocol)));
}
