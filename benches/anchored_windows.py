"""Compares monthly windows by customer with calendar months, and checks them against DuckDB. See README.md."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb
from harness import Timing, create_parser, measure_time
from inputs import SUBSCRIPTION_COUNTS, generate_input

SPEC = """
[cells.input]
type = "file_source"
path = "{path}"
fields = {{ at = "timestamp", customer = "string", units = "int", signup = "timestamp", zone = "string" }}
route.Record = "periods"
[cells.periods]
type = "window"
time = "at"
size = "1 month"
wait = "1h"
group_by = ["customer"]
select = {{ events = "count(*)", units = "sum(units)" }}
route.AggregationResult = "output"
{settings}
[cells.output]
type = "file_sink"
path = "output.csv"
"""
# A source decodes only the fields that are read, so the second variant separates decoding from windowing.
VARIANTS = {
    "Calendar months": 'timezone = "Europe/Paris"',
    "The same, reading both fields": 'timezone = "Europe/Paris"\nwhere = "signup is not null and zone is not null"',
    "Anchored": 'anchor = "signup"\ntimezone_field = "zone"',
}
EXPECTED_ROWS = """
with local as (
    select customer, units, zone, timezone(zone, "at") as wall_time, timezone(zone, signup) as anchor from '{path}'
), counted as (
    select *, datediff('month', anchor, wall_time)::int as month_count from local
)
select
    timezone(zone, anchor + to_months(month_count - (anchor + to_months(month_count) > wall_time)::int)) window_start,
    customer, count(*) events, sum(units)::bigint units
from counted group by all
"""


def check_output(input_path: Path, output_path: Path) -> None:
    with duckdb.connect() as database:
        database.sql("set enable_progress_bar = false")
        checksums = [
            database.sql(f"select count(*), sum(hash(window_start, customer, events, units)) from {rows}").fetchall()
            for rows in (f"({EXPECTED_ROWS.format(path=input_path)})", f"'{output_path}'")
        ]
    if checksums[0] != checksums[1]:
        sys.exit(f"expected the checksum {checksums[0]}, got {checksums[1]}")


def measure_variants(weir: str, directory: Path, input_path: Path, runs: int) -> list[list[Timing]]:
    """Returns the timings of each of `VARIANTS`, which are run in turn."""
    timings: list[list[Timing]] = [[] for _ in VARIANTS]
    run_weir = partial(subprocess.run, [weir, "run", "--quiet", "spec.toml"], cwd=directory, check=True)
    for _ in range(runs):
        for results, settings in zip(timings, VARIANTS.values(), strict=True):
            (directory / "spec.toml").write_text(SPEC.format(path=input_path, settings=settings))
            results.append(measure_time(run_weir))
    check_output(input_path, directory / "output.csv")
    return timings


def format_timings(timings: list[Timing]) -> str:
    seconds = statistics.median(timing.seconds for timing in timings)
    cpu_seconds = statistics.median(timing.cpu_seconds for timing in timings)
    return f"{seconds:.2f} s ({cpu_seconds:.2f} s CPU)"


def main() -> None:
    options = create_parser(__doc__, rows=20_000_000, runs=5).parse_args()
    print(f"| Customers | {' | '.join(VARIANTS)} |\n|---|{'---|' * len(VARIANTS)}")
    for customer_count in SUBSCRIPTION_COUNTS:
        input_path = generate_input(f"subscriptions-{customer_count}.csv", options.rows)
        with tempfile.TemporaryDirectory() as directory:
            timings = measure_variants(options.weir, Path(directory), input_path, options.runs)
        print(f"| {customer_count:,} | {' | '.join(map(format_timings, timings))} |", flush=True)


if __name__ == "__main__":
    main()
