"""A workload for each family of scalar functions. Values are aggregated by key, so output does not dominate."""

import hashlib
import math
import re
from typing import NamedTuple

import polars as pl
from inputs import INPUTS
from workload import Workload, build_aggregate_cell

amount, level, rank, url, at = map(pl.col, ["amount", "level", "rank", "url", "at"])
KEYS = {"measures.csv": "key", "requests.csv": "site", "readings.csv": "meter"}
ZONE = "Europe/Paris"


class Expression(NamedTuple):
    weir: str
    polars: pl.Expr
    duckdb: str | None = None


def build_family_workload(file: str, summed: list[Expression], maximized: list[Expression] | None = None) -> Workload:
    aggregations = [("sum", expression) for expression in summed] + [
        ("max", expression) for expression in maximized or []
    ]
    named_aggregations = {f"r{index}": function for index, function in enumerate(aggregations)}
    key, identifiers = KEYS[file], re.findall(r"\w+", " ".join(expression.weir for _, expression in aggregations))
    calls = ", ".join(
        f"{function}({expression.duckdb or expression.weir}) {name}"
        for name, (function, expression) in named_aggregations.items()
    )
    values = {name: expression.polars for name, (_, expression) in named_aggregations.items()}
    results = [(pl.sum if function == "sum" else pl.max)(name) for name, (function, _) in named_aggregations.items()]
    return Workload(
        file,
        " ".join(name for name in INPUTS[file].columns if name == key or name in identifiers),
        [
            build_aggregate_cell(
                key,
                **{
                    name: f"{function}({expression.weir})"
                    for name, (function, expression) in named_aggregations.items()
                },
            )
        ],
        # In DuckDB, `at` is a keyword.
        re.sub(r"\bat\b", '"at"', f"select {key}, {calls} from usage group by {key}"),
        lambda usage: usage.select(key, **values).group_by(key).agg(results),
    )


def count_matches(weir: str, polars: pl.Expr, duckdb: str | None = None) -> Expression:
    return Expression(f"if({weir}, 1, 0)", polars, f"({duckdb or weir})::int")


def date_part(name: str, polars: pl.Expr) -> Expression:
    return Expression(f"{name}(at)", polars.cast(pl.Int64))


def hash_text(text: pl.Expr, algorithm: str) -> pl.Expr:
    return text.map_elements(lambda value: hashlib.new(algorithm, value.encode()).hexdigest(), return_dtype=pl.String)


unit = level / 1000
local = at.dt.convert_time_zone(ZONE)

