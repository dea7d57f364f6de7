//! A group whose result cannot be computed is rejected, and the other groups are unaffected.

use serde_json::{Value, json};

use crate::live::strip_dates;
use crate::support::{TestCase, assert_mentions, test_options};

const FIELDS: &str = "ts = 'timestamp', k = 'string', v = 'float'";
const SUM: &str = "group_by = ['k']\nselect.total = 'sum(v)'\n";
/// The sum of `a` overflows in the first minute.
const OVERFLOWING: &str = "10:00:01 a 1e308, 10:00:02 b 1, 10:00:03 a 1e308, 10:01:01 a 2";

/// Converts records written as `10:00:01 a 1, 10:00:02 b 2` to CSV.
fn format_csv(records: &str) -> String {
    let mut csv = "ts,k,v\n".to_owned();
    for record in records.split(", ") {
        csv += &format!(
            "2026-05-04T{}\n",
            record.replacen(' ', "Z ", 1).replace(' ', ",")
        );
    }
    csv
}

fn build_case(kind: &str, records: &str, settings: &str) -> TestCase {
    TestCase::through_cell_with_rejects(FIELDS, &format_csv(records), kind, settings)
}

fn build_aggregate(records: &str, settings: &str) -> TestCase {
    build_case(
        "aggregate",
        records,
        &format!("release_on_end_data = true\n{SUM}{settings}"),
    )
}

/// The `message` of each rejected row of the last run.
fn read_rejection_messages(case: &TestCase) -> Vec<String> {
    case.read_rows("rejects.jsonl")
        .iter()
        .map(|row| strip_dates(row["message"].as_str().unwrap()))
        .collect()
}

#[test]
fn an_aggregate_rejects_the_overflowing_group_with_its_other_totals() {
    let case = build_aggregate(OVERFLOWING, "select.n = 'count(*)'");
    assert_eq!(case.summarize_output(), "b 1.0 1");
    let expected = json!({
        "cell": "cell",
        "reason": "expression",
        "message": "for k = `a`: `sum(v)` is too large for a float",
        "origin": "release 1 of `cell`",
        "record": r#"{"k":"a","total":null,"n":3}"#,
    });
    assert_eq!(case.read_rows("rejects.jsonl"), [expected]);
    assert_eq!(
        case.run_for_report(&test_options(1, 1)).unwrap().rejected(),
        1
    );
}

#[test]
fn a_rejected_group_includes_the_calls_of_its_failed_expression() {
    let settings =
        "release_on_end_data = true\ngroup_by = ['k']\nselect.narrow = 'cast(max(v) as int)'";
    let case = build_case("aggregate", "10:00:01 a 1e30, 10:00:02 b 1", settings);
    assert_eq!(case.summarize_output(), "b 1");
    let record: Value = serde_json::from_str(
        case.read_rows("rejects.jsonl")[0]["record"]
            .as_str()
            .unwrap(),
    )
    .unwrap();
    assert_eq!(record, json!({ "k": "a", "narrow": null, "max(v)": 1e30 }));
}

#[test]
fn a_run_without_a_route_for_rejected_rows_fails_and_names_the_group() {
    for (kind, settings) in [
        ("aggregate", "release_on_end_data = true"),
        ("window", "time = 'ts'\nsize = '1m'"),
    ] {
        let case = TestCase::through_cell(
            FIELDS,
            &format_csv(OVERFLOWING),
            kind,
            &format!("{SUM}{settings}"),
        );
        case.assert_fails(&["k = `a`", "`sum(v)` is too large", "route.Rejected"]);
    }
}

#[test]
fn having_excludes_a_failed_group_only_if_it_does_not_depend_on_the_failure() {
    let cases = [
        ("count(*) = 1", 0),
        ("count(*) = 1 and total > 0", 0),
        ("total < 5", 1),
        ("total is not null", 1),
        ("coalesce(total * 2, 0) = 2", 1),
        ("cast(max(v) as int) = 1", 1),
    ];
    for (having, expected_count) in cases {
        let case = build_aggregate(OVERFLOWING, &format!("having = '{having}'"));
        assert_eq!(case.summarize_output(), "b 1.0", "{having}");
        assert_eq!(
            read_rejection_messages(&case).len(),
            expected_count,
            "{having}"
        );
    }
}

#[test]
fn a_group_whose_sort_key_fails_is_rejected_and_does_not_count_toward_the_limit() {
    let case = build_aggregate(
        "10:00:01 a 1e30, 10:00:02 b 1, 10:00:03 c 2",
        "order_by = ['cast(total as int) desc nulls first']\nlimit = 1",
    );
    assert_eq!(case.summarize_output(), "c 2.0");
    assert_mentions(&read_rejection_messages(&case).concat(), &["k = `a`"]);
}

