//! What a context's futures, its callbacks and its driver share, and how it ends.
//!
//! Only the hub holds the context for longer than a call. So a close can take it, whatever tasks still have connections.

use std::{
    collections::VecDeque,
    mem,
    sync::{
        Arc, Mutex, MutexGuard, OnceLock, PoisonError, Weak,
        atomic::{AtomicU32, AtomicUsize},
    },
    thread,
    time::Duration,
};

use corewire_btl::{Error, Peer, PeerMap, Result, error, fork::Origin, thread::spawn_without_signals};

use super::{
    connection::{Connection, Handle},
    inbox::Inbox,
    limits,
    monitor::Monitor,
};
use crate::{Context, Message, PeerEvent, Shared, Tag};

/// How long a context that was dropped gives its networks to deliver the reason.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// The time between two looks at whether the last call on a closing context has returned.
const CALL: Duration = Duration::from_micros(50);

pub struct Hub {
    context: Weak<Context<Shared>>,
    owned: Mutex<Option<Arc<Context<Shared>>>>,
    /// Why no more calls are made.
    end: OnceLock<Error>,
    /// The outcome of the close.
    pub closed: Monitor<Option<Result<()>>>,
    /// The ranks, and the other peers that have not failed.
    links: Mutex<PeerMap<Arc<Link>>>,
    /// The clients that have yet to be accepted.
    pub arrivals: Monitor<VecDeque<Connection>>,
    pub message_limit: AtomicUsize,
    pub rank: Peer,
    pub size: u32,
    pub origin: Origin,
}

/// One peer's share of it.
#[derive(Default)]
pub struct Link {
    pub inbox: Monitor<Inbox>,
    /// Counts the times that a call that was answered with retry has become worth making again.
    pub room: Monitor<u64>,
    /// How many sends and receives have gone by since one had to wait.
    pub streak: AtomicU32,
    handle: Mutex<Holder>,
}

#[derive(Default)]
enum Holder {
    #[default]
    Nobody,
    Connections(Weak<Handle>),
    /// This side is ending the connection.
    Gone,
}

impl Link {
    /// Drops the peer's messages, now and later, and fails the receives for `reason`.
    pub fn abandon(&self, reason: &Error) {
        *lock(&self.handle) = Holder::Gone;
        self.inbox.change(|inbox| inbox.discard(reason));
        self.room.change(|count| *count += 1);
    }
}

/// How a context ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    InOrder,
    AtOnce,
}

impl Hub {
    pub fn new(context: Context<Shared>) -> Arc<Self> {
        let (end, closed, links, arrivals) = Default::default();
        let (rank, size, context) = (context.rank(), context.size(), Arc::new(context));
        Arc::new(Self {
            context: Arc::downgrade(&context),
            owned: Mutex::new(Some(context)),
            end,
            closed,
            links,
            arrivals,
            message_limit: limits::MESSAGE.into(),
            rank,
            size,
            origin: Origin::here(),
        })
    }

    /// Takes every tag, and then the peers' events: a rank may have sent and closed during the join.
    pub fn install_callbacks(self: &Arc<Self>) -> Result<()> {
        let context = self.context()?;
        for tag in 0..crate::limits::TAGS as u16 {
            let hub = self.clone();
            context.on(Tag(tag), move |context, message| hub.deliver(context, message))?;
        }
        let hub = self.clone();
        context.on_peer(move |context, peer, event| hub.hear(context, peer, event))
    }

    /// The context, for one call that does not block.
    pub fn context(&self) -> Result<Arc<Context<Shared>>> {
        let context = self.end.get().is_none().then(|| self.context.upgrade()).flatten();
        context.ok_or_else(|| self.end.get().expect("the hub keeps the context until its end").clone())
    }

    pub fn why_ended(&self) -> Option<Error> {
        self.end.get().cloned()
    }

    pub fn is_rank(&self, peer: Peer) -> bool {
        peer.0 < self.size
    }

    /// The connection to `peer`, or `None` if this side is ending it.
    pub fn connection(self: &Arc<Self>, context: &Context<Shared>, peer: Peer) -> Result<Option<Connection>> {
        let (link, is_new) = self.link(peer);
        // Its failure may have been heard already, and then nothing would end the link.
        if is_new && !self.is_rank(peer) {
            context.check_peer(peer).inspect_err(|_| drop(lock(&self.links).remove(peer)))?;
        }
        Ok(self.hold(peer, link))
    }

