//! The SQL forms that PostgreSQL does not have or that differ from it, and the hints for unsupported
//! forms. `postgres_model` covers the rest.

use crate::expressions::{assert_error, assert_value};
use crate::support::{TestCase, run_command};

const ORDER_FIELDS: &str = "k = 'string', v = 'int', opened = 'timestamp', closed = 'timestamp'";
const ORDERS: &str = "k,v,opened,closed\n\
                      a,,2026-01-01T00:00:00Z,2026-01-01T01:30:00Z\n\
                      a,5,2026-01-01T00:10:00Z,2026-01-02T00:10:00Z\n\
                      a,3,2026-01-01T00:20:00Z,\n";

fn create_aggregate_case(call: &str) -> TestCase {
    let keys = format!("select.x = \"{call}\"\nrelease_on_end_data = true");
    TestCase::through_cell(ORDER_FIELDS, ORDERS, "aggregate", &keys)
}

#[track_caller]
fn assert_aggregate(call: &str, expected: &str) {
    assert_eq!(
        create_aggregate_case(call).collect_rows()[0]["x"].to_string(),
        expected,
        "{call}"
    );
}

#[test]
fn integer_division_truncates_only_ints() {
    assert_value("-i // 2", "-3");
    assert_value("f // 2", "1.25");
    assert_value("100000000000000000000001 // i", "14285714285714285714285");
    assert_value("-i ** 2", "49.0");
    assert_error("(-9223372036854775808 + zero) // -1", "cannot be divided");
    assert_error("i << 62", "overflows int");
    assert_aggregate("sum(v) // (count(*) - 3)", "null");
}

#[test]
fn time_bucket_has_the_origins_of_duckdb() {
    assert_value(
        "time_bucket(interval '5 months', t)",
        "2025-11-01T00:00:00Z",
    );
    assert_value("time_bucket(interval '1 week', t)", "2026-03-23T00:00:00Z");
    assert_value(
        "time_bucket(interval '2 months', t, timestamp '2026-02-15')",
        "2026-02-01T00:00:00Z",
    );
    assert_value(
        "time_bucket(interval '1 day', t, interval '6 hours')",
        "2026-03-28T06:00:00Z",
    );
    assert_value(
        "time_bucket('1 month', t, 'Europe/Paris')",
        "2026-02-28T23:00:00Z",
    );
    assert_value(
        "time_bucket('6 hours', '2026-05-14 10:00', 'Europe/Paris')",
        "2026-05-14T05:00:00Z",
    );
    assert_value(
        "time_bucket('1 hour', t, '2026-01-01 00:10')",
        "2026-03-29T00:10:00Z",
    );
    assert_error("time_bucket(interval '-1 hour', t)", "positive constant");
    assert_error("date_bin('1 month', t, t)", "time_bucket");
}

