"""Starts Weir and Redis on loopback, and sends them requests that were encoded in advance."""

import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode

TOKEN = "benchmark"


def read_peak_memory_mib(process: subprocess.Popen[bytes]) -> float:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


class WeirServer:
    """A daemon that serves the system `bench`, with one connection to it."""

    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process = process
        self.connection = http.client.HTTPConnection("127.0.0.1", port)

    def call_cell(
        self, method: str, path: str, records: bytes = b"", content_type: str = "text/csv", **query: str
    ) -> list[dict[str, int]]:
        """Returns the rows of the response, if it has any."""
        headers = {"Authorization": f"Bearer {TOKEN}"} | ({"Content-Type": content_type} if records else {})
        self.connection.request(method, f"/v1/systems/bench/cells/{path}?{urlencode(query)}", records, headers)
        response = self.connection.getresponse()
        body = response.read()
        if response.status != 200:
            raise RuntimeError(f"{method} {path} returned {response.status}: {body.decode()}")
        return list(json.loads(body).get("rows", []))


@contextmanager
def start_weir(weir: str, spec: str, directory: Path, flags: Sequence[str] = ()) -> Iterator[WeirServer]:
    """Serves `spec` with the state in `directory`. The daemon is killed on exit."""
    (directory / "bench.toml").write_text(spec)
    command = [weir, "serve", "bench.toml", "--listen=127.0.0.1:0", "--log=warn", *flags]
    environment = {"PATH": os.defpath, "WEIR_TOKEN": TOKEN}
    with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE) as process:
        try:
            if not (process.stdout and (line := process.stdout.readline())):
                raise subprocess.CalledProcessError(process.wait(), command)
            yield WeirServer(process, int(line.rpartition(b":")[2]))
        finally:
            process.kill()


def encode_redis_command(*arguments: bytes) -> bytes:
    return b"*%d\r\n" % len(arguments) + b"".join(b"$%d\r\n%b\r\n" % (len(value), value) for value in arguments)


class RedisServer:
    """A Redis server that syncs each write before it responds, with one connection to it."""

    def __init__(self, process: subprocess.Popen[bytes], port: int) -> None:
        self.process = process
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.responses = self.socket.makefile("rb")

    def call_for_integer(self, command: bytes) -> int:
        self.socket.sendall(command)
        response = self.responses.readline()
        if not response.startswith(b":"):
            raise RuntimeError(f"Redis returned {response!r}")
        return int(response[1:])


@contextmanager
def start_redis(directory: Path) -> Iterator[RedisServer]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    settings = ["--bind", "127.0.0.1", "--port", str(port), "--appendonly", "yes", "--appendfsync", "always"]
    command = ["redis-server", *settings, "--save", "", "--auto-aof-rewrite-percentage", "0"]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as process:
        try:
            time.sleep(1)
            yield RedisServer(process, port)
        finally:
            process.kill()
