"""Markdown: a table with a line for each row, and a summary with a line for each group of rows."""

import math
import statistics

from report.cells import Cell, Verdict, find_cells
from report.layout import Block, Layout, Row
from report.run import PLACEMENTS, Medians

TIMES = {"ms": 1e6, "µs": 1e3}


def number(value: float) -> str:
    """Three digits, or all those before the point."""
    decimals = 2 - math.floor(math.log10(float(f"{value:.3g}"))) if value > 0 else 0
    return f"{value:,.{max(decimals, 0)}f}"


def markdown(rows: list[dict[str, str]]) -> str:
    """Leaves out the columns that are empty."""
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    lines = [f"| {' | '.join(texts)} |" for texts in [columns, *([row[c] for c in columns] for row in rows)]]
    lines.insert(1, "".join("|---:" if column.lower() in PLACEMENTS else "|---" for column in columns) + "|")
    return "\n".join(lines)


def show_cell(cell: Cell, scale: float, names: dict[str, str]) -> str:
    own = number(cell.own.value / scale)
    text = f"**{own}**"
    if cell.best:
        rivals = {label for label, _ in cell.references}
        name = f" {names[cell.references[0][0]]}" if len(rivals) > 1 else ""
        text = f"{own} / {number(cell.best.value / scale)}{name} = **{cell.own.value / cell.best.value:.2f}**"
    if cell.note:
        text += f", from {cell.note}"
    return text if cell.verdict is Verdict.MET else f"{text} ({cell.verdict.value})"


def show_row(row: Row, cells: dict[str, Cell], names: dict[str, str]) -> dict[str, str]:
    unit, scale = next((cell.own.unit for cell in cells.values()), ""), 1.0
    # An aim on the figure itself is in the figure's own unit.
    if unit == "ns" and (row.against or not row.aim):
        least = min(cell.own.value for cell in cells.values())
        unit, scale = next((pair for pair in TIMES.items() if least >= pair[1]), (unit, scale))
    return {
        "Of": row.of and f"`{row.of}`",
        "Figure": f"`{row.figure}`" + ("" if cells else " (not measured)"),
        "Unit": unit,
        "Against": row.against,
        "Aim": row.aim + (row.far_aim and f", far {row.far_aim}"),
    } | {
        place.capitalize(): show_cell(cells[place], scale, names) if place in cells else ""
        for place in PLACEMENTS
    }


def show_table(block: Block, medians: Medians, layout: Layout) -> list[str]:
    found = [(row, find_cells(medians, layout, row.of or block.of, row)) for row in block.rows]
    runs = {place: [cells[place].runs for _, cells in found if place in cells] for place in PLACEMENTS}
    spans = [
        f"{place} {min(counts)}" + (f" to {max(counts)}" if max(counts) > min(counts) else "")
        for place, counts in runs.items()
        if counts
    ]
    table = markdown([show_row(row, cells, layout.names) for row, cells in found])
    return [table] + ([f"Runs behind a cell: {', '.join(spans)}."] if spans else [])


def show_group(cells: dict[str, Cell]) -> str:
    """The geometric mean of the relative times of these figures, the worst of them, and the aims that they miss."""
    if not cells:
        return ""
    mean = statistics.geometric_mean(cell.relative_time for cell in cells.values())
    worst = max(cells, key=lambda figure: cells[figure].relative_time)
    missed = sum(cell.verdict is Verdict.MISSED for cell in cells.values())
    text = f"**{mean:.2f}** over {len(cells)}; worst {cells[worst].relative_time:.2f} (`{worst}`)"
    return f"{text}; {missed} missed" if missed else text


def show_summary(block: Block, medians: Medians, layout: Layout) -> str:
    lines = []
    for group in block.summary:
        found = {
            row.figure: find_cells(medians, layout, block.of or home.of, row)
            for home in layout.blocks
            for row in home.rows
            if row.group == group
        }
        lines.append(
            {"Work": group}
            | {
                place.capitalize(): show_group(
                    {name: cells[place] for name, cells in found.items() if place in cells}
                )
                for place in ("near", "far", "any")
            }
        )
    return markdown(lines)
