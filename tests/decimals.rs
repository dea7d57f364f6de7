//! Exact decimal arithmetic in expressions, aggregates and chains of cells.

use crate::support::{OUT, TestCase, assert_mentions, file_source_spec, test_options};

const FIELDS: &str =
    "price = 'decimal(12,2)', bytes = 'int', n = 'int', zero = 'int', none = 'int', f = 'float'";
/// One record with 50 GiB.
const CSV: &str = "price,bytes,n,zero,none,f\n0.09,53687091200,1005,0,,2.5\n";

/// Runs `case`, and returns its output as text, because parsing it as JSON would lose digits.
fn run_to_text(case: &TestCase) -> Result<String, String> {
    case.run_for_report(&test_options(2, 7))?;
    Ok(case.read_text("out.jsonl").trim().to_owned())
}

fn evaluate_expression(expression: &str) -> Result<String, String> {
    let row = run_to_text(&TestCase::through_cell(
        FIELDS,
        CSV,
        "map",
        &format!("keep = []\nset.x = \"{expression}\""),
    ))?;
    Ok(row["{\"x\":".len()..row.len() - 1].to_owned())
}

/// Each of `cases` is an expression and its expected value.
#[track_caller]
fn assert_values(cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        assert_eq!(
            evaluate_expression(expression).as_deref(),
            Ok(*expected),
            "{expression}"
        );
    }
}

#[test]
fn a_chain_of_products_and_quotients_is_exact_in_any_order() {
    for expression in [
        "price / 1073741824 * bytes",
        "0.09 / 1073741824 * bytes",
        "bytes * (price / 1073741824)",
        "bytes / 1073741824 * price",
        "bytes / 1024 / 1024 / 1024 * 0.09",
        "price / (1073741824 / bytes)",
        "if(n > 0, price / 1073741824, 0) * bytes",
        "coalesce(none, bytes / 1073741824) * price",
        "greatest(bytes / 1073741824 - 5, 0) * 0.1",
        "abs(-price / 1073741824) * bytes",
    ] {
        assert_values(&[(expression, "4.500000000000000000")]);
    }
}

#[test]
fn rounding_casts_and_comparisons_use_the_exact_quotient() {
    assert_values(&[
        ("round(n / 1000.0, 2)", "1.01"),
        ("round_even(n / 1000.0, 2)", "1.00"),
        ("floor(price / 7 * 700)", "9"),
        ("ceil(price / 7 * 700)", "9"),
        ("round(bytes / 3.0, -3)", "17895697000"),
        ("ceil(n / 60) * price", "1.53"),
        (
            "cast(price / 7 as decimal(38,30))",
            "0.012857142857142857142857142857",
        ),
        (
            "cast(price / 7 as decimal(38,18)) * 7",
            "0.089999999999999999",
        ),
        ("cast(price / 1073741824 as float)", "8.381903171539306e-11"),
        ("try_cast(bytes / 2.0 as decimal(5,2))", "null"),
        ("price / 7 * 7 = price", "true"),
        ("price / 7 > 0.012857142857142857", "true"),
        ("none / 2.0 is distinct from n / 2.0", "true"),
    ]);
}

#[test]
fn a_literal_with_a_point_is_a_decimal_with_its_written_places() {
    assert_values(&[
        ("9007199254740993 * 0.01", "90071992547409.93"),
        ("n * 0.10", "100.50"),
        ("0.1 + 0.2", "0.3"),
        ("1 / 3.0", "0.333333333333333333"),
        (
            "bytes * 0.0000000000838190317153930664062500",
            "4.500000000000000000",
        ),
    ]);
}

#[test]
fn a_literal_beside_a_float_or_in_a_float_function_is_a_float() {
    assert_values(&[
        ("f * 0.1", "0.25"),
        ("f / (1 / 4.0)", "10.0"),
        ("n * 1e-1", "100.5"),
        ("n / 2", "502.5"),
        ("coalesce(n / 2, 0.0)", "502.5"),
        ("cast(n / 2 as float) * 0.5", "251.25"),
        ("power(4.0, 1 / 2.0)", "2.0"),
        ("sqrt(bytes * 1.0 / bytes)", "1.0"),
    ]);
}

#[test]
fn intermediate_results_do_not_overflow() {
    assert_values(&[
        (
            "bytes / 1.0 * bytes * bytes * bytes * bytes / bytes / bytes / bytes / bytes",
            "53687091200.000000000000000000",
        ),
        (
            "bytes * 0.5000000000 * 0.5000000000 * 0.5000000000 * 0.5000000000",
            "3355443200.000000000000000000",
        ),
        (
            "round(bytes / 0.000000000001, 2)",
            "53687091200000000000000.00",
        ),
    ]);
}

#[test]
fn a_field_with_many_integer_digits_can_be_divided() {
    let csv = "wei\n1000000000000000000000000000000\n";
    let case = TestCase::through_cell(
        "wei = 'decimal(38,0)'",
        csv,
        "map",
        "keep = []\nset.x = 'wei / 4'",
    );
    assert_eq!(
        run_to_text(&case).unwrap(),
        r#"{"x":250000000000000000000000000000.000000}"#
    );
}

