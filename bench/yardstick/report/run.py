"""A saved run of `compare`, reduced to its medians."""

import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

PLACEMENTS = ["same-core", "near", "far", "remote", "any"]


@dataclass
class Median:
    value: float
    unit: str
    runs: int

    @property
    def cost(self) -> float:
        """Lower is better, whether this is a time or a rate."""
        return 1 / self.value if self.unit.endswith("/s") else self.value


# By contestant, name and placement.
Medians = dict[tuple[str, str, str], Median]


@dataclass
class Run:
    mode: str
    machine: str
    versions: list[str]
    medians: Medians


def read_run(path: Path) -> Run:
    try:
        saved = json.loads(path.read_text())
        medians = {}
        for placement, figures in saved["samples"].items():
            for figure, contestants in figures.items():
                name, unit = figure.split()
                for label, values in contestants.items():
                    medians[label, name, placement] = Median(statistics.median(values), unit, len(values))
        return Run(saved["mode"], saved["machine"], saved["versions"], medians)
    except OSError as error:
        sys.exit(f"publish: cannot read {path}: {error.strerror}")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        sys.exit(f"publish: {path} is not from scripts/compare-peers --json: {error!r}")
