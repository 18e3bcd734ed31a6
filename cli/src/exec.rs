//! `corewire exec`: becomes a command, whose libfabric and MPI have corewire's provider and nothing else.
//!
//! The command may be any launcher, a script that calls one, or a rank. So all is said in the environment, and
//! its words stay as they are.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    env,
    ffi::{OsStr, OsString},
    iter,
    os::unix::{
        ffi::{OsStrExt, OsStringExt},
        process::CommandExt,
    },
    path::PathBuf,
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use libloading::os::unix::{Library, RTLD_NOW};

use crate::plugin::Plugin;

const PROVIDER: Plugin = Plugin { host: "libfabric", file: "libcorewire-fi.so", built_by: "make" };

const SEARCH_PATH: &str = "FI_PROVIDER_PATH";
/// Lets a job that is all on one host open no network. `COREWIRE_NETWORK=on` undoes it.
const JOB_ONLY: &str = "FI_COREWIRE_JOB_ONLY";

/// Each MPI is left with nothing to fall back on, and ignores the others' variables.
const SELECTION: [(&str, &str); 14] = [
    ("FI_PROVIDER", "corewire"),
    // MPICH
    ("MPIR_CVAR_CH4_NETMOD", "ofi"),
    ("MPIR_CVAR_NOLOCAL", "1"),
    // Intel MPI
    ("I_MPI_FABRICS", "ofi"),
    ("I_MPI_COLL_INTRANODE", "pt2pt"),
    ("I_MPI_OFI_PROVIDER", "corewire"),
    // Open MPI. Its windows need the BTL. The list of providers reaches every host, even if FI_PROVIDER does not.
    ("OMPI_MCA_pml", "cm"),
    ("OMPI_MCA_mtl", "ofi"),
    ("OMPI_MCA_btl", "self,ofi"),
    ("OMPI_MCA_osc", "^ucx"),
    // Below osc/pt2pt, which only 4.1 has. There osc/rdma crashes on btl/ofi's atomics, or gets them wrong.
    ("OMPI_MCA_osc_rdma_priority", "5"),
    // btl/ofi calls every operand unsigned, so its minimum and maximum are wrong for negative ones.
    ("OMPI_MCA_osc_rdma_acc_use_amo", "0"),
    ("OMPI_MCA_coll_hcoll_enable", "0"),
    ("OMPI_MCA_opal_common_ofi_provider_include", "corewire"),
];

/// With these options, the launcher of MPICH and Intel MPI keeps the environment from the ranks.
const ENVIRONMENT_FILTERS: [&str; 4] = ["genvnone", "envnone", "genvlist", "envlist"];

#[derive(clap::Args)]
pub struct Arguments {
    /// The command, and its arguments
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn main(Arguments { command }: &Arguments) -> Result<Infallible> {
    let words: Vec<_> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    refuse_overrides(&words)?;
    let cause = Command::new(&command[0])
        .args(&command[1..])
        .env(SEARCH_PATH, search_path(provider_directory()?)?)
        .env(JOB_ONLY, "1")
        .envs(SELECTION)
        .envs(open_mpi_exports(&words))
        .exec();
    bail!("cannot run {}: {cause}", words[0])
}

/// The user's directories stay, for the providers that corewire's own `ofi` transport runs on.
fn search_path(ours: PathBuf) -> Result<OsString> {
    let inherited = env::var_os(SEARCH_PATH).unwrap_or_default();
    // A leading `@` has libfabric choose between providers of one name by their order, and not their versions.
    let (mark, theirs) = inherited.as_bytes().split_at(inherited.as_bytes().starts_with(b"@").into());
    let theirs = env::split_paths(OsStr::from_bytes(theirs));
    let others = theirs.filter(|path| *path != ours && !path.as_os_str().is_empty());
    let joined = env::join_paths(iter::once(ours.clone()).chain(others))
        .with_context(|| format!("{SEARCH_PATH} cannot name {}, which has a colon", ours.display()))?;
    Ok(OsString::from_vec([mark, joined.as_bytes()].concat()))
}

/// libfabric passes over a provider that it cannot load, and the MPI then reports only that it found none.
fn provider_directory() -> Result<PathBuf> {
    let directory = PROVIDER.directory()?;
    // SAFETY: the library is corewire's own, and runs nothing as it loads or unloads.
    unsafe { Library::open(Some(directory.join(PROVIDER.file)), RTLD_NOW) }
        .context("cannot load the libfabric provider")?;
    Ok(directory)
}

/// A launcher's options override the environment, so these would leave corewire out without a word.
fn refuse_overrides(words: &[String]) -> Result<()> {
    for (place, word) in words.iter().enumerate() {
        let option = word.strip_prefix('-').map(|option| option.trim_start_matches('-'));
        let (length, setting) = match (option, &words[place + 1..]) {
            (Some(option), _) if ENVIRONMENT_FILTERS.contains(&option) => bail!(
                "`{word}` would keep corewire's variables from the ranks: leave it out, or put `corewire exec` \
                 after it, before the program"
            ),
            (Some("mca" | "gmca" | "omca"), [name, value, ..]) => {
                (3, Some((format!("OMPI_MCA_{name}"), value.as_str())))
            }
            (Some("env" | "genv"), [name, value, ..]) => (3, Some((name.clone(), value.as_str()))),
            _ => (1, word.split_once('=').map(|(name, value)| (name.to_owned(), value))),
        };
        let overrides = |(name, value)| {
            SELECTION.iter().any(|&(ours, choice)| name == ours && members(value) != members(choice))
        };
        ensure!(
            !setting.is_some_and(overrides),
            "`{}` would replace corewire: leave it out. If it is meant for the program, start that from a script",
            words[place..place + length].join(" ")
        );
    }
    Ok(())
}

fn members(list: &str) -> BTreeSet<&str> {
    list.split(',').collect()
}

/// Has Open MPI pass libfabric's and corewire's variables to other hosts. The other launchers pass them all.
fn open_mpi_exports(words: &[String]) -> Vec<(&'static str, String)> {
    const USER_S_LIST: &str = "OMPI_MCA_mca_base_env_list";
    let inherited = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let ours = inherited.filter(|name| name.starts_with("COREWIRE_"));
    let names = ours.fold(format!("FI_PROVIDER;{SEARCH_PATH};{JOB_ONLY}"), |names, name| names + ";" + &name);

    let mut exports = vec![(
        "PMIX_MCA_pmdl_ompi_include_envars",
        "OMPI_*,OPAL_*,FI_PROVIDER*,FI_COREWIRE_*,COREWIRE_*".into(),
    )];
    // That serves 5.0. 4.1 has two lists, and refuses a job that uses both. The user's is refused beside `-x` too.
    if let Ok(listed) = env::var(USER_S_LIST) {
        exports.push((USER_S_LIST, format!("{listed};{names}")));
    } else if !words.iter().any(|word| word == "mca_base_env_list") {
        exports.push(("OMPI_MCA_mca_base_env_list_internal", names));
    }
    exports
}
