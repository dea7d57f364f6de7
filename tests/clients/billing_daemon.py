"""Serves a copy of `specs/usage_billing.toml` on a free port."""

import json
import os
import shutil
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
CELLS_PATH = "/v1/systems/billing/cells"
TOKEN = "the-token-of-the-client-tests"
TIMEOUT_SECONDS = 30


@dataclass
class BillingDaemon:
    url: str

    def request_json(
        self, path: str, body: bytes | None = None, headers: Mapping[str, str] | None = None, method: str | None = None
    ) -> dict[str, Any]:
        """Sends a request with the admin token. Decimals in the response are strings."""
        all_headers = {"Authorization": f"Bearer {TOKEN}", **(headers or {})}
        request = urllib.request.Request(self.url + path, body, all_headers, method=method)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return dict(json.load(response, parse_float=str))

    def post_sample(self, cell: str, file_name: str, content_type: str) -> None:
        body = (ROOT / "specs/data" / file_name).read_bytes()
        self.request_json(f"{CELLS_PATH}/{cell}/records", body, {"Content-Type": content_type})


@contextmanager
def serve_billing_spec(*flags: str) -> Iterator[BillingDaemon]:
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(ROOT / "specs", Path(directory, "specs"), ignore=shutil.ignore_patterns("out"))
        command = [os.path.abspath(os.environ["WEIR"]), "serve", "specs/usage_billing.toml", "--listen=127.0.0.1:0"]
        # `timeout` stops the daemon even if the test process is killed.
        command = ["timeout", "--kill-after=10", "300", *command, "--log=off", *flags]
        environment = {"PATH": os.defpath, "WEIR_TOKEN": TOKEN}
        with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                url = process.stdout.readline().removeprefix("listening on ").strip()
                assert url, "the daemon did not start"
                yield BillingDaemon(url)
            finally:
                process.terminate()
