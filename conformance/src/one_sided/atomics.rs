//! Atomics, against plain arithmetic and against each other.

use std::{cell::RefCell, fmt::Debug, rc::Rc};

use corewire::{AtomicOp, Context, ErrorKind, Peer, Target, Word};

use super::{Arena, check_bytes, start};
use crate::{Outcome, Seat, letters::scatter};

const GUARD: u8 = 0xa5;
const FLOAT_OPS: [AtomicOp; 4] = [AtomicOp::Add, AtomicOp::Swap, AtomicOp::Min, AtomicOp::Max];

/// The plain model of a type.
trait Model: Word + Debug + PartialEq {
    const OPS: &[AtomicOp];
    fn draw(seed: u64) -> Self;
    fn after(self, op: AtomicOp, operand: Self) -> Self;
    fn bytes(self) -> Vec<u8>;
}

macro_rules! models {
    ($($type:ty),+: $ops:expr, $draw:expr, $after:expr) => {$(
        impl Model for $type {
            const OPS: &[AtomicOp] = $ops;

            fn draw(seed: u64) -> Self {
                $draw(scatter(seed)) as Self
            }

            fn after(self, op: AtomicOp, operand: Self) -> Self {
                let after: fn(Self, AtomicOp, Self) -> Self = $after;
                after(self, op, operand)
            }

            fn bytes(self) -> Vec<u8> {
                self.to_ne_bytes().into()
            }
        }
    )+};
}

models!(u32, i32, u64, i64: AtomicOp::ALL, u64::cast_signed, |word, op, operand| match op {
    AtomicOp::Add => word.wrapping_add(operand),
    AtomicOp::And => word & operand,
    AtomicOp::Or => word | operand,
    AtomicOp::Xor => word ^ operand,
    AtomicOp::Min => word.min(operand),
    AtomicOp::Max => word.max(operand),
    _ => operand,
});

models!(f32, f64: &FLOAT_OPS, fraction, |word, op, operand| match op {
    AtomicOp::Min => word.min(operand),
    AtomicOp::Max => word.max(operand),
    AtomicOp::Swap => operand,
    _ => word + operand,
});

fn fraction(bits: u64) -> f64 {
    f64::from(bits as i32) / 1000.0
}

/// Runs each operation in each of its forms on `target`, and returns the bytes that it should then hold.
fn exercise<T: Model>(context: &Context, target: Target<'_>) -> Outcome<Vec<u8>> {
    let mut word = T::draw(0);
    context.put_and_wait(&word.bytes(), target)?;
    let (fetched, mut expected) = (Rc::new(RefCell::new(Vec::new())), Vec::new());
    for (step, &op) in (1..=30 * T::OPS.len() as u64).zip(T::OPS.iter().cycle()) {
        let operand = T::draw(step);
        context.fence(Some(target.peer))?;
        match scatter(!step) % 3 {
            0 if op == AtomicOp::CompareSwap => {
                let wrong = word.after(AtomicOp::Xor, operand);
                assert_eq!(context.compare_swap_and_wait(target, wrong, operand)?, word);
                continue;
            }
            1 if op == AtomicOp::CompareSwap => {
                assert_eq!(context.compare_swap_and_wait(target, word, operand)?, word)
            }
            0 => {
                assert_eq!(context.fetch_and_wait(target, op, operand)?, word, "before {op:?} at step {step}")
            }
            1 => start(context, || context.atomic(target, op, operand))?,
            _ => {
                expected.push((step, word));
                start(context, || {
                    let fetched = fetched.clone();
                    let done = move |_: &Context, old: corewire::Result<T>| {
                        fetched.borrow_mut().push((step, old.expect("the atomic is allowed")));
                    };
                    match op {
                        AtomicOp::CompareSwap => context.compare_swap_then(target, word, operand, done),
                        _ => context.fetch_then(target, op, operand, done),
                    }
                })?;
            }
        }
        word = word.after(op, operand);
    }
    context.wait_until(|| fetched.borrow().len() >= expected.len())?;
    fetched.borrow_mut().sort_by_key(|&(step, _)| step);
    assert_eq!(*fetched.borrow(), expected);
    Ok(word.bytes())
}

