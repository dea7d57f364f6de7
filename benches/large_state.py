"""Measures state that is larger than memory, and commands by key. See README.md."""

import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
from harness import Timing, create_parser, measure_time, run_in_subprocess
from servers import encode_redis_command, read_peak_memory_mib, start_redis, start_weir

REQUEST_ROWS = 10_000
USAGE_SOURCE = """
[cells.usage]
type = "http_source"
fields = { id = "string", customer = "string", meter = "string", units = "int" }
"""
TOTALS = """
[cells.totals]
type = "aggregate"
select = { events = "count(*)", units = "sum(units)" }
"""
DEDUPE_SPEC = f"""{USAGE_SOURCE}route.Record = "unique"
[cells.unique]
type = "dedupe"
by = ["id"]
ttl = "32d"
route.Record = "totals"
{TOTALS}group_by = ["customer"]
"""
CLOSE_SPEC = f"""{USAGE_SOURCE}route.Record = "totals"{TOTALS}group_by = ["customer", "meter"]"""
GROUP_SPEC = """
[cells.input]
type = "file_source"
path = "input.csv"
fields = { customer = "string", units = "int" }
route.Record = "totals"
[cells.totals]
type = "aggregate"
group_by = ["customer"]
select = { events = "count(*)", units = "sum(units)" }
release_on_end_data = true
route.AggregationResult = "output"
[cells.output]
type = "file_sink"
path = "weir.csv"
"""
CSV_HEADER = b"id,customer,meter,units\n"
# The script makes the check of an id atomic with its increments, and takes one sync for a whole request.
REDIS_SCRIPT = b"""
for index = 1, #ARGV, 3 do
    if redis.call('SET', ARGV[index], '1', 'NX', 'EX', '2764800') then
        redis.call('HINCRBY', ARGV[index + 1], 'events', '1')
        redis.call('HINCRBY', ARGV[index + 1], 'units', ARGV[index + 2])
    end
end
return 0
"""
REDIS_QUERY = b"return tonumber(redis.call('HGET', ARGV[1], 'units') or 0)"
GROUP_BUDGET = "512MiB"
DUCKDB_SETTINGS = (
    f"set memory_limit = '{GROUP_BUDGET}'",
    f"set memory_limit = '{GROUP_BUDGET}'; set threads = 1",
    "set memory_limit = '1GiB'",
)


def check_equal(actual: object, expected: object) -> None:
    if actual != expected:
        sys.exit(f"expected {expected}, got {actual}")


