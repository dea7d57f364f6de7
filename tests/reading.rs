//! `file_source`: dialects, encodings, compression, field options and error messages.

use std::io::Write;

use crate::support::{OUT, REJECTS, TestCase, assert_mentions, file_source_spec, test_options};

const FIELDS: &str = "k = 'string', v = 'int'";

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Asserts that the file has the records `k = Zoë, v = 1` and `k = b, v = 2`.
#[track_caller]
fn assert_reads_sample_records(name: &str, bytes: impl AsRef<[u8]>) {
    let case = TestCase::from_file(name, bytes, FIELDS, "");
    assert_eq!(case.summarize_output(), "Zoë 1 | b 2", "{name}");
}

#[track_caller]
fn assert_read_fails(name: &str, bytes: impl AsRef<[u8]>, expected_phrases: &[&str]) {
    TestCase::from_file(name, bytes, FIELDS, "").assert_fails(expected_phrases);
}

fn read_with_rejected_route(name: &str, text: &str) -> TestCase {
    let keys = format!("route.Rejected = 'rejects'{REJECTS}");
    TestCase::from_file(name, text, FIELDS, &keys)
}

#[test]
fn csv_dialects_are_detected() {
    assert_reads_sample_records("bom.csv", "\u{feff}k,v\r\nZoë,1\r\nb,2");
    assert_reads_sample_records("mac.csv", "k,v\rZoë,1\rb,2\r");
    assert_reads_sample_records("spaced.txt", "k, v\nZoë, 1\nb, 2\n");
    let with_title_rows = "Usage; May\n\nsep=;\n V ;note;K\n1;a,b;Zoë\n;;\n  \n2;;b\n";
    assert_reads_sample_records("title.csv", with_title_rows);
    let all_quoted = "\"k\"|\"v\"\n\"Zoë\"|\"1\"\n\"\"|\"\"\n\"b\"|\"2.0\"\n";
    assert_reads_sample_records("bars.csv", all_quoted);
}

#[test]
fn json_lines_arrays_and_object_sequences_are_read() {
    let lines = "\u{feff}{\"k\":\"Zo\\u00eb\",\"v\":1}\r\n\n \
                 { \"v\" : 2, \"x\": [{\"k\": 0}], \"k\": \"b\" }";
    assert_reads_sample_records("a.ndjson", lines);
    let array = "[\n  {\"k\": \"Zoë\", \"x\": \"]\\\"}\",\n   \"v\": 1},\n  \
                 {\"k\": \"b\", \"v\": 2}\n]\n";
    assert_reads_sample_records("array.json", array);
    let objects = "{\"k\":\"Zoë\",\n\"v\":1}{\"k\":\"b\",\"v\":2}";
    assert_reads_sample_records("objects.json.gz", compress_gzip(objects.as_bytes()));
}

#[test]
fn compressed_files_are_read() {
    let members = ["k,v\nZoë,1\n", "b,2\n"].map(|text| compress_gzip(text.as_bytes()));
    assert_reads_sample_records("two members.csv.gz", members.concat());
    let zstd_bytes = zstd::encode_all("k,v\nZoë,1\nb,2\n".as_bytes(), 1).unwrap();
    assert_reads_sample_records("a.csv.zst", zstd_bytes);
}

#[test]
fn a_truncated_compressed_file_is_an_error() {
    let truncated = &compress_gzip(b"k,v\na,1\n")[..20];
    assert_read_fails("a.csv.gz", truncated, &["cannot read", "a.csv.gz"]);
}

#[test]
fn an_empty_file_has_no_records() {
    let case = TestCase::from_file("empty.csv", "", FIELDS, "");
    assert_eq!(case.summarize_output(), "");
}

#[test]
fn text_is_transcoded_by_byte_order_mark_or_declared_encoding() {
    let code_units = "\u{feff}k\tv\r\nZoë\t1\r\nb\t2\r\n".encode_utf16();
    let utf16: Vec<u8> = code_units.flat_map(u16::to_le_bytes).collect();
    assert_reads_sample_records("wide.txt", utf16);
    let latin1 = TestCase::from_file("a.csv", b"k,v\nZo\xeb,1\n", FIELDS, "encoding = 'latin1'");
    assert_eq!(latin1.summarize_output(), "Zoë 1");
}

#[test]
fn invalid_text_is_an_error_in_any_encoding() {
    assert_read_fails("a.csv", b"k,v\nZo\xeb,1\n", &["line 2", "`encoding`"]);
    let invalid_shift_jis = b"k,v\na,1\n\x81 a,2\n";
    TestCase::from_file("a.csv", invalid_shift_jis, FIELDS, "encoding = 'shift_jis'")
        .assert_fails(&["line 3", "`encoding`"]);
}

