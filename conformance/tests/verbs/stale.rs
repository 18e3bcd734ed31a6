//! The registration cache with pages that really are pinned: a stale registration would move the wrong bytes.

use corewire::{Context, RegionFlags, btl::params::Config};
use corewire_conformance::{Job, Outcome, Seat, Subject, one_sided::Regions};
use corewire_rcache::monitor::Subscriber;

use crate::remap::{Change, Victim, while_unmapping};

const LEN: usize = 256 << 10;
/// What is moved of it, from its middle.
const PART: std::ops::Range<usize> = LEN / 2..LEN / 2 + 10_000;

pub fn all(subject: &Subject) -> Vec<Job> {
    let case = |(name, change)| {
        let name = format!("stale::the_data_is_right_after_{name}");
        subject.job(&name, 2, move |seat| never_stale(seat, change))
    };
    let mut all = Vec::from(Change::ALL.map(case));
    all.push(subject.job("stale::the_data_is_wrong_if_the_host_hides_an_unmapping", 2, stale_if_hidden));
    all.push(subject.job("stale::ten_thousand_transfers_make_one_registration", 2, registered_once));
    all
}

/// Rank 0's end of a case. Rank 1 only lends a region.
struct Origin<'a> {
    context: &'a Context,
    regions: &'a Regions,
    /// It never changes its pages, so it shows what the region really holds.
    witness: Vec<u8>,
}

impl Origin<'_> {
    fn run(seat: &Seat<'_>, monitor: &str, case: impl FnOnce(Origin<'_>) -> Outcome) -> Outcome {
        let context: Context = seat.options()?.set("MEMORY_MONITOR", monitor)?.join()?;
        let regions = Regions::share(&context, context.allocate(PART.len(), RegionFlags::ALL_RIGHTS)?)?;
        if seat.index == 0 {
            case(Origin { context: &context, regions: &regions, witness: vec![0; PART.len()] })?;
        }
        seat.finish(context)
    }

    fn put(&self, source: &[u8]) -> Outcome {
        self.context.put_and_wait(source, self.regions.at(0))?;
        Ok(self.context.flush(None)?)
    }

    /// Puts bytes of one value from the victim, and gets others into it. Says whether each arrived.
    fn exchange(&mut self, victim: &mut Victim, byte: u8) -> Outcome<[bool; 2]> {
        victim.fill(byte);
        // SAFETY: the victim is borrowed, and has no other reference.
        let part = unsafe { &mut victim.bytes().as_mut()[PART] };
        self.put(part)?;
        self.context.get_and_wait(&mut self.witness, self.regions.at(0))?;
        let was_put = self.witness.iter().all(|&found| found == byte);
        self.witness.fill(!byte);
        self.put(&self.witness)?;
        self.context.get_and_wait(part, self.regions.at(0))?;
        Ok([was_put, *part == self.witness])
    }
}

fn never_stale(seat: &Seat<'_>, change: Change) -> Outcome {
    const ROUNDS: u8 = 5;
    Origin::run(seat, "userfaultfd", |mut origin| {
        let (context, mut victim) = (origin.context, Victim::new(change, LEN)?);
        let mut rounds = || {
            for round in 1..=ROUNDS {
                assert_eq!(origin.exchange(&mut victim, round)?, [true; 2]);
                victim.replace()?;
            }
            Ok(())
        };
        rounds()?;
        // System V memory cannot be watched, so it is not cached.
        let was_cached = seat.counter(context, "cache_invalidations")? > 0;
        assert_eq!(was_cached, change != Change::Shmdt);

        let watcher = Subscriber::new(&Config::new(corewire_rcache::PARAMS.iter().copied())?)?;
        while_unmapping(|bytes| _ = watcher.subscribe(bytes.addr().get(), bytes.len()), rounds)
    })
}

/// The control for the others: it shows that they can fail.
fn stale_if_hidden(seat: &Seat<'_>) -> Outcome {
    Origin::run(seat, "external", |mut origin| {
        let mut victim = Victim::new(Change::Munmap, LEN)?;
        assert_eq!(origin.exchange(&mut victim, 1)?, [true; 2]);
        victim.replace()?;
        assert_eq!(origin.exchange(&mut victim, 2)?, [false; 2]);
        corewire::memory_released(victim.bytes().addr().get(), LEN);
        assert_eq!(origin.exchange(&mut victim, 3)?, [true; 2]);
        Ok(())
    })
}

fn registered_once(seat: &Seat<'_>) -> Outcome {
    Origin::run(seat, "userfaultfd", |origin| {
        let (before, source) = (seat.counter(origin.context, "registrations")?, vec![7; LEN]);
        (0..10_000).try_for_each(|_| origin.put(&source[PART][..1000]))?;
        assert_eq!(seat.counter(origin.context, "registrations")? - before, 1);
        Ok(())
    })
}
