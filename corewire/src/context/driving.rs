//! What [`aio`](crate::aio) needs beyond the public interface.

use corewire_btl::{Outgoing, Peer, Result};

use super::{Context, Shared};
use crate::{Tag, endpoint::Pushed};

impl Context<Shared> {
    /// Sends a small message if nothing stands in its way, and returns whether it has.
    pub(crate) fn send_at_once(&self, peer: Peer, tag: Tag, header: &[u8], payload: &[u8]) -> bool {
        let sent = self.core().with(|worker| {
            let pushed = worker.push::<true>(peer, Outgoing::new(tag.0, header, payload));
            if matches!(pushed, Pushed::Unheard) {
                worker.stack.endpoints.alert(peer);
            }
            self.core().expect_answer(worker);
            Ok(!matches!(pushed, Pushed::No))
        });
        sent.unwrap_or(false)
    }

    /// See [`Endpoints::withhold_credit`](crate::endpoint::Endpoints::withhold_credit).
    pub(crate) fn withhold_credit(&self, peer: Peer, is_withheld: bool) -> Result<()> {
        self.core().with(|worker| {
            worker.stack.endpoints.withhold_credit(peer, is_withheld);
            Ok(())
        })
    }

    /// For a task that makes this context's progress.
    #[cfg(feature = "tokio")]
    pub(crate) fn engine(&self) -> &crate::progress::Core {
        self.core()
    }
}
