//! The plots: what is done to the ranks, and when.

use std::{
    env,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use corewire_conformance::Outcome;
use rustix::process::Signal;

use crate::{
    director::{Director, Record},
    footprint::Footprint,
    network::{Name, Network, SEATS},
    script::Work,
};

const BLOWS_IN_A_ROUND: usize = 8;
/// The longest time between two blows. A stop lasts two of them, which is far below any silence.
const PAUSE: Duration = Duration::from_millis(400);
/// A small job mostly waits for a death to be noticed, so several run at once.
const JOBS_AT_ONCE: usize = 4;
/// Pools grow to their busiest moment, so the second half of a run may hold this much more than the first.
const SLACK: Footprint = Footprint { heap: 8 << 20, shared: 8 << 20, mappings: 2, descriptors: 2 };

/// Eight ranks talk while one after another is killed, closed, disconnected, stopped or made to compute. Between rounds they settle.
pub fn chaos(network: Network) -> Outcome {
    let (seed, length) = (variable("CHAOS_SEED", 1)?, Duration::from_secs(variable("CHAOS_SECONDS", 3)?));
    let record = Director::stage(seed, network, |director| {
        (0..SEATS).try_for_each(|seat| director.start(Name(seat)))?;
        director.settle()?;
        let started = Instant::now();
        // It takes two rounds to see growth.
        for _ in (0..).take_while(|&round| round < 2 || started.elapsed() < length) {
            director.resume();
            (0..BLOWS_IN_A_ROUND).try_for_each(|_| strike(director))?;
            director.settle()?;
        }
        Ok(())
    })?;
    let Record { work: Work { checked, failed }, kills, closes, disconnects, footprints } = record;
    println!(
        "{network}: {kills} kills, {closes} closes, {disconnects} disconnects, {checked} operations checked, {failed} failed by an end"
    );
    for (name, samples) in footprints {
        // The first sample is from before the traffic.
        let (early, late) = samples[1..].split_at((samples.len() - 1) / 2);
        let (early, late) = (Footprint::peak(early), Footprint::floor(late));
        println!(
            "{network}: {name} held at most {early} in the first half, and at least {late} in the second"
        );
        if !late.beyond(&early).is_within(&SLACK) {
            return Err(format!("with CHAOS_SEED={seed}: {name} has grown from {early} to {late}").into());
        }
    }
    Ok(())
}

/// Replaces one rank, perhaps while another, or the same one, is stopped or computes.
fn strike(director: &mut Director) -> Outcome {
    let living = director.living();
    let mortal: Vec<_> = living.iter().copied().filter(|name| name.is_mortal()).collect();
    let (victim, stopped) = (director.dice.pick(&mortal), director.dice.pick(&living));
    if director.dice.one_in(2) {
        director.signal(stopped, Signal::STOP)?;
    }
    for name in [victim, director.dice.pick(&living)] {
        if director.dice.one_in(3) {
            director.compute(name, PAUSE);
        }
    }
    director.pause(PAUSE)?;
    match director.dice.below(6) {
        0 => director.close(victim),
        way @ (1 | 2) => director.disconnect(victim, way == 1),
        _ => director.kill(victim)?,
    }
    director.start(victim.successor())?;
    director.pause(PAUSE)?;
    director.signal(stopped, Signal::CONT)?;
    // Otherwise a rank that is slow to open would seldom live to talk.
    if director.dice.one_in(2) { director.await_openings() } else { Ok(()) }
}

/// Ranks compute for longer than the silence while the others talk to them: some since they opened, and some since
/// the midst of their traffic. Two of them are killed meanwhile, and the rest must lose nothing.
pub fn computing(network: Network) -> Outcome {
    const SILENCE: Duration = Duration::from_secs(3);
    let (absence, seed) = (SILENCE * 3 / 2, variable("CHAOS_SEED", 1)?);
    // In each pair, only the second has shm.
    let [talkers, veterans, newcomers, victims] = [[0, 2], [1, 3], [8, 4], [7, 5]].map(|pair| pair.map(Name));
    let record = Director::stage(seed, network, |director| {
        director.silence = Some(SILENCE);
        [talkers, veterans, victims].concat().into_iter().try_for_each(|name| director.start(name))?;
        director.settle()?;
        director.resume();
        director.pause_for(PAUSE)?;
        newcomers.into_iter().try_for_each(|name| director.start(name))?;
        [veterans, newcomers, victims].concat().into_iter().for_each(|name| director.compute(name, absence));
        for victim in victims {
            director.pause_for(PAUSE / 4)?;
            director.pause(PAUSE)?;
            director.kill(victim)?;
        }
        director.pause_for(absence)?;
        director.settle()
    })?;
    let Work { checked, failed } = record.work;
    println!("{network}: {checked} operations checked, {failed} failed by an end");
    Ok(())
}

/// Many jobs of three ranks, one of which is killed. Each has the next seed.
pub fn kills(network: Network) -> Outcome {
    let (first, count) = (variable("CHAOS_SEED", 1)?, variable("CHAOS_KILLS", JOBS_AT_ONCE as u64)?);
    let (next, checked, hits) = (AtomicU64::new(0), AtomicU64::new(0), AtomicU64::new(0));
    let work = || -> Result<(), String> {
        while let job = next.fetch_add(1, Relaxed)
            && job < count
        {
            let record = Director::stage(first + job, network, kill_one)
                .inspect_err(|_| next.store(count, Relaxed))?;
            checked.fetch_add(record.work.checked, Relaxed);
            hits.fetch_add((record.work.failed > 0).into(), Relaxed);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let workers = [(); JOBS_AT_ONCE].map(|()| scope.spawn(work));
        workers.into_iter().try_for_each(|worker| worker.join().expect("a job's panic is caught"))
    })?;
    println!(
        "{network}: {count} kills, of which {hits:?} failed an operation; {checked:?} operations checked"
    );
    Ok(())
}

fn kill_one(director: &mut Director) -> Outcome {
    const LIFE: Duration = Duration::from_millis(200);
    (0..3).try_for_each(|seat| director.start(Name(seat)))?;
    // The last to open has only just been introduced, so the shortest pauses end while it connects.
    director.await_openings()?;
    director.pause(LIFE)?;
    if director.dice.one_in(6) {
        // All are asleep, and nothing but the death will wake them.
        director.settle()?;
    } else if director.dice.one_in(3) {
        director.compute(Name(1), 2 * LIFE);
        director.pause_for(LIFE / 4)?;
    }
    director.kill(Name(1))?;
    director.pause(LIFE)?;
    director.settle()?;
    director.resume();
    director.pause(LIFE / 4)?;
    director.settle()
}

fn variable(name: &str, default: u64) -> Outcome<u64> {
    env::var(name).map_or(Ok(default), |text| text.parse().map_err(|_| format!("{name} is no number").into()))
}
