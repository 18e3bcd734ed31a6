//! Rewrites a page of its own from saved comparisons, whose figures are made up.

use std::{fs, path::PathBuf, process::Command};

use serde_json::{Value, json};
use tempfile::TempDir;

const SAMPLE: &str = include_str!("samples/shm.json");
const BLOCKS: [&str; 16] = [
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
    "mpi-btl",
    "mpi-threads",
    "mpi-tcp",
    "mpi-start",
    "network",
];
const END: &str = "<!-- /compare-peers -->";

struct Docs(TempDir);

impl Docs {
    fn new() -> Self {
        let docs = Self(TempDir::new().unwrap());
        let blocks =
            BLOCKS.map(|name| format!("before {name}\n<!-- compare-peers: {name} -->\nold {name}\n{END}\n"));
        fs::create_dir(docs.0.path().join("docs")).unwrap();
        fs::write(docs.page(), blocks.concat() + "the end\n").unwrap();
        fs::write(docs.0.path().join("README.md"), format!("<!-- compare-peers: headline -->\n{END}\n"))
            .unwrap();
        docs
    }

    fn page(&self) -> PathBuf {
        self.0.path().join("docs/page.md")
    }

    fn text(&self) -> String {
        fs::read_to_string(self.page()).unwrap()
    }

    /// The new text of the page, or the error.
    fn publish(&self, run: &str) -> Result<String, String> {
        let saved = self.0.path().join("run.json");
        fs::write(&saved, run).unwrap();
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/yardstick/publish.py"));
        command
            .args(["--bench", env!("CARGO_BIN_EXE_corewire-bench"), "--root"])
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
    assert!(
        docs.0.path().join("docs/plots/sweep_latency.svg").exists() && !page.contains("sweep_bandwidth.svg")
    );
    assert_eq!(
        page.lines().filter(|line| line.starts_with("old ")).collect::<Vec<_>>(),
        ["old mpi", "old mpi-btl", "old mpi-threads", "old mpi-tcp", "old mpi-start", "old network"]
    );
    assert_eq!(page.matches("before ").count(), BLOCKS.len());
    assert_eq!(docs.publish(SAMPLE).unwrap(), page);
}

fn saved(mode: &str, samples: Value) -> String {
    json!({"mode": mode, "machine": "", "versions": [], "samples": samples}).to_string()
}

#[test]
fn pooled_figures_are_left_out_where_a_placement_has_them() {
    let latency = json!({"latency_8 ns": {"tcp": [3000], "socket": [4000]}});
    let page = Docs::new().publish(&saved("net", json!({"near": latency, "any": latency}))).unwrap();
    let row = "| `tcp` | `latency_8` | µs | bare socket | ≤ 1.1 | 3.00 / 4.00 = **0.75** |";
    assert_has_lines(&page, &["old messages", row]);
}

#[test]
fn each_mpi_row_is_held_against_the_best_of_all_four_peers() {
    let five = |[corewire, vader, ucx, mpich, intel]: [u32; 5], limit: u32| {
        json!({
            "corewire": [corewire], "vader": [vader], "ucx": [ucx], "mpich": [mpich], "intel": [intel],
            "limit": [limit],
        })
    };
    let near = json!({
        "latency_8 ns": five([90, 200, 100, 300, 400], 89),
        "halo_8 ns": five([40, 100, 200, 300, 400], 1),
        "rate_8 M/s": five([10, 5, 6, 20, 7], 1),
        "halo_16384 ns": five([105, 200, 200, 200, 101], 100),
        "halo_131072 ns": five([115, 200, 200, 200, 101], 100),
    });
    let far = json!({
        "latency_8 ns": five([90, 200, 100, 300, 400], 1),
        "halo_8 ns": {"corewire": [40], "vader": [100], "ucx": [100], "mpich": [100]},
    });
    let docs = Docs::new();
    let page = docs.publish(&saved("mpis", json!({"near": near, "far": far}))).unwrap();
    let rows = [
        "| `latency_8` | ns | the best peer | ≤ 0.8, far ≤ 1 | 90.0 / 100 UCX = **0.90** (missed) | 90.0 / 100 UCX = **0.90** |",
        "| `halo_8` | ns | the best peer | ≤ 0.8, far ≤ 1 | 40.0 / 100 vader = **0.40** |  |",
        "| `rate_8` | M/s | the best peer | ≥ 1 | 10.0 / 20.0 MPICH = **0.50** (missed) |  |",
        "| `halo_16384` | ns | the best peer | ≤ 1 | 105 / 101 Intel = **1.04** (at the limit) |  |",
        "| `halo_131072` | ns | the best peer | ≤ 1 | 115 / 101 Intel = **1.14** (missed) |  |",
    ];
    assert_has_lines(&page, &rows);
    assert!(docs.0.path().join("docs/plots/mpi.svg").exists());

    let summary = [
        "| Latency, and small collectives and halos | **0.60** over 2; worst 0.90 (`latency_8`); 1 missed \
         | **0.90** over 1; worst 0.90 (`latency_8`) |",
        "| Ping-pongs and streams | **2.00** over 1; worst 2.00 (`rate_8`); 1 missed |  |",
    ];
    assert_has_lines(&fs::read_to_string(docs.0.path().join("README.md")).unwrap(), &summary);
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
