//! The least that a transport can be: only the required methods, short messages, and nothing to sleep on.
//!
//! Each direction between two contexts is a Unix packet socket, whose first packet is the sender's identity.
//! A context removes its socket's file as it closes, which tells a close from a death.

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    os::fd::OwnedFd,
    path::PathBuf,
    ptr::NonNull,
};

use corewire::btl::{
    Attributes, Btl, Directory, Envelope, Error, Event, Identity, Incoming, Outgoing, Peer, Result, Sent,
    Setup, error,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::{self, Errno},
    net::{self, AddressFamily, SendFlags, SocketAddrUnix, SocketFlags, SocketType},
};

const MAX_MESSAGE: usize = 1000;
/// The tag and the header's length, padded so that the message is aligned.
const PREFIX: usize = 8;
const BURST: usize = 64;
const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);

#[repr(align(8))]
struct Packet([u8; PREFIX + MAX_MESSAGE]);

struct Link {
    file: PathBuf,
    /// `None` if the peer had gone before it could be called.
    outgoing: Option<OwnedFd>,
    incoming: Option<OwnedFd>,
    owes_room: bool,
}

pub struct Sockets {
    identity: Identity,
    folder: PathBuf,
    directory: Directory,
    listener: OwnedFd,
    /// Connections that have yet to say who they are from.
    strangers: Vec<OwnedFd>,
    links: BTreeMap<Peer, Link>,
    /// What is left of this pass, with the bytes of each message.
    events: VecDeque<(Event, Option<Box<Packet>>)>,
    in_pass: bool,
    lent: Option<Box<Packet>>,
}

impl Sockets {
    pub const NAME: &str = "sockets";

    pub fn open(setup: &Setup<'_>, folder: PathBuf) -> Result<Self> {
        let failed = |cause| Error::system("listen", cause);
        let sockets = Self {
            identity: setup.identity,
            folder,
            directory: setup.directory.clone(),
            listener: socket().map_err(failed)?,
            strangers: Vec::new(),
            links: BTreeMap::new(),
            events: VecDeque::new(),
            in_pass: false,
            lent: None,
        };
        SocketAddrUnix::new(sockets.file(setup.identity))
            .and_then(|address| net::bind(&sockets.listener, &address))
            .and_then(|()| net::listen(&sockets.listener, 128))
            .map_err(failed)?;
        Ok(sockets)
    }

    fn file(&self, identity: Identity) -> PathBuf {
        self.folder.join(format!("{:x}", u128::from_le_bytes(identity.0) as u64))
    }

    fn link(&mut self, peer: Peer, identity: Identity) -> &mut Link {
        let (file, own) = (self.file(identity), self.identity);
        self.links.entry(peer).or_insert_with(|| {
            let call = |socket| {
                net::connect(&socket, &SocketAddrUnix::new(&file)?)?;
                net::send(&socket, &own.0, SendFlags::NOSIGNAL).map(|_| socket)
            };
            Link { outgoing: socket().and_then(call).ok(), file, incoming: None, owes_room: false }
        })
    }

    fn admit_strangers(&mut self) {
        self.strangers.extend(std::iter::from_fn(|| net::accept_with(&self.listener, FLAGS).ok()));
        for socket in std::mem::take(&mut self.strangers) {
            let mut identity = Identity([0; 16]);
            match io::read(&socket, &mut identity.0) {
                Ok(16) => {
                    let peer = self.directory.number(identity);
                    if !self.links.contains_key(&peer) {
                        self.events.push_back((Event::Connected(peer), None));
                    }
                    self.link(peer, identity).incoming = Some(socket);
                }
                Err(Errno::AGAIN) => self.strangers.push(socket),
                _ => {}
            }
        }
    }

    fn begin_pass(&mut self) {
        // Taken first: if such a peer ever called, its call is waiting by now.
        let gone: Vec<_> =
            self.links.iter().filter(|(_, link)| link.is(PollFlags::HUP)).map(|(&peer, _)| peer).collect();
        self.admit_strangers();
        self.links.retain(|&peer, link| {
            let lives = match &link.incoming {
                Some(socket) => receive(socket, peer, &mut self.events),
                None => !gone.contains(&peer),
            };
            if !lives {
                self.events.push_back((Event::Failed(peer, link.cause_of_end(peer)), None));
            } else if link.owes_room && link.is(PollFlags::OUT) {
                link.owes_room = false;
                self.events.push_back((Event::Room(peer), None));
            }
            lives
        });
    }
}

