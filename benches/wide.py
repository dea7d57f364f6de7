"""Compares Weir with DuckDB and Polars on every cell type, every function and many input shapes.

Each engine reads the same generated file on all cores, and writes CSV. Runs are interleaved, and the table shows
the median. Weir is timed as a whole process. Each baseline run also has a new process, but Python's startup and imports
are not timed. The baselines are given the column types, and need not preserve row order.

Results must match DuckDB's, floats to nine digits. If the baselines only approximate a result or cannot compute it,
Weir is checked against an exact reference. An incorrect or failed case has no times, and makes the exit status 1.

With `--via http`, a new daemon on loopback has an `http_source` instead of the file. The time runs from the start of
`weir send`, which posts the file in large requests, until `weir query` has written the results. If the results go to a
sink, it runs until the daemon has stopped. The daemon makes each request durable, whereas the baselines read the file.
The table of a join is read when the daemon starts, which is not timed.

`--via library` runs `cargo bench --bench library`, which has its own cases.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import duckdb
import polars as pl
from comparison import find_difference
from daemon_runner import get_unsupported_reason, run_in_daemon
from engines import VERSIONS, run_baseline, run_weir, scan_with_polars
from harness import Timing, create_parser, run_in_subprocess
from inputs import INPUTS, generate_input
from wide_aggregates import AGGREGATES
from wide_cells import CELLS
from wide_report import CaseResult, ReportTable
from wide_scalars import SCALARS
from wide_shapes import H2O, SHAPES
from workload import Workload

GROUPS = {"cell": CELLS, "aggregate": AGGREGATES, "scalar": SCALARS, "shape": SHAPES, "h2o": H2O}
WORKLOADS = {f"{group}/{name}": workload for group, cases in GROUPS.items() for name, workload in cases.items()}
SIZES = [1_000, 1_000_000, 10_000_000]
SMALL_JOB_ROWS = 25_000

Runner = Callable[[str, Workload, Path, Path], Timing]
RUNNERS: dict[str, Runner] = {"cli": run_weir, "http": run_in_daemon}


def truncate_to_line(text: str) -> str:
    return " ".join(text.split())[:300]


def verify_outputs(workload: Workload, source: Path, output_paths: dict[str, Path]) -> str | None:
    if workload.reference_plan:
        expected = output_paths["weir"].with_name("exact.csv")
        checked_engines = ["weir"]
        workload.reference_plan(scan_with_polars(source)).sink_csv(expected)
    else:
        expected = output_paths["duckdb"]
        checked_engines = [engine for engine in output_paths if engine != "duckdb"]
    for engine in checked_engines:
        if mismatch := find_difference(output_paths[engine], expected, workload.tolerance):
            return f"WRONG: {engine} against {expected.stem}: {truncate_to_line(mismatch)}"
    return None


def measure_case(weir: str, runner: Runner, name: str, rows: int, runs: int) -> CaseResult:
    workload = WORKLOADS[name]
    source, *_ = [generate_input(file, rows) for file in workload.files]
    baselines = [baseline for baseline, query in [("duckdb", workload.sql), ("polars", workload.polars)] if query]
    timings: dict[str, list[Timing]] = {engine: [] for engine in ("weir", *baselines)}
    with tempfile.TemporaryDirectory() as directory:
        output_paths = {engine: Path(directory) / f"{engine}.csv" for engine in timings}
        try:
            for _ in range(runs):
                for output_path in output_paths.values():
                    output_path.unlink(missing_ok=True)
                timings["weir"].append(runner(weir, workload, source, output_paths["weir"]))
                for baseline in baselines:
                    timings[baseline].append(
                        run_in_subprocess(run_baseline, baseline, "wide", name, source, output_paths[baseline])
                    )
            return CaseResult(timings, verify_outputs(workload, source, output_paths))
        except subprocess.CalledProcessError as error:
            return CaseResult(
                error=f"FAILED: weir exited with {error.returncode} {truncate_to_line(error.stderr or '')}"
            )
        except (duckdb.Error, pl.exceptions.PolarsError, BrokenProcessPool) as error:
            return CaseResult(error=f"FAILED: {type(error).__name__}: {truncate_to_line(str(error))}")


def measure_small_job(weir: str) -> float:
    workload = CELLS["aggregate"]
    source = generate_input(workload.file, SMALL_JOB_ROWS)
    with tempfile.TemporaryDirectory() as directory:
        return statistics.median(
            run_weir(weir, workload, source, Path(directory) / "weir.csv").seconds for _ in range(21)
        )


def main() -> None:
    arguments = create_parser(__doc__, rows=None, runs=3)
    arguments.add_argument("--rows", type=int, action="append", help=f"may be repeated; by default {SIZES}")
    arguments.add_argument("--only", type=re.compile, default="", metavar="PATTERN", help="a regex for case names")
    arguments.add_argument(
        "--via", choices=[*RUNNERS, "library"], action="append", help="may be repeated; by default cli"
    )
    arguments.add_argument("--cpu", action="store_true", help="also show CPU time")
    options = arguments.parse_args()
    names = [name for name in WORKLOADS if options.only.search(name)]
    if not names:
        arguments.error(f"--only matches none of {', '.join(WORKLOADS)}")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f} at the start, {VERSIONS}\n")
    print(
        f"A job of {SMALL_JOB_ROWS:,} rows takes {measure_small_job(options.weir) * 1000:.1f} ms as a whole process.",
        flush=True,
    )
    has_failures = False
    for via in options.via or ["cli"]:
        if via == "library":
            for rows in sorted(options.rows or SIZES):
                print(f"\n## {rows:,} records, via the library\n", flush=True)
                command = ["cargo", "bench", "--quiet", "--bench", "library", "--", str(rows)]
                subprocess.run(command, cwd=Path(__file__).parent, check=True)
            continue
        tables: dict[int, ReportTable] = {}
        for rows in sorted(options.rows or SIZES):
            smaller_table = tables.get(rows // 10)
            table = tables[rows] = ReportTable(f"{rows:,} rows, via {via.upper()}", options.cpu, smaller_table)
            for name in names:
                row_divisor = INPUTS[WORKLOADS[name].file].row_divisor
                label = name if row_divisor == 1 else f"{name} (1/{row_divisor} of the rows)"
                if via == "http" and (reason := get_unsupported_reason(WORKLOADS[name])):
                    table.print_row(label, f"not run: {reason}")
                else:
                    table.add_result(label, measure_case(options.weir, RUNNERS[via], name, rows, options.runs))
            table.print_summary()
            has_failures |= bool(table.get_failed_cases())
    sys.exit(int(has_failures))


if __name__ == "__main__":
    main()
