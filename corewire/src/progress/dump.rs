//! Pictures of a context for people: what each peer is waiting for, and the counters.

use corewire_btl::Peer;

use super::Worker;

impl Worker {
    /// One paragraph for the context, and one for each peer.
    pub fn dump(&mut self) -> String {
        let endpoints = &self.stack.endpoints;
        let names = endpoints
            .transports
            .routes()
            .into_iter()
            .map(|route| endpoints.transports.attributes(route).name);
        let mut lines = vec![format!("context: transports {}", Vec::from_iter(names).join(", "))];
        let halt = endpoints.check_running().err().map(|reason| format!("halted: {reason}"));
        let due = Some(endpoints.completions.notices.len()).filter(|&count| count > 0);
        self.dump_waits(None, [halt, due.map(|count| format!("{count} callbacks are due"))], &mut lines);
        for peer in self.stack.endpoints.numbers() {
            let path = self.stack.endpoints.describe(peer).unwrap_or_default();
            let (health, waits) = self.stack.endpoints[peer].dump(&path);
            lines.push(format!("{peer}: {health}"));
            self.dump_waits(
                Some(peer),
                waits.into_iter().chain([self.stack.rendezvous.dump(peer)]),
                &mut lines,
            );
        }
        lines.join("\n") + "\n"
    }

    /// Adds the `waits` of the lower layers, and then the protocols'.
    fn dump_waits(
        &mut self,
        peer: Option<Peer>,
        waits: impl IntoIterator<Item = Option<String>>,
        lines: &mut Vec<String>,
    ) {
        let protocols = self.protocols().1.map(|protocol| protocol.dump(peer));
        lines.extend(waits.into_iter().chain(protocols).flatten().map(|line| format!("  {line}")));
    }

    /// Each transport's name and counters, and then the context's own.
    pub fn counters(&mut self) -> Vec<(&'static str, Vec<(&'static str, u64)>)> {
        let backlog = self.stack.endpoints.all().map(|(_, endpoint)| endpoint.backlog_bytes() as u64).sum();
        let own = [
            ("backlog", vec![("bytes", backlog)]),
            ("collective", self.coll.counters()),
            ("large", self.stack.rendezvous.counters()),
            ("unclaimed", self.am.counters()),
            ("matching", self.matching.counters()),
        ];
        let transports = &mut self.stack.endpoints.transports;
        transports
            .routes()
            .into_iter()
            .map(|route| (transports.attributes(route).name, transports.counters(route)))
            .chain(own)
            .chain(self.manager.as_ref().map(|manager| ("listen", manager.counters())))
            .collect()
    }
}
