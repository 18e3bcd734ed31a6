//! Chooses how large data moves, by timing live transfers.
//!
//! No fixed crossover is right: the pipeline is five times faster between some pairs of cores than between
//! others, and ranks move. So each size class runs its best method for a while, and now and then gives
//! one run to a loser. The more often and the more badly a method loses, the longer it waits.

use std::time::Duration;

use corewire_btl::SingleCopy;

/// A method is judged on at least this many bytes.
const RUN: usize = 2 << 20;
/// How many runs a loser waits after its first loss, and at most.
const PATIENCE: (u32, u32) = (2, 64);
/// That is multiplied by the square of how much slower it was, up to so many runs.
const LONGEST_WAIT: u32 = 256;
/// Each class holds sizes four times those of the last, from 128 KiB or less to above 8 MiB.
const CLASSES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Method {
    /// Through the transport's fragments, with both sides copying at once.
    #[default]
    Pipeline,
    /// The same through so few fragments that they stay in the caches, which some CPUs like and others hate.
    Tight,
    /// The receiver reads one half directly, while the sender writes the other.
    Split,
    /// The receiver reads it all directly, so a sender that is computing does not hold it up.
    Read,
}

impl Method {
    pub const ALL: [Self; 4] = [Self::Pipeline, Self::Tight, Self::Split, Self::Read];

    pub fn name(self) -> &'static str {
        ["pipeline", "tight", "split", "read"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    /// Seconds for a byte in its last run. 0 before the first, so that each method gets one.
    cost: f64,
    patience: u32,
    wait: u32,
}

#[derive(Debug, Default)]
struct Contest {
    field: &'static [Method],
    running: Method,
    best: Method,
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
            SingleCopy::No => &[Method::Pipeline, Method::Tight],
            SingleCopy::Possible => &Method::ALL,
            SingleCopy::Preferred => &[Method::Split, Method::Read],
        };
        let contest = self.contest(len);
        if contest.field != field {
            *contest = Contest { field, running: field[0], best: field[0], ..Contest::default() };
        }
        contest.running
    }

    /// Notes that a transfer of `len` bytes by `method` took `time` of its own.
    pub fn record(&mut self, len: usize, method: Method, time: Duration) {
        let contest = self.contest(len);
        if method == contest.running {
            (contest.bytes, contest.time) = (contest.bytes + len, contest.time + time);
            if contest.bytes >= RUN {
                contest.end_run();
            }
        }
    }

    fn contest(&mut self, len: usize) -> &mut Contest {
        let class = (len.saturating_sub(1) >> 15).max(1).ilog2() as usize / 2;
        &mut self.0[class.min(CLASSES - 1)]
    }
}

impl Contest {
    fn end_run(&mut self) {
        let Self { field, running, best: former, records, .. } = self;
        records[*running as usize].cost = self.time.as_secs_f64() / self.bytes as f64;
        (self.bytes, self.time) = (0, Duration::ZERO);

        let cost = |method: Method| records[method as usize].cost;
        let best = field.iter().copied().min_by(|&a, &b| cost(a).total_cmp(&cost(b))).unwrap_or_default();
        if best != *former {
            // One bad run may have been noise, so it soon gets another.
            let record = &mut records[*former as usize];
            (record.patience, record.wait) = (PATIENCE.0, PATIENCE.0);
        } else if *running != best {
            let ratio = cost(*running) / cost(best);
            let record = &mut records[*running as usize];
            record.patience = (record.patience * 4).clamp(PATIENCE.0, PATIENCE.1);
            record.wait = ((f64::from(record.patience) * ratio * ratio) as u32).min(LONGEST_WAIT);
        } else {
            records.iter_mut().for_each(|record| record.wait = record.wait.saturating_sub(1));
        }
        let due = field.iter().copied().find(|&method| method != best && records[method as usize].wait == 0);
        (*running, *former) = (due.unwrap_or(best), best);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs 1 MiB transfers at the given GB/s for each method, and counts how often each is chosen.
    fn simulate(
        chooser: &mut Chooser,
        single_copy: SingleCopy,
        speeds: [f64; 4],
        transfers: usize,
    ) -> [usize; 4] {
        let mut chosen = [0; 4];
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
        assert!(simulate(&mut chooser, SingleCopy::Possible, [25.0, 8.0, 17.0, 9.0], 4000)[0] > 3860);
        assert!(simulate(&mut chooser, SingleCopy::Possible, [5.0, 2.0, 17.0, 9.0], 4000)[2] > 3860);
        assert!(simulate(&mut chooser, SingleCopy::Possible, [25.0, 8.0, 17.0, 9.0], 4000)[0] > 3400);
    }

    #[test]
    fn only_the_methods_that_the_transport_allows_are_tried() {
        let mut chooser = Chooser::default();
        assert_eq!(simulate(&mut chooser, SingleCopy::Preferred, [25.0, 8.0, 17.0, 9.0], 100)[..2], [0, 0]);
        assert_eq!(simulate(&mut chooser, SingleCopy::No, [5.0, 2.0, 17.0, 9.0], 100)[2..], [0, 0]);
    }
}
