"""Runs a Weir spec over many files on Spark. See docs/guides/spark.md.

Executors compute partials for each file, and merge them by key shard. Only the final merge, on the driver, writes to
the spec's sinks, so Spark can safely retry any task. A "frame" is one serialized partial, including its header.
"""

import argparse
import contextlib
import glob
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from py4j.protocol import Py4JJavaError  # type: ignore[import-untyped]
from pyspark import RDD, SparkConf, SparkContext, SparkFiles

MAGIC = b"WEIRPART"
HEADER_BYTES = 16
EXIT_USAGE_ERROR = 2
MAX_MERGE_ATTEMPTS = 4

# ((shard index, input file index), (id of the task attempt that computed the frame, frame))
ShuffleRecord = tuple[tuple[int, int], tuple[int, bytes]]


class JobError(Exception):
    """An error with a message for the user, and the driver's exit status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)
        self.status = status
        self.message = message

    def __str__(self) -> str:
        # Spark passes only the text of a task's traceback to the driver, where `from_traceback` parses this format.
        return f"weir failed: {json.dumps([self.status, self.message])}"

    @staticmethod
    def from_traceback(traceback: str) -> "JobError | None":
        match = re.search(r'weir failed: (\[\d+, ".*"\])', traceback)
        return JobError(*json.loads(match[1])) if match else None


@dataclass(frozen=True)
class TransferStats:
    """The sizes of the transferred frames before Spark compresses them, summed over all rounds."""

    shuffled_bytes: int
    collected_bytes: int
    round_count: int = 1


@dataclass(frozen=True)
class MergedShard:
    """A merged frame, with the total size of its input frames and the XOR of their task attempt ids."""

    frame: bytes
    shuffled_bytes: int
    attempts_digest: int


@dataclass(frozen=True)
class WeirCommand:
    """A local binary and spec. `directory` is the working directory, to which paths in `params` are relative."""

    binary: str
    spec: str
    params: Sequence[str] = ()
    directory: str = "."
    workers: int | None = None
    allow_identical_inputs: bool = False

    def execute(self, command: str, *arguments: str, stdin: bytes = b"", capture: bool = True) -> bytes:
        command_line = [self.binary, command, self.spec, "--quiet", *(f"--param={param}" for param in self.params)]
        if command == "merge" and self.allow_identical_inputs:
            command_line.append("--allow-identical-inputs")
        # By default Weir uses every core, but other tasks share the executor's cores.
        environment = {"WEIR_WORKERS": str(self.workers)} if self.workers else {}
        try:
            process = subprocess.run(
                [*command_line, *arguments],
                input=stdin,
                stdout=subprocess.PIPE if capture else None,
                stderr=subprocess.PIPE,
                cwd=self.directory,
                env={**os.environ, **environment},
            )
        except OSError as error:
            raise JobError(1, f"cannot start {self.binary}: {error.strerror}") from None
        stderr = process.stderr.decode(errors="replace")
        if process.returncode < 0:
            raise JobError(1, f"{stderr}weir {command} was killed by signal {-process.returncode}")
        if process.returncode:
            raise JobError(process.returncode, stderr.rstrip() or f"weir {command} exited with {process.returncode}")
        sys.stderr.write(stderr)
        return process.stdout or b""

    def compute_partials(self, cell: str, file: str, shards: int, *flags: str) -> list[bytes]:
        output = self.execute("run", "--partials", f"--shards={shards}", f"--input={cell}={file}", *flags)
        frames = []
        start = 0
        while output.startswith(MAGIC, start):
            body_start = start + HEADER_BYTES
            end = body_start + int.from_bytes(output[start + len(MAGIC) : body_start], "little")
            frames.append(output[start:end])
            start = end
        if start != len(output) or len(frames) != shards:
            raise JobError(1, f"{file}: the output of {self.binary} is not {shards} complete frames")
        return frames

    def validate_spec(self, cell: str) -> None:
        """Raises `JobError` if the spec is invalid, or cannot run in two phases with `cell` as its input."""
        # `--log=error` suppresses the warning about the empty input.
        self.compute_partials(cell, os.devnull, 1, "--log=error")


@dataclass(frozen=True)
class Distribution:
    """The `SparkFiles` names of the binary and of the archive that contains the files of `driver_command`."""

    driver_command: WeirCommand
    binary: str
    archive: str

    def get_executor_command(self) -> WeirCommand:
        root = os.path.abspath(SparkFiles.get(self.archive))
        binary = os.path.abspath(SparkFiles.get(self.binary))
        return replace(
            self.driver_command,
            binary=binary,
            spec=root + self.driver_command.spec,
            directory=root + self.driver_command.directory,
        )


def distribute_files(context: SparkContext, weir: WeirCommand, extra_paths: Sequence[str] = ()) -> Distribution:
    """Sends the binary, the spec and `extra_paths`, which are relative to the spec, to the executors."""
    workers = int(context.getConf().get("spark.task.cpus", "1"))
    driver_command = replace(
        weir, spec=os.path.abspath(weir.spec), directory=os.path.abspath(weir.directory), workers=workers
    )
    # Executors that join later also fetch these files, so they are staged in a directory that lives as long as Spark.
    staging = Path(tempfile.mkdtemp(dir=SparkFiles.getRootDirectory()))
    name = f"weir-{uuid.uuid4().hex}"
    shutil.copy(weir.binary, staging / name)
    # Each file keeps its absolute path in the archive, so that `../` and paths in parameters still resolve.
    with zipfile.ZipFile(staging / f"{name}.zip", "w", strict_timestamps=False) as archive:
        archive.writestr(f"{driver_command.directory}/.{name}".lstrip("/"), "")
        for file in sorted({driver_command.spec, *resolve_shipped_files(driver_command.spec, extra_paths)}):
            archive.write(file)
    context.addFile(str(staging / name))
    context.addArchive(str(staging / f"{name}.zip"))
    if __name__ != "__main__":
        # Spark sends the code of the main script with each task, but only the name of an imported module.
        context.addPyFile(__file__)
    return Distribution(driver_command, name, f"{name}.zip")


def resolve_shipped_files(spec: str, extra_paths: Sequence[str]) -> Iterator[str]:
    for extra_path in extra_paths:
        path = os.path.abspath(os.path.join(os.path.dirname(spec), extra_path))
        if os.path.isfile(path):
            yield path
        elif os.path.isdir(path):
            for directory, _, names in os.walk(path, followlinks=True):
                yield from (os.path.join(directory, name) for name in names)
        else:
            raise JobError(EXIT_USAGE_ERROR, f"--ship {extra_path}: {path} does not exist")


@contextlib.contextmanager
def create_round_file(round_state: bytes) -> Iterator[Path]:
    """Yields the path for `--round`. The file does not exist before the first round or after the last."""
    with tempfile.TemporaryDirectory(prefix="weir-round-") as directory:
        path = Path(directory, "round")
        if round_state:
            path.write_bytes(round_state)
        yield path


def run_job(
    context: SparkContext, distribution: Distribution, cell: str, files: Sequence[str], shards: int
) -> TransferStats:
    """Feeds `files` in order to the source `cell`, for as many rounds as Weir needs, and writes the spec's sinks."""
    round_state = b""
    stats = TransferStats(shuffled_bytes=0, collected_bytes=0, round_count=0)
    while round_state or not stats.round_count:
        merged = run_round(context, distribution, cell, files, shards, round_state)
        frames = b"".join(shard.frame for shard in merged)
        weir = replace(distribution.driver_command, workers=None)
        with create_round_file(round_state) as path:
            weir.execute("merge", f"--input={cell}={files[0]}", f"--round={path}", "-", stdin=frames, capture=False)
            round_state = path.read_bytes() if path.exists() else b""
        shuffled_bytes = stats.shuffled_bytes + sum(shard.shuffled_bytes for shard in merged)
        stats = TransferStats(shuffled_bytes, stats.collected_bytes + len(frames), stats.round_count + 1)
    return stats


