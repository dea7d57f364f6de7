//! Edge cases of the `aggregate` cell.

use std::collections::HashMap;
use std::fmt::Write;

use serde_json::json;

use crate::support::{OUT, TestCase, file_source_spec, summarize_rows, test_options};

/// Aggregates `csv` with these `settings`, and releases the results at the end of input.
fn create_case(fields: &str, csv: &str, settings: &str) -> TestCase {
    let settings = format!("release_on_end_data = true\n{settings}");
    TestCase::through_cell(fields, csv, "aggregate", &settings)
}

/// Runs `case`, and returns its output unparsed, so that large numbers keep all their digits.
fn run_for_text(case: &TestCase) -> String {
    case.collect_rows();
    case.read_text("out.jsonl").trim().to_owned()
}

/// Sums `values`, which all have the key 7, as 38-digit decimals.
fn create_decimal_sum_case(values: &[&str]) -> TestCase {
    let mut csv = "k,d\n".to_owned();
    for value in values {
        writeln!(csv, "7,{value}").unwrap();
    }
    create_case(
        "k = 'int', d = 'decimal(38,0)'",
        &csv,
        "group_by = ['k']\nselect.d = 'sum(d)'",
    )
}

#[test]
fn sums_of_ints_and_decimals_are_exact() {
    let case = create_case(
        "n = 'int', d = 'decimal(12,2)'",
        "n,d\n9000000000000000000,0.10\n9000000000000000001,0.20\n1,0.35\n",
        "select = { n = 'sum(n)', d = 'sum(d)', mean = 'avg(d)' }",
    );
    assert_eq!(
        run_for_text(&case),
        r#"{"n":18000000000000000002,"d":0.65,"mean":0.21666667}"#
    );
}

