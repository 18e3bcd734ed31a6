//! Matched messages in larger jobs, in deep queues and in long runs. The rest is in the suite, for every transport.

use std::{cell::Cell, rc::Rc, thread, time::Duration};

use corewire::{Context, ErrorKind, Flags, Match, Options, Peer, Shared};
use corewire_conformance::{Events, Job, Outcome, Rank, check_matching, run};

const NONE: Flags = Flags::empty();

fn main() {
    let on = |transport: &str, name: &str, ranks, body: fn(&Rank) -> Outcome| {
        let transports =
            if transport == "mixed" { "self,shm,tcp".to_owned() } else { format!("self,{transport}") };
        Job::new(format!("{transport}::{name}"), ranks, body)
            .set("TRANSPORTS", &transports)
            .set("INTERFACES", "127.0.0.1")
    };
    let mut all = Vec::new();
    for ranks in 1..=9 {
        let name = format!("the_model_holds_on_{ranks}");
        all.extend(["shm", "tcp"].map(|transport| on(transport, &name, ranks, |_| model(Context::join()?))));
        all.extend((ranks > 2).then(|| on("mixed", &name, ranks, model_with_every_third_rank_remote)));
    }
    for transport in ["shm", "tcp"] {
        all.extend([
            on(transport, "a_hundred_thousand_sends_are_received_in_reverse", 2, received_in_reverse),
            on(transport, "threads_send_and_receive_on_one_context", 2, threads_share_a_context),
            on(transport, "a_death_with_no_listener_ends_one_wait_for_any_peer", 3, a_death_ends_one_wait),
        ]);
    }
    all.push(on("shm", "ten_million_blocking_sends_to_a_slow_receiver_take_flat_memory", 2, flat_memory));
    all.push(
        on("shm", "what_departed_clients_leave_is_bounded", 2, departed_clients)
            .set("UNCLAIMED_MAX", "100 KiB"),
    );
    run(all)
}

fn model(context: Context) -> Outcome {
    check_matching(&context, 20)?;
    context.barrier()?;
    Ok(context.close()?)
}

fn model_with_every_third_rank_remote(rank: &Rank) -> Outcome {
    let transports = if rank.index % 3 == 2 { "self,tcp" } else { "self,shm,tcp" };
    let context = Options::new()?.set("TRANSPORTS", transports)?.join()?;
    if rank.index == 0 {
        assert!(
            context.describe(Peer(1))?.starts_with("shm") && context.describe(Peer(2))?.starts_with("tcp")
        );
    }
    model(context)
}

/// Most of them are past the credit, and the first to be received is the last of those.
fn received_in_reverse(rank: &Rank) -> Outcome {
    const COUNT: u64 = 100_000;
    let (context, done) = (Context::join()?, Rc::new(Cell::new(0)));
    if rank.index == 0 {
        for bits in 0..COUNT {
            let done = done.clone();
            context.match_send(Peer(1), bits, !bits, bits.to_le_bytes(), NONE, move |_, _, result| {
                result.map(|()| done.update(|done| done + 1)).expect("a send succeeds")
            });
        }
        assert!(context.counter("matching.held_back")? > COUNT / 2);
    } else {
        context.match_probe_and_wait(Match::new(Peer(0), COUNT - 1), None)?;
        assert_eq!(context.counter("matching.unexpected")?, COUNT);
        for bits in (0..COUNT).rev() {
            let wanted = if bits % 3 == 0 { Match::any_peer(bits) } else { Match::new(Peer(0), bits) };
            let done = done.clone();
            context.match_receive(wanted, [0; 8], move |_, bytes, receipt| {
                assert_eq!((receipt.expect("a receive succeeds").word, bytes), (!bits, bits.to_le_bytes()));
                done.update(|done| done + 1);
            });
        }
    }
    context.wait_until(|| done.get() == COUNT)?;
    assert_eq!((context.counter("matching.unexpected")?, context.counter("matching.bytes")?), (0, 0));
    context.barrier()?;
    Ok(context.close()?)
}

