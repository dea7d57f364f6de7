//! A failure in one group does not affect the other groups.

use super::{CSV, case_with_rejects, default_case, single_record_case};
use crate::support::{CommandOutput, assert_mentions, run_command};

const SUM: &str = "s:map(function(r) return r.v end):reduce(math.sum)";

#[test]
fn failing_final_stage_rejects_one_group() {
    for parallel in [false, true] {
        let body =
            format!("return {SUM}:map(function(sum) assert(sum ~= 4, 'four'); return sum end)");
        let case = case_with_rejects(
            CSV,
            &body,
            &format!("group_by = ['k']\nparallel = {parallel}"),
        );
        assert_eq!(case.summarize_output(), "b 6");
        let rejected = &case.read_rows("rejects.jsonl")[0];
        assert_mentions(
            rejected["message"].as_str().unwrap(),
            &["key `a`", "udf.lua:2:", "four"],
        );
        assert_eq!(rejected["record"], r#"{"k":"a","@accumulator":4}"#);
    }
}

#[test]
fn result_that_does_not_fit_its_field_rejects_one_group() {
    let body = format!("return {SUM}:map(function(sum) return sum / 4 end)");
    let case = case_with_rejects(CSV, &body, "group_by = ['k']\nfields.quarter = 'int'");
    assert_eq!(case.summarize_output(), "a 1");
    assert_mentions(&case.read_text("rejects.jsonl"), &["key `b`", "1.5"]);
}

#[test]
fn failing_merge_rejects_the_record_and_is_rolled_back() {
    let body = "return s:map(function(r) return { r.v or 0 } end)
        :reduce(function(a, b) a[1] = a[1] + b[1]; assert(b[1] ~= 3); return a end)";
    let case = case_with_rejects(CSV, body, "group_by = ['k']\nparallel = true");
    assert_eq!(case.summarize_output(), "a [1] | b [6]");
    assert_eq!(case.summarize_rejects(), "expression 4");
}

#[test]
fn failing_merge_of_partial_files_rejects_one_group() {
    let mut case = case_with_rejects(
        CSV,
        &format!("return {SUM}"),
        "group_by = ['k']\nparallel = true",
    );
    for (name, csv) in [
        ("one", "k,v\na,9223372036854775807\nb,1\n"),
        ("two", "k,v\na,7\nb,2\n"),
    ] {
        case = case.with_file(&format!("{name}.csv"), csv);
        let input = format!("in={name}.csv");
        let output = case
            .weir_command(&["run", "spec.toml", "--partials", "--input", &input])
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        case = case.with_file(name, output.stdout);
    }
    let CommandOutput {
        status,
        stderr: log,
        ..
    } = run_command(&mut case.weir_command(&["merge", "spec.toml", "one", "two"]));
    assert_eq!(status, 0, "{log}");
    assert_eq!(case.read_text("out.jsonl"), "{\"k\":\"b\",\"value\":3}\n");
    assert_mentions(
        &case.read_text("rejects.jsonl"),
        &["key `a`", "integer overflow", "@unmerged"],
    );
}

#[test]
fn misspelt_field_is_an_error() {
    single_record_case("return map { total = 1 }", "fields.totl = 'int'")
        .assert_fails(&["`totl`", "did you mean `total`?"]);
    single_record_case(
        "return map { total = 1 }",
        "fields = { total = 'int', n = 'int' }",
    )
    .assert_fails(&["`n`", "has `total`"]);
    single_record_case(
        "local m = map { total = 1 }; m[r.k] = 1; return m",
        "fields.sum = 'int'",
    )
    .assert_fails(&["`sum`"]);
    single_record_case("return r", "fields.value = 'int'").assert_fails(&["`value`"]);
}

#[test]
fn absent_entry_that_the_script_can_set_is_null() {
    assert_eq!(
        single_record_case(
            "return map { n = 1, top = r.absent }",
            "fields = { n = 'int', top = 'int' }"
        )
        .summarize_output(),
        "1 null"
    );
    let counts = "return s:aggregate(map { n = 0 }, function(m, r) m[r.k] = (m[r.k] or 0) + 1; return m end)";
    assert_eq!(
        default_case(counts, "fields = { n = 'int', a = 'int', c = 'int' }").summarize_output(),
        "0 3 null"
    );
    let groups = "return s:map(function(r) return r.k end):groupby(tostring)";
    assert_eq!(
        default_case(groups, "fields = { b = 'json', c = 'json' }").summarize_output(),
        r#"["b","b"] null"#
    );
}
