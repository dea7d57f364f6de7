//! `stream_join` on files: its inputs, its accounting, and its load errors.

use std::fmt::Write;

use super::{count_records, format_split_join, format_time};
use crate::support::{OUT, REJECTS, TestCase, file_source_spec, test_options};

const FIELDS: &str = "side = 'string', k = 'int', v = 'int', t = 'timestamp'";
const PAIRS: &str = "on.k = 'k'\nselect = { l = 'left.v', r = 'right.v' }\n";
const INTERVAL: &str = "time = ['t', 't']\nbetween = ['0s', '10s']\n";

/// `records` has the side, key, value and seconds of each record, as in `l,1,5,0 r,1,6,3`.
fn create_case(records: &str, settings: &str) -> TestCase {
    let mut csv = String::from("side,k,v,t\n");
    for record in records.split_whitespace() {
        let (cells, seconds) = record.rsplit_once(',').unwrap();
        let time = seconds.parse().map(format_time).unwrap_or_default();
        writeln!(csv, "{cells},{time}").unwrap();
    }
    let spec = file_source_spec("in.csv", FIELDS, "['lefts', 'rights']")
        + &format_split_join(
            "side = 'l'",
            &format!("route.Rejected = 'rejects'\n{settings}"),
        );
    TestCase::new(spec + OUT + REJECTS).with_file("in.csv", csv)
}

#[test]
fn every_record_has_one_outcome() {
    let records = "l,1,1,0 r,1,2,5 l,,3,5 r,,4,5 r,1,5, l,2,6,60 r,1,7,6";
    let settings = format!("{PAIRS}{INTERVAL}wait = '5s'\n");
    let inner = create_case(records, &settings);
    assert_eq!(inner.summarize_output(), "1 2");
    assert_eq!(inner.summarize_rejects(), "malformed 6, late 8");
    let counts = count_records(&inner);
    assert_eq!(
        [
            counts.received,
            counts.absorbed,
            counts.filtered,
            counts.rejected,
            counts.sent
        ],
        [7, 3, 2, 2, 1]
    );

    let left = create_case(records, &(settings + "kind = 'left'"));
    assert_eq!(left.summarize_output(), "1 2 | 3 null | 6 null");
}

#[test]
fn a_failed_pair_is_rejected_and_the_others_are_emitted() {
    let records = "l,1,6,0 r,1,0,0 r,1,2,0 l,2,8,0 r,2,0,0";
    for settings in [
        "select.q = 'left.v % right.v'",
        "where = 'left.v % right.v = 0'\nselect.q = '0'",
    ] {
        let case = create_case(records, &format!("kind = 'left'\non.k = 'k'\n{settings}"));
        assert_eq!(case.summarize_output(), "0");
        assert_eq!(case.summarize_rejects(), "expression 3, expression 6");
    }
}

#[test]
fn one_cell_can_be_both_sides() {
    let settings = "left = 'in'\nright = 'in'\non.parent = 'id'\nselect = { child = 'left.id', parent = 'right.id' }";
    let csv = "id,parent\n1,1\n2,3\n3,1\n";
    let case = TestCase::through_cell(
        "id = 'int', parent = 'decimal(9,1)'",
        csv,
        "stream_join",
        settings,
    );
    assert_eq!(case.summarize_output(), "1 1 | 3 1 | 2 3");
}

#[test]
fn stored_rows_keep_values_of_every_type() {
    let fields = "n = 'int', b = 'bool', f = 'float', d = 'decimal(30,2)', s = 'string', t = 'timestamp', j = 'json'";
    let lines = r#"{"n":1,"b":true,"f":-1.5,"d":12345678901234567890.25,"s":"longer than an inline view: é","t":"2026-05-04T10:00:00Z","j":{"a":[1]}}
{"n":2,"b":null,"f":null,"d":null,"s":null,"t":null,"j":null}
"#;
    let mut settings = String::from("kind = 'left'\non.n = 'n'\n");
    for name in ["n", "b", "f", "d", "s", "t", "j"] {
        writeln!(settings, "select.{name} = 'left.{name}'").unwrap();
    }
    let spec = file_source_spec("in.jsonl", fields, "['lefts', 'rights']")
        + &format_split_join("n > 0", &settings);
    let case = TestCase::new(spec + OUT).with_file("in.jsonl", lines);
    case.run_restarting(&test_options(1, 1));
    assert_eq!(case.read_text("out.jsonl"), lines);
}

#[test]
fn a_batch_with_more_pairs_than_one_chunk_emits_them_all_in_order() {
    let mut records = String::new();
    for value in 0..400 {
        write!(
            records,
            "{},1,{value},0 ",
            if value % 2 == 0 { 'l' } else { 'r' }
        )
        .unwrap();
    }
    let case = create_case(&records, &format!("{PAIRS}kind = 'left'"));
    let rows = case.run_for_rows(&test_options(2, 16_384)).unwrap();
    assert_eq!(rows.len(), 200 * 200);
    assert!(rows == case.run_for_rows(&test_options(2, 50)).unwrap());
}

#[test]
fn the_watermark_bounds_the_state_of_hot_and_of_cold_keys() {
    let measure_checkpoint = |record_count: i64| {
        let mut records = String::new();
        for index in 0..record_count {
            let key = if index % 2 == 0 { 0 } else { index };
            write!(records, "l,{key},{index},{index} ").unwrap();
        }
        let case = create_case(&records, &format!("{PAIRS}{INTERVAL}wait = '1s'"));
        case.run_restarting(&test_options(1, 20));
        case.largest_checkpoint()
    };
    assert!(measure_checkpoint(2000) < 2 * measure_checkpoint(200));
}

#[test]
fn invalid_settings_are_reported() {
    for (settings, expected) in [
        ("on.k = 'k'\nselect.v = 'v'", "`left.v` or `right.v`"),
        ("on.k = 'k'\nselect.v = 'left.w'", "`left.w`"),
        ("on.k = 'key'\nselect.v = 'left.v'", "right field"),
        (
            "on.k = 'side'\nselect.v = 'left.v'",
            "`right.side` is string",
        ),
        ("select.v = 'left.v'", "every left record"),
        ("on.k = 'k'\nselect = {}", "`select` is empty"),
    ] {
        create_case("", settings).assert_fails(&[expected]);
    }
    for (settings, expected) in [
        ("between = ['0s', '1s']", "no `time`"),
        ("time = ['t', 't']", "`time` has no effect"),
        ("wait = '1s'", "`wait` has no effect"),
        ("idle = '1s'", "`idle` has no effect"),
        (
            "time = ['t', 'v']\nbetween = ['0s', '1s']",
            "not a timestamp",
        ),
        ("time = ['t', 't']\nbetween = ['1s', '-1s']", "lower bound"),
    ] {
        create_case("", &format!("{PAIRS}{settings}")).assert_fails(&[expected]);
    }
    for (name, expected) in [("in", "`in` is not routed to it"), ("left", "`lefts`")] {
        let mut case = create_case("", PAIRS);
        case.spec = case
            .spec
            .replace("left = 'lefts'", &format!("left = '{name}'"));
        case.assert_fails(&[expected, "neither `left` nor `right`"]);
    }
}
