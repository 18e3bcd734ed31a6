//! The connection manager: listening at a name, and connecting to one.
//!
//! After a [handshake](handshake) on a stream socket, the client has the server's address, and connects to that as any
//! context would. The socket then stays open as a *line*, which carries nothing but the reason for a disconnect. So that
//! arrives however full the transport is.

mod client;
pub mod frame;
pub mod handshake;
mod lookup;
pub mod name;
mod server;
mod socket;

use std::{
    collections::BTreeSet,
    io, mem,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::MetadataExt,
    },
    ptr::NonNull,
    time::{Duration, Instant},
};

use corewire_btl::{Error, Identity, Peer, Result, Sleep, error, fork::Uninherited, params::Config};
use rustix::{
    event::epoll::{self, EventData, EventFlags},
    process,
};
use slotmap::new_key_type;

use self::{
    client::Dial,
    handshake::{Key, Session},
    name::Name,
    server::{Caller, Fate},
    socket::{Listener, Stream},
};
use crate::{
    completion::Completion,
    endpoint::Endpoints,
    params,
    table::{Table, id_of, key_of},
};

/// How many callers may wait that have shown nothing.
const MOST_STRANGERS: usize = 256;
/// How many may wait that have made a greeting with the secret, or have replayed one.
const MOST_ANSWERED: usize = 4096;
/// When descriptors run out, one of those makes way if it has been silent for so long.
const STALE: Duration = Duration::from_secs(1);
/// The most sockets that one poll serves, and the most callers that it accepts at each.
const BATCH: usize = 16;
/// A context that does not sleep polls this often, unless the last poll has found something.
const INTERVAL: Duration = Duration::from_micros(500);

new_key_type! {
    struct LinkKey;
}

/// A socket whose handshake is over, or nearly.
struct Line {
    stream: Stream,
    session: Session,
    /// The other end.
    identity: Identity,
}

impl Line {
    fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        self.stream.send(Ok(&self.session.seal(payload)?))
    }

    fn receive(&mut self) -> io::Result<Option<Vec<u8>>> {
        self.stream.receive(frame::LONGEST)?.map(|message| self.session.open(&message)).transpose()
    }
}

enum State {
    /// It is being advanced.
    Vacant,
    Listening(Listener),
    Called(Caller),
    Dialling(Box<Dial>),
    Open {
        line: Line,
        is_dialled: bool,
    },
    /// The other end has disconnected this context for a reason, which is kept until the peer has failed.
    HungUp(Identity, String),
}

struct Link {
    state: State,
    since: Instant,
}

/// Links in the order of their age.
type Queue = BTreeSet<(Instant, LinkKey)>;

/// What each side of a handshake needs.
struct Common {
    epoll: Uninherited,
    key: Key,
    has_secret: bool,
    timeout: Duration,
    /// This process's user, and the namespace that numbers it so.
    user: [u64; 2],
}

impl Common {
    /// Has each change at `descriptor` reported once, until it is closed.
    fn watch(&self, descriptor: impl AsFd, key: LinkKey) -> io::Result<()> {
        self.add(descriptor, key, EventFlags::IN | EventFlags::OUT | EventFlags::ET)
    }

    fn add(&self, descriptor: impl AsFd, key: LinkKey, flags: EventFlags) -> io::Result<()> {
        Ok(epoll::add(&self.epoll, descriptor, EventData::new_u64(id_of(key)), flags)?)
    }

    fn unwatch(&self, descriptor: impl AsFd) {
        let _ = epoll::delete(&self.epoll, descriptor);
    }
}

pub struct Manager {
    common: Common,
    links: Table<LinkKey, Link>,
    /// The links that have a deadline: those in a handshake, and lines whose client has yet to connect.
    timed: Queue,
    strangers: Queue,
    answered: Queue,
    /// The links that wait for an earlier connection to end.
    held: Vec<LinkKey>,
    lines: BTreeSet<(Identity, LinkKey)>,
    next_poll: Instant,
    /// Given up when descriptors run out, to hang up on a caller that would otherwise keep the listener readable.
    spare: Option<Uninherited>,
    turned_away: u64,
}

