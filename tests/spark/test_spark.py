"""Runs the Spark driver on a local cluster, and compares its output with `weir run` over the same files."""

import os
import random
import shlex
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path

from pyspark import SparkConf, SparkContext

DEPLOY = Path(__file__).resolve().parents[2] / "deploy" / "spark"
sys.path.insert(0, str(DEPLOY))

import local_cluster  # noqa: E402
import weir_spark  # noqa: E402

WEIR = os.path.abspath(os.environ["WEIR"])
DRIVER = str(DEPLOY / "weir_spark.py")
FILE_COUNT = 5
SHARD_COUNT = 3

SPEC_PREFIX = """
[params]
output = "out.csv"

[cells.usage]
type = "file_source"
path = "../usage/*.csv"
fields = { at = "timestamp", account = "string", model = "string", units = "int" }
route.Record = "cell"

[cells.out]
type = "file_sink"
path = "${output}"

[cells.cell]
"""
RELEASE_KEYS = """
release_on_end_data = true
route.AggregationResult = "out"
"""
SPECS = {
    "aggregate": f"""
type = "aggregate"
group_by = ["account"]
select = {{ total = "sum(units)", opening = "first(units)", closing = "last(units)", kinds = "count(distinct model)" }}
order_by = ["total desc", "account"]
limit = 25
{RELEASE_KEYS}""",
    "rollup": f"""
type = "rollup"
time = "at"
every = "hour..month"
group_by = ["model"]
select = {{ calls = "count(*)", total = "sum(units)", closing = "last(units)" }}
{RELEASE_KEYS}""",
    "lua": f"""
type = "lua"
script = "lua/squares.lua"
function = "squares"
group_by = ["account"]
parallel = true
{RELEASE_KEYS}""",
    "join": f"""
type = "join"
table = "prices"
on = ["model"]
route.Record = "bills"

[cells.prices]
type = "file_source"
path = "../prices.csv"
fields = {{ model = "string", price = "decimal(6,2)" }}
route.Record = "cell"

[cells.bills]
type = "aggregate"
group_by = ["account"]
select = {{ due = "sum(units * price)", closing = "last(model)" }}
order_by = ["account"]
{RELEASE_KEYS}""",
    "kmeans": f"""
type = "kmeans"
position = ["units"]
k = 2
iterations = 2
id = "model"
{RELEASE_KEYS}""",
    "waiting": """
type = "window"
time = "at"
size = "1h"
wait = "1m"
select.calls = "count(*)"
route.AggregationResult = "out"
""",
}
LUA_SCRIPT = """
local square = require("square")
function squares(stream)
  return stream:map(function(rec) return square(rec.units) end):reduce(math.sum)
end
"""
# Each phase fails once, after writing part of its output. The atomic `mkdir` makes exactly one task fail.
FLAKY_WRAPPER = """#!/bin/sh
case "$*" in
*--partials*) if mkdir {markers}/"$1" 2>/dev/null; then {weir} "$@" | head -c 20; exit 1; fi ;;
esac
exec {weir} "$@"
"""
# The first merges delete the shuffle files to simulate a lost executor, so the last shard cannot be fetched.
SHUFFLE_LOSS_WRAPPER = """#!/bin/sh
echo "$1" >>{directory}/calls
if [ "$1" = merge ] && [ ! -e {directory}/lost ]; then
    find {directory} -name 'shuffle_*' -delete 2>/dev/null
    touch {directory}/lost
fi
exec {directory}/weir "$@"
"""

directory: Path


