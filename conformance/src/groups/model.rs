//! Collectives chosen by dice, each held against a plain model. Every member can work out every other's input.

use std::{cell::RefCell, fmt::Debug, rc::Rc};

use corewire::{Collective, Context, Element, Extent, Group, Parts, ReduceOp, Reduction, Result, bf16, f16};

use crate::{dice::Dice, letters::scatter};

const OPERATIONS: [ReduceOp; 10] = {
    use ReduceOp::*;
    [Sum, Min, Max, Product, And, Or, Xor, LogicalAnd, LogicalOr, LogicalXor]
};
/// No buffer is much longer than this many bytes.
const LONGEST: usize = 1 << 20;

/// An element whose reductions give the same result in any order.
trait Sample: Element + PartialEq + Debug {
    /// So many of the first [`OPERATIONS`] are defined for it.
    const DEFINED: usize;

    fn from_noise(noise: u64) -> Self;

    fn model(self, other: Self, operation: ReduceOp) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            const DEFINED: usize = 10;

            fn from_noise(noise: u64) -> Self {
                if noise % 4 == 0 { 0 } else { noise.rotate_right(2) as Self }
            }

            fn model(self, other: Self, operation: ReduceOp) -> Self {
                let truths = u8::from(self != 0) + u8::from(other != 0);
                match operation {
                    ReduceOp::Sum => self.wrapping_add(other),
                    ReduceOp::Product => self.wrapping_mul(other),
                    ReduceOp::Min => self.min(other),
                    ReduceOp::Max => self.max(other),
                    ReduceOp::And => self & other,
                    ReduceOp::Or => self | other,
                    ReduceOp::Xor => self ^ other,
                    ReduceOp::LogicalAnd => (truths == 2).into(),
                    ReduceOp::LogicalOr => (truths > 0).into(),
                    _ => (truths == 1).into(),
                }
            }
        }
    )*};
}
integers!(u8, i8, u16, i16, u32, i32, u64, i64);

macro_rules! floats {
    ($($type:ty: $defined:literal, $from:expr;)*) => {$(
        impl Sample for $type {
            const DEFINED: usize = $defined;

            fn from_noise(noise: u64) -> Self {
                $from((noise % 9) as f32 - 4.0)
            }

            fn model(self, other: Self, operation: ReduceOp) -> Self {
                match operation {
                    ReduceOp::Sum => self + other,
                    ReduceOp::Product => self * other,
                    ReduceOp::Min => self.min(other),
                    _ => self.max(other),
                }
            }
        }
    )*};
}
floats! {
    f32: 4, f32::from;
    f64: 4, f64::from;
    f16: 3, f16::from_f32;
    bf16: 3, bf16::from_f32;
}

/// No chunk holds a whole number of these, and only a function of the user's reduces them.
impl Sample for [u16; 3] {
    const DEFINED: usize = 0;

    fn from_noise(noise: u64) -> Self {
        [0, 16, 32].map(|shift| (noise >> shift) as u16)
    }

    fn model(self, other: Self, _: ReduceOp) -> Self {
        [self[0].wrapping_add(other[0]), self[1].max(other[1]), self[2] ^ other[2]]
    }
}

/// The outcomes of some collectives. One that succeeds with a wrong result panics.
#[derive(Clone, Debug, Default)]
pub struct Outcomes(Rc<RefCell<Vec<Result<()>>>>);

impl Outcomes {
    /// Makes progress until there are so many, and takes them.
    pub fn take(&self, context: &Context, count: usize) -> Result<Vec<Result<()>>> {
        context.wait_until(|| self.0.borrow().len() == count).map(|()| self.0.take())
    }
}

/// One member's side of a group.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    /// The group.
    pub group: Group,
    /// This member's index.
    pub own: usize,
    /// How many there are.
    pub size: usize,
}

impl Member {
    /// Starts the collective that the `seed` stands for, and with `blocks` waits for it.
    pub fn start(self, context: &Context, seed: u64, blocks: bool, outcomes: &Outcomes) {
        type Run = fn(Member, &Context, Dice, bool, Outcomes);
        const TRIALS: [Run; 13] = [
            run::<u8>,
            run::<i8>,
            run::<u16>,
            run::<i16>,
            run::<u32>,
            run::<i32>,
            run::<u64>,
            run::<i64>,
            run::<f32>,
            run::<f64>,
            run::<f16>,
            run::<bf16>,
            run::<[u16; 3]>,
        ];
        let mut dice = Dice::new(&[seed]);
        dice.pick(&TRIALS)(self, context, dice, blocks, outcomes.clone());
    }
}

/// Extents for parts of these `lengths`: end to end, or else backwards and with gaps. Returns them and their end.
fn lay_out(lengths: impl DoubleEndedIterator<Item = usize>, is_varying: bool) -> (Vec<Extent>, usize) {
    let mut end = 0;
    let next = |len| {
        end += len + usize::from(is_varying);
        Extent { offset: end - len, len }
    };
    let mut extents: Vec<_> =
        if is_varying { lengths.rev().map(next).collect() } else { lengths.map(next).collect() };
    if is_varying {
        extents.reverse();
    }
    (extents, end)
}

