//! The registration cache and the memory monitor, each test in a process of its own.

mod changes;
#[cfg(target_arch = "x86_64")]
mod cost;
mod devices;
mod guest;
mod limits;
mod monitors;
mod recorder;
mod remap;
mod sharing;
mod subscriber;

use corewire_conformance::{Job, Outcome, run};

/// A test that needs userfaultfd.
fn job(name: impl Into<String>, body: impl Fn() -> Outcome + Send + 'static) -> Job {
    let monitored =
        || recorder::config(&[]).is_ok_and(|all| corewire_rcache::monitor::describe(&all) == "userfaultfd");
    Job::new(name, 1, move |_| body()).requires(monitored)
}

/// A job for each function, named after it.
macro_rules! jobs {
    ($($test:ident),+ $(,)?) => {
        vec![$($crate::job(concat!(module_path!(), "::", stringify!($test)), $test)),+]
    };
}
use jobs;

fn main() {
    let groups = [
        changes::all(),
        #[cfg(target_arch = "x86_64")]
        cost::all(),
        devices::all(),
        guest::all(),
        limits::all(),
        monitors::all(),
        sharing::all(),
        subscriber::all(),
    ];
    run(groups.into_iter().flatten())
}
