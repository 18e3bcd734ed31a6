//! The transport as a guest in its process, and what it says when it cannot open or connect.

use std::{fs, thread, time::Duration};

use corewire::{Context, ErrorKind, Peer};
use corewire_conformance::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter},
};

use crate::traffic::SHAPE;

pub fn signal_dispositions_are_as_they_were(seat: &Seat<'_>) -> Outcome {
    let handlers = || -> Vec<_> {
        // SAFETY: zeroes are a valid `sigaction`, and the call only fills it in.
        let handler = |signal| unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction
        };
        (1..32).map(handler).collect()
    };
    let (before, context) = (handlers(), seat.join()?);
    context.barrier()?;
    assert_eq!(handlers(), before);
    seat.finish(context)?;
    assert_eq!(handlers(), before);
    Ok(())
}

pub fn libfabric_has_taken_the_memory_monitor(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("TRANSPORTS", "ofi")?.open()?;
    assert_eq!(seat.counter(&context, "monitor_exported")?, 1);
    Ok(context.close()?)
}

pub fn libfabric_keeps_its_own_monitor_if_there_is_no_other(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.set("TRANSPORTS", "ofi")?.set("MEMORY_MONITOR", "none")?.open()?;
    assert_eq!(seat.counter(&context, "monitor_exported")?, 0);
    context.close()?;
    libfabric_has_taken_the_memory_monitor(seat)
}

/// A thread that has been joined is listed until it has finished exiting, so those that have begun to are left out.
fn threads() -> Outcome<usize> {
    const PF_EXITING: u32 = 4;
    let flags = |task: fs::DirEntry| -> Option<u32> {
        let stat = fs::read_to_string(task.path().join("stat")).ok()?;
        stat.rsplit_once(") ")?.1.split(' ').nth(6)?.parse().ok()
    };
    let tasks = fs::read_dir("/proc/self/task")?.flatten();
    Ok(tasks.filter_map(flags).filter(|&flags| flags & PF_EXITING == 0).count())
}

pub fn rounds_of_open_connect_and_close_leave_nothing_behind(seat: &Seat<'_>) -> Outcome {
    let rounds = |count: usize| -> Outcome<(usize, usize, usize)> {
        for _ in 0..count {
            let context: Context = seat.options()?.set("TRANSPORTS", "ofi")?.open()?;
            let inbox = Inbox::open(&context, |_| SHAPE)?;
            Letter::new(Peer(0), 0, SHAPE).send(&context, Peer(0))?;
            inbox.wait(&context, 1)?;
            context.close()?;
        }
        // SAFETY: it only reads. The size of the heap would also count free blocks that malloc cannot give back.
        let heap = unsafe { libc::mallinfo2() };
        let in_use = (heap.uordblks + heap.hblkhd) >> 10;
        Ok((fs::read_dir("/proc/self/fd")?.count(), threads()?, in_use))
    };
    let (warm, later) = (rounds(5)?, rounds(20)?);
    assert_eq!((later.0, later.1), (warm.0, warm.1), "descriptors and threads");
    // The buffers alone would make 28 MiB.
    assert!(later.2 < warm.2 + (4 << 10), "memory has grown from {} to {} KiB", warm.2, later.2);
    Ok(())
}

/// A rank with no descriptor wakes each millisecond, and one that spins never.
pub fn an_idle_rank_sleeps(seat: &Seat<'_>, has_descriptor: bool) -> Outcome {
    let context = seat.join()?;
    context.barrier()?;
    if seat.index == 0 {
        seat.fetch("waiting")?;
        seat.await_state(1, 'S')?;
        thread::sleep(Duration::from_millis(500));
        context.barrier()?;
    } else {
        let before = seat.status("voluntary_ctxt_switches")?;
        seat.publish("waiting", [])?;
        let started = std::time::Instant::now();
        context.barrier()?;
        let (wakes, millis) =
            (seat.status("voluntary_ctxt_switches")? - before, started.elapsed().as_millis());
        let most = 20 + if has_descriptor { millis / 8 } else { millis };
        assert!((1..most).contains(&wakes.into()), "it has woken {wakes} times in {millis} ms");
    }
    seat.finish(context)
}

pub fn what_is_missing_is_named(seat: &Seat<'_>) -> Outcome {
    for (parameter, value, named) in [
        ("OFI_LIBRARY", "libabsent.so.1", "libabsent.so.1"),
        ("OFI_PROVIDER", "pigeon", "pigeon"),
        ("OFI_DEVICE", "loft0", "COREWIRE_OFI_DEVICE"),
        ("INTERFACES", "loft0", "COREWIRE_INTERFACES"),
    ] {
        let options = seat.options()?.set("TRANSPORTS", "ofi")?.set(parameter, value)?;
        let error = options.open().map(|_: Context| ()).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
    Ok(())
}

pub fn rxm_is_not_chosen_by_default(seat: &Seat<'_>) -> Outcome {
    let context = seat.join()?;
    let path = context.describe(seat.partner())?;
    assert!(["sockets on lo", "tcp on lo"].iter().any(|provider| path.contains(provider)), "{path}");
    seat.finish(context)
}

pub fn a_thread_that_is_forced_on_rxm_is_refused(seat: &Seat<'_>) -> Outcome {
    let error = seat.options()?.set("TRANSPORTS", "ofi")?.open().map(|_: Context| ()).unwrap_err();
    assert!(error.to_string().contains("FI_OFI_RXM_DATA_AUTO_PROGRESS"), "{error}");
    Ok(())
}

pub fn a_peer_that_differs_or_has_gone_is_refused_with_the_reason(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.open()?;
    for (parameter, value, named) in
        [("EAGER_MAX", "-1", "COREWIRE_EAGER_MAX"), ("OFI_PROVIDER", "shm", "shm")]
    {
        let other: Context = seat.options()?.set(parameter, value)?.open()?;
        let error = context.connect(other.address()).unwrap_err();
        assert!(error.kind() == ErrorKind::Unreachable && error.to_string().contains(named), "{error}");
    }
    let gone = seat.options()?.open().map(|other: Context| other.address().to_vec())?;
    assert!(context.connect(&gone).unwrap_err().to_string().contains("has ended"));
    Ok(())
}

/// The provider is told to forget a peer a second after its link has ended.
pub fn a_context_goes_on_after_it_has_forgotten_a_peer(seat: &Seat<'_>) -> Outcome {
    let context: Context = seat.options()?.open()?;
    if seat.index == 0 {
        let (inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
        for visitor in [1, 2] {
            seat.publish(&format!("address-{visitor}"), context.address())?;
            assert_eq!(events.await_failure(&context, Peer(visitor))?, ErrorKind::PeerClosed);
            while visitor == 1 && seat.counter(&context, "forgotten")? == 0 {
                context.wait(Some(Duration::from_millis(50)))?;
            }
        }
        assert_eq!(inbox.count(), 2);
    } else {
        let host = context.connect(&seat.fetch(&format!("address-{}", seat.index))?)?;
        Letter::new(Peer(seat.index), 0, SHAPE).send(&context, host)?;
    }
    Ok(context.close()?)
}
