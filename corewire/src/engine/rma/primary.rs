//! Which transport could run the atomics of a region, or of a whole window.

use corewire_btl::{Peer, Registration, Result};

use crate::{
    Key,
    engine::{Engine, transports::Route},
};

impl Engine {
    pub(super) fn runs_atomics(&mut self, registration: Option<(Route, Registration)>) -> bool {
        !self.rma.emulate
            && registration
                .is_some_and(|(route, registration)| self.transports.get(route).offers_atomics(&registration))
    }

    /// The mark and the name of the transport that would be the primary of a window over `group`, as far as this
    /// member can tell: one that runs atomics on its region, and reaches every member. A NIC is not proposed for
    /// members that all have another route.
    pub fn primary_for(
        &mut self,
        group: &[Peer],
        own: Peer,
        key: &Key,
    ) -> Result<(u64, &'static str), String> {
        let mut why = "no transport runs atomics on its memory".to_owned();
        for registration in [key.shm_registration().map(|native| (Route::SHM, native)), self.registrar(key)] {
            let Some((route, _)) = registration.filter(|_| self.runs_atomics(registration)) else { continue };
            let name = self.transports.attributes(route).name;
            let is_routed =
                |engine: &Self, peer| engine.peers.find(peer).is_some_and(|state| state.route == route);
            let aside = route != Route::SHM && group.iter().any(|&peer| is_routed(self, peer));
            let stray = group.iter().position(|&peer| {
                let reached = is_routed(self, peer)
                    || (route == Route::SHM && peer == own)
                    || (aside && self.reach_aside(peer, route).is_ok());
                !reached
            });
            match stray {
                Some(member) => why = format!("{name} does not reach member {member} from it"),
                None => return Ok((self.transports.mark(route), name)),
            }
        }
        Err(why)
    }
}
