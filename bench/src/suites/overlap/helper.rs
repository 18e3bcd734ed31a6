//! What the helper thread takes from an owner that does not need it.

use std::{
    env, thread,
    time::{Duration, Instant},
};

use anyhow::{Context as _, Result};
use rustix::time::{ClockId, clock_gettime};

use super::computing;
use crate::{
    cpus, crew,
    figure::{Figure, Placement},
    pair::{Pair, SPARE},
    slices,
    suites::tally::Tally,
};

/// How long each share is measured for.
const SPAN: Duration = Duration::from_secs(1);
/// How many times the computing is timed with a helper, and without.
const ROUNDS: usize = 15;
/// The nanoseconds of one such time: several times what the helper takes to notice that its owner has left.
const COMPUTING: f64 = 1e8;

/// Its share of a CPU while its owner polls in vain, exchanges messages, and sleeps in a wait.
pub fn cpu_shares(pair: &Pair<'_>) -> Result<Vec<Figure>> {
    let (context, alarms) = (pair.context, Tally::start(pair.context, SPARE, 0)?);
    let idle = cpu_share(pair, "helper_cpu_idle", |start| context.poll_until(|| start.elapsed() > SPAN))?;
    let busy = cpu_share(pair, "helper_cpu_pingpong", |start| {
        loop {
            let is_over = if pair.leads {
                pair.swap((start.elapsed() > SPAN).into())?
            } else {
                pair.hear().and_then(|word| pair.tell(word).map(|()| word))?
            };
            if is_over != 0 {
                return Ok(());
            }
        }
    })?;
    let asleep = cpu_share(pair, "helper_cpu_asleep", |_| {
        if pair.leads {
            return alarms.take(context, 1);
        }
        thread::sleep(SPAN);
        context.send_word(pair.peer, SPARE, 0)
    })?;
    Ok(vec![idle, busy, asleep])
}

/// The percentage of a CPU that the other threads take while this one does `work`, which is told its start.
fn cpu_share(pair: &Pair<'_>, name: &str, work: impl FnOnce(Instant) -> Result<()>) -> Result<Figure> {
    let read = |clock| Duration::try_from(clock_gettime(clock));
    let others = || {
        read(ClockId::ThreadCPUTime).and_then(|own| Ok(read(ClockId::ProcessCPUTime)?.saturating_sub(own)))
    };
    pair.finish()?;
    let (start, before) = (Instant::now(), others()?);
    work(start).with_context(|| name.to_owned())?;
    let value = others()?.saturating_sub(before).div_duration_f64(start.elapsed()) * 100.0;
    pair.finish()?;
    Ok(Figure { name: name.into(), value, unit: "%".into(), placement: Placement::Any })
}

/// The speed of a rank that computes and has a helper, over that of one that has none. Each round times both, so
/// that a drift in speed cancels out.
pub fn computing_speed() -> Result<Figure> {
    let (name, steps) = ("computing_speed", (COMPUTING * computing::step_rate()) as u64);
    let ratio = |_| Ok(time_computing("off", steps)? / time_computing("on", steps)?);
    let value = slices::median((0..ROUNDS).map(ratio).collect::<Result<_>>().context(name)?);
    Ok(Figure { name: name.into(), value, unit: "x".into(), placement: Placement::Any })
}

/// Nanoseconds for so many `steps`, in a new process whose one peer sleeps.
fn time_computing(helper: &str, steps: u64) -> Result<f64> {
    let ranks = crew::launch(2, |seat| {
        cpus::pin(seat.rank)?;
        // SAFETY: a rank has one thread so far.
        unsafe { env::set_var("COREWIRE_HELPER_THREAD", helper) };
        let context = seat.open()?;
        let alarms = Tally::start(context, SPARE, 0)?;
        let pair = Pair::meet(context, seat.rank, seat.connect(context, 1 - seat.rank)?)?;
        let time = computing::time_steps(if pair.leads { steps } else { 0 });
        if pair.leads { context.send_word(pair.peer, SPARE, 0) } else { alarms.take(context, 1) }?;
        pair.finish().map(|()| time)
    })?;
    Ok(ranks[0])
}
