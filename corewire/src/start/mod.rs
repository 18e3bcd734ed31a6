//! How the ranks of a job learn each other's addresses, and whether any of them needs the network.
//!
//! A launcher's part is only an [`Exchange`]. The steps on top of it are the same for all.

pub mod directory;
mod pmix;

use std::{env, time::Duration};

use corewire_btl::{Error, Identity, Result, error, params::Config};
use corewire_shm::Shm;

use self::{directory::Directory, pmix::Pmix};
use crate::{address::Address, params};

/// In which launchers give the size of a job even where they offer no PMIx, and what to do about it: torchrun, which
/// may itself run under the others, Slurm's srun, and MPICH's mpiexec.
const FOREIGN_SIZES: [(&str, &str); 3] = [
    ("WORLD_SIZE", "under torchrun, pass RANK and WORLD_SIZE on:"),
    ("SLURM_STEP_NUM_TASKS", "use `srun --mpi=pmix`, or"),
    ("PMI_SIZE", "use `srun --mpi=pmix`, or"),
];

/// Stands in for an address that has not changed.
const UNCHANGED: &[u8] = b"=";
/// Stands in for an answer: this rank has just begun to listen in /dev/shm, so all must look again.
const AGAIN: &[u8] = b"?";

/// A way for ranks to talk before they are connected. Every rank makes the same calls.
trait Exchange {
    /// Fails if this rank's place is taken. `lives` says whether an address is surely a live context's.
    fn claim(&self, _lives: &dyn Fn(&[u8]) -> bool) -> Result<()> {
        Ok(())
    }

    /// Shows `own` to the others, and returns what each rank has shown in this call.
    fn gather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>>;
}

/// What start-up needs of the context that joins.
pub trait Newcomer {
    fn address(&self) -> Result<Vec<u8>>;
    fn reaches(&self, address: &[u8]) -> Result<()>;
    /// Does this side's part to reach `address` by shared memory after all. Returns whether it did anything.
    fn reach_for(&self, address: &[u8]) -> Result<bool>;
    /// Adds the network's parts to the address, unless it has them.
    fn open_network(&self) -> Result<()>;
}

/// This process's place in a job. It must be kept until every rank has all the addresses.
pub struct Launch {
    pub rank: u32,
    pub size: u32,
    pub timeout: Duration,
    exchange: Box<dyn Exchange>,
}

impl Launch {
    /// The job that `config` and the environment describe.
    pub fn find(config: &Config, identity: Identity) -> Result<Self> {
        let timeout = config.time(&params::JOIN_TIMEOUT);
        let has_directory = !config.text(&params::RENDEZVOUS).is_empty();
        if !has_directory && Pmix::is_offered() && !is_one_of_torchruns_workers() {
            let pmix = Pmix::connect(config)?;
            return Ok(Self { rank: pmix.rank(), size: pmix.size, timeout, exchange: Box::new(pmix) });
        }
        let (rank, size) = (config.number(&params::RANK) as u32, config.number(&params::SIZE) as u32);
        let exchange: Box<dyn Exchange> = if rank >= size {
            let (rank_name, size_name) = (params::RANK.name, params::SIZE.name);
            return Err(error!(Parameter, "{rank_name}={rank} is not below {size_name}={size}"));
        } else if !has_directory && let Some(error) = lack_of_exchange(size) {
            return Err(error);
        } else if size == 1 {
            Box::new(Alone)
        } else {
            Box::new(Directory::new(config, identity))
        };
        Ok(Self { rank, size, timeout, exchange })
    }

    /// Every rank's address. Either all ranks open their networks, or none does.
    pub fn addresses(&mut self, own: &impl Newcomer) -> Result<Vec<Vec<u8>>> {
        self.exchange.claim(&|address| is_live_on_this_host(own, address))?;
        let local = self.exchange.gather(&own.address()?)?;
        let mut has_reached = false;
        for address in &local {
            has_reached |= own.reach_for(address).unwrap_or_else(|error| {
                log::warn!("no shared memory with ranks in other network namespaces: {error}");
                false
            });
        }
        let mut answers = if has_reached { self.exchange.gather(AGAIN)? } else { self.answer(own, &local)? };
        if answers.iter().any(|answer| answer == AGAIN) {
            answers = self.answer(own, &local)?;
        }
        match answers.iter().filter(|answer| *answer == UNCHANGED).count() {
            0 => Ok(answers),
            unchanged if unchanged == answers.len() => Ok(local),
            _ => self.exchange.gather(&with_network(own)?),
        }
    }

