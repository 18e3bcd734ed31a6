//! [`Account`]: what a rank has outstanding with one peer. [`Pair`]: all that it knows of that peer.
//!
//! Each side starts with a hello, which has its name and the key of a region that is only for the other. A tally
//! follows all that it has sent, and says what the other should have by then.

use std::{
    cell::{Cell, OnceCell},
    fmt,
    rc::Rc,
};

use corewire::{Context, Error, ErrorKind, Key, Message, Peer, Result, Status, Tag};
use corewire_conformance::{dice::Dice, letters};

use crate::{
    accesses::{Origin, Plot},
    duet::Duet,
    mail::Mail,
    matched::Matched,
    network::Name,
    script::{Loss, Role, Work},
};

pub const HELLO: Tag = Tag(1);
pub const TALLY: Tag = Tag(2);
/// A tally with operations still in flight, just before a close.
pub const LAST_WORD: Tag = Tag(3);
/// Has the other side start a collective.
pub const CUE: Tag = Tag(4);
pub const TAGS: [Tag; 5] = [HELLO, TALLY, LAST_WORD, CUE, letters::TAG];

const MOST_PENDING: usize = 24;

#[derive(Debug, Default)]
pub struct Account {
    pending: Cell<usize>,
    checked: Cell<u64>,
    failed: Cell<u64>,
    /// The first error. Only the end of the peer excuses it.
    error: OnceCell<Error>,
}

/// An operation in flight. One whose callback is dropped, or never runs, stays pending for ever.
#[derive(Debug)]
pub struct Ticket(Rc<Account>);

impl Account {
    pub fn ticket(self: &Rc<Self>) -> Ticket {
        self.pending.update(|count| count + 1);
        Ticket(self.clone())
    }

    pub fn pending(&self) -> usize {
        self.pending.get()
    }

    pub fn count_checked(&self) {
        self.checked.update(|count| count + 1);
    }

    /// Keeps the error, if there is one.
    pub fn note<T>(&self, result: Result<T>) -> Option<T> {
        let keep = |error| {
            self.failed.update(|count| count + 1);
            self.error.get_or_init(|| error);
        };
        result.map_err(keep).ok()
    }

    /// Whether a message has been accepted.
    pub fn is_sent(&self, status: Result<Status>) -> bool {
        self.note(status).is_some_and(|status| status != Status::Retry)
    }
}

impl Ticket {
    /// One for the callback, and one for a call that answers that none will come. Only one may be used.
    pub fn split(self) -> (Self, Self) {
        (Self(self.0.clone()), self)
    }

    pub fn end<T>(self, result: Result<T>) -> Option<T> {
        self.0.pending.update(|count| count.checked_sub(1).expect("an operation has completed twice"));
        self.0.note(result)
    }

    /// Ends an operation that brings data, and has `check` look at it if it has succeeded.
    pub fn check<T>(self, result: Result<T>, check: impl FnOnce(T)) {
        let account = self.0.clone();
        self.end(result).map(check).inspect(|()| account.count_checked());
    }
}

#[derive(Debug)]
pub struct Pair {
    pub name: Name,
    pub account: Rc<Account>,
    peer: Peer,
    mail: Mail,
    matched: Matched,
    duet: Duet,
    plot: Plot,
    /// There once its hello has come.
    origin: Option<Origin>,
    has_sent_tally: bool,
    /// How many matched messages its tally says that it has sent, and how many letters that have not been cancelled.
    heard_tally: Option<[u64; 2]>,
    has_heard_last_word: bool,
}

impl Pair {
    /// Says hello.
    pub fn new(context: &Context, role: Role, name: Name, peer: Peer) -> Result<Self> {
        let (account, plot) = (Rc::<Account>::default(), Plot::new(context, role.name.seat() + name.seat())?);
        let hello = context.send(peer, HELLO, &role.name.0.to_le_bytes(), plot.key().as_bytes());
        assert_ne!(account.note(hello), Some(Status::Retry), "there is no room for a first message");
        let mail = Mail::new(role, name, peer, account.clone());
        let matched = Matched::new(context, role, name, peer, account.clone());
        let duet = Duet::new(context, peer, role.name < name, account.clone())?;
        Ok(Self {
            name,
            account,
            peer,
            mail,
            matched,
            duet,
            plot,
            origin: None,
            has_sent_tally: false,
            heard_tally: None,
            has_heard_last_word: false,
        })
    }

