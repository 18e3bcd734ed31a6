//! What a transport tells `corewire info` about the machine.

/// An interface, port or provider that a transport has found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    /// Its name.
    pub name: String,
    /// What it is.
    pub detail: String,
    /// Why it is not used, if it is not.
    pub unused: Option<String>,
}
