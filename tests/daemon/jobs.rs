//! `weir run --state`.

use std::io::Write;

use crate::support::{
    CommandOutput, OUT, TestCase, assert_mentions, file_source_spec, run_command,
};

fn run_resumable(case: &TestCase) -> CommandOutput {
    let flags = [
        "--state",
        "s",
        "--batch-rows",
        "64",
        "--checkpoint-every",
        "1ms",
    ];
    run_command(case.weir_command(&["run", "spec.toml"]).args(flags))
}

/// Runs over two files of 20,000 two-line records, and fails at an invalid last record.
fn create_failed_run() -> TestCase {
    let rows: String = (0..20_000)
        .map(|row| format!("\"k\n{}\",{row}\n", row % 3))
        .collect();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    write!(gzip, "k,v\n{rows}").unwrap();
    let sums = "[cells.sums]
                type = 'aggregate'
                group_by = ['k']
                select.n = 'sum(v)'
                release_on_end_data = true
                route.AggregationResult = 'out'";
    let case =
        TestCase::new(file_source_spec("in/*", "k = 'string', v = 'int'", "'sums'") + sums + OUT)
            .with_file("in/1.csv.gz", gzip.finish().unwrap())
            .with_file("in/2.csv", format!("k,v\n{rows}a,oops\n"));
    let output = run_resumable(&case);
    assert_eq!(output.status, 1, "{}", output.stderr);
    assert_mentions(&output.stderr, &["2.csv, line 40002"]);
    assert!(!case.path("out.jsonl").exists());
    case
}

#[test]
fn a_run_cannot_resume_with_other_settings() {
    let mut case = create_failed_run();
    case.spec = case.spec.replace("sum(v)", "max(v)");
    let output = run_resumable(&case);
    assert_eq!(output.status, 2, "{}", output.stderr);
    assert_mentions(&output.stderr, &["other settings"]);
    case.spec = case.spec.replace("max(v)", "sum(v)");
    assert_mentions(
        &run_resumable(&case).stderr,
        &["resuming from the checkpoint"],
    );
}

#[test]
fn a_failed_run_resumes_once_and_reads_nothing_twice() {
    let case = create_failed_run();
    let corrected = case.read_text("in/2.csv").replace("oops", "7");
    let case = case.with_file("in/2.csv", corrected);
    assert_mentions(
        &run_resumable(&case).stderr,
        &["resuming from the checkpoint", "40,001 records in"],
    );
    let resumed_rows = case.read_rows("out.jsonl");
    let expected_rows = case
        .run_for_rows(&crate::support::test_options(1, 16_384))
        .unwrap();
    assert_eq!(resumed_rows, expected_rows);
    // A successful run deletes its checkpoint.
    assert!(!run_resumable(&case).stderr.contains("resuming"));
    assert_eq!(case.read_rows("out.jsonl"), expected_rows);
}

#[test]
fn a_pipe_cannot_be_resumed() {
    let case = TestCase::new(file_source_spec("-", "v = 'int'", "'out'") + OUT);
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut case.weir_command(&["run", "spec.toml", "--state", "s"]));
    assert!(
        status == 1 && message.contains("standard input cannot be read again"),
        "{message}"
    );
}