#[test]
fn an_unclosed_quote_is_reported_at_its_line() {
    for text in [
        "k,v\n\"a,1\nb,2\n",
        "k,v\n\"a,1\nb,2\n\"c,3\n",
        "k,v\n\"a,1\nb,2\n\"c\",3\n",
    ] {
        assert_read_fails("a.csv", text, &["line 2", "no closing quote"]);
    }
}

#[test]
fn a_csv_row_error_has_the_location_and_a_hint() {
    let expected = ["a.csv, line 3", "`v`", "`seven`", "route.Rejected"];
    assert_read_fails("a.csv", "k,v\na,1\nb,seven\n", &expected);
    let expected = ["line 2", "`1,234`", "`thousands`"];
    assert_read_fails("a.csv", "k;v\na;1,234\n", &expected);
    let expected = ["line 2", "`1.000`", "`thousands`"];
    assert_read_fails("a.csv", "k;v\na;1.000\n", &expected);
    let expected = ["line 2", "3 cells", "needs quotes"];
    assert_read_fails("a.csv", "k,v\na,1,2\n", &expected);
}

#[test]
fn a_missing_or_duplicate_column_is_an_error() {
    assert_read_fails("a.csv", "k,value\na,1\n", &["no column `v`", "`value`"]);
    assert_read_fails("a.csv", "k,v,v\na,1,2\n", &["more than one column `v`"]);
}

