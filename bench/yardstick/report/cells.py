"""Holds a row's figure against its references and its aim, in each placement."""

import operator
from dataclasses import dataclass
from enum import Enum

from report.layout import Layout, Row
from report.run import PLACEMENTS, Median, Medians

BOUNDS = {"<": operator.lt, "≤": operator.le, "≥": operator.ge, ">": operator.gt}
# The contestant whose figures `or_limit` refers to.
LIMIT = "limit"


class Verdict(Enum):
    MET = ""
    AT_THE_LIMIT = "at the limit"
    MISSED = "missed"


@dataclass
class Cell:
    own: Median
    # Each with its contestant, and the best first.
    references: list[tuple[str, Median]]
    verdict: Verdict
    note: str

    @property
    def best(self) -> Median | None:
        return self.references[0][1] if self.references else None

    @property
    def relative_time(self) -> float:
        return self.own.cost / self.references[0][1].cost

    @property
    def runs(self) -> int:
        return min(self.own.runs, (self.best or self.own).runs)


def judge(row: Row, placement: str, own: Median, best: Median | None, limit: Median | None) -> Verdict:
    aim = row.far_aim if row.far_aim and placement in ("far", "remote") else row.aim
    if not aim:
        return Verdict.MET
    sign, bound = aim.split()
    if BOUNDS[sign](own.value / best.value if best else own.value, float(bound)):
        return Verdict.MET
    return Verdict.AT_THE_LIMIT if limit and own.cost <= row.or_limit * limit.cost else Verdict.MISSED


def find_cell(medians: Medians, label: str, row: Row, references: list[str], placement: str) -> Cell | None:
    """A row has a cell only where every one of its references was seen in the same placement."""
    own = medians.get((label, row.figure, placement))
    size = row.figure.rpartition("_")[2]
    keys = (reference.format(figure=row.figure, size=size).split() for reference in references)
    seen = [(other, medians[key]) for other, name in keys if (key := (other, name, placement)) in medians]
    if not own or len(seen) < len(references):
        return None
    seen.sort(key=lambda reference: reference[1].cost)
    verdict = judge(
        row, placement, own, seen[0][1] if seen else None, medians.get((LIMIT, row.figure, placement))
    )
    ends = [medians.get((label, f"{row.figure}_{end}", placement)) for end in ("from", "to")]
    return Cell(own, seen, verdict, " to ".join(f"{end.value:,.0f} {end.unit}" for end in ends if end))


def find_cells(medians: Medians, layout: Layout, label: str, row: Row) -> dict[str, Cell]:
    """By placement. Figures that are pooled over the placements are a last resort."""
    references = layout.references[row.against] if row.against else []
    cells = {
        place: cell for place in PLACEMENTS if (cell := find_cell(medians, label, row, references, place))
    }
    return {place: cell for place, cell in cells.items() if place != "any"} or cells
