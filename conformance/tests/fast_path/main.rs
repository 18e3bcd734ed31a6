//! On a single-threaded context, sending up to 4 KiB to a polling peer and receiving it make no
//! allocation, take no lock and make no system call. This counts all three, and shows that each count works.

mod allocations;
mod clock;
mod matched;
#[cfg(target_arch = "x86_64")]
mod traps;

use std::{cell::Cell, hint::black_box, rc::Rc, thread, time::Duration};

use corewire::{Context, Peer, Result, Status, Tag};
use corewire_conformance::{Job, Outcome, Rank, run};

const TAG: Tag = Tag(0);
/// The mailbox, both inline limits, and two fragment classes.
const SIZES: [usize; 9] = [0, 8, 24, 25, 240, 1024, 1025, 2000, 4096];
/// Enough to be watched and promoted, to go round the ring, and for each class to reach its full rotation.
const ROUNDS: usize = 400;
/// So many rounds take every path once.
const CYCLE: usize = 8;

type Count = fn(&mut dyn FnMut()) -> u64;

/// Something that the fast path must not do.
#[derive(Clone, Copy)]
struct Cost {
    name: &'static str,
    prepare: fn(),
    count: Count,
    /// Work that has this cost, and how much of it.
    control: (fn(), u64),
    rounds: usize,
    /// Counting it is so slow that a helper thread would take the owner for one that computes.
    is_slow: bool,
}

const COSTS: &[Cost] = &[
    Cost {
        name: "allocation",
        prepare: || (),
        count: allocations::count,
        control: (|| drop(black_box(Box::new(1))), 1),
        rounds: ROUNDS,
        is_slow: false,
    },
    #[cfg(target_arch = "x86_64")]
    Cost {
        name: "system_call",
        prepare: traps::prepare,
        count: traps::system_calls,
        control: (thread::yield_now, 1),
        rounds: ROUNDS,
        is_slow: false,
    },
    #[cfg(target_arch = "x86_64")]
    Cost {
        name: "lock",
        prepare: traps::prepare,
        count: traps::locks,
        // A `lock cmpxchg` takes it, and an `xchg` lets it go.
        control: (|| drop(black_box(&std::sync::Mutex::new(())).lock()), 2),
        // Stepping is thousands of times slower than running.
        rounds: CYCLE,
        is_slow: true,
    },
];

fn main() {
    run(COSTS.iter().flat_map(|&cost| {
        let control = Job::new(format!("each_{}_is_counted", cost.name), 1, move |_| is_counted(cost));
        let echo = |suffix, has_helper| {
            let name = format!("small_messages_cost_no_{}{suffix}", cost.name);
            polling(Job::new(name, 2, move |rank| is_absent(rank, cost, has_helper)), has_helper)
        };
        let name = format!("matched_messages_cost_no_{}", cost.name);
        let matched = polling(Job::new(name, 2, move |rank| matched::is_absent(rank, cost)), false);
        [control, matched, echo("", false)]
            .into_iter()
            .chain((!cost.is_slow).then(|| echo("_beside_a_helper", true)))
    }))
}

/// Neither rank sleeps, so each is a polling peer. A `rep movsb` would be stepped byte by byte.
fn polling(job: Job, has_helper: bool) -> Job {
    job.set("HELPER_THREAD", if has_helper { "on" } else { "off" })
        .set("SPIN", "3600 s")
        .set("SHM_TICK", "3600 s")
        .variable("GLIBC_TUNABLES", "glibc.cpu.x86_rep_movsb_threshold=1000000")
}

fn is_counted(Cost { prepare, count, control: (mut control, expected), .. }: Cost) -> Outcome {
    prepare();
    assert_eq!(count(&mut || _ = black_box(1)), 0);
    assert_eq!(count(&mut control), expected);
    Ok(())
}

/// Rank 1 sends back each message of rank 0, and rank 0 counts.
fn is_absent(rank: &Rank, cost: Cost, has_helper: bool) -> Outcome {
    let (context, echoes) = (Context::join()?, Rc::new(Cell::new(0)));
    if rank.index == 1 {
        context.on(TAG, |context, message| {
            let echo = context.send(message.peer, TAG, message.header, message.data().expect("it is small"));
            assert_eq!(echo.ok(), Some(Status::Done));
        })?;
        return Ok(context.barrier()?);
    }
    let counted = echoes.clone();
    context.on(TAG, move |_, message| {
        assert_eq!(message.data().map(<[u8]>::len), Some(SIZES[counted.get() % SIZES.len()]));
        counted.update(|count| count + 1);
    })?;

    (cost.prepare)();
    clock::stop();
    exchange(&context, &echoes, ROUNDS, uncounted)?;
    // A helper steps in whenever the scheduler holds its owner up, so beside one a cycle gets many tries.
    let (tries, rounds) = if has_helper { (cost.rounds, CYCLE) } else { (1, cost.rounds) };
    let mut totals = (0..tries).map(|_| exchange(&context, &echoes, rounds, cost.count));
    let is_free = totals.find(|total| !matches!(total, Ok(1..))).transpose()?.is_some();
    clock::resume();
    assert!(is_free, "the fast path has a cost: {}", cost.name);
    assert!(context.counter("shm.received")? >= ((ROUNDS + rounds) * SIZES.len()) as u64);
    Ok(context.barrier()?)
}

fn uncounted(work: &mut dyn FnMut()) -> u64 {
    work();
    0
}

/// Sends each size in each round, and takes the echoes. Returns what `count` finds in all those calls.
fn exchange(context: &Context, echoes: &Cell<usize>, rounds: usize, count: Count) -> Result<u64> {
    let (payload, mut total) = ([7; 4096], 0);
    // Lone messages take the mailbox, and bursts the ring.
    for sizes in (0..rounds).flat_map(|round| SIZES.chunks(if round % CYCLE == 0 { 1 } else { SIZES.len() }))
    {
        let due = echoes.get() + sizes.len();
        for &size in sizes {
            let mut sent = Ok(Status::Retry);
            total += count(&mut || sent = context.send(Peer(1), TAG, &[], &payload[..size]));
            assert_eq!(sent?, Status::Done);
        }
        while echoes.get() < due {
            let mut events = Ok(0);
            total += count(&mut || events = context.progress());
            // A wait would yield, which is a system call. This pause is outside the count.
            if events? == 0 {
                thread::sleep(Duration::from_micros(20));
            }
        }
    }
    Ok(total)
}
