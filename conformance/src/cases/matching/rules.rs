//! What each call promises, while both sides live.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::Duration,
};

use corewire::{ErrorKind, Flags, Match, Packed, Peer, Status, Unpack, limits};

use super::{LARGE, Posted, receive, send};
use crate::{
    Outcome, Seat,
    letters::{Receipts, noise},
};

const NONE: Flags = Flags::empty();

pub fn a_short_receive_gets_what_fits_and_its_sender_succeeds(seat: &Seat<'_>) -> Outcome {
    let (context, partner, sent) = (seat.join()?, seat.partner(), Receipts::default());
    let cases = [(1, 0), (9, 8), (5000, 100), (LARGE, 0), (LARGE, 100), (LARGE, LARGE - 1)];
    for (word, ((len, capacity), is_early)) in
        (0..).zip([true, false].into_iter().flat_map(|early| cases.map(|case| (case, early))))
    {
        let wanted = Match::new(partner, 7);
        let early = is_early.then(|| Posted::new(&context, wanted, capacity));
        context.barrier()?;
        send(&context, partner, (7, word, len), NONE, &sent);
        if !is_early {
            assert_eq!(context.match_probe_and_wait(wanted, None)?.len, len);
        }
        let posted = early.unwrap_or_else(|| Posted::new(&context, wanted, capacity));
        let (result, receipt, bytes) = posted.wait(&context)?;
        assert_eq!(
            (result, receipt.map(|receipt| (receipt.word, receipt.len))),
            (Err(ErrorKind::Truncated), Some((word, len)))
        );
        assert!(bytes == noise(word, len)[..capacity]);
    }
    sent.expect_success(&context, 2 * cases.len())?;
    seat.finish(context)
}

pub fn a_synchronous_send_completes_only_once_it_is_received(seat: &Seat<'_>) -> Outcome {
    let (context, partner, sent) = (seat.join()?, seat.partner(), Receipts::default());
    for (word, len) in (0..).zip([0, 8, 5000, LARGE]) {
        send(&context, partner, (1, word, len), Flags::SYNCHRONOUS, &sent);
        context.match_probe_and_wait(Match::new(partner, 1), None)?;
        // Any answer that the partner has given comes ahead of this.
        context.barrier()?;
        context.flush_received()?;
        assert_eq!(sent.count(), word as usize, "{len} bytes are done, and have only been probed");
        context.barrier()?;
        assert_eq!(receive(&context, Match::new(partner, 1))?.len, len);
        sent.expect_success(&context, word as usize + 1)?;
    }
    seat.finish(context)
}

pub fn a_claimed_message_goes_only_to_its_claim(seat: &Seat<'_>) -> Outcome {
    let (context, partner, sent) = (seat.join()?, seat.partner(), Receipts::default());
    let (wanted, lengths) = (Match::any_peer(3), [8, LARGE, 8, LARGE, 100]);
    (0..).zip(lengths).for_each(|(word, len)| send(&context, partner, (3, word, len), NONE, &sent));
    let claims = [(); 4].map(|()| context.match_claim_and_wait(wanted, None).expect("a message comes").1);
    assert_eq!(receive(&context, wanted)?.word, 4);
    assert_eq!(context.match_probe(wanted)?, None);
    assert!(context.cancel(claims[2])? && context.cancel(claims[3])?);
    for word in [1, 0] {
        assert_eq!(receive(&context, Match::claimed(claims[word]))?.word, word as u64);
    }
    for claim in claims {
        assert_eq!(
            receive(&context, Match::claimed(claim)).map_err(|error| error.kind()),
            Err(ErrorKind::Invalid)
        );
        assert!(!context.cancel(claim)?);
    }
    sent.expect_success(&context, lengths.len())?;
    seat.finish(context)
}

pub fn a_send_past_the_credit_waits_for_its_receive_and_keeps_its_place(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 30_000;
    const COUNT: usize = limits::UNEXPECTED / LEN + 10;
    let (context, partner, sent) = (seat.join()?, seat.partner(), Receipts::default());
    (0..COUNT as u64).for_each(|word| send(&context, partner, (1, word, LEN), NONE, &sent));
    let copied = context.try_match_send(partner, 1, 0, &[0; LEN], NONE).map_err(|error| error.kind());
    assert!(matches!(copied, Ok(Status::Retry) | Err(ErrorKind::Limit)), "{copied:?}");
    send(&context, partner, (1, COUNT as u64, 0), NONE, &sent);
    send(&context, partner, (2, COUNT as u64 + 1, 0), NONE, &sent);
    receive(&context, Match::new(partner, 2))?;
    assert_eq!(context.counter("matching.unexpected")?, COUNT as u64 + 1);
    assert!(context.counter("matching.bytes")? as usize <= limits::UNEXPECTED + 128 * COUNT);
    assert!(sent.count() < COUNT - 5, "{} sends are done before their receives", sent.count());
    context.barrier()?;
    for word in 0..=COUNT as u64 {
        assert_eq!(receive(&context, Match::new(partner, 1))?.word, word);
    }
    sent.expect_success(&context, COUNT + 2)?;
    // The credit is back, unless the network lets nothing so long go unasked.
    context.barrier()?;
    if copied.is_ok() {
        assert_ne!(context.try_match_send(partner, 1, 0, &noise(0, LEN), NONE)?, Status::Retry);
        receive(&context, Match::new(partner, 1))?;
    }
    seat.finish(context)
}

