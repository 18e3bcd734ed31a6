#!/usr/bin/env python3
"""Rewrite the tables and plots in the docs from what `scripts/compare-peers --json` printed.

Each block of tables.toml replaces the lines between `<!-- compare-peers: NAME -->` and `<!-- /compare-peers -->`, on
whichever page has them. Nothing is written unless every block of the run's mode has its markers.
"""

import argparse
import re
import sys
from pathlib import Path

from report.layout import Block, Layout, read_layout
from report.run import Run, read_run
from report.standings import draw_standings
from report.sweep import draw_sweep
from report.tables import show_summary, show_table

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent

END = "<!-- /compare-peers -->"


def start_marker(block: Block) -> str:
    return f"<!-- compare-peers: {block.name} -->"


def body(block: Block) -> re.Pattern[str]:
    """It holds no other marker, so a lost end cannot take the text up to the next block's."""
    return re.compile(
        rf"(?<={re.escape(start_marker(block))})(?:(?!<!-- compare-peers:).)*?(?={END})", re.DOTALL
    )


def find_page(block: Block, pages: dict[Path, str]) -> Path:
    found = [path for path, text in pages.items() for _ in range(text.count(start_marker(block)))]
    if len(found) != 1:
        sys.exit(f"publish: the docs have {start_marker(block)} {len(found)} times, and must have it once")
    if not body(block).search(pages[found[0]]):
        sys.exit(f"publish: in {found[0]}, {start_marker(block)} lacks its {END}")
    return found[0]


def paragraphs(block: Block, run: Run, layout: Layout, plots: Path, bench: list[str]) -> list[str]:
    parts = [f"Measured on {run.machine},\nwith {', '.join(run.versions)}."] if block.machine else []
    if block.plot == "sweep":
        parts += draw_sweep(run.medians, block.of, bench, plots)
    if block.plot == "standings":
        parts.append(draw_standings(block, run.medians, layout, plots))
    if block.rows:
        parts += show_table(block, run.medians, layout)
    if block.summary:
        parts.append(show_summary(block, run.medians, layout))
    return parts


def main() -> None:
    layout = read_layout(HERE / "tables.toml")
    modes = sorted({block.mode for block in layout.blocks})
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("saved", nargs="?", type=Path, metavar="FILE")
    source.add_argument("--check", choices=modes, help="only look for the markers of this mode")
    parser.add_argument(
        "--root", type=Path, default=ROOT, metavar="DIRECTORY", help="it has README.md and docs/"
    )
    parser.add_argument("--bench", metavar="PROGRAM", help="the corewire-bench that draws (default: cargo's)")
    args = parser.parse_args()
    cargo = ["cargo", "run", "--release", f"--manifest-path={ROOT}/bench/Cargo.toml", "--"]

    run = read_run(args.saved) if args.saved else None
    mode = run.mode if run else args.check
    if mode not in modes:
        sys.exit(f"publish: {args.saved} has the mode {mode}, which is not among {', '.join(modes)}")
    pages = {
        path: path.read_text() for pattern in ("README.md", "docs/*.md") for path in args.root.glob(pattern)
    }
    homes = [(block, find_page(block, pages)) for block in layout.blocks if block.mode == mode]
    if not run:
        return
    for block, page in homes:
        parts = paragraphs(
            block, run, layout, args.root / "docs/plots", [args.bench] if args.bench else cargo
        )
        before, after = body(block).split(pages[page], maxsplit=1)
        pages[page] = "\n\n".join([before, *parts, after])
    for page in sorted({page for _, page in homes}):
        page.write_text(pages[page])
        print(f"publish: wrote {page}", file=sys.stderr)


if __name__ == "__main__":
    main()
