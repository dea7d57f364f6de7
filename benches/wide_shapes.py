"""Workloads with an unusual input or spec shape, and the group-by queries of h2o's db-benchmark."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import polars as pl
from workload import Cell, Workload, build_aggregate_cell, build_group_by
from workloads import COUNTS, build_totals, build_tumbling, calls, cost, tokens
from workloads import WORKLOADS as CORE_WORKLOADS

FEW_KEYS = CORE_WORKLOADS["few_keys"]
v1, v2, v3, price = map(pl.col, ["v1", "v2", "v3", "price"])


def build_cell_chain(steps: range) -> Workload:
    """Returns a workload with a map and a filter per step, followed by one more map and an aggregate."""
    cells: list[Cell] = []
    sql = "usage"
    for step in steps:
        cells += [
            {"type": "map", "set": {"tokens": f"tokens + {step}"}},
            {"type": "filter", "where": f"tokens % 97 <> {step}"},
        ]
        sql = f"(from (select model, tokens + {step} as tokens from {sql}) where tokens % 97 <> {step})"

    def polars_step(usage: pl.LazyFrame, step: int) -> pl.LazyFrame:
        return usage.with_columns(pl.col("tokens") + step).filter(pl.col("tokens") % 97 != step)

    return Workload(
        "usage.csv",
        "model tokens",
        [*cells, {"type": "map", "keep": ["model", "tokens"]}, build_aggregate_cell("model", **COUNTS)],
        f"select model, count(*) calls, sum(tokens) tokens from {sql} group by model",
        lambda usage: reduce(polars_step, steps, usage).group_by("model").agg(tokens, calls=calls),
    )


def with_preprocessing(workload: Workload, subquery: str, polars: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Workload:
    """Returns `workload` with a preprocessing step for the baselines: `subquery` for DuckDB, `polars` for Polars."""
    plan = workload.polars
    assert plan and workload.sql
    sql = workload.sql.replace("from usage", f"from ({subquery})")
    return replace(workload, sql=sql, polars=lambda usage: plan(polars(usage)))


SHAPES = {
    **{
        name: CORE_WORKLOADS[name]
        for name in ("many_keys", "quoted_csv", "gzip", "json_lines", "parquet", "parquet_many_keys")
    },
    "stdin": replace(FEW_KEYS, reads_stdin=True),
    "100_columns": build_totals("model", "columns.csv"),
    "uuid_keys": CORE_WORKLOADS["long_keys"],
    **{
        name: build_totals("key", f"{name}.csv")
        for name in ("long_keys", "unicode_keys", "integer_keys", "hot_key", "distinct_keys")
    },
    "three_part_keys": build_group_by("h2o.csv", "v3", "id1 id2 v2", total=("sum(v3)", v3.sum())),
    # Omits `sum`, because Polars returns 0 when all values are null.
    "mostly_nulls": build_group_by(
        "nulls.csv", "tokens cost", "key", known=("count(tokens)", pl.count("tokens")), mean=("avg(cost)", cost.mean())
    ),
    "nested_json": with_preprocessing(
        replace(
            FEW_KEYS,
            file="nested.jsonl",
            fields="",
            extra_cells={
                "usage": {
                    "fields": {
                        "model": {"type": "string", "from": "call.model"},
                        "tokens": {"type": "int", "from": "data.used.tokens"},
                        "cost": {"type": "float", "from": "data.used.cost"},
                    }
                }
            },
        ),
        "select call.model, data.used.tokens, data.used.cost from usage",
        lambda usage: usage.unnest("call", "data").unnest("used"),
    ),
    "decimals": replace(
        build_group_by(
            "prices.csv",
            "tokens price",
            "model",
            due=("sum(tokens * price)", (pl.col("tokens") * price).sum()),
            top=("max(price)", price.max()),
        ),
        tolerance=0,
    ),
    "count_distinct_text": build_group_by(
        "usage.csv", "account", "model", accounts=("count(distinct account)", pl.col("account").n_unique())
    ),
    "median_few_keys": build_group_by("usage.csv", "cost", "model", middle=("median(cost)", cost.median())),
    "20_cells": build_cell_chain(range(1, 10)),
    # Weir writes the invalid rows to a file, whereas the baselines only drop them.
    "rejected_rows": with_preprocessing(
        replace(
            build_group_by("flawed.csv", "tokens", "model", calls=("count(*)", calls), tokens=("sum(tokens)", tokens)),
            extra_cells={
                "usage": {"route": {"Record": "cell0", "Rejected": "rejected"}},
                "rejected": {"type": "file_sink", "path": "rejected.csv"},
            },
        ),
        "from (select model, try_cast(tokens as bigint) tokens from usage) where tokens is not null",
        lambda usage: usage.with_columns(pl.col("tokens").cast(pl.Int64, strict=False)).drop_nulls("tokens"),
    ),
    "unsorted_windows": build_tumbling("unsorted.csv"),
}


def build_h2o_query(by: str, fields: str, **results: tuple[str, pl.Expr]) -> Workload:
    return build_group_by("h2o.csv", fields, by, **results)


SUMS = {name: (f"sum({name})", pl.sum(name)) for name in ("v1", "v2", "v3")}
MEANS = {name: (f"avg({name})", pl.mean(name)) for name in ("v1", "v2", "v3")}
# Weir has no `corr`.
R_SQUARED = (
    "power(count(*) * sum(v1 * v2) - sum(v1) * sum(v2), 2)"
    " / (count(*) * sum(v1 * v1) - sum(v1) * sum(v1)) / (count(*) * sum(v2 * v2) - sum(v2) * sum(v2))"
)

# Query 8 needs the two largest rows of each group, which no cell can compute.
H2O = {
    "q1": build_h2o_query("id1", "v1", v1=SUMS["v1"]),
    "q2": build_h2o_query("id1 id2", "v1", v1=SUMS["v1"]),
    "q3": build_h2o_query("id3", "v1 v3", v1=SUMS["v1"], v3=MEANS["v3"]),
    "q4": build_h2o_query("id4", "v1 v2 v3", **MEANS),
    "q5": build_h2o_query("id6", "v1 v2 v3", **SUMS),
    "q6": build_h2o_query("id4 id5", "v3", middle=("median(v3)", v3.median()), spread=("stddev(v3)", v3.std())),
    "q7": build_h2o_query("id3", "v1 v2", span=("max(v1) - min(v2)", v1.max() - v2.min())),
    "q9": replace(
        build_h2o_query("id2 id4", "v1 v2", r2=(R_SQUARED, pl.corr(v1, v2) ** 2)),
        sql="select id2, id4, power(corr(v1, v2), 2) r2 from usage group by id2, id4",
    ),
    "q10": build_h2o_query("id1 id2 id3 id4 id5 id6", "v3", v3=SUMS["v3"], records=("count(*)", calls)),
}
