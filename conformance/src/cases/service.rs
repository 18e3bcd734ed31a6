//! A server and its client: cancels and disconnects, at each step of a transfer and with a peer that has stopped.

use std::{cell::RefCell, rc::Rc, thread, time::Duration};

use corewire::{
    Context, Error, ErrorKind, Flags, Key, Match, Offer, OperationId, Peer, PeerEvent, RegionFlags, Result,
    Status,
};

use crate::{
    Outcome, Seat,
    letters::{Letter, Receipts, TAG, noise, persist},
};

const REASON: &str = "it is past closing time";

/// One end: what its listener has heard, and the offers that it has been made.
struct End {
    context: Context,
    events: Rc<RefCell<Vec<(Peer, PeerEvent)>>>,
    offers: Rc<RefCell<Vec<Offer>>>,
}

impl End {
    fn open(seat: &Seat<'_>) -> Result<Self> {
        let end = Self { context: seat.options()?.open()?, events: Rc::default(), offers: Rc::default() };
        let (events, offers) = (end.events.clone(), end.offers.clone());
        end.context.on_peer(move |_, peer, event| events.borrow_mut().push((peer, event)))?;
        end.context.on(TAG, move |_, message| {
            if let corewire::Body::Offer(offer) = message.body {
                offers.borrow_mut().push(offer);
            }
        })?;
        Ok(end)
    }

    fn listen(&self, seat: &Seat<'_>) -> Result<String> {
        self.context.listen(&seat.directory().join("server.sock").to_string_lossy())
    }

    fn take_client(&self) -> Option<Peer> {
        let mut events = self.events.borrow_mut();
        let place = events.iter().position(|(_, event)| matches!(event, PeerEvent::Connected))?;
        Some(events.remove(place).0)
    }

    fn failure(&self, peer: Peer) -> Option<Error> {
        self.events.borrow().iter().find_map(|event| match event {
            (other, PeerEvent::Failed(error)) if *other == peer => Some(error.clone()),
            _ => None,
        })
    }

    /// Offers the payload with this `number`, which is spoilt as soon as it comes back.
    fn post(&self, peer: Peer, (number, len): (usize, usize), flags: Flags, sent: &Receipts) -> OperationId {
        let (sent, payload) = (sent.clone(), noise(number as u64, len));
        let done = move |_: &Context, mut payload: Vec<u8>, result| {
            payload.fill(0);
            std::hint::black_box(payload);
            sent.record(number, result);
        };
        self.context.post_with(peer, TAG, &[], payload, flags, done).expect("there is room")
    }

    /// Accepts the offer that has come, if one has, as the payload with this `number`.
    fn accept(&self, number: usize, received: &Receipts) -> Option<OperationId> {
        let (offer, received) = (self.offers.borrow_mut().pop()?, received.clone());
        let (id, len) = (offer.id(), offer.size());
        self.context.accept(offer, vec![0; len], move |_, bytes, result| {
            assert!(result.is_err() || bytes == noise(number as u64, len), "payload {number} is wrong");
            received.record(number, result);
        });
        Some(id)
    }
}

/// A server and a client on one thread, with no helper, so that nothing moves between two steps.
struct Couple {
    ends: [End; 2],
    name: String,
    len: usize,
}

impl Couple {
    fn open(seat: &Seat<'_>) -> Result<Self> {
        let ends = [End::open(seat)?, End::open(seat)?];
        let len = seat.subject.longest_transfer.min(if seat.subject.network { 200_000 } else { usize::MAX });
        Ok(Self { name: ends[0].listen(seat)?, ends, len })
    }

    /// Each end's number for the other.
    fn connect(&self) -> Result<[Peer; 2]> {
        let (outcome, mut client) = (Rc::new(RefCell::new(None)), None);
        let record = outcome.clone();
        self.ends[1].context.connect_to(&self.name, move |_, result| _ = record.replace(Some(result)));
        self.run(usize::MAX, || outcome.borrow().is_some())?;
        let server = outcome.take().expect("it has completed")?;
        self.run(usize::MAX, || (client = self.ends[0].take_client(), client.is_some()).1)?;
        Ok([client.expect("it has connected"), server])
    }