    /// Starts one operation, of any kind.
    pub fn act(&mut self, context: &Context, dice: &mut Dice) -> Result<()> {
        if self.account.pending() >= MOST_PENDING || context.check_peer(self.peer).is_err() {
            return Ok(());
        }
        match (&mut self.origin, dice.below(6)) {
            (Some(origin), 0) => origin.put_and_get(context, dice)?,
            (Some(origin), 1) => origin.atomic(context, dice),
            (_, 2) => self.matched.send(context, dice),
            (Some(_), 3) => self.duet.lead(context, dice),
            _ => self.mail.send(context, dice),
        }
        Ok(())
    }

    pub fn receive(&mut self, context: &Context, message: Message<'_>) -> Result<()> {
        assert_eq!(
            message.tag == HELLO,
            self.origin.is_none(),
            "a hello of {} is lost or repeated",
            self.name
        );
        let data = message.data().unwrap_or_default();
        match message.tag {
            HELLO => self.origin = Some(Origin::new(self.peer, Key::from_bytes(data)?, self.account.clone())),
            TALLY => {
                let ([letters, matched, survivors], []) = message.header.as_chunks() else {
                    panic!("it is no tally")
                };
                self.mail.check_count(letters);
                self.plot.check(data);
                let earlier = self.heard_tally.replace([*matched, *survivors].map(u64::from_le_bytes));
                assert_eq!(earlier, None, "a tally of {} is repeated", self.name);
            }
            CUE => self.duet.follow(context, message.header),
            LAST_WORD => {
                self.mail.check_count(message.header);
                self.has_heard_last_word = true;
            }
            _ => self.mail.receive(context, message),
        }
        Ok(())
    }

    /// Sends a tally, once every operation has ended and there is room. Returns whether one has gone each way, and all that
    /// the peer's counts has been received.
    pub fn square_up(&mut self, context: &Context) -> bool {
        let Some(origin) = self.origin.as_ref().filter(|_| self.account.pending() == 0) else { return false };
        if !self.has_sent_tally {
            let counts = [
                self.mail.count(),
                self.matched.sent().to_le_bytes(),
                self.mail.survivors()[0].to_le_bytes(),
            ];
            let status = context.send(self.peer, TALLY, counts.as_flattened(), &origin.summary());
            self.has_sent_tally = self.account.is_sent(status);
        }
        self.has_sent_tally && self.heard_tally == Some([self.matched.received(), self.mail.survivors()[1]])
    }

    /// Returns false if there is no room for it.
    pub fn send_last_word(&self, context: &Context) -> bool {
        !matches!(context.send(self.peer, LAST_WORD, &self.mail.count(), &[]), Ok(Status::Retry))
    }

    /// Checks that nothing has failed with a peer that lives, moves the counts to `work`, and starts a new round.
    pub fn audit(&mut self, work: &mut Work) {
        (self.has_sent_tally, self.heard_tally) = (false, None);
        self.account.error.get().inspect(|error| panic!("{} lives, and yet: {error:?}", self.name));
        work.checked += self.account.checked.take();
    }

    /// Checks that the peer's failure has left nothing in flight, and says how it looked.
    pub fn end(self, context: &Context, reason: &Error, work: &mut Work) -> Loss {
        assert_eq!(self.account.pending(), 0, "operations have outlasted the failure of {}", self.name);
        work.checked += self.account.checked.get();
        work.failed += self.account.failed.get();
        self.plot.retire(context);
        self.duet.end(context);
        match reason.kind() {
            ErrorKind::PeerClosed if self.has_heard_last_word => Loss::Closed,
            ErrorKind::PeerClosed | ErrorKind::PeerDied | ErrorKind::Unreachable if self.origin.is_none() => {
                Loss::Unmet
            }
            ErrorKind::PeerClosed => Loss::CutShort,
            ErrorKind::PeerDied => Loss::Died,
            ErrorKind::Disconnected => Loss::Disconnected,
            _ => panic!("{} has failed with {reason:?}", self.name),
        }
    }
}

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, peer, has_sent_tally, heard_tally, .. } = self;
        let (pending, has_said_hello) = (self.account.pending(), self.origin.is_some());
        write!(f, "{name} is {peer}: {pending} pending, hello heard {has_said_hello}, ")?;
        write!(
            f,
            "tally sent {has_sent_tally} and heard {heard_tally:?}, {} matched",
            self.matched.received()
        )
    }
}
