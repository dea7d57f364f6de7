"""Posts CloudEvents to `specs/usage_billing.toml` over HTTP, and checks every total.

The request bodies are generated beforehand. A run is timed from the first request until the totals of `periods`,
`invoices` and `history` have been read, so it includes the durable write and the processing of every event.
"""

import csv
import http.client
import io
import os
import random
import shutil
import statistics
import subprocess
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from pathlib import Path

from harness import Timing, create_parser, get_cpu_seconds, measure_time

SPECS_DIRECTORY = Path(__file__).resolve().parents[1] / "specs"
TOKEN = "benchmark"
CUSTOMER_COUNT = 10_000
SUBSCRIBER_COUNT = 9_000
TIMEZONES = ["America/New_York", "America/Los_Angeles", "Europe/Berlin", "Asia/Kolkata", "Asia/Tokyo", "UTC"]
METERS = ["api.call", "storage.gb_hour", "tokens"]
EVENTS_PER_REQUEST = 10_000
CONNECTION_COUNT = 4
DUPLICATE_FRACTION = 0.01
CORRECTION_FRACTION = 0.001
# The events span one hour, in the middle of which the price of `api.call` changes.
START_TIME = datetime(2026, 6, 14, 23, 30, tzinfo=UTC)
TIME_SPAN = timedelta(hours=1)

GroupKey = tuple[str, str]


@dataclass(frozen=True)
class Price:
    meter: str
    valid_from: datetime
    list_price: Decimal
    volume_from: int
    volume_price: Decimal


@dataclass
class Workload:
    bodies: list[bytes] = field(default_factory=list)
    units_by_price: dict[GroupKey, dict[Price, int]] = field(default_factory=dict)


def read_prices() -> list[Price]:
    """Returns the rows of the price table, latest first."""
    with (SPECS_DIRECTORY / "data/prices.csv").open() as file:
        prices = [
            Price(
                row["meter"],
                datetime.fromisoformat(row["valid_from"]),
                Decimal(row["price"]),
                int(row["volume_from"]),
                Decimal(row["volume_price"]),
            )
            for row in csv.DictReader(file)
        ]
    return sorted(prices, key=lambda price: price.valid_from, reverse=True)


def generate_subscriptions() -> bytes:
    """Returns subscriptions whose periods start on the first ten days of a month, so none ends during a run."""
    rows = [
        f"c{index},2026-01-{1 + index % 10:02}T{index % 24:02}:00:00Z,{TIMEZONES[index % len(TIMEZONES)]},true\n"
        for index in range(SUBSCRIBER_COUNT)
    ]
    return ("customer,since,timezone,active\n" + "".join(rows)).encode()


def generate_workload(event_count: int) -> Workload:
    """A duplicate or a correction is in the same request as its original, so the order of requests has no effect."""
    rng = random.Random(1)
    prices = read_prices()
    workload = Workload()
    for first_index in range(0, event_count, EVENTS_PER_REQUEST):
        time = START_TIME + TIME_SPAN * first_index / event_count
        time_text = time.strftime("%Y-%m-%dT%H:%M:%SZ")
        valid_prices = [
            next(price for price in prices if price.meter == meter and price.valid_from <= time) for meter in METERS
        ]
        line_count = min(EVENTS_PER_REQUEST, event_count - first_index)
        lines: list[str] = []
        while len(lines) < line_count:
            customer = f"c{rng.randrange(CUSTOMER_COUNT)}"
            price = rng.choice(valid_prices)
            units = rng.randrange(1, 12_000)
            event_id = f"{rng.getrandbits(64):016x}"
            prefix = (
                f'{{"specversion":"1.0","source":"gateway","type":"{price.meter}","subject":"{customer}",'
                f'"time":"{time_text}",'
            )
            lines.append(f'{prefix}"id":"{event_id}","data":{{"units":{units}}}}}\n')
            draw = rng.random() if len(lines) < line_count else 1
            if draw < DUPLICATE_FRACTION:
                lines.append(lines[-1])
            elif draw < DUPLICATE_FRACTION + CORRECTION_FRACTION:
                units = rng.randrange(1, 12_000)
                lines.append(f'{prefix}"id":"{event_id}-2","corrects":"{event_id}","data":{{"units":{units}}}}}\n')
            workload.units_by_price.setdefault((customer, price.meter), defaultdict(int))[price] += units
        workload.bodies.append("".join(lines).encode())
    return workload


