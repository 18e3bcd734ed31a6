//! The shared-memory transport, and a peer that sends any note and writes any word that it is entitled to: all of
//! its own segment, and its words in the transport's.

#![no_main]

use std::{
    os::fd::AsFd,
    sync::{LazyLock, atomic::Ordering::Relaxed},
};

use corewire::btl::{
    Access, Btl, Bulk, Directory, Envelope, Event, Identity, Outgoing, Peer, Request, Setup, Sleep, error,
    params::Config,
};
use corewire_fuzz::{GUARD, Guarded, Input, bytes_of};
use corewire_shm::{
    Shm,
    fuzzing::{
        Backing, Channel, DOORBELL, Endpoint, Front, Header, Hello, Home, Kind, MAX_NOTE, Mapping, Name,
        Note, Place, Segment, Socket, address,
    },
};

const PEER: Peer = Peer(0);
/// The peer's segment ends inside a page. A read beyond it would not fault, so guards fill the rest.
const SIZE: usize = FILE - 2048;
const FILE: usize = 16 << 10;
const GUARDS: u64 = u64::from_ne_bytes([GUARD; 8]);
const CHANNEL: usize = Front::SIZE;
/// Where the peer's rings and fragments tend to be.
const PLACES: [usize; 4] = [CHANNEL + Channel::SIZE - Channel::SMALL_RING, 8 << 10, 12 << 10, SIZE - 128];
const FRAGMENT_MARK: u64 = u32::from_be_bytes(*b"frag") as u64;

/// The tightest limits, so that runs reach them. No tick comes, so that they repeat.
static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let mut config = Config::new(corewire_shm::PARAMS.iter().copied()).unwrap();
    let settings = [
        ("backing", "memfd"),
        ("single_copy", "off"),
        ("segment_size", "256k"),
        ("ring_size", "16k"),
        ("peer_share", "128k"),
        ("rotation", "0"),
        ("tick", "1h"),
    ];
    settings.iter().for_each(|(name, value)| config.set(&format!("shm_{name}"), value).unwrap());
    config
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Input(bytes);
    let mut run = Run::new(&mut input);
    run.send_note(&mut input);
    run.pass();
    while !input.is_empty() {
        run.step(&mut input);
    }
    run.pass();
    // A close waits for a live peer that says that it is writing.
    drop(run.socket);
    run.shm.close();
});

struct Run {
    shm: Shm,
    identity: Identity,
    peer: Identity,
    segment: Segment,
    socket: Socket,
    /// The transport's segment and channel, once its hello has come.
    remote: Option<(Mapping, Channel)>,
    /// Where the peer's next record goes.
    at: usize,
    has_failed: bool,
}

fn endpoint(identity: Identity) -> Endpoint {
    Endpoint { name: Name::of(identity), place: Place::Abstract }
}

impl Run {
    fn new(input: &mut Input<'_>) -> Self {
        // Random, since they name sockets. The lower one's channel holds the mailbox.
        let [mut identity, mut peer] = [(); 2].map(|()| Identity(corewire_wire::random().unwrap()));
        (identity.0[0], peer.0[0]) = input.pick(&[(1, 0), (0, 1)]);
        let directory = Directory::default();
        directory.number(peer);
        // SAFETY: its peer is no context.
        let mut shm = unsafe { Shm::open(&Setup::new(identity, &directory, &CONFIG)) }.unwrap();
        let segment = Segment::create(Name::of(peer), FILE, Backing::Memfd).unwrap();
        segment.span().part(SIZE, FILE - SIZE).fill(&[GUARD; FILE - SIZE], &[]);
        let socket = Socket::bind(Name::of(peer)).unwrap();
        if input.flag() {
            shm.connect(PEER, peer, &address(Home::default())).unwrap();
        }
        Self { shm, identity, peer, segment, socket, remote: None, at: PLACES[0], has_failed: false }
    }

    fn step(&mut self, input: &mut Input<'_>) {
        match input.below(16) {
            0..4 => self.write_record(input),
            4 => {
                let (size, place) = (input.number() & u64::from(u32::MAX), input.pick(&PLACES));
                self.write(place, FRAGMENT_MARK << 32 | size);
            }
            5 => self.write(
                input.pick(&[0, CHANNEL, PLACES[0], PLACES[1]]) + 8 * input.below(128),
                input.number(),
            ),
            6 | 7 => self.write_remote(input),
            8 | 9 if !self.has_failed => {
                let payload = vec![0; input.size().min(self.shm.attributes().max_message)];
                let message = Outgoing::new(0, &[], &payload).more(input.flag()).bulk(input.pick(&[
                    Bulk::Any,
                    Bulk::Tight,
                    Bulk::Streaming,
                ]));
                (0..input.pick(&[1, 1, 4, 40])).for_each(|_| _ = self.shm.send(PEER, message));
            }
            10 => self.access(input),
            11 if input.rarely() => match input.below(3) {
                0 => self.shm.disconnect(PEER, error!(Protocol, "the context has given up")),
                _ => self.send_note(input),
            },
            12 => self.shm.arm(&mut Sleep::default()),
            _ => self.pass(),
        }
    }

