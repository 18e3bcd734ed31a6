//! Offers that their sender may take back, with no help from the receiver.
//!
//! Such an offer says nothing of where its data is. A receiver that accepts it sends a [`Claim`], and goes on as with any
//! other once the sender has answered with a [`Release`]. So the sender alone decides which has come first, the claim or
//! the [`Revoke`].

use corewire_btl::{Error, Peer, Result, error};

use super::{
    InboundKey, OutboundKey, Owner, Rendezvous,
    receiver::{Inbound, Sink},
    sender::{Outbound, expose},
    wire::{Claim, DECLINED, LENT, Offer, Release, Revoke},
};
use crate::{
    endpoint::{Endpoints, wire::Record},
    table::{id_of, key_of},
};

/// Whether an offer may yet be taken back, as far as its receiver knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Firm,
    Revocable,
    Revoked,
}

impl Rendezvous {
    /// The id of the revocable offer that has just been made, if one has.
    pub fn take_last_revocable(&mut self) -> Option<u64> {
        self.last_revocable.take().map(id_of)
    }

    /// Ends the offer with this `id` for `reason`, unless it has been claimed. Returns whether it has.
    pub fn revoke(&mut self, endpoints: &mut Endpoints, id: u64, reason: Error) -> bool {
        let outbound = self.outbound.get(key_of(id)).filter(|outbound| outbound.source.is_revocable);
        let Some(&Outbound { peer, is_for_library, .. }) = outbound else { return false };
        self.end_outbound(endpoints, key_of(id), Err(reason.clone()));
        // A handler sees every offer, and credit bounds those. Nothing bounds the others but that they can be withdrawn.
        if !(is_for_library && endpoints.withdraw_record(peer, (Offer::TAG, &id.to_ne_bytes()), reason)) {
            endpoints.send_record(peer, &Revoke { outbound: id });
        }
        true
    }

    /// Ends the user's accept of the offer with this `id` for `reason`, unless data has been asked for. Returns whether it has.
    pub fn cancel_accept(&mut self, endpoints: &mut Endpoints, id: u64, reason: Error) -> bool {
        let key = key_of(id);
        let Some(&Inbound { peer, standing, is_users: true, sink: Some(_), .. }) = self.inbound.get(key)
        else {
            return false;
        };
        let transfers = self.peers.of(peer);
        match transfers.waiting.iter().position(|&other| other == key) {
            Some(place) => _ = transfers.waiting.remove(place),
            None if standing == Standing::Revocable => transfers.untimed -= 1,
            None => return false,
        }
        self.fail_accepted(endpoints, key, reason);
        true
    }

    /// Asks for an offer that has just been accepted, and is not firm.
    #[cold]
    pub(super) fn claim(&mut self, endpoints: &mut Endpoints, key: InboundKey) {
        let Inbound { peer, outbound, standing, .. } = self.inbound[key];
        if standing == Standing::Revoked {
            return self.fail_accepted(endpoints, key, revoked(peer));
        }
        self.peers.of(peer).untimed += 1;
        endpoints.send_control(peer, Claim { outbound, inbound: id_of(key) }.with(&[]).urgent(true), None);
    }

    pub(super) fn hear_claim(&mut self, endpoints: &mut Endpoints, peer: Peer, claim: Claim) {
        let outbound = self.outbound.get_mut(key_of::<OutboundKey>(claim.outbound));
        // Otherwise it has crossed the revocation.
        let Some(outbound) =
            outbound.filter(|outbound| outbound.peer == peer && outbound.source.is_revocable)
        else {
            return;
        };
        self.peers.of(peer).awaiting_library += usize::from(!outbound.awaits_library());
        (outbound.source.is_revocable, outbound.is_for_library) = (false, true);
        let (source, loan) = expose(endpoints, peer, &outbound.source);
        outbound.loan = loan;
        let (flags, loan) = (loan.map_or(0, |_| LENT.into()), loan.unwrap_or_default());
        endpoints.send_control(
            peer,
            Release { inbound: claim.inbound, source, flags, loan }.with(&[]).urgent(true),
            None,
        );
    }

    pub(super) fn hear_release(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        release: Release,
    ) -> Result<()> {
        let key = key_of(release.inbound);
        // The accept may have been cancelled meanwhile.
        let Some(inbound) = self.inbound.get_mut(key) else { return Ok(()) };
        if inbound.peer != peer || inbound.standing != Standing::Revocable || inbound.sink.is_none() {
            return Err(error!(Protocol, "it releases an offer that was not claimed"));
        }
        (inbound.standing, inbound.source) = (Standing::Firm, release.source);
        inbound.loan = (release.flags == u64::from(LENT)).then_some(release.loan);
        let transfers = self.peers.of(peer);
        transfers.revocable.remove(&inbound.outbound);
        transfers.untimed -= 1;
        self.begin(endpoints, key);
        Ok(())
    }

    /// Returns the offer, if it is still unanswered and is no handler's.
    pub fn hear_revoke(
        &mut self,
        endpoints: &mut Endpoints,
        peer: Peer,
        revoke: Revoke,
    ) -> Option<InboundKey> {
        let transfers = self.peers.get_mut(peer)?;
        let key = transfers.revocable.remove(&revoke.outbound)?;
        let inbound = self.inbound.get_mut(key)?;
        inbound.standing = Standing::Revoked;
        if inbound.sink.is_none() {
            return (!inbound.is_users).then_some(key);
        }
        transfers.untimed -= 1;
        self.fail_accepted(endpoints, key, revoked(peer));
        None
    }

    /// Fails an accept whose memory nothing else holds, and declines its offer.
    fn fail_accepted(&mut self, endpoints: &mut Endpoints, key: InboundKey, reason: Error) {
        let (peer, sink) = (self.inbound[key].peer, self.inbound[key].sink.take());
        let Some(Sink { owner, .. }) = sink else { return };
        let is_users = !matches!(owner, Owner::Protocol(_));
        owner.report(endpoints, peer, Err(reason));
        self.refuse(endpoints, key, DECLINED);
        let transfers = self.peers.of(peer);
        transfers.neglect.accepted -= usize::from(is_users);
        transfers.report_neglect(endpoints, peer);
    }
}

fn revoked(peer: Peer) -> Error {
    error!(Cancelled, "{peer} has cancelled the send")
}
