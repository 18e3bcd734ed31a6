//! Work that goes by the clock: reading the socket, the tick, and falling asleep.
//!
//! These are the only system calls of a context that is exchanging small messages with polling peers.
//! Their number depends on time, and not on the number of messages.

use std::{
    sync::atomic::Ordering::{Relaxed, SeqCst},
    time::{Duration, Instant},
};

use corewire_btl::Peer;

use super::Shm;
use crate::{
    helper::PATIENCE,
    link::{Attention, Link, State},
    memory::fence,
};

/// A caller that polls hard has the clock read once in this many passes.
const STRIDE: u32 = 32;
/// If that many passes take longer than this, the clock is read in every one.
const SELDOM: Duration = Duration::from_millis(1);
/// How long a stream is still polled once it is no longer watched. A store lands within microseconds.
const LINGER: Duration = Duration::from_millis(1);
/// The shortest wait between two reads of the socket, or two attempts at a hello.
const SOON: Duration = Duration::from_micros(20);
/// So many full queues end a round of hellos. A socket's queue holds 10 by default, so as a large job starts most are full,
/// and to try them all in each round would take each rank a time that is quadratic in their number.
const FULL_QUEUES: usize = 8;
/// A period in the [trial](crate::trial) of mailbox and ring, and the wait for the next if no turns were taken.
const PERIODS: [Duration; 2] = [Duration::from_micros(100), Duration::from_millis(1)];

/// Something that is tried ever less often.
#[derive(Debug)]
struct Backoff {
    due: Instant,
    gap: Duration,
}

impl Backoff {
    fn new(now: Instant) -> Self {
        Self { due: now, gap: SOON }
    }

    fn postpone(&mut self, now: Instant, longest: Duration) {
        self.gap = (self.gap * 2).min(longest).max(SOON);
        self.due = now + self.gap;
    }
}

/// When each timer is next due.
#[derive(Debug)]
pub struct Schedule {
    passes_left: u32,
    last_look: Instant,
    /// No timer is due before this.
    next_timer: Instant,
    socket: Backoff,
    greeting: Backoff,
    lingering: Option<Instant>,
    /// When the context wants a whole pass, for its own ends.
    reminder: Option<Instant>,
    /// The start and the end of the present period.
    period: (Instant, Instant),
    next_tick: Instant,
    tick: Duration,
}

impl Schedule {
    pub fn new(tick: Duration) -> Self {
        let now = Instant::now();
        let (socket, greeting) = (Backoff::new(now), Backoff::new(now));
        Self {
            passes_left: 1,
            last_look: now,
            next_timer: now,
            socket,
            greeting,
            lingering: None,
            reminder: None,
            period: (now, now),
            next_tick: now + tick,
            tick,
        }
    }

    /// Counts a pass, and says whether a timer is due. If one is, it says so again in the next.
    #[inline(always)]
    pub fn is_due(&mut self) -> bool {
        if self.passes_left > 1 {
            self.passes_left -= 1;
            return false;
        }
        self.look_at_clock()
    }

    /// Whether the last look at the clock found one due.
    pub fn was_due(&self) -> bool {
        self.last_look >= self.next_timer
    }

    #[inline(never)]
    fn look_at_clock(&mut self) -> bool {
        let now = Instant::now();
        let due = now >= self.next_timer;
        self.passes_left = if due || now - self.last_look > SELDOM { 1 } else { STRIDE };
        self.last_look = now;
        due
    }

    /// Has the socket read in the next pass, and often for a while.
    pub fn expect_peers(&mut self) {
        (self.passes_left, self.next_timer, self.socket) = (1, self.last_look, Backoff::new(self.last_look));
    }
}

impl Shm {
    #[inline(never)]
    pub(super) fn run_timers(&mut self) {
        let now = self.schedule.last_look;
        self.set_engaged(false);
        if now >= self.schedule.socket.due {
            self.look_for_peers(now);
        }
        if self.owes_notes() && now >= self.schedule.greeting.due {
            if self.send_notes(FULL_QUEUES) {
                self.schedule.greeting = Backoff::new(now);
            }
            self.schedule.greeting.postpone(now, self.schedule.tick / 10);
        }
        if self.schedule.lingering.take_if(|until| now >= *until).is_some() {
            self.for_each_polled(Attention::Lingering, |link| link.attention = Attention::Rung);
        }
        if now >= self.schedule.next_tick {
            self.tick(now);
        }
        if now >= self.schedule.period.1 {
            let (length, mut has_turns) = (now - self.schedule.period.0, false);
            self.for_each_polled(Attention::Watched, |link| has_turns |= link.stream.judge(length));
            self.schedule.period = (now, now + PERIODS[usize::from(!has_turns)]);
        }
        self.schedule.next_timer = self
            .next_deadline()
            .min(self.schedule.socket.due)
            .min(self.schedule.period.1)
            .min(now + PATIENCE);
        self.set_reminder(self.schedule.reminder.filter(|&reminder| now < reminder));
    }

    /// Has a pass [be due](Self::begin_pass) at about this time. It does not end a sleep.
    pub fn set_reminder(&mut self, time: Option<Instant>) {
        let Schedule { reminder, next_timer, .. } = &mut self.schedule;
        (*reminder, *next_timer) = (time, time.map_or(*next_timer, |time| time.min(*next_timer)));
    }

