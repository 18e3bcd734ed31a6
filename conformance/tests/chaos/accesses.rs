//! Puts, gets and atomics. A [`Plot`] is a region that only one peer touches, so that peer, its [`Origin`], always
//! knows what it holds. The origin checks that by reading it back, and the owner at each tally.

use std::{cell::Cell, rc::Rc};

use corewire::{AtomicOp, Context, Flags, Key, Peer, Region, RegionFlags, Result, Status, Target};
use corewire_conformance::{
    dice::{Dice, LONGEST},
    layouts::{Buffer, Kind, Spread},
    letters::noise,
    one_sided::{Memory, check_bytes},
};

use crate::pair::Account;

/// The offsets of a word of 8 bytes, and of one of 4.
const WORDS: [usize; 2] = [0, 8];
/// The offset and the length of each bed. One put and its get use a bed at a time.
const BEDS: [(usize, usize); 4] =
    [(17, 2 << 10), (4 << 10, 40 << 10), (45_101, 65 << 10), (128 << 10, LONGEST)];
const SIZE: usize = (128 << 10) + LONGEST;

#[derive(Debug)]
pub struct Plot(Region);

impl Plot {
    /// The same `kind` gives the same kind of memory, so that a replaced peer leaves the footprint as it was.
    pub fn new(context: &Context, kind: u32) -> Result<Self> {
        let memory = [Memory::Allocated, Memory::Registered][kind as usize % 2];
        memory.region(context, SIZE, RegionFlags::ALL_RIGHTS).map(Self)
    }

    pub fn key(&self) -> &Key {
        self.0.key()
    }

    /// Checks that it holds what its origin's [`summary`](Origin::summary) says.
    pub fn check(&self, summary: &[u8]) {
        let figures: Vec<_> = summary.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect();
        let [wide, narrow, ref beds @ ..] = figures[..] else { panic!("a tally is cut short") };
        check_bytes(&self.0, WORDS[0], &wide.to_ne_bytes());
        check_bytes(&self.0, WORDS[1], &(narrow as u32).to_ne_bytes());
        for ((offset, _), &[seed, len]) in BEDS.into_iter().zip(beds.as_chunks().0) {
            check_bytes(&self.0, offset, &noise(seed, len as usize));
        }
    }

    pub fn retire(self, context: &Context) {
        release(context, &self.0);
    }
}

thread_local! {
    /// How many regions wait to be deregistered. No dead peer may hold one for ever.
    pub static RETIRING: Cell<usize> = const { Cell::new(0) };
}

fn release(context: &Context, region: &Region) {
    RETIRING.set(RETIRING.get() + 1);
    context.deregister(region, |_, result| {
        result.expect("a region is deregistered");
        RETIRING.set(RETIRING.get() - 1);
    });
}

/// Part of a plot. Each operation on it holds a clone of `users`.
#[derive(Debug, Default)]
struct Place<T> {
    contents: T,
    users: Rc<()>,
}

impl<T> Place<T> {
    fn is_free(&self) -> bool {
        Rc::strong_count(&self.users) == 1
    }
}

#[derive(Debug)]
pub struct Origin {
    peer: Peer,
    key: Key,
    account: Rc<Account>,
    words: [Place<u64>; WORDS.len()],
    /// The seed and the length of the last put to each.
    beds: [Place<[u64; 2]>; BEDS.len()],
}

impl Origin {
    pub fn new(peer: Peer, key: Key, account: Rc<Account>) -> Self {
        Self { peer, key, account, words: Default::default(), beds: Default::default() }
    }

