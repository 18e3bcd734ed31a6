//! The counts of puts and gets: the engine's own, and those of the puts that a transport has landed by itself.

use corewire_btl::{Result, error};

use super::RegionKey;
use crate::{
    Counts, RegionFlags,
    engine::{Engine, notices::Notices},
};

impl Engine {
    /// The counts of one region, or of all that there have ever been.
    pub fn counts(&mut self, id: Option<u64>) -> Result<Counts> {
        let (counts, landed) = match id {
            None => {
                let routes = self.transports.routes().into_iter();
                (self.rma.total, routes.map(|route| self.transports.get(route).landed(None)).sum::<u64>())
            }
            Some(id) => {
                let region = &self.rma.regions[self.own_region(id)?];
                if !region.flags.contains(RegionFlags::COUNTED) {
                    return Err(error!(
                        Invalid,
                        "the region keeps no counts: it was not made with the counted flag"
                    ));
                }
                let registrations = region.registrations.iter().flatten();
                (
                    region.counts,
                    registrations
                        .map(|(route, native)| self.transports.get(*route).landed(Some(native)))
                        .sum(),
                )
            }
        };
        Ok(Counts { received: counts.received + landed, ..counts })
    }

    /// Adds one to the count that `which` picks, if the region keeps counts.
    #[inline]
    pub(super) fn count(&mut self, key: RegionKey, which: fn(&mut Counts) -> &mut u64) {
        let region = &mut self.rma.regions[key];
        if region.flags.contains(RegionFlags::COUNTED) {
            *which(&mut region.counts) += 1;
            *which(&mut self.rma.total) += 1;
        }
    }

    /// Whether another thread may be asleep on this context, waiting for the region's counts.
    #[inline]
    pub(super) fn may_be_awaited(&self, key: RegionKey) -> bool {
        matches!(self.notices, Notices::Shared { .. })
            && self.rma.regions[key].flags.contains(RegionFlags::COUNTED)
    }
}
