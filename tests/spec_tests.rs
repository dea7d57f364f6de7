//! `weir test`.

use crate::daemon::sum_by_key_case;
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

/// Runs one test with `steps`. Returns the exit status and all output.
fn run_steps(steps: &str) -> (i32, String) {
    let sink =
        "route.AggregationResult = 'out'\n[cells.out]\ntype = 'file_sink'\npath = 'out.csv'\n";
    let case = sum_by_key_case(&format!(
        "{sink}[[tests]]\nname = 'sums'\nsteps = [\n{steps}\n]"
    ));
    let CommandOutput {
        status,
        stdout: report,
        stderr: message,
    } = run_command(&mut case.weir_command(&["test", "spec.toml"]));
    assert_eq!(
        std::fs::read_dir(case.directory.path()).unwrap().count(),
        1,
        "`weir test` must not write files"
    );
    (status, report + &message)
}

const SEND: &str = "{ send = 'in', rows = [{ k = 'a', v = 1 }, { k = 'b', v = 2 }, { v = 4 }] },";

#[test]
fn every_bundled_spec_has_passing_tests() {
    let directories = ["specs", "specs/geo", "specs/recipes"]
        .map(|directory| format!("{}/{directory}", env!("CARGO_MANIFEST_DIR")));
    let CommandOutput {
        status,
        stdout: report,
        stderr: message,
    } = run_command(TestCase::new("").weir_command(&["test"]).args(directories));
    assert!(
        status == 0 && !report.contains("has no tests"),
        "{report}{message}"
    );
}

#[test]
fn mismatch_prints_a_diff_and_the_line_of_the_step() {
    let (status, report) = run_steps(&format!(
        "{SEND}\n{{ release = 'sums' }},\n{{ expect = 'out', rows = \"k,total\\nb,3\\n,4\\na,1\" }}"
    ));
    assert_eq!(status, 1);
    let diff = "      k     total\n      a     1\n    - b     3\n    + b     2\n      null  4\n";
    assert_mentions(
        &report,
        &[
            "FAILED  sums",
            "spec.toml:19: `out`: the rows differ",
            diff,
            "1 failed, 0 passed",
        ],
    );
}

#[test]
fn state_survives_a_restart_until_it_is_reset() {
    let steps = "{ restart = true },
        { send = 'in', rows = '''k;v;ts\n  a;8;''' },
        { state = 'sums', rows = [{ total = 9 }, { total = 2 }, { total = 4 }] },
        { reset = 'sums' },
        { restart = true },
        { state = 'sums', rows = [] },
        { expect = 'out', rows = [] }";
    let (status, report) = run_steps(&format!("{SEND}{steps}"));
    assert_eq!(
        (status, &*report),
        (0, "spec.toml\n  ok      sums\n\n1 passed\n")
    );
}

#[test]
fn rejected_record_fails_the_test_unless_a_step_expects_it() {
    let malformed_steps = "{ send = 'in', rows = [{ v = 'x' }] }, { state = 'sums', rows = [] },";
    let (status, report) = run_steps(malformed_steps);
    assert_eq!(status, 1);
    assert_mentions(&report, &["`in` has rejected a record"]);

    let expectation = "{ rejected = [{ cell = 'in', reason = 'malformed' }] }";
    let (status, report) = run_steps(&format!("{malformed_steps} {expectation}"));
    assert_eq!(status, 0, "{report}");
}

#[test]
fn invalid_step_fails_with_its_cause() {
    for (steps, expected_status, expected_message) in [
        (SEND, 1, "the test checks nothing"),
        (
            &format!(
                "{SEND} {{ state = 'sums', ordered = true, rows = [{{ k = 'b' }}, {{ k = 'a' }}, {{}}] }}"
            ),
            1,
            "come in this order",
        ),
        (
            "{ state = 'sums', rows = [{ totl = 1 }] }",
            1,
            "did you mean `total`",
        ),
        ("{ expect = 'otu', rows = [] }", 1, "did you mean `out`"),
        (
            "{ advance = '2020-01-01' }, { expect = 'out', rows = [] }",
            1,
            "set the test's `clock`",
        ),
        (
            "{ state = 'sums', per = 'day', rows = [] }",
            1,
            "takes no `per`",
        ),
        (
            "{ state = 'sums', rows = [{ total = 1234567890123456.81 }] }",
            2,
            "more digits than TOML keeps",
        ),
        ("{ expect = 'out' }", 2, "needs exactly one set of rows"),
        (
            "{ release = 'sums', restart = true }",
            2,
            "a step must have exactly one action",
        ),
        ("{ expcet = 'out' }", 2, "unknown key `expcet`"),
    ] {
        let (status, report) = run_steps(steps);
        assert!(
            status == expected_status && report.contains(expected_message),
            "{steps}: {report}"
        );
    }
}

#[test]
fn send_refuses_a_misspelt_column() {
    for rows in [
        "[{ k = 'a', value = 1 }]",
        r#""k,value\na,1""#,
        r#""k;value\na;1""#,
        r#"'{"k":"a","value":1}'"#,
    ] {
        let (status, report) = run_steps(&format!(
            "{{ send = 'in', rows = {rows} }}, {{ state = 'sums', rows = [{{ k = 'a' }}] }}"
        ));
        assert_eq!(status, 1, "{report}");
        assert_mentions(
            &report,
            &[
                "spec.toml:17: the rows for `in`: unknown column `value`",
                "`v`",
            ],
        );
    }
}

#[test]
fn send_refuses_a_misspelt_nested_key() {
    let mut case = sum_by_key_case(
        "[[tests]]\nname = 'sums'\nsteps = [\n\
         { send = 'in', rows = [{ k = 'a', data = { unit = 1 } }] }, { state = 'sums', rows = [{ k = 'a' }] }]",
    );
    case.spec = case
        .spec
        .replace("v = 'int'", "v = { type = 'int', from = 'data.units' }");
    let CommandOutput {
        status,
        stdout: report,
        ..
    } = run_command(&mut case.weir_command(&["test", "spec.toml"]));
    assert_eq!(status, 1);
    assert_mentions(
        &report,
        &["unknown column `data.unit`; did you mean `data.units`?"],
    );
}

#[test]
fn send_ignores_an_extra_column_when_all_fields_are_present() {
    let send =
        "{ send = 'in', rows = [{ ts = 2026-05-04T10:00:00Z, k = 'a', v = 1, note = 'x' }] }";
    let (status, report) = run_steps(&format!(
        "{send}, {{ state = 'sums', rows = [{{ total = 1 }}] }}"
    ));
    assert_eq!(status, 0, "{report}");
}

#[test]
fn send_refuses_a_file_that_does_not_exist() {
    for file in ["absent.csv", "absent*.csv"] {
        let (status, report) = run_steps(&format!(
            "{{ send = 'in', file = '{file}' }}, {{ state = 'sums', rows = [] }}"
        ));
        assert_eq!(status, 1, "{report}");
    }
}

#[test]
fn unknown_parameter_is_refused() {
    let case =
        sum_by_key_case("[[tests]]\nname = 'empty'\nsteps = [{ state = 'sums', rows = [] }]");
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut case.weir_command(&["test", "spec.toml", "spec.toml", "-p", "rate=2"]));
    assert_eq!(status, 2);
    assert_mentions(&message, &["unknown parameter `rate`"]);
}
