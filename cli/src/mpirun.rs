//! `corewire mpirun`: becomes Open MPI's `mpirun`, with corewire as its only transport.

use std::{convert::Infallible, env, ffi::OsString, os::unix::process::CommandExt, process::Command};

use anyhow::{Result, bail};

use crate::plugin::Plugin;

/// The file that holds every component. The others beside it only refer to it.
const COMPONENT: Plugin = Plugin { host: "openmpi", file: "mca_btl_corewire.so", built_by: "make openmpi" };

/// With no other BTL, nothing is left to fall back on. Only osc/sm can make a shared window.
const SELECTION: [(&str, &str); 3] = [("btl", "corewire"), ("osc", "rdma,sm"), ("osc_rdma_btls", "corewire")];

/// The full name: 5.0 passes the short one on to PMIx, which complains of every directory in it.
const SEARCH_PATH: &str = "OMPI_MCA_opal_mca_base_component_path";
const SHORT_SEARCH_PATH: &str = "OMPI_MCA_mca_base_component_path";

#[derive(clap::Args)]
pub struct Arguments {
    /// Use only the BTL, under Open MPI's own matching (ob1) and collectives
    #[arg(long)]
    btl: bool,
    /// What to give to mpirun
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

pub fn main(Arguments { btl, arguments }: &Arguments) -> Result<Infallible> {
    refuse_other_transports(arguments)?;
    let mut search_path = COMPONENT.directory()?.into_os_string();
    search_path.push(":");
    let usual = [SEARCH_PATH, SHORT_SEARCH_PATH].into_iter().find_map(env::var_os);
    search_path.push(usual.unwrap_or_else(|| "SYSTEM_DEFAULT:USER_DEFAULT".into()));
    let cause = Command::new("mpirun")
        .args(with_parameters(arguments))
        .env(SEARCH_PATH, search_path)
        // The coll component follows the PML.
        .env("OMPI_MCA_pml", if *btl { "ob1" } else { "corewire" })
        .envs(SELECTION.map(|(name, value)| (format!("OMPI_MCA_{name}"), value)))
        .exec();
    bail!("cannot run mpirun: {cause} (is Open MPI installed, and on the path?)")
}

/// Has mpirun pass the `COREWIRE_*` variables to other hosts, for each of the programs that `:` separates.
fn with_parameters(arguments: &[OsString]) -> Vec<OsString> {
    // mpirun refuses `-x` beside this other way to pass variables.
    let words = || env::vars_os().map(|(name, _)| name).chain(arguments.iter().cloned());
    if words().any(|word| word.to_string_lossy().ends_with("mca_base_env_list")) {
        return arguments.to_vec();
    }
    let names =
        env::vars_os().map(|(name, _)| name).filter(|name| name.as_encoded_bytes().starts_with(b"COREWIRE_"));
    let exports: Vec<_> = names.flat_map(|name| ["-x".into(), name]).collect();
    let programs = arguments.split_inclusive(|word| word == ":");
    programs.flat_map(|program| [&exports[..], program].concat()).collect()
}

/// mpirun's options override the environment, so these would leave corewire out without a word.
fn refuse_other_transports(arguments: &[OsString]) -> Result<()> {
    for [option, name, value] in arguments.array_windows() {
        let option = option.to_string_lossy();
        let sets_parameter =
            option.starts_with('-') && matches!(option.trim_start_matches('-'), "mca" | "gmca" | "omca");
        let replaces = value != "corewire" && (name == "btl" || (name == "pml" && value != "ob1"));
        if sets_parameter && replaces {
            bail!(
                "`{option} {} {}` would replace corewire: leave it out, or run mpirun itself",
                name.display(),
                value.display()
            );
        }
    }
    Ok(())
}