    /// Ends the context, unless that has begun. What may block is left to a thread.
    pub fn end(self: &Arc<Self>, ending: Ending, reason: Error) {
        let Some(context) = lock(&self.owned).take() else { return };
        let reason = self.end.get_or_init(|| reason).clone();
        // First, so that a receive fails for this reason, and not for the disconnect.
        let links = mem::take(&mut *lock(&self.links));
        for (peer, link) in links.iter() {
            link.abandon(&reason);
            let _ = context.withhold_credit(peer, false);
        }
        if ending == Ending::AtOnce {
            for peer in context.peers().unwrap_or_default() {
                context.disconnect(peer, Some(Duration::ZERO), shortened(&reason.to_string()), |_, _| {});
            }
        }
        drop(self.arrivals.change(mem::take));
        context.wake();
        let closing = Closing(self.clone());
        let close = move || {
            let context = await_calls(context);
            closing.report(match ending {
                Ending::InOrder => context.close(),
                Ending::AtOnce => context.close_within(LAST_WORDS).and(Err(reason)),
            });
        };
        // Without a thread, the context closes as the closure is dropped.
        drop(spawn_without_signals("corewire-close", close));
    }

    /// The link to `peer`, and whether it has just been made.
    fn link(&self, peer: Peer) -> (Arc<Link>, bool) {
        let mut links = lock(&self.links);
        if let Some(link) = links.get(peer) {
            return (link.clone(), false);
        }
        let link = Arc::<Link>::default();
        match self.end.get() {
            Some(reason) => link.abandon(reason),
            None => links.insert(peer, link.clone()),
        }
        (link, true)
    }

    fn hold(self: &Arc<Self>, peer: Peer, link: Arc<Link>) -> Option<Connection> {
        let mut holder = lock(&link.handle);
        let handle = match &*holder {
            Holder::Connections(handle) if let Some(handle) = handle.upgrade() => handle,
            Holder::Connections(_) | Holder::Gone if !self.is_rank(peer) => return None,
            _ => Arc::new(Handle { hub: self.clone(), peer, link: link.clone() }),
        };
        *holder = Holder::Connections(Arc::downgrade(&handle));
        Some(Connection(handle))
    }

    fn deliver(&self, context: &Context<Shared>, message: Message<'_>) {
        let (peer, (link, _)) = (message.peer, self.link(message.peer));
        let cost = link.inbox.change(|inbox| {
            inbox.push(message);
            if inbox.cost > limits::UNREAD && !mem::replace(&mut inbox.is_full, true) {
                let _ = context.withhold_credit(peer, true);
            }
            inbox.cost
        });
        if cost > limits::FLOOD && !self.is_rank(peer) {
            let reason = error!(Limit, "{peer} has sent over {} bytes that were not received", limits::FLOOD);
            link.abandon(&reason);
            context.disconnect(peer, Some(Duration::ZERO), "too many messages are unread", |_, _| {});
        }
    }

    fn hear(self: &Arc<Self>, context: &Context<Shared>, peer: Peer, event: PeerEvent) {
        match event {
            PeerEvent::Connected if self.is_rank(peer) => {}
            PeerEvent::Connected => self.admit(context, peer),
            PeerEvent::Room => {
                let link = lock(&self.links).get(peer).cloned();
                link.inspect(|link| link.room.change(|count| *count += 1));
            }
            PeerEvent::Failed(reason) => {
                let (link, _) = self.link(peer);
                if !self.is_rank(peer) {
                    lock(&self.links).remove(peer);
                }
                link.inbox.change(|inbox| inbox.end(&reason));
                link.room.change(|count| *count += 1);
            }
        }
    }

    fn admit(self: &Arc<Self>, context: &Context<Shared>, peer: Peer) {
        let mut connection = self.hold(peer, self.link(peer).0);
        self.arrivals.change(|arrivals| {
            if arrivals.len() < limits::UNACCEPTED && self.end.get().is_none() {
                arrivals.extend(connection.take());
            }
        });
        if connection.is_some() && self.end.get().is_none() {
            context.disconnect(peer, Some(Duration::ZERO), "too many clients wait to be accepted", |_, _| {});
        }
    }
}

/// Owes the outcome of a close, also if its thread panics or cannot start.
struct Closing(Arc<Hub>);

impl Closing {
    fn report(&self, outcome: Result<()>) {
        self.0.closed.change(|closed| _ = closed.get_or_insert(outcome));
    }
}

impl Drop for Closing {
    fn drop(&mut self) {
        self.report(Err(error!(
            System,
            "the thread that closes the context has panicked, or could not start"
        )));
    }
}

/// A disconnect with a longer reason would be refused.
pub fn shortened(reason: &str) -> &str {
    &reason[..reason.floor_char_boundary(crate::limits::REASON)]
}

/// Waits until no other thread is in a call. No new one begins.
fn await_calls(mut context: Arc<Context<Shared>>) -> Context<Shared> {
    loop {
        match Arc::try_unwrap(context) {
            Ok(context) => return context,
            Err(shared) => context = shared,
        }
        thread::sleep(CALL);
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