def compute_invoice_line(customer: str, units_by_price: dict[Price, int]) -> tuple[int, Decimal]:
    """Returns the units and the amount due."""
    total_units = sum(units_by_price.values())
    is_subscriber = int(customer.removeprefix("c")) < SUBSCRIBER_COUNT
    has_volume_price = is_subscriber and total_units >= max(price.volume_from for price in units_by_price)
    amounts = [
        units * (price.volume_price if has_volume_price else price.list_price)
        for price, units in units_by_price.items()
    ]
    return total_units, sum(amounts, Decimal()).quantize(Decimal("0.01"), ROUND_HALF_UP)


def check_totals(workload: Workload, invoice_tables: list[str], history_table: str) -> None:
    expected = sorted((*key, *compute_invoice_line(key[0], units)) for key, units in workload.units_by_price.items())
    rows = [row for table in invoice_tables for row in csv.DictReader(io.StringIO(table))]
    if sorted((row["customer"], row["meter"], int(row["units"]), Decimal(row["due"])) for row in rows) != expected:
        raise SystemExit("the invoices differ from the expected ones")
    history = [(row["customer"], row["meter"], int(row["units"])) for row in csv.DictReader(io.StringIO(history_table))]
    if sorted(history) != [line[:3] for line in expected]:
        raise SystemExit("the history differs from the expected one")


def send_request(address: str, path: str, body: bytes | None = None, content_type: str = "application/x-ndjson") -> str:
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": content_type}
    with closing(http.client.HTTPConnection(address)) as connection:
        connection.request("GET" if body is None else "POST", f"/v1/systems/billing/cells/{path}", body, headers)
        response = connection.getresponse()
        text = response.read().decode()
    if response.status != 200:
        raise SystemExit(f"{path}: status {response.status}: {text}")
    return text


def run_daemon(weir: str, workload: Workload) -> Timing:
    """The CPU time covers the client and the whole life of the daemon."""
    start_cpu_seconds = get_cpu_seconds()
    tables: list[str] = []
    with tempfile.TemporaryDirectory() as directory:
        shutil.copytree(SPECS_DIRECTORY, Path(directory, "specs"), ignore=shutil.ignore_patterns("out"))
        command = [weir, "serve", "specs/usage_billing.toml", "--listen=127.0.0.1:0", "--log=warn"]
        environment = {"PATH": os.defpath, "WEIR_TOKEN": TOKEN}
        with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, text=True) as daemon:

            def ingest_and_query() -> None:
                with ThreadPoolExecutor(CONNECTION_COUNT) as pool:
                    list(pool.map(lambda body: send_request(address, "usage/records", body), workload.bodies))
                for path in ["periods/state?", "invoices/state?", "history/state?per=month&"]:
                    tables.append(send_request(address, f"{path}format=csv"))

            try:
                if not (daemon.stdout and (line := daemon.stdout.readline())):
                    raise subprocess.CalledProcessError(daemon.wait(), command)
                address = line.removeprefix("listening on http://").strip()
                send_request(address, "subscriptions/records", generate_subscriptions(), "text/csv")
                timing = measure_time(ingest_and_query)
            finally:
                daemon.kill()
    timing = timing._replace(cpu_seconds=get_cpu_seconds() - start_cpu_seconds)
    check_totals(workload, tables[:2], tables[2])
    return timing


def main() -> None:
    arguments = create_parser(__doc__, rows=5_000_000, runs=3).parse_args()
    workload = generate_workload(arguments.rows)
    timings = [run_daemon(arguments.weir, workload) for _ in range(arguments.runs)]
    seconds = statistics.median(timing.seconds for timing in timings)
    cpu_seconds = statistics.median(timing.cpu_seconds for timing in timings)
    print("| Events | Seconds | CPU seconds | Events per second |\n|---|---|---|---|")
    print(f"| {arguments.rows:,} | {seconds:.2f} | {cpu_seconds:.2f} | {arguments.rows / seconds:,.0f} |")


if __name__ == "__main__":
    main()
