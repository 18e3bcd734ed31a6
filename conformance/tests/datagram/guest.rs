//! The transport as a guest in its process and on its machine.

use std::{fs, process::Command, thread, time::Duration};

use corewire::{Context, Peer};
use corewire_conformance::{Outcome, Seat};

use crate::peers::exchange;

fn descriptors() -> Outcome<usize> {
    Ok(fs::read_dir("/proc/self/fd")?.count())
}

pub fn opening_and_closing_leaks_nothing(seat: &Seat<'_>) -> Outcome {
    let rounds = |count: usize| -> Outcome<(usize, u64)> {
        for _ in 0..count {
            let context: Context = seat.options()?.set("TRANSPORTS", "datagram")?.open()?;
            exchange(&context, Peer(0), || Ok(()))?;
            seat.check_carrier(&context)?;
            context.close()?;
        }
        Ok((descriptors()?, seat.status("RssAnon")?))
    };
    let (warm, later) = (rounds(10)?, rounds(60)?);
    assert_eq!(later.0, warm.0, "descriptors");
    // A context's receive buffers alone would make 17 MiB.
    assert!(later.1 < warm.1 + 4096, "memory has grown from {} to {} KiB", warm.1, later.1);
    Ok(())
}

pub fn a_provider_that_is_missing_is_named(seat: &Seat<'_>) -> Outcome {
    let options = seat.options()?.set("TRANSPORTS", "datagram")?.set("DATAGRAM_PROVIDER", "pigeon")?;
    let error = options.open().map(|_: Context| ()).unwrap_err().to_string();
    assert!(error.contains("pigeon") && error.contains("COREWIRE_DATAGRAM_PROVIDER"), "{error}");
    Ok(())
}

/// A rank that polled on a timer would wake hundreds of times.
pub fn an_idle_rank_sleeps(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    exchange(&context, seat.partner(), || Ok(()))?;
    context.barrier()?;
    if seat.index == 0 {
        thread::sleep(Duration::from_secs(1));
    } else {
        let before = seat.status("voluntary_ctxt_switches")?;
        context.barrier()?;
        let wakes = seat.status("voluntary_ctxt_switches")? - before;
        assert!((1..100).contains(&wakes), "it has woken {wakes} times");
        return seat.finish(context);
    }
    context.barrier()?;
    seat.finish(context)
}

pub fn a_program_that_it_starts_inherits_no_socket(seat: &Seat<'_>) -> Outcome {
    let inherited =
        || -> Outcome<_> { Ok(String::from_utf8(Command::new("ls").arg("/proc/self/fd").output()?.stdout)?) };
    let (before, context) = (inherited()?, seat.join()?);
    exchange(&context, seat.partner(), || Ok(()))?;
    assert_eq!(inherited()?, before);
    seat.finish(context)
}
