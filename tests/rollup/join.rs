//! The `rollup_join` cell.

use crate::live::LiveSystem;
use crate::support::{OUT, REJECTS, TestCase, assert_mentions, file_source_spec};

/// Takes `within` and `per` from each lookup record.
const DYNAMIC_LOOKUP: &str =
    "within = ['since', 'till']\nper = 'per'\nselect = { k = 'agg.k', v = 'agg.v' }\n";

/// Creates a case whose input has the fields `ts,k,v,since,till,per`, of which a row may omit the
/// last ones. A row with a `v` is an event for the rollup; any other row is a lookup for the join.
fn create_join_case(rows: &[&str], rollup_settings: &str, join_settings: &str) -> TestCase {
    let cells = format!(
        "[cells.totals]
         type = 'rollup'
         time = 'ts'
         every = 'second..year'
         where = 'v is not null'
         group_by = ['k']
         select.v = 'sum(v)'
         {rollup_settings}
         [cells.lookups]
         type = 'filter'
         where = 'v is null'
         route.Record = 'joined'
         [cells.joined]
         type = 'rollup_join'
         rollup = 'totals'
         route = {{ Record = 'out', Rejected = 'rejects' }}
         {join_settings}"
    );
    let fields = "ts = 'timestamp', k = 'string', v = 'int', \
                  since = 'string', till = 'string', per = 'string'";
    let mut csv = "ts,k,v,since,till,per\n".to_owned();
    for row in rows {
        let padding = ",".repeat(5 - row.matches(',').count());
        csv += &format!("{row}{padding}\n");
    }
    let source = file_source_spec("in.csv", fields, "['totals', 'lookups']");
    TestCase::new(source + &cells + OUT + REJECTS).with_file("in.csv", csv)
}

#[test]
fn lookup_reflects_the_preceding_events_and_changes_no_bucket() {
    let lookup = ",,,2026-05-04 **:**:**,,day";
    let rows = [
        "2026-05-04T10:00:01Z,a,2",
        "2026-05-04T10:00:02Z,a,5",
        lookup,
        lookup,
        lookup,
        "2026-05-04T10:00:03Z,a,1",
        lookup,
    ];
    assert_eq!(
        create_join_case(&rows, "", DYNAMIC_LOOKUP).summarize_output(),
        "a 7 | a 7 | a 7 | a 8"
    );
}

#[test]
fn within_accepts_patterns_and_ranges_in_the_time_zone_of_the_rollup() {
    for (since_till_per, expected_rows) in [
        ("2020-**-** **:**:**,,years", "a 14"),
        ("2020-**-**T**:**:**Z,,sec", "a 4 | a 8"),
        ("2020-02-**T**:**:**+08:00,,Day", "a 12"),
        ("2020-02-29 10:00:** +00:00,,min", "a 12"),
        ("2020-02-29 18:00:01,,second", "a 8"),
        ("2019-12-31,,h", "a 1"),
        ("2019-12-31T15:30:00Z,2020-02-29 18:00:00,hour", "a 2"),
    ] {
        let rows = [
            "2019-12-31T15:59:59Z,a,1",
            "2019-12-31T16:00:00Z,a,2",
            "2020-02-29T10:00:00Z,a,4",
            "2020-02-29T10:00:01Z,a,8",
            &format!(",,,{since_till_per}"),
        ];
        let case = create_join_case(&rows, "timezone = 'Asia/Singapore'", DYNAMIC_LOOKUP);
        assert_eq!(case.summarize_output(), expected_rows, "{since_till_per}");
    }
}

/// Events for the keys `a` and `b`, and lookups for `b` and, on line 6, for `c`.
const KEYED_ROWS: &[&str] = &[
    "2026-05-04T10:00:00Z,a,1",
    "2026-05-04T10:00:00Z,b,2",
    "2026-05-04T11:00:00Z,b,4",
    ",b",
    ",c",
];

/// Joins [`KEYED_ROWS`] with the hourly buckets. A result has the lookup's key and the bucket's
/// sum.
fn create_hourly_join_case(join_settings: &str) -> TestCase {
    let settings = format!(
        "within = \"'2026-05-** **:**:**'\"\nper = \"'hour'\"\n\
         select = {{ k = 'k', v = 'agg.v' }}\n{join_settings}"
    );
    create_join_case(KEYED_ROWS, "", &settings)
}

#[test]
fn on_can_test_keys_and_results() {
    let case = create_hourly_join_case("on = 'k = agg.k'");
    assert_eq!(case.summarize_output(), "b 2 | b 4");
    let case = create_hourly_join_case("on = 'agg.k < k and agg.v < 4'");
    assert_eq!(case.summarize_output(), "b 1 | c 1 | c 2");
}

#[test]
fn unmatched_keep_emits_the_record_with_nulls() {
    let case = create_hourly_join_case("on = 'agg.k = k and agg.v > 2'\nunmatched = 'keep'");
    assert_eq!(case.summarize_output(), "b 4 | c null");
}

#[test]
fn unmatched_reject_rejects_the_record() {
    let case = create_hourly_join_case("on = 'agg.k = k'\nunmatched = 'reject'");
    assert_eq!(case.summarize_output(), "b 2 | b 4");
    assert_eq!(case.summarize_rejects(), "unmatched 6");
}

