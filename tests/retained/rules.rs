//! The outcome of unusual records, and the settings that are refused.

use crate::support::{TestCase, test_options};

const FIELDS: &str = "id = 'int', k = 'string', v = 'int'";

fn create_case(csv: &str, settings: &str) -> TestCase {
    let settings = format!("id = ['id']\nrelease_on_end_data = true\n{settings}");
    TestCase::through_cell_with_rejects(FIELDS, &format!("id,k,v\n{csv}"), "aggregate", &settings)
}

#[test]
fn a_rejected_record_replaces_nothing_and_each_record_is_counted() {
    let case = create_case(
        "1,a,2\n1,a,0\n,a,5\n2,a,5\n2,skip,5\n3,a,1\n3,void,0\n9,void,0\n",
        "where = \"k <> 'skip'\"\ndelete_when = \"k = 'void'\"\nselect.total = 'sum(10 % v + v)'",
    );
    assert_eq!(case.summarize_output(), "2");
    assert_eq!(case.summarize_rejects(), "expression 3, malformed 4");
    let report = case.run_for_report(&test_options(1, 100)).unwrap();
    let cell = report.cells.iter().find(|cell| cell.name == "cell");
    let counts = cell.unwrap().counts;
    assert_eq!(
        [counts.absorbed, counts.filtered, counts.rejected],
        [5, 1, 2]
    );
}

#[test]
fn a_cell_without_keys_or_records_has_no_row() {
    for call in ["sum(v)", "max(v)"] {
        let settings = format!("delete_when = 'v is null'\nselect.result = '{call}'");
        assert_eq!(
            create_case("1,a,2\n1,a,\n", &settings).summarize_output(),
            ""
        );
    }
}

#[test]
fn a_correction_repairs_a_failed_group() {
    let large = "9".repeat(38);
    let csv = format!("id,v\n1,{large}\n2,{large}\n3,{large}\n1,1\n2,2\n3,-4\n");
    let settings = "id = ['id']\nrelease_on_end_data = true\nselect.total = 'sum(v)'";
    let case = TestCase::through_cell(
        "id = 'int', v = 'decimal(38,0)'",
        &csv,
        "aggregate",
        settings,
    );
    assert_eq!(case.summarize_output(), "-1");
}

#[test]
fn values_of_every_type_survive_retention() {
    let fields = "a = 'string', b = 'int', f = 'float', d = 'decimal(38,2)', t = 'timestamp', \
                  flag = 'bool', text = 'string'";
    let id = "an id of more than twelve bytes";
    let digits = "9".repeat(36);
    let mut csv = String::from("a,b,f,d,t,flag,text\n");
    for length in [0, 253, 254, 255, 70_000] {
        let text = "é".repeat(length / 2) + &"x".repeat(length % 2);
        csv += &format!("{id},{length},-1.5e300,-{digits}.25,1960-01-01T00:00:00Z,true,{text}\n");
    }
    csv += &format!("{id},{},,0.00,,false,x\n", i64::MIN);
    let settings = "release_on_end_data = true
        order_by = ['count(*)']
        select = { b = 'list(b)', f = 'list(f)', d = 'list(d)', t = 'list(t)', flag = 'list(flag)', text = 'list(text)' }";
    let expected = TestCase::through_cell(fields, &csv, "aggregate", settings).collect_rows();

    csv += &format!("{id},1,,,,,\n{id},1,,,,,void\n");
    let settings = format!("id = ['a', 'b']\ndelete_when = \"text = 'void'\"\n{settings}");
    let rows = TestCase::through_cell(fields, &csv, "aggregate", &settings).collect_rows();
    assert!(rows == expected);
}

#[test]
fn a_voided_reading_does_not_hold_in_later_windows() {
    let csv = "id,ts,v
1,2026-05-04T10:00:00Z,2
2,2026-05-04T10:30:00Z,9999
2,,
3,2026-05-04T11:30:00Z,4
";
    let settings = "id = ['id']
        delete_when = 'v is null'
        time = 'ts'
        size = '1h'
        wait = '0s'
        select.hours = \"integral(v, 'hour')\"";
    let case = TestCase::through_cell(
        "id = 'int', ts = 'timestamp', v = 'int'",
        csv,
        "window",
        settings,
    );
    let hours: Vec<_> = case
        .collect_rows()
        .iter()
        .map(|row| row["hours"].to_string())
        .collect();
    assert_eq!(hours, ["2.0", "3.0"]);
}

#[test]
fn invalid_settings_are_refused_with_the_reason() {
    let window = "id = ['id']\ntime = 'ts'\nwait = '1s'\nselect.n = 'count(*)'\n";
    for (kind, settings, expected) in [
        (
            "aggregate",
            "group_by = ['k']\nid = ['key']".to_owned(),
            "key",
        ),
        (
            "aggregate",
            "group_by = ['k']\ndelete_when = 'v = 0'".to_owned(),
            "no effect without `id`",
        ),
        (
            "window",
            format!("{window}gap = '1m'"),
            "would split a session",
        ),
        (
            "window",
            format!("{window}size = '1m'\nlate = 'update'\nkeep = '1h'"),
            "cannot retract",
        ),
    ] {
        let fields = format!("{FIELDS}, ts = 'timestamp'");
        TestCase::through_cell(&fields, "id,k,v,ts\n", kind, &settings).assert_fails(&[expected]);
    }
}
