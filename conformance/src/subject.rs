//! What the suite runs on, and the proof that this, and nothing else, carried a case's messages.

use std::{fmt, ops::Deref, sync::Arc, time::Duration};

use corewire::{Context, Mode, Options, Peer, Result};

use crate::{
    Job, Outcome, Rank, cases, groups,
    one_sided::{self, Memory, Native},
};

type MakeOptions = Arc<dyn Fn(&Rank) -> Result<Options> + Send + Sync>;

/// The silence in a case that waits for one to pass.
pub(crate) const SILENCE: Duration = Duration::from_secs(3);

/// How a transport should move large payloads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LargeData {
    /// In messages.
    Pipeline,
    /// Straight between the two memories.
    SingleCopy,
    /// Each way in turn, to find the faster.
    Both,
    /// By a get that the receiver posts.
    Fetch,
}

/// How a network runs the one-sided operations that are native to it. They answer queued, and a stale key
/// may end the connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Nic {
    /// They go on while neither side makes progress.
    pub autonomous: bool,
    /// Its atomics, if it has any, include those of 4 bytes.
    pub narrow_atomics: bool,
}

/// A transport in one configuration.
#[derive(Clone)]
pub struct Subject {
    transport: &'static str,
    label: String,
    parameters: Vec<(String, String)>,
    options: MakeOptions,
    pub(crate) large_data: LargeData,
    pub(crate) alone: bool,
    pub(crate) network: bool,
    pub(crate) pins: bool,
    dies_silently: bool,
    with_primary: bool,
    pub(crate) eager_max: Option<isize>,
    pub(crate) nic: Option<Nic>,
    pub(crate) memory: Memory,
    pub(crate) native: Native,
    pub(crate) longest_transfer: usize,
    /// How many letters each of many senders sends to one receiver.
    pub(crate) incast: usize,
}

impl Subject {
    /// The transport whose attributes give this name.
    pub fn new(transport: &'static str) -> Self {
        Self {
            transport,
            label: transport.to_owned(),
            parameters: Vec::new(),
            options: Arc::new(|_| Options::new()),
            large_data: LargeData::Pipeline,
            alone: false,
            network: false,
            pins: false,
            dies_silently: false,
            with_primary: false,
            eager_max: None,
            nic: None,
            memory: Memory::Registered,
            native: Native::Nothing,
            // More than one pass moves.
            longest_transfer: 1_200_000,
            incast: 500,
        }
    }

    /// Adds `variant` to the names of the tests, to tell one configuration from another.
    #[must_use]
    pub fn variant(self, variant: &str) -> Self {
        Self { label: format!("{}_{variant}", self.label), ..self }
    }

    /// Sets a parameter, as [`Job::set`] does.
    #[must_use]
    pub fn set(mut self, parameter: &str, value: &str) -> Self {
        self.parameters.push((parameter.to_owned(), value.to_owned()));
        self
    }

    /// Says how a rank makes its options. They must read the environment.
    #[must_use]
    pub fn options(self, make: impl Fn(&Rank) -> Result<Options> + Send + Sync + 'static) -> Self {
        Self { options: Arc::new(make), ..self }
    }

    /// Says how large payloads should move, if not by [`LargeData::Pipeline`].
    #[must_use]
    pub fn large_data(self, large_data: LargeData) -> Self {
        Self { large_data, ..self }
    }

    /// Says that the transport reaches only its own context. Cases that need two are left out.
    #[must_use]
    pub fn alone(self) -> Self {
        Self { alone: true, ..self }
    }

    /// Says that it is one of the library's networks, and selects it. It has an eager limit, and may need progress
    /// to get a message across.
    #[must_use]
    pub fn network(self) -> Self {
        let transports = format!("self,{}", self.transport);
        Self { network: true, pins: true, ..self.set("TRANSPORTS", &transports) }
    }

    /// Says that it can [pin](corewire::btl::Btl::pin) a message, and so serves peers while a handler runs.
    #[must_use]
    pub fn pins(self) -> Self {
        Self { pins: true, ..self }
    }

    /// Says that only its silence gives a killed peer away. The cases that kill one then wait 3 s for that, and
    /// the others keep the default, which no loaded machine reaches.
    #[must_use]
    pub fn dies_silently(self) -> Self {
        Self { dies_silently: true, ..self }
    }

    /// The subject of a case that kills a rank.
    pub(crate) fn mortal(&self) -> Self {
        if self.dies_silently {
            self.clone().set("SILENCE", &format!("{} s", SILENCE.as_secs()))
        } else {
            self.clone()
        }
    }

    /// The subject of a case about what happens with no helper thread, or that one would make good.
    #[must_use]
    pub fn without_helper(&self) -> Self {
        self.clone().set("HELPER_THREAD", "off")
    }

    /// Sets a network's eager limit, and adds it to the names of the tests.
    #[must_use]
    pub fn eager(self, limit: isize) -> Self {
        let variant = if limit < 0 { "eager_off".to_owned() } else { format!("eager_{limit}") };
        Self { eager_max: Some(limit), ..self.variant(&variant).set("EAGER_MAX", &limit.to_string()) }
    }

    /// Says that what is native is run by a NIC. With [`Native::Everything`], regions are in its atomicity domain.
    #[must_use]
    pub fn nic(self, nic: Nic) -> Self {
        Self { nic: Some(nic), ..self }
    }