def run_round(
    context: SparkContext, distribution: Distribution, cell: str, files: Sequence[str], shards: int, round_state: bytes
) -> list[MergedShard]:
    """Makes one pass over `files`, and returns one merged frame per shard."""

    def map_file(indexed_file: tuple[int, str]) -> list[ShuffleRecord]:
        file_index, file = indexed_file
        with create_round_file(round_state) as path:
            frames = distribution.get_executor_command().compute_partials(cell, file, shards, f"--round={path}")
        attempt_id = uuid.uuid4().int
        return [((shard, file_index), (attempt_id, frame)) for shard, frame in enumerate(frames)]

    def merge_shard(shuffle_records: Iterable[ShuffleRecord]) -> Iterator[MergedShard]:
        attempts_digest = 0
        with tempfile.NamedTemporaryFile(prefix="weir-shard-") as spool, create_round_file(round_state) as path:
            for _, (attempt_id, frame) in shuffle_records:
                attempts_digest ^= attempt_id
                spool.write(frame)
            spool.flush()
            # A merge reads no records, but a source may take its schema from a file.
            flags = [f"--input={cell}={files[0]}", f"--round={path}", "--partials", spool.name]
            # The size is part of the result, because a Spark accumulator would count a retried task twice.
            yield MergedShard(
                distribution.get_executor_command().execute("merge", *flags), spool.tell(), attempts_digest
            )

    shuffle_records = context.parallelize(list(enumerate(files)), len(files)).flatMap(map_file)
    # first() and last() depend on the order of the files, which a shuffle does not preserve.
    ordered = shuffle_records.repartitionAndSortWithinPartitions(shards, lambda key: key[0])
    return collect_shards(ordered.mapPartitions(merge_shard))


