//! Finds the libraries that other programs load: Open MPI's components, and libfabric's provider.

use std::{env, path::PathBuf};

use anyhow::{Context, Result};

pub struct Plugin {
    /// The program that loads it, and the name of its directory.
    pub host: &'static str,
    pub file: &'static str,
    pub built_by: &'static str,
}

impl Plugin {
    /// Beside this program in a build tree, or under its prefix once it is installed.
    pub fn directory(&self) -> Result<PathBuf> {
        let Self { host, file, built_by } = self;
        let program = env::current_exe().context("cannot find this program's own path")?;
        let places =
            [host.to_string(), format!("../lib/corewire/{host}")].map(|place| program.with_file_name(place));
        let found = places.iter().find(|place| place.join(file).is_file());
        found.cloned().with_context(|| {
            let [built, installed] = places.each_ref().map(|place| place.display());
            format!("cannot find {file} in {built} or {installed}: build it with `{built_by}`")
        })
    }
}