impl Link {
    fn is(&self, state: PollFlags) -> bool {
        self.outgoing.as_ref().is_none_or(|socket| {
            let mut asked = [PollFd::new(socket, state)];
            poll(&mut asked, Some(&Timespec::default())).is_ok() && asked[0].revents().contains(state)
        })
    }

    fn cause_of_end(&self, peer: Peer) -> Error {
        if self.file.exists() {
            error!(PeerDied, "{peer} has died")
        } else {
            error!(PeerClosed, "{peer} has closed")
        }
    }
}

fn socket() -> io::Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)
}

/// Reads a burst of messages. Returns whether more can come.
fn receive(socket: &OwnedFd, peer: Peer, events: &mut VecDeque<(Event, Option<Box<Packet>>)>) -> bool {
    for _ in 0..BURST {
        let mut packet = Box::new(Packet([0; _]));
        let len = match io::read(socket, &mut packet.0) {
            Ok(len @ PREFIX..) => (len - PREFIX) as u32,
            outcome => return outcome == Err(Errno::AGAIN),
        };
        let [low, high, header_len, ..] = packet.0;
        let envelope = Envelope { tag: u16::from_le_bytes([low, high]), header_len, len };
        events.push_back((
            Event::Message(Incoming { peer, envelope, data: NonNull::dangling() }),
            Some(packet),
        ));
    }
    true
}

// SAFETY: a message is lent from `lent`, which only the next poll replaces. Its envelope is one that a
// context in the same test made. No peer touches this process's memory.
unsafe impl Btl for Sockets {
    fn attributes(&self) -> Attributes {
        Attributes::new(Self::NAME, 50, MAX_MESSAGE)
    }

    fn address(&self) -> Vec<u8> {
        Vec::new()
    }

    fn reaches(&mut self, identity: Identity, _: &[u8]) -> Result<()> {
        if self.file(identity).exists() { Ok(()) } else { Err(error!(Unreachable, "it has no socket here")) }
    }

    fn connect(&mut self, peer: Peer, identity: Identity, _: &[u8]) -> Result<()> {
        self.link(peer, identity);
        Ok(())
    }

    fn disconnect(&mut self, peer: Peer, reason: Error) {
        if self.links.remove(&peer).is_some() {
            self.events.push_back((Event::Failed(peer, reason), None));
        }
    }

    fn send(&mut self, peer: Peer, message: Outgoing<'_>) -> Result<Sent> {
        assert!(message.size() <= MAX_MESSAGE, "the context has ignored max_message");
        let link = self.links.get_mut(&peer).ok_or_else(|| error!(Unreachable, "{peer} has gone"))?;
        let [low, high] = message.tag.to_le_bytes();
        let prefix: [u8; PREFIX] = [low, high, message.envelope().header_len, 0, 0, 0, 0, 0];
        let packet = [&prefix, message.header, message.payload].concat();
        match link.outgoing.as_ref().map(|socket| net::send(socket, &packet, SendFlags::NOSIGNAL)) {
            Some(Ok(_)) => Ok(Sent::Done),
            Some(Err(Errno::AGAIN)) => {
                link.owes_room = true;
                Ok(Sent::Full)
            }
            _ => Err(link.cause_of_end(peer)),
        }
    }

    fn poll(&mut self) -> Option<Event> {
        if !self.in_pass {
            self.begin_pass();
        }
        self.in_pass = !self.events.is_empty();
        let (mut event, packet) = self.events.pop_front()?;
        self.lent = packet;
        if let (Event::Message(message), Some(packet)) = (&mut event, &self.lent) {
            message.data = NonNull::from(&packet.0[PREFIX..]).cast();
        }
        Some(event)
    }

    fn close(&mut self) {
        let _ = fs::remove_file(self.file(self.identity));
        self.links.clear();
    }
}