    /// Only the body is damaged: another name in the cover would send the answer to another socket.
    fn send_note(&mut self, input: &mut Input<'_>) {
        let hello = Hello {
            size: Some(input.mostly(SIZE as u64))
                .filter(|&size| size > FILE as u64 || size <= SIZE as u64)
                .unwrap_or(0),
            channel: input.mostly(CHANNEL as u64),
            cookie: 0,
            user_namespace: 0,
            button: input.mostly(0) as u32,
            backing: input.mostly(Backing::Memfd as u64) as u32,
        };
        let note = if input.rarely() { Note::Refusal(String::new()) } else { Note::Hello(hello) };
        let mut bytes = note.encode(self.peer, self.identity);
        if input.rarely() {
            bytes.truncate(input.below(bytes.len()).max(24));
            bytes.extend(input.bytes());
        }
        let file = (!input.rarely()).then(|| self.segment.as_fd());
        let _ = self.socket.send(endpoint(self.identity), &bytes, file);
        self.shm.check_socket_soon();
    }

    fn write(&self, at: usize, word: u64) {
        if let Some(place) = self.segment.span().part(0, SIZE).get(at, 8).filter(|_| word != GUARDS) {
            place.word(0).store(word, Relaxed);
        }
    }

    /// The header of a message and the word after it, which says where a fragment is.
    fn message(input: &mut Input<'_>) -> (Header, u64, usize) {
        let envelope = Envelope { tag: 0, header_len: input.mostly(0) as u8, len: input.number() as u32 };
        let (kind, len) =
            input.pick(&[(Kind::Inline, envelope.len as usize), (Kind::Fragment, 8), (Kind::Return, 8)]);
        let stamp = (input.below(32) as u64) << 3;
        let place = input.pick(&PLACES) as u64;
        // Its class, whether it is handed over, and whose it is.
        let rest = input.below(6) as u64 | u64::from(input.flag()) << 8 | u64::from(input.rarely()) << 9;
        (Header(Header::message(kind, envelope).0 | stamp), input.mostly(place | rest << 40), len)
    }

    fn write_record(&mut self, input: &mut Input<'_>) {
        let at = self.at;
        match input.below(8) {
            0 => {
                self.write(at, Header::WRAP.0);
                self.at = input.pick(&PLACES);
            }
            1 => {
                let place = input.pick(&PLACES);
                self.at = input.mostly(place as u64) as u32 as usize;
                self.write(at, Header::jump(self.at, input.size()).0);
            }
            _ => {
                let (header, locator, len) = Self::message(input);
                self.write(at, header.0);
                self.write(at + 8, locator);
                self.at += Header::SIZE + len.next_multiple_of(8);
                self.write(self.at, 0);
            }
        }
    }

    fn write_remote(&mut self, input: &mut Input<'_>) {
        let Some((mapping, channel)) = &self.remote else { return };
        match input.below(6) {
            0 => _ = channel.cursor().fetch_add(input.number(), Relaxed),
            1 => _ = channel.released().fetch_add(input.number(), Relaxed),
            2 => channel.watched().store(input.number(), Relaxed),
            3 => mapping.span().word(128 + 8 * input.below(DOORBELL / 8)).store(input.number(), Relaxed),
            4 => _ = Front::of(mapping.span()).doorbell().ring(0),
            _ => {
                let (header, locator, _) = Self::message(input);
                let own = Channel::at(self.segment.span(), CHANNEL).unwrap();
                let half =
                    if self.peer < self.identity { own.mailbox() } else { channel.mailbox().part(32, 32) };
                half.word(0).store(header.0, Relaxed);
                half.word(8).store(if locator == GUARDS { 0 } else { locator }, Relaxed);
            }
        }
    }

    /// A get through a key whose cell and grant are anything. Its range is within the peer's file.
    fn access(&mut self, input: &mut Input<'_>) {
        let buffer = Guarded::new(input.size().min(FILE / 2));
        let registration =
            [input.number(), input.number(), input.number() % (FILE as u64 / 2), input.number()];
        // SAFETY: the buffer is valid, and the peer's file has the range.
        let _ =
            unsafe { self.shm.post(PEER, &Request::new(0, registration, 0, Access::Get(buffer.inside()))) };
    }

    fn pass(&mut self) {
        while let Some(event) = self.shm.poll() {
            assert!(!self.has_failed, "{event:?} came after the failure");
            match event {
                Event::Message(mut message) => {
                    message.envelope.len = message.envelope.len.next_multiple_of(8);
                    // SAFETY: it is lent until the next poll, and segments end at whole words.
                    let bytes = unsafe { bytes_of(message.envelope, message.data) };
                    assert!(
                        bytes.last_chunk() != Some(&[GUARD; 8]),
                        "a message runs past the peer's segment"
                    );
                }
                Event::Failed(..) => self.has_failed = true,
                _ => {}
            }
        }
        let mut buffer = [0; MAX_NOTE];
        while let Some(datagram) = self.socket.receive(Place::Abstract, &mut buffer) {
            if let (Some((_, Note::Hello(hello))), Some(file)) =
                (Note::decode(datagram.bytes, self.peer), datagram.file)
            {
                let mapping = Mapping::attach(&file, Backing::Memfd, hello.size).unwrap();
                let channel = Channel::at(mapping.span(), hello.channel as usize).unwrap();
                self.remote = Some((mapping, channel));
            }
        }
    }
}
