"""Measures a daemon's memory while it receives the Nexmark streams over HTTP."""

import re
import tempfile
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from nexmark_events import CYCLE_LENGTH, EVENTS_PER_CYCLE
from servers import read_peak_memory_mib, start_weir

# The queries whose state is bounded by a window or an interval of event time that is short relative to the input.
BOUNDED_QUERIES = ["q4", "q5", "q6", "q7", "q8", "q9", "q11"]
REQUEST_CYCLES = 200
SAMPLE_COUNT = 4


def convert_to_http_sources(spec: str) -> str:
    spec = re.sub(r'type = "file_source"\npath = "\$\{(person|auction|bid)\}"', 'type = "http_source"', spec)
    return re.sub(r'(?m)^(person|auction|bid) = "\1\.jsonl"\n', "", spec)


def measure_peak_memory(weir: str, spec: Path, files: dict[str, Path], event_count: int) -> list[float]:
    """Returns the daemon's peak memory in MiB after each of SAMPLE_COUNT equal parts of the events."""
    text = spec.read_text()
    request_count = max(event_count // (CYCLE_LENGTH * REQUEST_CYCLES * SAMPLE_COUNT), 1)
    samples = []
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = stack.enter_context(start_weir(weir, convert_to_http_sources(text), directory))
        streams = {
            stream: stack.enter_context(files[stream].open("rb"))
            for stream in EVENTS_PER_CYCLE
            if f"[cells.{stream}s]" in text
        }
        for _ in range(SAMPLE_COUNT):
            for _ in range(request_count):
                for stream, file in streams.items():
                    if records := b"".join(islice(file, REQUEST_CYCLES * EVENTS_PER_CYCLE[stream])):
                        server.call_cell("POST", f"{stream}s/records", records, "application/x-ndjson")
            samples.append(read_peak_memory_mib(server.process))
    return samples
