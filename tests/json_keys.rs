//! JSON records whose keys do not match the declared fields.

use crate::support::{REJECTS, TestCase};

const FIELDS: &str = "k = 'string', unit_count = 'int'";
const VALID_LINE: &str = "{\"k\":\"a\",\"unit_count\":1}\n";

fn read_lines(lines: &str, fields: &str) -> TestCase {
    TestCase::from_file("a.jsonl", lines, fields, "")
}

#[test]
fn a_key_that_differs_in_letter_case_or_separators_is_rejected() {
    for key in [
        "Unit_Count",
        "unitCount",
        "unit-count",
        "UNIT COUNT",
        "unit.count",
    ] {
        let lines = format!("{VALID_LINE}{{\"k\":\"a\",\"{key}\":2}}\n");
        read_lines(&lines, FIELDS).assert_fails(&["line 2", "`unit_count`", &format!("`{key}`")]);
    }
    read_lines(
        "{\"Größe\":1}\n",
        "size = { type = 'int', from = 'größe', default = 0 }",
    )
    .assert_fails(&["`Größe`"]);
}

#[test]
fn a_misspelled_key_is_rejected_at_any_depth() {
    let fields = "k = 'string', v = { type = 'int', from = 'data.units' }";
    for (members, key) in [
        (r#""data":{"Units":1}"#, "`Units`"),
        (r#""Data":{"units":1}"#, "`Data`"),
        (r#""data_units":1"#, "`data_units`"),
    ] {
        read_lines(&format!("{{\"k\":\"a\",{members}}}\n"), fields).assert_fails(&["line 1", key]);
    }
}

#[test]
fn a_similar_key_is_accepted_if_the_declared_key_is_present_or_both_are_declared() {
    assert_eq!(
        read_lines(
            "{\"k\":\"a\",\"K\":\"b\",\"unit_count\":null,\"unitCount\":2}\n",
            FIELDS
        )
        .summarize_output(),
        "a null"
    );
    assert_eq!(
        read_lines("{\"v\":1}\n{\"V\":2}\n", "v = 'int', V = 'int'").summarize_output(),
        "1 null | null 2"
    );
}

#[test]
fn a_record_with_keys_but_no_declared_key_is_rejected() {
    let lines = format!("{VALID_LINE}{{}}\n{{\"k\":null}}\n{{\"events\":[{{\"k\":\"b\"}}]}}\n");
    read_lines(&lines, FIELDS).assert_fails(&["line 4", "none of the declared keys"]);
    let optional =
        "k = { type = 'string', required = false }, unit_count = { type = 'int', default = 0 }";
    assert_eq!(
        read_lines(&lines, optional).summarize_output(),
        "a 1 | null 0 | null 0 | null 0"
    );
}

#[test]
fn repeated_record_shapes_are_all_rejected() {
    let lines =
        format!("{VALID_LINE}{{\"k\":\"a\",\"unit_Count\":1}}\n{{\"other\":1}}\n").repeat(200);
    let case = TestCase::from_file(
        "a.jsonl",
        lines,
        FIELDS,
        &format!("route.Rejected = 'rejects'{REJECTS}"),
    );
    assert_eq!(case.collect_rows().len(), 200);
    assert_eq!(case.read_rows("rejects.jsonl").len(), 400);
}
