"""Compares a stream UDF with the same logic in Debian's lua5.4 and LuaJIT, with lua-cjson. See README.md."""

import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import create_parser
from inputs import generate_input

LUA_DIRECTORY = Path(__file__).parent / "lua"


def run_pinned(command: list[str], cores: set[int]) -> tuple[float, object]:
    """Runs `command` on `cores`, and returns the elapsed seconds and its parsed JSON output."""
    start_time = time.perf_counter()
    pinned_command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    output = subprocess.run(pinned_command, check=True, stdout=subprocess.PIPE).stdout
    return time.perf_counter() - start_time, json.loads(output)


def main() -> None:
    options = create_parser(__doc__, rows=5_000_000, runs=3).parse_args()
    source = generate_input("usage.jsonl", options.rows)
    weir = [options.weir, "run", "--quiet", str(LUA_DIRECTORY / "spec.toml"), "-p", f"input={source}"]
    baseline_arguments = [str(LUA_DIRECTORY / "plain.lua"), str(source), "2000"]
    all_cores = os.sched_getaffinity(0)
    one_core = {min(all_cores)}
    engines = {
        "lua5.4": (["lua5.4", *baseline_arguments], one_core),
        "LuaJIT": (["luajit", *baseline_arguments], one_core),
        "Weir, one worker on one core": ([*weir, "--workers", "1"], one_core),
        "Weir, all cores": (weir, all_cores),
        "Weir, all cores, `parallel`": ([*weir, "-p", "parallel=true"], all_cores),
    }
    rounds = [{name: run_pinned(*engine) for name, engine in engines.items()} for _ in range(options.runs)]
    if any(output != rounds[0]["lua5.4"][1] for timings in rounds for _, output in timings.values()):
        sys.exit("the results differ")
    seconds = {name: statistics.median(timings[name][0] for timings in rounds) for name in engines}
    print(f"{options.rows:,} rows\n\n| Engine | Time | Speedup over lua5.4 |\n|---|---|---|")
    for name, engine_seconds in seconds.items():
        print(f"| {name} | {engine_seconds:.2f} s | {seconds['lua5.4'] / engine_seconds:.1f}x |")


if __name__ == "__main__":
    main()
