"""The core workloads, which race.py runs."""

import polars as pl
from inputs import START_TIME
from workload import Cell, Workload, build_aggregate_cell, build_group_by

at, cost, calls = pl.col("at"), pl.col("cost"), pl.len()
tokens = pl.col("tokens").sum()
COUNTS = {"calls": "count(*)", "tokens": "sum(tokens)"}


def build_totals(key: str, file: str) -> Workload:
    results = {"calls": ("count(*)", calls), "tokens": ("sum(tokens)", tokens), "top": ("max(cost)", cost.max())}
    return build_group_by(file, "tokens cost", key, **results)


def build_window_cell(by: str, select: dict[str, str], **keys: str) -> Cell:
    return {"type": "window", "time": "at", "group_by": by.split(), "select": select, **keys}


def build_tumbling(file: str, **keys: str) -> Workload:
    return Workload(
        file,
        "at model cost",
        [build_window_cell("model", {"calls": "count(*)", "mean": "avg(cost)"}, size="15m", **keys)],
        'select time_bucket(interval 15 minutes, "at") window_start, model, count(*) calls, avg(cost) mean'
        " from usage group by all",
        lambda usage: usage.group_by("model", window_start=at.dt.truncate("15m")).agg(calls=calls, mean=cost.mean()),
    )


def polars_rollup(usage: pl.LazyFrame) -> pl.LazyFrame:
    level = usage.group_by("model", bucket_start=at.dt.truncate("1m")).agg(calls=calls, tokens=tokens)
    levels = []
    for per, every in [("minute", None), ("hour", "1h"), ("day", "1d"), ("month", "1mo"), ("year", "1y")]:
        if every:
            start = pl.col("bucket_start").dt.truncate(every)
            level = level.group_by("model", start).agg(pl.col("calls").sum(), tokens)
        level = level.collect(engine="streaming").lazy()
        levels.append(level.with_columns(per=pl.lit(per)))
    return pl.concat(levels)


def polars_sliding(usage: pl.LazyFrame) -> pl.LazyFrame:
    panes = usage.group_by("model", pane=at.dt.truncate("1m")).agg(calls=calls, tokens=tokens, top=cost.max())
    windows = panes.sort("model", "pane").group_by_dynamic(
        "pane", every="1m", period="1h", offset="-59m", group_by="model"
    )
    return windows.agg(pl.col("calls").sum(), tokens, pl.col("top").max()).rename({"pane": "window_start"})


def polars_sessions(usage: pl.LazyFrame) -> pl.LazyFrame:
    starts_session = (at.diff() >= pl.duration(minutes=1)).fill_null(True)
    numbered = usage.with_columns(session=starts_session.cum_sum().over("site", "model"))
    sessions = numbered.group_by("site", "model", "session").agg(window_start=at.min(), calls=calls, tokens=tokens)
    return sessions.drop("session")


def build_corrections(**results: tuple[str, pl.Expr]) -> Workload:
    """Returns a workload that aggregates the latest record of each id.

    In DuckDB, `qualify` is faster than `arg_max`, `distinct on` and a semi-join.
    """
    select = {name: sql for name, (sql, _) in results.items()}
    return Workload(
        "corrections.csv",
        "id op customer tokens",
        [build_aggregate_cell("customer", **select) | {"id": ["id"], "delete_when": "op = 'void'"}],
        f"""with latest as (
            select op, customer, tokens from usage
            qualify row_number() over (partition by id order by seq desc) = 1)
        select customer, {", ".join(f"{sql} as {name}" for name, sql in select.items())}
        from latest where op <> 'void' group by customer""",
        lambda usage: (
            usage.unique("id", keep="last")
            .filter(pl.col("op") != "void")
            .group_by("customer")
            .agg(**{name: plan for name, (_, plan) in results.items()})
        ),
    )


WORKLOADS = {
    "few_keys": build_totals("model", "usage.csv"),
    "many_keys": build_totals("account", "usage.csv"),
    "long_keys": build_totals("device", "usage.csv"),
    "quoted_csv": build_totals("model", "quoted.csv"),
    "gzip": build_totals("model", "usage.csv.gz"),
    "json_lines": build_totals("model", "usage.jsonl"),
    "parquet": build_totals("model", "usage.parquet"),
    "parquet_many_keys": build_totals("account", "usage.parquet"),
    "distinct": build_group_by(
        "usage.csv",
        "account cost",
        "model",
        accounts=("count(distinct account)", pl.col("account").n_unique()),
        middle=("median(cost)", cost.median()),
    ),
    "tumbling": build_tumbling("usage.csv", wait="10s"),
    "sliding": Workload(
        "usage.csv",
        "at model tokens cost",
        [build_window_cell("model", COUNTS | {"top": "max(cost)"}, size="1h", slide="1m", wait="10s")],
        """with panes as (
            select date_trunc('minute', "at") pane, model, count(*) calls, sum(tokens) tokens, max(cost) top
            from usage group by all)
        select pane - to_minutes(back) window_start, model, sum(calls) calls, sum(tokens) tokens, max(top) top
        from panes, range(60) steps(back) group by all""",
        polars_sliding,
    ),
    "sessions": Workload(
        "usage.csv",
        "at site model tokens",
        [build_window_cell("site model", COUNTS, gap="1m", wait="10s")],
        """with marked as (
            select *, coalesce("at" - lag("at") over run >= interval 1 minute, true) opens from usage
            window run as (partition by site, model order by "at")),
        numbered as (
            select *, sum(opens::int) over (partition by site, model order by "at" rows unbounded preceding) number
            from marked)
        select site, model, min("at") window_start, count(*) calls, sum(tokens) tokens
        from numbered group by site, model, number""",
        polars_sessions,
    ),
    "rollup": Workload(
        "usage.csv",
        "at model tokens",
        [build_aggregate_cell("model", **COUNTS) | {"type": "rollup", "time": "at", "every": "minute..year"}],
        """with minutes as (
            select date_trunc('minute', "at") start, model, count(*) calls, sum(tokens) tokens from usage group by all)
        select per, date_trunc(per, start) bucket_start, model, sum(calls) calls, sum(tokens) tokens
        from minutes, unnest(['minute', 'hour', 'day', 'month', 'year']) units(per) group by all""",
        polars_rollup,
    ),
    "corrections": build_corrections(calls=("count(*)", calls), tokens=("sum(tokens)", tokens)),
    "corrections_max": build_corrections(tokens=("sum(tokens)", tokens), top=("max(tokens)", pl.col("tokens").max())),
    # The baselines are given the first record's timestamp, which saves them a pass over the input.
    "period": Workload(
        "usage.csv",
        "at tokens cost",
        [{"type": "period", "time": "at", "every": "10m", "select": {"tokens": "sum(tokens)", "cost": "mean(cost)"}}],
        f'select time_bucket(interval 10 minutes, "at", timestamp \'{START_TIME}\') "at", sum(tokens) tokens,'
        ' avg(cost) "cost" from usage group by 1',
        lambda usage: usage.group_by(at.dt.offset_by("-131s").dt.truncate("10m").dt.offset_by("131s")).agg(
            tokens, cost.mean()
        ),
    ),
}
