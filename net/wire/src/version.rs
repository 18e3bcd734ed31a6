//! Every network's address starts with the version of its protocol, which says how to read the rest.

use corewire_btl::{Result, error};

/// Refuses an `address` of another version of `protocol`. An empty one is left to the caller.
pub fn check_version(address: &[u8], protocol: &str, ours: u8) -> Result<()> {
    match address.first() {
        Some(&theirs) if theirs != ours => Err(error!(
            Address,
            "the peer has version {theirs} of the {protocol} protocol, and this is {ours}"
        )),
        _ => Ok(()),
    }
}
