"""Times Weir, DuckDB and Polars on the same files, and checks that their results match. See README.md."""

import os
import statistics
import sys
import tempfile
from pathlib import Path

from comparison import find_difference
from engines import BASELINES, VERSIONS, run_baseline, run_weir
from harness import Timing, create_parser, run_in_subprocess
from inputs import generate_input
from workloads import WORKLOADS


def benchmark_workload(weir: str, name: str, directory: Path, rows: int, runs: int) -> str:
    # A baseline inherits this process's peak RSS, so all memory-intensive work runs in subprocesses.
    source = run_in_subprocess(generate_input, WORKLOADS[name].file, rows)
    output_paths = {engine: directory / f"{engine}.csv" for engine in ("weir", *BASELINES)}
    timings: dict[str, list[Timing]] = {engine: [] for engine in output_paths}
    for _ in range(runs):
        for output_path in output_paths.values():
            output_path.unlink(missing_ok=True)
        timings["weir"].append(run_weir(weir, WORKLOADS[name], source, output_paths["weir"]))
        for baseline in BASELINES:
            timings[baseline].append(
                run_in_subprocess(run_baseline, baseline, "workloads", name, source, output_paths[baseline])
            )
    for engine in ("weir", "polars"):
        if mismatch := run_in_subprocess(find_difference, output_paths[engine], output_paths["duckdb"]):
            sys.exit(f"{name}: {engine} differs from duckdb: {mismatch}")
    seconds = {engine: statistics.median(run.seconds for run in timings[engine]) for engine in output_paths}
    table_cells = [
        f"{seconds[engine]:.3f} s, {max(run.peak_memory_mib for run in timings[engine]):.0f} MiB"
        for engine in output_paths
    ]
    speedup = min(seconds[baseline] for baseline in BASELINES) / seconds["weir"]
    return f"| {name} | {' | '.join(table_cells)} | {speedup:.1f}x |"


def main() -> None:
    options = create_parser(__doc__, rows=10_000_000, runs=5, names=WORKLOADS).parse_intermixed_args()
    print(f"{options.rows:,} rows, {os.cpu_count()} cores, {VERSIONS}\n")
    print("| Workload | Weir | DuckDB | Polars | Speedup |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        for name in options.workloads or WORKLOADS:
            print(benchmark_workload(options.weir, name, Path(directory), options.rows, options.runs), flush=True)


if __name__ == "__main__":
    main()
