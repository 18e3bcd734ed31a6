"""The blocks and rows of tables.toml, whose comments explain each field."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any


@dataclass
class Row:
    figure: str
    of: str = ""
    against: str = ""
    aim: str = ""
    far_aim: str = ""
    or_limit: float = 0
    group: str = ""


@dataclass
class Block:
    name: str
    mode: str
    machine: bool = False
    plot: str = ""
    of: str = ""
    rows: list[Row] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)


@dataclass
class Layout:
    names: dict[str, str]
    references: dict[str, list[str]]
    blocks: list[Block]


def rows_of(entry: dict[str, Any]) -> list[Row]:
    """An entry that has several figures stands for a row of each."""
    return [Row(**(entry | {"figure": figure})) for figure in entry["figure"].split()]


def read_layout(path: Path) -> Layout:
    tables = tomllib.loads(path.read_text())
    blocks = [
        Block(
            name, **(fields | {"rows": [row for entry in fields.get("rows", []) for row in rows_of(entry)]})
        )
        for name, fields in tables["blocks"].items()
    ]
    return Layout(tables["names"], tables["references"], blocks)
