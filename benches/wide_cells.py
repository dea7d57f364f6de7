"""A workload for each operator cell type."""

from dataclasses import replace

import polars as pl
from workload import Cell, Workload, build_aggregate_cell
from workloads import COUNTS, at, calls, cost, tokens
from workloads import WORKLOADS as CORE_WORKLOADS

counter, closing = pl.col("counter"), pl.col("closing")
POSITION = ["latitude", "longitude"]
CLUSTER_COUNT = 10
ITERATION_COUNT = 20

SCRIPT = """
function streaks(stream)
  return stream:aggregate(map { current = 0, longest = 0 }, function(streak, rec)
    streak.current = rec.amount > 500 and streak.current + 1 or 0
    streak.longest = math.max(streak.longest, streak.current)
    return streak
  end)
end

function total(stream)
  return stream:aggregate(0, function(sum, rec) return sum + rec.amount end):reduce(math.sum)
end
"""


def build_lua_workload(function: str, result: str, parallel: bool) -> Workload:
    cell = {"type": "lua", "script": "script.lua", "function": function, "group_by": ["key"], "parallel": parallel}
    cell |= {"fields": {result: "int"}, "release_on_end_data": True}
    return Workload("measures.csv", "key amount", [cell], None, None, script=SCRIPT)


def polars_streaks(usage: pl.LazyFrame) -> pl.LazyFrame:
    runs = (pl.col("amount") > 500).rle().struct
    return usage.group_by("key").agg(longest=(runs.field("len") * runs.field("value")).max())


def polars_delta(usage: pl.LazyFrame) -> pl.LazyFrame:
    step = pl.col("step")
    steps = usage.with_columns(step=counter.diff().over("meter"))
    return steps.group_by("meter").agg(used=pl.when(step < 0).then(counter).otherwise(step).sum())


def polars_trigger(usage: pl.LazyFrame) -> pl.LazyFrame:
    numbered = usage.with_columns(batch=closing.cum_sum()).filter(~closing)
    return numbered.group_by("batch", "meter").agg(readings=calls, top=counter.max()).drop("batch")


def polars_stream_join(usage: pl.LazyFrame) -> pl.LazyFrame:
    earlier = usage.select("account", "tokens", time=at).cache()
    gap = pl.col("time_right") - pl.col("time")
    pairs = earlier.join(earlier, on="account")
    pairs = pairs.filter(gap.is_between(pl.duration(milliseconds=1), pl.duration(hours=1)))
    return pairs.select("account", earlier="tokens", later="tokens_right")


def build_running_workload(frame: Cell, sql_frame: str, total: pl.Expr, top: pl.Expr) -> Workload:
    """Adds the sum and the maximum of `counter` over a frame to each reading, and sums both by meter."""
    return Workload(
        "readings.csv",
        "at meter counter",
        [
            {"type": "running", "group_by": ["meter"], "select": {"total": "sum(counter)", "top": "max(counter)"}}
            | frame,
            build_aggregate_cell("meter", total="sum(total)", top="sum(top)"),
        ],
        f"""with frames as (select meter, sum(counter) over frame total, max(counter) over frame top from usage
            window frame as (partition by meter order by "at" {sql_frame}))
        select meter, sum(total) total, sum(top) top from frames group by meter""",
        lambda usage: usage.group_by("meter").agg(total=total.sum(), top=top.sum()),
    )


def build_as_of_join(key: str) -> Workload:
    """Returns the amount due for each site, at the prices that were valid for `key` at the time of each call."""
    join = {"type": "join", "table": "lookup", "on": [key], "as_of": {"time": "at", "valid_from": "since"}}
    return Workload(
        "usage.csv",
        f"at site {key} tokens",
        [join, build_aggregate_cell("site", calls="count(*)", due="sum(tokens * price)")],
        "select site, count(*) calls, sum(tokens * price) due from usage asof left join lookup"
        f' on usage.{key} = lookup.{key} and "at" >= since group by site',
        lambda usage, lookup: (
            usage.join_asof(lookup.sort("since"), left_on="at", right_on="since", by=key, check_sortedness=False)
            .group_by("site")
            .agg(calls=calls, due=(pl.col("tokens") * pl.col("price")).sum())
        ),
        table=f"{key}_prices.csv",
    )


def polars_rollup_join(usage: pl.LazyFrame) -> pl.LazyFrame:
    readings = usage.select("meter", "counter", hour=at.dt.truncate("1h")).cache()
    hours = readings.group_by("meter", "hour").agg(before=calls).with_columns(pl.col("hour") + pl.duration(hours=1))
    return readings.join(hours, on=["meter", "hour"], how="left").drop("hour")


