//! A rank: it talks to every peer in bursts, sleeps between them, and does as the director says.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    io,
    panic::{self, AssertUnwindSafe},
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

use corewire::{Context, Error, Message, Peer, PeerEvent, Result};
use corewire_conformance::{Outcome, dice::Dice};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use crate::{
    accesses::RETIRING,
    footprint::Footprint,
    network::Name,
    pair::{self, Pair},
    script::{Loss, Order, Report, Role, Work, from_hex, to_hex},
};

#[derive(Debug)]
enum Phase {
    /// With the time of the next burst.
    Talking(Instant),
    /// With the ranks that live.
    Settling(Vec<Name>),
    Quiet,
    /// With the peers that are owed a last word.
    Leaving(Vec<Peer>),
}

#[derive(Debug)]
struct Rank {
    role: Role,
    dice: Dice,
    /// The longest time between two bursts.
    pace: Duration,
    phase: Phase,
    pairs: BTreeMap<Peer, Pair>,
    /// The peers that have connected, and have yet to say who they are.
    callers: BTreeSet<Peer>,
    /// Whether it disconnects its peers at once, if it is to disconnect them as it leaves.
    parting: Option<bool>,
    /// Those that it has.
    dismissed: BTreeSet<Peer>,
    work: Work,
}

/// The life of a rank's process.
pub fn play(role: Role) -> Outcome {
    let (context, mut dice) = (Context::open()?, Dice::new(&[role.seed, role.name.0.into()]));
    let pace = Duration::from_millis(dice.pick(&[4, 20, 100]));
    let (phase, (pairs, callers, parting, dismissed, work)) =
        (Phase::Talking(Instant::now()), Default::default());
    let rank =
        Rc::new(RefCell::new(Rank { role, dice, pace, phase, pairs, callers, parting, dismissed, work }));
    for tag in pair::TAGS {
        let rank = rank.clone();
        context.on(tag, move |context, message| rank.borrow_mut().receive(context, message).unwrap())?;
    }
    let listener = rank.clone();
    context.on_peer(move |context, peer, event| listener.borrow_mut().hear(context, peer, event))?;
    println!("{}", Report::Open(to_hex(context.address())));

    if let Err(error) = panic::catch_unwind(AssertUnwindSafe(|| serve(&context, &rank).unwrap())) {
        rank.borrow().dump(&context);
        panic::resume_unwind(error);
    }
    // A close delivers no messages, so the end of a peer can no longer be judged.
    context.on_peer(|_, _, _| {})?;
    context.close()?;
    let pending: usize = rank.borrow().pairs.values().map(|pair| pair.account.pending()).sum();
    assert_eq!((pending, RETIRING.get()), (0, 0), "operations have outlasted the close");
    Ok(())
}

/// Returns when it is time to close. A rank that does not talk sleeps with no time limit, so a lost wake-up is a hang.
fn serve(context: &Context, rank: &RefCell<Rank>) -> Outcome {
    let (orders, mut unread) = (io::stdin(), Vec::new());
    loop {
        let is_busy = context.progress()? > 0;
        let mut rank = rank.borrow_mut();
        rank.advance(context)?;
        let timeout = match &rank.phase {
            Phase::Leaving(owed) if owed.is_empty() && rank.dismissed.is_empty() => return Ok(()),
            _ if is_busy || !context.arm()? => Some(Duration::ZERO),
            Phase::Talking(next) => Some(next.saturating_duration_since(Instant::now())),
            _ => None,
        };
        let descriptor = context.descriptor()?;
        let mut watched = [PollFd::new(&orders, PollFlags::IN), PollFd::new(&descriptor, PollFlags::IN)];
        match poll(&mut watched, timeout.map(TryInto::try_into).transpose()?.as_ref()) {
            Ok(_) if !watched[0].revents().is_empty() => {}
            Ok(_) | Err(Errno::INTR) => continue,
            Err(error) => return Err(error.into()),
        }
        let mut chunk = [0; 4096];
        let len @ 1.. = rustix::io::read(&orders, &mut chunk)? else {
            return Err("the director has gone".into());
        };
        unread.extend_from_slice(&chunk[..len]);
        while let Some(end) = unread.iter().position(|&byte| byte == b'\n') {
            rank.obey(context, String::from_utf8(unread.drain(..=end).collect())?.parse()?)?;
        }
    }
}

