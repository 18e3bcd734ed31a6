//! Every atomic on every type, fetching and not, against plain arithmetic on a local copy.

use std::{any::type_name, fmt::Debug};

use anyhow::{Result, ensure};
use corewire::{
    AtomicOp::{self, Add, And, Max, Min, Or, Swap, Xor},
    RegionFlags, Word,
};

use super::{memory::Exposed, round::Round};

/// An operation, and what it makes of a word and an operand.
type Rule<T> = (AtomicOp, fn(T, T) -> T);

/// Checks an integer type at `offset`. Its operands differ in their top bits, where the signs disagree.
macro_rules! integers {
    ($exposed:expr, $type:ty, $offset:expr) => {{
        let rules: [Rule<$type>; 7] = [
            (Add, <$type>::wrapping_add),
            (And, |word, operand| word & operand),
            (Or, |word, operand| word | operand),
            (Xor, |word, operand| word ^ operand),
            (Min, Ord::min),
            (Max, Ord::max),
            (Swap, |_, operand| operand),
        ];
        let operands = [0x1357_9bdf_2468_ace1_u64, 0xfedc_ba98_8765_4321].map(|bits| bits as $type);
        follow($exposed, $offset, &rules, operands)
            .and_then(|word| compare_swap($exposed, $offset, word, !word))
    }};
}

macro_rules! floats {
    ($exposed:expr, $type:ty, $offset:expr) => {{
        let rules: [Rule<$type>; 4] = [
            (Add, |word, operand| word + operand),
            (Min, <$type>::min),
            (Max, <$type>::max),
            (Swap, |_, operand| operand),
        ];
        follow($exposed, $offset, &rules, [1000.1, -2.7]).map(drop)
    }};
}

/// The words lie end to end, so an operation that is too wide spoils the zero that the next starts from.
pub fn check(round: &Round<'_>) -> Result<()> {
    Exposed::each(round, 40, RegionFlags::empty(), |exposed| {
        integers!(exposed, i32, 0)?;
        integers!(exposed, u32, 4)?;
        integers!(exposed, i64, 8)?;
        integers!(exposed, u64, 16)?;
        floats!(exposed, f64, 24)?;
        floats!(exposed, f32, 32)
    })
}

/// Applies each rule with each operand, in both forms, and returns what the word then holds.
fn follow<T>(exposed: &Exposed<'_>, offset: usize, rules: &[Rule<T>], operands: [T; 2]) -> Result<T>
where
    T: Word + Default + PartialEq + Debug,
{
    let (context, target, mut word) = (&exposed.round.job.context, exposed.at(offset), T::default());
    for [fetching, silent] in [operands, [operands[1], operands[0]]] {
        for &(op, rule) in rules {
            expect(context.fetch_and_wait(target, op, fetching)?, word, op)?;
            exposed.start(|| context.atomic(target, op, silent))?;
            context.fence(Some(target.peer))?;
            word = rule(rule(word, fetching), silent);
            // Adding keeps the word from settling on a value that later operations would leave alone.
            expect(context.fetch_and_wait(target, Add, operands[0])?, word, op)?;
            word = rules[0].1(word, operands[0]);
        }
    }
    Ok(word)
}

/// One that misses, one that hits, and one that shows the hit.
fn compare_swap<T: Word + PartialEq + Debug>(
    exposed: &Exposed<'_>,
    offset: usize,
    word: T,
    other: T,
) -> Result<()> {
    let context = &exposed.round.job.context;
    [(other, word), (word, word), (word, other)].into_iter().try_for_each(|(expected, held)| {
        expect(
            context.compare_swap_and_wait(exposed.at(offset), expected, other)?,
            held,
            AtomicOp::CompareSwap,
        )
    })
}

fn expect<T: PartialEq + Debug>(found: T, expected: T, op: AtomicOp) -> Result<()> {
    ensure!(
        found == expected,
        "around {op:?} on {}, the word held {found:?}, not {expected:?}",
        type_name::<T>()
    );
    Ok(())
}
