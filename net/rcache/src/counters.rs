//! What a cache has done.

/// The statistics of one [`Cache`](crate::Cache).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// How often memory was pinned.
    pub registrations: u64,
    /// How many leases needed no pinning.
    pub hits: u64,
    /// How many idle registrations were dropped for a limit or a shortage.
    pub evictions: u64,
    /// How many registrations were given up because their memory had changed, or might have.
    pub invalidations: u64,
    /// How many registrations could have been kept, if anything would have told of their memory's end.
    pub uncached: u64,
    /// How many registrations exist now.
    pub entries: u64,
    /// The sum of their lengths.
    pub bytes: u64,
}

impl Counters {
    /// In the form of [`Btl::counters`](corewire_btl::Btl::counters).
    pub fn named(&self) -> [(&'static str, u64); 7] {
        [
            ("registrations", self.registrations),
            ("cache_hits", self.hits),
            ("cache_evictions", self.evictions),
            ("cache_invalidations", self.invalidations),
            ("uncached", self.uncached),
            ("cache_entries", self.entries),
            ("cache_bytes", self.bytes),
        ]
    }
}