impl Rank {
    fn obey(&mut self, context: &Context, order: Order) -> Outcome {
        match order {
            Order::Meet(..) if matches!(self.phase, Phase::Leaving(_)) => {}
            Order::Meet(name, address) => match context.connect(&from_hex(&address)?) {
                Ok(peer) => self.meet(context, name, peer)?,
                Err(error) => {
                    eprintln!("cannot connect to {name}: {error:?}");
                    println!("{}", Report::Lost(name, Loss::Unmet));
                }
            },
            Order::Settle(living) => self.phase = Phase::Settling(living),
            Order::Resume => self.phase = Phase::Talking(Instant::now()),
            Order::Compute(time) => thread::sleep(time),
            Order::Close => self.phase = Phase::Leaving(self.pairs.keys().copied().collect()),
            Order::Disconnect { at_once } => {
                self.parting = Some(at_once);
                self.obey(context, Order::Close)?;
            }
            Order::Dump => {
                self.dump(context);
                println!("{}", Report::Dumped);
            }
        }
        Ok(())
    }

    fn meet(&mut self, context: &Context, name: Name, peer: Peer) -> Result<()> {
        self.callers.remove(&peer);
        if !self.pairs.contains_key(&peer) {
            self.pairs.insert(peer, Pair::new(context, self.role, name, peer)?);
            if let Phase::Leaving(owed) = &mut self.phase {
                owed.push(peer);
            }
        }
        Ok(())
    }

    fn receive(&mut self, context: &Context, message: Message<'_>) -> Outcome {
        if message.tag == pair::HELLO {
            self.meet(context, Name(u32::from_le_bytes(message.header.try_into()?)), message.peer)?;
        }
        let pair =
            self.pairs.get_mut(&message.peer).ok_or("a message has come before a hello, or after an end")?;
        Ok(pair.receive(context, message)?)
    }

    fn hear(&mut self, context: &Context, peer: Peer, event: PeerEvent) {
        match event {
            PeerEvent::Connected if !self.pairs.contains_key(&peer) => _ = self.callers.insert(peer),
            PeerEvent::Failed(reason) => self.lose(context, peer, &reason),
            _ => {}
        }
    }

    fn lose(&mut self, context: &Context, peer: Peer, reason: &Error) {
        let Some(pair) = self.pairs.remove(&peer) else {
            return assert!(self.callers.remove(&peer), "{peer} is unknown, or has failed twice: {reason:?}");
        };
        eprintln!("{} has failed: {reason:?}", pair.name);
        let report = Report::Lost(pair.name, pair.end(context, reason, &mut self.work));
        if !self.dismissed.remove(&peer) {
            println!("{report}");
        }
    }

    fn advance(&mut self, context: &Context) -> Outcome {
        match &mut self.phase {
            Phase::Talking(next) if *next <= Instant::now() => {
                self.burst(context)?;
                self.phase = Phase::Talking(Instant::now() + self.dice.time(self.pace));
            }
            Phase::Settling(living) => {
                let living = living.clone();
                self.settle(context, &living)?;
            }
            Phase::Leaving(owed) => {
                owed.retain(|peer| self.pairs.contains_key(peer));
                for peer in owed.extract_if(.., |peer| self.pairs[peer].send_last_word(context)) {
                    if let Some(at_once) = self.parting {
                        self.dismissed.insert(peer);
                        context.disconnect(peer, at_once.then_some(Duration::ZERO), "chaos", |_, _| {});
                    }
                }
            }
            Phase::Talking(_) | Phase::Quiet => {}
        }
        Ok(())
    }

    /// Mostly a few operations, and now and then enough to fill the queues to a peer.
    fn burst(&mut self, context: &Context) -> Result<()> {
        let count = if self.dice.one_in(30) { 200 } else { 1 + self.dice.below(8) };
        let chosen = self.dice.below(self.pairs.len().max(1));
        let Some(pair) = self.pairs.values_mut().nth(chosen) else { return Ok(()) };
        (0..count).try_for_each(|_| pair.act(context, &mut self.dice))
    }

    /// Reports once a tally has gone each way with every rank that lives, and every other peer has failed.
    fn settle(&mut self, context: &Context, living: &[Name]) -> Outcome {
        let mut square = 0;
        for pair in self.pairs.values_mut().filter(|pair| living.contains(&pair.name)) {
            square += usize::from(pair.square_up(context));
        }
        if square + 1 == living.len()
            && square == self.pairs.len()
            && self.callers.is_empty()
            && RETIRING.get() == 0
        {
            for (&peer, pair) in &mut self.pairs {
                let (path, expected) =
                    (context.describe(peer)?, self.role.network.between(self.role.name, pair.name));
                assert!(path.starts_with(expected), "{} is on {path}, and not on {expected}", pair.name);
                pair.audit(&mut self.work);
            }
            println!("{}", Report::Settled(Footprint::take()?, std::mem::take(&mut self.work)));
            self.phase = Phase::Quiet;
        }
        Ok(())
    }

    fn dump(&self, context: &Context) {
        eprintln!(
            "{:?}, with callers {:?} and {} regions retiring",
            self.phase,
            self.callers,
            RETIRING.get()
        );
        self.pairs.values().for_each(|pair| eprintln!("{pair}"));
        eprintln!("{}", context.dump().unwrap_or_else(|error| format!("there is no dump: {error}")));
    }
}
