"""Runs a workload in Weir, DuckDB or Polars, from its input file to a CSV file."""

import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO

import duckdb
import polars as pl
from harness import Timing, measure_time
from inputs import INPUTS, TIME
from workload import Workload, build_cells, write_spec

VERSIONS = f"DuckDB {duckdb.__version__}, Polars {pl.__version__}"


@contextmanager
def open_input_pipe(workload: Workload, source: Path) -> Iterator[IO[bytes] | None]:
    if workload.reads_stdin:
        with subprocess.Popen(["cat", source], stdout=subprocess.PIPE) as cat:
            yield cat.stdout
    else:
        yield None


def run_weir(weir: str, workload: Workload, source: Path, output_path: Path) -> Timing:
    spec = write_spec(output_path.with_suffix(".toml"), workload, build_cells(workload, source, output_path))
    # A child inherits its parent's peak RSS, so the small `time` process is the parent that measures Weir.
    memory_report = output_path.with_suffix(".memory")
    command = ["/usr/bin/time", "--format=%M", f"--output={memory_report}", weir, "run", "--quiet", spec]
    with open_input_pipe(workload, source) as pipe:
        timing = measure_time(lambda: subprocess.run(command, stdin=pipe, check=True))
    return timing._replace(peak_memory_mib=int(memory_report.read_text()) / 1024)


def build_duckdb_scan(source: Path, pipe: IO[bytes] | None = None) -> str:
    columns = {name: column_type.duckdb for name, (column_type, _) in INPUTS[source.name].columns.items()}
    scan_arguments = f"'{f'/dev/fd/{pipe.fileno()}' if pipe else source}', columns = {columns}, auto_detect = false"
    readers = {".jsonl": f"read_json({scan_arguments})", ".parquet": f"read_parquet('{source}')"}
    return readers.get(source.suffix, f"read_csv({scan_arguments}, header = true)")


def scan_with_polars(source: Path, pipe: IO[bytes] | None = None) -> pl.LazyFrame:
    if source.suffix == ".parquet":
        return pl.scan_parquet(source)
    column_types = {name: column_type for name, (column_type, _) in INPUTS[source.name].columns.items()}
    schema = pl.Schema({name: column_type.polars for name, column_type in column_types.items()})
    frame = (pl.scan_ndjson if source.suffix == ".jsonl" else pl.scan_csv)(
        pipe.read() if pipe else source, schema=schema
    )
    timestamp_columns = pl.col(name for name, column_type in column_types.items() if column_type is TIME)
    return frame.with_columns(
        timestamp_columns.str.to_datetime("%Y-%m-%dT%H:%M:%S.%3fZ", time_unit="us", time_zone="UTC", cache=False)
    )


def run_duckdb(workload: Workload, source: Path, output_path: Path) -> Timing:
    duckdb.sql("set enable_progress_bar = false; set preserve_insertion_order = false; set timezone = 'UTC'")
    # DuckDB underestimates a CSV file's rows, and would run an as-of join as a much slower nested loop.
    duckdb.sql("set asof_loop_join_threshold = 0")
    duckdb.sql(f"set temp_directory = '{output_path.with_suffix('.spill')}'")
    if workload.table:
        duckdb.sql(f"create view lookup as from {build_duckdb_scan(source.with_name(workload.table))}")
    with open_input_pipe(workload, source) as pipe:
        duckdb.sql(f"create view usage as from {build_duckdb_scan(source, pipe)}")
        return measure_time(lambda: duckdb.execute(f"copy ({workload.sql}) to '{output_path}'"))


def run_polars(workload: Workload, source: Path, output_path: Path) -> Timing:
    plan = workload.polars
    assert plan
    tables = [scan_with_polars(source.with_name(workload.table))] if workload.table else []
    with open_input_pipe(workload, source) as pipe:
        return measure_time(
            lambda: plan(scan_with_polars(source, pipe), *tables).sink_csv(output_path, engine="streaming")
        )


BASELINES = {"duckdb": run_duckdb, "polars": run_polars}


def run_baseline(baseline: str, module: str, name: str, source: Path, output_path: Path) -> Timing:
    """The subprocess entry point. Looks up `name` in `module.WORKLOADS`, because a Polars plan cannot be pickled."""
    workloads: Mapping[str, Workload] = import_module(module).WORKLOADS
    return BASELINES[baseline](workloads[name], source, output_path)
