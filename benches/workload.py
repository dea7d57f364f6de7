"""The definition of a benchmark query, and the generation of its Weir spec."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl
from inputs import INPUTS

Cell = dict[str, Any]
# Takes a `LazyFrame` of the input, and a second one of the lookup table if the workload has one.
PolarsPlan = Callable[..., pl.LazyFrame]

AGGREGATING_CELL_TYPES = {"aggregate", "window", "rollup", "period", "lua", "kmeans", "time_levels"}


@dataclass(frozen=True)
class Workload:
    """One query, expressed for Weir, DuckDB and Polars. `sql` or `polars` is None if that engine cannot express it."""

    file: str
    fields: str
    """The space-separated columns that Weir's source declares."""
    chain: list[Cell]
    """The cells from the source, `usage`, to the sink. They are named `cell0`, `cell1` and so on."""
    sql: str | None
    """DuckDB's query. The input is the view `usage`, and the lookup table is the view `lookup`."""
    polars: PolarsPlan | None
    extra_cells: dict[str, Cell] = field(default_factory=dict)
    """Additional cells, or additional keys for existing cells."""
    table: str | None = None
    """The file name of a second input, which the cell `lookup` reads."""
    script: str | None = None
    """The text of `script.lua`."""
    reads_stdin: bool = False
    reference_plan: PolarsPlan | None = None
    """Computes the exact result, if the baselines only approximate it or cannot compute it. It is not timed."""
    tolerance: float = 1e-9

    @property
    def files(self) -> list[str]:
        return [self.file, self.table] if self.table else [self.file]


def build_aggregate_cell(by: str, **select: str) -> Cell:
    return {"type": "aggregate", "group_by": by.split(), "select": select, "release_on_end_data": True}


def build_group_by(file: str, fields: str, by: str, **results: tuple[str, pl.Expr]) -> Workload:
    """Returns a group-by workload in which Weir and DuckDB use the same SQL aggregate calls."""
    keys = ", ".join(by.split())
    calls = ", ".join(f"{sql} as {name}" for name, (sql, _) in results.items())
    return Workload(
        file,
        f"{by} {fields}",
        [build_aggregate_cell(by, **{name: sql for name, (sql, _) in results.items()})],
        f"select {keys}, {calls} from usage group by {keys}",
        lambda usage: usage.group_by(by.split()).agg(**{name: plan for name, (_, plan) in results.items()}),
    )


def build_file_source(path: Path, fields: list[str]) -> Cell:
    types = {name: INPUTS[path.name].columns[name][0].weir for name in fields}
    return {"type": "file_source", "path": str(path), "fields": types}


def build_cells(workload: Workload, source: Path, output_path: Path) -> dict[str, Cell]:
    """Returns the spec's cells. `source` is the workload's input file, and the lookup table is in its directory."""
    cells = {"usage": build_file_source(source, workload.fields.split())}
    cells |= {f"cell{index}": dict(cell) for index, cell in enumerate(workload.chain)}
    for cell, next_cell in zip(cells.values(), [*list(cells)[1:], "out"], strict=True):
        message = "AggregationResult" if cell["type"] in AGGREGATING_CELL_TYPES else "Record"
        cell["route"] = {message: next_cell} | cell.get("route", {})
    cells["out"] = {"type": "file_sink", "path": str(output_path)}
    if workload.reads_stdin:
        cells["usage"]["path"] = "-"
    if workload.table:
        lookup = build_file_source(source.with_name(workload.table), list(INPUTS[workload.table].columns))
        cells["lookup"] = lookup | {"route": {"Record": "cell0"}}
    return cells | {name: cells.get(name, {}) | keys for name, keys in workload.extra_cells.items()}


def format_toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def write_spec(path: Path, workload: Workload, cells: dict[str, Cell]) -> str:
    if workload.script:
        path.with_name("script.lua").write_text(workload.script)
    path.write_text("".join(f"cells.{name} = {format_toml(cell)}\n" for name, cell in cells.items()))
    return str(path)
