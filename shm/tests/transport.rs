//! The transport through its trait, with several contexts in this process.
#![cfg(not(loom))]

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    slice,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use corewire_btl::{
    Btl, Directory, Error, ErrorKind, Event, Identity, Incoming, Outgoing, Peer, Sent, Setup, params::Config,
};
use corewire_shm::{PARAMS, Shm};
use rustix::rand::{GetRandomFlags, getrandom};

const WATCHDOG: Duration = Duration::from_secs(30);

/// Descriptors and mappings belong to the process, so the tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Rank {
    shm: Shm,
    identity: Identity,
    directory: Directory,
}

impl Rank {
    /// Its ticks are so far apart that none can make up for a lost ring.
    fn open(backing: &str) -> Self {
        let (mut identity, directory) = (Identity([0; 16]), Directory::default());
        getrandom(&mut identity.0, GetRandomFlags::empty()).unwrap();
        let mut config = Config::new(PARAMS.iter().copied()).unwrap();
        config.set("shm_backing", backing).unwrap();
        config.set("shm_tick", "100 s").unwrap();
        // SAFETY: no peer is a context.
        let shm = unsafe { Shm::open(&Setup::new(identity, &directory, &config)) }.unwrap();
        Self { shm, identity, directory }
    }

    fn peer(&self, other: &Self) -> Peer {
        self.directory.number(other.identity)
    }

    fn connect(&mut self, other: &Self) {
        self.shm.connect(self.peer(other), other.identity, &other.shm.address()).unwrap();
    }

    /// Connects, and has a message go each way, so that both sides are attached.
    fn join(&mut self, other: &mut Self) {
        self.connect(other);
        self.tell(other, b"ping");
        other.tell(self, b"pong");
    }

    fn send(&mut self, other: &Self, payload: &[u8]) {
        assert_eq!(self.shm.send(self.peer(other), Outgoing::new(0, &[], payload)).unwrap(), Sent::Done);
    }

    fn tell(&mut self, other: &mut Self, payload: &[u8]) {
        self.send(other, payload);
        let message = other.next_message();
        assert_eq!((message.peer, bytes(&message)), (other.peer(self), payload));
        other.finish_pass();
    }

    fn next_message(&mut self) -> Incoming {
        match self.next_event() {
            Event::Message(message) => message,
            other => panic!("expected a message, and got {other:?}"),
        }
    }

    fn next_failure(&mut self) -> (Peer, Error) {
        match self.next_event() {
            Event::Failed(peer, error) => (peer, error),
            other => panic!("expected a failure, and got {other:?}"),
        }
    }

    /// The next event that is not a connection.
    fn next_event(&mut self) -> Event {
        let deadline = Instant::now() + WATCHDOG;
        loop {
            match self.shm.poll() {
                Some(Event::Connected(_)) => {}
                Some(event) => return event,
                None => {
                    assert!(Instant::now() < deadline, "no event came");
                    // Arming has the socket read in the next pass.
                    self.shm.arm(&mut Default::default());
                    thread::yield_now();
                }
            }
        }
    }

    fn finish_pass(&mut self) {
        let event = self.shm.poll();
        assert!(event.is_none(), "{event:?}");
    }

    /// The file of a named segment.
    fn segment(&self) -> File {
        let name = u128::from_le_bytes(self.identity.0) as u64;
        File::options().read(true).write(true).open(format!("/dev/shm/corewire-{name:016x}")).unwrap()
    }

    fn used(&self) -> u64 {
        self.shm.counters().into_iter().find(|&(name, _)| name == "used").unwrap().1
    }
}

fn bytes(message: &Incoming) -> &[u8] {
    // SAFETY: the tests read a message before they poll its receiver again.
    unsafe { slice::from_raw_parts(message.data.as_ptr(), message.envelope.len as usize) }
}

#[test]
fn a_peer_that_ends_half_way_through_a_ring_does_not_silence_the_next() {
    const FIRST_LEAF: u64 = 136;
    let _turn = alone();
    let [mut host, mut first, mut next] = ["named"; 3].map(Rank::open);
    first.join(&mut host);
    host.finish_pass();
    // Its button is pressed, and the summary is not.
    host.segment().write_all_at(&1u64.to_ne_bytes(), FIRST_LEAF).unwrap();
    let peer = host.peer(&first);
    drop(first);
    assert!(host.shm.send(peer, Outgoing::new(0, &[], &[])).is_err());
    assert_eq!(host.next_failure().0, peer);

    next.join(&mut host);
    next.tell(&mut host, b"on the same button");
}

