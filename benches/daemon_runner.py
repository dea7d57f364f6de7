"""Runs a workload in a daemon: posts its input file over HTTP, and reads the results back."""

import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from engines import open_input_pipe
from harness import Timing, get_cpu_seconds, measure_time
from workload import AGGREGATING_CELL_TYPES, Cell, Workload, build_cells, write_spec

# Keys that a daemon requires. Neither duration elapses while the file is being posted.
REQUIRED_DAEMON_KEYS: dict[str, Cell] = {"dedupe": {"ttl": "1 day"}, "window": {"wait": "100 days"}}
# Cell types that cause results to be emitted before the input has ended.
EARLY_EMITTING_CELL_TYPES = {"window", "period", "trigger"}


def get_unsupported_reason(workload: Workload) -> str | None:
    """Returns the reason why `workload` cannot run in a daemon, or None if it can."""
    if workload.file.endswith(".parquet"):
        return "a daemon does not accept Parquet"
    if any(cell["type"] in AGGREGATING_CELL_TYPES for cell in workload.chain[:-1]):
        return "its release would send every record back to the caller"
    return None


def build_daemon_cells(workload: Workload, source: Path, output_path: Path) -> dict[str, Cell]:
    cells = {
        name: REQUIRED_DAEMON_KEYS.get(cell["type"], {}) | cell
        for name, cell in build_cells(workload, source, output_path).items()
    }
    del cells["usage"]["path"]
    cells["usage"]["type"] = "http_source"
    for cell in cells.values():
        cell.pop("release_on_end_data", None)
    return cells


def run_in_daemon(weir: str, workload: Workload, source: Path, output_path: Path) -> Timing:
    """Writes to `output_path` the rows that the sink received, followed by the last cell's current results."""
    needs_query = workload.chain[-1]["type"] in AGGREGATING_CELL_TYPES
    writes_to_sink = not needs_query or any(cell["type"] in EARLY_EMITTING_CELL_TYPES for cell in workload.chain)
    with tempfile.TemporaryDirectory(dir=output_path.parent) as directory_name:
        directory = Path(directory_name)
        start_cpu_seconds = get_cpu_seconds()
        spec = write_spec(directory / "bench.toml", workload, build_daemon_cells(workload, source, output_path))
        state_flag = f"--state={directory / 'state'}"
        query_output = directory / "held.csv"
        # Excludes WEIR_URL and similar variables, so that clients find the daemon through its state directory.
        environment = {"PATH": os.defpath}
        run_client = partial(subprocess.run, check=True, env=environment, stderr=subprocess.PIPE, text=True)
        serve_command = [weir, "serve", spec, state_flag, "--listen=127.0.0.1:0", "--log=warn"]
        with (
            subprocess.Popen(serve_command, stdout=subprocess.PIPE, env=environment) as daemon,
            open_input_pipe(workload, source) as pipe,
        ):

            def ingest_and_collect() -> None:
                send_command = [weir, "send", state_flag, "bench/usage", *([] if pipe else [str(source)])]
                run_client(send_command, stdin=pipe, stdout=subprocess.DEVNULL)
                if needs_query:
                    with query_output.open("wb") as rows:
                        run_client([weir, "query", state_flag, f"bench/cell{len(workload.chain) - 1}"], stdout=rows)
                if writes_to_sink:
                    # A sink writes only after a checkpoint, and a shutdown takes one immediately.
                    daemon.terminate()
                    daemon.wait()

            try:
                if not (daemon.stdout and daemon.stdout.readline()):
                    raise subprocess.CalledProcessError(daemon.wait(), serve_command)
                timing = measure_time(ingest_and_collect)
            finally:
                daemon.kill()
        timing = timing._replace(cpu_seconds=get_cpu_seconds() - start_cpu_seconds)
        if needs_query:
            append_rows(query_output, output_path)
    return timing


def append_rows(source: Path, target: Path) -> None:
    with source.open("rb") as rows, target.open("ab") as target_file:
        if target_file.tell():
            rows.readline()
        shutil.copyfileobj(rows, target_file)