#[test]
fn a_decimal_sum_may_overflow_temporarily() {
    let max = "9".repeat(38);
    let min = format!("-{max}");
    let case = create_decimal_sum_case(&[&max, &max, &max, &min, &min]);
    assert_eq!(run_for_text(&case), format!(r#"{{"k":7,"d":{max}}}"#));
}

#[test]
fn a_decimal_sum_with_more_than_38_digits_fails() {
    let max = "9".repeat(38);
    create_decimal_sum_case(&[&max, &max, &max]).assert_fails(&["k = `7`", "sum(d)", "38 digits"]);
}

#[test]
fn a_decimal_literal_is_exact_inside_and_outside_a_sum() {
    let settings = "
        select.outside = 'round(sum(n) * 0.075, 2)'
        select.inside = 'round(sum(n * 0.075), 2)'
        select.quotient = 'avg(n * 1.0) / 7'";
    let case = create_case("n = 'int'", "n\n3\n", settings);
    assert_eq!(case.summarize_output(), "0.23 0.23 0.42857142857142855");
}

#[test]
fn a_float_sum_is_compensated() {
    let case = create_case("v = 'float'", "v\n1e16\n1\n-1e16\n", "select.v = 'sum(v)'");
    assert_eq!(case.summarize_output(), "1.0");
}

#[test]
fn a_float_sum_that_overflows_fails() {
    let case = create_case("v = 'float'", "v\n1e308\n1e308\n", "select.v = 'sum(v)'");
    case.assert_fails(&["too large for a float"]);
}

#[test]
fn composite_keys_of_every_type_are_compared_by_value() {
    let fields =
        "a = 'string', b = 'string', f = 'float', t = 'timestamp', d = 'decimal(5,2)', y = 'bool'";
    let lines = [
        "a,b,f,t,d,y",
        // The same concatenated text, with different column boundaries.
        "p:q,r,0.0,2026-01-01,1.5,true",
        "p,q:r,0.0,2026-01-01,1.5,true",
        // The previous key in other notations.
        "p,q:r,-0.0,2026-01-01,1.50,yes",
        // A record whose fields are all empty is skipped.
        "\"\",,,,,",
        "x,,,,,",
    ];
    let settings = "group_by = ['a', 'b', 'f', 't', 'd', 'y']\nselect.n = 'count(*)'";
    let case = create_case(fields, &(lines.join("\n") + "\n"), settings);
    let expected = [
        "p:q r 0.0 2026-01-01T00:00:00Z 1.5 true 1",
        "p q:r 0.0 2026-01-01T00:00:00Z 1.5 true 2",
        "x null null null null null 1",
    ];
    assert_eq!(case.summarize_output(), expected.join(" | "));
}

#[test]
fn order_by_sorts_on_results_after_having_and_breaks_ties_by_key() {
    let settings = "
        group_by = ['k']
        select.v = 'sum(v)'
        select.half = 'v / 2'
        having = 'count(*) < 3'
        order_by = ['v desc']
        limit = 4";
    let csv = "k,v\nn,\nc,5\nb,2\nb,3\nz,9\nz,9\nz,9\na,7\nm,\n";
    let case = create_case("k = 'string', v = 'int'", csv, settings);
    assert_eq!(
        case.summarize_output(),
        "a 7 3.5 | b 5 2.5 | c 5 2.5 | m null null"
    );
}

#[test]
fn division_by_zero_over_aggregates_is_null() {
    let settings = "select.rate = 'sum(v) / (max(v) - min(v))'";
    let case = create_case("v = 'int'", "v\n1\n", settings);
    assert_eq!(case.summarize_output(), "null");
}

#[test]
fn an_empty_input_has_no_group() {
    let case = create_case("v = 'int'", "v\n", "select.n = 'count(*)'");
    assert_eq!(case.summarize_output(), "");
}

#[test]
fn a_record_whose_argument_fails_is_excluded_from_every_result() {
    let settings = "release_on_end_data = true\nselect = { n = 'count(*)', v = 'sum(10 / v)' }";
    let case =
        TestCase::through_cell_with_rejects("v = 'int'", "v\n5\n0\n2\n", "aggregate", settings);
    assert_eq!(case.summarize_output(), "2 7.0");
    assert_eq!(case.summarize_rejects(), "expression 3");
}

#[test]
fn sketches_are_within_their_error_bounds_for_any_merge_order() {
    let mut csv = "v\n".to_owned();
    for value in 1..=60_000 {
        writeln!(csv, "{value}").unwrap();
    }
    let settings = "select = { n = 'approx_distinct(v)', q = 'approx_quantile(v, 0.9)' }";
    let case = create_case("v = 'int'", &csv, settings);
    let rows = case.run_for_rows(&test_options(1, 100_000)).unwrap();
    let get_relative_error =
        |column: &str, exact: f64| (rows[0][column].as_f64().unwrap() / exact - 1.0).abs();
    assert!(get_relative_error("n", 60_000.0) < 0.025, "{rows:?}");
    assert!(get_relative_error("q", 54_000.0) < 0.0101, "{rows:?}");
    assert_eq!(case.run_for_rows(&test_options(3, 700)).unwrap(), rows);
    assert_eq!(case.run_restarting(&test_options(2, 700)), rows);
}

#[test]
fn sharding_changes_neither_the_results_nor_their_order() {
    let mut csv = "k,v\n".to_owned();
    let mut expected_values = HashMap::<String, Vec<u64>>::new();
    for row in 0..150_000_u64 {
        let number = row * 7919 % 80_021;
        let key = if number % 3 == 0 {
            format!("a long customer name {number}")
        } else {
            format!("c{number}")
        };
        writeln!(csv, "{key},{row}").unwrap();
        expected_values.entry(key).or_default().push(row);
    }
    // The reset at -1 leaves one shard, while the following rows are already partitioned by shard.
    csv += "x,-1\nz,1\ny,2\nz,3\nx,4\n";
    let spec = file_source_spec("in.csv", "k = 'string', v = 'int'", "'control'")
        + "[cells.control]
           type = 'trigger'
           release_when = 'v = -1'
           reset_when = 'v = -1'
           route = { Record = 'cell', AggregationRelease = 'cell', AggregationReset = 'cell' }
           [cells.cell]
           type = 'aggregate'
           group_by = ['k']
           select = { all = 'list(v)', last = 'last(v)' }
           release_on_end_data = true
           route.AggregationResult = 'out'"
        + OUT;
    let case = TestCase::new(spec).with_file("in.csv", csv);

    let rows = case.run_for_rows(&test_options(2, 4000)).unwrap();
    let (first_release, second_release) = rows.split_at(expected_values.len());
    for row in first_release {
        let values = &expected_values[row["k"].as_str().unwrap()];
        assert_eq!(row["all"], json!(values));
        assert_eq!(row["last"].as_u64(), values.last().copied());
    }
    assert_eq!(
        summarize_rows(second_release),
        "z [1,3] 3 | y [2] 2 | x [4] 4"
    );
    // `assert_eq!` would print 80,000 rows.
    assert!(case.run_restarting(&test_options(1, 20_000)) == rows);
}
