//! Everything arrives once and in order, and little is sent twice.

use std::time::Duration;

use fastrand::Rng;

use super::world::{LONGEST, TICK, Weather, World};
use crate::protocol::seq::Seq;

/// Every station sends a seeded mix to every station, itself too, while some stop polling for a while.
fn exchange(seed: u64) -> World {
    const MESSAGES: usize = 60;
    let mut rng = Rng::with_seed(seed);
    let (size, packing, window, resends) = (rng.usize(2..=3), rng.u8(..4) > 0, rng.u8(2..), rng.usize(1..20));
    let mut world = World::new(seed, size, |settings| {
        (settings.packing, settings.window, settings.resends) = (packing, window, resends);
    });
    let [loss, duplication, reordering, refusal] = [(); 4].map(|()| f64::from(rng.u8(0..=30)) / 100.0);
    world.ether.borrow_mut().weather = Weather { loss, duplication, reordering, refusal };
    let pairs: Vec<_> = (0..size).flat_map(|from| (0..size).map(move |to| (from, to))).collect();
    // Some pairs connect from one side, and some from both.
    pairs
        .iter()
        .filter(|(from, to)| from <= to || rng.bool())
        .for_each(|&(from, to)| world.connect(from, to));
    world.run_until(|world| {
        let mut is_done = true;
        for &(from, to) in &pairs {
            while world.record(from, to).sent < MESSAGES && rng.u8(..4) > 0 {
                let len = match rng.u8(..4) {
                    0 => rng.usize(..=LONGEST),
                    1 => [480, 1440, 2888][rng.usize(..3)] - 8 + rng.usize(..=16),
                    _ => rng.usize(..100),
                };
                if !world.send_as(from, to, len, |message| {
                    (message.more, message.urgent) = (rng.bool(), rng.u8(..8) == 0)
                }) {
                    break;
                }
            }
            let (departed, received) = (world.record(from, to).departed, world.record(to, from).received);
            assert!(departed <= received, "a message has departed before it arrived");
            is_done &= departed == MESSAGES;
        }
        if rng.u8(..64) == 0 {
            let idler = rng.usize(..size);
            world.hosts[idler].is_polling = false;
            world.run_for(TICK * rng.u32(..400));
            world.hosts[idler].is_polling = true;
        }
        is_done
    });
    // Stragglers must change nothing.
    world.run_for(Duration::from_millis(10));
    for (from, to) in pairs {
        let record = world.record(to, from);
        assert_eq!((record.received, record.departed, &record.failure), (MESSAGES, MESSAGES, &None));
    }
    world
}

#[test]
fn everything_arrives_once_and_in_order_under_loss_duplication_and_reordering() {
    let (mut resends, mut duplicates) = (0, 0);
    for seed in 0..1000 {
        let world =
            std::panic::catch_unwind(|| exchange(seed)).unwrap_or_else(|_| panic!("seed {seed} has failed"));
        let (counters, before_wrap) = (world.counters(0), Seq(0).since(Seq::FIRST).unwrap());
        assert!(counters.packets as usize > before_wrap * world.hosts.len(), "seed {seed} has not wrapped");
        (resends, duplicates) = (resends + counters.resends, duplicates + counters.duplicates);
    }
    assert!(resends > 1000 && duplicates > 1000);
}

/// All other stations send `count` messages of 4,000 bytes to station 0.
fn converge(world: &mut World, count: usize, mut meanwhile: impl FnMut(&mut World)) {
    let senders = 1..world.hosts.len();
    world.run_until(|world| {
        senders.clone().for_each(|from| world.pour(from, 0, 4000, count));
        meanwhile(world);
        senders.clone().all(|from| world.record(from, 0).departed == count)
    });
}

/// How many packets were sent once, sent again, and dropped.
fn totals(world: &World) -> [u64; 3] {
    let counters = || (0..world.hosts.len()).map(|index| world.counters(index));
    [counters().map(|c| c.packets).sum(), counters().map(|c| c.resends).sum(), world.ether.borrow().dropped]
}

