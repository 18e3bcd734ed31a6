//! What is in the crates and in the source archive. `make test-packages` builds them.

use std::{fs, path::Path};

use tempfile::TempDir;

use super::{VERSION, make};
use crate::harness::{Run, command, source};

fn unpack(archive: &Path, directory: &Path) {
    command("tar").arg("-xf").arg(archive).arg("-C").arg(directory).succeed();
}

#[track_caller]
fn assert_holds(directory: &Path, files: &[&str]) {
    for file in files {
        let same = fs::read(directory.join(file)).ok() == Some(fs::read(source(file)).unwrap());
        assert!(same, "{} lacks {file}", directory.display());
    }
}

#[test]
fn every_crate_can_be_packaged_and_carries_the_licences() {
    let target = TempDir::new().unwrap();
    let cargo = |arguments: &[&str]| {
        let mut cargo = command(env!("CARGO"));
        cargo.args(arguments).arg("--frozen").env("CARGO_TARGET_DIR", target.path());
        cargo.current_dir(source("")).succeed().stdout
    };
    cargo(&["package", "--workspace", "--no-verify", "--allow-dirty", "--exclude-lockfile"]);
    let workspace: serde_json::Value =
        serde_json::from_str(&cargo(&["metadata", "--no-deps", "--format-version=1"])).unwrap();
    for package in workspace["packages"].as_array().unwrap() {
        let name = format!("{}-{VERSION}", package["name"].as_str().unwrap());
        assert!(package["description"].is_string() && package["license"].is_string(), "{name}");
        unpack(&target.path().join(format!("package/{name}.crate")), target.path());
        assert_holds(&target.path().join(name), &["LICENSE-APACHE", "LICENSE-MIT", "README.md"]);
    }
    assert_holds(&target.path().join(format!("corewire-lib-{VERSION}")), &["include/corewire.h"]);
}

#[test]
fn the_source_archive_is_the_last_commit_in_one_directory() {
    let target = TempDir::new().unwrap();
    make("dist").env("CARGO_TARGET_DIR", target.path()).succeed();
    let archive = target.path().join(format!("dist/corewire-{VERSION}.tar.gz"));
    let archived = command("tar").arg("-tf").arg(archive).succeed().stdout;
    let top = format!("corewire-{VERSION}/");
    let files = archived.lines().filter(|name| !name.ends_with('/'));
    let files: Vec<_> = files.map(|name| name.strip_prefix(&top).expect(name)).collect();
    let mut git = command("git");
    git.args(["ls-tree", "-r", "--name-only", "HEAD"]).current_dir(source(""));
    assert_eq!(files, git.succeed().stdout.lines().collect::<Vec<_>>());
}
