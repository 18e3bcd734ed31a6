//! Falling asleep while a peer sends, or makes room: real links, which wake each other by a real socket.
//!
//! A peer tests `watched` and `wants_room` with no fence after its store, so a sleeper that has just
//! changed either looks again later. Here, later is once the peer's call has returned.

use std::{
    cmp::Ordering,
    os::fd::AsFd,
    sync::{
        Arc,
        atomic::{
            AtomicBool,
            Ordering::{Relaxed, SeqCst},
        },
    },
};

use corewire_btl::{Outgoing, Peer};
use loom::thread;

use super::{Memory, check};
use crate::{
    cma::Cma,
    doorbell::Doorbell,
    layout::{Channel, Front},
    link::{Link, Remote},
    mailbox::CAPACITY,
    memory::fence,
    names::Name,
    record::{Header, Kind},
    segment::{Backing, Mapping},
    socket::{Endpoint, Place, Socket},
    tests::{new_identity, new_segment},
};

/// One end of a link. Its socket is its own, and it rings button 0.
struct End {
    link: Link,
    doorbell: Doorbell,
    socket: Socket,
    _memory: Memory,
}

impl End {
    fn pair() -> [Self; 2] {
        let identities = [new_identity(), new_identity()];
        let endpoints = identities.map(|own| Endpoint { name: Name::of(own), place: Place::Abstract });
        let memories = [(); 2].map(|()| Memory::new(Front::SIZE + Channel::SIZE));
        let segments = memories.each_ref().map(|memory| memory.span);
        let channels = segments.map(|segment| Channel::at(segment, Front::SIZE).unwrap());
        let mut orders = [(0, 1, Ordering::Less), (1, 0, Ordering::Greater)].into_iter();
        memories.map(|memory| {
            let (own, other, order) = orders.next().unwrap();
            let mut link = Link::new(Peer(1), identities[other], endpoints[other], channels[own], 0);
            link.stream.attach(channels[other], segments[other], order);
            // The model knows a word by its address, so both ends use one span, and this is never read.
            let file = new_segment(Front::SIZE).as_fd().try_clone_to_owned().unwrap();
            link.remote = Some(Remote {
                mapping: Mapping::attach(&file, Backing::Memfd, 4096).unwrap(),
                backing: Backing::Memfd,
                heap: None,
                unmappable: usize::MAX,
                front: Front::of(segments[other]),
                channel: channels[other],
                button: 0,
                heartbeat: 0,
                cma: Cma::off(),
            });
            let socket = Socket::bind(endpoints[own].name).unwrap();
            Self { link, doorbell: Front::of(segments[own]).doorbell(), socket, _memory: memory }
        })
    }

    fn send(&mut self) {
        let message = Outgoing::new(0, &[], &[0; CAPACITY + 1]);
        assert!(self.link.stream.push(
            Header::message(Kind::Inline, message.envelope()),
            message.payload,
            &[]
        ));
    }

    fn send_and_alert(&mut self) {
        self.send();
        if !self.link.is_watched() {
            self.link.ring(&self.socket);
        }
    }

    fn make_room(&mut self) {
        assert!(self.link.stream.receive().is_some());
        self.link.give_back(&self.socket);
    }

    /// Falls asleep while `peer` does `act`. Returns whether it would sleep on, with `has_work` unnoticed.
    fn oversleeps(
        &self,
        mut peer: Self,
        act: fn(&mut Self),
        prepare: fn(&Link),
        has_work: impl Fn() -> bool,
    ) -> bool {
        let thread = thread::spawn(move || {
            act(&mut peer);
            peer
        });
        prepare(&self.link);
        fence(SeqCst);
        let asleep = self.doorbell.fall_asleep() && !has_work();
        let _peer = thread.join().unwrap();
        assert!(has_work(), "a second look finds the work");
        asleep && self.socket.receive(Place::Abstract, &mut [0]).is_none()
    }
}

/// Whether `model` returns true in any execution.
fn can_happen(model: fn() -> bool) -> bool {
    let happened = Arc::new(AtomicBool::new(false));
    let flag = Arc::clone(&happened);
    check(3, move || _ = flag.fetch_or(model(), Relaxed));
    happened.load(Relaxed)
}

fn oversleeps_a_message(watched: bool) -> bool {
    let [sleeper, sender] = End::pair();
    sleeper.link.show_watched(watched);
    let stop_watching = |link: &Link| link.show_watched(false);
    sleeper.oversleeps(sender, End::send_and_alert, stop_watching, || !sleeper.link.stream.is_quiet())
}

fn oversleeps_room(asked_before: bool) -> bool {
    let [mut sleeper, reader] = End::pair();
    sleeper.send();
    sleeper.link.stream.own().wants_room().store(asked_before.into(), Relaxed);
    let blocked = sleeper.link.progress();
    let ask = |link: &Link| _ = link.stream.own().wants_room().swap(1, Relaxed);
    sleeper.oversleeps(reader, End::make_room, ask, || sleeper.link.progress() != blocked)
}

#[test]
fn a_message_on_a_stream_that_was_not_watched_always_wakes_its_reader() {
    assert!(!can_happen(|| oversleeps_a_message(false)));
}

#[test]
fn a_stream_that_was_watched_until_now_needs_the_second_look() {
    assert!(can_happen(|| oversleeps_a_message(true)));
}

#[test]
fn room_that_was_asked_for_earlier_always_wakes_the_writer() {
    assert!(!can_happen(|| oversleeps_room(true)));
}

#[test]
fn room_that_is_asked_for_only_now_needs_the_second_look() {
    assert!(can_happen(|| oversleeps_room(false)));
}
