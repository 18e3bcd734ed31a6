//! A pinned message stays as it is, and holds up nothing. The tests of `verbs` run this too.

use corewire::btl::{Event, Incoming, Outgoing};
use corewire_conformance::{Outcome, Seat, letters::noise};

use crate::revocation::{End, OTHER, give_up};

const LEN: usize = 400;
/// Each round pins one buffer. There are more rounds than receive buffers, so one that is never reused shows.
const ROUNDS: u16 = 140;
/// More packets than there is credit, or there are receive buffers.
const FLOOD: u16 = 300;

/// Two ends, and how many messages have left the one and reached the other.
struct Stream {
    sender: End,
    receiver: End,
    sent: u16,
    received: u16,
}

impl Stream {
    /// Sends until `total` have left, with `more` if they are to share packets. Returns the next to arrive.
    fn next(&mut self, total: u16, more: bool) -> Outcome<Incoming> {
        loop {
            while self.sent < total {
                let payload = noise(self.sent.into(), LEN);
                if !self
                    .sender
                    .btl
                    .send(OTHER, Outgoing::new(self.sent, &[], &payload).more(more))?
                    .is_accepted()
                {
                    break;
                }
                self.sent += 1;
            }
            self.sender.pass();
            if let Some(Event::Message(message)) = self.receiver.btl.poll() {
                assert_eq!(message.envelope.tag, self.received);
                check(&message);
                self.received += 1;
                return Ok(message);
            }
        }
    }

    /// Pins the first of a packed burst, and takes the rest and so many more `packets`.
    fn pin_and_go_on(&mut self, packets: u16) -> Outcome<Incoming> {
        let pinned = self.next(self.sent + 3, true)?;
        assert!(self.receiver.btl.pin());
        let total = self.sent + packets;
        while self.received < total {
            self.next(total, false)?;
        }
        Ok(pinned)
    }
}

fn check(message: &Incoming) {
    // SAFETY: the callers' messages are lent or pinned.
    let bytes = unsafe { std::slice::from_raw_parts(message.data.as_ptr(), message.envelope.len as usize) };
    assert!(bytes == noise(message.envelope.tag.into(), LEN), "message {} has changed", message.envelope.tag);
}

pub fn a_message_outlasts_a_flood_and_the_end_of_its_peer(_: &Seat<'_>) -> Outcome {
    let [sender, receiver] = End::pair(true)?;
    let mut stream = Stream { sender, receiver, sent: 0, received: 0 };
    for round in 0..ROUNDS {
        check(&stream.pin_and_go_on(round % 2)?);
        stream.receiver.pass();
        stream.receiver.btl.unpin();
    }
    // Nothing is lent now.
    assert!(stream.receiver.btl.pin());
    stream.receiver.btl.unpin();

    let pinned = stream.pin_and_go_on(FLOOD)?;
    give_up(&mut stream.receiver);
    stream.receiver.btl.forget(OTHER);
    stream.receiver.pass();
    check(&pinned);
    stream.receiver.btl.unpin();
    Ok(())
}
