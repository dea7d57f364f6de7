"""Runs the Nexmark queries in nexmark/, checks their rows against DuckDB, and compares the times. See README.md."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import nexmark_flink
from comparison import find_difference
from harness import create_parser, measure_time, resolve_executable
from nexmark_events import TABLES, generate_events
from nexmark_memory import BOUNDED_QUERIES, measure_peak_memory
from nexmark_queries import PARTITION_FIELDS, QUERIES

SPEC_DIRECTORY = Path(__file__).resolve().parent / "nexmark"
# Memory counts as flat if the second half of the events raises the peak by at most this factor.
MAX_MEMORY_GROWTH = 1.25

Files = dict[str, Path]


def run_weir(weir: str, name: str, files: Files, output_path: Path) -> float:
    spec = SPEC_DIRECTORY / f"{name}.toml"
    text = spec.read_text()
    paths = files | {"output": output_path}
    flags = [f"--param={key}={path}" for key, path in paths.items() if f"${{{key}}}" in text]
    return measure_time(lambda: subprocess.run([weir, "run", "--quiet", spec, *flags], check=True)).seconds


def run_duckdb(name: str, files: Files, output_path: Path) -> float:
    options = f", partition_by ({PARTITION_FIELDS[name]})" if name in PARTITION_FIELDS else ""
    with duckdb.connect() as database:
        database.sql("set enable_progress_bar = false; set preserve_insertion_order = false")
        for table, columns in TABLES.items():
            types = {column: column_type.duckdb for column, (column_type, _) in columns.items()}
            scan = f"read_json('{files[table]}', format = 'newline_delimited', columns = {types})"
            database.sql(f"create view {table} as from {scan}")
        statement = f"copy ({QUERIES[name]}) to '{output_path}' (format csv{options})"
        return measure_time(lambda: database.sql(statement)).seconds


def run_flink(python: str, name: str, files: Files, output_path: Path) -> float:
    inputs = [files[table] for table in nexmark_flink.TABLES]
    printed = subprocess.check_output([python, nexmark_flink.__file__, name, output_path, *inputs], text=True)
    return float(printed.split()[-1])


def combine_partitions(directory: Path) -> Path:
    """Returns a CSV file with the rows of all partitions, and with their directories' values as columns."""
    path = directory.with_suffix(".combined")
    scan = (
        f"read_csv('{directory}/**/*.csv', hive_partitioning = true, hive_types_autocast = false, all_varchar = true)"
    )
    with duckdb.connect() as database:
        database.sql(f"set enable_progress_bar = false; copy (from {scan}) to '{path}' (format csv)")
    return path


def time_query(name: str, engines: dict[str, Callable[[Path], float]], run_count: int) -> dict[str, float]:
    """Returns the median seconds of each engine, whose runs alternate. Exits if any rows differ from DuckDB's."""
    seconds: dict[str, list[float]] = {engine: [] for engine in engines}
    with tempfile.TemporaryDirectory() as directory:
        outputs = {engine: Path(directory) / engine for engine in engines}
        for _ in range(run_count):
            for engine, run_engine in engines.items():
                if outputs[engine].is_dir():
                    shutil.rmtree(outputs[engine])
                outputs[engine].unlink(missing_ok=True)
                seconds[engine].append(run_engine(outputs[engine]))
        if name in PARTITION_FIELDS:
            outputs = {engine: combine_partitions(path) for engine, path in outputs.items()}
        expected_path = outputs.pop("DuckDB")
        for engine, path in outputs.items():
            if difference := find_difference(path, expected_path):
                sys.exit(f"{name}: the rows of {engine} differ from those of DuckDB: {difference}")
    return {engine: statistics.median(values) for engine, values in seconds.items()}


def compare_times(arguments: argparse.Namespace, names: list[str], files: Files) -> None:
    baseline = "Flink" if arguments.flink else "DuckDB"
    print(f"| Query | Weir | {baseline} | Ratio |\n|---|---|---|---|")
    ratios = []
    for name in names:
        engines: dict[str, Callable[[Path], float]] = {
            "Weir": partial(run_weir, arguments.weir, name, files),
            "DuckDB": partial(run_duckdb, name, files),
        }
        if arguments.flink:
            engines["Flink"] = partial(run_flink, arguments.flink, name, files)
        seconds = time_query(name, engines, arguments.runs)
        ratios.append(seconds[baseline] / seconds["Weir"])
        print(f"| {name} | {seconds['Weir']:.2f} s | {seconds[baseline]:.2f} s | {ratios[-1]:.1f}x |", flush=True)
    print(f"\nAll rows match. Geometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x.")


def check_memory(arguments: argparse.Namespace, names: list[str], files: Files) -> None:
    print("| Query | Peak MiB at 25% | 50% | 75% | 100% |\n|---|---|---|---|---|")
    growing_queries = []
    for name in names:
        samples = measure_peak_memory(arguments.weir, SPEC_DIRECTORY / f"{name}.toml", files, arguments.rows)
        print(f"| {name} | {' | '.join(f'{sample:.0f}' for sample in samples)} |", flush=True)
        if samples[-1] > MAX_MEMORY_GROWTH * samples[len(samples) // 2 - 1]:
            growing_queries.append(name)
    if growing_queries:
        sys.exit(f"the memory of {', '.join(growing_queries)} is not flat")


def main() -> None:
    parser = create_parser(__doc__, rows=2_000_000, runs=3, names=QUERIES)
    modes = parser.add_mutually_exclusive_group()
    modes.add_argument("--memory", action="store_true", help="measure a daemon's memory instead of the time of a run")
    modes.add_argument(
        "--flink", type=resolve_executable, metavar="PYTHON", help="compare with Flink, which this interpreter has"
    )
    arguments = parser.parse_intermixed_args()
    supported_names = list(
        BOUNDED_QUERIES if arguments.memory else nexmark_flink.QUERIES if arguments.flink else QUERIES
    )
    if unknown_names := set(arguments.workloads) - set(supported_names):
        parser.error(f"{', '.join(sorted(unknown_names))}: the queries are {', '.join(supported_names)}")
    run_mode = check_memory if arguments.memory else compare_times
    run_mode(arguments, arguments.workloads or supported_names, generate_events(arguments.rows))


if __name__ == "__main__":
    main()
