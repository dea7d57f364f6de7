//! CSV without a header, with trailing delimiters, with escapes and with quoting errors.

use proptest::prelude::*;

use crate::support::{OUT, REJECTS, TestCase, seeded_config, test_options};

const FIELDS: &str = "k = 'string', v = 'int'";

fn read_csv(text: &str, keys: &str) -> TestCase {
    TestCase::from_file("a.csv", text, FIELDS, keys)
}

fn read_with_rejected_route(name: &str, text: &str) -> TestCase {
    TestCase::from_file(
        name,
        text,
        FIELDS,
        &format!("route.Rejected = 'rejects'{REJECTS}"),
    )
}

#[test]
fn without_a_header_cells_are_in_the_order_of_the_fields() {
    for text in [
        "a,1\nb,2\n",
        "a;1\r\nb;2",
        "\u{feff}a\t1\rb\t2\r",
        "\na|1|\nb|2|\n",
    ] {
        assert_eq!(
            read_csv(text, "header = false").summarize_output(),
            "a 1 | b 2",
            "{text:?}"
        );
    }
    assert_eq!(read_csv("", "header = false").summarize_output(), "");
    assert_eq!(
        read_csv("a,b;1\nc,d;2\n", "header = false").summarize_output(),
        "a,b 1 | c,d 2"
    );
    read_csv("a,1\nb,2,3\n", "header = false").assert_fails(&["line 2", "3 cells"]);
    read_csv("a,1\nb,2\n", "").assert_fails(&["`header = false`"]);
}

#[test]
fn without_a_header_columns_can_be_selected_by_number() {
    let fields = "v = { type = 'int', from = 'column3' }, column1 = 'string'";
    assert_eq!(
        TestCase::from_file("a.csv", "a,x,1,y\nb,x,2,y\n", fields, "header = false")
            .summarize_output(),
        "1 a | 2 b"
    );
}

#[test]
fn without_a_header_or_fields_the_columns_are_numbered_strings() {
    let source =
        "[cells.in]\ntype = 'file_source'\npath = 'a.csv'\nheader = false\nroute.Record = 'out'";
    let rows = TestCase::new(format!("{source}{OUT}"))
        .with_file("a.csv", "a;007\n")
        .collect_rows();
    assert_eq!(
        rows,
        [serde_json::json!({ "column1": "a", "column2": "007" })]
    );
}

#[test]
fn the_header_or_all_rows_may_end_in_a_delimiter() {
    for text in [
        "k,v,\na,1\nb,2\n",
        "k,v\na,1,\nb,2,\n",
        "k,v,\na,1,\nb,2,\n",
        "k, v\r\na, 1, \r\nb, 2, \r\n",
    ] {
        assert_eq!(
            read_csv(text, "").summarize_output(),
            "a 1 | b 2",
            "{text:?}"
        );
    }
    read_csv("k,v\na,1,\nb,2,\nc,3,4\n", "").assert_fails(&["line 4", "3 cells"]);
    read_csv("k,v\na,1,\nb,2,\nc,\n", "").assert_fails(&["line 4", "1 cell,"]);
}

#[test]
fn an_unquoted_delimiter_is_not_mistaken_for_a_trailing_one() {
    let case = read_with_rejected_route("a.csv", "k,v,note\na,1,234,\nb,2,\nc,3,x\n");
    assert_eq!(case.summarize_output(), "b 2 | c 3");
    assert_eq!(case.summarize_rejects(), "malformed 2");
}

#[test]
fn the_escape_character_escapes_quotes_and_itself() {
    let text = r#"k,v
"3\" pipe, steel",1
"C:\\",2
"a\nb""c",3
x\y,4
"two\"
lines",5
"#;
    let expected = "3\" pipe, steel 1 | C:\\ 2 | a\\nb\"c 3 | x\\y 4 | two\"\nlines 5";
    assert_eq!(read_csv(text, r"escape = '\'").summarize_output(), expected);
    read_csv(text, "escape = ','").assert_fails(&["cannot be the escape character"]);
}

#[test]
fn text_after_a_closing_quote_is_malformed() {
    read_csv("k,v\n\"3\\\" pipe\",1\n", "").assert_fails(&["line 2", "closing quote", "`escape"]);
    read_csv("k,other,v\na,\"b\"c,1\n", "").assert_fails(&["line 2", "closing quote"]);
    assert_eq!(
        read_csv("k,v\n\"a\" ,1\n5\" pipe,2\n", "").summarize_output(),
        "a 1 | 5\" pipe 2"
    );
}

#[test]
fn a_multi_line_record_with_too_few_cells_is_rejected_whole() {
    let case = read_with_rejected_route("a.csv", "k,v\n\"a\nb,1\nc\"\nd,2\n");
    assert_eq!(case.summarize_output(), "d 2");
    assert_eq!(case.summarize_rejects(), "malformed 2");
}

