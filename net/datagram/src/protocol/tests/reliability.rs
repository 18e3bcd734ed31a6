//! Everything arrives once and in order, and little is sent twice.

use std::time::Duration;

use fastrand::Rng;

use super::simulation::{Faults, LONGEST, Simulation, TICK};
use crate::protocol::seq::Seq;

/// Every node sends a seeded mix to every node, itself too, while some stop polling for a while.
fn exchange(seed: u64) -> Simulation {
    const MESSAGES: usize = 60;
    let mut rng = Rng::with_seed(seed);
    let (size, packing, window, resends) = (rng.usize(2..=3), rng.u8(..4) > 0, rng.u8(2..), rng.usize(1..20));
    let mut sim = Simulation::new(seed, size, |settings| {
        (settings.packing, settings.window, settings.resends) = (packing, window, resends);
    });
    let [loss, duplication, reordering, refusal] = [(); 4].map(|()| f64::from(rng.u8(0..=30)) / 100.0);
    sim.medium.borrow_mut().faults = Faults { loss, duplication, reordering, refusal };
    let pairs: Vec<_> = (0..size).flat_map(|from| (0..size).map(move |to| (from, to))).collect();
    // Some pairs connect from one side, and some from both.
    pairs.iter().filter(|(from, to)| from <= to || rng.bool()).for_each(|&(from, to)| sim.connect(from, to));
    sim.run_until(|sim| {
        let mut is_done = true;
        for &(from, to) in &pairs {
            while sim.record(from, to).sent < MESSAGES && rng.u8(..4) > 0 {
                let len = match rng.u8(..4) {
                    0 => rng.usize(..=LONGEST),
                    1 => [480, 1440, 2888][rng.usize(..3)] - 8 + rng.usize(..=16),
                    _ => rng.usize(..100),
                };
                if !sim.send_as(from, to, len, |message| {
                    (message.more, message.urgent) = (rng.bool(), rng.u8(..8) == 0)
                }) {
                    break;
                }
            }
            let (departed, received) = (sim.record(from, to).departed, sim.record(to, from).received);
            assert!(departed <= received, "a message has departed before it arrived");
            is_done &= departed == MESSAGES;
        }
        if rng.u8(..64) == 0 {
            let idler = rng.usize(..size);
            sim.hosts[idler].is_polling = false;
            sim.run_for(TICK * rng.u32(..400));
            sim.hosts[idler].is_polling = true;
        }
        is_done
    });
    // Stragglers must change nothing.
    sim.run_for(Duration::from_millis(10));
    for (from, to) in pairs {
        let record = sim.record(to, from);
        assert_eq!((record.received, record.departed, &record.failure), (MESSAGES, MESSAGES, &None));
    }
    sim
}

#[test]
fn everything_arrives_once_and_in_order_under_loss_duplication_and_reordering() {
    let (mut resends, mut duplicates) = (0, 0);
    for seed in 0..1000 {
        let sim =
            std::panic::catch_unwind(|| exchange(seed)).unwrap_or_else(|_| panic!("seed {seed} has failed"));
        let (counters, before_wrap) = (sim.counters(0), Seq(0).since(Seq::FIRST).unwrap());
        assert!(counters.packets as usize > before_wrap * sim.hosts.len(), "seed {seed} has not wrapped");
        (resends, duplicates) = (resends + counters.resends, duplicates + counters.duplicates);
    }
    assert!(resends > 1000 && duplicates > 1000);
}

/// All other nodes send `count` messages of 4,000 bytes to node 0.
fn converge(sim: &mut Simulation, count: usize, mut meanwhile: impl FnMut(&mut Simulation)) {
    let senders = 1..sim.hosts.len();
    sim.run_until(|sim| {
        senders.clone().for_each(|from| sim.pour(from, 0, 4000, count));
        meanwhile(sim);
        senders.clone().all(|from| sim.record(from, 0).departed == count)
    });
}

/// How many packets were sent once, sent again, and dropped.
fn totals(sim: &Simulation) -> [u64; 3] {
    let counters = || (0..sim.hosts.len()).map(|index| sim.counters(index));
    [counters().map(|c| c.packets).sum(), counters().map(|c| c.resends).sum(), sim.medium.borrow().dropped]
}

/// Has node 0 stop polling, now and then, for up to `longest`.
fn stalls(longest: Duration) -> impl FnMut(&mut Simulation) {
    let mut rng = Rng::with_seed(1);
    move |sim| {
        if rng.u8(..16) == 0 {
            sim.hosts[0].is_polling = false;
            sim.run_for(longest.mul_f64(rng.f64().powi(4)));
            sim.hosts[0].is_polling = true;
        }
    }
}

