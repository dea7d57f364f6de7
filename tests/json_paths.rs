//! Paths in a field's `from`.

use crate::support::{TestCase, assert_mentions};

const RECORD: &str =
    r#"{"items": [{"q": 1}], "tags": {"a.b": 2}, "ids[]": 3, "Price [EUR, net]": 4}"#;

fn build_case(file: &str, content: &str, path: &str) -> TestCase {
    TestCase::from_file(
        file,
        content,
        &format!("x = {{ type = 'int', from = '{path}' }}"),
        "",
    )
}

#[test]
fn an_unsupported_path_does_not_load() {
    for path in [
        "items.*.q",
        "items[*].q",
        "$..q",
        "items[-1].q",
        "items[0:1]",
        "items[?(@.q)]",
        "/items/0/q",
    ] {
        let message = build_case("in.jsonl", RECORD, path)
            .load_plan()
            .err()
            .unwrap();
        assert_mentions(&message, &["the path", "not supported"]);
    }
}

#[test]
fn subscripts_quoted_keys_and_literal_key_names_resolve() {
    for (path, expected) in [
        ("$.items[0].q", "1"),
        ("tags.\"a.b\"", "2"),
        ("\"ids[]\"", "3"),
        ("Price [EUR, net]", "4"),
    ] {
        assert_eq!(
            build_case("in.jsonl", RECORD, path).summarize_output(),
            expected,
            "{path}"
        );
    }
}

#[test]
fn a_csv_header_is_not_a_path() {
    assert_eq!(
        build_case("in.csv", "items[*].q\n7\n", "items[*].q").summarize_output(),
        "7"
    );
}