pub fn a_wait_that_times_out_leaves_no_receive_behind(seat: &Seat<'_>) -> Outcome {
    let (context, partner, sent) = (seat.join()?, seat.partner(), Receipts::default());
    let (wanted, timeout) = (Match::new(partner, 1), Some(Duration::from_millis(2)));
    let failure = context.match_receive_and_wait(wanted, &mut [0; 8], timeout).expect_err("nothing was sent");
    assert_eq!((failure.error.kind(), failure.receipt), (ErrorKind::TimedOut, None));
    assert_eq!(
        context.match_probe_and_wait(wanted, timeout).map_err(|error| error.kind()),
        Err(ErrorKind::TimedOut)
    );
    context.barrier()?;
    send(&context, partner, (1, 0, 8), NONE, &sent);
    assert_eq!(receive(&context, wanted)?.len, 8);
    sent.expect_success(&context, 1)?;
    seat.finish(context)
}

/// A synchronous or a large send ends only once its receiver has it all.
pub fn a_receive_completes_while_its_owner_computes(seat: &Seat<'_>) -> Outcome {
    let (context, lengths) = (seat.join()?, [8, 5000, LARGE, 3 << 20, 8]);
    if seat.index == 0 {
        seat.serve_until(&context, "posted")?;
        for (word, len) in (0..).zip(lengths) {
            let flags = if word == 4 { Flags::SYNCHRONOUS } else { NONE };
            context.match_send_and_wait(Peer(1), 1, word, &noise(word, len), flags)?;
        }
        seat.publish("received", [])?;
    } else {
        let posted = lengths.map(|len| Posted::new(&context, Match::new(Peer(0), 1), len));
        seat.publish("posted", [])?;
        seat.fetch("received")?;
        assert_eq!((context.counter("matching.posted")?, context.counter("matching.unexpected")?), (0, 0));
        assert!(!posted.iter().any(Posted::has_ended), "a callback has run outside a call");
        for (word, (posted, len)) in (0..).zip(posted.into_iter().zip(lengths)) {
            assert!(matches!(posted.wait(&context)?, (Ok(()), _, bytes) if bytes == noise(word, len)));
        }
    }
    seat.finish(context)
}

/// Notes which threads fill it.
struct Witness(Vec<u8>, Arc<Mutex<Vec<thread::ThreadId>>>);

impl Unpack for Witness {
    fn capacity(&self) -> usize {
        self.0.len()
    }

    fn unpack(&mut self, offset: usize, bytes: &[u8]) {
        self.0[offset..][..bytes.len()].copy_from_slice(bytes);
        self.1.lock().expect("nothing panics under it").push(thread::current().id());
    }
}

pub fn only_its_owner_unpacks_a_message(seat: &Seat<'_>) -> Outcome {
    let (context, sent, lengths) = (seat.join()?, Receipts::default(), [8, 5000, LARGE]);
    if seat.index == 0 {
        seat.serve_until(&context, "posted")?;
        (0..).zip(lengths).for_each(|(word, len)| send(&context, Peer(1), (1, word, len), NONE, &sent));
        context.match_send_and_wait(Peer(1), 2, 0, &[0; 0], Flags::SYNCHRONOUS)?;
        seat.publish("matched", [])?;
        sent.expect_success(&context, lengths.len())?;
    } else {
        let (threads, wanted) = (Arc::<Mutex<_>>::default(), Match::new(Peer(0), 1));
        let witness = |len| Packed(Witness(vec![0; len], Arc::clone(&threads)));
        let posted = lengths.map(|len| Posted::with(&context, wanted, witness(len), |packed| packed.0.0));
        Posted::new(&context, Match::new(Peer(0), 2), 0);
        seat.publish("posted", [])?;
        seat.fetch("matched")?;
        assert_eq!(*threads.lock().expect("nothing panics under it"), []);
        for (word, (posted, len)) in (0..).zip(posted.into_iter().zip(lengths)) {
            assert!(matches!(posted.wait(&context)?, (Ok(()), _, bytes) if bytes == noise(word, len)));
        }
        assert!(threads.lock().expect("as above").iter().all(|&id| id == thread::current().id()));
    }
    seat.finish(context)
}

/// Rank 0 uses up its credit with no progress call of its own, and rank 1 has received it all.
pub fn a_blocking_send_finds_the_credit_that_has_come_back(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 4096 - 128;
    let context = seat.join()?;
    let count = limits::UNEXPECTED / 4096;
    for number in 0..count as u64 + 2 {
        // The last two are received in the opposite order.
        let bits = if number < count as u64 || seat.index == 0 { number } else { number ^ 1 };
        match seat.index {
            0 => context.match_send_and_wait(Peer(1), bits, 0, &noise(0, LEN), Flags::empty())?,
            _ => _ = receive(&context, Match::new(Peer(0), bits))?,
        }
        if number % 8 == 7 {
            seat.meet(&format!("received-{number}"))?;
        }
    }
    seat.finish(context)
}

/// Rank 1 keeps most of the credit's worth for later, and receives a stream meanwhile.
pub fn a_send_that_may_not_wait_gets_the_little_credit_that_is_owed(seat: &Seat<'_>) -> Outcome {
    const LEN: usize = 4096 - 128;
    let (context, kept) = (seat.join()?, limits::UNEXPECTED / 4096 * 7 / 8);
    for number in 0..2 * kept {
        let bits = u64::from(number >= kept);
        while seat.index == 0
            && context.try_match_send(Peer(1), bits, 0, &noise(0, LEN), Flags::empty())? == Status::Retry
        {
            context.wait(None)?;
        }
        if seat.index == 1 && bits == 1 {
            receive(&context, Match::new(Peer(0), 1))?;
        }
    }
    seat.finish(context)
}