def polars_time_levels(usage: pl.LazyFrame) -> pl.LazyFrame:
    offsets = usage.select(ms=(at - at.min()).dt.total_milliseconds()).collect(engine="streaming").lazy()
    ms = pl.col("ms")
    return pl.concat(
        offsets.group_by(slot=(ms // (ms.max() // slots)).clip(upper_bound=slots - 1))
        .agg(readings=calls)
        .with_columns(slots=slots)
        for slots in (1, 2, 4, 8)
    )


def compute_reference_centroids(usage: pl.LazyFrame) -> pl.LazyFrame:
    # Imported lazily, because the import would add a second to each baseline's process.
    from sklearn.cluster import KMeans  # type: ignore[import-untyped]

    points = usage.collect().to_numpy(order="c")
    model = KMeans(CLUSTER_COUNT, init=points[:CLUSTER_COUNT], n_init=1, max_iter=ITERATION_COUNT, tol=0).fit(points)
    return pl.LazyFrame(model.cluster_centers_, schema=POSITION)


HOURLY_ROLLUP = {
    "type": "rollup",
    "time": "at",
    "every": ["hour"],
    "group_by": ["meter"],
    "select": {"readings": "count(*)"},
}
# Joins each reading with its meter's reading count in the previous hour.
PREVIOUS_HOUR_LOOKUP = Workload(
    "readings.csv",
    "at meter counter",
    [
        {"type": "rollup_join", "rollup": "hours", "on": "agg.meter = meter", "per": "'hour'", "unmatched": "keep"}
        | {"within": ["date_trunc('hour', at) - interval '1 hour'", "date_trunc('hour', at)"]}
        | {"select": {"meter": "meter", "counter": "counter", "before": "agg.readings"}}
    ],
    """with readings as materialized (select meter, counter, date_trunc('hour', "at") as hour from usage),
    hours as (select meter, hour + interval 1 hour as hour, count(*) as before from readings group by all)
    select meter, counter, before from readings left join hours using (meter, hour)""",
    polars_rollup_join,
    extra_cells={"usage": {"route": {"Record": ["hours", "cell0"]}}, "hours": HOURLY_ROLLUP},
)

CELLS = {
    "aggregate": CORE_WORKLOADS["few_keys"],
    "aggregate_top": Workload(
        "usage.csv",
        "account tokens cost",
        [
            build_aggregate_cell("account", **COUNTS)
            | {"where": "cost > 5", "having": "calls > 2", "order_by": ["tokens desc"], "limit": 100}
        ],
        "select account, count(*) calls, sum(tokens) tokens from usage where cost > 5 group by account"
        " having calls > 2 order by 3 desc, account limit 100",
        lambda usage: (
            usage.filter(cost > 5)
            .group_by("account")
            .agg(tokens, calls=calls)
            .filter(pl.col("calls") > 2)
            .top_k(100, by=["tokens", "account"], reverse=[False, True])
        ),
    ),
    "filter": Workload(
        "usage.csv",
        "account model tokens cost",
        [{"type": "filter", "where": "tokens > 7000 and model <> 'model-3'"}],
        "select account, model, tokens, cost from usage where tokens > 7000 and model <> 'model-3'",
        lambda usage: usage.filter(pl.col("tokens") > 7000, pl.col("model") != "model-3").drop("at", "site", "device"),
    ),
    "map": Workload(
        "usage.csv",
        "account tokens cost",
        [{"type": "map", "keep": ["account"], "set": {"due": "tokens * cost", "large": "tokens > 4000"}}],
        "select account, tokens * cost due, tokens > 4000 as large from usage",
        lambda usage: usage.select("account", due=pl.col("tokens") * cost, large=pl.col("tokens") > 4000),
    ),
    # Only the key is kept, so the baselines need not determine which record came first.
    "dedupe": Workload(
        "usage.csv",
        "account",
        [{"type": "dedupe", "by": ["account"]}],
        "select distinct account from usage",
        lambda usage: usage.select("account").unique(),
    ),
    "delta": Workload(
        "readings.csv",
        "at meter counter",
        [
            {"type": "delta", "by": ["meter"], "time": "at", "set": {"used": "counter"}},
            build_aggregate_cell("meter", used="sum(used)"),
        ],
        """with steps as (select *, counter - lag(counter) over (partition by meter order by "at") step from usage)
        select meter, sum(if(step < 0, counter, step)) used from steps group by meter""",
        polars_delta,
    ),
    "running": build_running_workload({}, "rows unbounded preceding", counter.cum_sum(), counter.cum_max()),
    "running_rows": build_running_workload(
        {"rows": 100},
        "rows 99 preceding",
        counter.rolling_sum(100, min_samples=1),
        counter.rolling_max(100, min_samples=1),
    ),
    "running_range": build_running_workload(
        {"time": "at", "range": "1d"},
        "range interval 1 day preceding",
        counter.rolling_sum_by(at, "1d", closed="both"),
        counter.rolling_max_by(at, "1d", closed="both"),
    ),
    # Pairs each call with the calls of its account in the next hour.
    "stream_join": Workload(
        "usage.csv",
        "at account tokens",
        [
            {"type": "stream_join", "left": "usage", "right": "usage", "on": {"account": "account"}}
            | {"time": ["at", "at"], "between": ["1ms", "1h"], "wait": "0s"}
            | {"select": {"account": "left.account", "earlier": "left.tokens", "later": "right.tokens"}}
        ],
        """select l.account, l.tokens earlier, r.tokens later from usage l join usage r on l.account = r.account
        and r."at" between l."at" + interval 1 millisecond and l."at" + interval 1 hour""",
        polars_stream_join,
    ),
    "unnest": Workload(
        "orders.jsonl",
        "lines",
        [
            {"type": "unnest", "field": "lines", "fields": {"model": "string", "tokens": "int"}},
            build_aggregate_cell("model", **COUNTS),
        ],
        "select model, count(*) calls, sum(tokens) tokens from (select unnest(lines, recursive := true) from usage)"
        " group by model",
        lambda usage: (
            usage.select(pl.col("lines").explode().drop_nulls())
            .unnest("lines")
            .group_by("model")
            .agg(tokens, calls=calls)
        ),
    ),
    "trigger": Workload(
        "readings.csv",
        "meter counter closing",
        [
            {"type": "trigger", "release_when": "closing", "reset_when": "closing"}
            | {"route": {"AggregationRelease": "cell1", "AggregationReset": "cell1"}},
            build_aggregate_cell("meter", readings="count(*)", top="max(counter)"),
        ],
        """with numbered as (select *, sum(closing::int) over (rows unbounded preceding) batch from usage)
        select meter, count(*) readings, max(counter) top from numbered where not closing group by batch, meter""",
        polars_trigger,
    ),
    "join": Workload(
        "usage.csv",
        "account tokens",
        [{"type": "join", "table": "lookup", "on": ["account"]}, build_aggregate_cell("plan", **COUNTS)],
        "select plan, count(*) calls, sum(tokens) tokens from usage left join lookup using (account) group by plan",
        lambda usage, lookup: usage.join(lookup, on="account", how="left").group_by("plan").agg(tokens, calls=calls),
        table="accounts.csv",
    ),
    "as_of_join": build_as_of_join("model"),
    "as_of_join_many_keys": build_as_of_join("device"),
    **{name: CORE_WORKLOADS[name] for name in ("tumbling", "sliding", "sessions", "rollup", "period")},
    "rollup_join": replace(
        PREVIOUS_HOUR_LOOKUP,
        table="readings.csv",
        extra_cells={"lookup": {"route": {"Record": "hours"}}, "usage": {"after": "lookup"}, "hours": HOURLY_ROLLUP},
        polars=lambda usage, _: polars_rollup_join(usage),
    ),
    "rollup_join_one_source": PREVIOUS_HOUR_LOOKUP,
    "lua": replace(
        build_lua_workload("streaks", "longest", parallel=False),
        sql="""with marked as (
            select key, amount > 500 high, sum((amount <= 500)::int) over (partition by key order by id) run
            from usage),
        runs as (select key, sum(high::int) length from marked group by key, run)
        select key, max(length) longest from runs group by key""",
        polars=polars_streaks,
    ),
    # The baselines have no scripted aggregation, and their built-in `sum` is a separate case.
    "lua_parallel": replace(
        build_lua_workload("total", "total", parallel=True),
        reference_plan=lambda usage: usage.group_by("key").agg(total=pl.sum("amount")),
    ),
    # At this grid size, the baselines' float arithmetic is also exact.
    "grid": Workload(
        "points.csv",
        "latitude longitude",
        [{"type": "grid", "size": 0.5}, build_aggregate_cell("latitude longitude", points="count(*)")],
        "select floor(latitude * 2) / 2 latitude, floor(longitude * 2) / 2 longitude, count(*) points"
        " from usage group by all",
        lambda usage: usage.group_by((pl.col(POSITION) * 2).floor() / 2).agg(points=calls),
    ),
    "time_levels": Workload(
        "readings.csv",
        "at",
        [
            {"type": "time_levels", "time": "at", "release_on_end_data": True},
            build_aggregate_cell("slots slot", readings="count(*)"),
        ],
        """with times as materialized (select epoch_ms("at") ms from usage),
        span as (select min(ms) low, max(ms) - min(ms) length from times)
        select slots, least((ms - low) // (length // slots), slots - 1) slot, count(*) readings
        from times, span, unnest([1, 2, 4, 8]) levels(slots) group by all""",
        polars_time_levels,
    ),
    # geo.py compares k-means with scikit-learn.
    "kmeans": Workload(
        "points.csv",
        "latitude longitude",
        [
            {
                "type": "kmeans",
                "k": CLUSTER_COUNT,
                "iterations": ITERATION_COUNT,
                "init": "first",
                "release_on_end_data": True,
            }
        ],
        None,
        None,
        reference_plan=compute_reference_centroids,
        tolerance=1e-6,
    ),
}