impl Manager {
    pub fn new(config: &Config) -> Result<Self> {
        let epoll = Uninherited::new(|| Ok(epoll::create(epoll::CreateFlags::CLOEXEC)?));
        let epoll = epoll.map_err(|cause| Error::system("create a poller", cause))?;
        let namespace = std::fs::metadata("/proc/self/ns/user").map_or(0, |namespace| namespace.ino());
        let (secret, user) = (config.secret(&params::SECRET), [process::getuid().as_raw().into(), namespace]);
        let (links, timed, strangers, answered, held, lines, spare, turned_away) = Default::default();
        Ok(Self {
            common: Common {
                epoll,
                key: Key::of(secret.unwrap_or_default()),
                has_secret: secret.is_some(),
                timeout: config.time(&params::HANDSHAKE_TIMEOUT),
                user,
            },
            links,
            timed,
            strangers,
            answered,
            held,
            lines,
            next_poll: Instant::now(),
            spare,
            turned_away,
        })
    }

    /// Returns the name as it is bound.
    pub fn listen(&mut self, name: &Name, addresses: name::Addresses) -> Result<String> {
        self.check_allowed(name)?;
        let refuse = |cause| Error::system(format_args!("listen at {name}"), cause);
        let listener = Listener::bind(name, addresses, self.common.has_secret).map_err(refuse)?;
        let (bound, key) = (listener.name.to_string(), self.insert(State::Vacant).1);
        self.common
            .add(&listener, key, EventFlags::IN)
            .map_err(refuse)
            .inspect_err(|_| _ = self.remove(key))?;
        self.links[key].state = State::Listening(listener);
        self.replace_spare();
        Ok(bound)
    }

    /// Starts to connect, and takes `completion` unless it fails. Returns its id.
    ///
    /// # Safety
    ///
    /// `peer` is writable until it completes.
    pub unsafe fn dial(
        &mut self,
        endpoints: &mut Endpoints,
        name: Name,
        peer: NonNull<Peer>,
        completion: &mut Option<Completion>,
    ) -> Result<u64> {
        self.check_allowed(&name)?;
        if name.port() == Some(0) {
            return Err(error!(
                Invalid,
                "{name} has port 0: use the name that the server's listen has given"
            ));
        }
        let place @ (_, key) =
            self.insert(State::Dialling(Box::new(Dial::new(name, peer, completion.take()))));
        self.timed.insert(place);
        self.advance(endpoints, key);
        Ok(id_of(key))
    }

    /// Ends a connect for `reason`. Returns whether `id` names one.
    pub fn cancel(&mut self, endpoints: &mut Endpoints, id: u64, reason: &Error) -> bool {
        let is_dial = matches!(self.links.get(key_of(id)), Some(Link { state: State::Dialling(_), .. }));
        if is_dial {
            self.end(endpoints, key_of(id), reason);
        }
        is_dial
    }

    /// Stops listening, and ends the handshakes for `reason`.
    pub fn begin_close(&mut self, endpoints: &mut Endpoints, reason: &Error) {
        let is_line = |link: &Link| matches!(link.state, State::Open { .. } | State::HungUp(..));
        let others = self.links.iter().filter_map(|(key, link)| (!is_line(link)).then_some(key));
        Vec::from_iter(others).into_iter().for_each(|key| self.end(endpoints, key, reason));
    }

    /// Serves the sockets if it is time, and the deadlines. It is called between the transports' passes.
    pub fn poll(&mut self, endpoints: &mut Endpoints, now: Instant) {
        mem::take(&mut self.held).into_iter().for_each(|key| self.advance(endpoints, key));
        if now < self.next_poll {
            return;
        }
        let mut room = [const { mem::MaybeUninit::<epoll::Event>::uninit() }; BATCH];
        let (epoll, none) = (libc::c_long::from(self.common.epoll.as_fd().as_raw_fd()), 0usize);
        // SAFETY: an `Event` is the kernel's struct, and it fills in as many as it says. rustix would leave the last argument
        // unset, which valgrind reports.
        let ready = unsafe {
            let count =
                libc::syscall(libc::SYS_epoll_pwait, epoll, room.as_mut_ptr(), BATCH, none, none, none);
            room[..usize::try_from(count).unwrap_or(0)].assume_init_ref()
        };
        ready.iter().for_each(|&epoll::Event { data, .. }| self.advance(endpoints, key_of(data.u64())));
        endpoints.work_done += ready.len();
        self.next_poll = if ready.is_empty() { now + INTERVAL } else { now };
        // A context that has been away has its backlog to read first, where the answers may be.
        while let Some(&(since, key)) = self.timed.first().filter(|_| ready.len() < BATCH)
            && now.saturating_duration_since(since) >= self.common.timeout
        {
            self.timed.pop_first();
            self.expire(endpoints, key);
        }
    }