#[test]
fn default_select_prefixes_only_the_rollup_columns_that_collide() {
    let join_settings = "within = \"'2026-05-04'\"\nper = \"'day'\"\non = 'agg.k = k'";
    let rows = create_join_case(KEYED_ROWS, "having = 'v > 2'", join_settings).collect_rows();
    assert_eq!(rows.len(), 1);
    assert_eq!(rows[0]["agg.v"], 6);
    assert_eq!(rows[0]["bucket_start"], "2026-05-04T00:00:00Z");
}

/// The bucket of `a` overflows, and the lookups on lines 5 and 6 have the keys `a` and `b`.
fn create_failed_bucket_case(join_settings: &str) -> TestCase {
    let large_event = "2026-05-04T10:00:00Z,a,9000000000000000000";
    let rows = [
        large_event,
        large_event,
        "2026-05-04T10:00:00Z,b,2",
        ",a",
        ",b",
    ];
    let settings = format!(
        "within = \"'2026-05-04'\"\nper = \"'day'\"\n\
         select = {{ k = 'k', v = 'agg.narrow' }}\nunmatched = 'keep'\n{join_settings}"
    );
    create_join_case(&rows, "select.narrow = 'cast(sum(v) as int)'", &settings)
}

#[test]
fn failed_bucket_rejects_only_the_record_that_matches_it() {
    for on in [
        "agg.k = k",
        "agg.k like k",
        "agg.k like k and coalesce(agg.narrow, 0) > 0",
    ] {
        let case = create_failed_bucket_case(&format!("on = '{on}'"));
        assert_eq!(case.summarize_output(), "b 2", "{on}");
        assert_eq!(case.summarize_rejects(), "expression 5", "{on}");
    }
}

#[test]
fn record_that_matches_a_failed_bucket_still_joins_the_other_buckets() {
    let case = create_failed_bucket_case("");
    assert_eq!(case.summarize_output(), "a 2 | b 2");
    assert_eq!(case.summarize_rejects(), "expression 5, expression 6");
    assert_mentions(
        &case.read_text("rejects.jsonl"),
        &["k = `a`", "18000000000000000000"],
    );
}

#[test]
fn lookup_with_invalid_arguments_is_rejected_with_the_cause() {
    for (since_till_per, expected_message) in [
        (
            "2026-**-04 **:**:**,,day",
            "`2026-**-04 **:**:**` is not a pattern",
        ),
        ("2026-13-** **:**:**,,day", "`2026-13-** **:**:**`"),
        ("2026-05-** **:**:**,2026-06-01,day", "only a single value"),
        ("2026-05-02,2026-05-01,day", "not before its end"),
        ("yesterday,2026-05-01,day", "`yesterday`"),
        (",,day", "`within` is null"),
        ("2026-05-04,,fortnight", "`fortnight`"),
        ("2026-05-04,,week", "no buckets per `week`"),
    ] {
        let case = create_join_case(&[&format!(",,,{since_till_per}")], "", DYNAMIC_LOOKUP);
        assert_eq!(case.summarize_output(), "");
        let rejects = case.read_rows("rejects.jsonl");
        assert_mentions(rejects[0]["message"].as_str().unwrap(), &[expected_message]);
    }
}

#[test]
fn invalid_constant_arguments_are_reported_at_load() {
    create_join_case(&[",a"], "", "within = \"'soon'\"\nper = 'day'")
        .assert_fails(&["`soon`", "single quotes"]);
}

/// Creates a spec with the sources `in` and `prices`, a `join` named `priced`, the rollup `totals`
/// and the `rollup_join` named `joined`. The arguments supply the routes between them.
fn create_read_order_case(
    prices_route: &str,
    in_route: &str,
    priced_settings: &str,
    totals_settings: &str,
) -> TestCase {
    let cells = format!(
        "[cells.prices]
         type = 'file_source'
         path = 'prices.csv'
         fields = {{ ts = 'timestamp', v = 'int' }}
         route.Record = {prices_route}
         [cells.priced]
         type = 'join'
         on = ['v']
         {priced_settings}
         [cells.totals]
         type = 'rollup'
         every = 'day'
         select.v = 'max(v)'
         release_on_end_data = true
         {totals_settings}
         [cells.joined]
         type = 'rollup_join'
         rollup = 'totals'
         within = 'ts'
         per = \"'day'\"
         route.Record = 'out'"
    );
    TestCase::new(file_source_spec("in.csv", LiveSystem::FIELDS, in_route) + &cells + OUT)
}

#[test]
fn lookups_that_would_be_read_before_the_events_are_reported() {
    let priced_settings = "table = 'prices'\nroute.Record = 'totals'";
    create_read_order_case("['priced', 'joined']", "'priced'", priced_settings, "")
        .assert_fails(&["from `prices` would be read before `in`"]);
}

#[test]
fn join_whose_table_depends_on_its_own_source_is_reported() {
    create_read_order_case(
        "'totals'",
        "['priced', 'joined']",
        "table = 'totals'\nroute.Record = 'out'",
        "route.AggregationResult = 'priced'",
    )
    .assert_fails(&["both its table and its records come from `in`"]);
}
