//! Device memory on paths that cannot reach it. A touch by the CPU would kill the rank.

use corewire::{AtomicOp, Context, ErrorKind, Peer, RegionFlags, Result, Status};
use corewire_conformance::{
    Outcome, Seat,
    one_sided::{Regions, check_bytes, start},
};

use crate::devices::{LEN, data_of, join, on_device, on_host};

/// The error may come from the call, or from the flush after it.
#[track_caller]
fn refused(context: &Context, operation: impl FnMut() -> Result<Status>) {
    let error = start(context, operation).and_then(|()| context.flush(None)).expect_err("it has succeeded");
    assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
    assert!(error.to_string().contains("device"), "the cause is not named: {error}");
}

pub fn each_operation_is_refused_and_the_context_goes_on(seat: &Seat<'_>) -> Outcome {
    let (context, own) = (join(seat)?, Peer(seat.index));
    let (region, memory) = on_device(&context, &data_of(own, 0), RegionFlags::ALL_RIGHTS)?;
    let (device, host) = (Regions::share(&context, region)?, on_host(&context, data_of(own, 1))?);
    for len in [1, 8, 5_000, LEN] {
        for (local, remote) in [(&host, &device), (&device, &host), (&device, &device)] {
            refused(&context, || context.put(local.own.slice(..len), remote.at(0)));
            refused(&context, || context.get(local.own.slice(..len), remote.at(0)));
        }
    }
    refused(&context, || context.atomic(device.at(0), AtomicOp::Add, 1u64));
    context.sync()?;
    assert!(memory.contents() == data_of(own, 0));
    check_bytes(&host.own, 0, &data_of(own, 1));

    let mut found = vec![0; LEN];
    context.get_and_wait(&mut found, host.at(0))?;
    assert!(found == data_of(seat.partner(), 1));
    context.sync()?;
    Ok(context.close()?)
}
