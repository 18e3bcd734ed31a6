//! The files of named segments.

use std::{fs, path::Path};

use corewire::Context;
use corewire_conformance::{Outcome, Seat};

/// The one named segment that this process has mapped.
fn own_segment() -> Outcome<String> {
    let maps = fs::read_to_string("/proc/self/maps")?;
    let file = maps.split_whitespace().find(|word| word.starts_with("/dev/shm/corewire-"));
    Ok(file.ok_or("no named segment is mapped")?.to_owned())
}

/// Whether a segment's file exists, and whether its socket's does.
fn presence(segment: &str) -> [bool; 2] {
    ["", ".socket"].map(|suffix| Path::new(&format!("{segment}{suffix}")).exists())
}

pub fn the_next_start_removes_a_killed_rank_s_and_no_other(seat: &Seat<'_>) -> Outcome {
    let (context, own): (Context, _) = (seat.options()?.open()?, own_segment()?);
    assert_eq!(presence(&own), [true; 2]);
    if seat.index == 1 {
        seat.publish("segment", own)?;
        return seat.kill(1);
    }
    let stale = String::from_utf8(seat.fetch("segment")?)?;
    seat.await_state(1, 'Z')?;
    Context::open()?.close()?;
    assert_eq!((presence(&stale), presence(&own)), ([false; 2], [true; 2]));
    context.close()?;
    assert_eq!(presence(&own), [false; 2]);
    Ok(())
}
