"""A workload for each aggregate function, over up to 1,000 keys."""

import re
from dataclasses import replace

import polars as pl
from inputs import MEASURES
from workload import Workload, build_group_by

amount, level, rank, ok = map(pl.col, ["amount", "level", "rank", "ok"])


def build_call_workload(weir: str, polars: pl.Expr, duckdb: str | None = None) -> Workload:
    fields = " ".join(name for name in MEASURES if name in re.findall(r"\w+", weir))
    workload = build_group_by("measures.csv", fields, "key", result=(weir, polars))
    return replace(workload, sql=f"select key, {duckdb or weir} as result from usage group by key")


def with_exact_reference(workload: Workload, reference_plan: pl.Expr, tolerance: float) -> Workload:
    return replace(
        workload,
        reference_plan=lambda usage: usage.group_by("key").agg(result=reference_plan.cast(pl.Float64)),
        tolerance=tolerance,
    )


AGGREGATES = {
    "count": build_call_workload("count(level)", level.count()),
    "count_distinct": build_call_workload("count(distinct amount)", amount.n_unique()),
    "count_filter": build_call_workload("count(*) filter (where amount > 500)", (amount > 500).sum()),
    "count_if": build_call_workload("count_if(amount > 500)", (amount > 500).sum()),
    "count_distinct_pair": build_call_workload("count(distinct (amount, ok))", pl.struct(amount, ok).n_unique()),
    "sum_distinct": build_call_workload("sum(distinct amount)", amount.unique().sum()),
    "sum_int": build_call_workload("sum(amount)", amount.sum()),
    "sum_float": build_call_workload("sum(level)", level.sum()),
    "avg": build_call_workload("avg(level)", level.mean()),
    "min": build_call_workload("min(level)", level.min()),
    "max": build_call_workload("max(amount)", amount.max()),
    # DuckDB does not preserve input order here, so its query orders by the row id.
    "first": build_call_workload("first(amount)", amount.first(), "arg_min(amount, id)"),
    "last": build_call_workload("last(amount)", amount.last(), "arg_max(amount, id)"),
    "first_ordered": build_call_workload("first(amount order by rank)", amount.min_by(rank)),
    "min_by": build_call_workload("min_by(amount, rank)", amount.min_by(rank)),
    "max_by": build_call_workload("max_by(amount, rank)", amount.max_by(rank)),
    "mode": build_call_workload("mode(amount)", amount.mode().first()),
    "wmean": build_call_workload(
        "wmean(level, amount)",
        (level * amount).sum() / (amount * level.is_not_null()).sum(),
        "weighted_avg(level, amount)",
    ),
    "filled_sum": build_call_workload("filled_sum(level)", level.mean() * pl.len(), "avg(level) * count(*)"),
    "stddev": build_call_workload("stddev(level)", level.std()),
    "variance": build_call_workload("variance(level)", level.var()),
    "stddev_pop": build_call_workload("stddev_pop(level)", level.std(0)),
    "var_pop": build_call_workload("var_pop(level)", level.var(0)),
    "corr": build_call_workload("corr(amount, rank)", pl.corr(amount, rank)),
    "covar_samp": build_call_workload("covar_samp(amount, rank)", pl.cov(amount, rank)),
    "median": build_call_workload("median(level)", level.median()),
    "quantile": build_call_workload("quantile(level, 0.9)", level.quantile(0.9, "linear"), "quantile_cont(level, 0.9)"),
    "percentile_cont": build_call_workload(
        "percentile_cont(0.9) within group (order by level)", level.quantile(0.9, "linear")
    ),
    "quantile_disc": build_call_workload("quantile_disc(rank, 0.5)", rank.quantile(0.5, "lower").cast(pl.Int64)),
    # The error bound is 1%, and the rank may also be rounded in the other direction.
    "approx_quantile": with_exact_reference(
        build_call_workload("approx_quantile(level, 0.9)", level.quantile(0.9)), level.quantile(0.9, "linear"), 0.02
    ),
    # The tolerance is five standard errors.
    "approx_distinct": with_exact_reference(
        build_call_workload("approx_distinct(rank)", rank.approx_n_unique(), "approx_count_distinct(rank)"),
        rank.n_unique(),
        0.04,
    ),
    "list": build_call_workload(
        "list(amount)", pl.format("[{}]", amount.cast(pl.String).str.join(",")), "to_json(list(amount order by id))"
    ),
    "string_agg": build_call_workload(
        "string_agg(amount, ';' order by rank)", amount.sort_by(rank).cast(pl.String).str.join(";")
    ),
    "bool_and": build_call_workload("bool_and(ok)", ok.all()),
    "bool_or": build_call_workload("bool_or(not ok)", (~ok).any()),
}
