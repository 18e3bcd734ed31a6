//! Put and get, of every size at which a path might change its way; signals; fences; and refusals.

use std::{ops::Range, sync::atomic::Ordering::Acquire};

use anyhow::{Result, ensure};
use corewire::{ErrorKind, Region, RegionFlags, Signal, limits};

use super::{
    memory::{Exposed, read},
    round::Round,
    sample::compare,
};

const LENGTHS: [usize; 10] =
    [0, 1, 8, 25, 255, 4096, limits::SMALL, limits::SMALL + 1, 100_000, (1 << 20) + 3];
/// The bytes of data in a region: enough for every length. The signal follows them.
const SIZE: usize = 5 << 18;

pub fn check(round: &Round<'_>) -> Result<()> {
    let context = &round.job.context;
    let local = context.register(vec![0; SIZE], RegionFlags::empty())?;
    Exposed::each(round, SIZE + 8, RegionFlags::empty(), |exposed| {
        put(exposed, &local)?;
        get(exposed, &local)?;
        signal(exposed, &local)?;
        fence(exposed, &local)?;
        let beyond = context.put_and_wait(&[0; 2], exposed.at(SIZE + 7));
        let refused = beyond.is_err_and(|error| error.kind() == ErrorKind::Access);
        ensure!(refused, "a put past the end of a region was not refused");
        Ok(())
    })?;
    Ok(context.deregister_and_wait(&local)?)
}

/// A range of each length, with a byte between each two, where an overrun shows.
fn pieces() -> impl Iterator<Item = Range<usize>> {
    LENGTHS.iter().scan(0, |end, len| {
        let start = *end + 1;
        *end = start + len;
        Some(start..*end)
    })
}

/// What zeroed memory holds once the pieces of `whole` are copied to it.
fn in_pieces(whole: &[u8]) -> Vec<u8> {
    let mut bytes = vec![0; whole.len()];
    pieces().for_each(|piece| bytes[piece.clone()].copy_from_slice(&whole[piece]));
    bytes
}

fn put(exposed: &Exposed<'_>, local: &Region) -> Result<()> {
    let (round, name) = (exposed.round, ("put", exposed.memory));
    local.write(0, &round.outgoing_data(name, SIZE));
    for piece in pieces() {
        exposed.start(|| round.job.context.put(local.slice(piece.clone()), exposed.at(piece.start)))?;
    }
    exposed.await_origin()?;
    compare("put", &read(&exposed.own, 0, SIZE), &in_pieces(&round.incoming_data(name, SIZE)))
}

fn get(exposed: &Exposed<'_>, local: &Region) -> Result<()> {
    let (round, name) = (exposed.round, ("get", exposed.memory));
    exposed.own.write(0, &round.incoming_data(name, SIZE));
    local.write(0, &vec![0; SIZE]);
    exposed.await_target()?;
    for piece in pieces() {
        exposed.start(|| round.job.context.get(local.slice(piece.clone()), exposed.at(piece.start)))?;
    }
    round.job.context.flush_region(local)?;
    compare("get", &read(local, 0, SIZE), &in_pieces(&round.outgoing_data(name, SIZE)))
}

/// The signal alone tells the target that the data is there.
fn signal(exposed: &Exposed<'_>, local: &Region) -> Result<()> {
    let (round, name) = (exposed.round, ("signal", exposed.memory));
    local.write(0, &round.outgoing_data(name, SIZE));
    let signal = Signal::bump(&exposed.key, SIZE);
    exposed.start(|| round.job.context.put_signal(local.slice(..), exposed.at(0), signal))?;
    round.job.wait_for(|| (exposed.own.word(SIZE).load(Acquire) == 1).then_some(()))?;
    compare("put with a signal", &read(&exposed.own, 0, SIZE), &round.incoming_data(name, SIZE))?;
    round.job.context.flush_sent()?;
    exposed.await_target()
}

/// A small get behind a fence must not overtake a large put.
fn fence(exposed: &Exposed<'_>, local: &Region) -> Result<()> {
    let (round, context) = (exposed.round, &exposed.round.job.context);
    let (data, mut tail) = (round.outgoing_data(("fence", exposed.memory), SIZE), [0; 8]);
    local.write(0, &data);
    exposed.start(|| context.put(local.slice(..), exposed.at(0)))?;
    context.fence(Some(round.to))?;
    context.get_and_wait(&mut tail, exposed.at(SIZE - 8))?;
    compare("get behind a fence", &tail, &data[SIZE - 8..])
}
