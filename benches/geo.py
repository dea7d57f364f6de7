"""Compares k-means with scikit-learn, and a grid aggregation with DuckDB. See README.md."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
from comparison import find_difference
from harness import create_parser, measure_time
from sklearn.cluster import KMeans  # type: ignore[import-untyped]

ITERATION_COUNT = 20
POSITION = ["latitude", "longitude"]
GRID_CELLS = """
type = 'grid'
size = 0.5
route.Record = 'cells'
[cells.cells]
type = 'aggregate'
group_by = ['latitude', 'longitude']
select.weight = 'sum(weight)'
"""


def generate_points(path: Path, rows: int) -> None:
    """Writes `rows` points that are clustered around 300 overlapping towns of different sizes."""
    random = np.random.default_rng(1)
    towns = random.uniform((-60, -170), (70, 170), (300, 2))
    spreads = random.uniform(0.1, 3, (300, 1))
    town = (random.random(rows) ** 2 * 300).astype(int)
    points = (towns[town] + random.normal(size=(rows, 2)) * spreads[town]).round(6)
    table = pl.DataFrame(points, schema=POSITION).with_columns(weight=random.integers(1, 100, rows))
    table.write_csv(path, float_precision=6)


def measure_medians(runs: int, *tasks: Callable[[], object]) -> list[float]:
    rounds = [[measure_time(task).seconds for task in tasks] for _ in range(runs)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def prepare_weir_run(weir: str, source: Path, cell: str, fields: str) -> Callable[[], object]:
    spec = source.with_name("spec.toml")
    spec.write_text(
        f"[cells.points]\ntype = 'file_source'\npath = '{source.name}'\nroute.Record = 'cell'\n"
        f"fields = {{ latitude = 'float', longitude = 'float'{fields} }}\n[cells.cell]\n{cell}\n"
        "release_on_end_data = true\nroute.AggregationResult = 'out'\n"
        "[cells.out]\ntype = 'file_sink'\npath = 'weir.csv'\n"
    )
    return partial(subprocess.run, [weir, "run", "--quiet", str(spec)], check=True)


def format_row(workload: str, weir_seconds: float, baseline: str, baseline_seconds: float) -> str:
    speedup = baseline_seconds / weir_seconds
    return f"| {workload} | {weir_seconds:.2f} s | {baseline}, {baseline_seconds:.2f} s | {speedup:.1f}x |"


def benchmark_kmeans(weir: str, source: Path, k: int, runs: int) -> str:
    points = pl.read_csv(source, columns=POSITION).to_numpy(order="c")
    models = [
        KMeans(k, init=points[:k], n_init=1, max_iter=ITERATION_COUNT, tol=0, algorithm=name)
        for name in ("lloyd", "elkan")
    ]
    # Elkan's bounds take 8 bytes for each point and cluster.
    models = models[: 2 if len(points) * k < 2e8 else 1]
    cell = f"type = 'kmeans'\nk = {k}\niterations = {ITERATION_COUNT}\ninit = 'first'"
    weir_seconds, *baseline_seconds = measure_medians(
        runs, prepare_weir_run(weir, source, cell, ""), *(partial(model.fit, points) for model in models)
    )
    if not np.allclose(pl.read_csv(source.with_name("weir.csv"))[POSITION], models[0].cluster_centers_, atol=1e-6):
        sys.exit(f"the {k} centroids differ")
    return format_row(f"k-means, k = {k}", weir_seconds, "scikit-learn", min(baseline_seconds))


def benchmark_grid(weir: str, source: Path, runs: int) -> str:
    output_path = source.with_name("duckdb.csv")
    columns = {"latitude": "double", "longitude": "double", "weight": "bigint"}
    query = f"""copy (select floor(latitude / 0.5) * 0.5 latitude, floor(longitude / 0.5) * 0.5 longitude,
        sum(weight) weight from read_csv('{source}', columns = {columns}, header = true, auto_detect = false)
        group by all) to '{output_path}'"""
    duckdb.sql("set enable_progress_bar = false; set preserve_insertion_order = false")
    weir_seconds, baseline_seconds = measure_medians(
        runs, prepare_weir_run(weir, source, GRID_CELLS, ", weight = 'int'"), partial(duckdb.sql, query)
    )
    if mismatch := find_difference(source.with_name("weir.csv"), output_path):
        sys.exit(f"the grids differ: {mismatch}")
    return format_row("Grid and combination", weir_seconds, "DuckDB", baseline_seconds)


def main() -> None:
    options = create_parser(__doc__, rows=5_000_000, runs=3).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        source = Path(directory) / "points.csv"
        generate_points(source, options.rows)
        print("| Workload | Weir | Baseline | Speedup |\n|---|---|---|---|")
        print(benchmark_grid(options.weir, source, options.runs), flush=True)
        for k in (10, 100):
            print(benchmark_kmeans(options.weir, source, k, options.runs), flush=True)


if __name__ == "__main__":
    main()