def collect_shards(shards: "RDD[MergedShard]") -> list[MergedShard]:
    try:
        # If Spark loses a file's frames, it rereads the file but keeps the shards that it has already merged.
        # Weir refuses shards from different reads of a file. A retry reruns only the merges, on the current frames.
        for _ in range(MAX_MERGE_ATTEMPTS):
            merged = shards.collect()
            if len({shard.attempts_digest for shard in merged}) == 1:
                return merged
    except Py4JJavaError as error:
        job_error = JobError.from_traceback(str(error))
        if not job_error:
            raise JobError(1, f"Spark failed: {error.java_exception.getMessage()}") from None
        if job_error.status == EXIT_USAGE_ERROR:
            job_error.message += (
                "\nThis happened on an executor, which has only shared files and those given to --ship."
            )
        raise job_error from None
    raise JobError(1, f"Spark lost shuffled data in each of {MAX_MERGE_ATTEMPTS} merge attempts")


def expand_inputs(inputs: Sequence[str]) -> tuple[str, list[str]]:
    """Returns the cell name and the matching files of the `CELL=GLOB` arguments in `inputs`."""
    cell = inputs[0].partition("=")[0]
    files: dict[str, str] = {}
    for argument in inputs:
        name, _, pattern = argument.partition("=")
        if not name or not pattern or name != cell:
            raise JobError(EXIT_USAGE_ERROR, f"--input {argument}: expected CELL=GLOB, with the same cell each time")
        paths = [pattern] if os.path.isfile(pattern) else glob.glob(pattern, recursive=True)
        matches = sorted(Path(path).absolute() for path in paths if not os.path.isdir(path))
        if not matches:
            raise JobError(EXIT_USAGE_ERROR, f"--input {argument}: no file matches")
        for file in map(str, matches):
            # As in `weir run`, a symlink such as `latest` must not cause a file to be counted twice.
            files.setdefault(os.path.realpath(file), file)
    return cell, list(files.values())


def submit_job(options: argparse.Namespace) -> str:
    binary = shutil.which(options.weir)
    if not binary:
        raise JobError(EXIT_USAGE_ERROR, f"cannot find the executable {options.weir}: pass its path with --weir")
    weir = WeirCommand(
        os.path.abspath(binary), options.spec, options.param, allow_identical_inputs=options.allow_identical_inputs
    )
    # Validates the arguments first, because starting the Spark context can be slow.
    cell, files = expand_inputs(options.input)
    extra_paths = list(resolve_shipped_files(options.spec, options.ship))
    weir.validate_spec(cell)
    with SparkContext(conf=SparkConf().set("spark.log.level", options.spark_log)) as context:
        shards = options.shards or context.defaultParallelism
        stats = run_job(context, distribute_files(context, weir, extra_paths), cell, files, shards)
    return (
        f"files: {len(files):,}, shards: {shards:,}, bytes shuffled: {stats.shuffled_bytes:,}, "
        f"bytes to the driver: {stats.collected_bytes:,}, rounds: {stats.round_count}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("spec")
    add("--input", action="append", required=True, metavar="CELL=GLOB", help="a source and its shared input files")
    add("-p", "--param", action="append", default=[], metavar="NAME=VALUE", help="a parameter of the spec")
    add("--ship", action="append", default=[], metavar="PATH", help="a path to distribute, relative to the spec")
    add("--shards", type=int, metavar="N", help="the number of merge tasks (default: Spark's default parallelism)")
    add("--allow-identical-inputs", action="store_true", help="count input files that have the same content")
    add("--weir", default="weir", metavar="FILE", help="the binary to distribute (default: the one on PATH)")
    # Spark logs a stack trace for each task attempt, which would hide Weir's error message.
    add("--spark-log", default="FATAL", type=str.upper, choices=["FATAL", "ERROR", "WARN", "INFO", "DEBUG"])
    options = parser.parse_args()
    if options.shards is not None and options.shards < 1:
        parser.error("--shards must be 1 or more")
    try:
        print(submit_job(options), file=sys.stderr)
    except JobError as job_error:
        print(job_error.message, file=sys.stderr)
        sys.exit(job_error.status)


if __name__ == "__main__":
    main()