    pub fn arm(&mut self, sleep: &mut Sleep) {
        self.next_poll = Instant::now();
        sleep.wake_on(self.common.epoll.as_fd());
        self.timed
            .first()
            .inspect(|&&(since, _)| sleep.wake_after(since + self.common.timeout - self.next_poll));
    }

    /// Tells a peer that has come by name why it is being disconnected.
    pub fn send_last_word(&mut self, identity: Identity, reason: &str) {
        for key in self.lines_to(identity) {
            if let State::Open { line, .. } = &mut self.links[key].state {
                let _ = line.send(reason.as_bytes());
            }
        }
    }

    /// Hangs up on a peer that has ended. Returns its last word, if it has left one.
    pub fn hang_up(&mut self, endpoints: &mut Endpoints, identity: Identity) -> Option<String> {
        let mut last_word = None;
        for key in self.lines_to(identity) {
            self.advance(endpoints, key);
            if let Some(State::HungUp(_, reason)) = self.remove_line(identity, key) {
                last_word = Some(reason);
            }
        }
        last_word
    }

    pub fn counters(&self) -> Vec<(&'static str, u64)> {
        let waiting = self.strangers.len() + self.answered.len();
        vec![
            ("lines", self.lines.len() as u64),
            ("waiting", waiting as u64),
            ("turned_away", self.turned_away),
        ]
    }

    fn check_allowed(&self, name: &Name) -> Result<()> {
        if self.common.has_secret || matches!(name, Name::Path(_)) {
            return Ok(());
        }
        let secret = params::SECRET.name;
        Err(error!(Parameter, "{name} needs {secret}: without one, only a Unix socket's path is allowed"))
    }

    fn insert(&mut self, state: State) -> (Instant, LinkKey) {
        let since = Instant::now();
        (since, self.links.insert(Link { state, since }))
    }

    fn remove(&mut self, key: LinkKey) -> Option<State> {
        let Link { state, since } = self.links.remove(key)?;
        for queue in [&mut self.timed, &mut self.strangers, &mut self.answered] {
            queue.remove(&(since, key));
        }
        Some(state)
    }

    /// Takes a link as far as it goes. Its key may be stale.
    fn advance(&mut self, endpoints: &mut Endpoints, key: LinkKey) {
        let Some(Link { state, since }) = self.links.get_mut(key) else { return };
        let place = (*since, key);
        match mem::replace(state, State::Vacant) {
            State::Listening(listener) => {
                self.accept(endpoints, &listener);
                self.links[key].state = State::Listening(listener);
            }
            State::Called(caller) => self.advance_caller(endpoints, caller, place),
            State::Dialling(dial) => self.advance_dial(endpoints, dial, place),
            State::Open { mut line, is_dialled } => match line.receive() {
                Ok(None) => *state = State::Open { line, is_dialled },
                Ok(Some(reason)) if endpoints.is_peer(line.identity) => {
                    *state = State::HungUp(line.identity, String::from_utf8_lossy(&reason).into_owned());
                }
                _ => {
                    self.remove_line(line.identity, key);
                    endpoints.check_on(line.identity);
                }
            },
            other @ (State::Vacant | State::HungUp(..)) => *state = other,
        }
    }