    /// Starts a put, and behind a fence a get of the same bytes, if a bed of that size is free.
    pub fn put_and_get(&mut self, context: &Context, dice: &mut Dice) -> Result<()> {
        let (seed, len) = (dice.roll(), dice.size());
        let mut beds = BEDS.into_iter().zip(&mut self.beds);
        let Some(((offset, _), bed)) = beds.find(|((_, room), bed)| len <= *room && bed.is_free()) else {
            return Ok(());
        };
        bed.contents = [seed, len as u64];
        let (target, bytes) = (self.key.at(self.peer, offset), noise(seed, len));
        if dice.one_in(3) {
            let user = bed.users.clone();
            return self.put_and_get_in_layouts(context, dice, target, &bytes, user);
        }
        let source = context.register(bytes.clone(), RegionFlags::empty())?;
        let destination = context.register(vec![0; len], RegionFlags::empty())?;

        let ((done, at_once), flags) =
            (self.account.ticket().split(), dice.pick(&[Flags::empty(), Flags::REMOTE]));
        let put = context.put_then(source.slice(..), target, flags, move |_, result| _ = done.end(result));
        let is_put = put.is_ok();
        unless_queued(put, |result| _ = at_once.end(result));

        if is_put && self.account.note(context.fence(Some(self.peer))).is_some() {
            let (done, at_once) = self.account.ticket().split();
            let held = (destination.clone(), Rc::new(bytes), bed.users.clone());
            let check = move |()| {
                let (destination, bytes, _user) = held;
                check_bytes(&destination, 0, &bytes);
            };
            let later = check.clone();
            let get =
                context.get_then(destination.slice(..), target, move |_, result| done.check(result, later));
            unless_queued(get, |result| at_once.check(result, check));
        }
        release(context, &source);
        release(context, &destination);
        Ok(())
    }

    /// The same with a layout on each side of each.
    fn put_and_get_in_layouts(
        &self,
        context: &Context,
        dice: &mut Dice,
        target: Target<'_>,
        bytes: &[u8],
        user: Rc<()>,
    ) -> Result<()> {
        let [there, back] = [(); 2].map(|()| Spread::draw_dense(dice, bytes.len()));
        let (kinds, flags) =
            ([(); 2].map(|()| dice.pick(&Kind::ALL)), dice.pick(&[Flags::empty(), Flags::REMOTE]));
        let (source, done) =
            (Buffer::draw(context, dice, kinds[0], &there.gather(bytes))?, self.account.ticket());
        there.put(context, source, target, flags, move |result| _ = done.end(result));
        if self.account.note(context.fence(Some(self.peer))).is_some() {
            let sink = Buffer::draw(context, dice, kinds[1], &vec![0; bytes.len()])?;
            let (expected, done) = (back.gather(bytes), self.account.ticket());
            back.get(context, sink, target, move |found| {
                done.check(found, |found| {
                    assert!(found == expected, "a get in {kinds:?} has the wrong bytes")
                });
                drop(user);
            });
        }
        Ok(())
    }

    /// Starts an atomic of either width, if its word is free, and checks the old value.
    pub fn atomic(&mut self, context: &Context, dice: &mut Dice) {
        use AtomicOp::{Add, And, Max, Min, Or, Swap, Xor};
        let (index, op) = (dice.below(WORDS.len()), dice.pick(&[Add, And, Or, Xor, Swap, Min, Max]));
        let (word, target) = (&mut self.words[index], self.key.at(self.peer, WORDS[index]));
        if !word.is_free() {
            return;
        }
        let mask = [u64::MAX, u32::MAX.into()][index];
        let (old, operand, user) = (word.contents, dice.roll() & mask, word.users.clone());
        word.contents = match op {
            Add => old.wrapping_add(operand) & mask,
            And => old & operand,
            Or => old | operand,
            Xor => old ^ operand,
            Min => old.min(operand),
            Max => old.max(operand),
            _ => operand,
        };
        let (ticket, at_once) = self.account.ticket().split();
        let done = move |result: Result<u64>| {
            ticket
                .check(result, |found| assert_eq!(found, old, "an atomic {op:?} has found the wrong value"));
            drop(user);
        };
        let status = match index {
            0 => context.fetch_then(target, op, operand, move |_, result| done(result)),
            _ => context.fetch_then(target, op, operand as u32, move |_, result| done(result.map(u64::from))),
        };
        unless_queued(status, |result| _ = at_once.end(result));
    }

    /// What the plot holds once every operation has ended.
    pub fn summary(&self) -> Vec<u8> {
        let (words, beds) =
            (self.words.iter().map(|word| word.contents), self.beds.iter().flat_map(|bed| bed.contents));
        words.chain(beds).flat_map(u64::to_ne_bytes).collect()
    }
}

/// Gives `end` the outcome of an operation whose callback will not run.
fn unless_queued(status: Result<Status>, end: impl FnOnce(Result<()>)) {
    match status {
        Ok(Status::Queued) => {}
        Ok(Status::Retry) => panic!("an operation is answered with retry, far below the limit"),
        status => end(status.map(drop)),
    }
}
