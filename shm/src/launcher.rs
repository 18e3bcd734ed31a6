//! Finds the launcher of this process's job, and lets its descendants copy to and from this process.
//!
//! Under Yama's `ptrace_scope=1` only ancestors may use CMA on a process, unless it names a *ptracer*, whose
//! descendants then may too. That also lets them attach a debugger. So the parent is not named blindly: it may be a
//! login shell, or `init`.

use std::{env, fs, iter, process};

use corewire_btl::{StdioGuard, params::Config};

use crate::params;

/// A variable that a kind of launcher gives to its ranks, and the programs that start ranks for it.
const LAUNCHERS: [(&str, &[&str]); 3] = [
    // Open MPI's mpirun is a link to orterun or to prte. On other hosts it starts a daemon.
    ("PMIX_NAMESPACE", &["orterun", "orted", "prte", "prted"]),
    ("SLURM_STEP_ID", &["slurmstepd"]),
    ("PMI_RANK", &["hydra_pmi_proxy"]),
];

/// Names the launcher as this process's ptracer, if there is one and `config` allows it.
pub fn admit_siblings(config: &Config) {
    if config.is_on(&params::PTRACER)
        && !config.has(&params::SINGLE_COPY, "off")
        && let Some(launcher) = find(config.number(&params::LAUNCHER_PID) as u32)
    {
        // SAFETY: it touches no memory. Without Yama it fails, and is not needed.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, libc::c_ulong::from(launcher), 0, 0, 0) };
    }
}

/// The nearest ancestor that is `declared`, or that runs the launcher that the environment tells of.
fn find(declared: u32) -> Option<u32> {
    let told = LAUNCHERS.iter().filter(|(variable, _)| env::var_os(variable).is_some());
    let programs: Vec<_> = told.flat_map(|&(_, programs)| programs).collect();
    if declared == 0 && programs.is_empty() {
        return None;
    }
    let _stdio = StdioGuard::new();
    // A /proc of another PID namespace has other numbers than the call above takes.
    let own = Process::read("self").filter(|own| own.id == process::id())?;
    iter::successors(Some(own), |child| Process::read(&child.parent.to_string()))
        .skip(1)
        .take_while(|ancestor| ancestor.id != 1)
        .find(|ancestor| ancestor.id == declared || programs.iter().any(|program| ancestor.runs(program)))
        .map(|launcher| launcher.id)
}

/// The start of a process's `stat` file.
struct Process {
    id: u32,
    name: String,
    parent: u32,
}

impl Process {
    fn read(entry: &str) -> Option<Self> {
        let stat = fs::read(format!("/proc/{entry}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name may hold anything, parentheses too.
        let (id, rest) = stat.split_once(" (")?;
        let (name, rest) = rest.rsplit_once(") ")?;
        Some(Self {
            id: id.parse().ok()?,
            name: name.to_owned(),
            parent: rest.split(' ').nth(1)?.parse().ok()?,
        })
    }

    /// The name is that of the link by which it was started, but the file is hidden if it is another user's.
    fn runs(&self, program: &str) -> bool {
        self.name == program
            || fs::read_link(format!("/proc/{}/exe", self.id)).is_ok_and(|file| file.ends_with(program))
    }
}
