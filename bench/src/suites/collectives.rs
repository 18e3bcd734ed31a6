//! Collectives between two ranks: the work of `yardstick/mpi_patterns.c`. Each round writes the first word of every cache
//! line of its input afresh, and checks those of its result.

use std::{cell::Cell, time::Instant};

use anyhow::{Result, ensure};
use corewire_capi::{CW_ALLREDUCE, CW_ALLTOALL, CW_BARRIER, CW_BROADCAST, cw_group};

use crate::{
    api::Context,
    buffer::Buffer,
    cpus, crew,
    figure::{Figure, Placement},
    pair::Pair,
    slices::{self, Work},
};

const SIZES: [usize; 5] = [8, 1 << 10, 16 << 10, 128 << 10, 1 << 20];
const WORDS_IN_LINE: usize = 8;
/// So many ranks share two CPUs in a crowd.
const CROWD: usize = 8;

/// One rank's side of the work.
struct Member<'a> {
    context: &'a Context,
    group: cw_group,
    index: u32,
    size: usize,
    input: Buffer,
    output: Buffer,
    stamp: Cell<u64>,
}

impl<'a> Member<'a> {
    fn new(context: &'a Context, members: &[u32], index: usize) -> Result<Self> {
        let [input, output] = [(); 2].map(|()| Buffer::new(SIZES[4]));
        Ok(Self {
            context,
            group: context.group(members)?,
            index: index as u32,
            size: members.len(),
            input,
            output,
            stamp: Cell::new(0),
        })
    }

    #[inline(always)]
    fn next_stamp(&self) -> f64 {
        self.stamp.update(|stamp| stamp + 1);
        self.stamp.get() as f64
    }

    #[inline(always)]
    fn check(&self, bytes: usize, expected: f64) -> Result<()> {
        ensure!(
            self.output.prefix(bytes).bears(WORDS_IN_LINE, expected.to_bits()),
            "wrong data: a line is not the result"
        );
        Ok(())
    }

    fn barrier(&self, _: usize) -> Result<()> {
        self.context.collect(self.group, (CW_BARRIER, 0), self.input, self.output, 0)
    }

    fn allreduce(&self, bytes: usize) -> Result<()> {
        let stamp = self.next_stamp();
        self.input.prefix(bytes).stamp(WORDS_IN_LINE, stamp.to_bits());
        self.context.collect(self.group, (CW_ALLREDUCE, 0), self.input, self.output, bytes)?;
        self.check(bytes, self.size as f64 * stamp)
    }

    /// The root alternates, so that neither rank runs ahead.
    fn broadcast(&self, bytes: usize) -> Result<()> {
        let (stamp, root) = (self.next_stamp(), self.stamp.get() as u32 % 2);
        if root == self.index {
            self.input.prefix(bytes).stamp(WORDS_IN_LINE, stamp.to_bits());
            return self.context.collect(self.group, (CW_BROADCAST, root), self.input, self.input, bytes);
        }
        self.context.collect(self.group, (CW_BROADCAST, root), self.output, self.output, bytes)?;
        self.check(bytes, stamp)
    }

    fn alltoall(&self, bytes: usize) -> Result<()> {
        let stamp = self.next_stamp();
        self.input.prefix(2 * bytes).stamp(WORDS_IN_LINE, stamp.to_bits());
        self.context.collect(self.group, (CW_ALLTOALL, 0), self.input, self.output, bytes)?;
        self.check(2 * bytes, stamp)
    }
}

pub fn measure(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let (own, mut figures) = (pair.context.rank()? as u32, Vec::new());
    let member = Member::new(
        pair.context,
        &if pair.leads { [own, pair.peer] } else { [pair.peer, own] },
        (!pair.leads).into(),
    )?;
    macro_rules! report {
        ($stem:literal, $round:ident, $sizes:expr, $parts:literal) => {
            for bytes in $sizes {
                let run = |rounds| {
                    (0..rounds).try_for_each(|_| member.$round(bytes)).and_then(|()| member.barrier(0))
                };
                let run =
                    |rounds| run(rounds).and_then(|()| if pair.remote { pair.finish() } else { Ok(()) });
                let rounds = (2 << 20) / ($parts * bytes + 1024);
                figures.extend(slices::measure(
                    pair,
                    &format!("{}_{bytes}", $stem),
                    Work::Latency(1),
                    rounds,
                    run,
                )?);
            }
        };
    }
    report!("barrier", barrier, [0], 1);
    report!("allreduce", allreduce, SIZES, 1);
    report!("bcast", broadcast, SIZES.into_iter().step_by(2), 1);
    report!("alltoall", alltoall, [SIZES[1], SIZES[3]], 2);
    Ok(figures)
}

/// The same allreduce among more ranks than CPUs: the work of `yardstick/mpi_crowd.c`.
pub fn measure_crowd() -> Result<Vec<Figure>> {
    const ROUNDS: [(usize, u32); 2] = [(SIZES[0], 200), (SIZES[4], 4)];
    let ranks = crew::launch(CROWD, |seat| {
        cpus::keep_to_two()?;
        let context = seat.open()?;
        let members = (0..CROWD).map(|rank| seat.connect(context, rank)).collect::<Result<Vec<_>>>()?;
        let (member, mut medians) = (Member::new(context, &members, seat.rank)?, [0.0; 2]);
        for ((bytes, rounds), median) in ROUNDS.into_iter().zip(&mut medians) {
            let slice = |_| {
                member.barrier(0)?;
                let started = Instant::now();
                (0..rounds).try_for_each(|_| member.allreduce(bytes))?;
                member.barrier(0).map(|()| (started.elapsed() / rounds).as_nanos() as f64)
            };
            *median = slices::median((0..15).map(slice).collect::<Result<_>>()?);
        }
        Ok(medians)
    })?;
    let figure = |((bytes, _), value)| Figure {
        name: format!("crowd_allreduce_{bytes}"),
        value,
        unit: "ns".into(),
        placement: Placement::Any,
    };
    Ok(ROUNDS.into_iter().zip(ranks[0]).map(figure).collect())
}
