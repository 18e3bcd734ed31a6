//! Transfers whose lengths and offsets need more than 32 bits.
//!
//! The range is made of tiles. Nearly all are one small file, mapped again and again, so it takes little
//! memory. The landmarks are tiles of their own, which show whether data came from and went to the right place.

use std::ptr::{self, NonNull};

use corewire::{Context, Counts, Region, RegionFlags, raw::Foreign};
use corewire_conformance::{
    Outcome, Seat,
    letters::noise,
    one_sided::{Regions, check_bytes, start},
};
use rustix::{
    fs::{MemfdFlags, ftruncate, memfd_create},
    mm::{MapFlags, ProtFlags, mmap, mmap_anonymous},
};

/// No power of two is a multiple of it, so an offset that wraps lands out of step.
const TILE: usize = 5 << 20;
const TILES: usize = 1024;
const LANDMARKS: [usize; 5] = [0, (2 << 30) / TILE, (4 << 30) / TILE, (4 << 30) / TILE + 1, TILES - 1];
/// One of the tiles that are all the same.
const COMMON: usize = 1;

/// Maps the range, for as long as the process lasts.
fn tiled() -> Outcome<NonNull<[u8]>> {
    let (file, access) = (memfd_create("tile", MemfdFlags::CLOEXEC)?, ProtFlags::READ | ProtFlags::WRITE);
    ftruncate(&file, TILE as u64)?;
    // SAFETY: the first mapping is new, and the others replace parts of it.
    unsafe {
        let base = mmap_anonymous(ptr::null_mut(), TILES * TILE, ProtFlags::empty(), MapFlags::PRIVATE)?;
        for tile in 0..TILES {
            let (place, flags) = (base.byte_add(tile * TILE), MapFlags::FIXED | MapFlags::POPULATE);
            match LANDMARKS.contains(&tile) {
                true => mmap_anonymous(place, TILE, access, flags | MapFlags::PRIVATE)?,
                false => mmap(place, TILE, access, flags | MapFlags::SHARED, &file, 0)?,
            };
        }
        Ok(NonNull::slice_from_raw_parts(NonNull::new(base.cast()).ok_or("mapped at 0")?, TILES * TILE))
    }
}

/// Does `action` with the offset and the contents of each distinct tile.
fn each_tile(region: &Region, edition: u64, action: fn(&Region, usize, &[u8])) {
    for tile in LANDMARKS.into_iter().chain([COMMON]) {
        action(region, tile * TILE, &noise(edition << 48 | (tile as u64) << 32, TILE));
    }
}

pub fn five_gibibytes_move_in_one_put_and_one_get_in_flat_memory(seat: &Seat<'_>) -> Outcome {
    // SAFETY: barriers lie between the writes and the transfers.
    let context = unsafe { Context::<Foreign>::start_foreign(seat.options()?, false, true) }?;
    // SAFETY: the range is never unmapped.
    let own = unsafe { context.register_raw(tiled()?, RegionFlags::ALL_RIGHTS | RegionFlags::COUNTED) }?;
    let regions = Regions::share(&context, own.clone())?;
    for (edition, source) in [(1, 0), (2, 1)] {
        if seat.index == source {
            each_tile(&own, edition, Region::write);
        }
        context.barrier()?;
        let peak = seat.status("VmHWM")?;
        match (seat.index, source) {
            (0, 0) => start(&context, || context.put(own.slice(..), regions.at(0)))?,
            (0, _) => start(&context, || context.get(own.slice(..), regions.at(0)))?,
            _ => {}
        }
        context.sync()?;
        let growth = seat.status("VmHWM")?.saturating_sub(peak);
        assert!(growth < 128 << 10, "the transfer took {growth} KiB");
        each_tile(&own, edition, check_bytes);
    }
    assert_eq!(context.counts(None)?, Counts { sent: (seat.index == 0).into(), received: 1 });
    assert_eq!(context.counter("large.pipeline")?, 1);
    assert!(context.counter("shm.bytes")? >= (TILES * TILE) as u64);
    Ok(context.close()?)
}
