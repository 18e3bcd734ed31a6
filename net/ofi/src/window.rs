//! Order and credit for the data packets of one connection. No I/O.
//!
//! The provider loses nothing, but may reorder packets and their completions, and may buffer without limit for a
//! receiver that does not poll. So packets are numbered, and at most [`WINDOW`] are unread at a time.

use std::collections::VecDeque;

use corewire_btl::{Result, error};
use corewire_fabric::Descriptor;
use corewire_wire::SendQueue;

/// The most data packets that a peer has yet to read.
pub const WINDOW: usize = 64;
/// Near the wrap, so that every busy connection passes it.
const FIRST: u16 = u16::MAX - 99;

/// The sender's side.
#[derive(Debug)]
pub struct SendWindow {
    next: u16,
    /// The size of each packet whose credit has not come back, oldest first.
    unread: VecDeque<u32>,
    /// At most so many bytes are on their way.
    pub unread_bytes: usize,
    /// At most one packet is held. Each that is posted says whether the provider has completed it.
    pub queue: SendQueue<Descriptor, bool>,
}

impl SendWindow {
    pub fn new() -> Self {
        Self { next: FIRST, unread: VecDeque::new(), unread_bytes: 0, queue: SendQueue::new(usize::MAX) }
    }

    /// The number of the next packet.
    #[inline]
    pub fn next(&self) -> u16 {
        self.next
    }

    /// Whether it may go.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.unread.len() < WINDOW && self.queue.posted() < WINDOW
    }

    /// Notes that the held packet has gone to the provider.
    #[inline]
    pub fn post(&mut self) {
        let len = self.queue.packet(self.queue.posted()).len;
        self.next = self.next.wrapping_add(1);
        self.unread.push_back(len as u32);
        self.unread_bytes += len;
        self.queue.post();
    }

    /// Notes that the provider has completed a packet. Its messages depart once those before them have.
    #[inline]
    pub fn complete(&mut self, sequence: u16) {
        let index = self.queue.posted() - usize::from(self.next.wrapping_sub(sequence));
        self.queue.packet(index).meta = true;
        while self.queue.pop_if(|&is_complete| is_complete).is_some() {}
    }

    /// Takes credit from the peer.
    #[inline]
    pub fn credit(&mut self, packets: u8) -> Result<()> {
        for _ in 0..packets {
            let len = self
                .unread
                .pop_front()
                .ok_or_else(|| error!(Protocol, "it returned credit that it did not owe"))?;
            self.unread_bytes -= len as usize;
        }
        Ok(())
    }
}

/// The receiver's side. `T` is a packet that has come early.
#[derive(Debug)]
pub struct ReceiveWindow<T> {
    next: u16,
    /// By distance from `next`.
    early: VecDeque<Option<T>>,
    /// The number after the peer's last packet, once it has closed.
    pub end: Option<u16>,
    /// How many packets have been read, and not yet credited. The next packet to the peer carries that credit.
    pub owed: u8,
}

impl<T> ReceiveWindow<T> {
    pub fn new() -> Self {
        Self { next: FIRST, early: VecDeque::new(), end: None, owed: 0 }
    }

    /// Whether it is this packet's turn, which it then takes. Otherwise [`keep`](Self::keep) it.
    #[inline]
    pub fn admit(&mut self, sequence: u16) -> bool {
        let is_next = sequence == self.next;
        if is_next {
            self.next = sequence.wrapping_add(1);
            self.early.pop_front();
        }
        is_next
    }

    /// Keeps a packet until its turn.
    #[cold]
    pub fn keep(&mut self, sequence: u16, packet: T) -> Result<()> {
        let place = usize::from(sequence.wrapping_sub(self.next));
        if place >= WINDOW || self.early.get(place).is_some_and(Option::is_some) {
            return Err(error!(Protocol, "it sent packet {sequence} twice, or without credit"));
        }
        self.early.resize_with(self.early.len().max(place + 1), || None);
        self.early[place] = Some(packet);
        Ok(())
    }

    /// The kept packet whose turn has come.
    #[inline]
    pub fn release(&mut self) -> Option<T> {
        let packet = self.early.front_mut()?.take()?;
        self.admit(self.next);
        Some(packet)
    }

    /// Whether the last packet has had its turn.
    #[inline]
    pub fn has_ended(&self) -> bool {
        self.end == Some(self.next)
    }

    /// Notes that a packet's messages have all been delivered.
    #[inline]
    pub fn read(&mut self) {
        self.owed = self.owed.saturating_add(1);
    }

    /// Whether so much is owed that it should not wait for a packet to carry it.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        usize::from(self.owed) >= WINDOW / 2
    }
}

#[cfg(test)]
mod tests {
    use corewire_btl::{Event, Peer};
    use corewire_wire::EventQueue;
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    /// Takes any one of `items`.
    fn pick<T>(items: &mut Vec<T>, index: Index) -> Option<T> {
        (!items.is_empty()).then(|| items.swap_remove(index.index(items.len())))
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn packets_arrive_and_depart_in_order_however_the_provider_shuffles_them(
            steps in prop::collection::vec((0..4, any::<Index>()), 2000),
        ) {
            let (mut sender, mut receiver) = (SendWindow::new(), ReceiveWindow::new());
            let (mut on_wire, mut incomplete, mut credits) = (Vec::new(), Vec::new(), Vec::new());
            let (mut sent, mut read, mut departed, mut events) = (0, 0, 0, EventQueue::<()>::default());
            for (step, index) in steps {
                match step {
                    0 if sender.has_room() => {
                        on_wire.push((sender.next(), sent));
                        incomplete.push((sender.next(), sent));
                        sender.queue.push(None, 10, false);
                        sender.queue.count_message();
                        sender.post();
                        sent += 1;
                    }
                    1 => if let Some((sequence, packet)) = pick(&mut on_wire, index) {
                        let now = receiver.admit(sequence).then_some(packet);
                        if now.is_none() {
                            receiver.keep(sequence, packet).unwrap();
                        }
                        let due: Vec<_> = now.into_iter().chain(std::iter::from_fn(|| receiver.release())).collect();
                        for packet in due {
                            prop_assert_eq!(packet, read);
                            read += 1;
                            receiver.read();
                        }
                        if receiver.is_overdue() {
                            credits.push(receiver.owed);
                            receiver.owed = 0;
                        }
                    },
                    2 => pick(&mut incomplete, index).into_iter().for_each(|(sequence, _)| sender.complete(sequence)),
                    _ => pick(&mut credits, index).into_iter().for_each(|credit| sender.credit(credit).unwrap()),
                }
                sender.queue.report(Peer(0), false, &mut events);
                if let Some(Event::Departed(_, count)) = events.take_events().next() {
                    departed += count;
                }
                prop_assert_eq!(departed, incomplete.iter().map(|&(_, packet)| packet).min().unwrap_or(sent));
                prop_assert!(sent - read <= WINDOW as u32);
            }
            prop_assert!(read > 100, "the numbers did not wrap");
        }
    }

    #[test]
    fn a_repeated_packet_one_beyond_the_window_and_false_credit_are_refused() {
        let mut receiver = ReceiveWindow::new();
        receiver.keep(FIRST + 1, ()).unwrap();
        for sequence in [FIRST + 1, FIRST - 1, FIRST + WINDOW as u16] {
            assert!(!receiver.admit(sequence) && receiver.keep(sequence, ()).is_err());
        }
        assert!(SendWindow::new().credit(1).is_err());
    }
}