    /// Makes passes at each end in turn, until so many `steps` have done something. Returns whether it `is_over` first.
    fn run(&self, mut steps: usize, mut is_over: impl FnMut() -> bool) -> Result<bool> {
        for end in self.ends.iter().cycle() {
            if is_over() {
                break;
            } else if steps == 0 {
                return Ok(false);
            }
            match end.context.progress()? {
                0 => thread::yield_now(),
                _ => steps -= 1,
            }
        }
        Ok(true)
    }

    /// Has the end `from` disconnect the other. Returns how that has ended, and each end's error.
    fn part(
        &self,
        (peers, from): ([Peer; 2], usize),
        timeout: Option<Duration>,
        mut serve: impl FnMut(),
    ) -> Result<(Result<(), ErrorKind>, [Error; 2])> {
        let (parted, failures) = (Receipts::default(), || [0, 1].map(|at| self.ends[at].failure(peers[at])));
        let record = parted.clone();
        self.ends[from]
            .context
            .disconnect(peers[from], timeout, REASON, move |_, result| record.record(0, result));
        let refusal = self.ends[from].context.send(peers[from], TAG, &[], &[]).expect_err("it is leaving");
        assert_eq!(refusal.kind(), ErrorKind::Disconnected);
        self.run(usize::MAX, || {
            serve();
            parted.count() == 1 && failures().iter().all(Option::is_some)
        })?;
        Ok((parted.outcomes()[0], failures().map(|failure| failure.expect("both have failed"))))
    }
}

/// Every step at first, and then ever fewer, since some transports take thousands.
fn cuts() -> impl Iterator<Item = (usize, usize)> {
    std::iter::successors(Some(0), |&cut| Some(cut + 1 + cut / 8 * 3)).enumerate()
}

pub fn a_cancel_at_any_step_ends_both_sides_alike(seat: &Seat<'_>) -> Outcome {
    let couple = Couple::open(seat)?;
    let (peers, [sender, receiver]) = (couple.connect()?, &couple.ends);
    let (sent, received, mut number) = (Receipts::default(), Receipts::default(), 0);
    for is_senders in [true, false] {
        let first = number;
        for (_, cut) in cuts() {
            let (send, mut accept) =
                (sender.post(peers[0], (number, couple.len), Flags::CANCELLABLE, &sent), None);
            let mut is_over = |until_accepted: bool| {
                accept = accept.or_else(|| receiver.accept(number, &received));
                (until_accepted && accept.is_some()) || (sent.count() > number && received.count() > number)
            };
            couple.run(if is_senders { 0 } else { usize::MAX }, || is_over(true))?;
            let was_over = couple.run(cut, || is_over(false))?;
            let is_cancelled = match accept.filter(|_| !is_senders) {
                Some(accept) => receiver.context.cancel(accept)?,
                None => sender.context.cancel(send)?,
            };
            couple.run(usize::MAX, || {
                accept = accept.or_else(|| receiver.accept(number, &received));
                sent.count() > number && received.count() > number
            })?;
            let refusal = if is_senders { ErrorKind::Cancelled } else { ErrorKind::Declined };
            let expected = if is_cancelled { [Err(refusal), Err(ErrorKind::Cancelled)] } else { [Ok(()); 2] };
            assert_eq!([sent.outcomes()[number], received.outcomes()[number]], expected, "at step {cut}");
            assert!(is_cancelled || number > first, "it was too late from the start");
            assert!(!sender.context.cancel(send)?, "it is cancelled twice");
            number += 1;
            if was_over {
                break;
            }
        }
    }
    assert_eq!(couple.part((peers, 1), None, || {})?.0, Ok(()));
    Ok(())
}

