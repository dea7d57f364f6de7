"""End-to-end tests of the web console in a browser."""

import re

from harness import READ_TOKEN, TOKEN, ConsoleTest
from playwright.sync_api import expect

HTML_INJECTION = "<img src=x onerror=\"document.title='run'\">"


def make_order(
    customer: str, units: int = 1, time: str = "2026-05-04T10:00:00Z", price: str = "1"
) -> dict[str, object]:
    return {"time": time, "customer": customer, "units": units, "price": price}


class WebConsoleTest(ConsoleTest):
    def test_sign_in_requires_valid_token(self) -> None:
        self.page.goto(self.daemon.url)
        for invalid_token in ["wrong", "wrong \u2603"]:
            self.page.reload()
            self.page.get_by_label("Token").fill(invalid_token)
            self.get_button("Sign in").click()
            self.expect_text("That is not a token of this daemon.")
        self.page.get_by_label("Token").fill(TOKEN)
        self.get_button("Sign in").click()
        expect(self.page.locator("h1")).to_have_text("shop")
        self.page.reload()
        expect(self.page.locator("h1")).to_have_text("shop")
        self.get_button("Sign out").click()
        self.page.reload()
        expect(self.page.locator("h1")).to_have_text("Sign in")
        self.assertEqual([url for url in self.requests if TOKEN in url], [])

    def test_graph_updates_and_reports_daemon_outage(self) -> None:
        self.open_console()
        graph = self.page.get_by_role("group", name="Topology")
        expect(graph.get_by_role("link")).to_have_count(10)
        expect(graph.locator(".edge")).to_have_count(7)
        totals = graph.get_by_role("link", name="totals")
        expect(totals).to_contain_text("0 in")
        # A rate is displayed for only a few seconds, so an observer records all text that the node shows.
        totals.evaluate("""node => new MutationObserver(() => document.body.dataset.seen += node.textContent)
            .observe(node, { childList: true, subtree: true })""")
        self.daemon.post_records("visits", [{"page": "lost"}])
        self.daemon.post_records("orders", [make_order("acme")] * 700)
        expect(self.page.locator("body")).to_have_attribute("data-seen", re.compile(r"[1-9]\d*/s"))
        expect(totals).to_contain_text("700 in")
        expect(graph.get_by_role("link", name="known")).to_contain_text("1 rejected")
        self.daemon.stop()
        expect(self.page.get_by_role("alert")).to_contain_text("The daemon does not answer.")

    def test_system_failure_is_displayed(self) -> None:
        self.open_console()
        self.daemon.pages_path.unlink()
        expect(self.page.locator("main .notice.bad")).to_contain_text("pages.csv")

    def test_read_token_can_view_rows_but_not_reset(self) -> None:
        self.daemon.post_records("orders", [make_order("acme")])
        self.open_console("cell=totals", READ_TOKEN)
        expect(self.get_column(1)).to_have_text(["acme"])
        self.get_button("Reset").click()
        self.click_dialog_button("Reset")
        expect(self.page.locator("main .notice.bad")).to_contain_text("token")
        self.assertEqual(len(self.daemon.request_json("cells/totals/state")["rows"]), 1)

    def test_rows_support_pagination_and_search(self) -> None:
        names = [f"c{number:03}" for number in range(120)]
        self.daemon.post_records("orders", [make_order(name, units) for units, name in enumerate([*names, "o'Neil"])])
        self.open_console("cell=totals")
        expect(self.get_column(1)).to_have_text(names[:50])
        expect(self.get_button("Previous")).to_be_disabled()
        for label, rows in [("Next", names[50:100]), ("Next", [*names[100:], "o'Neil"]), ("Previous", names[50:100])]:
            self.get_button(label).click()
            expect(self.get_column(1)).to_have_text(rows)
        self.page.get_by_label("Search").fill("O'n")
        expect(self.get_column(1)).to_have_text(["o'Neil"])
        expect(self.get_button("Next")).to_be_disabled()
        self.page.get_by_label("Search").fill("c11")
        self.page.get_by_label("Where").fill("units > 117")
        self.get_button("Show").click()
        expect(self.get_column(1)).to_have_text(["c118", "c119"])
        self.page.get_by_label("Where").fill("unknown > 1")
        self.get_button("Show").click()
        expect(self.page.locator("main .notice.bad")).to_contain_text("unknown")
        expect(self.get_column(1)).to_have_count(0)

    def test_rollup_chart_applies_range_and_granularity(self) -> None:
        times = ["2026-05-04T10:00:00Z", "2026-05-04T11:00:00Z", "2026-05-05T10:00:00Z", "2026-06-01T00:00:00Z"]
        self.daemon.post_records("orders", [make_order("acme", 10**index, time) for index, time in enumerate(times)])
        self.open_console("cell=history&view=chart")
        points = self.page.locator(".chart circle")
        legend = self.page.locator(".legend span")
        expect(points).to_have_count(4)
        first, last = (float(point.get_attribute("cx") or 0) for point in (points.first, points.last))
        self.assertGreater(last - first, 1000, "the first render must span the page width")
        for per, count in [("month", 2), ("day", 3)]:
            self.page.get_by_label("Per").select_option(per)
            expect(points).to_have_count(count)
        self.page.get_by_label("Within").fill("2026-05-** **:**:**")
        self.get_button("Show").click()
        expect(legend).to_have_text(["2026-05-05 00:00:00", "acme 100"])
        self.page.locator(".chart").press("ArrowLeft")
        expect(legend).to_have_text(["2026-05-04 00:00:00", "acme 11"])
        self.page.get_by_label("Within").fill("2026-05-05")
        self.get_button("Show").click()
        expect(points).to_have_count(1)
        self.page.get_by_label("Until").fill("2026-07-01")
        self.get_button("Show").click()
        expect(legend).to_have_text(["2026-06-01 00:00:00", "acme 1000"])
        expect(points).to_have_count(2)

    def test_closed_window_remains_in_chart(self) -> None:
        self.daemon.post_records(
            "ticks", [{"time": f"2026-05-04T10:0{index}:00Z", "symbol": "A", "size": index} for index in (1, 2)]
        )
        with self.page.expect_response(re.compile("/results")):
            self.open_console("cell=bars&view=chart")
        expect(self.page.locator(".chart circle")).to_have_count(2)
        self.daemon.post_records("ticks", [{"time": "2026-05-04T12:00:00Z", "symbol": "A", "size": 7}])
        expect(self.page.locator(".chart circle")).to_have_count(3)
        self.assertEqual(len(self.daemon.request_json("cells/bars/state")["rows"]), 1)

    def test_rejected_rows_are_shown_and_cleared(self) -> None:
        self.daemon.post_records("visits", [{"page": "home"}, {"page": HTML_INJECTION}])
        self.open_console()
        self.get_link("Rejected rows (1)").click()
        expect(self.get_column(1)).to_have_text(["known"])
        expect(self.get_column(5)).to_contain_text("<img src=x")
        expect(self.page.locator("main img")).to_have_count(0)
        self.get_button("Clear").click()
        self.click_dialog_button("Cancel")
        self.assertEqual(len(self.daemon.request_json("rejected")["rows"]), 1)
        self.get_button("Retry").click()
        self.click_dialog_button("Retry")
        self.expect_text("Retried 1 row; 1 rejected again, 0 skipped.")
        self.get_button("Clear").click()
        self.click_dialog_button("Clear")
        self.expect_text("No rejected row is kept.")
        self.assertEqual(self.daemon.request_json("rejected")["rows"], [])

    def test_commands_need_confirmation_and_resets_are_listed(self) -> None:
        self.daemon.post_records("orders", [make_order("acme", 5)])
        self.open_console("cell=totals")
        for command in ["Release", "Release and reset", "Reset"]:
            self.get_button(command).click()
            self.click_dialog_button("Cancel")
        self.get_button("Release").click()
        self.click_dialog_button("Release")
        # Each command consumes a release number, so number 1 shows that no cancelled command ran.
        self.expect_text("Release is done, as number 1.")
        expect(self.get_column(2)).to_have_text(["5"])
        self.get_button("Release and reset").click()
        self.click_dialog_button("Release and reset")
        self.expect_text("It holds no rows.")
        self.daemon.post_records("orders", [make_order("zeta", 8)])
        self.get_button("Reset").click()
        self.click_dialog_button("Reset")
        self.expect_text("Reset is done, as number 3.")
        self.assertEqual(self.daemon.request_json("cells/totals/state")["rows"], [])
        self.get_link("Past releases").click()
        expect(self.get_column(1)).to_have_text(["Release 3", "Release 2"])
        expect(self.get_column(3)).to_have_text(["no", "yes"])
        self.get_link("Release 2").click()
        expect(self.page.locator("td")).to_have_text(["acme", "5", "1.0000"])

    def test_console_is_operable_by_keyboard(self) -> None:
        self.daemon.post_records("orders", [make_order("acme"), make_order("zeta")])
        keyboard = self.page.keyboard
        self.page.goto(self.daemon.url)
        expect(self.page.get_by_label("Token")).to_be_focused()
        keyboard.type(f"{TOKEN}\n")
        self.tab_to(self.get_link("totals, aggregate"))
        keyboard.press("Enter")
        self.tab_to(self.get_button("Reset"))
        # Both Escape and a second Enter cancel the dialog.
        for dismiss_key in ["Escape", "Enter"]:
            keyboard.press("Enter")
            expect(self.get_button("Cancel")).to_be_focused()
            keyboard.press(dismiss_key)
            expect(self.page.locator("dialog")).to_have_count(0)
            expect(self.get_button("Reset")).to_be_focused()
        for key in ["Enter", "Tab", "Enter"]:
            keyboard.press(key)
        self.expect_text("Reset is done, as number 1.")
        self.daemon.post_records("orders", [make_order("acme"), make_order("zeta")])
        self.tab_to(self.page.get_by_label("Search"))
        keyboard.type("ze\n")
        expect(self.get_column(1)).to_have_text(["zeta"])

    def test_theme_follows_system_preference_until_overridden(self) -> None:
        body = self.page.locator("body")
        light = "rgb(245, 247, 249)"
        dark = "rgb(17, 22, 28)"
        self.page.goto(self.daemon.url)
        expect(body).to_have_css("background-color", light)
        self.page.emulate_media(color_scheme="dark")
        self.page.reload()
        expect(body).to_have_css("background-color", dark)
        self.get_button("Light theme").click()
        self.page.reload()
        expect(self.get_button("Dark theme")).to_be_visible()
        expect(body).to_have_css("background-color", light)

    def test_html_is_escaped_and_numbers_keep_precision(self) -> None:
        self.daemon.post_records(
            "orders", [make_order(HTML_INJECTION, 2**63 - 1, price="12345678901234567890.0500")] * 2
        )
        self.open_console("cell=totals")
        expect(self.page.locator("td")).to_have_text(
            [HTML_INJECTION, "18446744073709551614", "24691357802469135780.1000"]
        )
        expect(self.page.locator("main img")).to_have_count(0)
        self.page.goto(f"{self.daemon.url}/#cell=history&view=chart")
        expect(self.page.locator(".legend")).to_contain_text(HTML_INJECTION[:30])
        expect(self.page.locator(".legend strong")).to_have_text("18446744073709551614")
        expect(self.page.locator("main img")).to_have_count(0)