#[test]
fn only_what_was_lost_is_sent_again() {
    for loss in [0.01, 0.05, 0.3] {
        let mut sim = Simulation::star(1, 2, |_| ());
        sim.medium.borrow_mut().faults.loss = loss;
        converge(&mut sim, 2000, |_| ());
        let [_, resends, dropped] = totals(&sim);
        assert!((1..=dropped).contains(&resends), "{resends} resends for {dropped} drops");
        assert_eq!(sim.counters(0).duplicates, 0);
    }
}

#[test]
fn a_receiver_that_stalls_causes_no_resend() {
    for size in [2, 4, 9] {
        let mut sim = Simulation::star(1, size, |_| ());
        converge(&mut sim, 500, stalls(Duration::from_millis(100)));
        assert_eq!(totals(&sim)[1], 0, "with {size} nodes");
        assert!(sim.counters(1).probes > 0);
    }
}

#[test]
fn a_receive_buffer_that_is_too_small_causes_no_storm() {
    for size in [2, 40] {
        let mut sim = Simulation::star(1, size, |_| ());
        sim.medium.borrow_mut().capacity = 24;
        converge(&mut sim, 4000 / size, stalls(Duration::from_millis(2)));
        let [packets, resends, dropped] = totals(&sim);
        assert!((1..=dropped).contains(&resends), "{resends} resends for {dropped} drops");
        assert!(resends < packets / 4, "{resends} resends for {packets} packets with {size} nodes");
    }
}

#[test]
fn probes_back_off_and_memory_is_bounded_while_a_receiver_is_away() {
    let mut sim = Simulation::star(1, 3, |_| ());
    sim.hosts[1].is_polling = false;
    sim.run_until(|sim| {
        [1, 2].into_iter().for_each(|to| sim.pour(0, to, LONGEST, 300));
        sim.record(0, 2).departed == 300
    });
    sim.run_for(Duration::from_secs(10));
    assert!(sim.record(0, 1).is_full && sim.record(0, 1).sent < 20);
    assert!((5..25).contains(&sim.counters(0).probes), "{:?}", sim.counters(0));
    sim.hosts[1].is_polling = true;
    sim.run_until(|sim| sim.record(0, 1).departed == sim.record(0, 1).sent && !sim.record(0, 1).is_full);
    assert_eq!(sim.counters(0).resends, 0);
}

#[test]
fn a_pass_sends_no_more_again_than_its_cap() {
    let mut sim = Simulation::star(1, 2, |settings| settings.resends = 2);
    sim.medium.borrow_mut().faults.loss = 1.0;
    sim.pour(1, 0, 1400, 8);
    sim.medium.borrow_mut().faults.loss = 0.0;
    let mut most = 0;
    while sim.record(0, 1).received < 8 {
        let before = sim.counters(1).resends;
        sim.step(TICK);
        most = most.max(sim.counters(1).resends - before);
    }
    assert_eq!((most, sim.counters(1).resends), (2, 8));
}

#[test]
fn the_time_out_follows_the_round_trip_down_to_its_floor() {
    for floor in [200, 5000].map(Duration::from_micros) {
        let mut sim = Simulation::star(1, 2, |settings| settings.limits.floor = floor);
        converge(&mut sim, 100, |_| ());
        sim.medium.borrow_mut().faults.loss = 1.0;
        let (start, probes) = (sim.now(), sim.counters(1).probes);
        sim.send(1, 0, 8);
        sim.run_until(|sim| sim.counters(1).probes > probes);
        assert!((floor..floor + 2 * TICK).contains(&(sim.now() - start)));
    }
}

#[test]
fn a_burst_shares_packets_unless_packing_is_off() {
    for (packing, packets) in [(true, 1), (false, 8)] {
        let mut sim = Simulation::star(1, 2, |settings| settings.packing = packing);
        (0..8).for_each(|_| assert!(sim.send_as(1, 0, 8, |message| message.more = true)));
        sim.step(TICK);
        assert_eq!(sim.counters(1).packets, packets);
        sim.run_until(|sim| sim.record(0, 1).received == 8);
    }
}

#[test]
fn a_node_whose_network_has_no_room_sleeps_and_tries_again() {
    let mut sim = Simulation::star(0, 2, |_| ());
    sim.medium.borrow_mut().faults.refusal = 1.0;
    assert!(sim.send(1, 0, 8));
    assert!(sim.hosts[1].node.settle().unwrap() > Duration::ZERO);
    sim.run_for(Duration::from_millis(100));
    sim.medium.borrow_mut().faults.refusal = 0.0;
    sim.run_for(Duration::from_millis(2));
    assert_eq!(sim.record(0, 1).received, 1);
}