/// Has station 0 stop polling, now and then, for up to `longest`.
fn stalls(longest: Duration) -> impl FnMut(&mut World) {
    let mut rng = Rng::with_seed(1);
    move |world| {
        if rng.u8(..16) == 0 {
            world.hosts[0].is_polling = false;
            world.run_for(longest.mul_f64(rng.f64().powi(4)));
            world.hosts[0].is_polling = true;
        }
    }
}

#[test]
fn only_what_was_lost_is_sent_again() {
    for loss in [0.01, 0.05, 0.3] {
        let mut world = World::star(1, 2, |_| ());
        world.ether.borrow_mut().weather.loss = loss;
        converge(&mut world, 2000, |_| ());
        let [_, resends, dropped] = totals(&world);
        assert!((1..=dropped).contains(&resends), "{resends} resends for {dropped} drops");
        assert_eq!(world.counters(0).duplicates, 0);
    }
}

#[test]
fn a_receiver_that_stalls_causes_no_resend() {
    for size in [2, 4, 9] {
        let mut world = World::star(1, size, |_| ());
        converge(&mut world, 500, stalls(Duration::from_millis(100)));
        assert_eq!(totals(&world)[1], 0, "with {size} stations");
        assert!(world.counters(1).probes > 0);
    }
}

#[test]
fn a_receive_buffer_that_is_too_small_causes_no_storm() {
    for size in [2, 40] {
        let mut world = World::star(1, size, |_| ());
        world.ether.borrow_mut().capacity = 24;
        converge(&mut world, 4000 / size, stalls(Duration::from_millis(2)));
        let [packets, resends, dropped] = totals(&world);
        assert!((1..=dropped).contains(&resends), "{resends} resends for {dropped} drops");
        assert!(resends < packets / 4, "{resends} resends for {packets} packets with {size} stations");
    }
}

#[test]
fn probes_back_off_and_memory_is_bounded_while_a_receiver_is_away() {
    let mut world = World::star(1, 3, |_| ());
    world.hosts[1].is_polling = false;
    world.run_until(|world| {
        [1, 2].into_iter().for_each(|to| world.pour(0, to, LONGEST, 300));
        world.record(0, 2).departed == 300
    });
    world.run_for(Duration::from_secs(10));
    assert!(world.record(0, 1).is_full && world.record(0, 1).sent < 20);
    assert!((5..25).contains(&world.counters(0).probes), "{:?}", world.counters(0));
    world.hosts[1].is_polling = true;
    world.run_until(|world| {
        world.record(0, 1).departed == world.record(0, 1).sent && !world.record(0, 1).is_full
    });
    assert_eq!(world.counters(0).resends, 0);
}

#[test]
fn a_pass_sends_no_more_again_than_its_cap() {
    let mut world = World::star(1, 2, |settings| settings.resends = 2);
    world.ether.borrow_mut().weather.loss = 1.0;
    world.pour(1, 0, 1400, 8);
    world.ether.borrow_mut().weather.loss = 0.0;
    let mut most = 0;
    while world.record(0, 1).received < 8 {
        let before = world.counters(1).resends;
        world.step(TICK);
        most = most.max(world.counters(1).resends - before);
    }
    assert_eq!((most, world.counters(1).resends), (2, 8));
}

#[test]
fn the_time_out_follows_the_round_trip_down_to_its_floor() {
    for floor in [200, 5000].map(Duration::from_micros) {
        let mut world = World::star(1, 2, |settings| settings.limits.floor = floor);
        converge(&mut world, 100, |_| ());
        world.ether.borrow_mut().weather.loss = 1.0;
        let (start, probes) = (world.now(), world.counters(1).probes);
        world.send(1, 0, 8);
        world.run_until(|world| world.counters(1).probes > probes);
        assert!((floor..floor + 2 * TICK).contains(&(world.now() - start)));
    }
}

#[test]
fn a_burst_shares_packets_unless_packing_is_off() {
    for (packing, packets) in [(true, 1), (false, 8)] {
        let mut world = World::star(1, 2, |settings| settings.packing = packing);
        (0..8).for_each(|_| assert!(world.send_as(1, 0, 8, |message| message.more = true)));
        world.step(TICK);
        assert_eq!(world.counters(1).packets, packets);
        world.run_until(|world| world.record(0, 1).received == 8);
    }
}
