//! Seeded runs of the table beside a plain list that answers each question by looking at every entry.

use corewire_btl::Gpu;
use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};

use super::*;

const LIMIT: Load = Load { entries: 5, bytes: 24 };

#[derive(Clone, Debug)]
enum Step {
    Acquire(Span, Class),
    Release(usize),
    Invalidate(Span),
    Evict,
}

fn step() -> impl Strategy<Value = Step> {
    let span =
        || (0..48usize, prop_oneof![8 => 1..8usize, 1 => 8..30usize]).prop_map(|(at, len)| Span::at(at, len));
    let rights = select(vec![Rights::LOCAL_READ, Rights::LOCAL_READ, Rights::REMOTE_READ, Rights::all()]);
    let class = (rights, prop::bool::weighted(0.1), prop::bool::weighted(0.8)).prop_map(
        |(rights, on_device, kept)| Class {
            rights,
            device: on_device.then_some(Device::Gpu(Gpu::Cuda(0))),
            kept,
        },
    );
    prop_oneof![
        10 => (span(), class).prop_map(|(span, class)| Step::Acquire(span, class)),
        11 => any::<usize>().prop_map(Step::Release),
        1 => span().prop_map(Step::Invalidate),
        1 => Just(Step::Evict),
    ]
}

struct Plain {
    pin: usize,
    span: Span,
    class: Class,
    listed: bool,
}

/// The table and its model. A pin is the number of the step that made it.
struct Pair {
    table: Table<usize>,
    /// In order of last release.
    plain: Vec<Plain>,
    /// With the pin that each is on, and the span that it was taken for.
    leases: Vec<(Lease, usize, Span)>,
}

impl Pair {
    fn acquire(&mut self, fresh: usize, span: Span, wanted: Class) {
        let fits = |entry: &&Plain| {
            let Class { rights, device, .. } = entry.class;
            let allowed = wanted.rights == rights || wanted.rights == Rights::LOCAL_READ || rights.is_all();
            entry.listed && entry.span.contains(span) && allowed && device == wanted.device
        };
        let candidates: Vec<_> = self.plain.iter().filter(fits).map(|entry| entry.pin).collect();
        let lease = if let Some(key) = self.table.find(span, wanted) {
            assert!(candidates.contains(&self.table.get(key).pin));
            self.table.lease(key, span)
        } else {
            assert_eq!(candidates, []);
            let wide = if wanted.kept { self.table.widened(span, wanted) } else { span };
            let peers = || self.plain.iter().filter(|entry| entry.listed && entry.class == wanted);
            let was_pinned = |at| peers().any(|entry| entry.span.contains(Span::at(at, 1)));
            assert!(wide.contains(span) && wide.len() / 2 <= span.len());
            assert!((wide.start..span.start).chain(span.end..wide.end).all(was_pinned));
            self.unlist(|entry| entry.class == wanted && wide.contains(entry.span));
            self.plain.push(Plain { pin: fresh, span: wide, class: wanted, listed: true });
            self.table.insert(Pinned { pin: fresh, span: wide, class: wanted }, span)
        };
        let pin = self.table.leased(&lease).pin;
        self.leases.push((lease, pin, span));
    }

    fn release(&mut self, which: usize) {
        let (lease, pin, _) = self.leases.swap_remove(which % self.leases.len());
        self.table.release(lease);
        let mut entry = self.plain.remove(self.plain.iter().position(|entry| entry.pin == pin).unwrap());
        let anchored = self.leases.iter().any(|&(_, on, span)| on == pin && span == entry.span);
        entry.listed &=
            anchored || entry.class.kept && (self.is_leased(pin) || entry.span.len() <= LIMIT.bytes);
        self.plain.push(entry);
        while self.idle().count() > LIMIT.entries
            || self.idle().map(|entry| entry.span.len()).sum::<usize>() > LIMIT.bytes
        {
            self.evict();
        }
    }

    /// Evicts from the model alone.
    fn evict(&mut self) -> Option<usize> {
        let (pin, len) = self.idle().next().map(|entry| (entry.pin, entry.span.len()))?;
        self.unlist(|entry| entry.pin == pin);
        Some(len)
    }

    fn unlist(&mut self, test: impl Fn(&Plain) -> bool) {
        self.plain.iter_mut().for_each(|entry| entry.listed &= !test(entry));
    }

    fn is_leased(&self, pin: usize) -> bool {
        self.leases.iter().any(|&(_, on, _)| on == pin)
    }

    fn idle(&self) -> impl Iterator<Item = &Plain> {
        self.plain.iter().filter(|entry| entry.listed && !self.is_leased(entry.pin))
    }

    /// Both must have retired the same entries, and hold the same.
    fn compare(&mut self) {
        let (live, dead): (Vec<_>, Vec<_>) = std::mem::take(&mut self.plain)
            .into_iter()
            .partition(|entry| entry.listed || self.is_leased(entry.pin));
        let mut expected: Vec<_> = dead.iter().map(|entry| entry.pin).collect();
        let mut retired: Vec<_> = std::iter::from_fn(|| self.table.pop_retired()).collect();
        expected.sort_unstable();
        retired.sort_unstable();
        assert_eq!(retired, expected);
        assert_eq!(
            self.table.load(),
            Load { entries: live.len(), bytes: live.iter().map(|entry| entry.span.len()).sum() }
        );
        assert!(self.leases.iter().all(|(lease, pin, _)| self.table.leased(lease).pin == *pin));
        self.plain = live;
    }
}

#[test]
fn the_table_finds_keeps_and_retires_what_a_plain_list_does() {
    let config =
        Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let run = |steps: Vec<Step>| {
        let mut pair = Pair { table: Table::new(LIMIT), plain: Vec::new(), leases: Vec::new() };
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Acquire(span, class) => pair.acquire(number, span, class),
                Step::Release(_) if pair.leases.is_empty() => {}
                Step::Release(which) => pair.release(which),
                Step::Invalidate(gone) => {
                    pair.table.withdraw_if(gone, |entry| entry.class.kept);
                    pair.unlist(|entry| entry.class.kept && entry.span.overlaps(gone));
                }
                Step::Evict => assert_eq!(pair.table.evict(), pair.evict()),
            }
            pair.compare();
        }
        assert_eq!(pair.table.drain().count(), pair.plain.len());
        Ok(())
    };
    TestRunner::new(config).run(&vec(step(), 0..200), run).unwrap();
}