    /// Whether no poll has yet found the time of the [reminder](Self::set_reminder) past.
    #[inline(always)]
    pub fn has_reminder(&self) -> bool {
        self.schedule.reminder.is_some()
    }

    /// When a timer is next due that no descriptor would announce.
    fn next_deadline(&self) -> Instant {
        let greeting = self.owes_notes().then_some(self.schedule.greeting.due);
        [self.schedule.lingering, greeting].into_iter().flatten().fold(self.schedule.next_tick, Instant::min)
    }

    /// A context that watches no stream is probably waiting for a new peer, so it looks more often.
    #[cold]
    fn look_for_peers(&mut self, now: Instant) {
        let looks_per_tick = if self.polled.is_empty() { 200 } else { 10 };
        self.schedule.socket.postpone(now, self.schedule.tick / looks_per_tick);
        self.read_socket();
    }

    #[cold]
    fn tick(&mut self, now: Instant) {
        self.schedule.next_tick = now + self.schedule.tick;
        let heartbeat = self.front().heartbeat();
        heartbeat.store(heartbeat.load(Relaxed).wrapping_add(1), Relaxed);
        for button in 0..self.links.buttons() {
            if let Some(peer) = self.links.at_button(button) {
                self.inspect(peer);
            }
        }
        self.free_unimported();
    }

    fn inspect(&mut self, peer: Peer) {
        self.heed_farewell(peer);
        let Some(link) = self.links.get(peer) else { return };
        match link.state {
            State::Open => {}
            State::Quarantined(_)
                if link.attention == Attention::None
                    // A sender to it may be used until its failure has been taken.
                    && self.events.is_empty()
                    && link.is_let_go(&self.socket) =>
            {
                return self.release(peer);
            }
            _ => return,
        }
        let activity = link.stream.activity();
        if std::mem::replace(&mut link.activity, activity) == activity && link.attention == Attention::Watched
        {
            stop_watching(link);
            self.schedule.lingering = Some(Instant::now() + LINGER);
        }
        link.rings = 0;
        if link.outbox.tick(&mut link.stream, &mut self.supplies) {
            link.ring(&self.socket);
        }
        // A beat proves life only up to some time in the last tick, so a death takes two to be seen.
        let beats = link.remote.as_mut().is_some_and(|remote| {
            let heartbeat = remote.front.heartbeat().load(Relaxed);
            std::mem::replace(&mut remote.heartbeat, heartbeat) != heartbeat
        });
        if !beats && !link.lives(&self.socket) {
            self.mourn(peer);
        } else if !link.stream.is_quiet() {
            self.enlist(peer);
        }
    }

    /// Has the next pass read the socket, where a new peer's hello stands ahead of all its messages.
    pub fn check_socket_soon(&mut self) {
        let Schedule { passes_left, next_timer, socket, last_look, .. } = &mut self.schedule;
        (*passes_left, *next_timer, socket.due) = (1, *last_look, *last_look);
    }

    /// If a peer has rung, has the next pass only read the streams, and the one after it do all that goes by the clock.
    /// Returns whether it has.
    pub fn put_off_timers(&mut self) -> bool {
        let is_rung = self.doorbell.is_rung();
        if is_rung {
            let Schedule { passes_left, next_timer, reminder, last_look, .. } = &mut self.schedule;
            (*passes_left, *next_timer, *reminder) =
                (2, *last_look + Duration::from_nanos(1), Some(*last_look));
        }
        is_rung
    }

    /// Has peers ring and wake this context for anything new. Returns how long it may sleep.
    pub(super) fn prepare_to_sleep(&mut self) -> Duration {
        let now = Instant::now();
        self.set_engaged(true);
        let dozing = self.front().dozing();
        let was_roused = dozing.load(Relaxed) == 0 && dozing.swap(1, SeqCst) == 0;
        if self.for_each_polled(Attention::Watched, stop_watching) | self.ask_for_room() | was_roused {
            self.schedule.lingering = Some(Instant::now() + LINGER);
        }
        let rung = !self.doorbell.fall_asleep();
        fence(SeqCst);
        self.find_room();
        let is_busy = |link: &Link| link.check_open().is_err() || !link.stream.is_quiet();
        // SAFETY: a link is not removed while it is polled.
        let busy = rung
            || self.has_events()
            || self.polled.iter().any(|&link| is_busy(unsafe { self.links.follow(link) }));

        self.check_socket_soon();
        if busy { Duration::ZERO } else { self.next_deadline().saturating_duration_since(now) }
    }

    /// Applies `change` to the polled links that have this `attention`. Returns whether there were any.
    fn for_each_polled(&mut self, attention: Attention, mut change: impl FnMut(&mut Link)) -> bool {
        let mut any = false;
        for &link in &self.polled {
            // SAFETY: a link is not removed while it is polled.
            let link = unsafe { self.links.follow(link) };
            if link.attention == attention {
                change(link);
                any = true;
            }
        }
        any
    }
}

fn stop_watching(link: &mut Link) {
    (link.attention, link.rings) = (Attention::Lingering, 0);
    link.show_watched(false);
}
