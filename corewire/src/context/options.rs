//! [`Options`]: the parameters and transports that a context opens with.

use std::{env, fmt, sync::Once};

use corewire_btl::{
    Btl, Result, Setup,
    params::{Config, Param},
};

use super::{Context, Mode};
use crate::{
    endpoint::{network, transports::Opener},
    logging, params,
};

/// What a context opens with: each parameter's default, then its `COREWIRE_*` variable, then [`set`](Self::set).
pub struct Options {
    pub(crate) config: Config,
    pub(crate) openers: Vec<Opener>,
}

// One thread may prepare the options that another opens with.
const _: fn(Options) -> Box<dyn Send> = |options| Box::new(options);

impl Options {
    /// Reads the environment. A bad value is an error. An unknown name gets a warning on standard error,
    /// once in a process.
    pub fn new() -> Result<Self> {
        Self::with_params(&[])
    }

    /// As [`new`](Self::new), with the parameters of a transport that you will [add](Self::transport).
    pub fn with_params(extra: &[Param]) -> Result<Self> {
        static WARN: Once = Once::new();
        let mut config = Config::new(
            [params::ALL, corewire_shm::PARAMS]
                .concat()
                .into_iter()
                .chain(network::all_params())
                .chain(extra.iter().copied()),
        )?;
        let warnings = config.load(env::vars_os())?;
        if !warnings.is_empty() {
            WARN.call_once(|| {
                warnings.iter().for_each(|text| logging::print_line(format_args!("corewire: {text}")));
            });
        }
        Ok(Self { config, openers: Vec::new() })
    }

    /// Sets a parameter, as a person would type it: `("shm_ring_size", "128 KiB")`. Its name may be in
    /// either case, with or without `COREWIRE_`.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        self.config.set(name, value).map(|()| self)
    }

    /// Adds a transport of your own. It is used for the peers that no transport of higher priority connects to.
    #[must_use]
    pub fn transport<T: Btl + 'static>(
        mut self,
        open: impl FnOnce(&Setup<'_>) -> Result<T> + Send + 'static,
    ) -> Self {
        self.openers.push(Box::new(|setup| Ok(Box::new(open(setup)?))));
        self
    }

    /// Lets other hosts reach the context by its [`ShortAddress`](crate::ShortAddress). If `COREWIRE_TRANSPORTS` has
    /// networks but not `tcp`, that is opened all the same, for peers to meet on. It carries their messages only if no
    /// other network connects. Call this after any [`set`](Self::set).
    #[must_use]
    pub fn for_short_address(self) -> Self {
        #[cfg(feature = "tcp")]
        {
            use corewire_tcp::Tcp;
            let allows = |name| self.config.has(&params::TRANSPORTS, name);
            if !allows(Tcp::NAME) && network::KINDS.iter().any(|kind| allows(kind.name)) {
                return self.transport(|setup| Tcp::open(setup).map(Tcp::last_resort));
            }
        }
        self
    }

    /// Every parameter, with its value: without quotes, and a list as it was parsed.
    pub fn params(&self) -> impl Iterator<Item = (&Param, &str)> {
        self.config.iter()
    }

    /// Opens a context whose only peer is itself. The caller exchanges [addresses](Context::address).
    pub fn open<M: Mode>(self) -> Result<Context<M>> {
        Context::start(self, M::SHARED, false, false)
    }

    /// Opens a context as one rank of the job that `COREWIRE_RANK`, `COREWIRE_SIZE` and
    /// `COREWIRE_RENDEZVOUS` describe, or else of the one that mpirun or srun has started, and waits until every
    /// rank has joined. Under such a launcher PMIx runs a thread from then on. With neither,
    /// the job has one rank.
    pub fn join<M: Mode>(self) -> Result<Context<M>> {
        Context::start(self, M::SHARED, false, true)
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.params().map(|(param, value)| (param.name, value))).finish()
    }
}