    /// Shows the address with the network, unless this rank reaches all of the `local` ones without it.
    fn answer(&mut self, own: &impl Newcomer, local: &[Vec<u8>]) -> Result<Vec<Vec<u8>>> {
        let Some(distant) = local.iter().find(|address| own.reaches(address).is_err()) else {
            return self.exchange.gather(UNCHANGED);
        };
        // A rank that gives up here has most likely met the same obstacle, such as a network that does not open.
        self.exchange.gather(&with_network(own)?).map_err(|error| match own.reaches(distant) {
            Ok(()) => error,
            Err(obstacle) => Error::new(error.kind(), format_args!("{error}. So far, {obstacle}")),
        })
    }
}

fn with_network(own: &impl Newcomer) -> Result<Vec<u8>> {
    own.open_network().and_then(|()| own.address())
}

/// Only shared memory reaches an address by finding its owner. To a network, a dead context's looks as good.
fn is_live_on_this_host(own: &impl Newcomer, address: &[u8]) -> bool {
    Address::parse(address).is_ok_and(|mut address| {
        address.parts.retain(|&(name, _)| name == Shm::NAME.as_bytes());
        own.reaches(&address.encode()).is_ok()
    })
}

/// The error for a job that has several ranks, and no way for them to meet.
fn lack_of_exchange(size: u32) -> Option<Error> {
    let directory = params::RENDEZVOUS.name;
    if size > 1 {
        return Some(error!(Parameter, "a job of {size} ranks needs a directory in {directory}"));
    }
    FOREIGN_SIZES.into_iter().find_map(|(name, advice)| {
        let size = several(name)?;
        Some(error!(
            Parameter,
            "{name}={size}, but the launcher offers no PMIx: {advice} set {}, {} and {directory}",
            params::RANK.name,
            params::SIZE.name
        ))
    })
}

/// Those on one host all inherit the place that PMIx gave to torchrun itself.
fn is_one_of_torchruns_workers() -> bool {
    env::var_os("TORCHELASTIC_RUN_ID").is_some() && several("LOCAL_WORLD_SIZE").is_some()
}

/// The number in the variable `name`, if it is above 1.
fn several(name: &str) -> Option<u32> {
    env::var(name).ok()?.parse().ok().filter(|&count| count > 1)
}

struct Alone;

impl Exchange for Alone {
    fn gather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        Ok(vec![own.to_vec()])
    }
}

#[cfg(test)]
mod tests {
    use std::{
        cell::Cell,
        sync::{Arc, Barrier, Mutex},
        thread,
    };

    use super::*;

    /// An exchange between threads.
    struct Table(usize, Arc<(Barrier, Mutex<Vec<Vec<u8>>>)>);

    impl Exchange for Table {
        fn gather(&mut self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
            let (barrier, shown) = &*self.1;
            shown.lock().unwrap()[self.0] = own.to_vec();
            barrier.wait();
            let all = shown.lock().unwrap().clone();
            barrier.wait();
            Ok(all)
        }
    }

    /// Its address is its rank, and whether its network is open.
    struct Rank {
        rank: u8,
        reaches_all: Cell<bool>,
        has_remedy: bool,
        has_network: Cell<bool>,
    }

    impl Newcomer for Rank {
        fn address(&self) -> Result<Vec<u8>> {
            Ok(vec![self.rank, self.has_network.get().into()])
        }

        fn reaches(&self, _: &[u8]) -> Result<()> {
            if self.reaches_all.get() { Ok(()) } else { Err(error!(Unreachable, "it is elsewhere")) }
        }

        fn reach_for(&self, _: &[u8]) -> Result<bool> {
            Ok(self.has_remedy && !self.reaches_all.replace(true))
        }

        fn open_network(&self) -> Result<()> {
            self.has_network.set(true);
            Ok(())
        }
    }

    #[test]
    fn every_rank_opens_its_network_if_and_only_if_any_needs_to() {
        for (needy, remedied) in (0..64).map(|bits| (bits % 8, bits / 8)) {
            let table = Arc::new((Barrier::new(3), Mutex::new(vec![Vec::new(); 3])));
            let join = |rank: u8| {
                let exchange = Table(rank.into(), table.clone());
                thread::spawn(move || {
                    let (reaches_all, has_remedy) =
                        (Cell::new(needy >> rank & 1 == 0), remedied >> rank & 1 == 1);
                    let own = Rank { rank, reaches_all, has_remedy, has_network: false.into() };
                    let exchange = Box::new(exchange);
                    Launch { rank: rank.into(), size: 3, timeout: Duration::ZERO, exchange }.addresses(&own)
                })
            };
            let expected = [0, 1, 2].map(|rank| vec![rank, u8::from(needy & !remedied != 0)]);
            for thread in [0, 1, 2].map(join) {
                assert_eq!(
                    thread.join().unwrap().unwrap(),
                    expected,
                    "needy {needy:03b}, remedied {remedied:03b}"
                );
            }
        }
    }
}
