//! The connection table: finds a peer's connection, and knows which have work or a deadline, so that a poll costs
//! nothing for idle peers.

use std::{
    collections::{BTreeSet, VecDeque},
    mem,
    ops::{Index, IndexMut},
    time::Duration,
};

use corewire_btl::{Peer, PeerMap};

#[derive(Debug)]
struct Entry<C> {
    connection: C,
    is_scheduled: bool,
    alarm: Option<Duration>,
}

/// A transport's connections, by peer. Indexing panics for a peer that has none.
#[derive(Debug)]
pub struct Table<C> {
    entries: PeerMap<Box<Entry<C>>>,
    scheduled: VecDeque<Peer>,
    alarms: BTreeSet<(Duration, Peer)>,
}

impl<C> Default for Table<C> {
    fn default() -> Self {
        Self { entries: PeerMap::default(), scheduled: VecDeque::new(), alarms: BTreeSet::new() }
    }
}

impl<C> Table<C> {
    /// The connection to `peer`.
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&C> {
        self.entries.get(peer).map(|entry| &entry.connection)
    }

    /// The connection to `peer`.
    #[inline(always)]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut C> {
        self.entries.get_mut(peer).map(|entry| &mut entry.connection)
    }

    /// Adds the connection to `peer`, which has none.
    pub fn insert(&mut self, peer: Peer, connection: C) {
        self.entries.insert(peer, Box::new(Entry { connection, is_scheduled: false, alarm: None }));
    }

    /// Takes out a connection, with its work and its alarm.
    pub fn remove(&mut self, peer: Peer) -> Option<C> {
        let entry = self.entries.remove(peer)?;
        self.scheduled.retain(|&other| other != peer);
        entry.alarm.inspect(|&alarm| _ = self.alarms.remove(&(alarm, peer)));
        Some(entry.connection)
    }

    /// The peers whose connections are `wanted`, in order.
    pub fn select(&self, wanted: impl Fn(&C) -> bool) -> Vec<Peer> {
        let mut peers = self.entries.peers();
        peers.retain(|&peer| wanted(&self[peer]));
        peers
    }

    /// Puts a connection in the queue of those with work, unless it is there.
    #[inline(always)]
    pub fn schedule(&mut self, peer: Peer) {
        if self.entries.get_mut(peer).is_some_and(|entry| !mem::replace(&mut entry.is_scheduled, true)) {
            self.scheduled.push_back(peer);
        }
    }

    /// That queue. A poll serves as many as it finds there, so one that is scheduled again waits for the next.
    #[inline(always)]
    pub fn scheduled(&self) -> &VecDeque<Peer> {
        &self.scheduled
    }

    /// Takes the first from that queue.
    #[inline]
    pub fn next_scheduled(&mut self) -> Option<Peer> {
        let peer = self.scheduled.pop_front()?;
        self.entries.get_mut(peer)?.is_scheduled = false;
        Some(peer)
    }

    /// Has a connection's alarm ring at `deadline` or sooner. A deadline that moves away leaves the alarm where it
    /// is, so that traffic does not touch the set of alarms.
    #[inline]
    pub fn set_alarm(&mut self, peer: Peer, deadline: Duration) {
        if let Some(entry) = self.entries.get_mut(peer)
            && entry.alarm.is_none_or(|alarm| deadline < alarm)
        {
            entry.alarm.replace(deadline).inspect(|&alarm| _ = self.alarms.remove(&(alarm, peer)));
            self.alarms.insert((deadline, peer));
        }
    }

    /// When the first alarm rings.
    #[inline]
    pub fn first_alarm(&self) -> Option<Duration> {
        self.alarms.first().map(|&(alarm, _)| alarm)
    }

    /// Takes an alarm that has rung.
    #[inline]
    pub fn next_alarm(&mut self, now: Duration) -> Option<Peer> {
        self.first_alarm().filter(|&alarm| alarm <= now)?;
        let (_, peer) = self.alarms.pop_first()?;
        self.entries.get_mut(peer)?.alarm = None;
        Some(peer)
    }
}

impl<C> Index<Peer> for Table<C> {
    type Output = C;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &C {
        self.get(peer).expect("the peer has a connection")
    }
}

impl<C> IndexMut<Peer> for Table<C> {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut C {
        self.get_mut(peer).expect("the peer has a connection")
    }
}

#[cfg(test)]
mod tests {
    use std::iter::from_fn;

    use super::*;

    #[test]
    fn work_and_alarms_come_once_and_in_order_and_go_with_their_connection() {
        let (mut table, time) = (Table::default(), Duration::from_secs);
        (0..3).for_each(|number| table.insert(Peer(number), ()));
        for (number, seconds) in [(2, 5), (0, 9), (1, 1), (0, 4), (2, 7)] {
            table.schedule(Peer(number));
            table.set_alarm(Peer(number), time(seconds));
        }
        table.remove(Peer(1));
        assert_eq!(from_fn(|| table.next_scheduled()).collect::<Vec<_>>(), [Peer(2), Peer(0)]);
        assert_eq!(table.next_alarm(time(3)), None);
        assert_eq!(from_fn(|| table.next_alarm(time(5))).collect::<Vec<_>>(), [Peer(0), Peer(2)]);
        assert_eq!(table.first_alarm(), None);
    }
}