#[test]
fn a_peer_that_scribbles_on_its_stream_fails_while_a_third_goes_on() {
    const PAYLOAD: &[u8] = b"the header before these bytes is overwritten";
    let _turn = alone();
    let [mut reader, mut scribbler, mut third] = ["named"; 3].map(Rank::open);
    scribbler.join(&mut reader);
    third.join(&mut reader);

    scribbler.send(&reader, PAYLOAD);
    let (segment, mut start) = (scribbler.segment(), vec![0; 64 << 10]);
    segment.read_exact_at(&mut start, 0).unwrap();
    let body = start.windows(PAYLOAD.len()).position(|window| window == PAYLOAD).unwrap();
    segment.write_all_at(&[0xff; 8], body as u64 - 8).unwrap();

    let (peer, error) = reader.next_failure();
    assert_eq!((peer, error.kind()), (reader.peer(&scribbler), ErrorKind::Protocol));
    assert_eq!(reader.shm.send(peer, Outgoing::new(0, &[], &[])).unwrap_err().kind(), ErrorKind::Protocol);
    assert_eq!(scribbler.next_failure().1.kind(), ErrorKind::Protocol);
    third.tell(&mut reader, &[1; 5000]);
    reader.tell(&mut third, &[2; 100]);
}

/// Has `guest` connect while `host` is out of descriptors. Returns what `guest` is told.
fn be_refused(guest: &mut Rank, host: &mut Rank) -> Error {
    use rustix::process::{Resource::Nofile, Rlimit, getrlimit, setrlimit};
    guest.connect(host);
    let limit = getrlimit(Nofile);
    setrlimit(Nofile, Rlimit { current: Some(0), ..limit }).unwrap();
    let event = host.shm.poll();
    setrlimit(Nofile, limit).unwrap();
    assert!(event.is_none(), "{event:?}");
    guest.next_failure().1
}

#[test]
fn a_context_that_is_out_of_descriptors_tells_whoever_connects() {
    let _turn = alone();
    let [mut host, mut guest] = ["memfd"; 2].map(Rank::open);
    let error = be_refused(&mut guest, &mut host);
    assert!(error.to_string().contains("raise ulimit -n"), "{error}");
}

#[test]
fn a_peer_that_has_failed_is_refused_when_it_connects() {
    let _turn = alone();
    let [mut host, mut guest] = ["memfd"; 2].map(Rank::open);
    be_refused(&mut guest, &mut host);
    guest.finish_pass();
    host.connect(&guest);
    guest.shm.check_socket_soon();
    guest.finish_pass();
    let (_, error) = host.next_failure();
    assert!(error.to_string().contains("an earlier connection"), "{error}");
}

/// The kernel's own files are left out: the C library may have one open as another test's thread starts.
fn descriptors() -> usize {
    let targets =
        fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.ok()?.path().read_link().ok());
    targets.filter(|target| !target.starts_with("/proc") && !target.starts_with("/sys")).count()
}

#[test]
fn a_thousand_peers_that_come_and_go_leave_no_descriptor_mapping_or_memory() {
    let _turn = alone();
    let holdings = |host: &Rank| {
        let mappings = fs::read_to_string("/proc/self/maps").unwrap().matches("corewire-").count();
        (descriptors(), mappings, host.used())
    };
    for backing in ["memfd", "named"] {
        let mut host = Rank::open(backing);
        let before = holdings(&host);
        for _ in 0..1000 {
            let mut guest = Rank::open(backing);
            guest.join(&mut host);
            let peer = host.peer(&guest);
            drop(guest);
            let (failed, error) = host.next_failure();
            assert_eq!((failed, error.kind()), (peer, ErrorKind::PeerClosed));
        }
        assert_eq!(holdings(&host), before, "with {backing} segments");
    }
}

#[test]
fn a_lent_message_outlasts_a_disconnect() {
    const PAYLOAD: &[u8] = &[7; 100];
    let _turn = alone();
    let [mut reader, mut sender, third] = ["memfd"; 3].map(Rank::open);
    sender.join(&mut reader);
    sender.send(&reader, PAYLOAD);
    let message = reader.next_message();
    reader.shm.disconnect(message.peer, Error::new(ErrorKind::Protocol, "enough"));
    // If the sender has been told, it now gives the same channel to another peer.
    while sender.shm.poll().is_some() {}
    sender.connect(&third);
    assert_eq!(bytes(&message), PAYLOAD);

    assert_eq!(reader.next_failure().1.to_string(), "enough");
    assert_eq!(sender.next_failure().1.kind(), ErrorKind::Protocol);
}