def setUpModule() -> None:
    global directory
    directory = Path(unittest.enterModuleContext(tempfile.TemporaryDirectory(prefix="weir-spark-")))
    local_cluster.configure_environment(directory)
    # These JVMs are too short-lived to benefit from the optimising compiler.
    os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
    # Spark copies the binary several times for each test, and most of a debug build is symbols.
    subprocess.run(["strip", "-o", directory / "weir", WEIR], check=True, timeout=60)
    header = "at,account,model,units\n"
    files = {
        **{f"specs/{name}.toml": SPEC_PREFIX + cells for name, cells in SPECS.items()},
        "specs/lua/squares.lua": LUA_SCRIPT,
        "specs/lua/square.lua": "return function(n) return n * n end",
        "prices.csv": "model,price\n" + "".join(f"m{model},{model}.25\n" for model in range(7)),
        "bad.csv": f"{header}2026-05-04T10:00:00Z,a1,m1,plenty\n",
    }
    random_int = random.Random(1).randrange
    # The first file is slow and one is empty, so that tasks do not finish in the order of the files.
    for index, rows in enumerate([20_000, 300, 0, 300, 300]):
        files[f"usage/{index}.csv"] = header + "".join(
            f"2026-05-{random_int(1, 4):02}T{random_int(24):02}:{random_int(60):02}:00Z,"
            f"a{random_int(200)},m{random_int(7)},{random_int(1000)}\n"
            for _ in range(rows)
        )
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    (directory / "usage/latest.csv").symlink_to("1.csv")


def run_locally(name: str) -> list[str]:
    subprocess.run([WEIR, "run", "--quiet", directory / f"specs/{name}.toml"], check=True, timeout=60)
    rows = (directory / "specs/out.csv").read_text().splitlines()
    assert len(rows) > 2
    return rows


class ClusterTest(unittest.TestCase):
    """These tests share one cluster, because it is slow to start."""

    context: SparkContext

    @classmethod
    def setUpClass(cls) -> None:
        cls.context = SparkContext(conf=SparkConf().setAll(list(local_cluster.SETTINGS.items())))
        cls.addClassCleanup(cls.context.stop)

    def setUp(self) -> None:
        self.output = directory / f"{self.id()}.csv"

    def run_on_cluster(
        self, name: str, shipped_paths: Sequence[str] = (), binary: str = "weir", extra_inputs: Sequence[str] = ()
    ) -> list[str]:
        weir = weir_spark.WeirCommand(
            str(directory / binary), str(directory / f"specs/{name}.toml"), [f"output={self.output}"]
        )
        cell, files = weir_spark.expand_inputs(
            [f"usage={directory}/{pattern}" for pattern in ["usage/*.csv", *extra_inputs]]
        )
        stats = weir_spark.run_job(
            self.context, weir_spark.distribute_files(self.context, weir, shipped_paths), cell, files, SHARD_COUNT
        )
        self.assertGreater(stats.shuffled_bytes, stats.collected_bytes)
        return self.output.read_text().splitlines()

    def test_aggregate_preserves_file_order_and_applies_limit_once(self) -> None:
        self.assertEqual(self.run_on_cluster("aggregate"), run_locally("aggregate"))

    def test_rollup_matches_local_run(self) -> None:
        self.assertCountEqual(self.run_on_cluster("rollup"), run_locally("rollup"))

    def test_parallel_udf_with_module_matches_local_run(self) -> None:
        self.assertCountEqual(self.run_on_cluster("lua", shipped_paths=["lua"]), run_locally("lua"))

    def test_retried_tasks_are_counted_once(self) -> None:
        for name in ["aggregate", "kmeans"]:
            markers = directory / f"markers-{name}"
            flaky = directory / "flaky"
            markers.mkdir()
            flaky.write_text(FLAKY_WRAPPER.format(markers=shlex.quote(str(markers)), weir=shlex.quote(WEIR)))
            flaky.chmod(0o755)
            self.assertEqual(self.run_on_cluster(name, binary="flaky"), run_locally(name))
            self.assertCountEqual(os.listdir(markers), ["run", "merge"])

    def test_geo_command_spec_matches_local_run(self) -> None:
        columns = ["-Dlatitude_key=units", "-Dlongitude_key=units", "-Dtime_key=at", "--input=usage/*.csv"]
        command = [WEIR, "geo", "combination", *columns, "--input-class=plain"]
        rows, spec = (
            subprocess.run([*command, *flags], cwd=directory, check=True, capture_output=True, text=True).stdout
            for flags in [[], ["--print-spec"]]
        )
        (directory / "geo.toml").write_text(spec.replace('type = "file_sink"', 'type = "file_sink"\npath = "geo.csv"'))
        distribution = weir_spark.distribute_files(
            self.context, weir_spark.WeirCommand(str(directory / "weir"), str(directory / "geo.toml"))
        )
        weir_spark.run_job(
            self.context, distribution, *weir_spark.expand_inputs([f"input={directory}/usage/*.csv"]), SHARD_COUNT
        )
        self.assertCountEqual((directory / "geo.csv").read_text().splitlines(), rows.splitlines())

    def test_files_reread_after_shuffle_loss_are_counted_once(self) -> None:
        (directory / "lossy").write_text(SHUFFLE_LOSS_WRAPPER.format(directory=shlex.quote(str(directory))))
        (directory / "lossy").chmod(0o755)
        self.assertEqual(self.run_on_cluster("aggregate", binary="lossy"), run_locally("aggregate"))
        self.assertIn("run", (directory / "calls").read_text().partition("merge")[2])

    def test_invalid_record_reports_weir_error_and_writes_no_output(self) -> None:
        with self.assertRaises(weir_spark.JobError) as raised:
            self.run_on_cluster("aggregate", extra_inputs=["bad.csv"])
        self.assertEqual(raised.exception.status, 1)
        self.assertRegex(raised.exception.message, r"bad\.csv")
        self.assertIn("plenty", raised.exception.message)
        self.assertNotRegex(raised.exception.message, r"Traceback|org\.apache")
        self.assertFalse(self.output.exists())

    def test_duplicate_input_is_refused_unless_allowed(self) -> None:
        (directory / "copy.csv").write_bytes((directory / "usage/1.csv").read_bytes())
        with self.assertRaises(weir_spark.JobError) as raised:
            self.run_on_cluster("aggregate", extra_inputs=["copy.csv"])
        self.assertRegex(raised.exception.message, r"copy\.csv repeats the records of .*1\.csv")
        self.assertFalse(self.output.exists())

        spec = str(directory / "specs/aggregate.toml")
        weir = weir_spark.WeirCommand(
            str(directory / "weir"), spec, [f"output={self.output}"], allow_identical_inputs=True
        )
        files = [str(directory / "usage/1.csv"), str(directory / "copy.csv")]
        weir_spark.run_job(self.context, weir_spark.distribute_files(self.context, weir), "usage", files, SHARD_COUNT)
        self.assertTrue(self.output.exists())

    def test_missing_script_error_suggests_ship_option(self) -> None:
        with self.assertRaises(weir_spark.JobError) as raised:
            self.run_on_cluster("lua")
        self.assertEqual(raised.exception.status, 2)
        self.assertRegex(raised.exception.message, r"(?s)lua.*--ship")


