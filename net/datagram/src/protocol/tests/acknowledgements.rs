//! When an acknowledgement rides, and when it goes alone.

use super::simulation::{LATENCY, Simulation, TICK};
use crate::protocol::connection::ACK_DELAY;

const TICKS: usize = 7;

/// Node 0 has just ended the pass that brought it a message. Also returns its count of lone acknowledgements
/// before that.
fn delivered(urgent: bool) -> (Simulation, u64) {
    let mut sim = Simulation::star(1, 2, |settings| settings.ack_ticks = TICKS);
    sim.step(TICK);
    let acks = sim.counters(0).acks;
    sim.send_as(1, 0, 8, |message| message.urgent = urgent);
    sim.step(LATENCY);
    assert_eq!((sim.record(0, 1).received, sim.record(1, 0).departed), (1, 0));
    (sim, acks)
}

#[test]
fn they_ride_on_replies() {
    let (mut sim, _) = delivered(false);
    let acks = |sim: &Simulation| [0, 1].map(|index| sim.counters(index).acks);
    let before = acks(&sim);
    for turn in 0..200 {
        sim.send(turn % 2, 1 - turn % 2, 8);
        sim.step(LATENCY);
    }
    assert_eq!((acks(&sim), sim.record(1, 0).departed), (before, 100));
}

#[test]
fn one_goes_alone_after_the_set_number_of_passes() {
    let (mut sim, acks) = delivered(false);
    for _ in 0..TICKS {
        assert_eq!(sim.counters(0).acks, acks);
        sim.step(TICK);
    }
    assert_eq!(sim.counters(0).acks, acks + 1);
}

#[test]
fn one_goes_at_once_for_an_urgent_message() {
    let (sim, acks) = delivered(true);
    assert_eq!(sim.counters(0).acks, acks + 1);
}

#[test]
fn one_goes_at_once_when_passes_are_rare() {
    let (mut sim, acks) = delivered(false);
    sim.send(0, 1, 8);
    sim.send(1, 0, 8);
    sim.step(ACK_DELAY + TICK);
    assert_eq!((sim.record(0, 1).received, sim.counters(0).acks), (2, acks + 1));
}

#[test]
fn one_goes_before_sleep() {
    let (mut sim, _) = delivered(false);
    assert!(sim.hosts[0].node.settle().unwrap() > ACK_DELAY);
    sim.hosts[0].is_polling = false;
    sim.step(LATENCY);
    assert_eq!(sim.record(1, 0).departed, 1);
}