#[test]
fn json_extract_string_takes_a_path_a_key_or_an_index() {
    assert_value("json_extract_string(j, '$.a[1].b')", "x");
    assert_value("json_extract_string(j, '/a/1/b')", "x");
    assert_value("j ->> '$.a[0]'", "1");
    assert_value("json_extract_string(j -> 'a', 0)", "1");
    assert_value(r#"json_extract_string('{"a.b": 1}', 'a.b')"#, "1");
    assert_value("'#' || j -> 'a' ->> 0", "#1");
    assert_error("s ->> 'a'", "is not JSON");
}

#[test]
fn the_value_of_an_interval_is_its_seconds() {
    assert_value("t - '2026-03-29'", "1815.000000");
    assert_value("t + interval (i) day", "2026-04-05T00:30:15Z");
    assert_value(
        "(t - '2026-03-29') / interval '1 minute'",
        "30.250000000000000000",
    );
    assert_value("try_cast(s as interval)", "null");
    assert_aggregate("avg(closed - opened)", "45900.0");
    assert_error(
        "t + 9223372036854775807 * interval '1 day' * i",
        "overflows",
    );
    assert_error(
        "to_char('0000-01-01', 'YYYY', '-05:00')",
        "outside the years",
    );
    assert_error(
        "time_bucket('1 month', '0000-01-01', '-05:00')",
        "outside the years",
    );
    assert_error("t + i * interval '5000 years'", "outside the years");
}

#[test]
fn a_later_field_keeps_the_kind_of_an_interval_or_a_local_time() {
    let keys = "keep = []\nset.term = \"coalesce(v, 1) * interval '1 month'\"\nset.due = 'opened + term'\n\
                set.local = \"opened at time zone 'Asia/Tokyo'\"\nset.day = \"date_trunc('day', local) at time zone 'Asia/Tokyo'\"";
    let rows = TestCase::through_cell(ORDER_FIELDS, ORDERS, "map", keys).collect_rows();
    assert_eq!(rows[1]["due"], "2026-06-01T00:10:00Z");
    assert_eq!(rows[1]["day"], "2025-12-31T15:00:00Z");
}

#[test]
fn ordered_calls_keep_nulls_and_unordered_calls_skip_them() {
    assert_aggregate("first(v)", "5");
    assert_aggregate("first(v order by opened)", "null");
    assert_aggregate("any_value(v order by opened)", "5");
    assert_aggregate("first(v order by closed desc)", "5");
    assert_aggregate("list(v)", "[5,3]");
    assert_aggregate("list(v order by closed desc)", "[5,null,3]");
    assert_aggregate("string_agg(v)", "\"5,3\"");
}

#[test]
fn quantile_disc_computes_its_rank_exactly() {
    let csv: String = (1..=100).map(|value| format!("{value}\n")).collect();
    let keys = "select.x = 'quantile_disc(v, 0.07)'\nrelease_on_end_data = true";
    let rows =
        TestCase::through_cell("v = 'int'", &format!("v\n{csv}"), "aggregate", keys).collect_rows();
    assert_eq!(rows[0]["x"], 7);
}

#[test]
fn an_unsupported_scalar_form_names_the_form_to_use() {
    for (expression, hint) in [
        ("now()", "timestamp field"),
        ("current_date", "timestamp field"),
        ("t + 1", "interval '1 hour'"),
        ("t + t", "epoch(later - earlier)"),
        ("t::time", "HH24:MI:SS"),
        ("s::uuid", "`text`"),
        ("datediff('day', t, t)", "date_diff"),
        ("string_split(s, '-')", "split_part"),
        ("j['a']", "j -> 'key'"),
        ("j @> '{}'", "j ->> 'plan'"),
        ("j ->> 'a'::float", "not a number"),
        ("sum(i) over (partition by s)", "`running`"),
        ("(i, f) = (1, 2)", "a = 1 and b = 2"),
        ("i in (select 1)", "`join`"),
        ("to_char(t, '%Y')", "strftime"),
        ("to_char(f, '9.9EEEE')", "FM999,990.00"),
        ("to_date(s, 'IYYY-IW')", "it needs `YYYY`"),
        ("s like 'a' escape '!!'", "one character"),
        ("upper(s order by i)", "only aggregate functions"),
    ] {
        assert_error(expression, hint);
    }
}

#[test]
fn an_unsupported_aggregate_form_names_the_form_to_use() {
    for (call, hint) in [
        (
            "percentile_cont(v, 0.5)",
            "percentile_cont(q) within group (order by x)",
        ),
        ("count(distinct k, v)", "count(distinct (a, b))"),
        ("string_agg(k, k)", "string constant"),
        ("string_agg(distinct k order by v)", "the aggregated value"),
        ("min_by(k, v order by k)", "min_by(x, by)"),
        ("stddev(distinct v)", "group by the value"),
    ] {
        create_aggregate_case(call).assert_fails(&[hint]);
    }
}

#[test]
fn weir_group_infers_the_types_of_fields_inside_the_forms() {
    let case = TestCase::new("").with_file("in.csv", ORDERS);
    let output = run_command(&mut case.weir_command(&[
        "group",
        "in.csv",
        "--select=a=string_agg(k || v, '' order by opened desc)",
        "--select=b=percentile_disc(1) within group (order by hour(opened + v * interval '1 hour'))",
        "--select=c=max(to_char(closed at time zone 'Asia/Tokyo', 'HH24'))",
        "--format=csv",
    ]));
    assert_eq!(
        output.stdout.trim(),
        "a,b,c\na3a5,5,10",
        "{}",
        output.stderr
    );
}
