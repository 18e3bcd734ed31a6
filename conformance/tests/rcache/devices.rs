//! Device memory. Its addresses are not mapped, so the CPU cannot touch them unnoticed.

use std::ops::Range;

use corewire::btl::{Device, Gpu};
use corewire_conformance::{Job, Outcome};
use corewire_rcache::Rights;

use crate::{guest::threads, jobs, recorder::*};

/// Its ends are on no page boundary.
const ALLOCATION: Range<usize> = (1 << 32) + 512..(1 << 32) + 300_000;

pub fn all() -> Vec<Job> {
    jobs![it_is_registered_once_for_its_region_and_no_longer]
}

fn it_is_registered_once_for_its_region_and_no_longer() -> Outcome {
    let dma_buf = Device::DmaBuf { descriptor: 7, base: 1 << 32, exporter: None };
    for device in [Device::Gpu(Gpu::Rocm(0)), Device::Gpu(Gpu::LevelZero(0)), dma_buf].map(Some) {
        let mut cache = cache(&[])?;
        let region = cache.expose(bytes_at(ALLOCATION), Rights::REMOTE_READ, device)?;
        assert_eq!(cache.pin(&region).addresses, ALLOCATION);
        for skip in 0..1000 {
            let part = bytes_at(ALLOCATION.start + skip..ALLOCATION.end);
            assert_eq!(&transfer_on(&mut cache, part, device)?, cache.pin(&region));
        }
        assert!(cache.revoke(&region));
        cache.release(region);
        transfer_on(&mut cache, bytes_at(ALLOCATION), device)?;
        assert_eq!((cache.pinner.live(), threads()?.len()), (vec![], 1));
    }
    Ok(())
}
