//! `make install`, and programs built outside the checkout from what it leaves.

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

use tempfile::TempDir;

use super::{VERSION, make};
use crate::{
    harness::{Run, artifact, command, source},
    linking::{exported, needed},
    manual::Page,
};

const MAJOR: &str = env!("CARGO_PKG_VERSION_MAJOR");
const COMPONENT: &str = "lib/corewire/openmpi/mca_btl_corewire.so";

fn assign(name: &str, path: &Path) -> String {
    format!("{name}={}", path.display())
}

/// `make GOAL` on links in `build` to what cargo has built, so that no other test's files change.
fn make_in(build: &Path, goal: &str) -> Command {
    for name in ["corewire", "corewire-bench", "libcorewire.a", "libcorewire.so", "libcorewire_fi.so"] {
        symlink(artifact(name), build.join(name)).unwrap();
    }
    let mut make = make(goal);
    make.arg(assign("BUILD", build)).args(["CARGO=true", "CFLAGS=-O0"]);
    make
}

/// `make install` after `make`, as root under sudo has it: with no tool to build with.
fn make_install() -> Command {
    static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
        let build = Path::new(env!("CARGO_TARGET_TMPDIR")).join("shipping");
        let _ = fs::remove_dir_all(&build);
        fs::create_dir(&build).unwrap();
        make_in(&build, "all").succeed();
        build
    });
    let mut install = make("install");
    install.arg(assign("BUILD", &BUILD)).args(["CARGO=false", "MPICC=false", "CC=false"]);
    install
}

/// A directory outside the checkout, with a program's source and room for an installation.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(TempDir::new().unwrap());
        fs::copy(source("examples/ping_pong.c"), site.path("ping_pong.c")).unwrap();
        site
    }

    fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    fn shell(&self, script: &str) -> Command {
        let mut shell = command("sh");
        shell.args(["-ec", script]).current_dir(self.0.path());
        shell
    }

    #[track_caller]
    fn assert_plays(&self, prefix: &str, program: &str) {
        let printed = self.shell(&format!("'{prefix}/bin/corewire' run -n 2 {program}")).succeed().stdout;
        assert!(printed.contains(" round trips"), "{printed}");
    }
}

#[test]
fn destdir_gets_every_file_and_none_names_it() {
    let site = Site::new();
    let (stage, prefix) = (site.path("stage"), site.path("prefix"));
    for _again in 0..2 {
        make_install().args([assign("DESTDIR", &stage), assign("PREFIX", &prefix)]).succeed();
    }
    assert!(!prefix.exists());
    let staged = stage.join(prefix.strip_prefix("/").unwrap());
    let list = "find . -type f -printf '%P %m\\n' -o -type l -printf '%P -> %l\\n' | LC_ALL=C sort";
    assert_eq!(
        site.shell(list).current_dir(&staged).succeed().stdout,
        format!(
            "bin/corewire 755\n\
             bin/corewire-bench 755\n\
             include/corewire.h 644\n\
             lib/cmake/corewire/corewire-config-version.cmake 644\n\
             lib/cmake/corewire/corewire-config.cmake 644\n\
             lib/corewire/libfabric/libcorewire-fi.so 755\n\
             {COMPONENT} 755\n\
             lib/corewire/openmpi/mca_coll_corewire.so 755\n\
             lib/corewire/openmpi/mca_pml_corewire.so 755\n\
             lib/libcorewire.a 644\n\
             lib/libcorewire.so -> libcorewire.so.{MAJOR}\n\
             lib/libcorewire.so.{MAJOR} -> libcorewire.so.{VERSION}\n\
             lib/libcorewire.so.{VERSION} 755\n\
             lib/pkgconfig/corewire.pc 644\n\
             share/doc/corewire/LICENSE-APACHE 644\n\
             share/doc/corewire/LICENSE-MIT 644\n"
        )
    );
    command("grep").arg("-rIF").arg(&stage).arg(&staged).fail(1, "");

    // Any other symbol of the archive could clash with one of another library that is written in Rust.
    let functions = exported(&artifact("libcorewire.so"));
    assert_eq!(exported(&staged.join("lib/libcorewire.so")), functions);
    assert_eq!(exported(&staged.join("lib/libcorewire.a")), functions);
}

