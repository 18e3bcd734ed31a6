//! Chooses how large data moves, by timing live transfers.
//!
//! No fixed crossover is right: the pipeline is five times faster between some pairs of cores than between
//! others, and ranks move. So each size class runs its best method for a while, and now and then gives
//! one run to a loser. The more often and the more badly a method loses, the longer it waits.
//!
//! A change of method drains the pipeline and finds cold caches. So a method warms up before it is timed, and
//! neither noise nor a near tie unseats the best.
//!
//! It reckons in integers, since the host may trap floating-point exceptions.

use std::time::Duration;

use corewire_btl::{Bulk, SingleCopy};

/// A method is judged on at least this many bytes.
const RUN: usize = 2 << 20;
/// How many runs a loser waits after its first loss, and at most.
const PATIENCE: (u32, u32) = (8, 64);
/// That is multiplied by the square of how much slower it was, up to so many runs.
const LONGEST_WAIT: u32 = 1024;
/// A challenger wins only if its cost is below so many hundredths of the best's.
const MARGIN: u128 = 97;
/// The best's cost is a moving average, in which a run has one part in so many.
const SMOOTHING: u64 = 4;
/// The highest cost, at which a mebibyte takes over a quarter of an hour. It keeps the arithmetic in range.
const HIGHEST_COST: u128 = 1 << 40;
/// Each class holds sizes four times those of the last, from 128 KiB or less to above 8 MiB.
pub const CLASSES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// Through the transport's fragments, with both sides copying at once.
    #[default]
    Pipeline,
    /// The same through so few fragments that they stay in the caches, which some CPUs like and others hate.
    Tight,
    /// The receiver reads one half directly, while the sender writes the other.
    Split,
    /// The receiver reads it all directly.
    Read,
    /// The pipeline with non-temporal stores, which wins between some far cores and loses between near ones.
    Stream,
}

impl Method {
    pub const ALL: [Self; 5] = [Self::Pipeline, Self::Tight, Self::Split, Self::Read, Self::Stream];

    pub fn name(self) -> &'static str {
        ["pipeline", "tight", "split", "read", "stream"][self as usize]
    }

    /// What it asks of a transport that it sends messages by.
    pub fn bulk(self) -> Bulk {
        match self {
            Self::Tight => Bulk::Tight,
            Self::Stream => Bulk::Streaming,
            _ => Bulk::Rotating,
        }
    }

    /// Whether it copies between the two processes.
    pub fn is_direct(self) -> bool {
        matches!(self, Self::Split | Self::Read)
    }

    /// The method with this `number` on the wire.
    pub fn numbered(number: u32) -> Option<Self> {
        Self::ALL.get(number as usize).copied()
    }

    /// The same, if it sends the data in messages.
    pub fn of_messages(number: u32) -> Option<Self> {
        Self::numbered(number).filter(|method| !method.is_direct())
    }

    /// How many bytes it moves before it is up to speed. The pipeline goes once through all its fragments.
    fn warm_up(self) -> usize {
        if matches!(self, Self::Pipeline | Self::Stream) { 4 << 20 } else { 1 << 20 }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    /// Nanoseconds for a mebibyte, lately. 0 before the first run.
    cost: u64,
    patience: u32,
    wait: u32,
}

#[derive(Debug, Default)]
struct Contest {
    field: &'static [Method],
    running: Method,
    best: Method,
    /// What is left of the running method's warm-up.
    cold: usize,
    bytes: usize,
    time: Duration,
    records: [Record; Method::ALL.len()],
}

#[derive(Debug, Default)]
pub struct Chooser([Contest; CLASSES]);

impl Chooser {
    /// The method for a transfer of `len` bytes.
    pub fn choose(&mut self, len: usize, single_copy: SingleCopy) -> Method {
        let field: &[Method] = match single_copy {
            SingleCopy::No => &[Method::Pipeline, Method::Stream, Method::Tight],
            SingleCopy::Possible => {
                &[Method::Pipeline, Method::Split, Method::Stream, Method::Tight, Method::Read]
            }
            SingleCopy::Preferred => &[Method::Split, Method::Read],
        };
        let contest = self.contest(len);
        if contest.field != field {
            let first = field[0];
            *contest =
                Contest { field, running: first, best: first, cold: first.warm_up(), ..Contest::default() };
            // First runs come one by one, the likeliest winners first, so that a short program is not all trials.
            for (place, &method) in (0..).zip(&field[1..]) {
                contest.records[method as usize].wait = 1 + place * PATIENCE.0;
            }
        }
        contest.running
    }

    /// The method that the next transfer of `len` bytes would get, if nothing changes.
    pub fn foresee(&mut self, len: usize) -> Method {
        self.contest(len).running
    }

    /// Notes that a transfer of `len` bytes by `method` took `time` of its own.
    pub fn record(&mut self, len: usize, method: Method, time: Duration) {
        let contest = self.contest(len);
        if method != contest.running {
            return;
        }
        if len <= contest.cold {
            contest.cold -= len;
            return;
        }
        (contest.cold, contest.bytes, contest.time) = (0, contest.bytes + len, contest.time + time);
        if contest.bytes >= RUN {
            contest.end_run();
        }
    }

    fn contest(&mut self, len: usize) -> &mut Contest {
        &mut self.0[class_of(len)]
    }
}

/// The class of size that a transfer of `len` bytes is in.
pub fn class_of(len: usize) -> usize {
    ((len.saturating_sub(1) >> 15).max(1).ilog2() as usize / 2).min(CLASSES - 1)
}

