//! The built-in network transports, and which of them a context opens.

use corewire_btl::{
    Btl, Error, Result, Setup, error,
    params::{Config, Param},
};
use corewire_wire::Sighting;

use crate::params;

/// The transport that always works. The others are opened beside it only where they should be faster.
const FALLBACK: &str = "tcp";

/// One kind of network transport.
pub struct Kind {
    pub name: &'static str,
    /// Whether the Cargo feature of that name is on.
    is_built: bool,
    params: &'static [Param],
    is_favoured: fn(&Config) -> bool,
    open: fn(&Setup<'_>) -> Result<Box<dyn Btl>>,
    survey: fn(&Config) -> Result<Vec<Sighting>>,
}

macro_rules! kinds {
    ($($name:literal: $library:ident::$transport:ident,)*) => {
        &[$(
            #[cfg(feature = $name)]
            Kind {
                name: $library::$transport::NAME,
                is_built: true,
                params: $library::PARAMS,
                is_favoured: $library::is_favoured,
                open: |setup| Ok(Box::new($library::$transport::open(setup)?)),
                survey: $library::survey,
            },
            #[cfg(not(feature = $name))]
            Kind {
                name: $name,
                is_built: false,
                params: &[],
                is_favoured: |_| false,
                open: |_| Err(not_built($name)),
                survey: |_| Err(not_built($name)),
            },
        )*]
    };
}

pub const KINDS: &[Kind] = kinds! {
    "tcp": corewire_tcp::Tcp,
    "ofi": corewire_ofi::Ofi,
    "datagram": corewire_datagram::Datagram,
    "verbs": corewire_verbs::Verbs,
};

fn not_built(name: &str) -> Error {
    error!(Unsupported, "this build leaves it out: turn on the Cargo feature `{name}`")
}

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
        let has_fallback = cfg!(feature = "tcp") && allows(FALLBACK);
        if !self.is_built {
            Err(not_built(self.name))
        } else if !allows(self.name) {
            Err(error!(Unsupported, "{list} leaves it out"))
        } else if self.name != FALLBACK && has_fallback && !(self.is_favoured)(config) {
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