/// Each round has a message each way and a get under way, and a new connection between the same two contexts.
fn disconnects_at_each_step(seat: &Seat<'_>, timeout: Option<Duration>) -> Outcome {
    let couple = Couple::open(seat)?;
    let [server, client] = &couple.ends;
    let source = client.context.register(noise(2, couple.len), RegionFlags::READ)?;
    let copy = server.context.register(vec![0; couple.len], RegionFlags::empty())?;
    for (round, cut) in cuts() {
        let (peers, sent, received) = (couple.connect()?, Receipts::default(), Receipts::default());
        (0..2).for_each(|at| _ = couple.ends[at].post(peers[at], (at, couple.len), Flags::empty(), &sent));
        let (got, target) = (sent.clone(), source.key().at(peers[0], 0));
        if server.context.get_then(copy.slice(..), target, move |_, result| got.record(2, result))?
            == Status::Done
        {
            sent.record(2, Ok(()));
        }
        let accepted = std::cell::Cell::new(0);
        let serve = || {
            let count = (0..2).filter_map(|at| couple.ends[at].accept(1 - at, &received)).count();
            accepted.update(|before| before + count);
        };
        let was_over = couple.run(cut, || (serve(), sent.count() == 3 && received.count() == 2).1)?;
        let from = round % 2;
        let (outcome, failures) = couple.part((peers, from), timeout, serve)?;
        couple.run(usize::MAX, || (serve(), received.count() == accepted.get()).1)?;

        let theirs = if timeout.is_none() { ErrorKind::PeerClosed } else { ErrorKind::Disconnected };
        assert_eq!(
            (outcome, failures[from].kind(), failures[1 - from].kind()),
            (Ok(()), ErrorKind::Disconnected, theirs)
        );
        assert!(failures.iter().all(|failure| failure.to_string().ends_with(REASON)), "{failures:?}");
        assert_eq!(sent.count(), 3, "an operation has outlasted the disconnect at step {cut}");
        if timeout.is_none() {
            assert_eq!(
                (sent.outcomes(), received.outcomes()),
                (vec![Ok(()); 3], vec![Ok(()); 2]),
                "at step {cut}"
            );
        }
        if was_over {
            break;
        }
    }
    Ok(())
}

pub fn a_disconnect_in_order_at_any_step_loses_nothing(seat: &Seat<'_>) -> Outcome {
    disconnects_at_each_step(seat, None)
}

pub fn a_disconnect_at_once_at_any_step_ends_each_operation_once(seat: &Seat<'_>) -> Outcome {
    disconnects_at_each_step(seat, Some(Duration::ZERO))
}

/// Rank 0 listens, and rank 1 connects. Each gets its end, and the other's number.
fn meet(seat: &Seat<'_>) -> Outcome<(End, Peer)> {
    let end = End::open(seat)?;
    let peer = if seat.index == 0 {
        seat.publish("name", end.listen(seat)?)?;
        persist(&end.context, || Ok(end.take_client()))?
    } else {
        end.context.connect_to_and_wait(&String::from_utf8(seat.fetch("name")?)?, None)?
    };
    Ok((end, peer))
}

