//! `file_sink`: its formats, and how it replaces files.

use std::fs;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::process::Command;

use crate::support::{
    CommandOutput, TestCase, assert_mentions, file_source_spec, run_command, test_options,
};

const FIELDS: &str = "s = 'string', n = 'decimal(9,2)', t = 'timestamp'";
const LINES: &str = r#"{"s":"=1+1","n":-1.5,"t":"2026-05-04T10:00:00.25Z"}
{"s":"'@x","n":null,"t":null}
{"s":"","n":0,"t":null}
{"s":"a \"b\",\nc","n":1,"t":null}
{"s":"-12","n":2,"t":null}
{"s":null,"n":3,"t":null}
"#;

/// Returns a case that copies the JSON `lines` to a sink with this `path` and further `keys`.
fn create_copy_case(path: &str, keys: &str, lines: &str) -> TestCase {
    let sink = format!("[cells.out]\ntype = 'file_sink'\npath = '{path}'\n{keys}");
    TestCase::new(file_source_spec("in.jsonl", FIELDS, "'out'") + &sink)
        .with_file("in.jsonl", lines)
}

/// Runs [`create_copy_case`], and returns the output file.
fn write_file(path: &str, keys: &str, lines: &str) -> Vec<u8> {
    let case = create_copy_case(path, keys, lines);
    case.run_for_report(&test_options(2, 2)).unwrap();
    fs::read(case.path(path)).unwrap()
}

#[test]
fn csv_escapes_formulas_and_distinguishes_empty_strings_from_nulls() {
    let expected = r#"s,n,t
'=1+1,-1.50,2026-05-04T12:00:00.250+02:00
''@x,,
"",0.00,
"a ""b"",
c",1.00,
-12,2.00,
,3.00,
"#;
    let actual = write_file("a.csv", "timezone = 'Europe/Paris'", LINES);
    assert_eq!(String::from_utf8(actual).unwrap(), expected);
}

#[test]
fn formula_escaping_can_be_disabled() {
    let output = write_file("a.csv", "escape_formulas = false", LINES);
    assert!(output.starts_with(b"s,n,t\n=1+1,"));
}

#[test]
fn text_formats_round_trip() {
    for lines in [LINES, ""] {
        let expected = TestCase::from_file("a.jsonl", lines, FIELDS, "").collect_rows();
        for extension in ["csv", "tsv", "jsonl", "json", "csv.gz", "json.zst"] {
            let path = format!("a.{extension}");
            let bytes = write_file(&path, "", lines);
            let case = TestCase::from_file(&path, bytes, FIELDS, "escape_formulas = true");
            assert_eq!(case.collect_rows(), expected, "{path}");
        }
    }
}

#[test]
fn a_table_escapes_control_characters() {
    let line = r#"{"s":"\u001b[2J","n":5,"t":null}"#;
    let table = String::from_utf8(write_file("a.txt", "format = 'table'", line)).unwrap();
    assert_mentions(&table, &["│ s ", "\\u{1b}[2J", "5.00"]);
}

#[test]
fn a_failed_run_keeps_the_old_file_and_leaves_no_temporary_file() {
    let lines = format!("{LINES}not json\n");
    let case = create_copy_case("out/a.csv", "", &lines).with_file("out/a.csv", "old");
    case.assert_fails(&["line 7"]);
    assert_eq!(case.read_text("out/a.csv"), "old");
    assert_eq!(fs::read_dir(case.path("out")).unwrap().count(), 1);
}

#[test]
fn replacing_a_file_preserves_its_symbolic_link_and_permissions() {
    let case = create_copy_case("link.csv", "", LINES).with_file("target.csv", "old");
    let target = case.path("target.csv");
    fs::set_permissions(&target, fs::Permissions::from_mode(0o600)).unwrap();
    std::os::unix::fs::symlink("target.csv", case.path("link.csv")).unwrap();
    case.run_for_report(&test_options(1, 100)).unwrap();
    assert!(case.path("link.csv").is_symlink());
    assert!(case.read_text("target.csv").starts_with("s,n,t"));
    let mode = target.metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
}

#[test]
fn a_named_pipe_is_written_and_not_replaced() {
    let case = create_copy_case("pipe", "", LINES);
    let pipe = case.path("pipe");
    let status = Command::new("mkfifo").arg(&pipe).status().unwrap();
    assert!(status.success());
    let reader = std::thread::spawn(move || fs::read_to_string(pipe).unwrap());
    case.run_for_report(&test_options(1, 100)).unwrap();
    assert!(reader.join().unwrap().starts_with("s,n,t"));
    assert!(case.path("pipe").metadata().unwrap().file_type().is_fifo());
}

#[test]
fn group_escapes_formulas_unless_that_is_disabled() {
    let case = TestCase::new("").with_file("a.csv", "k,v\n-a,1\n");
    let run_group = |flags: &[&str]| {
        let mut command = case.weir_command(&["group", "a.csv", "--by", "k"]);
        let CommandOutput { stdout, .. } = run_command(command.args(flags));
        stdout
    };
    assert_eq!(run_group(&[]), "k,count\n'-a,1\n");
    assert_eq!(run_group(&["--no-escape-formulas"]), "k,count\n-a,1\n");
}
