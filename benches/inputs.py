"""The files that the benchmarks read. They are generated once for each size, and kept in the temporary folder."""

import os
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb
import polars as pl


class Kind(NamedTuple):
    """A type, as each engine declares it."""

    weir: str
    duckdb: str
    polars: pl.DataType


BOOL = Kind("bool", "boolean", pl.Boolean())
INT = Kind("int", "bigint", pl.Int64())
FLOAT = Kind("float", "double", pl.Float64())
MONEY = Kind("decimal(12,4)", "decimal(12,4)", pl.Decimal(12, 4))
TEXT = Kind("string", "varchar", pl.String())
# Polars parses text in a fixed format six times as fast as its readers parse a `Datetime`.
TIME = Kind("timestamp", "timestamp", pl.String())

Columns = dict[str, tuple[Kind, str]]


@dataclass(frozen=True)
class Input:
    """Each column has SQL over `row`, which counts from 0, and `total`, which is the number of rows."""

    columns: Columns
    options: str = "format csv"
    divisor: int = 1


ANCHOR = "2025-09-14 06:02:11"


def draw(salt: str, choices: int | str) -> str:
    """A number below `choices`, which depends only on the row and the salt."""
    return f"(hash(row + {zlib.crc32(salt.encode()) << 30}) % greatest({choices}, 1)::ubigint)::bigint"


def time(milliseconds: str) -> tuple[Kind, str]:
    return TIME, f"strftime(timestamp '{ANCHOR}' + to_milliseconds({milliseconds}), '%Y-%m-%dT%H:%M:%S.%gZ')"


MODEL, SITE = f"'model-' || {draw('model', 20)}", f"'site' || {draw('site', 30)}"
TOKENS, COST = draw("tokens", 8000), f"{draw('cost', 250_000)} / 10000"
TENANT = draw("tenant", "total // 50")
AMOUNTS: Columns = {"tokens": (INT, TOKENS), "cost": (FLOAT, COST)}

# Calls to an API, 25 a second, with one account for every 8 rows and one device for every 50.
USAGE: Columns = {
    "at": time("row * 40"),
    "account": (TEXT, f"'acct-' || {draw('account', 'total // 8')}"),
    "site": (TEXT, SITE),
    "model": (TEXT, MODEL),
    **AMOUNTS,
    "device": (TEXT, f"md5({TENANT}::text)::uuid"),
}

# Up to 1,000 keys. Each has an `amount` that is clearly the commonest, and no `rank` repeats, so no answer has a tie.
KEY = draw("key", "least(total // 200, 1000)")
MEASURES: Columns = {
    "id": (INT, "row"),
    "key": (TEXT, f"'k' || {KEY}"),
    "amount": (INT, f"1 + if({draw('common', 4)} = 0, {KEY}, {draw('amount', 1000)})"),
    "level": (FLOAT, f"if({draw('absent', 50)} > 0, ({draw('level', 999_000)} + 1000) / 1000, null)"),
    "rank": (INT, "row * 2654435761 % 100000007"),
    "ok": (BOOL, f"{draw('ok', 2000)} > 0"),
}

# A reading a second from 100 meters. Every 500th asks for the totals.
READINGS: Columns = {
    "at": time("row * 1000"),
    "meter": (TEXT, f"'m' || {draw('meter', 100)}"),
    "counter": (INT, f"row * 8 % 1000000 + {draw('counter', 8)}"),
    "closing": (BOOL, "row % 500 = 499"),
}

REQUESTS: Columns = {
    "site": (TEXT, SITE),
    "url": (TEXT, f"'/v' || {draw('version', 3)} || '/Users/' || {TENANT} || '/items?page=' || {draw('page', 40)}"),
    "tags": (TEXT, f"json_object('plan', json_object('tier', {draw('tier', 5)}))"),
}

NESTED: Columns = {
    "id": (INT, "row"),
    "call": (Kind("json", "struct(model varchar)", pl.Struct({"model": pl.String})), f"{{model: {MODEL}, n: [1, 2]}}"),
    "data": (
        Kind(
            "json",
            "struct(used struct(tokens bigint, cost double))",
            pl.Struct({"used": pl.Struct({"tokens": pl.Int64, "cost": pl.Float64})}),
        ),
        f"{{site: {SITE}, used: {{tokens: {TOKENS}, cost: {COST}}}}}",
    ),
}

