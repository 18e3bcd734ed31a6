//! [`Mail`]: the letters between two ranks. Both know the shape and the bytes of each from its number.

use std::{cell::Cell, rc::Rc};

use corewire::{Context, ErrorKind, Flags, Message, OperationId, Peer, Result, limits};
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
    /// The sends and accepts that may yet be cancelled.
    doubtful: Vec<OperationId>,
}

/// What is to become of a letter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fate {
    Received,
    Declined,
    /// Either side may cancel it, at any moment.
    Doubtful,
}

/// The letters in one direction.
#[derive(Debug)]
struct Series {
    seed: u64,
    next: usize,
    /// How many doubtful ones have succeeded.
    survivors: Rc<Cell<u64>>,
}

impl Series {
    fn new(seed: u64, from: Name, to: Name) -> Self {
        Self {
            seed: Dice::new(&[seed, from.0.into(), to.0.into()]).roll(),
            next: 0,
            survivors: Rc::default(),
        }
    }

    fn peek(&self) -> (Letter, Fate) {
        let mut dice = Dice::new(&[self.seed, self.next as u64]);
        let shape = (dice.pick(&[0, 0, 0, 1, 8, limits::HEADER]), dice.size());
        let fate = match dice.below(8) {
            0 if shape.1 > limits::SMALL => Fate::Declined,
            1..4 if shape.1 > limits::SMALL => Fate::Doubtful,
            _ => Fate::Received,
        };
        (Letter::new(Peer(self.seed as u32), self.next, shape), fate)
    }

    /// Counts the outcome of a letter with this `fate`, and excuses the failures that it allows.
    fn judge(&self, fate: Fate) -> impl Fn(Result<()>) -> Result<()> + use<> {
        let survivors = self.survivors.clone();
        move |result| match (fate, result.as_ref().map_err(corewire::Error::kind)) {
            (Fate::Declined, Ok(())) => panic!("a letter that was declined has succeeded"),
            (Fate::Doubtful, Ok(())) => result.inspect(|()| survivors.update(|count| count + 1)),
            (Fate::Declined | Fate::Doubtful, Err(ErrorKind::Declined))
            | (Fate::Doubtful, Err(ErrorKind::Cancelled)) => Ok(()),
            _ => result,
        }
    }
}

impl Mail {
    pub fn new(role: Role, other: Name, peer: Peer, account: Rc<Account>) -> Self {
        let (outgoing, incoming) =
            (Series::new(role.seed, role.name, other), Series::new(role.seed, other, role.name));
        Self { peer, account, outgoing, incoming, doubtful: Vec::new() }
    }

    /// Sends the next letter in any of the ways that suit its size, if there is room.
    pub fn send(&mut self, context: &Context, dice: &mut Dice) {
        if !self.doubtful.is_empty() && dice.one_in(2) {
            self.account.note(context.cancel(self.doubtful.swap_remove(dice.below(self.doubtful.len()))));
        }
        let (letter, fate) = self.outgoing.peek();
        let is_sent = if letter.payload.len() > limits::SMALL || dice.one_in(4) {
            self.post(context, letter, fate)
        } else if dice.one_in(4) {
            self.pack(context, &letter)
        } else {
            let flags = dice.pick(&[Flags::empty(), Flags::MORE, Flags::NO_QUEUE]);
            self.account.is_sent(letter.try_send(context, self.peer, flags))
        };
        self.outgoing.next += usize::from(is_sent);
    }

    fn post(&mut self, context: &Context, letter: Letter, fate: Fate) -> bool {
        let ((done, refused), judge) = (self.account.ticket().split(), self.outgoing.judge(fate));
        let flags = if fate == Fate::Doubtful { Flags::CANCELLABLE } else { Flags::empty() };
        let done = move |_: &Context, _, result| _ = done.end(judge(result));
        let posted = context.post_with(self.peer, TAG, &letter.header, letter.payload, flags, done);
        self.doubtful.extend(posted.iter().filter(|_| fate == Fate::Doubtful));
        posted.map_err(|_| refused.end(Ok(()))).is_ok()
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
        let (letter, fate) = self.incoming.peek();
        self.incoming.next += 1;
        match letter.open(message) {
            None => self.account.count_checked(),
            Some(offer) if fate == Fate::Declined => drop(offer),
            Some(offer) => {
                let (ticket, judge) = (self.account.ticket(), self.incoming.judge(fate));
                self.doubtful.extend((fate == Fate::Doubtful).then(|| offer.id()));
                letter.accept(context, offer, move |result| ticket.check(judge(result), |()| {}));
            }
        }
    }

    /// How many letters have been sent.
    pub fn count(&self) -> [u8; 8] {
        (self.outgoing.next as u64).to_le_bytes()
    }

    /// How many doubtful letters have been sent whole, and how many received.
    pub fn survivors(&self) -> [u64; 2] {
        [&self.outgoing, &self.incoming].map(|series| series.survivors.get())
    }

    /// Checks that as many have come as the peer's [`count`](Self::count) says.
    pub fn check_count(&self, count: &[u8]) {
        assert_eq!(count, (self.incoming.next as u64).to_le_bytes(), "letters of {} are lost", self.peer);
    }
}
