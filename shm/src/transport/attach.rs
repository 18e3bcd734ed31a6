//! Making links. Each side sets a channel aside, and sends the other a hello with its segment.
//!
//! A side may write to its stream as soon as its hello is out, so a connect needs no help from the peer.

use std::{alloc::Layout, os::fd::AsFd};

use corewire_btl::{Error, Event, Identity, Peer, Result, SingleCopy, error};
use rustix::{io::Errno, process::getuid};

use super::Shm;
use crate::{
    cma::Cma,
    doorbell::BUTTONS,
    layout::{Channel, Front},
    link::{Farewell, Link, Remote, State},
    names::Name,
    note::{self, Hello, MAX_NOTE, Note},
    params,
    segment::{Backing, Mapping},
    socket::{self, Datagram, Endpoint, Place},
};

/// More datagrams than a socket's queue holds, so that a read empties it, and yet is bounded.
const MOST_DATAGRAMS: usize = 4096;

impl Shm {
    pub(super) fn probe(&mut self, identity: Identity, address: &[u8]) -> Result<()> {
        note::parse_address(address)?;
        let endpoint = self.socket.locate(Name::of(identity));
        self.socket.probe(endpoint).map_err(|cause| match endpoint.place {
            _ if !socket::is_absence(cause) => error!(Unreachable, "cannot reach its socket: {cause}"),
            Place::File => error!(
                Unreachable,
                "it has ended, or is neither in this network namespace nor listening in this /dev/shm"
            ),
            Place::Abstract => error!(
                Unreachable,
                "it has ended, or is on another host or in another network namespace \
                 ({}=named needs only a shared /dev/shm)",
                params::BACKING.name
            ),
        })
    }

    /// Whether it could take a crowd of new peers.
    pub fn has_room(&self) -> bool {
        const CROWD: usize = 512;
        self.links.free_button().is_ok_and(|button| button + CROWD < BUTTONS)
    }

    /// Starts to listen in /dev/shm, if the context at `address` is out of reach and seems to share that. Returns
    /// whether it has. That context must do the same. The address of this one stays as it is.
    pub fn reach_for(&mut self, identity: Identity, address: &[u8]) -> Result<bool> {
        let is_neighbour = note::parse_address(address).is_ok_and(|home| self.home.is_next_to(home));
        if !is_neighbour || self.claim.is_some() || self.probe(identity, address).is_ok() {
            return Ok(false);
        }
        self.claim = Some(Name::of(*self.identity).claim()?);
        self.socket.bind_file().map(|()| true)
    }

    pub(super) fn start_link(&mut self, peer: Peer, endpoint: Endpoint, identity: Identity) -> Result<()> {
        if self.links.get(peer).is_none() {
            let button = self.links.free_button()?;
            let layout = const { Layout::from_size_align(Channel::SIZE, Channel::ALIGN) };
            let span = self.supplies.pool.take(layout.expect("it is a valid constant"))?;
            let channel = Channel::at(span, 0).expect("the pool gave a channel's size");
            let link = Link::new(peer, identity, endpoint, channel, button);
            if self.closed {
                link.say_farewell(Farewell::Closed, &self.socket);
            }
            self.links.insert(peer, link);
            self.ungreeted.push(peer);
            self.schedule.expect_peers();
        }
        Ok(())
    }

    /// Sends notes that this side owes, until `patience` more hellos have found a full queue than have gone. Those go to the
    /// back of the line. Returns whether any hello went.
    pub(super) fn send_notes(&mut self, patience: usize) -> bool {
        self.send_refusals();
        let before = self.ungreeted.len();
        for tried in 0..before {
            let gone = before.saturating_sub(self.ungreeted.len());
            match self.ungreeted.first() {
                Some(&peer) if tried < 2 * gone + patience => self.greet(peer),
                _ => break,
            }
        }
        self.ungreeted.len() < before
    }