fn run<T: Sample>(
    Member { group, own, size }: Member,
    context: &Context,
    mut dice: Dice,
    blocks: bool,
    outcomes: Outcomes,
) {
    let (kind, root, salt) = (dice.below(9), dice.below(size), dice.roll());
    let (is_varying, is_in_place) = (kind >= 4 && dice.one_in(2), dice.one_in(3));
    let count = dice.size().min(if kind >= 4 { LONGEST / size } else { LONGEST }) / size_of::<T>();
    let (operation, by) = match dice.below(T::DEFINED + 1).checked_sub(1) {
        Some(index) => (OPERATIONS[index], Reduction::Op(OPERATIONS[index])),
        None => {
            let add = |left: &[T], right: &mut [T]| {
                right
                    .iter_mut()
                    .zip(left)
                    .for_each(|(right, left)| *right = left.model(*right, ReduceOp::Sum))
            };
            (ReduceOp::Sum, Reduction::With(add))
        }
    };

    // The length of what passes between two members, and what the first has for the second.
    let len = |one: usize, other: usize| match scatter(salt ^ (one * other + one + other) as u64) % 4 {
        _ if !is_varying => count,
        quarters => count * quarters as usize / 3,
    };
    let data = |from: usize, to: usize, len: usize| -> Vec<T> {
        (0..len).map(|at| T::from_noise(scatter(salt ^ ((from * 16 + to) << 40 | at) as u64))).collect()
    };
    let reduced = |to, len| {
        let combine = |sum: Vec<T>, next: Vec<T>| {
            sum.into_iter().zip(next).map(|(sum, next)| sum.model(next, operation)).collect()
        };
        (0..size).map(|from| data(from, to, len)).reduce(combine).expect("a group has a member")
    };
    let blank = |len| vec![T::from_noise(7); len];
    let (extents, end) =
        lay_out((0..size).map(|member| len(member, if kind == 8 { own } else { 0 })), is_varying);
    let parts = if is_varying { Parts::Varying(&extents) } else { Parts::Equal };
    let all = |part: &dyn Fn(usize, usize) -> Option<Vec<T>>| {
        let mut whole = blank(end);
        for (member, &Extent { offset, len }) in extents.iter().enumerate() {
            part(member, len).inspect(|part| whole[offset..][..len].copy_from_slice(part));
        }
        whole
    };
    let (is_root, own_len) = (own == root, extents[own].len);
    let gathered = || all(&|from, len| Some(data(from, 0, len)));
    let only_own = || all(&|from, len| (from == own).then(|| data(own, 0, len)));
    let for_each = || all(&|to, len| Some(data(own, to, len)));

    // The input, what the output starts as in place, and what it must end as.
    let (collective, input, in_place, mut expected) = match kind {
        0 => (Collective::Barrier, Vec::new(), None, Vec::new()),
        1 => (Collective::Broadcast(root), data(own, 0, count), None, data(root, 0, count)),
        2 if is_root => (Collective::Reduce(root, by), data(own, 0, count), None, reduced(0, count)),
        2 => (Collective::Reduce(root, by), data(own, 0, count), None, Vec::new()),
        3 => (Collective::Allreduce(by), data(own, 0, count), None, reduced(0, count)),
        4 => (Collective::ReduceScatter(by, parts), for_each(), None, reduced(own, own_len)),
        5 if is_root => {
            (Collective::Gather(root, parts), data(own, 0, own_len), Some(only_own()), gathered())
        }
        5 => (Collective::Gather(root, parts), data(own, 0, own_len), None, Vec::new()),
        6 if is_root => (Collective::Scatter(root, parts), for_each(), None, data(root, own, own_len)),
        6 => (Collective::Scatter(root, parts), blank(own_len), None, data(root, own, own_len)),
        7 => (Collective::Allgather(parts), data(own, 0, own_len), Some(only_own()), gathered()),
        _ => (
            Collective::Alltoall(parts, parts),
            for_each(),
            None,
            all(&|from, len| Some(data(from, own, len))),
        ),
    };
    if is_in_place && (matches!((kind, is_root), (2 | 5, false) | (6, true))) {
        expected.clone_from(&input);
    }
    let (input, mut output) =
        if is_in_place { (None, in_place.unwrap_or(input)) } else { (Some(input), blank(expected.len())) };

    let (name, sent) = (
        format!("{collective:?} of {count} {}, in place: {is_in_place}", std::any::type_name::<T>()),
        input.clone(),
    );
    let check = move |input: Option<Vec<T>>, output: Vec<T>, result: Result<()>| {
        assert!(input == sent, "member {own} of {size} has had its input changed by {name}");
        assert!(
            result.is_err() || output.starts_with(&expected),
            "member {own} of {size} has a wrong result from {name}"
        );
        outcomes.0.borrow_mut().push(result);
    };
    if blocks {
        let result = context.collect_and_wait(group, collective, input.as_deref(), &mut output);
        check(input, output, result);
    } else {
        context.collect(group, collective, input, output, move |_, input, output, result| {
            check(input, output, result)
        });
    }
}
