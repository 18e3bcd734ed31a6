"""The plots of latency and bandwidth by message size, which corewire-bench draws."""

import json
import subprocess
import sys
from pathlib import Path

from report.run import Median, Medians

PLOTS = {"sweep_latency": "Latency by message size", "sweep_bandwidth": "Bandwidth by message size"}


def draw_sweep(medians: Medians, label: str, bench: list[str], directory: Path) -> list[str]:
    """Has corewire-bench plot the medians, and takes their worst steps in place of those of single runs."""
    sweep = {key: m for key, m in medians.items() if key[0] == label and key[1].rpartition("_")[0] in PLOTS}
    if not sweep:
        return []
    figures = [
        {"name": n, "value": m.value, "unit": m.unit, "placement": p} for (_, n, p), m in sweep.items()
    ]
    command = [*bench, "--from", "/dev/stdin", "--plot", str(directory), "--format", "json"]
    try:
        output = subprocess.check_output(command, input=json.dumps(figures), text=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"publish: cannot draw the sweep: {error}")
    for key in [key for key in medians if key[0] == label and "_worst_step" in key[1]]:
        del medians[key]
    for figure in json.loads(output):
        if (key := (label, figure["name"], figure["placement"])) not in sweep:
            runs = min(median.runs for (*_, placement), median in sweep.items() if placement == key[2])
            medians[key] = Median(figure["value"], figure["unit"], runs)
    drawn = {name.rpartition("_")[0] for _, name, _ in sweep}
    return [f"![{title}]({directory.name}/{stem}.svg)" for stem, title in PLOTS.items() if stem in drawn]
