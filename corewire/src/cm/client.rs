//! A client's side of the handshake.

use std::{collections::VecDeque, io, mem, ptr::NonNull};

use corewire_btl::{Error, ErrorKind, Identity, Peer, Result};
use rustix::net::SocketAddrAny;
use zerocopy::{FromBytes, IntoBytes};

use super::{
    Common, Line, LinkKey,
    frame::{self, Refusal},
    handshake::{Initiator, Request, Session, Welcome, invalid},
    lookup::Lookup,
    name::Name,
    socket::Stream,
};
use crate::{completion::Completion, endpoint::Endpoints};

/// A server with a crowd of callers may hang up on a true client before its greeting, which then calls again so often.
const REDIALS: u8 = 3;

/// One call of `connect_to`.
pub(super) struct Dial {
    pub name: Name,
    stage: Stage,
    /// The addresses to try if this one does not connect.
    untried: VecDeque<SocketAddrAny>,
    /// The one that is being tried.
    address: Option<SocketAddrAny>,
    redials: u8,
    /// Any earlier connection to the server has a lower number than this.
    before: Peer,
    /// Where the server's number goes.
    pub peer: NonNull<Peer>,
    pub completion: Option<Completion>,
}

enum Stage {
    New,
    Resolving(Lookup),
    /// The next address is to be tried. This is why the last has failed.
    Dialling(io::Error),
    Connecting(Stream),
    Greeting(Stream, Initiator),
    Requesting(Line),
    /// It has the server's address, and waits for an earlier connection to that server to end.
    Welcomed(Line, Welcome, Vec<u8>),
}

impl Dial {
    pub fn new(name: Name, peer: NonNull<Peer>, completion: Option<Completion>) -> Self {
        Self {
            name,
            stage: Stage::New,
            untried: VecDeque::new(),
            address: None,
            redials: 0,
            before: Peer(0),
            peer,
            completion,
        }
    }

    /// Whether it waits for something other than its socket.
    pub fn is_held(&self) -> bool {
        matches!(self.stage, Stage::Welcomed(..))
    }

    /// Goes as far as it can. Returns the server, once it is a peer.
    pub fn advance(
        &mut self,
        endpoints: &mut Endpoints,
        (common, key): (&Common, LinkKey),
    ) -> Result<Option<(Line, Peer)>> {
        while self.step(endpoints, (common, key)).map_err(explain)? {}
        match mem::replace(&mut self.stage, Stage::New) {
            Stage::Welcomed(line, Welcome { is_anew }, address)
                if is_anew == 0 || endpoints.renew(line.identity, self.before)? =>
            {
                let peer = endpoints.connect_by_name(&address, line.stream.far_end())?;
                return Ok(Some((line, peer)));
            }
            stage => self.stage = stage,
        }
        Ok(None)
    }

    /// Returns whether it has come to the next stage.
    fn step(&mut self, endpoints: &mut Endpoints, (common, key): (&Common, LinkKey)) -> io::Result<bool> {
        let (stage, has_moved) = match mem::replace(&mut self.stage, Stage::New) {
            Stage::New if matches!(self.name, Name::Host(..)) => {
                let lookup = Lookup::start(self.name.clone())?;
                common.watch(&lookup, key)?;
                (Stage::Resolving(lookup), true)
            }
            Stage::New => (self.begin_dialling(self.name.resolve()?), true),
            Stage::Resolving(lookup) => match lookup.take_answer() {
                Some(addresses) => (self.begin_dialling(addresses?), true),
                None => (Stage::Resolving(lookup), false),
            },
            Stage::Dialling(failure) => {
                let dialled = Stream::dial(self.address.insert(self.untried.pop_front().ok_or(failure)?));
                let watched = dialled.and_then(|stream| common.watch(&stream, key).map(|()| stream));
                (watched.map_or_else(Stage::Dialling, Stage::Connecting), true)
            }
            Stage::Connecting(stream) => match stream.is_connected() {
                Ok(true) if !common.has_secret && !stream.is_same_user() => return Err(Refusal::User.into()),
                Ok(true) => {
                    let (initiator, greeting) = Initiator::greet(&common.key)?;
                    let sent = stream.send(Ok(&greeting));
                    (
                        sent.map(|()| Stage::Greeting(stream, initiator))
                            .or_else(|cause| self.redial(cause))?,
                        true,
                    )
                }
                Ok(false) => (Stage::Connecting(stream), false),
                Err(failure) => (Stage::Dialling(failure), true),
            },
            Stage::Greeting(mut stream, initiator) => match stream.receive(frame::LONGEST) {
                Ok(Some(answer)) => {
                    self.before = endpoints.next_number();
                    (request(endpoints, common, stream, initiator.finish(&answer)?)?, true)
                }
                Ok(None) => (Stage::Greeting(stream, initiator), false),
                Err(cause) => (self.redial(cause)?, true),
            },
            Stage::Requesting(mut line) => match line.receive()? {
                Some(message) => {
                    let (welcome, address) = Welcome::read_from_prefix(&message)
                        .map_err(|_| invalid("its welcome is too short"))?;
                    (Stage::Welcomed(line, welcome, address.to_vec()), true)
                }
                None => (Stage::Requesting(line), false),
            },
            welcomed @ Stage::Welcomed(..) => (welcomed, false),
        };
        self.stage = stage;
        Ok(has_moved)
    }

    fn redial(&mut self, cause: io::Error) -> io::Result<Stage> {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        if self.redials == REDIALS || !matches!(cause.kind(), BrokenPipe | ConnectionReset | UnexpectedEof) {
            return Err(cause);
        }
        self.redials += 1;
        self.address.take().into_iter().for_each(|address| self.untried.push_front(address));
        Ok(Stage::Dialling(cause))
    }

    fn begin_dialling(&mut self, addresses: Vec<SocketAddrAny>) -> Stage {
        self.untried = addresses.into();
        Stage::Dialling(io::Error::other("the host has no address"))
    }
}

fn request(
    endpoints: &Endpoints,
    common: &Common,
    stream: Stream,
    (session, identity): (Session, Identity),
) -> io::Result<Stage> {
    let has_ended = endpoints.has_ended(identity).into();
    let mut line = Line { stream, session, identity };
    line.send(Request { identity: endpoints.identity.0, user: common.user, has_ended }.as_bytes())?;
    Ok(Stage::Requesting(line))
}

fn explain(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::PermissionDenied => Error::new(ErrorKind::Access, cause),
        io::ErrorKind::InvalidData => Error::new(ErrorKind::Protocol, cause),
        _ if cause.raw_os_error() == Some(libc::EMFILE) => Error::system("open a socket", cause),
        _ => Error::new(ErrorKind::Unreachable, cause),
    }
}
