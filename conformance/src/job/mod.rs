//! Tests whose ranks are processes. Each rank is the test binary again, told which job it belongs to.

pub mod rank;
mod supervisor;

use std::{env, fmt, process};

use libtest_mimic::{Arguments, Trial};

use self::rank::Rank;

/// Names the job in a rank's environment.
const JOB: &str = "CONFORMANCE_JOB";

/// How a rank ends. It may also panic.
pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

type Body = Box<dyn Fn(&Rank) -> Outcome + Send>;

/// One test. It passes if every rank succeeds, or is [killed](Rank::kill), before the watchdog's time is up.
pub struct Job {
    name: String,
    ranks: u32,
    variables: Vec<(String, String)>,
    ignored: bool,
    body: Body,
}

impl Job {
    /// A test that runs `body` in each of `ranks` processes. They inherit no `COREWIRE_*` variable.
    pub fn new(
        name: impl Into<String>,
        ranks: u32,
        body: impl Fn(&Rank) -> Outcome + Send + 'static,
    ) -> Self {
        Self { name: name.into(), ranks, variables: Vec::new(), ignored: false, body: Box::new(body) }
    }

    /// The name of the test.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sets a parameter in every rank. Its name is in capitals, without `COREWIRE_`.
    #[must_use]
    pub fn set(self, parameter: &str, value: &str) -> Self {
        self.variable(&format!("COREWIRE_{parameter}"), value)
    }

    /// Sets an environment variable in every rank.
    #[must_use]
    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Ignores the test on a machine that lacks what it needs. Where `CI` is set, it runs regardless.
    #[must_use]
    pub fn requires(mut self, available: impl FnOnce() -> bool) -> Self {
        self.ignored |= env::var_os(JOB).is_none() && env::var_os("CI").is_none() && !available();
        self
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("name", &self.name).field("ranks", &self.ranks).finish_non_exhaustive()
    }
}

/// The `main` of a test binary. Every run of it must give the same `jobs`, each with its own name.
pub fn run(jobs: impl IntoIterator<Item = Job>) -> ! {
    let jobs: Vec<_> = jobs.into_iter().collect();
    if let Ok(name) = env::var(JOB) {
        let named: Vec<_> = jobs.iter().filter(|job| job.name == name).collect();
        let [job] = named[..] else { panic!("{} jobs are named {name}", named.len()) };
        let outcome = Rank::from_environment().and_then(|rank| (job.body)(&rank));
        process::exit(outcome.inspect_err(|error| eprintln!("error: {error}")).is_err().into());
    }
    let trial = |job: Job| {
        let (name, ignored) = (job.name.clone(), job.ignored);
        Trial::test(name, move || Ok(supervisor::supervise(&job)?)).with_ignored_flag(ignored)
    };
    libtest_mimic::run(&Arguments::from_args(), jobs.into_iter().map(trial).collect()).exit()
}
