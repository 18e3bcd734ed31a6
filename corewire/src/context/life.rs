//! Opening, joining and closing.

use std::{
    fmt::Write as _,
    marker::PhantomData,
    sync::atomic::Ordering::Relaxed,
    thread,
    time::{Duration, Instant},
};

use corewire_btl::{Identity, Peer, Result, error};

use super::{Context, Mode, Single};
use crate::{
    Options,
    cell::Core,
    engine::Engine,
    logging, params,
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
    pub(crate) fn start(Options { config, openers }: Options, shared: bool, join: bool) -> Result<Self> {
        let identity = Identity(corewire_wire::random()?);
        let launch = join.then(|| Launch::find(&config, identity)).transpose()?;
        let stats_rank = launch.as_ref().map_or(config.number(&params::RANK), |job| job.rank as usize);
        let core = Core::new(shared, config.time(&params::SPIN), |notices| {
            Engine::open(identity, &config, openers, notices)
        })?;
        // Only a join learns who its peers are before it gives its address out for good.
        if !join || config.has(&params::NETWORK, "on") {
            core.open_network()?;
        }
        let mut context = Self {
            address: core.address()?,
            core,
            rank: Peer(launch.as_ref().map_or(0, |job| job.rank)),
            size: launch.as_ref().map_or(1, |job| job.size),
            close_timeout: Duration::ZERO,
            stats: config.is_on(&params::STATS).then_some(stats_rank),
            closed: false.into(),
            mode: PhantomData,
        };
        match launch {
            Some(job) => context.meet(job).map_err(|error| error.within("cannot join the job"))?,
            None => context.core.with(|engine| engine.form_job(0, std::slice::from_ref(&context.address)))?,
        }
        context.close_timeout = config.time(&params::CLOSE_TIMEOUT);
        Ok(context)
    }

    /// Connects to every rank, and waits until they have all done so: only then do they all have its address.
    fn meet(&mut self, mut job: Launch) -> Result<()> {
        let addresses = job.addresses(&self.core)?;
        self.address = addresses[job.rank as usize].clone();
        self.core.with(|engine| engine.form_job(job.rank, &addresses).map(|()| engine.announce_join()))?;
        self.wait_for_peers(Some(job.timeout), Engine::awaited_rank)?.map_or(Ok(()), |Peer(rank)| {
            Err(error!(
                TimedOut,
                "rank {rank} did not connect within {:?} ({})",
                job.timeout,
                params::JOIN_TIMEOUT.name
            ))
        })
    }

    /// Closes the context, as dropping it does, and says whether all that was sent has left.
    ///
    /// It declines the offers that are open, and delivers no more messages. It waits, for up to
    /// `COREWIRE_CLOSE_TIMEOUT`, until live peers have taken what is queued for them. Every operation that is
    /// still unfinished then completes with an error.
    ///
    /// Once its own large sends and one-sided operations have ended, it serves no emulated put, get or atomic.
    /// Those fail at their origin with [`PeerClosed`](crate::ErrorKind::PeerClosed) when the close ends.
    pub fn close(self) -> Result<()> {
        self.shut_down()
    }

    pub(super) fn shut_down(&self) -> Result<()> {
        if self.closed.swap(true, Relaxed) || !self.core.origin.is_here() {
            return Ok(());
        }
        self.core.with(|engine| {
            engine.begin_close();
            Ok(())
        })?;
        let timeout = if thread::panicking() { Duration::ZERO } else { self.close_timeout };
        let started = Instant::now();
        let unfinished = self.wait_for_peers(Some(timeout), |engine| Ok(engine.unfinished_peer()));
        let left = timeout.saturating_sub(started.elapsed());
        let unaware = self.wait_for_peers(Some(left), |engine| Ok(engine.linger()));
        self.core.with(|engine| {
            engine.close_transports();
            engine.cancel_all();
            Ok(())
        })?;
        while let count @ 1.. = self.core.with(|engine| Ok(engine.notices.count()))? {
            self.exposed().take_turn()?.map_or(Ok(()), |turn| turn.run_notices(count))?;
        }
        self.print_stats()?;
        unfinished?.or(unaware?).map_or(Ok(()), |peer| {
            let name = params::CLOSE_TIMEOUT.name;
            Err(error!(TimedOut, "{peer} did not take what was queued for it within {timeout:?} ({name})"))
        })
    }

    fn print_stats(&self) -> Result<()> {
        let Some(rank) = self.stats else { return Ok(()) };
        for (transport, counters) in self.core.with(|engine| Ok(engine.counters()))? {
            if counters
                .iter()
                .any(|&(name, count)| matches!(name, "sent" | "received" | "accessed") && count > 0)
            {
                let mut line = format!("corewire: rank {rank} {transport}");
                counters.iter().for_each(|(name, count)| _ = write!(line, " {name}={count}"));
                logging::print_line(line);
            }
        }
        Ok(())
    }
}

impl Newcomer for Core {
    fn address(&self) -> Result<Vec<u8>> {
        self.with(|engine| Ok(engine.address()))
    }

    fn reaches(&self, address: &[u8]) -> Result<()> {
        self.with(|engine| engine.reaches(address))
    }

    fn reach_for(&self, address: &[u8]) -> Result<bool> {
        self.with(|engine| engine.reach_for(address))
    }

    fn open_network(&self) -> Result<()> {
        self.with(Engine::open_network)
    }
}

impl<M: Mode> Drop for Context<M> {
    fn drop(&mut self) {
        let _ = self.shut_down();
    }
}
