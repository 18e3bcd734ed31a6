//! When an acknowledgement rides, and when it goes alone.

use super::world::{LATENCY, TICK, World};
use crate::protocol::link::ACK_DELAY;

const TICKS: usize = 7;

/// Station 0 has just ended the pass that brought it a message. Also returns its count of lone acknowledgements
/// before that.
fn delivered(urgent: bool) -> (World, u64) {
    let mut world = World::star(1, 2, |settings| settings.ack_ticks = TICKS);
    world.step(TICK);
    let acks = world.counters(0).acks;
    world.send_as(1, 0, 8, |message| message.urgent = urgent);
    world.step(LATENCY);
    assert_eq!((world.record(0, 1).received, world.record(1, 0).departed), (1, 0));
    (world, acks)
}

#[test]
fn they_ride_on_replies() {
    let (mut world, _) = delivered(false);
    let acks = |world: &World| [0, 1].map(|index| world.counters(index).acks);
    let before = acks(&world);
    for turn in 0..200 {
        world.send(turn % 2, 1 - turn % 2, 8);
        world.step(LATENCY);
    }
    assert_eq!((acks(&world), world.record(1, 0).departed), (before, 100));
}

#[test]
fn one_goes_alone_after_the_set_number_of_passes() {
    let (mut world, acks) = delivered(false);
    for _ in 0..TICKS {
        assert_eq!(world.counters(0).acks, acks);
        world.step(TICK);
    }
    assert_eq!(world.counters(0).acks, acks + 1);
}

#[test]
fn one_goes_at_once_for_an_urgent_message() {
    let (world, acks) = delivered(true);
    assert_eq!(world.counters(0).acks, acks + 1);
}

#[test]
fn one_goes_at_once_when_passes_are_rare() {
    let (mut world, acks) = delivered(false);
    world.send(0, 1, 8);
    world.send(1, 0, 8);
    world.step(ACK_DELAY + TICK);
    assert_eq!((world.record(0, 1).received, world.counters(0).acks), (2, acks + 1));
}

#[test]
fn one_goes_before_sleep() {
    let (mut world, _) = delivered(false);
    assert!(world.hosts[0].station.settle().unwrap() > ACK_DELAY);
    world.hosts[0].is_polling = false;
    world.step(LATENCY);
    assert_eq!(world.record(1, 0).departed, 1);
}
