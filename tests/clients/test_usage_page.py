"""Opens `examples/usage_page.html` in Chromium, from another origin than the daemon's."""

import json
import os
import shutil
import threading
import unittest
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from billing_daemon import ROOT, TIMEOUT_SECONDS, BillingDaemon, serve_billing_spec
from playwright.sync_api import Page, expect, sync_playwright

expect.set_options(timeout=TIMEOUT_SECONDS * 1000)


class PageHandler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write((ROOT / "examples/usage_page.html").read_bytes())


class UsagePageTest(unittest.TestCase):
    def setUp(self) -> None:
        server = self.enterContext(ThreadingHTTPServer(("127.0.0.1", 0), PageHandler))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self.addCleanup(server.shutdown)
        self.origin = f"http://127.0.0.1:{server.server_port}"
        chromium = os.environ.get("WEIR_TEST_CHROMIUM") or shutil.which("chromium")
        assert chromium, "install chromium, or set WEIR_TEST_CHROMIUM"
        self.browser = self.enterContext(sync_playwright()).chromium.launch(executable_path=chromium)
        self.addCleanup(self.browser.close)

    def open_page(self, daemon: BillingDaemon) -> tuple[Page, str]:
        """Opens the page of the customer `hooli`, and returns it with the id of its token."""
        daemon.post_sample("subscriptions", "subscriptions.csv", "text/csv")
        daemon.post_sample("usage", "subscriber_events.jsonl", "application/x-ndjson")
        permission = {"read": "billing/periods", "where": "customer = 'hooli'"}
        token = daemon.request_json("/v1/tokens", json.dumps(permission).encode())
        page = self.browser.new_page(locale="en-US", timezone_id="Europe/Berlin")
        page.goto(f"{self.origin}/#daemon={daemon.url}&token={token['token']}")
        return page, token["id"]

    def test_the_page_shows_one_customer_until_its_token_is_revoked(self) -> None:
        daemon = self.enterContext(serve_billing_spec(f"--cors-origins={self.origin}"))
        page, token_id = self.open_page(daemon)
        expect(page.locator("td")).to_have_text(["7/10/2026", "api.call", "300000", "130.00"])

        daemon.request_json(f"/v1/tokens/{token_id}", method="DELETE")
        page.reload()
        expect(page.get_by_role("alert")).to_contain_text("the token is missing or wrong")
        expect(page.locator("td")).to_have_count(0)

    def test_the_browser_blocks_an_origin_that_is_not_listed(self) -> None:
        page, _ = self.open_page(self.enterContext(serve_billing_spec()))
        expect(page.get_by_role("alert")).to_contain_text("Failed to fetch")