class CommandLineTest(unittest.TestCase):
    def run_driver(self, launcher: Sequence[str], arguments: str) -> subprocess.CompletedProcess[str]:
        command = [*launcher, DRIVER, "--weir", "./weir", *arguments.split()]
        return subprocess.run(
            command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=180
        )

    def test_spark_submit_ships_table_outside_spec_directory(self) -> None:
        settings = [f"--conf={name}={value}" for name, value in local_cluster.SETTINGS.items()]
        # A second cluster would double the time of these tests.
        launcher = [f"{os.environ['SPARK_HOME']}/bin/spark-submit", "--master=local[2]", *settings]
        process = self.run_driver(
            launcher, "specs/join.toml --input usage=usage/*.csv --ship ../prices.csv -p output=due.csv"
        )
        self.assertEqual(process.returncode, 0, process.stdout)
        self.assertRegex(process.stdout, rf"files: {FILE_COUNT}, shards: 2, bytes shuffled: [1-9]")
        self.assertEqual((directory / "due.csv").read_text().splitlines(), run_locally("join"))

    def test_invalid_arguments_fail_before_spark_starts(self) -> None:
        for arguments, message in {
            "specs/waiting.toml --input usage=usage/*.csv": "wait",
            "specs/rollup.toml --input usage=usage/*.json": "no file matches",
            "specs/rollup.toml --input usage/1.csv": "expected CELL=GLOB",
            "specs/lua.toml --input usage=usage/*.csv --ship absent.lua": "--ship absent.lua",
        }.items():
            with self.subTest(arguments):
                process = self.run_driver([sys.executable], arguments)
                self.assertEqual(process.returncode, 2, process.stdout)
                self.assertRegex(process.stdout, rf"{message}\b")
                self.assertNotIn("Traceback", process.stdout)
