//! Tells a closing sender whether its offers are on their way, or have been seen and left unanswered. It cannot see
//! that for itself: a receiver that reads or fetches the data says nothing until it has it all.

use std::mem;

use corewire_btl::Peer;

use super::{Lanes, Large, sender::Outbound};
use crate::engine::{
    Engine,
    wire::{Inquiry, Neglect},
};

/// Both sides' part in that, for one peer.
#[derive(Default)]
pub struct Watch {
    /// How many of the peer's messages are being received.
    accepted: usize,
    /// What the peer was last told, if it has inquired.
    told: Option<bool>,
    /// What the peer last said.
    heard: bool,
}

impl Lanes {
    pub fn is_neglected(&self) -> bool {
        self.neglect.heard
    }
}

impl Large {
    /// How many of the user's messages to `peer` are unfinished.
    pub fn messages_to(&self, peer: Peer) -> usize {
        self.outbound.values().filter(|outbound| outbound.addressee() == Some(peer)).count()
    }
}

impl Engine {
    /// Sends an inquiry behind the last offer to each peer.
    pub(in crate::engine) fn ask_after_offers(&mut self) {
        let mut peers: Vec<_> = self.large.outbound.values().filter_map(Outbound::addressee).collect();
        peers.sort_unstable();
        peers.dedup();
        peers.into_iter().for_each(|peer| self.send_control(peer, &Inquiry {}));
    }

    pub(in crate::engine) fn hear_inquiry(&mut self, peer: Peer) {
        self.peers[peer].lanes.neglect.told = Some(false);
        self.report_neglect(peer);
    }

    pub(in crate::engine) fn hear_neglect(&mut self, peer: Peer, neglect: Neglect) {
        self.peers[peer].lanes.neglect.heard = neglect.neglected != 0;
    }

    pub(super) fn note_accepted(&mut self, peer: Peer) {
        self.peers[peer].lanes.neglect.accepted += 1;
        self.report_neglect(peer);
    }

    pub(super) fn note_received(&mut self, peer: Peer) {
        self.peers[peer].lanes.neglect.accepted -= 1;
        self.report_neglect(peer);
    }

    fn report_neglect(&mut self, peer: Peer) {
        let Lanes { offered, neglect: Watch { accepted, told: Some(told), .. }, .. } =
            &mut self.peers[peer].lanes
        else {
            return;
        };
        let neglected = *offered > 0 && *accepted == 0;
        if mem::replace(told, neglected) != neglected {
            self.steer(peer, &Neglect { neglected: neglected.into() }, None);
        }
    }
}
