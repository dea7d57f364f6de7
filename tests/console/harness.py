"""Starts a separate daemon and a headless Chromium page for each test."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
import urllib.request
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

from playwright.sync_api import Browser, ConsoleMessage, Locator, expect, sync_playwright

TOKEN = "the-token-of-the-console-tests"
READ_TOKEN = "the-token-that-may-only-read"
TIMEOUT_SECONDS = 30

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


class Daemon:
    """Serves `shop.toml` from `directory`, on a free port."""

    def __init__(self, directory: Path) -> None:
        shutil.copy(Path(__file__).with_name("shop.toml"), directory)
        self.pages_path = directory / "pages.csv"
        self.pages_path.write_text("page\nhome\n")
        command = [os.path.abspath(os.environ["WEIR"]), "serve", "shop.toml", "--listen=127.0.0.1:0", "--log=off"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("WEIR_")}
        environment |= {"WEIR_TOKEN": TOKEN, "WEIR_READ_TOKEN": READ_TOKEN}
        # `timeout` stops the daemon even if the test process is killed.
        command_with_timeout = ["timeout", "--kill-after=10", "300", *command]
        self.process = subprocess.Popen(
            command_with_timeout, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True
        )
        assert self.process.stdout
        self.url = self.process.stdout.readline().removeprefix("listening on ").strip()
        assert self.url, "the daemon did not start"

    def stop(self) -> None:
        with self.process:
            self.process.terminate()

    def request_json(self, path: str, body: bytes | None = None) -> dict[str, Any]:
        """Sends a POST with `body`, or a GET if `body` is None, and returns the parsed response."""
        headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/x-ndjson"}
        request = urllib.request.Request(f"{self.url}/v1/systems/shop/{path}", body, headers)
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(request, timeout=TIMEOUT_SECONDS) as response:
            return dict(json.load(response))

    def post_records(self, cell: str, records: Iterable[dict[str, object]]) -> None:
        self.request_json(f"cells/{cell}/records", "\n".join(map(json.dumps, records)).encode())


class ConsoleTest(unittest.TestCase):
    """Every test also fails on a JavaScript error, a Content Security Policy violation or a cross-origin request."""

    browser: ClassVar[Browser]

    @classmethod
    def setUpClass(cls) -> None:
        chromium = os.environ.get("WEIR_TEST_CHROMIUM") or shutil.which("chromium")
        assert chromium, "install chromium, or set WEIR_TEST_CHROMIUM"
        playwright = sync_playwright().start()
        cls.addClassCleanup(playwright.stop)
        cls.browser = playwright.chromium.launch(executable_path=chromium)
        cls.addClassCleanup(cls.browser.close)

    def setUp(self) -> None:
        self.daemon = Daemon(Path(self.enterContext(tempfile.TemporaryDirectory())))
        self.addCleanup(self.daemon.stop)
        # A non-UTC time zone exposes any timestamp that is displayed in the browser's local time.
        self.context = self.browser.new_context(timezone_id="Asia/Tokyo")
        self.addCleanup(self.context.close)
        self.page = self.context.new_page()
        self.errors: list[str] = []
        self.requests: list[str] = []
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("console", lambda message: self.record_console_error(message))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def tearDown(self) -> None:
        self.assertEqual(self.errors, [])
        self.assertEqual([url for url in self.requests if not url.startswith(f"{self.daemon.url}/")], [])

    def record_console_error(self, message: ConsoleMessage) -> None:
        # The browser logs each API error response, and some tests cause one deliberately.
        is_api_error = message.text.startswith("Failed to load resource") and "/v1/" in message.location["url"]
        if message.type == "error" and not is_api_error:
            self.errors.append(message.text)

    def open_console(self, fragment: str = "", token: str = TOKEN) -> None:
        self.page.goto(f"{self.daemon.url}/#{fragment}")
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")
        expect(self.get_button("Sign out")).to_be_visible()

    def get_button(self, name: str) -> Locator:
        return self.page.get_by_role("button", name=name, exact=True)

    def get_link(self, name: str) -> Locator:
        return self.page.get_by_role("link", name=name, exact=True)

    def click_dialog_button(self, name: str) -> None:
        self.page.get_by_role("dialog").get_by_role("button", name=name, exact=True).click()
        expect(self.page.locator("dialog")).to_have_count(0)

    def get_column(self, column_number: int) -> Locator:
        return self.page.locator(f"tbody td:nth-child({column_number})")

    def expect_text(self, text: str) -> None:
        expect(self.page.locator("main")).to_contain_text(text)

    def tab_to(self, target: Locator) -> None:
        expect(target).to_be_visible()
        for _ in range(60):
            if target.evaluate("node => node === document.activeElement"):
                return
            self.page.keyboard.press("Tab")
        self.fail(f"the Tab key does not reach {target}")
