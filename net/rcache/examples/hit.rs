//! Times a hit, as a lease and its release, under each setting that changes its cost.

use std::{error::Error, hint::black_box, ptr::NonNull, time::Instant};

use corewire_btl::{Device, params::Config};
use corewire_rcache::{Cache, PARAMS, Pinner, Rights};

const HITS: u32 = 100_000;

struct Pretender;

impl Pinner for Pretender {
    type Pin = ();

    fn pin(&mut self, _: NonNull<[u8]>, _: Rights, _: Option<Device>) -> corewire_btl::Result<()> {
        Ok(())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let buffer = vec![1u8; 1 << 20];
    let unchecked = [("CACHE_RACE_CHECK", "off"), ("CACHE_PROBE", "off")];
    for settings in [&[][..], &[("MEMORY_MONITOR", "external")], &unchecked] {
        let mut config = Config::new(PARAMS.iter().copied())?;
        settings.iter().try_for_each(|(name, value)| config.set(name, value))?;
        let mut cache = Cache::new(Pretender, &config)?;
        let started = Instant::now();
        for _ in 0..HITS {
            let lease = cache.acquire(black_box(buffer[..].into()), Rights::LOCAL_READ, None)?;
            cache.release(lease);
        }
        let each = started.elapsed() / HITS;
        println!("{settings:?}: {each:?}, with {} pinned", cache.counters().registrations);
    }
    Ok(())
}
