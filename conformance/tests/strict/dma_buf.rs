//! A dma-buf, faked by a memfd whose addresses are not mapped.

use std::{
    fs::File,
    os::{fd::AsRawFd, unix::fs::FileExt},
    ptr::{self, NonNull},
};

use corewire::{Context, Device, Gpu, Peer, Region, RegionFlags};
use corewire_conformance::{
    Outcome, Seat,
    one_sided::{Regions, check_bytes},
};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::devices::{LEN, Way, data_of, on_host, transfer};

const BASE: u64 = 1 << 32;
/// Where the region starts in the buffer.
const START: u64 = 70_001;

fn holding(context: &Context, bytes: &[u8], flags: RegionFlags) -> Outcome<(Region, &'static File)> {
    let file = Box::leak(Box::new(File::from(memfd_create("dma-buf", MemfdFlags::CLOEXEC)?)));
    file.write_all_at(bytes, START)?;
    let start = NonNull::new(ptr::without_provenance_mut((BASE + START) as usize)).expect("it is not 0");
    let device = Device::DmaBuf { descriptor: file.as_raw_fd(), base: BASE, exporter: Some(Gpu::Cuda(0)) };
    // SAFETY: the file is never closed.
    Ok((unsafe { context.register_device(NonNull::slice_from_raw_parts(start, LEN), device, flags) }?, file))
}

/// Every buffer has the same addresses, so only its descriptor tells it from the last.
pub fn each_is_a_target_and_a_local_buffer(seat: &Seat<'_>) -> Outcome {
    let (context, own, partner) = (seat.join()?, Peer(seat.index), seat.partner());
    let host = on_host(&context, vec![0; LEN])?;
    for round in 0..2 {
        let (local, _) = holding(&context, &data_of(own, round), RegionFlags::empty())?;
        transfer(&context, Way::Put, &local, &host)?;
        check_bytes(&host.own, 0, &data_of(partner, round));
        context.deregister_and_wait(&local)?;

        let (region, file) = holding(&context, &[0; LEN], RegionFlags::ALL_RIGHTS)?;
        let targets = Regions::share(&context, region)?;
        transfer(&context, Way::Put, &host.own, &targets)?;
        let mut found = vec![0; LEN];
        file.read_exact_at(&mut found, START)?;
        assert!(found == data_of(own, round));
        context.deregister_and_wait(&targets.own)?;
    }
    Ok(context.close()?)
}
