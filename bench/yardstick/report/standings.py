"""A plot of each contestant's time over the best peer's, with a line for each row and a panel for each placement.

It has no background, and its colours are mid-tones that show on both white and near black. The contestants differ in
their shapes too.
"""

import math
from pathlib import Path

from report.cells import Cell, find_cells
from report.layout import Block, Layout
from report.run import Medians

PANELS = ["near", "far"]
LEFT, PANEL_WIDTH, GAP, TOP, LINE = 190, 290, 40, 62, 18
# The axis runs between these powers of two. A time beyond them is drawn at the end.
LOWEST, HIGHEST = -3, 3
INK = "#767c85"
OWN_MARK = 'd="M-4.5 0a4.5 4.5 0 1 0 9 0a4.5 4.5 0 1 0-9 0" fill="#2f7bdb"'
PEER_MARKS = [
    f'd="{shape}" fill="none" stroke="{colour}" stroke-width="1.5"'
    for shape, colour in [
        ("M-3.5-3.5h7v7h-7z", "#c8620a"),
        ("M0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z", "#1a8f5c"),
        ("M0-4l4.5 8h-9z", "#b055c4"),
        ("M-4-4l8 8m0-8l-8 8", INK),
    ]
]


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y + 4:.0f}" text-anchor="{anchor}">{words}</text>'


def rule(path: str, opacity: float) -> str:
    return f'<path d="{path}" stroke="{INK}" stroke-opacity="{opacity}"/>'


def mark(x: float, y: float, shape: str) -> str:
    return f'<path transform="translate({x:.1f} {y:.0f})" {shape}/>'


def draw_panel(left: int, title: str, cells: list[Cell | None], own: str, marks: dict[str, str]) -> list[str]:
    def x(ratio: float) -> float:
        return left + PANEL_WIDTH * (min(max(math.log2(ratio), LOWEST), HIGHEST) - LOWEST) / (
            HIGHEST - LOWEST
        )

    bottom = TOP + LINE * len(cells)
    svg = [text(left + PANEL_WIDTH / 2, TOP - LINE - 4, "middle", title)]
    for power in range(LOWEST, HIGHEST + 1):
        svg.append(rule(f"M{x(2**power):.1f} {TOP - LINE // 2}V{bottom - LINE // 2}", 0.25 if power else 1))
        tick = f"1/{2**-power}" if power < 0 else f"{2**power}"
        svg.append(text(x(2**power), bottom, "middle", {LOWEST: "≤", HIGHEST: "≥"}.get(power, "") + tick))
    for index, cell in enumerate(cells):
        y = TOP + LINE * index
        svg.append(rule(f"M{left} {y}h{PANEL_WIDTH}", 0.12))
        if cell and cell.best:
            for label, median in [*cell.references, (own, cell.own)]:
                svg.append(mark(x(median.cost / cell.best.cost), y, marks[label]))
    return svg


def draw_standings(block: Block, medians: Medians, layout: Layout, directory: Path) -> str:
    rows = [find_cells(medians, layout, block.of, row) for row in block.rows]
    peers = [reference.split()[0] for reference in layout.references[block.rows[0].against]]
    marks = {block.of: OWN_MARK} | dict(zip(peers, PEER_MARKS, strict=True))
    width, height = LEFT + len(PANELS) * (PANEL_WIDTH + GAP), TOP + LINE * (len(rows) + 2)
    title = "Time over the best peer's: further left is faster"
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    svg = [
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="{INK}">',
        text(width / 2, height - LINE + 4, "middle", title),
    ]
    for index, (label, shape) in enumerate(marks.items()):
        svg += [
            mark(LEFT + 110 * index, 14, shape),
            text(LEFT + 110 * index + 10, 14, "start", layout.names[label]),
        ]
    svg += [text(LEFT - 14, TOP + LINE * index, "end", row.figure) for index, row in enumerate(block.rows)]
    for index, place in enumerate(PANELS):
        cells = [cells.get(place) for cells in rows]
        svg += draw_panel(LEFT + index * (PANEL_WIDTH + GAP), place.capitalize(), cells, block.of, marks)
    directory.mkdir(exist_ok=True)
    (directory / f"{block.name}.svg").write_text("\n".join([*svg, "</svg>\n"]), encoding="utf-8")
    return f"![{title}]({directory.name}/{block.name}.svg)"