#[test]
fn a_quotient_fails_only_where_it_is_used() {
    assert_values(&[
        ("if(zero = 0, 0, price / zero) * 2", "0.000000000000000000"),
        ("price / none", "null"),
    ]);
    assert_mentions(
        &evaluate_expression("price / zero * 2").unwrap_err(),
        &["0.09 / 0", "division by zero"],
    );
    assert_mentions(
        &evaluate_expression("1.0 / 0").unwrap_err(),
        &["division by zero", "constant"],
    );
    assert_mentions(
        &evaluate_expression("bytes / 0.000000000001").unwrap_err(),
        &["overflows decimal(38,18)", "`round`"],
    );
}

#[test]
fn a_later_field_of_a_map_uses_the_exact_quotient() {
    let keys = "keep = []\nset.rate = 'price / 1073741824'\nset.due = 'rate * bytes'";
    let expected = r#"{"rate":0.000000000083819032,"due":4.500000000000000000}"#;
    assert_eq!(
        run_to_text(&TestCase::through_cell(FIELDS, CSV, "map", keys)).unwrap(),
        expected
    );
}

#[test]
fn a_later_cell_gets_eighteen_places_of_a_quotient() {
    let cells = "[cells.rates]\ntype = 'map'\nset.rate = 'price / 1073741824'\nset.size = 'bytes / 1.0'
        route.Record = 'dues'
        [cells.dues]\ntype = 'map'\nkeep = []\nset.due = 'round(rate * size, 6)'\nroute.Record = 'out'";
    let case = TestCase::new(file_source_spec("in.csv", FIELDS, "'rates'") + cells + OUT)
        .with_file("in.csv", CSV);
    assert_eq!(run_to_text(&case).unwrap(), r#"{"due":4.500000}"#);
}

#[test]
fn aggregate_arguments_and_results_keep_their_precision() {
    let csv = "price,bytes\n".to_owned() + &"0.09,1000\n".repeat(299) + "0.10,0\n";
    let keys = "release_on_end_data = true
        select.per_record = 'round(sum(price / 1073741824 * bytes), 14)'
        select.gib = 'sum(bytes) / 1073741824'
        select.per_group = 'round(gib * 0.09, 14)'
        select.mean = 'avg(price)'
        select.total = 'avg(price) * count(*) = sum(price)'
        select.tax = 'sum(bytes) * 0.075'
        select.undefined = 'sum(price) / min(bytes)'";
    let row = run_to_text(&TestCase::through_cell(
        "price = 'decimal(12,2)', bytes = 'int'",
        &csv,
        "aggregate",
        keys,
    ))
    .unwrap();
    assert_mentions(
        &row,
        &[
            r#""per_record":0.00002506189048,"#,
            r#""per_group":0.00002506189048,"#,
        ],
    );
    assert_mentions(
        &row,
        &[r#""mean":0.09003333,"total":true,"tax":22425.000,"undefined":null"#],
    );
}

#[test]
fn inputs_with_computed_numbers_of_different_types_are_unified() {
    for (second, expected) in [
        ("n * 0.25", r#"{"total":753.75}"#),
        ("f * 0.25", r#"{"total":503.125}"#),
    ] {
        let cells = format!(
            "[cells.first]\ntype = 'map'\nset.due = 'n * 0.5'\nroute.Record = 'totals'
             [cells.second]\ntype = 'map'\nset.due = '{second}'\nroute.Record = 'totals'
             [cells.totals]\ntype = 'aggregate'\nselect.total = 'sum(due)'\nrelease_on_end_data = true
             route.AggregationResult = 'out'"
        );
        let case =
            TestCase::new(file_source_spec("in.csv", FIELDS, "['first', 'second']") + &cells + OUT)
                .with_file("in.csv", CSV);
        assert_eq!(run_to_text(&case).unwrap(), expected);
    }
}

#[test]
fn a_computed_decimal_joins_with_a_float_key() {
    let cells = "[cells.bands]\ntype = 'map'\nkeep = []\nset.band = 'n * 0.1'\nroute.Record = 'named'
        [cells.names]\ntype = 'file_source'\npath = 'names.csv'\nfields = { band = 'float', name = 'string' }
        route.Record = 'named'
        [cells.named]\ntype = 'join'\ntable = 'names'\non = ['band']\nroute.Record = 'out'";
    let case = TestCase::new(file_source_spec("in.csv", FIELDS, "'bands'") + cells + OUT)
        .with_file("in.csv", CSV);
    let case = case.with_file("names.csv", "band,name\n100.5,high\n");
    assert_eq!(
        run_to_text(&case).unwrap(),
        r#"{"band":100.5,"name":"high"}"#
    );
}

#[test]
fn fill_rounds_a_computed_decimal_to_the_type_of_its_result() {
    let csv = "ts,n\n2026-05-04T10:00:00Z,4\n2026-05-04T10:02:00Z,1\n";
    let keys = "time = 'ts'\nsize = '1m'\nselect.due = 'sum(n * 0.5)'\nfill.due = 'due * 0.25'";
    let rows =
        TestCase::through_cell("ts = 'timestamp', n = 'int'", csv, "window", keys).collect_rows();
    assert_eq!(rows[1]["due"], 0.5);
}
