//! Senders that outrun their receivers.

use std::{cell::Cell, rc::Rc};

use corewire::{Context, Flags, Peer, PeerEvent, Status, Tag};

use super::{credit, fill, swap};
use crate::{
    Events, Outcome, Seat,
    letters::{Inbox, Letter, Shape, TAG},
};

const SHAPE: Shape = (8, 2000);
/// A backlog charges more than this for two, and less for one.
const TWO_LETTERS: usize = 2 * (SHAPE.0 + SHAPE.1);

/// Both kinds of retry: from a full transport, and from a full backlog.
pub fn room_follows_each_retry(seat: &Seat<'_>) -> Outcome {
    let (context, peer) = (seat.join()?, seat.partner());
    let (inbox, events) = (Inbox::open(&context, |_| SHAPE)?, Events::listen(&context)?);
    let mut sent = 0;
    for (round, flags) in [Flags::NO_QUEUE, Flags::empty()].repeat(2).into_iter().enumerate() {
        seat.meet(&format!("idle-{round}"))?;
        let (before, rooms) = (sent, events.rooms(peer));
        sent = fill(&context, peer, sent, SHAPE, flags)?;
        assert!(flags == Flags::NO_QUEUE || sent > before, "an empty backlog took nothing");
        // A message that goes in pieces or by rendezvous can only go from the backlog, so one is let in.
        let waiting = context.counter("backlog.bytes")? as usize;
        let is_as_expected = match flags {
            Flags::NO_QUEUE => waiting < TWO_LETTERS,
            // A transport may take so much that the credit ends first.
            _ => waiting >= TWO_LETTERS || (sent - before) * SHAPE.1 > 2 << 20,
        };
        assert!(is_as_expected, "the backlog has {waiting} bytes");
        let due = swap(seat, &format!("sent-{round}"), sent)?;
        context.wait_until(|| events.rooms(peer) > rooms && inbox.count() == due)?;
        context.flush_sent()?;
        context.barrier()?;
    }
    seat.finish(context)
}

/// One side of a flood. A reply that gets retry is only counted, so the test itself holds no memory.
#[derive(Default)]
struct Flood {
    requests: Cell<usize>,
    answered: Cell<usize>,
    replies: Cell<usize>,
    retries: Cell<usize>,
}

impl Flood {
    const REPLY: Tag = Tag(8);

    fn start(context: &Context) -> Outcome<Rc<Self>> {
        let flood = Rc::new(Self::default());
        let [on_request, on_reply, on_room] = [(); 3].map(|()| flood.clone());
        context.on(TAG, move |context, message| {
            let peer = message.peer;
            Letter::new(peer, on_request.requests.get(), SHAPE).open(message);
            on_request.requests.update(|count| count + 1);
            on_request.answer(context, peer);
        })?;
        context.on(Self::REPLY, move |_, message| {
            Letter::new(message.peer, on_reply.replies.get(), SHAPE).open(message);
            on_reply.replies.update(|count| count + 1);
        })?;
        context.on_peer(move |context, peer, event| {
            if matches!(event, PeerEvent::Room) {
                on_room.answer(context, peer);
            }
        })?;
        Ok(flood)
    }

    fn answer(&self, context: &Context, peer: Peer) {
        while self.answered.get() < self.requests.get() {
            let reply = Letter::new(context.rank(), self.answered.get(), SHAPE);
            if context.send(peer, Self::REPLY, &reply.header, &reply.payload).expect("the peer lives")
                == Status::Retry
            {
                return self.retries.update(|count| count + 1);
            }
            self.answered.update(|count| count + 1);
        }
    }
}

pub fn a_mutual_flood_with_replies_reaches_retry_in_flat_memory(seat: &Seat<'_>) -> Outcome {
    const BACKLOG: u64 = 256 << 10;
    const REQUESTS: usize = 8000;
    // An eighth of what each side sends, and what its helper may keep while it is not polling.
    let slack_kib = (2 * REQUESTS * SHAPE.1 / 8 + credit(BACKLOG as usize)) as u64 / 1024;
    let context: Context = seat.options()?.set("BACKLOG", &BACKLOG.to_string())?.join()?;
    let (peer, flood) = (seat.partner(), Flood::start(&context)?);
    seat.meet("idle")?;
    let first = fill(&context, peer, 0, SHAPE, Flags::empty())?;
    let (due, memory) = (swap(seat, "full", first)? + REQUESTS, seat.status("RssAnon")?);

    for number in first..first + REQUESTS {
        Letter::new(context.rank(), number, SHAPE).send(&context, peer)?;
        if number % 64 == 0 {
            assert!(context.counter("backlog.bytes")? <= BACKLOG, "the backlog is over its limit");
            let grown = seat.status("RssAnon")?.saturating_sub(memory);
            assert!(grown < slack_kib, "memory has grown by {grown} KiB since the first retry");
        }
    }
    context.wait_until(|| flood.replies.get() == first + REQUESTS && flood.answered.get() == due)?;
    assert!(flood.retries.get() > 0, "no reply from a handler got retry");
    seat.finish(context)
}

pub fn a_receiver_that_stops_holds_up_no_other(seat: &Seat<'_>) -> Outcome {
    const COUNT: usize = 500;
    let context = seat.join()?;
    let inbox = Inbox::open(&context, |_| SHAPE)?;
    seat.meet("idle")?;
    match seat.index {
        0 => {
            let stuck = fill(&context, Peer(1), 0, SHAPE, Flags::empty())?;
            (0..COUNT).try_for_each(|number| Letter::new(Peer(0), number, SHAPE).send(&context, Peer(2)))?;
            inbox.wait(&context, 1)?;
            seat.publish_count("stuck", stuck)?;
        }
        1 => inbox.wait(&context, seat.fetch_count("stuck")?)?,
        _ => {
            inbox.wait(&context, COUNT)?;
            Letter::new(Peer(2), 0, SHAPE).send(&context, Peer(0))?;
        }
    }
    seat.finish(context)
}
