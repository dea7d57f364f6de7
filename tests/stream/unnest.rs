//! The `unnest` cell.

use proptest::prelude::*;
use serde_json::json;

use super::count_records;
use crate::support::{OUT, REJECTS, TestCase, assert_mentions, file_source_spec, seeded_config};

/// Unnests the field `items` of records with the `arrays`, whose field `id` counts from 1.
fn create_case(arrays: &[&str], settings: &str) -> TestCase {
    let format_line = |(id, array): (i32, &&str)| format!("{{\"id\":{id},\"items\":{array}}}\n");
    let lines: String = (1..).zip(arrays).map(format_line).collect();
    let spec = file_source_spec("in.jsonl", "id = 'int', items = 'json'", "'cell'")
        + "[cells.cell]\ntype = 'unnest'\nfield = 'items'\nroute.Record = 'out'\nroute.Rejected = 'rejects'\n"
        + settings;
    TestCase::new(spec + OUT + REJECTS).with_file("in.jsonl", lines)
}

#[test]
fn fields_have_the_options_of_a_source() {
    let settings = "fields.price = { type = 'decimal(6,2)', from = 'cost.net' }
        fields.at = { type = 'timestamp', unit = 's' }
        fields.quantity = { type = 'int', default = 1 }";
    let array =
        r#"[{"cost": {"net": 1.5}, "at": 1800000000}, {"cost": {"net": 2}, "quantity": 3}]"#;
    assert_eq!(
        create_case(&[array], settings).summarize_output(),
        "1 1.5 2027-01-15T08:00:00Z 1 | 1 2.0 null 3"
    );
}

#[test]
fn the_root_path_reads_the_element_itself() {
    let case = create_case(
        &[r#"["a", null, "b,]\n"]"#],
        "fields.tag = { type = 'string', from = '$' }",
    );
    assert_eq!(case.summarize_output(), "1 a | 1 null | 1 b,]\n");
    let case = create_case(
        &[r#"[{"n": 1}]"#],
        "fields = { all = { type = 'json', from = '$' }, n = 'int' }",
    );
    assert_eq!(case.summarize_output(), r#"1 {"n":1} 1"#);
}

#[test]
fn an_invalid_element_rejects_its_whole_record() {
    let arrays = [
        r#"[{"n":1},{"n":"x"}]"#,
        r#"{"n":2}"#,
        r#"[{"n":3},{"n":4}]"#,
        "[5]",
        "[]",
    ];
    let case = create_case(&arrays, "fields.n = 'int'");
    assert_eq!(case.summarize_output(), "3 3 | 3 4");
    assert_eq!(
        case.summarize_rejects(),
        "malformed 1, malformed 2, malformed 4"
    );
    assert_mentions(
        &case.read_text("rejects.jsonl"),
        &["`items[1]`", "not an array", "`items[0]`"],
    );
    let counts = count_records(&case);
    assert_eq!(
        [counts.passed, counts.filtered, counts.rejected, counts.sent],
        [1, 1, 3, 2]
    );
}

#[test]
fn a_command_from_one_element_precedes_the_next_element() {
    let mut case = create_case(
        &[r#"[{"n":1},{"n":2},{"n":0},{"n":4}]"#],
        "fields.n = 'int'",
    );
    case.spec = case.spec.replace(
        "route.Record = 'out'",
        "route.Record = ['zeros', 'positive']",
    )
        + "[cells.zeros]\ntype = 'trigger'\nreset_when = 'n = 0'\nroute.AggregationReset = 'totals'
        [cells.positive]\ntype = 'filter'\nwhere = 'n > 0'\nroute.Record = 'totals'
        [cells.totals]\ntype = 'running'\nselect.n = 'sum(n)'\nroute.Record = 'out'";
    assert_eq!(case.summarize_output(), "1 1 | 1 3 | 1 4");
}

#[test]
fn invalid_settings_are_reported() {
    for (settings, expected) in [
        ("fields = {}", "`fields` is empty"),
        ("fields.id = 'int'", "two fields called `id`"),
        ("fields.n = 'int'\nindex = 'n'", "two fields called `n`"),
        ("fields.n = 'number'", "number"),
    ] {
        create_case(&["[]"], settings).assert_fails(&[expected]);
    }
    let mut case = create_case(&["[]"], "fields.n = 'int'");
    case.spec = case.spec.replace("field = 'items'", "field = 'id'");
    case.assert_fails(&["not json"]);
}

proptest! {
    #![proptest_config(seeded_config(24))]

    #[test]
    fn rows_match_a_nested_loop(
        arrays in prop::collection::vec(
            prop::option::of(prop::collection::vec("[a\"\\\\\\],{}\né]{0,16}", 0..4)),
            1..12,
        ),
        keeps_empty in any::<bool>(),
    ) {
        let mut texts = Vec::new();
        let mut expected_rows = Vec::new();
        for (id, array) in (1..).zip(&arrays) {
            let to_objects = |names: &Vec<String>| -> Vec<_> {
                names.iter().map(|name| json!({ "name": name })).collect()
            };
            texts.push(json!(array.as_ref().map(to_objects)).to_string());
            let names = array.clone().unwrap_or_default();
            if names.is_empty() && keeps_empty {
                expected_rows.push(json!({ "id": id, "position": null, "name": null }));
            }
            for (position, name) in names.iter().enumerate() {
                expected_rows.push(json!({ "id": id, "position": position, "name": name }));
            }
        }
        let empty = if keeps_empty { "keep" } else { "drop" };
        let settings = format!("index = 'position'\nfields.name = 'string'\nempty = '{empty}'");
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        prop_assert_eq!(create_case(&texts, &settings).collect_rows(), expected_rows);
    }
}