/// The receiver stops now and then, until the sender has run out of credit.
fn flat_memory(rank: &Rank) -> Outcome {
    const COUNT: u64 = 10_000_000;
    const SPELL: u64 = COUNT / 20;
    /// In KiB. Keeping a byte of each message would take more.
    const MOST_GROWTH: u64 = 8 << 10;
    let (context, mut warm) = (Context::join()?, 0);
    for number in 0..COUNT {
        if rank.index == 0 {
            context.match_send_and_wait(Peer(1), 1, number, &number.to_le_bytes(), NONE)?;
        } else {
            // A send that lacks credit is an offer, and nothing follows that until it has been received.
            while number % SPELL == 0 && !context.dump()?.contains("1 of its offers unanswered") {
                let waited = context.wait_for(Duration::from_millis(1), || false);
                assert_eq!(waited.map_err(|error| error.kind()), Err(ErrorKind::TimedOut));
            }
            let mut bytes = [0; 8];
            let receipt = context.match_receive_and_wait(Match::new(Peer(0), 1), &mut bytes, None)?;
            assert_eq!((receipt.word, bytes), (number, number.to_le_bytes()));
        }
        if number == 2 * SPELL {
            warm = rank.status("VmHWM")?;
        }
    }
    let growth = rank.status("VmHWM")? - warm;
    assert!(growth < MOST_GROWTH, "the peak of memory has grown by {growth} KiB");
    assert!(rank.index == 1 || context.counter("matching.held_back")? > 0, "the sender never had to wait");
    context.barrier()?;
    Ok(context.close()?)
}

fn threads_share_a_context(rank: &Rank) -> Outcome {
    let (context, other) = (Options::new()?.join::<Shared>()?, Peer(1 - rank.index));
    let talk = |bits: u64| {
        for word in 0..300 {
            let (payload, mut echo) =
                (vec![bits as u8; [0, 8, 5000, 70_000][word as usize % 4]], vec![0; 70_000]);
            for is_sending in [rank.index == 0, rank.index == 1] {
                if is_sending {
                    context.match_send_and_wait(other, bits, word, &payload, NONE)?;
                } else {
                    let receipt = context
                        .match_receive_and_wait(Match::any_peer(bits), &mut echo, None)
                        .map_err(|failure| failure.error)?;
                    assert!(receipt.word == word && echo[..receipt.len] == payload);
                }
            }
        }
        corewire::Result::<()>::Ok(())
    };
    thread::scope(|scope| {
        let threads = [1, 2, 3, 4].map(|bits| scope.spawn(move || talk(bits)));
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;
    context.barrier()?;
    Ok(context.close()?)
}

/// Rank 2 lives on, so only the death can end the first wait.
fn a_death_ends_one_wait(rank: &Rank) -> Outcome {
    let (context, wanted) = (Context::join()?, Match::any_peer(1));
    rank.meet("joined")?;
    match rank.index {
        0 => {
            let failure =
                context.match_receive_and_wait(wanted, &mut [], None).expect_err("nothing was sent");
            assert_eq!((failure.error.kind(), context.counter("matching.posted")?), (ErrorKind::PeerDied, 0));
            rank.publish("heard", [])?;
            assert_eq!(context.match_receive_and_wait(wanted, &mut [], None)?.peer, Peer(2));
        }
        1 => rank.kill(1)?,
        _ => {
            rank.fetch("heard")?;
            context.match_send_and_wait(Peer(0), 1, 0, &[], Flags::SYNCHRONOUS)?;
        }
    }
    Ok(context.close()?)
}

fn departed_clients(rank: &Rank) -> Outcome {
    const CLIENTS: u64 = 20;
    const LEN: usize = 30_000;
    if rank.index == 1 {
        let address = rank.fetch("address")?;
        for client in 0..CLIENTS {
            let context = Context::open()?;
            context.match_send_and_wait(context.connect(&address)?, 1, client, &[client as u8; LEN], NONE)?;
            context.close()?;
            rank.fetch(&format!("gone-{client}"))?;
        }
        return Ok(());
    }
    let context = Context::open()?;
    let events = Events::listen(&context)?;
    rank.publish("address", context.address())?;
    for client in 0..CLIENTS {
        context.wait_until(|| events.failures().len() as u64 > client)?;
        rank.publish(&format!("gone-{client}"), [])?;
    }
    assert_eq!(context.counter("matching.dropped")?, CLIENTS - 3);
    for client in CLIENTS - 3..CLIENTS {
        let mut bytes = [0; LEN];
        assert_eq!(context.match_receive_and_wait(Match::any_peer(1), &mut bytes, None)?.word, client);
        assert!(bytes == [client as u8; LEN]);
    }
    assert_eq!(context.counter("matching.bytes")?, 0);
    Ok(context.close()?)
}
