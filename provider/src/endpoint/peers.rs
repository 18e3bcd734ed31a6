//! From an `fi_addr_t` to a peer of the context, and back.

use std::{
    cell::{Cell, OnceCell, RefCell},
    sync::Arc,
};

use corewire::{ErrorKind, Peer};
use corewire_libfabric_sys::*;

use super::{Endpoint, report::Operation, wire::Word};
use crate::{
    av::Av,
    errno::{Errno, Result, explain},
};

#[derive(Default)]
pub struct Peers {
    av: OnceCell<Arc<Av>>,
    /// The vector's count of removals when `known` was last emptied.
    removals: Cell<u64>,
    /// By address. It is empty until the endpoint is enabled.
    known: RefCell<Vec<Option<Peer>>>,
    has_explained: Cell<bool>,
}

impl Peers {
    pub fn bind(&self, av: Arc<Av>) -> Result<()> {
        self.av.set(av).or(Err(Errno::INVALID))
    }

    pub fn is_bound(&self) -> bool {
        self.av.get().is_some()
    }

    /// The fast path, for an address that has been used before.
    #[inline(always)]
    pub fn known(&self, address: fi_addr_t) -> Option<Peer> {
        let is_current = self.av.get()?.removals() == self.removals.get();
        (*self.known.borrow().get(address as usize)?).filter(|_| is_current)
    }
}

impl Endpoint {
    /// Has `start` begin an `operation` with the peer at `address`. A peer that cannot be reached fails the operation,
    /// and not the call.
    #[inline(always)]
    pub(super) fn with_peer(
        &self,
        address: fi_addr_t,
        operation: Operation,
        start: impl FnOnce(Peer) -> Result<()>,
    ) -> Result<()> {
        match self.peers.known(address) {
            Some(peer) => Some(peer),
            None => self.connect(address, operation)?,
        }
        .map_or(Ok(()), start)
    }

    /// The same for a receive, which may be for any peer.
    #[inline(always)]
    pub(super) fn with_source(
        &self,
        address: fi_addr_t,
        operation: Operation,
        start: impl FnOnce(Option<Peer>) -> Result<()>,
    ) -> Result<()> {
        let source = if address == FI_ADDR_UNSPEC || self.caps & FI_DIRECTED_RECV == 0 {
            Errno::BAD_STATE.unless(self.is_enabled.get())?;
            None
        } else if let Some(peer) = self.peers.known(address) {
            Some(peer)
        } else {
            let Some(peer) = self.connect(address, operation)? else { return Ok(()) };
            // A network connects at the first send, and only then would learn of the peer's death.
            self.probe(peer, Word::EMPTY);
            Some(peer)
        };
        start(source)
    }

    /// The address of the `source` of a completion, or `FI_ADDR_NOTAVAIL`.
    pub fn address_of(&self, source: Option<Peer>) -> fi_addr_t {
        let mark = source.and_then(|peer| self.context.mark(peer).ok());
        self.peers.av.get().zip(mark).map_or(FI_ADDR_UNSPEC, |(av, mark)| av.find(mark))
    }

    /// `None` means that the `operation` has been failed.
    #[cold]
    fn connect(&self, address: fi_addr_t, operation: Operation) -> Result<Option<Peer>> {
        let av = self.peers.av.get().filter(|_| self.is_enabled.get()).ok_or(Errno::BAD_STATE)?;
        let (removals, name) = (av.removals(), av.name(address)?.expand());
        let peer = match self.context.connect(&name) {
            Ok(peer) => peer,
            // A peer that has ended may have left messages.
            Err(_) if let Ok(Some(peer)) = self.context.find(&name) => peer,
            Err(error) => {
                if error.kind() == ErrorKind::Unreachable && !self.peers.has_explained.replace(true) {
                    explain(format_args!(
                        "address {address}: {error}. Under `corewire exec`, a job on one host opens a network only with COREWIRE_NETWORK=on"
                    ));
                }
                self.fail(operation, error.into());
                return Ok(None);
            }
        };
        let mut known = self.peers.known.borrow_mut();
        if self.peers.removals.replace(removals) != removals {
            known.clear();
        }
        let len = known.len().max(address as usize + 1);
        known.resize(len, None);
        known[address as usize] = Some(peer);
        Ok(Some(peer))
    }
}
