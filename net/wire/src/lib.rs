//! What the network transports share: how messages are [packed](record), how a connection proves its
//! [`Secret`], the choice of [interfaces], and their common [parameters](params).

pub mod interfaces;
pub mod params;
pub mod record;
mod secret;
mod survey;
mod version;
mod vigil;

pub use secret::{Proof, Secret, random};
pub use survey::Sighting;
pub use version::check_version;
pub use vigil::{Reading, Vigil};
