//! The built-in network transports, and which of them a context opens.

use corewire_btl::{
    Btl, Result, Setup, error,
    params::{Config, Param},
};
use corewire_wire::Sighting;

use crate::params;

/// The transport that always works. The others are opened beside it only where they should be faster.
const FALLBACK: &str = "tcp";

/// One kind of network transport.
pub struct Kind {
    pub name: &'static str,
    params: &'static [Param],
    is_favoured: fn(&Config) -> bool,
    open: fn(&Setup<'_>) -> Result<Box<dyn Btl>>,
    survey: fn(&Config) -> Result<Vec<Sighting>>,
}

macro_rules! kinds {
    ($($library:ident::$transport:ident,)*) => {
        &[$(Kind {
            name: $library::$transport::NAME,
            params: $library::PARAMS,
            is_favoured: $library::is_favoured,
            open: |setup| Ok(Box::new($library::$transport::open(setup)?)),
            survey: $library::survey,
        }),*]
    };
}

pub const KINDS: &[Kind] = kinds! {
    corewire_tcp::Tcp,
    corewire_ofi::Ofi,
    corewire_datagram::Datagram,
    corewire_verbs::Verbs,
};

/// What this machine has for one network transport.
#[derive(Debug)]
pub struct Survey {
    /// The transport.
    pub name: &'static str,
    /// Its interfaces, ports or providers, or why it cannot look for them.
    pub sightings: Result<Vec<Sighting>>,
    /// Why a context would not try to open it.
    pub wanted: Result<()>,
}

impl Kind {
    pub fn open(&self, setup: &Setup<'_>) -> Result<Box<dyn Btl>> {
        self.check_wanted(setup.config).and_then(|()| (self.open)(setup))
    }

    pub fn survey(&self, config: &Config) -> Survey {
        Survey { name: self.name, sightings: (self.survey)(config), wanted: self.check_wanted(config) }
    }

    /// It loads no library, since that can take longer than a short job.
    fn check_wanted(&self, config: &Config) -> Result<()> {
        let (list, allows) = (params::TRANSPORTS.name, |name| config.has(&params::TRANSPORTS, name));
        if !allows(self.name) {
            Err(error!(Unsupported, "{list} leaves it out"))
        } else if self.name != FALLBACK && allows(FALLBACK) && !(self.is_favoured)(config) {
            Err(error!(Unsupported, "this host has no hardware for it, and {list} allows {FALLBACK}"))
        } else {
            Ok(())
        }
    }
}

/// The parameters of them all.
pub fn all_params() -> impl Iterator<Item = Param> {
    let shared = [corewire_wire::params::ALL, corewire_rcache::PARAMS];
    shared.into_iter().chain(KINDS.iter().map(|kind| kind.params)).flatten().copied()
}
