//! [`Mail`]: the letters between two ranks. Both know the shape and the bytes of each from its number.

use std::rc::Rc;

use corewire::{Context, ErrorKind, Flags, Message, Peer, Result, limits};
use corewire_conformance::{
    dice::Dice,
    letters::{Letter, TAG},
};

use crate::{network::Name, pair::Account, script::Role};

#[derive(Debug)]
pub struct Mail {
    peer: Peer,
    account: Rc<Account>,
    outgoing: Series,
    incoming: Series,
}

/// The letters in one direction.
#[derive(Debug)]
struct Series {
    seed: u64,
    next: usize,
}

impl Series {
    fn new(seed: u64, from: Name, to: Name) -> Self {
        Self { seed: Dice::new(&[seed, from.0.into(), to.0.into()]).roll(), next: 0 }
    }

    /// The next letter, and whether its receiver declines it.
    fn peek(&self) -> (Letter, bool) {
        let mut dice = Dice::new(&[self.seed, self.next as u64]);
        let shape = (dice.pick(&[0, 0, 0, 1, 8, limits::HEADER]), dice.size());
        (Letter::new(Peer(self.seed as u32), self.next, shape), shape.1 > limits::SMALL && dice.one_in(8))
    }
}

impl Mail {
    pub fn new(role: Role, other: Name, peer: Peer, account: Rc<Account>) -> Self {
        let (outgoing, incoming) =
            (Series::new(role.seed, role.name, other), Series::new(role.seed, other, role.name));
        Self { peer, account, outgoing, incoming }
    }

    /// Sends the next letter in any of the ways that suit its size, if there is room.
    pub fn send(&mut self, context: &Context, dice: &mut Dice) {
        let (letter, is_unwanted) = self.outgoing.peek();
        let is_sent = if letter.payload.len() > limits::SMALL || dice.one_in(4) {
            self.post(context, letter, is_unwanted)
        } else if dice.one_in(4) {
            self.pack(context, &letter)
        } else {
            let flags = dice.pick(&[Flags::empty(), Flags::MORE, Flags::NO_QUEUE]);
            self.account.is_sent(letter.try_send(context, self.peer, flags))
        };
        self.outgoing.next += usize::from(is_sent);
    }

    fn post(&self, context: &Context, letter: Letter, is_unwanted: bool) -> bool {
        let (done, refused) = self.account.ticket().split();
        let done = move |_: &Context, _, result: Result<()>| match result {
            Ok(()) if is_unwanted => panic!("letter {} was declined, and has succeeded", letter.number),
            Err(error) if is_unwanted && error.kind() == ErrorKind::Declined => _ = done.end(Ok(())),
            result => _ = done.end(result),
        };
        context
            .post(self.peer, TAG, &letter.header, letter.payload, done)
            .map_err(|_| refused.end(Ok(())))
            .is_ok()
    }

    fn pack(&self, context: &Context, letter: &Letter) -> bool {
        self.account.note(context.reserve(self.peer, letter.size())).flatten().is_some_and(
            |mut reservation| {
                letter.write_to(&mut reservation);
                self.account.is_sent(reservation.commit(TAG, letter.header.len(), letter.size()))
            },
        )
    }

    pub fn receive(&mut self, context: &Context, message: Message<'_>) {
        let (letter, is_unwanted) = self.incoming.peek();
        self.incoming.next += 1;
        match letter.open(message) {
            None => self.account.count_checked(),
            Some(offer) if is_unwanted => drop(offer),
            Some(offer) => {
                let ticket = self.account.ticket();
                letter.accept(context, offer, move |result| ticket.check(result, |()| {}));
            }
        }
    }

    /// How many letters have been sent.
    pub fn count(&self) -> [u8; 8] {
        (self.outgoing.next as u64).to_le_bytes()
    }

    /// Checks that as many have come as the peer's [`count`](Self::count) says.
    pub fn check_count(&self, count: &[u8]) {
        assert_eq!(count, (self.incoming.next as u64).to_le_bytes(), "letters of {} are lost", self.peer);
    }
}