    pub(super) fn greet(&mut self, peer: Peer) {
        self.ungreeted.retain(|&other| other != peer);
        let Some(link) =
            self.links.get(peer).filter(|link| !link.greeted && matches!(link.state, State::Open))
        else {
            return;
        };
        let segment = self.supplies.pool.segment();
        let hello = Hello {
            size: segment.span().size() as u64,
            channel: segment.span().offset_of(link.stream.own().span().base()) as u64,
            cookie: (&raw const *self.identity).expose_provenance() as u64,
            user_namespace: self.user_namespace,
            button: link.button as u32,
            backing: segment.backing() as u32,
        };
        let note = Note::Hello(hello).encode(*self.identity, link.identity);
        match self.socket.send(link.endpoint, &note, Some(segment.as_fd())) {
            Ok(()) => {
                link.greeted = true;
                if link.set_blocked(None) {
                    self.blocked.retain(|&other| other != peer);
                    self.events.push_back(Event::Room(peer));
                }
            }
            // Its queue is full, or this user has too many descriptors in flight.
            Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::NOBUFS | Errno::NOMEM) => {
                self.ungreeted.push(peer)
            }
            Err(cause) if socket::is_absence(cause) => self.mourn(peer),
            Err(cause) => {
                self.drain(peer, Error::system(format_args!("send this context's segment to {peer}"), cause))
            }
        }
    }

    /// Acts on every note that has come, and discards the wake-ups. Returns whether there was anything.
    #[cold]
    pub(super) fn read_socket(&mut self) -> bool {
        self.read_socket_at(Place::Abstract) | self.read_socket_at(Place::File)
    }

    fn read_socket_at(&mut self, place: Place) -> bool {
        let mut buffer = [0; MAX_NOTE];
        for count in 0..MOST_DATAGRAMS {
            let Some(datagram) = self.socket.receive(place, &mut buffer) else { return count > 0 };
            match Note::decode(datagram.bytes, *self.identity) {
                Some((from, Note::Hello(hello))) => self.hear_hello(from, &hello, &datagram),
                Some((from, Note::Refusal(reason))) => self.hear_refusal(from, &reason),
                None => {}
            }
        }
        true
    }

    /// Whether `peer` has connected, even if no pass has come to its hello yet.
    pub fn has_heard_from(&mut self, peer: Peer) -> bool {
        self.read_socket_unasked();
        self.links.get(peer).is_some()
    }

    /// The number of the context called `identity`, if it [has connected](Self::has_heard_from).
    pub fn find_caller(&mut self, identity: Identity) -> Option<Peer> {
        self.read_socket_unasked();
        self.directory.find(identity).filter(|&peer| self.links.get(peer).is_some())
    }

    /// Reads the socket outside a pass. A thread that sleeps on it must not miss what this takes.
    pub fn read_socket_unasked(&mut self) {
        if self.read_socket() {
            self.socket.wake(self.socket.endpoint());
        }
    }

    fn hear_hello(&mut self, from: Identity, hello: &Hello, datagram: &Datagram<'_>) {
        let Some(backing) = Backing::decode(hello.backing) else { return };
        let endpoint = Endpoint { name: Name::of(from), place: datagram.place };
        self.schedule.expect_peers();
        if let Err(error) = self.accept(from, endpoint, backing, hello, datagram) {
            let note = Note::Refusal(error.to_string()).encode(*self.identity, from);
            if self.unsent_refusals.len() < BUTTONS {
                self.unsent_refusals.push((endpoint, note));
            }
            self.send_refusals();
            if let Some(peer) = self.directory.find(from) {
                self.sever(peer, error.within(format_args!("cannot attach to {peer}")));
            }
        }
    }

    /// A refusal that is lost would leave its peer waiting for ever, so one that finds a full queue is kept.
    fn send_refusals(&mut self) {
        self.unsent_refusals
            .retain(|(endpoint, note)| self.socket.send(*endpoint, note, None) == Err(Errno::AGAIN));
    }

    /// Whether a hello or a refusal has yet to be sent.
    pub(super) fn owes_notes(&self) -> bool {
        !self.ungreeted.is_empty() || !self.unsent_refusals.is_empty()
    }

    fn hear_refusal(&mut self, from: Identity, reason: &str) {
        if let Some(peer) = self.directory.find(from) {
            self.drain(peer, error!(Unreachable, "{peer} cannot attach to this context: {reason}"));
        }
    }

    fn accept(
        &mut self,
        from: Identity,
        endpoint: Endpoint,
        backing: Backing,
        hello: &Hello,
        datagram: &Datagram<'_>,
    ) -> Result<()> {
        if datagram.user != Some(getuid().as_raw()) {
            return Err(error!(Unreachable, "the two belong to different users"));
        }
        let file = datagram.file.as_ref();
        let file = file
            .ok_or_else(|| error!(Limit, "no descriptor is free to receive a segment (raise ulimit -n)"))?;
        let mapping = Mapping::attach(file, backing, hello.size)?;
        let (segment, button) = (mapping.span(), hello.button as usize);
        let channel = Channel::at(segment, hello.channel as usize).filter(|_| button < BUTTONS);
        let channel = channel.ok_or_else(|| error!(Protocol, "its hello is corrupt"))?;
        let cma = match self.single_copy {
            SingleCopy::No => Cma::off(),
            _ => Cma::new(from, hello, datagram.process, self.user_namespace),
        };

        let peer = self.directory.number(from);
        // The context has heard the last of such a peer, and would drop all that it sent.
        if self.links.has_ended(peer) {
            return Err(error!(Unreachable, "an earlier connection between the two has failed"));
        }
        if self.links.get(peer).is_none() {
            self.start_link(peer, endpoint, from)?;
            self.links.require(peer)?.set_readable(false);
            self.events.push_back(Event::Connected(peer));
        }
        let link = self.links.require(peer)?;
        if link.remote.is_none() && matches!(link.state, State::Open) {
            link.stream.attach(channel, segment, (*self.identity).cmp(&from));
            link.set_readable(link.is_readable);
            link.remote = Some(Remote {
                mapping,
                backing,
                heap: None,
                unmappable: usize::MAX,
                front: Front::of(segment),
                channel,
                button,
                heartbeat: 0,
                cma,
            });
            if link.stream.has_written() {
                link.ring(&self.socket);
            }
            self.enlist(peer);
            self.greet(peer);
            self.heed_farewell(peer);
        }
        Ok(())
    }
}
