//! Puts and gets in every pair of layouts.

use std::ops::Range;

use corewire::{Context, Flags, Peer, RegionFlags, RemoteLayout, Result, Target};

use super::{
    Buffer, Kind,
    buffer::{draw_block, draw_cuts, unwrapped},
    draw_length,
};
use crate::{
    dice::Dice,
    letters::{Receipts, noise},
    one_sided::{Memory, Regions},
};

const SEED: u64 = 18;
/// Every pair of a local and a remote layout comes four times.
const ROUNDS: usize = 60;

/// A remote layout that dice have chosen.
#[derive(Debug)]
pub struct Spread {
    offset: usize,
    strided: Option<(usize, isize)>,
    /// The model: where the bytes are, in order.
    runs: Vec<Range<usize>>,
}

impl Spread {
    /// The room that one of `len` bytes needs.
    pub const fn room(len: usize) -> usize {
        3 * len + 8
    }

    /// A contiguous, a strided or a vector one, by the remainder of `kind` in three.
    pub fn draw(dice: &mut Dice, kind: usize, len: usize) -> Self {
        let offset = dice.below(8);
        match kind % 3 {
            0 => Self { offset, strided: None, runs: Vec::from_iter(Some(offset..offset + len)) },
            1 => {
                let block = draw_block(dice, len).min(len.max(1));
                let (count, step) = (len.div_ceil(block), block + dice.pick(&[0, 1, block.min(8), block]));
                let (offset, stride) = dice.pick(&[
                    (offset, step as isize),
                    (offset + count.saturating_sub(1) * step, -(step as isize)),
                ]);
                let run = |index: usize| {
                    let start = offset.wrapping_add_signed(index as isize * stride);
                    start..start + block.min(len - index * block)
                };
                Self { offset, strided: Some((block, stride)), runs: (0..count).map(run).collect() }
            }
            _ => {
                let mut end = offset;
                let place = |len: usize| {
                    end += len + len.min(3);
                    end - len..end
                };
                let mut runs = Vec::from_iter(draw_cuts(dice, len).into_iter().map(place));
                (1..runs.len()).for_each(|index| runs.swap(index, dice.below(index + 1)));
                Self { offset: 0, strided: None, runs }
            }
        }
    }

    /// One that has each of the first `len` bytes once, in another order.
    pub fn draw_dense(dice: &mut Dice, len: usize) -> Self {
        let block = draw_block(dice, len);
        if len > 0 && len.is_multiple_of(block) {
            let runs = (0..len).step_by(block).rev().map(|start| start..start + block).collect();
            return Self { offset: len - block, strided: Some((block, -(block as isize))), runs };
        }
        let mut end = 0;
        let place = |len: usize| {
            end += len;
            end - len..end
        };
        let runs = Vec::from_iter(draw_cuts(dice, len).into_iter().map(place));
        Self { offset: 0, strided: None, runs: runs.into_iter().rev().collect() }
    }

    /// The bytes that it names in `memory`.
    pub fn gather(&self, memory: &[u8]) -> Vec<u8> {
        self.places().map(|place| memory[place]).collect()
    }

    fn aim<'a>(&'a self, base: Target<'a>) -> (Target<'a>, RemoteLayout<'a>) {
        let layout = match (self.strided, &self.runs[..]) {
            (Some((block, stride)), _) => RemoteLayout::Strided { block, stride },
            (None, [only]) if only.start == self.offset => RemoteLayout::Contiguous,
            (None, runs) => RemoteLayout::Vector(runs),
        };
        (Target { address: base.address + self.offset as u64, ..base }, layout)
    }

    fn places(&self) -> impl Iterator<Item = usize> {
        self.runs.iter().cloned().flatten()
    }

    /// Starts a put to these places, counted from `base`. The limit on operations is far off.
    pub fn put(
        &self,
        context: &Context,
        source: Buffer,
        base: Target<'_>,
        flags: Flags,
        done: impl FnOnce(Result<()>) + 'static,
    ) {
        let (target, layout) = self.aim(base);
        unwrapped!(source, |source, wrap| {
            let done = move |context: &Context, source, result| {
                wrap(source).into_bytes(context);
                done(result)
            };
            context.put_layout(source, target, layout, flags, done).expect("there is room")
        })
    }

    /// Starts a get from them, and gives `done` the bytes.
    pub fn get(
        &self,
        context: &Context,
        sink: Buffer,
        base: Target<'_>,
        done: impl FnOnce(Result<Vec<u8>>) + 'static,
    ) {
        let (target, layout) = self.aim(base);
        unwrapped!(sink, |sink, wrap| {
            let done = move |context: &Context, sink, result: Result<()>| {
                let bytes = wrap(sink).into_bytes(context);
                done(result.map(|()| bytes))
            };
            context.get_layout(sink, target, layout, done).expect("there is room")
        })
    }
}

/// Collective: puts to the `peers` in turn, and gets other bytes back, with only fences between. Over all ranks, each must
/// be named in each turn once.
pub fn run(context: &Context, peers: &[Peer], memory: Memory, longest: usize) -> Result<()> {
    let (rank, room, ended) = (context.rank().index(), Spread::room(longest), Receipts::default());
    let own = memory.region(
        context,
        room * context.size() as usize,
        RegionFlags::ALL_RIGHTS | RegionFlags::COUNTED,
    )?;
    let (regions, mut models) = (Regions::share(context, own)?, vec![vec![0; room]; peers.len()]);
    let mut dice = Dice::new(&[SEED, rank as u64, memory as u64]);
    for round in 0..ROUNDS {
        let (turn, kind) = ((rank + round) % peers.len(), Kind::pair(round).0);
        let (base, model) = (regions.on(peers[turn], rank * room), &mut models[turn]);

        let (bytes, receipts) = (noise(dice.roll(), draw_length(&mut dice, longest)), ended.clone());
        let (spread, source) =
            (Spread::draw(&mut dice, round, bytes.len()), Buffer::draw(context, &mut dice, kind, &bytes)?);
        spread.places().zip(bytes).for_each(|(place, byte)| model[place] = byte);
        let flags = dice.pick(&[Flags::empty(), Flags::REMOTE, Flags::MORE]);
        spread.put(context, source, base, flags, move |result| receipts.record(2 * round, result));
        context.fence(Some(base.peer))?;

        let (len, receipts) = (draw_length(&mut dice, longest), ended.clone());
        let (spread, sink) =
            (Spread::draw(&mut dice, round + 1, len), Buffer::draw(context, &mut dice, kind, &vec![0; len])?);
        let expected = spread.gather(model);
        spread.get(context, sink, base, move |found| {
            let check = |found| assert!(found == expected, "round {round}, {kind:?}");
            receipts.record(2 * round + 1, found.map(check));
        });
        if dice.one_in(3) { context.flush(None) } else { context.fence(None) }?;
    }
    context.sync()?;
    ended.expect_success(context, 2 * ROUNDS)?;
    assert_eq!(context.counts(Some(&regions.own))?.received, ROUNDS as u64);
    for (&peer, model) in peers.iter().zip(models) {
        let mut found = vec![0; room];
        context.get_and_wait(&mut found, regions.on(peer, rank * room))?;
        assert!(found == model, "the region of {peer} differs from the model");
    }
    context.barrier()
}
