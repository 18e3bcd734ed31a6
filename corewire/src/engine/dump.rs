//! A picture of the engine for a person whose job misbehaves: what each peer is waiting for.

use corewire_btl::Peer;

use super::{Engine, peers::Health};

impl Engine {
    /// One paragraph for the context, and one for each peer.
    pub fn dump(&mut self) -> String {
        let routes = self.transports.routes().into_iter();
        let names: Vec<_> = routes.map(|route| self.transports.attributes(route).name).collect();
        let mut lines = vec![format!("context: transports {}", names.join(", "))];
        lines.extend(indented([
            self.halt.as_ref().map(|reason| format!("halted: {reason}")),
            self.job.dump(),
            self.gather.as_ref().map(super::Gather::dump),
            self.handlers.unclaimed.dump(),
            count(self.notices.count(), "callbacks are due"),
        ]));
        for peer in self.peers.numbers() {
            self.dump_peer(peer, &mut lines);
        }
        lines.join("\n") + "\n"
    }

    fn dump_peer(&mut self, peer: Peer, lines: &mut Vec<String>) {
        let path = self.describe(peer).unwrap_or_default();
        let state = &self.peers[peer];
        lines.push(match &state.health {
            Health::Open => format!("{peer}: open, on {path}"),
            Health::Failing(reason) | Health::Gone(reason) => format!("{peer}: failing, on {path}: {reason}"),
            Health::Failed(reason) => format!("{peer}: failed: {reason}"),
        });
        lines.extend(indented([
            state.backlog.dump(),
            state.credit.dump(),
            state.stalled.then(|| "its transport is full".to_owned()),
            count(state.departures.in_transit(), "messages need progress to arrive"),
            state.lanes.dump(),
            state.ledger.dump(),
            count(state.runway.flying(), "requests are with the network"),
        ]));
    }
}

fn count(count: usize, what: &str) -> Option<String> {
    (count > 0).then(|| format!("{count} {what}"))
}

fn indented(lines: impl IntoIterator<Item = Option<String>>) -> impl Iterator<Item = String> {
    lines.into_iter().flatten().map(|line| format!("  {line}"))
}