#[test]
fn uninstall_removes_all_that_was_installed_and_nothing_else() {
    let site = Site::new();
    let places = [assign("DESTDIR", &site.path("a stage")), "PREFIX=/opt".into(), "LIBDIR=/opt/lib64".into()];
    make_install().args(&places).succeed();
    let opt = site.path("a stage/opt");
    site.shell("touch bin/other lib64/libcorewire-other.so share/doc/corewire/notes")
        .current_dir(&opt)
        .succeed();
    for _again in 0..2 {
        make("uninstall").args(&places).arg("CARGO=false").succeed();
    }
    let left = "find . ! -type d -printf '%P\\n' -o -name corewire -printf '%P/\\n' | LC_ALL=C sort";
    assert_eq!(
        site.shell(left).current_dir(&opt).succeed().stdout,
        "bin/other\nlib64/libcorewire-other.so\nshare/doc/corewire/\nshare/doc/corewire/notes\n"
    );
}

#[test]
fn pkg_config_links_a_program_to_either_library() {
    let site = Site::new();
    make_install().arg(assign("PREFIX", &site.path("prefix"))).succeed();
    let script = "
        cc -c ping_pong.c $(pkg-config --cflags corewire)
        cc ping_pong.o $(pkg-config --libs corewire) -Wl,-rpath,$(pkg-config --variable=libdir corewire) -o shared
        cc ping_pong.o -static $(pkg-config --static --libs corewire) -o static
        pkg-config --modversion corewire";
    let built = site.shell(script).env("PKG_CONFIG_PATH", site.path("prefix/lib/pkgconfig")).succeed();
    assert_eq!(built.stdout.trim_end(), VERSION);
    assert!(needed(&site.path("shared")).contains(&format!("[libcorewire.so.{MAJOR}]")));
    assert_eq!(needed(&site.path("static")), "");

    // A package of only the run-time files has no such link.
    fs::remove_file(site.path("prefix/lib/libcorewire.so")).unwrap();
    site.assert_plays("prefix", "./shared");
    site.assert_plays("prefix", "./static");
}

#[test]
fn cmake_checks_the_version_and_links_to_either_library_of_a_tree_that_was_moved() {
    let site = Site::new();
    make_install().arg(assign("DESTDIR", &site.path("stage"))).succeed();
    fs::rename(site.path("stage/usr/local"), site.path("new place")).unwrap();
    fs::copy(source("tests/shipping/cmake/CMakeLists.txt"), site.path("CMakeLists.txt")).unwrap();
    let script = format!(
        "cmake -B out -DCMAKE_PREFIX_PATH=\"$PWD/new place\" -DVERSION={VERSION} -DMAJOR={MAJOR}
         cmake --build out --target static play"
    );
    let printed = site.shell(&script).env_remove("MAKEFLAGS").succeed().stdout;
    assert!(printed.contains(" round trips"), "{printed}");
    assert!(needed(&site.path("out/shared")).contains(&format!("[libcorewire.so.{MAJOR}]")));
    assert!(!needed(&site.path("out/static")).contains("corewire"));
    site.assert_plays("new place", "out/static");
}

#[test]
fn the_manuals_lines_for_pkg_config_and_cmake_build_the_readmes_program() {
    let (site, page) = (Site::new(), Page::read(&source("docs/installing.md")));
    make_install().arg(assign("PREFIX", &site.path("prefix"))).succeed();
    fs::write(site.path("hello.c"), Page::read(&source("README.md")).code("c hello.c")).unwrap();
    let project = "cmake_minimum_required(VERSION 3.19)\nproject(user C)\nenable_testing()\n";
    let lists = format!("{project}add_executable(hello hello.c)\n{}", page.code("cmake installed"));
    fs::write(site.path("CMakeLists.txt"), lists).unwrap();
    let script = page.code("sh installed")
        + "./a.out
           cmake -B out -DCMAKE_PREFIX_PATH=\"$PWD/prefix\"
           cmake --build out
           cd out && ctest --no-tests=error";
    site.shell(&script)
        .env("PKG_CONFIG_PATH", site.path("prefix/lib/pkgconfig"))
        .env_remove("MAKEFLAGS")
        .succeed();
}

