//! [`Matched`]: the matched messages between two ranks. Both know each one's length and bytes from its number.
//!
//! A few receives are always posted, each for one number, so a burst finds some waiting and leaves others unexpected.

use std::{cell::Cell, rc::Rc};

use corewire::{Context, ErrorKind, Flags, Match, Peer, ReceiveError};
use corewire_conformance::{dice::Dice, letters::noise};

use crate::{network::Name, pair::Account, script::Role};

const POSTED: u64 = 3;
/// The buffers of the posted receives are always there, and must not hide a leak.
const LONGEST: usize = 70_000;
/// The sender sets these bits as it likes.
const IGNORED: u64 = 0xff << 56;

#[derive(Debug)]
pub struct Matched {
    seed: u64,
    sent: u64,
    inbox: Rc<Inbox>,
}

#[derive(Debug)]
struct Inbox {
    peer: Peer,
    account: Rc<Account>,
    seed: u64,
    received: Cell<u64>,
}

/// What both sides know of a message.
struct Plan {
    word: u64,
    payload: Vec<u8>,
    /// Its receive's. It may be too short.
    capacity: usize,
    ignored: u64,
}

impl Plan {
    fn new(seed: u64, number: u64) -> Self {
        let mut dice = Dice::new(&[seed, number]);
        let (word, len) = (dice.roll(), dice.size().min(LONGEST));
        let capacity = if dice.one_in(8) { dice.below(len + 1) } else { len };
        Self { word, payload: noise(word, len), capacity, ignored: dice.pick(&[0, 0, IGNORED]) }
    }
}

impl Matched {
    pub fn new(context: &Context, role: Role, other: Name, peer: Peer, account: Rc<Account>) -> Self {
        let seed = |from: Name, to: Name| Dice::new(&[!role.seed, from.0.into(), to.0.into()]).roll();
        let inbox = Rc::new(Inbox { peer, account, seed: seed(other, role.name), received: Cell::new(0) });
        (0..POSTED).for_each(|number| inbox.clone().post(context, number));
        Self { seed: seed(role.name, other), sent: 0, inbox }
    }

    pub fn send(&mut self, context: &Context, dice: &mut Dice) {
        let (Plan { word, payload, ignored, .. }, ticket) =
            (Plan::new(self.seed, self.sent), self.inbox.account.ticket());
        let flags = dice.pick(&[Flags::empty(), Flags::empty(), Flags::MORE, Flags::SYNCHRONOUS]);
        let bits = self.sent | dice.roll() & ignored;
        context
            .match_send(self.inbox.peer, bits, word, payload, flags, |_, _, result| _ = ticket.end(result));
        self.sent += 1;
    }

    pub fn sent(&self) -> u64 {
        self.sent
    }

    pub fn received(&self) -> u64 {
        self.inbox.received.get()
    }
}

impl Inbox {
    /// Each receive that gets a message posts another, so nothing is left of a peer that has ended.
    fn post(self: Rc<Self>, context: &Context, number: u64) {
        let Plan { capacity, ignored, .. } = Plan::new(self.seed, number);
        let wanted = Match::new(self.peer, number).ignoring(ignored);
        context.match_receive(wanted, vec![0; capacity], move |context, bytes, outcome| {
            let (result, receipt) = match outcome {
                Ok(receipt) => (Ok(false), Some(receipt)),
                Err(ReceiveError { error, receipt, .. }) if error.kind() == ErrorKind::Truncated => {
                    (Ok(true), receipt)
                }
                Err(ReceiveError { error, receipt, .. }) => (Err(error), receipt),
            };
            if let Some(is_cut) = self.account.note(result) {
                let Plan { word, payload, .. } = Plan::new(self.seed, number);
                assert_eq!(receipt.map(|receipt| (receipt.word, receipt.len)), Some((word, payload.len())));
                assert!(
                    bytes == payload[..capacity] && is_cut == (capacity < payload.len()),
                    "message {number} is wrong"
                );
                self.account.count_checked();
                self.received.update(|count| count + 1);
            }
            if receipt.is_some() {
                self.post(context, number + POSTED);
            }
        });
    }
}