fn has_narrow_atomics(seat: &Seat<'_>) -> bool {
    seat.subject.atomic_nic().is_none_or(|nic| nic.narrow_atomics)
}

pub fn each_on_each_type_agrees_with_plain_arithmetic(seat: &Seat<'_>) -> Outcome {
    let (arena, mut model): (Arena, _) = (Arena::join(seat)?, [GUARD; 112]);
    let regions = arena.share(&model)?;
    let types = [
        exercise::<u32>,
        exercise::<i32>,
        exercise::<f32>,
        exercise::<u64>,
        exercise::<i64>,
        exercise::<f64>,
    ];
    let skipped = if has_narrow_atomics(seat) { 0 } else { 3 };
    if skipped > 0 {
        assert_eq!(
            arena.atomic(regions.at(4), AtomicOp::Add, 1u32).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
    for (exercise, offset) in types.into_iter().zip([4, 16, 28, 48, 64, 96]).skip(skipped) {
        let bytes = exercise(&arena, regions.at(offset))?;
        model[offset..offset + bytes.len()].copy_from_slice(&bytes);
    }
    arena.sync()?;
    check_bytes(&regions.own, 0, &model);
    arena.finish()
}

pub fn one_that_a_type_lacks_is_refused(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&[GUARD; 8])?;
    for &op in AtomicOp::ALL.iter().filter(|op| !FLOAT_OPS.contains(op)) {
        assert_eq!(arena.atomic(regions.at(0), op, 1f32).unwrap_err().kind(), ErrorKind::Invalid);
        assert_eq!(arena.fetch_and_wait(regions.at(0), op, 1f64).unwrap_err().kind(), ErrorKind::Invalid);
    }
    assert_eq!(
        arena.fetch_and_wait(regions.at(0), AtomicOp::CompareSwap, 1u64).unwrap_err().kind(),
        ErrorKind::Invalid
    );
    arena.sync()?;
    check_bytes(&regions.own, 0, &[GUARD; 8]);
    arena.finish()
}

pub fn a_wait_sees_a_signed_and_a_narrow_word(seat: &Seat<'_>) -> Outcome {
    let arena: Arena = Arena::join(seat)?;
    let regions = arena.share(&[0; 16])?;
    arena.put_and_wait(&(-3i32).to_ne_bytes(), regions.at(4))?;
    start(&arena, || arena.atomic(regions.at(8), AtomicOp::Add, -5i64))?;
    let own = &regions.own;
    arena.wait_until(|| own.load::<i32>(4) == -3 && own.load::<i64>(8) < 0)?;
    assert_eq!((own.load::<u32>(0), own.load::<u32>(4), own.load::<i64>(8)), (0, u32::MAX - 2, -5));
    arena.finish()
}

pub fn contenders_each_draw_different_tickets(seat: &Seat<'_>) -> Outcome {
    const DRAWS: usize = 200;
    let (arena, ranks): (Arena, _) = (Arena::join(seat)?, seat.size as usize);
    let regions = arena.share(&[0; 8])?;
    let (word, mut tickets) = (regions.on(Peer(0), 0), Vec::new());
    for _ in 0..DRAWS {
        let ticket = match has_narrow_atomics(seat) {
            true => arena.fetch_and_wait(word, AtomicOp::Add, 1u32)?,
            false => arena.fetch_and_wait(word, AtomicOp::Add, 1u64)?.try_into()?,
        };
        tickets.extend(ticket.to_ne_bytes());
    }
    let mut all = vec![0; ranks * tickets.len()];
    arena.allgatherv(&arena.job(), &tickets, &vec![tickets.len(); ranks], &mut all)?;
    let mut all: Vec<_> =
        all.as_chunks().0.iter().map(|&ticket| u32::from_ne_bytes(ticket) as usize).collect();
    all.sort_unstable();
    assert!(all.into_iter().eq(0..ranks * DRAWS), "a ticket was drawn twice");
    arena.finish()
}
