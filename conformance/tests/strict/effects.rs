//! Shows that the demands which leave no other trace really come into play under corewire.

use corewire::{Collective, Group, Peer, ReduceOp, RegionFlags};
use corewire_conformance::{
    Outcome, Seat,
    letters::{Inbox, Letter, noise},
    one_sided::{Regions, check_bytes},
};

use crate::layer;

pub fn reordered_and_refused_messages_arrive_in_order(seat: &Seat<'_>) -> Outcome {
    const LETTERS: usize = 500;
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |number| (8, number % LETTERS))?;
    // How many packets the letters make depends on timing, so it goes on until both ranks have seen every effect.
    for first in (0..).step_by(LETTERS) {
        for number in first..first + LETTERS {
            Letter::new(context.rank(), number, (8, number % LETTERS)).send(&context, seat.partner())?;
        }
        context.wait_until(|| inbox.count() >= first + LETTERS)?;
        let mut effects =
            [layer::count("overtaken")?, layer::count("refused")?, seat.counter(&context, "reordered")?];
        context.collect_and_wait(
            Group::JOB,
            Collective::Allreduce(ReduceOp::Min.into()),
            None,
            &mut effects,
        )?;
        if !effects.contains(&0) {
            break;
        }
    }
    seat.finish(context)
}

/// The limit is 8 MiB. Each source fits, though not all at once, and the last target does not.
pub fn a_working_set_above_the_pinning_limit_is_evicted_or_staged(seat: &Seat<'_>) -> Outcome {
    const SOURCE: usize = 1 << 20;
    let context = seat.join()?;
    let sources =
        |peer: Peer| Vec::from_iter((0..12).map(|number| noise(u64::from(peer.0) * 12 + number, SOURCE)));
    let (own, expected) = (sources(context.rank()), sources(seat.partner()));
    for len in [SOURCE, 12 * SOURCE] {
        let targets = Regions::share(&context, context.register(vec![0; len], RegionFlags::ALL_RIGHTS)?)?;
        assert_eq!(context.is_native(seat.partner(), targets.at(0).key, None)?, len == SOURCE);
        for (source, expected) in own.iter().zip(&expected) {
            context.put_and_wait(source, targets.at(len - SOURCE))?;
            context.sync()?;
            check_bytes(&targets.own, len - SOURCE, expected);
            context.barrier()?;
        }
        assert!(layer::count("unpinnable")? > 0 && seat.counter(&context, "cache_evictions")? > 0);
    }
    seat.finish(context)
}
