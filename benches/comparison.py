"""Compares the CSV outputs of two engines."""

from pathlib import Path

import duckdb


def find_difference(output_path: Path, expected_path: Path, tolerance: float = 1e-9) -> str | None:
    """Describes the first difference between two CSV files, or returns None if they match.

    Only the columns of `expected_path` are compared, and row order is ignored. `tolerance` is relative, for floats.
    """
    with duckdb.connect(config={"temp_directory": str(output_path.with_suffix(".spill"))}) as database:
        database.sql("set enable_progress_bar = false; set timezone = 'UTC'")
        expected_relation = database.read_csv(str(expected_path), header=True, sep=",", quotechar='"', escapechar='"')
        column_types = dict(zip(expected_relation.columns, map(str, expected_relation.types), strict=True))
        # Float columns sort last, so that rounding differences do not change the row order.
        names = sorted(column_types, key=lambda name: column_types[name] == "DOUBLE")
        columns = ", ".join(f'{normalize_column(name, column_types[name])} as "{name}"' for name in names)
        for table, path in [("actual", output_path), ("expected", expected_path)]:
            scan = f"""read_csv('{path}', header = true, sep = ',', quote = '"', escape = '"', all_varchar = true)"""
            database.sql(f"create table {table} as select {columns} from {scan} order by all")

        count_query = "select (select count(*) from actual), (select count(*) from expected)"
        actual_count, expected_count = database.sql(count_query).fetchall()[0]
        if actual_count != expected_count:
            return f"expected {expected_count:,} rows, got {actual_count:,}"
        rows_match = " and ".join(
            build_match_condition(name, tolerance if column_types[name] == "DOUBLE" else 0) for name in names
        )
        mismatch_query = (
            f"select actual::text, expected::text from actual positional join expected where ({rows_match}) is not true"
        )
        mismatches = database.sql(f"{mismatch_query} limit 1").fetchall()
        return f"expected {mismatches[0][1]}, got {mismatches[0][0]}" if mismatches else None


def normalize_column(name: str, column_type: str) -> str:
    # A cast to an integer would hide an incorrect fraction. Weir returns null where a baseline returns NaN.
    if column_type in ("BIGINT", "DOUBLE"):
        return f"""nullif("{name}"::double, 'nan'::double)"""
    return f'"{name}"::{column_type}'


def build_match_condition(name: str, tolerance: float) -> str:
    actual = f'actual."{name}"'
    expected = f'expected."{name}"'
    within_tolerance = (
        f" or abs({actual} - {expected}) <= {tolerance} * greatest(abs({expected}), 1e-3)" if tolerance else ""
    )
    return f"({actual} is not distinct from {expected}{within_tolerance})"