    fn accept(&mut self, endpoints: &mut Endpoints, listener: &Listener) {
        for _ in 0..BATCH {
            match listener.accept() {
                Ok(stream) => {
                    let place @ (_, key) = self.insert(State::Vacant);
                    self.timed.insert(place);
                    match self.common.add(&stream, key, EventFlags::IN | EventFlags::ET) {
                        Ok(()) => self.advance_caller(endpoints, Caller::Stranger(stream), place),
                        Err(cause) => self.turn_away(key, cause),
                    }
                }
                Err(cause) if matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                    let is_stale = |&&(since, _): &&(Instant, LinkKey)| since.elapsed() >= STALE;
                    if let Some(&(_, oldest)) =
                        self.strangers.first().or(self.answered.first().filter(is_stale))
                    {
                        self.turn_away(oldest, cause);
                        continue;
                    }
                    self.spare = None;
                    let had_caller = listener.accept().is_ok();
                    self.replace_spare();
                    if !had_caller {
                        return;
                    }
                    self.turned_away += 1;
                    log::warn!("a client is turned away for lack of descriptors (raise ulimit -n)");
                }
                Err(_) => return,
            }
        }
    }

    fn advance_caller(
        &mut self,
        endpoints: &mut Endpoints,
        caller: Caller,
        place @ (_, key): (Instant, LinkKey),
    ) {
        self.strangers.remove(&place);
        self.answered.remove(&place);
        match caller.advance(endpoints, &self.common) {
            Ok(Fate::Waiting(caller)) => {
                self.held.extend(matches!(caller, Caller::Proven(..)).then_some(key));
                let (queue, most) = match caller {
                    Caller::Stranger(_) => (&mut self.strangers, MOST_STRANGERS),
                    _ => (&mut self.answered, MOST_ANSWERED),
                };
                self.links[key].state = State::Called(caller);
                queue.insert(place);
                if let Some(&(_, oldest)) = queue.first().filter(|_| queue.len() > most) {
                    self.turn_away(oldest, "too many are waiting");
                }
            }
            Ok(Fate::Welcomed(line)) => self.open_line(endpoints, key, line, false),
            Ok(Fate::HandedOver) => _ = self.remove(key),
            Err(cause) => self.turn_away(key, cause),
        }
    }

    fn advance_dial(
        &mut self,
        endpoints: &mut Endpoints,
        mut dial: Box<Dial>,
        place @ (_, key): (Instant, LinkKey),
    ) {
        let (line, peer) = match dial.advance(endpoints, (&self.common, key)) {
            Ok(Some(connected)) => connected,
            waiting => {
                self.held.extend(dial.is_held().then_some(key));
                self.links[key].state = State::Dialling(dial);
                return waiting.map_or_else(|reason| self.end(endpoints, key, &reason), drop);
            }
        };
        // SAFETY: the promise given to `dial`.
        unsafe { dial.peer.write(peer) };
        endpoints.complete(dial.completion, Ok(()));
        self.timed.remove(&place);
        // Two contexts that dial each other keep a line each, so neither closes the one that the other relies on.
        let is_dialled =
            |&key: &LinkKey| matches!(self.links[key].state, State::Open { is_dialled: true, .. });
        match self.lines_to(line.identity).iter().any(is_dialled) {
            true => _ = self.remove(key),
            false => self.open_line(endpoints, key, line, true),
        }
    }

    fn open_line(&mut self, endpoints: &mut Endpoints, key: LinkKey, line: Line, is_dialled: bool) {
        line.stream.keep_alive();
        self.lines.insert((line.identity, key));
        self.links[key].state = State::Open { line, is_dialled };
        // Its end may have come already, and is reported only once.
        self.advance(endpoints, key);
    }

    fn lines_to(&self, identity: Identity) -> Vec<LinkKey> {
        let later = self.lines.range((identity, key_of(1 << 32))..);
        later.map_while(|&(other, key)| (other == identity).then_some(key)).collect()
    }

    fn remove_line(&mut self, identity: Identity, key: LinkKey) -> Option<State> {
        self.lines.remove(&(identity, key));
        self.remove(key)
    }

    fn expire(&mut self, endpoints: &mut Endpoints, key: LinkKey) {
        let (timeout, name) = (self.common.timeout, params::HANDSHAKE_TIMEOUT.name);
        match self.links[key].state {
            State::Open { line: Line { identity, .. }, .. } | State::HungUp(identity, _) => {
                if !endpoints.is_peer(identity) {
                    self.remove_line(identity, key);
                }
            }
            State::Called(_) => self.turn_away(key, "its time is up"),
            _ => {
                self.end(endpoints, key, &error!(TimedOut, "there was no answer within {timeout:?} ({name})"))
            }
        }
    }

    /// Ends a link that is no line.
    fn end(&mut self, endpoints: &mut Endpoints, key: LinkKey, reason: &Error) {
        if let Some(State::Dialling(dial)) = self.remove(key) {
            endpoints.complete(
                dial.completion,
                Err(reason.within(format_args!("cannot connect to {}", dial.name))),
            );
        }
    }

    fn turn_away(&mut self, key: LinkKey, why: impl std::fmt::Display) {
        log::debug!("a caller is turned away: {why}");
        self.turned_away += 1;
        self.remove(key);
    }

    fn replace_spare(&mut self) {
        self.spare = Uninherited::new(|| self.common.epoll.as_fd().try_clone_to_owned()).ok();
    }
}