pub fn sends_to_a_stopped_client_are_taken_back_and_the_rest_keep_their_order(seat: &Seat<'_>) -> Outcome {
    const SHAPE: (usize, usize) = (8, 20_000);
    let (End { context, offers, .. }, peer) = &meet(seat)?;
    let (peer, sent, len) = (*peer, Receipts::default(), seat.subject.longest_transfer);
    if seat.index == 1 {
        seat.serve_until(context, "cancelled")?;
        let mut word = [0; 8];
        context.match_receive_and_wait(Match::new(peer, u64::MAX), &mut word, None)?;
        assert_eq!(context.match_probe(Match::new(peer, 0))?, None, "a cancelled message can be received");
        for number in String::from_utf8(seat.fetch("cancelled")?)?.split_whitespace() {
            let (number, mut bytes) = (number.parse()?, vec![0; SHAPE.1]);
            let receipt = context.match_receive_and_wait(Match::new(peer, 1), &mut bytes, None)?;
            assert!(receipt.word == number && bytes == noise(number, SHAPE.1), "{receipt:?} is not {number}");
        }
        assert_eq!(context.match_probe(Match::new(peer, 1))?, None);
        let offer = persist(context, || Ok(offers.borrow_mut().pop()))?;
        assert_eq!(
            context.accept_and_wait(offer, &mut vec![0; len]).map_err(|error| error.kind()),
            Err(ErrorKind::Cancelled)
        );
        return seat.publish("checked", []).and_then(|()| Ok(seat.serve_until(context, "done")?));
    }
    seat.stop(1)?;
    let record = |number: usize| {
        let sent = sent.clone();
        move |_: &Context, _, result| sent.record(number, result)
    };
    let offer = context
        .post_with(peer, TAG, &[], vec![0; len], Flags::CANCELLABLE, record(0))
        .expect("there is room");
    let matched = context.match_send(peer, 0, 0, vec![0; len], Flags::CANCELLABLE, record(1));
    assert!(context.cancel(offer)? && context.cancel(matched)?);
    assert_eq!(sent.wait(context, 2)?, [Err(ErrorKind::Cancelled); 2]);
    // They fill the transport and then the credit, so the last wait in the backlog, or as offers.
    let (numbers, mut kept) = (2..250, String::new());
    let send = |number| {
        context.match_send(
            peer,
            1,
            number as u64,
            noise(number as u64, SHAPE.1),
            Flags::CANCELLABLE,
            record(number),
        )
    };
    let mut expected = sent.outcomes();
    for (number, id) in numbers.clone().zip(Vec::from_iter(numbers.clone().map(send))) {
        let is_cancelled = number % 3 == 0 && context.cancel(id)?;
        assert!(
            is_cancelled || number < 240 || number % 3 != 0,
            "send {number} has left for a peer that is stopped"
        );
        expected.push(if is_cancelled { Err(ErrorKind::Cancelled) } else { Ok(()) });
        kept += &if is_cancelled { String::new() } else { format!("{number} ") };
    }
    let (dump, held) = (context.dump()?, Receipts::default());
    for number in 0..1000 {
        let held = held.clone();
        let done = move |_: &Context, _, result| held.record(number, result);
        assert!(context.cancel(context.match_send(peer, 2, 0, vec![0; 40_000], Flags::CANCELLABLE, done))?);
    }
    let queued =
        |dump: &str| dump.split_once("backlog: ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    assert!(
        queued(&context.dump()?).unwrap_or(0) <= queued(&dump).unwrap_or(0usize) + 1,
        "cancelled sends pile up"
    );
    seat.resume(1)?;
    seat.publish("cancelled", kept)?;
    context.match_send_and_wait(peer, u64::MAX, 0, &[0; 8], Flags::empty())?;
    assert_eq!(sent.wait(context, numbers.end)?, expected);
    seat.serve_until(context, "checked")?;
    seat.publish("done", [])
}

pub fn a_stopped_client_gives_every_buffer_back_and_is_told_why(seat: &Seat<'_>) -> Outcome {
    let (end @ End { context, .. }, peer) = &meet(seat)?;
    let (peer, sent, received, len) =
        (*peer, Receipts::default(), Receipts::default(), seat.subject.longest_transfer);
    let region = context.register(vec![0; len], RegionFlags::ALL_RIGHTS)?;
    if seat.index == 1 {
        seat.publish("key", region.key().as_bytes())?;
        end.post(peer, (0, len), Flags::empty(), &sent);
        let failure = persist(context, || Ok(end.failure(peer)))?;
        assert!(
            failure.kind() == ErrorKind::Disconnected && failure.to_string().ends_with(REASON),
            "{failure:?}"
        );
        return Ok(());
    }
    let key = Key::from_bytes(&seat.fetch("key")?)?;
    context.wait_until(|| !end.offers.borrow().is_empty())?;
    seat.stop(1)?;
    end.accept(0, &received);
    end.post(peer, (0, len), Flags::empty(), &sent);
    let got = sent.clone();
    if context.get_then(region.slice(..), key.at(peer, 0), move |_, result| got.record(1, result))?
        == Status::Done
    {
        sent.record(1, Ok(()));
    }
    let filler = Letter::new(peer, 0, (0, 30_000));
    while filler.try_send(context, peer, Flags::empty())? != Status::Retry {}

    let parted = Receipts::default();
    let record = parted.clone();
    context
        .disconnect(peer, Some(Duration::from_millis(20)), REASON, move |_, result| record.record(0, result));
    assert_eq!(parted.wait(context, 1)?, [Err(ErrorKind::TimedOut)]);
    assert_eq!((sent.count(), sent.outcomes()[0], received.count()), (2, Err(ErrorKind::Disconnected), 1));
    assert_eq!(context.counter("backlog.bytes")?, 0);
    context.deregister_and_wait(&region)?;
    seat.resume(1)
}
