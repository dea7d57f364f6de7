//! The output, exit status, settings and signal handling of the `weir` command.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use crate::support::{
    CommandOutput, OUT, TestCase, assert_mentions, file_source_spec, run_command,
};

/// A spec that copies the integer column `v` of `path` to standard output.
fn create_copy_case(path: &str) -> TestCase {
    TestCase::new(
        file_source_spec(path, "v = 'int'", "'out'") + "[cells.out]\ntype = 'file_sink'\n",
    )
}

fn count_files(case: &TestCase) -> usize {
    std::fs::read_dir(case.directory.path()).unwrap().count()
}

/// A `weir run` process whose standard input and output are pipes.
struct PipedRun {
    process: Child,
    stdin: ChildStdin,
    stdout: Lines<BufReader<ChildStdout>>,
}

impl PipedRun {
    fn spawn(case: &TestCase) -> Self {
        let mut process = case
            .weir_command(&["run", "spec.toml"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self {
            stdin: process.stdin.take().unwrap(),
            stdout: BufReader::new(process.stdout.take().unwrap()).lines(),
            process,
        }
    }

    fn write_input(&mut self, text: &str) {
        self.stdin.write_all(text.as_bytes()).unwrap();
    }

    fn read_line(&mut self) -> String {
        self.stdout.next().unwrap().unwrap()
    }

    /// Waits without closing standard input.
    fn wait_for_exit_code(&mut self) -> Option<i32> {
        self.process.wait().unwrap().code()
    }
}

#[test]
fn run_prints_rows_to_stdout_and_a_summary_to_stderr() {
    let case = create_copy_case("in.csv").with_file("in.csv", "v\n1\n2\n");
    let CommandOutput {
        status,
        stdout,
        stderr,
    } = run_command(&mut case.weir_command(&["run", "spec.toml"]));
    assert_eq!(status, 0);
    assert_eq!(stdout, "v\n1\n2\n");
    assert_mentions(&stderr, &["2 records in, 2 out, 0 rejected"]);
}

#[test]
fn quiet_run_prints_no_summary() {
    let case = create_copy_case("in.csv").with_file("in.csv", "v\n1\n2\n");
    let CommandOutput { stderr, .. } =
        run_command(&mut case.weir_command(&["run", "spec.toml", "--quiet"]));
    assert_eq!(stderr, "");
}

#[test]
fn check_prints_routes_and_fields() {
    let case = create_copy_case("in.csv").with_file("in.csv", "v\n");
    let CommandOutput { stdout, .. } = run_command(&mut case.weir_command(&["check", "spec.toml"]));
    assert_mentions(&stdout, &["in (file_source) → out", "v: int"]);
}

#[test]
fn exit_status_is_1_for_bad_data_and_2_for_bad_arguments() {
    let case = create_copy_case("in.csv")
        .with_file("in.csv", "v\n1\n")
        .with_file("bad.csv", "v\nx\n");
    for (command_line, expected_status) in [
        ("run spec.toml --input in=bad.csv", 1),
        ("run spec.toml --input in=absent.csv", 1),
        ("run absent.toml", 2),
        ("run spec.toml --workers 0", 2),
        ("cells agregate", 2),
    ] {
        let args: Vec<_> = command_line.split(' ').collect();
        let CommandOutput { status, .. } = run_command(&mut case.weir_command(&args));
        assert_eq!(status, expected_status, "{command_line}");
    }
}

#[test]
fn flag_overrides_variable_which_overrides_settings_file() {
    let case = create_copy_case("in.csv")
        .with_file("in.csv", "v\n")
        .with_file("weir.toml", "workers = 5\nlog = 'info'");
    let capture_log = |variable: &str, flags: &[&str]| {
        let mut command = case.weir_command(&["run", "spec.toml", "--config", "weir.toml"]);
        let CommandOutput { stderr, .. } =
            run_command(command.args(flags).env("WEIR_WORKERS", variable));
        stderr
    };
    assert_mentions(&capture_log("", &[]), &["workers=5"]);
    assert_mentions(&capture_log("6", &[]), &["workers=6"]);
    assert_mentions(&capture_log("6", &["--workers", "7"]), &["workers=7"]);
    assert_mentions(&capture_log("2.6", &[]), &["`workers` is `2.6`"]);
}

#[test]
fn stdin_is_processed_before_it_is_closed() {
    let case = create_copy_case("-");
    let mut run = PipedRun::spawn(&case);
    run.write_input("v\n1\n2");
    assert_eq!(run.read_line(), "v");
    assert_eq!(run.read_line(), "1");
    run.write_input("5\n");
    assert_eq!(run.read_line(), "25");
    run.write_input("x\n");
    assert_eq!(run.wait_for_exit_code(), Some(1));
}

#[test]
fn terminated_run_leaves_no_output_file() {
    let source = file_source_spec("-", "v = 'int'", "['out', 'echo']");
    let case = TestCase::new(source + "[cells.echo]\ntype = 'file_sink'" + OUT);
    let mut run = PipedRun::spawn(&case);
    run.write_input("v\n1\n");
    run.read_line();
    let kill = format!("kill {}", run.process.id());
    assert!(
        Command::new("sh")
            .args(["-c", &kill])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(run.wait_for_exit_code(), Some(1));
    assert_eq!(count_files(&case), 1, "only the spec should exist");
}

#[test]
fn committed_cell_reference_is_current() {
    let case = TestCase::new("");
    let CommandOutput {
        stdout: reference, ..
    } = run_command(&mut case.weir_command(&["cells", "--markdown"]));
    assert!(
        reference == include_str!("../docs/reference/cells.md"),
        "run `weir cells --markdown > docs/reference/cells.md`"
    );
}

#[test]
fn cells_prints_the_keys_and_messages_of_one_type() {
    let case = TestCase::new("");
    let CommandOutput { stdout: page, .. } =
        run_command(&mut case.weir_command(&["cells", "aggregate"]));
    assert_mentions(&page, &["release_on_end_data", "AggregationReset"]);
}

#[test]
fn run_over_the_memory_budget_fails_and_leaves_no_output_file() {
    let keys: String = (0..3_000_000).map(|key| format!("{key}\n")).collect();
    // The state of a single group cannot move to disk.
    let aggregate = "select.n = 'count(distinct k)'\nrelease_on_end_data = true";
    let case = TestCase::through_cell("k = 'int'", &format!("k\n{keys}"), "aggregate", aggregate);
    let CommandOutput { status, stderr, .. } =
        run_command(&mut case.weir_command(&["run", "spec.toml", "--memory-budget", "40MiB"]));
    assert_mentions(
        &stderr,
        &["budget of 40.0 MiB", "`cell`", "--memory-budget"],
    );
    assert_eq!(status, 1);
    assert_eq!(
        count_files(&case),
        2,
        "only the spec and the input should exist"
    );
}
