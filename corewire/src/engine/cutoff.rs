//! Ending a connection from this side, and telling the peer why.

use corewire_btl::{Attributes, Error, ErrorKind, Outgoing, Peer, error};
use zerocopy::IntoBytes;

use super::{
    Engine,
    wire::{Control, Cutoff},
};

/// The sender is closing, has sent all that it had, and serves nothing more.
const CLOSED: u64 = 0;
/// The sender's close has run out of time.
const LOST: u64 = 1;
/// The receiver has broken the protocol. The payload says how.
const BREACH: u64 = 2;
/// The sender has a fault of its own. The payload says which.
const FAULT: u64 = 3;

impl Engine {
    /// Gives up on a peer. Its operations fail once its transport has let go of their memory.
    #[cold]
    pub(super) fn give_up_on(&mut self, peer: Peer, reason: Error) {
        match reason.kind() {
            ErrorKind::Aborted(_) => self.job.is_aborted = true,
            ErrorKind::Protocol => self.send_last_word(peer, BREACH, &reason.to_string()),
            _ => self.send_last_word(peer, FAULT, &reason.to_string()),
        }
        self.disconnect(peer, &reason, reason.clone());
    }

    /// Gives up on a peer that a close can wait for no longer.
    pub(super) fn abandon(&mut self, peer: Peer, loss: Error) {
        self.send_last_word(peer, LOST, "");
        self.disconnect(peer, &error!(Cancelled, "the context was closed before the operation ended"), loss);
    }

    /// Has a peer take this context for closed, once it has read all that came before.
    pub(super) fn dismiss(&mut self, peer: Peer) {
        self.send_control(peer, &Cutoff { cause: CLOSED });
    }

    pub(super) fn hear_cutoff(&mut self, peer: Peer, cutoff: Cutoff, text: &[u8]) {
        let text = String::from_utf8_lossy(text).replace(char::is_control, " ");
        let reason = match cutoff.cause {
            CLOSED => error!(PeerClosed, "{peer} has closed its context"),
            LOST => error!(
                PeerDied,
                "{peer} has closed before this context took all that it sent: messages were lost"
            ),
            BREACH => error!(Protocol, "{peer} has broken off the connection, and says: {text}"),
            _ => error!(PeerDied, "{peer} has given up on this context, and says: {text}"),
        };
        self.disconnect(peer, &reason, error!(PeerClosed, "{peer} has ended the connection"));
    }

    /// It passes the backlog. If the transport has no room, the peer has only the transport's own account.
    fn send_last_word(&mut self, peer: Peer, cause: u64, text: &str) {
        if self.peers[peer].check().is_ok() {
            let text = &text[..text.floor_char_boundary(Attributes::MIN_MESSAGE - size_of::<Cutoff>())];
            let _ =
                self.transmit(peer, Outgoing::new(Cutoff::TAG, Cutoff { cause }.as_bytes(), text.as_bytes()));
        }
    }

    /// The peer's operations fail with `reason`, and its transport is given `cause`.
    fn disconnect(&mut self, peer: Peer, reason: &Error, cause: Error) {
        let state = &mut self.peers[peer];
        if state.doom(reason) {
            self.transports.get(state.route).disconnect(peer, cause);
            self.peers.review(peer);
            self.end_network_rest();
        }
    }
}
