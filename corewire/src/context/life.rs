//! Opening and joining.

use std::{marker::PhantomData, sync::Mutex};

use corewire_btl::{Identity, Peer, Result, error};

use super::{Context, Mode, Single, State, close};
use crate::{
    Options, logging, params,
    progress::{Core, Worker, helper::HelperThread},
    start::{Launch, Newcomer},
};

impl Context<Single> {
    /// [`Options::open`], for one thread and with the environment's parameters.
    pub fn open() -> Result<Self> {
        Options::new()?.open()
    }

    /// [`Options::join`], for one thread and with the environment's parameters.
    pub fn join() -> Result<Self> {
        Options::new()?.join()
    }
}

impl<M: Mode> Context<M> {
    pub(crate) fn start(
        Options { config, openers }: Options,
        shared: bool,
        is_race_free: bool,
        join: bool,
    ) -> Result<Self> {
        let identity = Identity(corewire_wire::random()?);
        let launch = join.then(|| Launch::find(&config, identity)).transpose()?;
        let stats_rank = launch.as_ref().map_or(config.number(&params::RANK), |job| job.rank as usize);
        logging::start(&config);
        let worker = Worker::open(identity, &config, openers, is_race_free)?;
        let dropped_offers = worker.stack.rendezvous.dropped.clone();
        let core = Core::new(worker, shared, config.time(&params::SPIN))?;
        // Only a join learns who its peers are before it gives its address out for good.
        if !join || config.has(&params::NETWORK, "on") {
            core.open_network()?;
        }
        let state = Box::new(State {
            address: core.address()?,
            core,
            dropped_offers,
            rank: Peer(launch.as_ref().map_or(0, |job| job.rank)),
            size: launch.as_ref().map_or(1, |job| job.size),
            patience: close::NO_PATIENCE,
            stats: config.is_on(&params::STATS).then_some(stats_rank),
            closed: false.into(),
            threads: Mutex::default(),
        });
        let mut context = Self { state: Box::leak(state).into(), mode: PhantomData };
        context.state.expose_provenance();
        context.enter_census();
        let formed = match launch {
            Some(job) => context.meet(job).map_err(|error| error.within("cannot join the job")),
            None => context.core().with(|worker| {
                worker.stack.endpoints.form_job(0, std::slice::from_ref(&context.state().address))
            }),
        };
        // The user has sent nothing, so the close has no loss to add to this error.
        formed.inspect_err(|_| _ = context.shut_down())?;
        context.state_mut().patience = close::patience(&config);
        if config.is_on(&params::HELPER_THREAD) {
            // SAFETY: the state does not move, and a close stops the thread.
            context.threads().0 = unsafe { HelperThread::start(context.core()) };
        }
        Ok(context)
    }

    /// For a context that has no thread.
    pub(super) fn state_mut(&mut self) -> &mut State {
        // SAFETY: the context owns it, and nothing else is using it.
        unsafe { self.state.as_mut() }
    }

    /// Makes every rank a peer, and waits until they have all done so: only then do they all have its address.
    fn meet(&mut self, mut job: Launch) -> Result<()> {
        let addresses = job.addresses(self.core())?;
        self.state_mut().address = addresses[job.rank as usize].clone();
        self.core().with(|worker| {
            let endpoints = &mut worker.stack.endpoints;
            endpoints.form_job(job.rank, &addresses).map(|()| worker.job.begin_join(endpoints))
        })?;
        let awaited = |worker: &mut Worker| worker.job.advance_join(&mut worker.stack.endpoints);
        self.wait_for_peers(Some(job.timeout), awaited)?.map_or(Ok(()), |Peer(rank)| {
            Err(error!(
                TimedOut,
                "rank {rank} did not connect within {:?} ({})",
                job.timeout,
                params::JOIN_TIMEOUT.name
            ))
        })
    }
}

impl Newcomer for Core {
    fn address(&self) -> Result<Vec<u8>> {
        self.with(|worker| Ok(worker.stack.endpoints.address()))
    }

    fn reaches(&self, address: &[u8]) -> Result<()> {
        self.with(|worker| worker.stack.endpoints.reaches(address))
    }

    fn reach_for(&self, address: &[u8]) -> Result<bool> {
        self.with(|worker| worker.stack.endpoints.reach_for(address))
    }

    fn open_network(&self) -> Result<()> {
        self.with(|worker| worker.stack.endpoints.open_network())
    }
}
