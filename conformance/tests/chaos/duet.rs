//! [`Duet`]: collectives on the group of a pair. The rank with the lower name chooses each, and tells the other by a cue.

use std::rc::Rc;

use corewire::{Collective, Context, Group, Peer, ReduceOp, Result};
use corewire_conformance::{dice::Dice, letters::scatter};

use crate::pair::{Account, CUE, Ticket};

#[derive(Debug)]
pub struct Duet {
    group: Group,
    peer: Peer,
    leads: bool,
    account: Rc<Account>,
}

impl Duet {
    pub fn new(context: &Context, peer: Peer, leads: bool, account: Rc<Account>) -> Result<Self> {
        let members = if leads { [context.rank(), peer] } else { [peer, context.rank()] };
        Ok(Self { group: context.group(&members, 0)?, peer, leads, account })
    }

    /// Starts an allreduce, if this side leads.
    pub fn lead(&self, context: &Context, dice: &mut Dice) {
        let seed = dice.roll();
        if self.leads && self.account.is_sent(context.send(self.peer, CUE, &seed.to_le_bytes(), &[])) {
            self.play(context, seed, Some(self.account.ticket()));
        }
    }

    /// Takes part in the one that the leader has started. Only the leader accounts for it.
    pub fn follow(&self, context: &Context, cue: &[u8]) {
        self.play(context, u64::from_le_bytes(cue.try_into().expect("it is a word")), None);
    }

    pub fn end(self, context: &Context) {
        context.free_group(self.group).expect("it is freed once");
    }

    fn play(&self, context: &Context, seed: u64, ticket: Option<Ticket>) {
        let word = move |leads: bool, at: usize| scatter(seed ^ (2 * at + usize::from(leads)) as u64);
        let words = Vec::from_iter((0..Dice::new(&[seed]).size() / 8).map(|at| word(self.leads, at)));
        context.collect(
            self.group,
            Collective::Allreduce(ReduceOp::Xor.into()),
            None,
            words,
            move |_, _, words, result| {
                let is_right = |(at, &both)| both == word(false, at) ^ word(true, at);
                assert!(
                    result.is_err() || words.iter().enumerate().all(is_right),
                    "an allreduce has a wrong result"
                );
                ticket.into_iter().for_each(|ticket| ticket.check(result.clone(), drop));
            },
        );
    }
}