def compare_dedupe(weir: str, directory: Path, rows: int, runs: int) -> None:
    """Posts events with random ids for `rows / 4` customers. Every twentieth request is sent again later."""
    del runs
    generator = random.Random(1)
    weir_requests: list[bytes] = []
    redis_requests: list[bytes] = []
    expected_units = {b"c%d" % number: 0 for number in range(100)}
    for index in range(rows // REQUEST_ROWS):
        events = [
            (
                b"%032x" % generator.getrandbits(128),
                b"c%d" % (rows // 4 * generator.random() ** 3),
                b"%d" % (1000 * generator.random()),
            )
            for _ in range(REQUEST_ROWS)
        ]
        for _, customer, units in events:
            if customer in expected_units:
                expected_units[customer] += int(units)
        weir_requests.append(CSV_HEADER + b"".join(b"%b,%b,api,%b\n" % event for event in events))
        values = [value for event in events for value in event]
        redis_requests.append(encode_redis_command(b"EVAL", REDIS_SCRIPT, b"0", *values))
        if index % 20 == 19:
            weir_requests.append(weir_requests[index // 2])
            redis_requests.append(redis_requests[index // 2])

    def measure_rate(requests: list[bytes], send: Callable[[bytes], object], query: Callable[[bytes], int]) -> float:
        start_time = time.perf_counter()
        for request in requests:
            send(request)
        check_equal({customer: query(customer) for customer in expected_units}, expected_units)
        return len(requests) * REQUEST_ROWS / (time.perf_counter() - start_time)

    print("| Server | Events/s | Peak memory |\n|---|---|---|")
    for flags in ([], ["--memory-budget=256MiB"]):
        with (
            tempfile.TemporaryDirectory(dir=directory) as state,
            start_weir(weir, DEDUPE_SPEC, Path(state), flags) as daemon,
        ):

            def query_weir(customer: bytes) -> int:
                groups = daemon.call_cell("GET", "totals/state", where=f"customer = '{customer.decode()}'")
                return sum(group["units"] for group in groups)

            rate = measure_rate(weir_requests, partial(daemon.call_cell, "POST", "usage/records"), query_weir)
            print(f"| {' '.join(['Weir', *flags])} | {rate:,.0f} | {read_peak_memory_mib(daemon.process):,.0f} MiB |")
    with start_redis(directory) as redis:

        def query_redis(customer: bytes) -> int:
            return redis.call_for_integer(encode_redis_command(b"EVAL", REDIS_QUERY, b"0", customer))

        rate = measure_rate(redis_requests, redis.call_for_integer, query_redis)
        print(f"| Redis | {rate:,.0f} | {read_peak_memory_mib(redis.process):,.0f} MiB |")


def measure_keyed_commands(weir: str, directory: Path, rows: int, runs: int) -> None:
    """Queries and closes single customers in a state of `rows / 2` keys, which has two meters for each customer."""
    customer_count = rows // 4
    with start_weir(weir, CLOSE_SPEC, directory) as daemon:
        for start in range(0, customer_count, REQUEST_ROWS):
            numbers = range(start, start + REQUEST_ROWS)
            lines = b"".join(b",c%d,api,1\n,c%d,disk,2\n" % (number, number) for number in numbers)
            daemon.call_cell("POST", "usage/records", CSV_HEADER + lines)
        customers = iter(random.Random(1).sample(range(customer_count), 400 * runs))
        print("| Request | Median | Maximum |\n|---|---|---|")
        for name, method, path, query in (
            ("Query", "GET", "totals/state", {}),
            ("Release with reset", "POST", "totals/release", {"reset": "true"}),
        ):
            for scope, condition, units in (("one key", " and meter = 'api'", 1), ("one key prefix", "", 3)):
                milliseconds = []
                for _ in range(100 * runs):
                    start_time = time.perf_counter()
                    where = f"customer = 'c{next(customers)}'{condition}"
                    groups = daemon.call_cell(method, path, b"", where=where, **query)
                    milliseconds.append(1000 * (time.perf_counter() - start_time))
                    check_equal(sum(group["units"] for group in groups), units)
                print(f"| {name} of {scope} | {statistics.median(milliseconds):.1f} ms | {max(milliseconds):.1f} ms |")


def run_duckdb(directory: Path, statement: str, settings: str) -> Timing | None:
    """Returns None if DuckDB runs out of memory."""
    connection = duckdb.connect(config={"temp_directory": str(directory / "duckdb")})
    connection.sql(f"set enable_progress_bar = false; set preserve_insertion_order = false; {settings}")
    try:
        return measure_time(lambda: connection.sql(statement))
    except duckdb.OutOfMemoryException:
        return None


def compute_checksum(path: Path) -> object:
    duckdb.execute("set enable_progress_bar = false")
    return duckdb.execute(f"select count(*), sum(hash(customer, events, units)) from '{path}'").fetchall()


def compare_group_by(weir: str, directory: Path, rows: int, runs: int) -> None:
    """Groups a CSV file in which each of `2.5 * rows` rows has its own key."""
    input_path = directory / "input.csv"
    # The multiplier is odd, so it permutes the 32-bit integers.
    keys = f"select 'c' || (range * 2654435761 % 4294967296) customer, range % 1000 units from range({rows * 5 // 2})"
    run_in_subprocess(run_duckdb, directory, f"copy ({keys}) to '{input_path}'", "")
    (directory / "group.toml").write_text(GROUP_SPEC)
    memory_report = directory / "memory"
    command = ["/usr/bin/time", "--format=%M", f"--output={memory_report}", weir, "run", "--quiet", "group.toml"]
    command.append(f"--memory-budget={GROUP_BUDGET}")
    scan = f"read_csv('{input_path}', columns = {{customer: 'varchar', units: 'bigint'}}, header = true)"
    query = f"select customer, count(*) events, sum(units) units from {scan} group by customer"
    statement = f"copy ({query}) to '{directory / 'duckdb.csv'}'"
    timings: dict[str, list[Timing]] = {engine: [] for engine in ("Weir", *DUCKDB_SETTINGS)}
    for _ in range(runs):
        timing = measure_time(lambda: subprocess.run(command, cwd=directory, check=True))
        timings["Weir"].append(timing._replace(peak_memory_mib=int(memory_report.read_text()) / 1024))
        expected_checksum = run_in_subprocess(compute_checksum, directory / "weir.csv")
        for settings in DUCKDB_SETTINGS:
            if duckdb_timing := run_in_subprocess(run_duckdb, directory, statement, settings):
                timings[settings].append(duckdb_timing)
                check_equal(run_in_subprocess(compute_checksum, directory / "duckdb.csv"), expected_checksum)
    print("| Weir, or DuckDB's settings | Time | Peak memory |\n|---|---|---|")
    for engine, results in timings.items():
        if not results:
            print(f"| {engine} | Out of memory | |")
            continue
        seconds = statistics.median(result.seconds for result in results)
        print(f"| {engine} | {seconds:.1f} s | {max(result.peak_memory_mib for result in results):.0f} MiB |")


# A subprocess inherits the peak memory of this process, so the benchmark that allocates most is last.
BENCHMARKS = {"group": compare_group_by, "close": measure_keyed_commands, "dedupe": compare_dedupe}


def main() -> None:
    options = create_parser(__doc__, rows=20_000_000, runs=3, names=BENCHMARKS).parse_intermixed_args()
    for name in options.workloads or BENCHMARKS:
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](options.weir, Path(directory), options.rows, options.runs)
        print(flush=True)


if __name__ == "__main__":
    main()
