//! The `filter`, `map`, `dedupe` and `join` cells.
//!
//! A summary of rejected rows lists the reason and the input line of each, as in `malformed 4`.

use crate::live::LiveSystem;
use crate::support::{OUT, REJECTS, TestCase, file_source_spec, summarize_rows, test_options};

const FIELDS: &str = "k = 'string', v = 'int'";

#[test]
fn filter_accounts_for_every_record() {
    let csv = "k,v\na,1\nb,\nc,0\nd,9\n";
    let case = TestCase::through_cell_with_rejects(FIELDS, csv, "filter", "where = '6 / v > 1'");
    assert_eq!(case.summarize_output(), "a 1");
    assert_eq!(case.summarize_rejects(), "expression 4");
    let counts = case.run_for_report(&test_options(1, 2)).unwrap().cells[1].counts;
    assert_eq!(counts.received, 4);
    assert_eq!(counts.passed, 1);
    assert_eq!(counts.filtered, 2);
    assert_eq!(counts.rejected, 1);
}

const MAP_SET: &str = "set = { v = 'v * 10', original = 'v', twice = 'original * 2' }";

#[test]
fn map_expression_reads_original_input_fields_and_earlier_new_fields() {
    let case = TestCase::through_cell(FIELDS, "k,v\na,1\n", "map", MAP_SET);
    // The columns are k, v, original and twice.
    assert_eq!(case.summarize_output(), "a 10 1 2");
}

#[test]
fn map_appends_set_fields_that_keep_does_not_list() {
    let settings = format!("{MAP_SET}\nkeep = ['twice']");
    let case = TestCase::through_cell(FIELDS, "k,v\na,1\n", "map", &settings);
    // The columns are twice, v and original.
    assert_eq!(case.summarize_output(), "2 10 1");
}

#[test]
fn dedupe_forwards_the_first_record_of_each_key_and_rejects_a_null_key() {
    let mut csv =
        "k,v\nan id of many bytes,1\nb,2\n,3\nan id of many bytes,4\nb,5\nc,6\n".to_owned();
    csv += &"c,7\n".repeat(40);
    let case =
        TestCase::through_cell_with_rejects(FIELDS, &csv, "dedupe", "by = ['k']\nttl = '1us'");
    let expected = "an id of many bytes 1 | b 2 | c 6";
    assert_eq!(case.summarize_output(), expected);
    assert_eq!(case.summarize_rejects(), "malformed 4");
    let rows_with_restarts = case.run_restarting(&test_options(2, 1));
    assert_eq!(summarize_rows(&rows_with_restarts), expected);
}

#[test]
fn dedupe_expires_a_key_after_its_ttl() {
    let case = TestCase::through_cell(LiveSystem::FIELDS, "", "dedupe", "by = ['v']\nttl = '1h'");
    let mut system = LiveSystem::start(case, "10:00:00");
    for (now, expected_output) in [
        ("10:00:00", "10:00:00 1"),
        ("10:59:59", ""),
        ("11:00:00", "11:00:00 1"),
        ("11:30:00", ""),
        ("15:00:00", "15:00:00 1"),
    ] {
        system.advance_clock(now);
        system.send_record("in", now, 1);
        assert_eq!(system.advance_clock(now), expected_output);
    }
}

const NAMES_CSV: &str = "v,name\n1,one\n2,two\n";

/// Joins records with the keys 2, 9 and 1 with `table_csv`.
fn build_join_case(table_csv: &str, settings: &str) -> TestCase {
    let cells = format!(
        "[cells.cell]
        type = 'join'
        table = 'names'
        on = ['v']
        route = {{ Record = 'out', Rejected = 'rejects' }}
        {settings}
        [cells.names]
        type = 'file_source'
        path = 'names.csv'
        fields = {{ name = 'string', v = 'int' }}
        route.Record = 'cell'"
    );
    TestCase::new(file_source_spec("in.csv", FIELDS, "'cell'") + &cells + OUT + REJECTS)
        .with_file("in.csv", "k,v\na,2\nb,9\nc,1\n")
        .with_file("names.csv", table_csv)
}

#[test]
fn join_fills_unmatched_records_with_null_by_default() {
    let case = build_join_case(NAMES_CSV, "");
    assert_eq!(case.summarize_output(), "a 2 two | b 9 null | c 1 one");
}

#[test]
fn join_with_an_empty_table_matches_no_record() {
    let case = build_join_case("v,name\n", "");
    assert_eq!(case.summarize_output(), "a 2 null | b 9 null | c 1 null");
}

#[test]
fn join_can_drop_unmatched_records() {
    let case = build_join_case(NAMES_CSV, "unmatched = 'drop'");
    assert_eq!(case.summarize_output(), "a 2 two | c 1 one");
}

#[test]
fn join_rejects_a_duplicate_table_row_and_an_unmatched_record() {
    let case = build_join_case("v,name\n1,one\n1,again\n2,two\n", "unmatched = 'reject'");
    assert_eq!(case.summarize_output(), "a 2 two | c 1 one");
    // Line 3 of the table, then line 3 of the input.
    assert_eq!(case.summarize_rejects(), "malformed 3, unmatched 3");
    let rejected_rows = case.read_rows("rejects.jsonl");
    assert_eq!(
        rejected_rows[0]["message"],
        "the table has the key `1` already"
    );
}

#[test]
fn records_from_two_branches_merge_in_input_order() {
    let branches = "[cells.odd]
        type = 'filter'
        where = 'v % 2 = 1'
        route.Record = 'out'
        [cells.even]
        type = 'filter'
        where = 'v % 2 = 0'
        route.Record = 'reordered'
        [cells.reordered]
        type = 'map'
        keep = ['v', 'k']
        route.Record = 'out'";
    let case =
        TestCase::new(file_source_spec("in.csv", FIELDS, "['even', 'odd']") + branches + OUT)
            .with_file("in.csv", "k,v\na,1\nb,2\nc,4\nd,5\ne,6\n");
    assert_eq!(case.summarize_output(), "a 1 | b 2 | c 4 | d 5 | e 6");
}
