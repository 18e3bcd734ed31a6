//! Where the sources and the built files are, and C programs made from them.

use std::{
    collections::BTreeMap,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, LazyLock, Mutex, OnceLock},
};

use tempfile::TempDir;

use super::{Run, command};

/// A file of the repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A file that `cargo build` leaves. `cargo test` builds no shared library, so the first use builds it all.
pub fn artifact(path: &str) -> PathBuf {
    static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
        let this = env::current_exe().unwrap();
        let directory = this.ancestors().nth(2).expect("a test is in PROFILE/deps");
        let profile = directory.file_name().filter(|&name| name != "debug").unwrap_or("dev".as_ref());
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--lib", "--bins", "--examples", "--profile"]).arg(profile);
        cargo.arg("--target-dir").arg(directory.parent().unwrap()).current_dir(source(""));
        assert!(cargo.status().unwrap().success(), "{cargo:?} failed");
        directory.to_owned()
    });
    BUILT.join(path)
}

/// `program`, set to find the header and to refuse any warning.
pub fn compiler(program: &str) -> Command {
    let mut compiler = command(program);
    compiler.args(["-Wall", "-Wextra", "-Werror", "-pedantic", "-g", "-I"]).arg(source("include"));
    compiler
}

#[derive(Clone, Copy)]
pub enum Linkage {
    Shared,
    Static,
}

/// An executable, which lasts until this is dropped.
pub struct CProgram(TempDir);

impl CProgram {
    pub fn build(path: &str, linkage: Linkage) -> Self {
        Self::build_with(compiler("cc").arg("-std=c11"), path, linkage)
    }

    pub fn build_with(compiler: &mut Command, path: &str, linkage: Linkage) -> Self {
        let program = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        compiler.arg(source(path)).args(["-x", "none", "-O1", "-pthread", "-o"]).arg(program.path());
        let directory = artifact("");
        match linkage {
            Linkage::Shared => compiler
                .arg("-L")
                .arg(&directory)
                .args(["-lcorewire", "-Xlinker", "-rpath", "-Xlinker"])
                .arg(&directory),
            Linkage::Static => compiler.arg(artifact("libcorewire.a")).args(["-ldl", "-lm"]),
        };
        compiler.succeed();
        program
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("program")
    }
}

/// The program whose source is at `path`, on the shared library. It is built once for all the tests that ask.
pub fn built(path: &str, flags: &[&str]) -> PathBuf {
    static PROGRAMS: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let name = format!("{path}{}", flags.concat()).replace(|letter: char| !letter.is_alphanumeric(), "-");
    let kept = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let once = PROGRAMS.lock().unwrap().entry(kept.clone()).or_default().clone();
    once.get_or_init(|| {
        let mut compiler = compiler("cc");
        compiler.current_dir(source("")).arg("-std=c11").args(flags);
        fs::rename(CProgram::build_with(&mut compiler, path, Linkage::Shared).path(), &kept).unwrap();
    });
    kept
}
