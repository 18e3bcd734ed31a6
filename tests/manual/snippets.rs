//! The code blocks, taken as a reader takes them: page by page, from the top.

use std::{collections::BTreeMap, env, fs, os::unix::fs::symlink, path::PathBuf, process::Command};

use tempfile::TempDir;

use super::page::{Block, Page};
use crate::harness::{Run, artifact, command, compiler, corewire, source};

/// A directory that looks like the top of a tree after `cargo build --release`.
struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap());
        symlink(source("include"), desk.0.path().join("include")).unwrap();
        fs::create_dir_all(desk.release()).unwrap();
        for name in ["corewire", "libcorewire.so"] {
            symlink(artifact(name), desk.release().join(name)).unwrap();
        }
        // A build for tests also has tokio, which calls `pow`. This linker script adds that one function's library.
        let archive = format!("INPUT(\"{}\" AS_NEEDED(-lm))", artifact("libcorewire.a").display());
        fs::write(desk.release().join("libcorewire.a"), archive).unwrap();
        desk
    }

    fn release(&self) -> PathBuf {
        self.0.path().join("target/release")
    }

    /// Saves a program and compiles it strictly. A page links its own C, and cargo would link its Rust.
    fn compile(&self, name: &str, code: &str) {
        fs::write(self.0.path().join(name), code).unwrap();
        let mut compile;
        if name.ends_with(".c") {
            compile = compiler("cc");
            compile.args(["-std=c11", "-fsyntax-only"]);
        } else {
            compile = Command::new(PathBuf::from(env!("CARGO")).with_file_name("rustc"));
            compile.args(["--edition=2024", "-Dwarnings", "--out-dir"]).arg(self.release());
            compile.arg("-L").arg(artifact("deps"));
            compile.arg(format!("--extern=corewire={}", artifact("libcorewire.rlib").display()));
        }
        compile.arg(name).current_dir(&self.0).succeed();
    }

    fn run(&self, script: &str) -> String {
        let path = format!("{}:{}", self.release().display(), env::var("PATH").unwrap());
        command("sh").args(["-euc", script]).env("PATH", path).current_dir(&self.0).succeed().stdout
    }
}

#[test]
fn every_block_does_what_its_page_says() {
    Page::all().iter().for_each(follow);
}

fn follow(page: &Page) {
    let (desk, mut printed) = (Desk::new(), None::<String>);
    let mut programs = BTreeMap::<&str, String>::new();
    for block @ Block { place, marks, code } in &page.blocks {
        println!("{place}");
        let previous = printed.take();
        match marks.split(' ').collect::<Vec<_>>()[..] {
            ["c", name] if name.ends_with(".c") => *programs.entry(name).or_default() += code,
            ["rust", name] if name.ends_with(".rs") => *programs.entry(name).or_default() += code,
            ["sh", "run"] => {
                for (name, program) in std::mem::take(&mut programs) {
                    let stem = name.split('.').next().unwrap();
                    let is_run = code.split_whitespace().any(|word| word.ends_with(&format!("/{stem}")));
                    assert!(is_run, "{place} does not run {name}");
                    desk.compile(name, &program);
                }
                printed = Some(desk.run(code));
            }
            ["text", "output"] => {
                let printed = previous.unwrap_or_else(|| panic!("{place} does not follow an `sh run` block"));
                assert_eq!(sorted_lines(&printed), sorted_lines(code), "{place}");
            }
            [_, "from", path] => assert_is_excerpt(block, path),
            ["sh"] => assert_could_run(block),
            // `shipping::install` runs these.
            ["sh" | "cmake", "installed"] if page.path.ends_with("installing.md") => {}
            ["text"] => {}
            _ => panic!("{place}: no test covers a block that is marked {marks:?}: see CONTRIBUTING.md"),
        }
    }
    assert!(programs.is_empty(), "{} never runs {:?}", page.path.display(), programs.keys());
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

fn assert_is_excerpt(Block { place, code, .. }: &Block, path: &str) {
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    assert!(unindented(&read(path)).contains(&unindented(code)), "{place} is not in {path}");
}

/// Checks the syntax, and that what the commands name in this project is there.
fn assert_could_run(Block { place, code, .. }: &Block) {
    command("bash").args(["-n", "-c", code]).succeed();
    let (makefile, manifests) = (read("Makefile"), read("Cargo.toml") + &read("conformance/Cargo.toml"));
    for line in code.lines() {
        let words: Vec<_> = line.split_whitespace().take_while(|&word| word != "#").collect();
        let is_command = |index| words[..index].iter().all(|earlier| earlier.contains('='));
        for (index, &word) in words.iter().enumerate() {
            let exists = match (word, words.get(index + 1)) {
                _ if word.starts_with("scripts/") => source(word).exists(),
                ("make", Some(target)) if !target.contains('=') => makefile.contains(&format!("\n{target}:")),
                ("--test", Some(test)) => manifests.contains(&format!("[[test]]\nname = \"{test}\"")),
                ("corewire" | "target/release/corewire", Some(verb)) if is_command(index) => {
                    corewire(&["help", verb]).output().unwrap().status.success()
                }
                _ => true,
            };
            assert!(exists, "{place}: {word} names something that is not there, in {line:?}");
        }
    }
}

fn read(path: &str) -> String {
    fs::read_to_string(source(path)).unwrap_or_else(|cause| panic!("{path}: {cause}"))
}