# As db-benchmark's G1 with K = 100, no nulls and no order.
H2O: Columns = {
    **{name: (TEXT, f"printf('id%03d', 1 + {draw(name, 100)})") for name in ("id1", "id2")},
    "id3": (TEXT, f"printf('id%010d', 1 + {draw('id3', 'total // 100')})"),
    **{name: (INT, f"1 + {draw(name, 100)}") for name in ("id4", "id5")},
    "id6": (INT, f"1 + {draw('id6', 'total // 100')}"),
    "v1": (INT, f"1 + {draw('v1', 5)}"),
    "v2": (INT, f"1 + {draw('v2', 15)}"),
    "v3": (FLOAT, f"{draw('v3', 100_000_000)} / 1000000"),
}


def keyed(kind: Kind, key: str) -> Input:
    return Input({"key": (kind, key), **AMOUNTS})


def seldom(salt: str, value: str) -> str:
    return f"if({draw(salt, 10)} = 0, {value}, null)"


def coordinate(name: str, span: int) -> tuple[Kind, str]:
    """Of points around 300 towns."""
    town = f"hash({draw('town', 300)} * {span}) % {span} - {span / 2}"
    return FLOAT, f"round({town} + ({draw(name, 2_000_000)} + {draw(name * 2, 2_000_000)}) / 1e6, 6)"


INPUTS = {
    "usage.csv": Input(USAGE),
    "usage.csv.gz": Input(USAGE, "format csv, compression gzip"),
    "quoted.csv": Input(USAGE, "format csv, force_quote *"),
    "usage.jsonl": Input(USAGE, "format json"),
    "usage.parquet": Input(USAGE, "format parquet"),
    "measures.csv": Input(MEASURES),
    "readings.csv": Input(READINGS),
    "requests.csv": Input(REQUESTS),
    "nested.jsonl": Input(NESTED, "format json"),
    "h2o.csv": Input(H2O),
    "points.csv": Input({"latitude": coordinate("latitude", 120), "longitude": coordinate("longitude", 340)}),
    "accounts.csv": Input(
        {"account": (TEXT, "'acct-' || row"), "plan": (TEXT, f"'plan' || {draw('plan', 9)}")}, divisor=10
    ),
    "columns.csv": Input(
        {f"c{n}": (INT, draw(f"c{n}", 10_000)) for n in range(97)} | {"model": (TEXT, MODEL)} | AMOUNTS, divisor=10
    ),
    "long_keys.csv": keyed(TEXT, f"'https://storage.example.com/tenants/' || md5({TENANT}::text) || '/usage/current'"),
    "unicode_keys.csv": keyed(TEXT, f"['Zürich', '東京都', 'Москва', 'القاهرة'][1 + {TENANT} % 4] || '–' || {TENANT}"),
    "integer_keys.csv": keyed(INT, f"{TENANT} * 1000003"),
    "hot_key.csv": keyed(TEXT, f"if({draw('hot', 10)} > 0, 'hot', 'k' || {TENANT})"),
    "distinct_keys.csv": keyed(TEXT, "printf('%016x', hash(row))"),
    "nulls.csv": Input(
        {
            "id": (INT, "row"),
            "key": (TEXT, seldom("has key", MODEL)),
            "tokens": (INT, seldom("has tokens", TOKENS)),
            "cost": (FLOAT, seldom("has cost", COST)),
        }
    ),
    "prices.csv": Input(
        {"model": (TEXT, MODEL), "tokens": (INT, TOKENS), "price": (MONEY, f"({COST})::decimal(12,4)")}
    ),
    # The peers read `tokens` as text, and cast it.
    "flawed.csv": Input(
        {
            "model": (TEXT, MODEL),
            "tokens": (TEXT._replace(weir="int"), f"if({draw('flaw', 100)} = 0, 'many', {TOKENS}::text)"),
        }
    ),
    "unsorted.csv": Input({"at": time(draw("at", "total * 40")), "model": (TEXT, MODEL), "cost": (FLOAT, COST)}),
}


def generated(name: str, rows: int) -> Path:
    path, described = Path(tempfile.gettempdir()) / f"weir-race-{rows}" / name, INPUTS[name]
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft, size = path.with_name(f"draft-{os.getpid()}"), rows // described.divisor
        columns = ", ".join(f'{sql} as "{column}"' for column, (_, sql) in described.columns.items())
        with duckdb.connect() as database:
            database.sql("set enable_progress_bar = false")
            numbers = f"select range as row, {size} as total from range({size})"
            database.sql(f"copy (select {columns} from ({numbers})) to '{draft}' ({described.options})")
        draft.rename(path)
        # Writing it out would otherwise slow whichever engine runs first.
        os.sync()
    # So would reading it from the disk.
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass
    return path
