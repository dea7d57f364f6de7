//! `file_sink` with `partition_by`, in a run.

use std::fmt::Write;

use crate::daemon::list_files;
use crate::support::{TestCase, file_source_spec, run_command, test_options};

fn create_case(csv: &str, sink_settings: &str) -> TestCase {
    let source = file_source_spec("in.csv", "k = 'string', n = 'int', v = 'int'", "'out'");
    TestCase::new(format!(
        "{source}[cells.out]\ntype = 'file_sink'\n{sink_settings}"
    ))
    .with_file("in.csv", csv)
}

/// Returns the path and the text of each file under `directory`.
pub fn summarize_files(case: &TestCase, directory: &str) -> Vec<String> {
    let root = case.path(directory);
    let summarize_file = |path: std::path::PathBuf| {
        let text = std::fs::read_to_string(&path).unwrap().replace('\n', " ");
        format!(
            "{}: {}",
            path.strip_prefix(&root).unwrap().display(),
            text.trim()
        )
    };
    list_files(&root).into_iter().map(summarize_file).collect()
}

const BY_KEY: &str = "path = 'out'\npartition_by = ['k']";

#[test]
fn each_partition_has_its_rows_in_order() {
    let csv = "k,n,v\na,1,1\nb,1,2\na,2,3\na,1,4\n";
    let case = create_case(csv, "path = 'out'\npartition_by = ['n', 'k']");
    for options in [test_options(1, 16_384), test_options(3, 1)] {
        case.run_for_report(&options).unwrap();
        assert_eq!(
            summarize_files(&case, "out"),
            [
                "n=1/k=a/part.csv: v 1 4",
                "n=1/k=b/part.csv: v 2",
                "n=2/k=a/part.csv: v 3"
            ]
        );
    }
}

#[test]
fn values_are_escaped_and_distinct_from_null() {
    let csv =
        "k,n,v\n../x,0,1\n,0,2\n\"\",0,3\n__HIVE_DEFAULT_PARTITION__,0,4\n\"NULL\",0,5\né =%,0,6\n";
    let case = create_case(csv, BY_KEY);
    case.run_for_report(&test_options(1, 16_384)).unwrap();
    assert_eq!(
        summarize_files(&case, "out"),
        [
            "k=/part.csv: n,v 0,3",
            "k=%4EULL/part.csv: n,v 0,5",
            "k=%5F_HIVE_DEFAULT_PARTITION__/part.csv: n,v 0,4",
            "k=%C3%A9%20%3D%25/part.csv: n,v 0,6",
            "k=..%2Fx/part.csv: n,v 0,1",
            "k=__HIVE_DEFAULT_PARTITION__/part.csv: n,v 0,2",
        ]
    );
}

#[test]
fn only_a_successful_run_replaces_the_directory() {
    let case = create_case("k,n,v\na,0,1\n", BY_KEY);
    case.run_for_report(&test_options(1, 1)).unwrap();
    let case = case.with_file("in.csv", format!("k,n,v\nb,0,2\n{},0,3\n", "x".repeat(254)));
    case.assert_fails(&["line 3", "255 bytes"]);
    assert_eq!(summarize_files(&case, "out"), ["k=a/part.csv: n,v 0,1"]);

    let case = case.with_file("in.csv", "k,n,v\nb,0,2\n");
    case.run_for_report(&test_options(1, 1)).unwrap();
    assert_eq!(summarize_files(&case, "out"), ["k=b/part.csv: n,v 0,2"]);
}

#[test]
fn a_directory_with_other_files_is_not_replaced() {
    for name in ["out/notes.txt", "out/k=a/data_0.csv", "out/other/part.csv"] {
        let case = create_case("k,n,v\na,0,1\n", BY_KEY).with_file(name, "text");
        case.assert_fails(&["would delete"]);
        assert_eq!(case.read_text(name), "text");
    }
}

#[test]
fn compressed_and_binary_partitions_can_be_read_back() {
    for extension in ["csv.gz", "jsonl.zst", "parquet", "arrow"] {
        let settings = format!("path = 'out.{extension}'\npartition_by = ['k']");
        let mut case = create_case("k,n,v\na,0,1\nb,0,2\na,0,3\n", &settings);
        case.run_for_report(&test_options(2, 1)).unwrap();
        let glob = format!("out.{extension}/k=a/part*.{extension}");
        case.spec = file_source_spec(&glob, "v = 'int'", "'out'") + crate::support::OUT;
        assert_eq!(case.summarize_output(), "1 | 3", "{extension}");
    }
}

#[test]
fn partitions_may_outnumber_the_file_descriptors() {
    let mut csv = String::from("k,n,v\n");
    for row in 0..200 {
        writeln!(csv, "{},0,{row}", row % 100).unwrap();
    }
    let case = create_case(&csv, BY_KEY);
    let weir = case.weir_command(&[]);
    let mut command = std::process::Command::new("sh");
    command
        .args([
            "-c",
            "ulimit -n 64 && exec \"$0\" run spec.toml --workers 1",
        ])
        .arg(weir.get_program())
        .current_dir(case.path(""));
    let output = run_command(&mut command);
    assert_eq!(output.status, 0, "{}", output.stderr);
    assert_eq!(list_files(&case.path("out")).len(), 100);
}

#[test]
fn invalid_settings_are_reported_at_load() {
    for (settings, expected) in [
        (
            "partition_by = ['k']",
            "standard output cannot be partitioned",
        ),
        (
            "path = 'in.csv'\npartition_by = ['k']",
            "is not a directory",
        ),
        ("path = '.'\npartition_by = ['k']", "it would replace"),
        (
            "path = 'out.json'\npartition_by = ['k']",
            "cannot be partitioned",
        ),
        (
            "path = 'out'\npartition_by = ['k', 'n', 'v']",
            "the files would have none",
        ),
        ("path = 'out'\npartition_by = ['key']", "`key`"),
    ] {
        create_case("k,n,v\n", settings).assert_fails(&[expected]);
    }
}
