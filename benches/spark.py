"""Compares the Spark driver with Spark SQL on the same executors, and checks that the results match. See README.md."""

import json
import os
import statistics
import sys
import tempfile
import time
from collections import Counter
from itertools import islice
from pathlib import Path

from comparison import find_difference
from harness import create_parser, run_in_subprocess
from inputs import generate_input
from pyspark import SparkConf
from pyspark.sql import SparkSession
from workload import build_cells, write_spec
from workloads import WORKLOADS

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "deploy" / "spark"))

import local_cluster
import weir_spark

WORKLOAD_NAMES = ["few_keys", "long_keys", "many_keys"]
ENGINES = ["weir", "sql"]
SCHEMA = "at timestamp, account string, site string, model string, tokens bigint, cost double, device string"
SHARD_COUNT = 2


def split_input(rows: int, count: int) -> list[str]:
    """Splits `usage.csv` into `count` files, and returns their paths."""
    source = run_in_subprocess(generate_input, "usage.csv", rows)
    directory = source.with_name(f"split-{count}")
    if not directory.exists():
        staging_directory = Path(tempfile.mkdtemp(dir=source.parent))
        with source.open("rb") as lines:
            header = next(lines)
            for number in range(count):
                with (staging_directory / f"{number:04}.csv").open("wb") as part:
                    part.write(header)
                    part.writelines(islice(lines, -(-rows // count)))
        staging_directory.rename(directory)
        os.sync()
    return sorted(map(str, directory.iterdir()))


def benchmark_workload(
    spark: SparkSession, weir: str, name: str, files: list[str], directory: Path, runs: int
) -> dict[str, float]:
    context = spark.sparkContext
    workload = WORKLOADS[name]
    weir_output = directory / f"{name}.csv"
    sql_output = directory / name
    cells = build_cells(workload, Path(workload.file), weir_output)
    cells["usage"]["path"] = files[0]
    distribution = weir_spark.distribute_files(
        context, weir_spark.WeirCommand(weir, write_spec(weir_output.with_suffix(".toml"), workload, cells))
    )
    assert workload.sql
    timings: dict[str, list[float]] = {engine: [] for engine in ENGINES}
    for run in range(1 + runs):
        for engine in ENGINES:
            context.setJobGroup(f"{name} {engine} {run}", name)
            start_time = time.perf_counter()
            if engine == "weir":
                weir_spark.run_job(context, distribution, "usage", files, SHARD_COUNT)
            else:
                spark.sql(workload.sql).write.csv(str(sql_output), mode="overwrite", header=True)
            timings[engine].append(time.perf_counter() - start_time)
    if mismatch := run_in_subprocess(find_difference, weir_output, sql_output / "*.csv"):
        sys.exit(f"{name}: the results differ: {mismatch}")
    # The first run is discarded, because it warms up the JVM and fetches the binary.
    return {engine: statistics.median(seconds[1:]) for engine, seconds in timings.items()}


def read_transferred_bytes(log: Path) -> Counter[str]:
    """Returns the bytes that each job group shuffled or sent to the driver, according to Spark's event `log`."""
    job_groups: dict[int, str] = {}
    transferred_bytes: Counter[str] = Counter()
    for event in map(json.loads, log.read_text().splitlines()):
        if event["Event"] == "SparkListenerStageSubmitted":
            job_groups[event["Stage Info"]["Stage ID"]] = event["Properties"].get("spark.jobGroup.id", "")
        elif metrics := event.get("Task Metrics"):
            shuffled = metrics["Shuffle Write Metrics"]["Shuffle Bytes Written"]
            transferred_bytes[job_groups[event["Stage ID"]]] += shuffled + metrics["Result Size"]
    return transferred_bytes


def main() -> None:
    arguments = create_parser(__doc__, rows=10_000_000, runs=3, names=WORKLOAD_NAMES)
    arguments.add_argument("--files", type=int, default=4)
    options = arguments.parse_intermixed_args()
    weir = options.weir
    files = split_input(options.rows, options.files)
    load = os.getloadavg()[0]
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        local_cluster.configure_environment(directory)
        (directory / "events").mkdir()
        settings = {
            **local_cluster.SETTINGS,
            "spark.eventLog.enabled": "true",
            "spark.eventLog.dir": str(directory / "events"),
            "spark.eventLog.compress": "false",
            "spark.eventLog.rolling.enabled": "false",
            "spark.sql.warehouse.dir": str(directory / "warehouse"),
            # The defaults would give Spark SQL more tasks than two cores need, and a larger shuffle.
            "spark.sql.shuffle.partitions": str(SHARD_COUNT),
            "spark.sql.files.maxPartitionBytes": str(max(map(os.path.getsize, files))),
        }
        with SparkSession.Builder().config(conf=SparkConf().setAll(list(settings.items()))).getOrCreate() as spark:
            print(f"{options.rows:,} rows in {len(files)} files, Spark {spark.version}, load {load:.1f} at the start\n")
            spark.read.csv(files, schema=SCHEMA, header=True).createTempView("usage")
            seconds = {
                name: benchmark_workload(spark, weir, name, files, directory, options.runs)
                for name in options.workloads or WORKLOAD_NAMES
            }
        transferred_bytes = read_transferred_bytes(next((directory / "events").glob("app-*")))
    print("| Workload | Weir | Spark SQL | Speedup | Weir, kB per million rows | Spark SQL, kB per million rows |")
    print("|---|---|---|---|---|---|")
    for name, engine_seconds in seconds.items():
        times = " | ".join(f"{engine_seconds[engine]:.2f} s" for engine in ENGINES)
        sizes = " | ".join(
            f"{transferred_bytes[f'{name} {engine} 1'] * 1000 / options.rows:,.1f}" for engine in ENGINES
        )
        print(f"| {name} | {times} | {engine_seconds['sql'] / engine_seconds['weir']:.1f}x | {sizes} |")


if __name__ == "__main__":
    main()
