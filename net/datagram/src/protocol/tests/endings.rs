//! Closes, deaths, and telling one from the other.

use std::time::Duration;

use corewire_btl::{ErrorKind, Outgoing, Peer, error};

use super::world::{SILENCE, Weather, World};

const ROUGH: Weather = Weather { loss: 0.2, duplication: 0.2, reordering: 0.2, refusal: 0.0 };

fn await_failure(world: &mut World, at: usize, of: usize) -> ErrorKind {
    world.run_until(|world| world.failure(at, of).is_some());
    world.failure(at, of).unwrap()
}

#[test]
fn a_close_in_bad_weather_is_reported_as_one_after_all_its_messages() {
    for seed in 0..300 {
        // At some seeds the connection has yet to be made, and nothing is sent.
        let (mut world, count) = (World::new(seed, 2, |_| ()), seed as usize % 5);
        world.ether.borrow_mut().weather = ROUGH;
        world.connect(0, 1);
        world.connect(1, 0);
        world.pour(1, 0, 3000, count);
        world.close(1);
        assert_eq!(await_failure(&mut world, 0, 1), ErrorKind::PeerClosed, "seed {seed}");
        assert_eq!((world.record(0, 1).received, world.record(1, 0).departed), (count, count));
    }
}

#[test]
fn two_that_close_at_once_both_finish_and_neither_sees_a_death() {
    for seed in 0..300 {
        let mut world = World::star(seed, 2, |_| ());
        world.ether.borrow_mut().weather = ROUGH;
        world.pour(0, 1, 3000, 5);
        world.pour(1, 0, 3000, 5);
        world.run_until(|world| {
            for host in world.hosts.iter_mut().filter(|host| host.is_polling) {
                host.is_polling = host.station.linger().is_some();
                if !host.is_polling {
                    host.station.close();
                }
            }
            world.hosts.iter().all(|host| !host.is_polling)
        });
        assert!(world.now() < SILENCE / 10, "seed {seed}");
        assert!((0..2).any(|at| world.record(at, 1 - at).received == 5));
        assert!((0..2).all(|at| world.failure(at, 1 - at).is_none_or(|kind| kind == ErrorKind::PeerClosed)));
    }
}

#[test]
fn a_closer_waits_one_round_trip_for_a_peer_that_polls_and_the_silence_for_one_that_does_not() {
    assert!(World::star(1, 2, |_| ()).close(1) < Duration::from_micros(50));
    let mut world = World::star(1, 2, |_| ());
    world.hosts[0].is_polling = false;
    assert!((SILENCE..SILENCE * 6 / 5).contains(&world.close(1)));
    world.hosts[0].is_polling = true;
    assert_eq!(await_failure(&mut world, 0, 1), ErrorKind::PeerClosed);
}

#[test]
fn a_close_during_an_outage_is_still_a_close() {
    let mut world = World::star(1, 2, |_| ());
    world.ether.borrow_mut().weather.loss = 1.0;
    assert_eq!(world.hosts[1].station.linger(), Some(Peer(0)));
    world.run_for(SILENCE / 2);
    world.ether.borrow_mut().weather.loss = 0.0;
    world.close(1);
    assert_eq!(await_failure(&mut world, 0, 1), ErrorKind::PeerClosed);
}

#[test]
fn a_farewell_that_overtakes_data_waits_for_it() {
    let mut world = World::star(1, 2, |_| ());
    world.pour(1, 0, 3000, 2);
    world.hosts[1].station.close();
    world.hosts[1].is_polling = false;
    assert_eq!(await_failure(&mut world, 0, 1), ErrorKind::PeerClosed);
    assert_eq!(world.record(0, 1).received, 2);
}

#[test]
fn silence_is_death_whether_or_not_anything_was_sent() {
    for count in [0, 3] {
        let mut world = World::star(1, 2, |_| ());
        world.hosts[1].is_polling = false;
        let start = world.now();
        world.pour(0, 1, 100, count);
        assert_eq!(await_failure(&mut world, 0, 1), ErrorKind::PeerDied);
        assert!((SILENCE..SILENCE.mul_f64(1.2)).contains(&(world.now() - start)));
        // One that was only stopped learns that it has been given up.
        world.hosts[1].is_polling = true;
        assert_eq!(await_failure(&mut world, 1, 0), ErrorKind::PeerDied);
    }
}

#[test]
fn idle_peers_stay_connected_for_a_few_packets() {
    let mut world = World::star(1, 2, |_| ());
    world.run_for(10 * SILENCE);
    assert_eq!([world.failure(0, 1), world.failure(1, 0)], [None; 2]);
    assert!((10..200).contains(&(world.counters(0).probes + world.counters(1).probes)));
}

#[test]
fn a_station_that_was_stopped_itself_does_not_blame_its_peer() {
    let mut world = World::star(1, 2, |_| ());
    world.hosts[1].is_polling = false;
    world.send(0, 1, 8);
    world.run_for(Duration::from_secs(1));
    world.step(10 * SILENCE);
    world.hosts[1].is_polling = true;
    world.run_for(SILENCE);
    assert_eq!((world.record(0, 1).departed, world.failure(0, 1)), (1, None));
}

#[test]
fn a_send_that_finds_no_room_after_a_long_quiet_leaves_later() {
    let mut world = World::star(1, 2, |_| ());
    world.ether.borrow_mut().weather.refusal = 1.0;
    world.send(0, 1, 8);
    world.step(SILENCE / 4);
    world.ether.borrow_mut().weather.refusal = 0.0;
    world.run_until(|world| world.record(0, 1).departed == 1);
    assert_eq!((world.record(1, 0).received, world.failure(0, 1)), (1, None));
}

#[test]
fn a_send_after_the_farewell_is_refused() {
    let mut world = World::star(1, 2, |_| ());
    let station = &mut world.hosts[0].station;
    assert_eq!(station.linger(), Some(Peer(1)));
    let refusal = station.send(Peer(1), &Outgoing::new(0, b"", b"")).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Cancelled);
}

#[test]
fn a_call_that_is_never_answered_fails() {
    let mut world = World::new(1, 2, |_| ());
    world.hosts[1].is_polling = false;
    world.connect(0, 1);
    assert_eq!(await_failure(&mut world, 0, 1), ErrorKind::Unreachable);
}

#[test]
fn a_path_that_drops_only_long_packets_is_diagnosed() {
    let mut world = World::star(1, 2, |_| ());
    world.ether.borrow_mut().mtu = 1000;
    world.send(0, 1, 1400);
    assert_eq!(await_failure(&mut world, 0, 1), ErrorKind::Unreachable);
    assert!(world.record(0, 1).failure.as_ref().unwrap().1.contains("packets of 1472 bytes"));
}

#[test]
fn a_peer_that_is_disconnected_is_told_and_heard_no_more() {
    let mut world = World::star(1, 2, |_| ());
    world.pour(1, 0, 100, 3);
    world.hosts[0].station.disconnect(Peer(1), error!(Protocol, "it is rude"));
    assert_eq!(await_failure(&mut world, 1, 0), ErrorKind::PeerDied);
    assert_eq!((world.record(0, 1).received, world.failure(0, 1)), (0, Some(ErrorKind::Protocol)));
}