#[test]
fn an_mpi_program_runs_on_the_installed_component_whatever_libdir_is() {
    let site = Site::new();
    let prefix = site.path("prefix");
    make_install().args([assign("PREFIX", &prefix), assign("LIBDIR", &prefix.join("lib64"))]).succeed();
    let script = "
        mpicc \"$0\" -o program
        ln -s prefix/bin/corewire link
        ./link mpirun --allow-run-as-root --oversubscribe --bind-to none -n 2 ./program
        PKG_CONFIG_PATH=prefix/lib64/pkgconfig pkg-config --variable=libdir corewire";
    let finished = site
        .shell(script)
        .arg(source("openmpi/tests/programs/all_to_all.c"))
        .envs([("COREWIRE_STATS", "1"), ("OMPI_MCA_mpi_yield_when_idle", "1")])
        .succeed();
    for rank in 0..2 {
        assert!(finished.stderr.contains(&format!("corewire: rank {rank} shm sent=")), "{}", finished.stderr);
    }
    assert!(Path::new(finished.stdout.trim_end()).join("libcorewire.so").exists(), "{}", finished.stdout);
}

#[test]
fn libfabric_s_own_programs_run_on_the_installed_provider_whatever_libdir_is() {
    let site = Site::new();
    let prefix = site.path("prefix");
    make_install().args([assign("PREFIX", &prefix), assign("LIBDIR", &prefix.join("lib64"))]).succeed();
    let script = "
        FI_PROVIDER_PATH=$PWD/prefix/lib/corewire/libfabric fi_info -p corewire
        pingpong='prefix/bin/corewire exec fi_pingpong -p corewire -e rdm -c -I 10 -S 65536'
        $pingpong & server=$!
        until ss --listening --tcp --numeric | grep -q :47592; do kill -0 $server; sleep 0.05; done
        $pingpong 127.0.0.1
        wait $server";
    let finished = site.shell(script).env("COREWIRE_STATS", "1").succeed();
    assert!(finished.stdout.starts_with("provider: corewire\n"), "{}", finished.stdout);
    assert_eq!(finished.stderr.matches(" shm sent=").count(), 2, "{}", finished.stderr);
}

#[test]
fn without_open_mpi_the_rest_is_built_and_installed_and_a_stale_component_is_not() {
    let (site, build) = (Site::new(), TempDir::new().unwrap());
    let stale = "mkdir openmpi && touch -d 2000-01-01 openmpi/mca_btl_corewire.so";
    site.shell(stale).current_dir(&build).succeed();
    let prefix = site.path("prefix");
    make_in(build.path(), "install").arg(assign("PREFIX", &prefix)).arg("MPICC=no-such-mpicc").succeed();
    assert!(prefix.join("lib/libcorewire.so").exists() && !prefix.join(COMPONENT).exists());
    site.shell("prefix/bin/corewire mpirun true").fail(1, "make openmpi");
}

#[test]
fn a_source_that_is_newer_than_the_build_is_built_first() {
    let plan = |changed: &[&str]| make_install().arg("--dry-run").args(changed).succeed().stdout;
    assert!(!plan(&[]).contains(" build --profile "));
    for file in ["shm/src/fastbox.rs", "Cargo.lock", "openmpi/pml/send.c"] {
        assert!(plan(&["--assume-new", file]).contains(" build --profile "), "{file}");
    }
}

#[test]
fn a_relative_prefix_is_refused() {
    let site = Site::new();
    make_install()
        .arg(assign("DESTDIR", &site.path("stage/")))
        .arg("PREFIX=here")
        .fail(2, "must be absolute");
    assert!(!site.path("stage").exists());
    make("uninstall")
        .arg(assign("DESTDIR", &site.path("stage/")))
        .arg("PREFIX=here")
        .fail(2, "must be absolute");
}
