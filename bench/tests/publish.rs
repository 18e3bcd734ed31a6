//! Rewrites a page of its own from saved comparisons, whose figures are made up.

use std::{fs, path::PathBuf, process::Command};

use serde_json::json;
use tempfile::TempDir;

const SAMPLE: &str = include_str!("samples/shm.json");
const BLOCKS: [&str; 12] = [
    "machine",
    "messages",
    "shapes",
    "tagged",
    "collectives",
    "one-sided",
    "latency",
    "scale",
    "overlap",
    "sweep",
    "mpi",
    "network",
];
const END: &str = "<!-- /compare-peers -->";

struct Docs(TempDir);

impl Docs {
    fn new() -> Self {
        let docs = Self(TempDir::new().unwrap());
        let blocks =
            BLOCKS.map(|name| format!("before {name}\n<!-- compare-peers: {name} -->\nold {name}\n{END}\n"));
        fs::write(docs.page(), blocks.concat() + "the end\n").unwrap();
        docs
    }

    fn page(&self) -> PathBuf {
        self.0.path().join("page.md")
    }

    fn text(&self) -> String {
        fs::read_to_string(self.page()).unwrap()
    }

    /// The new text of the page, or the error.
    fn publish(&self, run: &str) -> Result<String, String> {
        let saved = self.0.path().join("run.json");
        fs::write(&saved, run).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/yardstick/publish"));
        command
            .args(["--bench", env!("CARGO_BIN_EXE_corewire-bench"), "--docs"])
            .arg(self.0.path())
            .arg(saved);
        let output = command.output().unwrap();
        if output.status.success() { Ok(self.text()) } else { Err(String::from_utf8(output.stderr).unwrap()) }
    }
}

fn assert_has_lines(page: &str, lines: &[&str]) {
    for line in lines {
        assert!(page.lines().any(|found| found == *line), "{line}\nis not in\n{page}");
    }
}

#[test]
fn a_run_rewrites_the_blocks_of_its_mode_and_nothing_else() {
    let docs = Docs::new();
    let page = docs.publish(SAMPLE).unwrap();
    let lines = [
        "Measured on 2 CPUs (Made Up) under Linux 6.1,",
        "with UCX 1.2.3, corewire 4.5.6.",
        "| Figure | Unit | Against | Aim | Near | Far |",
        "| `latency_8` | ns | UCT | ≤ 0.85 | 60.0 / 100 = **0.60** | 200 / 250 = **0.80** |",
        "| `rate_8` (not measured) |  | UCT | ≥ 1.5 |  |  |",
        "| `bandwidth_65536` | GB/s | copy limit | ≥ 0.9 | 48.0 / 50.0 = **0.96** |  |",
        "Runs behind a cell: near 1 to 3, far 1.",
        "| `fresh_latency_1048576` | µs | **54.0** |",
        "| `shm_per_rank_256` | KiB |  | < 300 | **4,096** (missed) |",
        "| `sweep_latency_worst_step` | x | ≤ 1.15 | **1.20**, from 1,024 B to 1,025 B (missed) |",
        "![Latency by message size](plots/sweep_latency.svg)",
        "the end",
    ];
    assert_has_lines(&page, &lines);
    assert!(docs.0.path().join("plots/sweep_latency.svg").exists() && !page.contains("sweep_bandwidth.svg"));
    assert_eq!(
        page.lines().filter(|line| line.starts_with("old ")).collect::<Vec<_>>(),
        ["old mpi", "old network"]
    );
    assert_eq!(page.matches("before ").count(), BLOCKS.len());
    assert_eq!(docs.publish(SAMPLE).unwrap(), page);
}

#[test]
fn mpi_and_the_networks_have_tables_of_their_own() {
    let docs = Docs::new();
    let publish = |mode, latencies| {
        let samples = json!({"near": {"latency_8 ns": latencies}, "any": {"latency_8 ns": latencies}});
        docs.publish(&json!({"mode": mode, "machine": "", "versions": [], "samples": samples}).to_string())
            .unwrap()
    };
    publish("btl", json!({"corewire": [100], "vader": [200], "ompi-ucx": [100]}));
    let page = publish("net", json!({"tcp": [3000], "socket": [4000]}));
    let lines = [
        "old messages",
        "| `latency_8` | ns | vader | ≤ 0.85 | 100 / 200 = **0.50** |",
        "| `latency_8` | ns | Open MPI 5 on UCX | < 1 | 100 / 100 = **1.00** (missed) |",
        "| `tcp` | `latency_8` | µs | bare socket | ≤ 1.1 | 3.00 / 4.00 = **0.75** |",
    ];
    assert_has_lines(&page, &lines);
}

#[test]
fn bad_markers_or_a_bad_run_change_nothing() {
    let docs = Docs::new();
    let whole = docs.text();
    for (page, run, fault) in [
        (whole.replace("peers: scale", "peers: scales"), SAMPLE, "scale --> 0 times"),
        (whole.repeat(2), SAMPLE, "2 times"),
        (whole.replacen(END, "", 1), SAMPLE, "machine --> lacks its"),
        (whole.clone(), "[]", "is not from scripts/compare-peers --json"),
        (whole.clone(), &SAMPLE.replace("\"shm\"", "\"other\""), "has the mode other"),
    ] {
        fs::write(docs.page(), &page).unwrap();
        let error = docs.publish(run).unwrap_err();
        assert!(error.contains(fault), "{error}");
        assert_eq!(docs.text(), page);
    }
}
