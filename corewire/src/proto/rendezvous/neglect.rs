//! Tells a closing sender whether its offers are on their way, or have been seen and left unanswered. It cannot see
//! that for itself: a receiver that reads or fetches the data says nothing until it has it all.

use corewire_btl::Peer;

use super::{
    Rendezvous, Transfers,
    sender::Outbound,
    wire::{Inquiry, Neglect},
};
use crate::endpoint::Endpoints;

/// Both sides' part in that, for one peer.
#[derive(Default)]
pub(super) struct Watch {
    /// How many of the peer's messages the user is receiving.
    pub accepted: usize,
    /// What the peer was last told, if it has inquired.
    told: Option<bool>,
    /// What the peer last said.
    heard: bool,
}

impl Transfers {
    /// Tells a peer that has inquired of any change.
    pub(super) fn report_neglect(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        let is_neglected = self.offered > 0 && self.neglect.accepted == 0;
        if self.neglect.told == Some(!is_neglected) {
            self.neglect.told = Some(is_neglected);
            endpoints.send_record(peer, &Neglect { neglected: is_neglected.into() });
        }
    }
}

impl Rendezvous {
    /// Sends an inquiry behind the last offer to each peer.
    pub fn inquire(&mut self, endpoints: &mut Endpoints) {
        let mut peers: Vec<_> = self.outbound.values().filter_map(Outbound::addressee).collect();
        peers.sort_unstable();
        peers.dedup();
        peers.into_iter().for_each(|peer| endpoints.send_record(peer, &Inquiry {}));
    }

    /// How many of the user's messages `peer` has left unanswered, if it says that it is receiving none.
    pub fn neglected(&self, peer: Peer) -> Option<usize> {
        self.peers.get(peer).filter(|transfers| transfers.neglect.heard)?;
        let count = self.outbound.values().filter(|outbound| outbound.addressee() == Some(peer)).count();
        (count > 0).then_some(count)
    }

    pub(super) fn hear_inquiry(&mut self, endpoints: &mut Endpoints, peer: Peer) {
        let transfers = self.peers.of(peer);
        transfers.neglect.told = Some(false);
        transfers.report_neglect(endpoints, peer);
    }

    pub(super) fn hear_neglect(&mut self, peer: Peer, neglect: Neglect) {
        self.peers.of(peer).neglect.heard = neglect.neglected != 0;
    }
}
