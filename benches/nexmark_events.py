"""Generates the Nexmark streams as JSON Lines: persons, auctions and bids, and a static table.

The proportions and the skew are those of the Nexmark generator. There is one event per millisecond, so timestamps are
unique. Prices have three significant digits, so there are ties for the highest price.
"""

from pathlib import Path

from inputs import INT, TEXT, Columns, Input, generate_input, random_int, timestamp_column

# The number of events of each stream in a cycle, in which they occur in this order.
EVENTS_PER_CYCLE = {"person": 1, "auction": 3, "bid": 46}
CYCLE_LENGTH = sum(EVENTS_PER_CYCLE.values())
SIDE_INPUT_ROWS = 10_000
# An auction lasts for up to 200 later auctions.
MAX_AUCTION_MILLISECONDS = 200 * CYCLE_LENGTH // EVENTS_PER_CYCLE["auction"]
# Moves the start to a minute before midnight, so that the events span two days.
START_MILLISECONDS = 64_609_000


def build_event_number(stream: str) -> str:
    """Returns SQL for the index among all events of a row of `stream`."""
    streams = list(EVENTS_PER_CYCLE)
    offset = sum(EVENTS_PER_CYCLE[earlier] for earlier in streams[: streams.index(stream)])
    count = EVENTS_PER_CYCLE[stream]
    return f"(row // {count} * {CYCLE_LENGTH} + {offset} + row % {count})"


def build_text(salt: str, min_length: int, max_length: int) -> str:
    length = f"{min_length} + {random_int(salt, max_length - min_length + 1)}"
    return f"left(repeat(md5('{salt}' || row), {max_length // 32 + 1}), {length})"


def build_price(salt: str) -> str:
    return f"(100 + {random_int(salt, 900)}) * pow(10, {random_int(f'{salt} exponent', 6)})::bigint"


def build_reference(salt: str, latest: str, active_count: int, hot_percent: int) -> str:
    """Returns SQL for an id: the current hot one, a recent one, or one of the next ten, which do not exist yet."""
    hot = f"{latest} // 100 * 100"
    recent = f"greatest({latest} + 10 - {random_int(salt, active_count + 10)}, 0)"
    return f"1000 + if({random_int(f'hot {salt}', 100)} < {hot_percent}, {hot}, {recent})"


def build_time(stream: str, delay: str = "0") -> str:
    return f"{START_MILLISECONDS} + {build_event_number(stream)} + {delay}"


CHANNEL = f"if({random_int('hot channel', 2)} = 0, {random_int('channel', 4)}, 4 + {random_int('channel', 10_000)})"
URL_PATH = f"regexp_replace(left(md5({CHANNEL}::text), 11), '(...)(....)(....)', '\\1/\\2/\\3')"
URL_PARAMETER = f"if({CHANNEL} < 4 or {CHANNEL} % 10 = 0, '', '&channel_id=' || {CHANNEL} * 7919)"

TABLES: dict[str, Columns] = {
    "person": {
        "id": (INT, "1000 + row"),
        "name": (TEXT, f"'Given' || {random_int('given name', 11)} || ' Family' || {random_int('family name', 9)}"),
        "emailAddress": (TEXT, f"{build_text('email', 3, 7)} || '@example.com'"),
        "creditCard": (TEXT, f"printf('%016d', {random_int('card', 10**16)})"),
        "city": (TEXT, f"'City ' || {random_int('city', 10)}"),
        "state": (TEXT, f"['AZ', 'CA', 'ID', 'OR', 'WA', 'WY'][1 + {random_int('state', 6)}]"),
        "dateTime": timestamp_column(build_time("person")),
        "extra": (TEXT, build_text("extra", 110, 165)),
    },
    "auction": {
        "id": (INT, "1000 + row"),
        "itemName": (TEXT, build_text("item", 3, 20)),
        "description": (TEXT, build_text("description", 3, 100)),
        "initialBid": (INT, build_price("initial bid")),
        "reserve": (INT, f"{build_price('initial bid')} + {build_price('reserve')}"),
        "dateTime": timestamp_column(build_time("auction")),
        "expires": timestamp_column(build_time("auction", f"1 + {random_int('duration', MAX_AUCTION_MILLISECONDS)}")),
        "seller": (INT, build_reference("seller", "(row // 3)", 1000, 75)),
        "category": (INT, f"10 + {random_int('category', 5)}"),
        "extra": (TEXT, build_text("extra", 310, 470)),
    },
    "bid": {
        "auction": (INT, build_reference("auction", "(row // 46 * 3 + 2)", 100, 50)),
        "bidder": (INT, "1 + " + build_reference("bidder", "(row // 46)", 1000, 75)),
        "price": (INT, build_price("price")),
        "channel": (
            TEXT,
            f"coalesce(['Apple', 'Google', 'Facebook', 'Baidu'][1 + {CHANNEL}], 'channel-' || {CHANNEL})",
        ),
        "url": (TEXT, f"'https://www.example.com/' || {URL_PATH} || '/item.htm?query=1' || {URL_PARAMETER}"),
        "dateTime": timestamp_column(build_time("bid")),
        "extra": (TEXT, build_text("extra", 55, 80)),
    },
    "side": {"key": (INT, "row"), "value": (TEXT, "'value-' || row")},
}


def generate_events(event_count: int) -> dict[str, Path]:
    """Returns the file of each table, for `event_count` events in all."""
    cycle_count = event_count // CYCLE_LENGTH
    row_counts = {stream: cycle_count * count for stream, count in EVENTS_PER_CYCLE.items()}
    return {
        table: generate_input(f"{table}.jsonl", row_counts.get(table, SIDE_INPUT_ROWS), Input(columns, "format json"))
        for table, columns in TABLES.items()
    }