#[test]
fn a_json_lines_error_describes_the_record() {
    let cases: [(&str, &[&str]); 4] = [
        (r#"{"k":"a","v":1.9}"#, &["line 1", "`1.9`", "whole number"]),
        (r#"{"k":"a","v":1,"v":2}"#, &["`v`", "twice"]),
        (r#"{"k":"a","w":1}"#, &["no record has the key `v`"]),
        (r#"[{"k":"a","v":1}]"#, &["format = \"json\""]),
    ];
    for (line, expected) in cases {
        assert_read_fails("a.jsonl", format!("{line}\n"), expected);
    }
}

#[test]
fn a_json_array_error_has_the_record_number() {
    let array = r#"[{"k":"a","v":1},{"k":"a","v":"2"}]"#;
    assert_read_fails("a.json", array, &["record 2", "JSON string"]);
}

#[test]
fn a_truncated_json_array_is_an_error() {
    assert_read_fails("a.json", r#"[{"k":"a","v":1},"#, &["cut short"]);
}

/// Reads `values` as a `decimal(12,2)` column of a file with semicolons.
fn read_decimals(values: &[&str], keys: &str) -> TestCase {
    let text = format!("v;x\n{};", values.join(";\n"));
    TestCase::from_file("a.csv", text, "v = 'decimal(12,2)'", keys)
}

#[test]
fn numbers_follow_the_declared_notation() {
    let german_keys = "decimal = ','\nthousands = '.'";
    let german = read_decimals(&["1.234,5", "-2,25", "1.000"], german_keys);
    assert_eq!(german.summarize_output(), "1234.5 | -2.25 | 1000.0");
    let indian = read_decimals(&["1,23,456.5", "7"], "thousands = ','");
    assert_eq!(indian.summarize_output(), "123456.5 | 7.0");
}

#[test]
fn a_number_in_another_notation_is_an_error() {
    read_decimals(&["1.5"], "decimal = ','").assert_fails(&["`1.5`", "notation"]);
    read_decimals(&["1,5"], "thousands = ','").assert_fails(&["`1,5`", "notation"]);
    read_decimals(&["1.005"], "").assert_fails(&["`1.005`", "2 decimal places"]);
}

#[test]
fn a_malformed_csv_record_is_rejected_whole_without_affecting_others() {
    let case = read_with_rejected_route("a.csv", "k,v\na,1\n\"b\nb\",NaN\nc\n\nd,4\n");
    assert_eq!(case.summarize_output(), "a 1 | d 4");
    assert_eq!(case.summarize_rejects(), "malformed 3, malformed 5");
    assert_eq!(case.read_rows("rejects.jsonl")[0]["record"], "\"b\nb\",NaN");
}

#[test]
fn a_malformed_json_line_is_rejected_and_counted_without_affecting_others() {
    let lines = "{\"k\":\"a\",\"v\":\n{\"k\":\"b\",\"v\":2}\n7\n{\"k\":{},\"v\":3}\n";
    let case = read_with_rejected_route("a.jsonl", lines);
    assert_eq!(case.summarize_output(), "b 2");
    let expected_rejections = "malformed 1, malformed 3, malformed 4";
    assert_eq!(case.summarize_rejects(), expected_rejections);
    let report = case.run_for_report(&test_options(2, 2)).unwrap();
    assert_eq!(report.records_in(), 4);
    assert_eq!(report.rejected(), 3);
}

#[test]
fn field_options_select_nested_values_and_defaults() {
    let fields = "at = { type = 'timestamp', from = 'data.time', unit = 'ms' }, \
                  first = { type = 'int', from = 'data.all.0' }, \
                  n = { type = 'int', default = 7 }, \
                  absent = { type = 'bool', required = false }, \
                  data = 'json'";
    let lines = r#"{"data": {"time": 1500, "all": [3, 4]}, "n": null}
{"data.time": 0, "data": {"time": 9}, "n": 1}
"#;
    let expected_rows = [
        r#"1970-01-01T00:00:01.500Z 3 7 null {"time":1500,"all":[3,4]}"#,
        r#"1970-01-01T00:00:00Z null 1 null {"time":9}"#,
    ];
    let case = TestCase::from_file("a.jsonl", lines, fields, "");
    assert_eq!(case.summarize_output(), expected_rows.join(" | "));
}

const LOCAL_TIME_FIELDS: &str = "\
    t = { type = 'timestamp', format = '%d.%m.%Y %H:%M', timezone = 'Europe/Paris' }, \
    v = { type = 'int', required = true }";

#[test]
fn a_timestamp_is_read_with_its_pattern_and_zone() {
    let case = TestCase::from_file("a.csv", "t,v\n04.05.2026 12:00,1\n", LOCAL_TIME_FIELDS, "");
    assert_eq!(case.summarize_output(), "2026-05-04T10:00:00Z 1");
}

#[test]
fn a_null_marker_in_a_required_field_is_an_error() {
    let text = "t,v\n04.05.2026 12:00,-999\n";
    TestCase::from_file("a.csv", text, LOCAL_TIME_FIELDS, "nulls = ['-999']")
        .assert_fails(&["`v` is required"]);
}

fn create_glob_case() -> TestCase {
    let fields = "v = 'int', file = { type = 'string', from = '@file' }";
    TestCase::new(file_source_spec("logs/**/*.csv", fields, "'out'") + OUT)
}

#[test]
fn a_glob_reads_each_visible_file_once_in_name_order() {
    let case = create_glob_case()
        .with_file("logs/b/2.csv", "x;v\n0;2\n")
        .with_file("logs/a/1.csv", "v\n1\n")
        .with_file("logs/.hidden.csv", "v\n9\n");
    std::os::unix::fs::symlink("b", case.path("logs/latest")).unwrap();
    let rows = case.collect_rows();
    let values: Vec<_> = rows.iter().map(|row| row["v"].as_i64().unwrap()).collect();
    assert_eq!(values, [1, 2]);
    assert!(rows[1]["file"].as_str().unwrap().ends_with("b/2.csv"));
}

#[test]
fn a_glob_without_matches_is_an_error() {
    create_glob_case().assert_fails(&["cannot read", "logs/**/*.csv"]);
}

fn read_record_with_key_length(length: usize) -> TestCase {
    let text = format!("k,v\n\"{}\",1\n", "x".repeat(length));
    TestCase::from_file("a.csv", text, FIELDS, "")
}

#[test]
fn a_long_record_is_read() {
    let rows = read_record_with_key_length(100_000).collect_rows();
    assert_eq!(rows[0]["k"].as_str().unwrap().len(), 100_000);
}

#[test]
fn a_record_over_the_limit_is_an_error() {
    let case = read_record_with_key_length(18 << 20);
    let error = case.run_for_rows(&test_options(2, 16_384)).unwrap_err();
    assert_mentions(&error, &["line 2", "16 MiB"]);
}

#[test]
fn a_record_above_the_header_is_an_error() {
    let sorted_lines = "a,5\nb,7\nk,v\nz,1\n";
    assert_read_fails("a.csv", sorted_lines, &["a,5", "above the header"]);
}

#[test]
fn a_repeated_header_is_an_error() {
    let concatenated_files = "k,v\r\na,5\r\nk,v\r\nb,7\r\n";
    TestCase::from_file("a.csv", concatenated_files, "k = 'string'", "")
        .assert_fails(&["line 3", "repeats the header"]);
}

#[test]
fn a_malformed_object_does_not_absorb_the_objects_after_it() {
    let text = r#"{"k":"a,"v":1}
{"k":"b","v":2}
{"k":"c","v":3
{"k":"d","v":4,"nested":[
{"k":"e"},
{"k":"f"}]}
"#;
    let case = read_with_rejected_route("a.json", text);
    assert_eq!(case.summarize_output(), "b 2 | d 4");
    assert_eq!(case.summarize_rejects(), "malformed 1, malformed 3");
}
