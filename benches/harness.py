"""Utilities for all benchmarks: argument parsing, timing and subprocess isolation."""

import argparse
import multiprocessing
import os
import resource
import shutil
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_memory_mib: float


def resolve_executable(name: str) -> str:
    if not (path := shutil.which(name)):
        raise argparse.ArgumentTypeError(f"{name} is not an executable")
    return os.path.abspath(path)


def create_parser(
    description: str | None, rows: int | None, runs: int, names: Iterable[str] = ()
) -> argparse.ArgumentParser:
    """Returns a parser with the common options. If `rows` is None, the caller must add its own `--rows`."""
    options = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    options.add_argument("weir", type=resolve_executable, help="the release binary")
    if workload_names := ", ".join(names):
        options.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {workload_names}")
    if rows:
        options.add_argument("--rows", type=int, default=rows)
    options.add_argument("--runs", type=int, default=runs)
    return options


def get_cpu_seconds() -> float:
    """Returns the CPU time of this process and of the child processes that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def measure_time(task: Callable[[], object]) -> Timing:
    start_cpu_seconds = get_cpu_seconds()
    start_time = time.perf_counter()
    task()
    seconds = time.perf_counter() - start_time
    return Timing(
        seconds, get_cpu_seconds() - start_cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    )


def run_in_subprocess(function: Callable[..., T], *arguments: object) -> T:
    """Calls `function` in a new process, so that no run inherits the memory or the caches of another."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()
