//! [`Events`]: a record of what a context has said about its peers.

use std::{cell::RefCell, rc::Rc};

use corewire::{Context, ErrorKind, Peer, PeerEvent, Result};

use crate::letters::persist;

/// The [`PeerEvent`]s that a context has reported.
#[derive(Debug)]
pub struct Events(Rc<RefCell<Vec<(Peer, PeerEvent)>>>);

impl Events {
    /// Becomes the context's listener.
    pub fn listen(context: &Context) -> Result<Self> {
        let events = Self(Rc::default());
        let record = events.0.clone();
        context.on_peer(move |_, peer, event| record.borrow_mut().push((peer, event))).map(|()| events)
    }

    /// The peers that have connected, in order.
    pub fn connected(&self) -> Vec<Peer> {
        self.select(|peer, event| matches!(event, PeerEvent::Connected).then_some(peer))
    }

    /// How often `peer` has been said to have room.
    pub fn rooms(&self, peer: Peer) -> usize {
        self.select(|other, event| (other == peer && matches!(event, PeerEvent::Room)).then_some(())).len()
    }

    /// The peers that have failed, in order, and how.
    pub fn failures(&self) -> Vec<(Peer, ErrorKind)> {
        self.select(|peer, event| match event {
            PeerEvent::Failed(error) => Some((peer, error.kind())),
            _ => None,
        })
    }

    /// Makes progress until `peer` fails, and says how.
    pub fn await_failure(&self, context: &Context, peer: Peer) -> Result<ErrorKind> {
        persist(context, || {
            Ok(self.failures().iter().find(|(other, _)| *other == peer).map(|&(_, kind)| kind))
        })
    }

    fn select<T>(&self, pick: impl Fn(Peer, &PeerEvent) -> Option<T>) -> Vec<T> {
        self.0.borrow().iter().filter_map(|(peer, event)| pick(*peer, event)).collect()
    }
}