#[test]
fn a_stray_quote_before_more_than_the_record_limit_rejects_one_row() {
    let row = format!("{},2\n", "x".repeat(1000));
    let source =
        crate::support::file_source_spec("a.csv", "v = 'int'", "'out'\nroute.Rejected = 'rejects'");
    let case = TestCase::new(source + OUT + REJECTS)
        .with_file("a.csv", format!("k,v\n\"a,1\n{}", row.repeat(20_000)));
    assert_eq!(
        case.run_for_rows(&test_options(2, 16_384)).unwrap().len(),
        20_000
    );
    assert_eq!(case.summarize_rejects(), "malformed 2");
}

#[test]
fn an_oversized_record_is_rejected_and_reading_continues() {
    for length in [(16 << 20) + 1, 20 << 20] {
        let value = "x".repeat(length);
        let csv = format!("k,v\na,1\n\"{value}\",2\nb,3\nc,x\n");
        let json = format!(
            "\n{{\"k\":\"a\",\"v\":1}}\n{{\"k\":\"{value}\"}}\n{{\"k\":\"b\",\"v\":3}}\n7\n"
        );
        for (name, text) in [("a.csv", csv), ("a.jsonl", json)] {
            let case = read_with_rejected_route(name, &text);
            assert_eq!(
                crate::support::summarize_rows(
                    &case.run_for_rows(&test_options(2, 16_384)).unwrap()
                ),
                "a 1 | b 3"
            );
            assert_eq!(case.summarize_rejects(), "limit 3, malformed 5");
        }
    }
}

#[test]
fn a_leading_apostrophe_is_kept_unless_escape_formulas_is_set() {
    let text = "k,v\n'-a,1\n-a,2\n";
    assert_eq!(read_csv(text, "").summarize_output(), "'-a 1 | -a 2");
    assert_eq!(
        read_csv(text, "escape_formulas = true").summarize_output(),
        "-a 1 | -a 2"
    );
}

/// A row, and the value of `k` in it. Rows with a stray quote have no value.
fn generate_row() -> impl Strategy<Value = (&'static str, Option<&'static str>)> {
    prop_oneof![
        8 => Just(("a,1", Some("a"))),
        2 => Just(("\"b,c\",\"1\"", Some("b,c"))),
        1 => Just(("\"d\ne,\",1", Some("d\ne,"))),
        1 => Just(("\"f\"\"g\",1", Some("f\"g"))),
        1 => prop::sample::select(vec!["\"h,1", "h,\"1", "\"h\"i,1", "\"h\",\"1"]).prop_map(|row| (row, None)),
    ]
}

proptest! {
    #![proptest_config(seeded_config(100))]

    #[test]
    fn each_stray_quote_rejects_exactly_one_row(
        rows in prop::collection::vec(generate_row(), 1..80),
        copy_count in prop_oneof![9 => Just(1_usize), 1 => Just(100)],
        newline in prop::sample::select(vec!["\n", "\r\n"]),
        worker_count in 1..4_usize,
        batch_rows in prop_oneof![1..4_usize, Just(16_384)],
    ) {
        let mut text = format!("k,v{newline}");
        let mut line_number = 2;
        let mut expected_keys = Vec::new();
        let mut expected_rejections = Vec::new();
        for (row, key) in rows.iter().cycle().take(rows.len() * copy_count) {
            match key {
                Some(key) => expected_keys.push(*key),
                None => expected_rejections.push(format!("malformed {line_number}")),
            }
            line_number += row.lines().count();
            text.extend([row, newline]);
        }
        let case = read_with_rejected_route("a.csv", &text);
        let output = case.run_for_rows(&test_options(worker_count, batch_rows)).unwrap();
        prop_assert_eq!(output.iter().map(|row| row["k"].as_str().unwrap()).collect::<Vec<_>>(), expected_keys);
        prop_assert_eq!(case.summarize_rejects(), expected_rejections.join(", "));
    }
}

#[test]
fn an_optional_column_with_a_similar_name_is_an_error() {
    let fields = "k = 'string', unit_count = { type = 'int', default = 0 }";
    TestCase::from_file("a.csv", "k,Unit Count\na,1\n", fields, "")
        .assert_fails(&["`unit_count`", "`Unit Count`"]);
}

#[test]
fn a_totals_label_is_detected_after_empty_cells_and_in_fully_quoted_files() {
    read_csv("id,k,v\n1,a,1\n,Total,1\n", "").assert_fails(&["line 3", "`total_rows`"]);
    read_csv("\"k\",\"v\"\n\"a\",\"1\"\n\"Total\",\"1\"\n", "")
        .assert_fails(&["line 3", "`total_rows`"]);
    assert_eq!(
        read_csv("k,v\n\"Total\",1\n", "").summarize_output(),
        "Total 1"
    );
}

#[test]
fn lines_that_each_close_one_quote_and_open_another_are_rejected_individually() {
    let case = read_with_rejected_route("a.csv", &format!("k,v\n{}", "a\",\"b\n".repeat(50_000)));
    assert_eq!(
        case.run_for_report(&test_options(2, 16_384))
            .unwrap()
            .rejected(),
        50_000
    );
}