impl Contest {
    fn end_run(&mut self) {
        let Self { field, running, best: former, cold, records, .. } = self;
        let seen = ((self.time.as_nanos() << 20) / self.bytes as u128).clamp(1, HIGHEST_COST) as u64;
        let known = &mut records[*running as usize].cost;
        (self.bytes, self.time) = (0, Duration::ZERO);
        // One run in which a rank lost its CPU may take any time at all.
        *known = if running == former && *known > 0 {
            ((SMOOTHING - 1) * *known + seen.min(2 * *known)).div_ceil(SMOOTHING)
        } else {
            seen
        };

        let costs = records.map(|record| u128::from(record.cost));
        let cost = |method| costs[method as usize] * if method == *former { MARGIN } else { 100 };
        let best = field
            .iter()
            .copied()
            .filter(|&method| cost(method) > 0)
            .min_by_key(|&method| cost(method))
            .unwrap_or_default();
        if best != *former {
            // One bad run may have been noise, so it soon gets another.
            let record = &mut records[*former as usize];
            (record.patience, record.wait) = (2, 2);
        } else if *running != best {
            let (slow, fast) = (cost(*running), cost(best).max(1));
            let record = &mut records[*running as usize];
            record.patience = (record.patience * 4).clamp(PATIENCE.0, PATIENCE.1);
            record.wait =
                (u128::from(record.patience) * slow.pow(2) / fast.pow(2)).min(LONGEST_WAIT.into()) as u32;
        } else {
            records.iter_mut().for_each(|record| record.wait = record.wait.saturating_sub(1));
        }
        let due = field.iter().copied().find(|&method| method != best && records[method as usize].wait == 0);
        let next = due.unwrap_or(best);
        if next != *running {
            *cold = next.warm_up();
        }
        (*running, *former) = (next, best);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 1 MiB transfers at the given GB/s for each method, with `stream` at 1, and counts how often each is chosen.
    fn simulate(
        chooser: &mut Chooser,
        single_copy: SingleCopy,
        speeds: [f64; 4],
        transfers: usize,
    ) -> [usize; 5] {
        let (mut chosen, [pipeline, tight, split, read]) = ([0; 5], speeds);
        let speeds = [pipeline, tight, split, read, 1.0];
        for _ in 0..transfers {
            let method = chooser.choose(1 << 20, single_copy);
            chooser.record(1 << 20, method, Duration::from_secs_f64(1e-3 / speeds[method as usize]));
            chosen[method as usize] += 1;
        }
        chosen
    }

    #[test]
    fn the_fastest_method_takes_nearly_every_transfer_and_a_new_winner_is_found() {
        let mut chooser = Chooser::default();
        assert!(simulate(&mut chooser, SingleCopy::Possible, [25.0, 8.0, 17.0, 9.0], 8000)[0] > 7760);
        assert!(simulate(&mut chooser, SingleCopy::Possible, [5.0, 2.0, 17.0, 9.0], 8000)[2] > 7760);
        // Nothing tells of a loser that has become faster, so this takes until its next run.
        assert!(simulate(&mut chooser, SingleCopy::Possible, [25.0, 8.0, 17.0, 9.0], 8000)[0] > 6200);
    }

    #[test]
    fn neither_a_stall_nor_a_near_tie_unseats_the_best() {
        let mut chooser = Chooser::default();
        simulate(&mut chooser, SingleCopy::No, [25.0, 17.0, 0.0, 0.0], 1000);
        simulate(&mut chooser, SingleCopy::No, [0.01, 17.0, 0.0, 0.0], 2);
        assert_eq!(chooser.contest(1 << 20).best, Method::Pipeline);
        assert!(simulate(&mut chooser, SingleCopy::No, [25.0, 25.5, 0.0, 0.0], 4000)[0] > 3800);
    }

    #[test]
    fn a_method_is_not_judged_by_its_cold_start() {
        let (mut chooser, mut last, mut since) = (Chooser::default(), Method::Tight, 0);
        for _ in 0..1000 {
            let method = chooser.choose(1 << 20, SingleCopy::No);
            (since, last) = (if method == last { since + 1 } else { 0 }, method);
            let micros = match method {
                Method::Pipeline if since < 4 => 200,
                Method::Pipeline => 40,
                _ => 60,
            };
            chooser.record(1 << 20, method, Duration::from_micros(micros));
        }
        assert_eq!(chooser.contest(1 << 20).best, Method::Pipeline);
    }

    #[test]
    fn a_run_may_take_no_time_or_a_year() {
        for times in [[0, 0], [0, 1 << 25], [1 << 25, 0]] {
            let mut chooser = Chooser::default();
            for _ in 0..1000 {
                let method = chooser.choose(1 << 20, SingleCopy::No);
                chooser.record(1 << 20, method, Duration::from_secs(times[(method as usize).min(1)]));
            }
            assert_eq!(times[(chooser.contest(1 << 20).best as usize).min(1)], 0);
        }
    }

    #[test]
    fn only_the_methods_that_the_transport_allows_are_tried() {
        let mut chooser = Chooser::default();
        assert_eq!(simulate(&mut chooser, SingleCopy::Preferred, [25.0, 8.0, 17.0, 9.0], 100)[..2], [0, 0]);
        assert_eq!(simulate(&mut chooser, SingleCopy::No, [5.0, 2.0, 17.0, 9.0], 100)[2..4], [0, 0]);
    }
}