#[test]
fn windows_and_sessions_close_for_the_other_keys() {
    for (shape, expected) in [
        (
            "size = '1m'",
            "10:00:00 10:01:00 b 1.0 | 10:01:00 10:02:00 a 2.0",
        ),
        (
            "gap = '10s'",
            "10:00:02 10:00:12 b 1.0 | 10:01:01 10:01:11 a 2.0",
        ),
    ] {
        let case = build_case(
            "window",
            OVERFLOWING,
            &format!("{SUM}time = 'ts'\nwait = '0s'\n{shape}"),
        );
        assert_eq!(strip_dates(&case.summarize_output()), expected);
        assert_eq!(read_rejection_messages(&case).len(), 1);
        assert_mentions(
            &read_rejection_messages(&case)[0],
            &["window_start = `10:00:0", "k = `a`", "`sum(v)`"],
        );
    }
}

#[test]
fn rejected_groups_and_late_records_are_in_input_order_for_any_batch_size() {
    let records = format!(
        "{OVERFLOWING}, 10:00:30 b 1, 10:01:02 c 1e308, 10:01:03 c 1e308, \
         10:02:00 c 1, 10:00:31 b 1"
    );
    let case = build_case(
        "window",
        &records,
        &format!("{SUM}time = 'ts'\nwait = '0s'\nsize = '1m'"),
    );
    for batch_rows in [1, 2, 3, 100] {
        case.run_for_rows(&test_options(2, batch_rows)).unwrap();
        assert_eq!(
            case.summarize_rejects(),
            "expression `cell`, late 6, expression `cell`, late 10"
        );
    }
}

#[test]
fn fill_carries_the_last_value_that_could_be_computed() {
    let records = "10:00:01 a 5, 10:01:01 a 1e308, 10:01:02 a 1e308, 10:03:01 a 2";
    let case = build_case(
        "window",
        records,
        &format!("{SUM}time = 'ts'\nsize = '1m'\nfill.total = 'previous'"),
    );
    assert_eq!(
        strip_dates(&case.summarize_output()),
        "10:00:00 10:01:00 a 5.0 | 10:02:00 10:03:00 a 5.0 | 10:03:00 10:04:00 a 2.0"
    );
    assert_eq!(read_rejection_messages(&case).len(), 1);
}

#[test]
fn a_failed_fill_expression_rejects_only_its_row() {
    let records = "10:00:01 a 1e308, 10:00:02 b 1, 10:01:01 c 1";
    let case = build_case(
        "window",
        records,
        &format!("{SUM}time = 'ts'\nsize = '1m'\nfill.total = 'total * 2'"),
    );
    assert!(
        strip_dates(&case.summarize_output())
            .ends_with("10:01:00 10:02:00 c 1.0 | 10:01:00 10:02:00 b 2.0")
    );
    assert_mentions(
        &read_rejection_messages(&case).concat(),
        &["k = `a`", "in `fill`"],
    );
}

#[test]
fn a_rollup_rejects_only_the_overflowing_bucket() {
    let case = build_case(
        "rollup",
        OVERFLOWING,
        &format!("{SUM}time = 'ts'\nevery = 'minute'\nrelease_on_end_data = true"),
    );
    assert_eq!(
        strip_dates(&case.summarize_output()),
        "minute 10:00:00 b 1.0 | minute 10:01:00 a 2.0"
    );
    let expected =
        "for per = `minute`, bucket_start = `10:00:00`, k = `a`: `sum(v)` is too large for a float";
    assert_eq!(read_rejection_messages(&case), [expected]);
}

#[test]
fn a_period_is_rejected_and_later_periods_are_sent() {
    let case = build_case(
        "period",
        OVERFLOWING,
        "time = 'ts'\nevery = '1m'\nselect.v = 'sum(v)'",
    );
    assert_eq!(strip_dates(&case.summarize_output()), "10:01:01 a 2.0");
    assert_mentions(
        &read_rejection_messages(&case).concat(),
        &["`10:00:01`", "`sum(v)`"],
    );
}

#[test]
fn a_typed_aggregate_rejects_the_groups_whose_rows_fail() {
    let csv = "k,v\nzero,0\nvalid,4\nhuge,9000000000000000000\n";
    let case = TestCase {
        registry: crate::typed::registry,
        ..TestCase::through_cell_with_rejects("k = 'string', v = 'int'", csv, "ratios", "")
    };
    assert_eq!(case.summarize_output(), "valid 25 2.0");
    let messages = read_rejection_messages(&case);
    assert_mentions(&messages[0], &["zero", "divide by zero"]);
    assert_mentions(&messages[1], &["huge", "not a finite number"]);
    assert_eq!(
        case.read_rows("rejects.jsonl")[0]["record"],
        r#"{"key":"zero","result":[0]}"#
    );
}