SCALARS = {
    "arithmetic": build_family_workload(
        "measures.csv",
        [
            Expression("amount * 3 + rank - 7", amount * 3 + rank - 7),
            Expression("level / amount", level / amount),
            Expression("mod(rank, amount)", rank % amount),
            Expression("div(rank, amount)", rank // amount, "rank // amount"),
            Expression("abs(amount - 500)", (amount - 500).abs()),
            Expression("sign(level - 500)", (level - 500).sign()),
        ],
    ),
    "operators": build_family_workload(
        "measures.csv",
        [
            Expression("rank // amount", rank // amount),
            Expression("level ^ 2", level**2),
            Expression("rank & 255", rank & 255),
        ],
    ),
    "conditions": build_family_workload(
        "measures.csv",
        [
            Expression(
                "case when amount < 100 then 1 when amount < 500 then 2 else 3 end",
                pl.when(amount < 100).then(1).when(amount < 500).then(2).otherwise(3),
            ),
            Expression("coalesce(level, 0)", level.fill_null(0)),
            Expression("nullif(amount, 7)", pl.when(amount != 7).then(amount)),
            Expression("greatest(amount, level)", pl.max_horizontal(amount, level)),
            Expression("least(amount, level)", pl.min_horizontal(amount, level)),
            count_matches("amount in (2, 3, 5, 7, 11)", amount.is_in([2, 3, 5, 7, 11])),
            count_matches("amount between 10 and 90 or level is null", amount.is_between(10, 90) | level.is_null()),
        ],
    ),
    # A multiple of 1/7 is never a rounding tie, which the engines could resolve differently for floats.
    "rounding": build_family_workload(
        "measures.csv",
        [
            Expression("round(rank / 7, 2)", (rank / 7).round(2, "half_away_from_zero")),
            Expression("round_even(rank / 7, 1)", (rank / 7).round(1)),
            Expression("floor(level)", level.floor()),
            Expression("ceil(level)", level.ceil()),
            Expression("trunc(level)", level.truncate()),
        ],
    ),
    "powers": build_family_workload(
        "measures.csv",
        [
            Expression("power(level, 1.5)", level**1.5),
            Expression("sqrt(level)", level.sqrt()),
            Expression("exp(level / 1000)", unit.exp()),
            Expression("ln(level)", level.log()),
            Expression("log10(level)", level.log10()),
            Expression("log2(level)", level.log(2)),
        ],
    ),
    "trigonometry": build_family_workload(
        "measures.csv",
        [
            Expression("sin(radians(level))", level.radians().sin()),
            Expression("cos(level * pi())", (level * math.pi).cos()),
            Expression("tan(level / 1000)", unit.tan()),
            Expression("asin(level / 1000)", unit.arcsin()),
            Expression("acos(level / 1000)", unit.arccos()),
            Expression("degrees(atan(level))", level.arctan().degrees()),
            Expression("atan2(level, amount)", pl.arctan2(level, amount)),
        ],
    ),
    "casts": build_family_workload(
        "measures.csv",
        [
            Expression("cast(rank as double)", rank.cast(pl.Float64)),
            Expression("cast(level as decimal(12,3))", level.cast(pl.Decimal(12, 3))),
            Expression("try_cast(substr(key, 2) as bigint)", pl.col("key").str.slice(1).cast(pl.Int64, strict=False)),
        ],
        [Expression("cast(rank as varchar)", rank.cast(pl.String))],
    ),
    "text_tidying": build_family_workload(
        "requests.csv",
        [Expression("length(url)", url.str.len_chars())],
        [
            Expression("lower(url)", url.str.to_lowercase()),
            Expression("upper(url)", url.str.to_uppercase()),
            Expression("trim(both '/9' from url)", url.str.strip_chars("/9")),
            Expression("ltrim(url, '/v')", url.str.strip_chars_start("/v")),
            Expression("rtrim(url)", url.str.strip_chars_end(" ")),
        ],
    ),
    "text_slices": build_family_workload(
        "requests.csv",
        [],
        [
            Expression("substr(url, 5, 12)", url.str.slice(4, 12)),
            Expression("left(url, 14)", url.str.head(14)),
            Expression("right(url, 9)", url.str.tail(9)),
            Expression("split_part(url, '/', 4)", url.str.split_exact("/", 3).struct.field("field_3")),
        ],
    ),
    "text_building": build_family_workload(
        "requests.csv",
        [],
        [
            Expression("site || url", pl.col("site") + url),
            Expression("concat(url, '#', site)", pl.concat_str(url, pl.lit("#"), "site", ignore_nulls=True)),
            Expression("replace(url, 'items', 'things')", url.str.replace_all("items", "things", literal=True)),
            Expression("lpad(url, 40, '.')", url.str.pad_start(40, ".")),
            Expression("rpad(url, 40, '.')", url.str.pad_end(40, ".")),
        ],
    ),
    "text_search": build_family_workload(
        "requests.csv",
        [
            Expression("strpos(url, '?')", url.str.find("?", literal=True) + 1),
            count_matches("contains(url, '7/items')", url.str.contains("7/items", literal=True)),
            count_matches("starts_with(url, '/v2')", url.str.starts_with("/v2")),
            count_matches("ends_with(url, '=3')", url.str.ends_with("=3")),
            count_matches("url like '%/1%page=2_'", url.str.contains("/1.*page=2.$")),
            count_matches("url ilike '%users/1%'", url.str.contains("(?i)users/1")),
        ],
    ),
    "regexps": build_family_workload(
        "requests.csv",
        [
            count_matches(
                "regexp_like(url, '[13]/.*=2')", url.str.contains("[13]/.*=2"), "regexp_matches(url, '[13]/.*=2')"
            )
        ],
        [
            Expression("regexp_extract(url, 'Users/([0-9]+)', 1)", url.str.extract("Users/([0-9]+)")),
            Expression("regexp_replace(url, '[0-9]+', 'N', 'g')", url.str.replace_all("[0-9]+", "N")),
        ],
    ),
    "pattern_operators": build_family_workload(
        "requests.csv",
        [
            count_matches("url ~ '[13]/.*=2'", url.str.contains("[13]/.*=2"), "regexp_matches(url, '[13]/.*=2')"),
            count_matches("url like '%!?page=2%' escape '!'", url.str.contains("?page=2", literal=True)),
        ],
        [Expression("concat_ws('-', site, url)", pl.concat_str("site", url, separator="-", ignore_nulls=True))],
    ),
    # Polars has no cryptographic hashes.
    "hashes": build_family_workload(
        "requests.csv",
        [],
        [Expression("md5(url)", hash_text(url, "md5")), Expression("sha256(url)", hash_text(url, "sha256"))],
    ),
    "json_operators": build_family_workload(
        "requests.csv",
        [],
        [Expression("tags -> 'plan' ->> 'tier'", pl.col("tags").str.json_path_match("$.plan.tier"))],
    ),
    "json_extract": build_family_workload(
        "requests.csv",
        [
            Expression(
                "cast(json_extract(tags, 'plan.tier') as bigint)",
                pl.col("tags").str.json_decode(pl.Struct({"plan": pl.Struct({"tier": pl.Int64})})).struct[0].struct[0],
                "json_extract(tags, '$.plan.tier')::bigint",
            )
        ],
    ),
    "date_parts": build_family_workload(
        "readings.csv",
        [
            date_part("year", at.dt.year()),
            date_part("month", at.dt.month()),
            date_part("day", at.dt.day()),
            date_part("hour", at.dt.hour()),
            date_part("minute", at.dt.minute()),
            date_part("second", at.dt.second()),
            Expression("date_part('isodow', at)", at.dt.weekday().cast(pl.Int64)),
        ],
    ),
    "date_arithmetic": build_family_workload(
        "readings.csv",
        [
            Expression(
                "date_diff('minute', date_trunc('day', at), at)",
                (at - at.dt.truncate("1d")).dt.total_minutes(),
            )
        ],
        [
            Expression("date_trunc('week', at)", at.dt.truncate("1w")),
            Expression("date_add(at, '1 month')", at.dt.offset_by("1mo"), "at + interval 1 month"),
            Expression("date_sub(at, '90m')", at - pl.duration(minutes=90), "at - interval 90 minutes"),
        ],
    ),
    "intervals": build_family_workload(
        "readings.csv",
        [Expression("epoch(at - date_trunc('day', at))", (at - at.dt.truncate("1d")).dt.total_seconds())],
        [
            Expression("at + counter * interval '1 second'", at + pl.duration(seconds="counter")),
            Expression("time_bucket(interval '15 minutes', at)", at.dt.truncate("15m")),
        ],
    ),
    "zone_fields": build_family_workload(
        "readings.csv",
        [
            Expression(
                f"hour(at, if(counter % 2 = 0, '{ZONE}', 'Asia/Tokyo'))",
                pl.when(pl.col("counter") % 2 == 0)
                .then(local.dt.hour())
                .otherwise(at.dt.convert_time_zone("Asia/Tokyo").dt.hour())
                .cast(pl.Int64),
                f"hour(timezone(if(counter % 2 = 0, '{ZONE}', 'Asia/Tokyo'), at::timestamptz))",
            )
        ],
    ),
    "time_zones": build_family_workload(
        "readings.csv",
        [
            Expression(
                f"hour(at, '{ZONE}')", local.dt.hour().cast(pl.Int64), f"hour(timezone('{ZONE}', at::timestamptz))"
            )
        ],
        [
            Expression(
                f"date_trunc('day', at, '{ZONE}')",
                local.dt.truncate("1d"),
                f"timezone('{ZONE}', date_trunc('day', timezone('{ZONE}', at::timestamptz)))",
            )
        ],
    ),
    "epochs": build_family_workload(
        "readings.csv",
        [Expression("epoch(at)", at.dt.epoch("us") / 1e6)],
        [
            Expression("epoch_ms(at)", at.dt.epoch("ms")),
            Expression("to_timestamp(counter)", pl.from_epoch("counter"), "make_timestamp(counter * 1000000)"),
        ],
    ),
    "time_templates": build_family_workload(
        "readings.csv",
        [date_part("week", at.dt.week()), date_part("quarter", at.dt.quarter())],
        [
            Expression(
                "to_char(at, 'YYYY-MM-DD HH24:MI')", at.dt.strftime("%Y-%m-%d %H:%M"), "strftime(at, '%Y-%m-%d %H:%M')"
            )
        ],
    ),
    "time_formats": build_family_workload(
        "readings.csv",
        [],
        [
            Expression(
                "strptime(strftime(at, '%d.%m.%Y %H:%M'), '%d.%m.%Y %H:%M')",
                at.dt.strftime("%d.%m.%Y %H:%M").str.to_datetime("%d.%m.%Y %H:%M"),
            )
        ],
    ),
}