    /// The NIC, if it runs any operation.
    pub(crate) fn active_nic(&self) -> Option<Nic> {
        self.nic.filter(|_| self.native != Native::Nothing)
    }

    /// The NIC, if it runs the atomics.
    pub(crate) fn atomic_nic(&self) -> Option<Nic> {
        self.nic.filter(|_| self.native == Native::Everything)
    }

    /// Says that it is the primary of a window, though the atomics of its [`memory`](Self::memory) are not native.
    #[must_use]
    pub fn with_primary(self) -> Self {
        Self { with_primary: true, ..self }
    }

    /// Whether a window has a primary.
    pub(crate) fn has_primary(&self) -> bool {
        self.with_primary || self.native == Native::Everything
    }

    /// Whether a put or a get outlasts its call.
    pub(crate) fn queues_transfers(&self) -> bool {
        self.native == Native::Nothing || self.nic.is_some()
    }

    /// Says what one-sided cases make their regions of, and what the transport should then do natively.
    #[must_use]
    pub fn memory(self, memory: Memory, native: Native) -> Self {
        Self { memory, native, ..self.variant(&format!("{memory:?}").to_lowercase()) }
    }

    /// Shortens the longest puts and gets, and some floods, for a transport that holds so little in flight that
    /// on a busy machine it waits for the scheduler every few hundred bytes.
    #[must_use]
    pub fn narrow(self) -> Self {
        Self { longest_transfer: 70_000, ..self }
    }

    /// Sets how many letters each of many senders sends to one receiver.
    #[doc(hidden)]
    #[must_use]
    pub fn incast(self, incast: usize) -> Self {
        Self { incast, ..self }
    }

    /// The suite for one-sided operations, on the subject's [`memory`](Self::memory).
    pub fn one_sided_suite(&self) -> Vec<Job> {
        one_sided::all(self)
    }

    /// The suite for messages and collectives.
    pub fn suite(&self) -> Vec<Job> {
        cases::all(self).into_iter().chain(groups::all(self)).collect()
    }

    /// One case, on `ranks` ranks.
    pub fn job(&self, name: &str, ranks: u32, case: impl Fn(&Seat<'_>) -> Outcome + Send + 'static) -> Job {
        let subject = self.clone();
        let job = Job::new(format!("{}::{name}", self.label), ranks, move |rank| {
            case(&Seat { rank, subject: &subject })
        });
        self.parameters.iter().fold(job, |job, (parameter, value)| job.set(parameter, value))
    }
}

impl fmt::Debug for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subject").field("label", &self.label).finish_non_exhaustive()
    }
}

/// A [`Rank`] in a case that runs on a [`Subject`].
#[derive(Debug)]
pub struct Seat<'a> {
    rank: &'a Rank,
    pub(crate) subject: &'a Subject,
}

impl Seat<'_> {
    /// The subject's options.
    pub fn options(&self) -> Result<Options> {
        (self.subject.options)(self.rank)
    }

    /// Joins the job with them.
    pub fn join(&self) -> Result<Context> {
        self.options()?.join()
    }

    /// The other rank of two, or the only one.
    pub fn partner(&self) -> Peer {
        Peer((self.index + 1) % self.size)
    }

    /// One of the counters of the subject's transport.
    pub fn counter<M: Mode>(&self, context: &Context<M>, name: &str) -> Result<u64> {
        context.counter(&format!("{}.{name}", self.subject.transport))
    }

    /// Checks that the subject's transport has carried messages, and that no other has.
    pub fn check_carrier(&self, context: &Context) -> Outcome {
        let counters = context.counters()?;
        let traffic = counters.iter().filter(|(_, count)| *count > 0);
        let mut carriers: Vec<_> = traffic
            .filter_map(|(name, _)| name.strip_suffix(".sent").or(name.strip_suffix(".received")))
            .collect();
        carriers.dedup();
        assert_eq!(carriers, [self.subject.transport], "the wrong transports were used: {counters:?}");
        Ok(())
    }

    /// Ends a case in step with the other ranks, and checks that it has left nothing queued.
    pub fn finish(&self, context: Context) -> Outcome {
        context.flush_sent()?;
        context.barrier()?;
        assert_eq!(context.counter("backlog.bytes")?, 0, "the backlog has not drained");
        self.check_carrier(&context)?;
        Ok(context.close()?)
    }

    /// Makes progress until the note `name` exists.
    pub(crate) fn serve_until<M: Mode>(&self, context: &Context<M>, name: &str) -> Result<()> {
        while !self.has_note(name) {
            context.wait(Some(Duration::from_millis(1)))?;
        }
        Ok(())
    }
}

impl Deref for Seat<'_> {
    type Target = Rank;

    fn deref(&self) -> &Rank {
        self.rank
    }
}

/// An array with a [job](Subject::job) for each case, named after its module and function:
/// `jobs![subject, ranks; module::case, ...]`.
#[macro_export]
macro_rules! jobs {
    ($subject:expr, $ranks:expr; $($module:ident::$case:ident),+ $(,)?) => {
        [$($subject.job(concat!(stringify!($module), "::", stringify!($case)), $ranks, $module::$case)),+]
    };
}
