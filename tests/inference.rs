//! Type inference in `weir group` and `weir init` gives the right result, or an error that names
//! the cell and the flag.

use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::support::{CommandOutput, TestCase, assert_mentions, run_command, seeded_config};

/// More rows than the sample has.
const PAST_SAMPLE_ROWS: usize = 30_000;

/// Runs `weir group`, and returns its rows without the header, or its error message.
pub fn run_group(case: &TestCase, path: &str, args: &[&str]) -> Result<String, String> {
    let CommandOutput {
        status,
        stdout,
        stderr,
    } = run_command(&mut case.weir_command(&[&["group", "-q", path], args].concat()));
    if status == 0 {
        Ok(stdout.lines().skip(1).collect::<Vec<_>>().join(" | "))
    } else {
        Err(stderr)
    }
}

fn group_csv(csv: &str, args: &[&str]) -> Result<String, String> {
    run_group(&TestCase::new("").with_file("in.csv", csv), "in.csv", args)
}

/// Groups a file whose only column, `v`, has these values.
fn group_column(values: &[&str], args: &[&str]) -> Result<String, String> {
    let rows: String = values
        .iter()
        .map(|value| format!("\"{value}\"\n"))
        .collect();
    group_csv(&format!("v\n{rows}"), args)
}

/// Groups a column `v` that has `late_value` only past the sample.
fn group_with_late_value(value: &str, late_value: &str, args: &[&str]) -> Result<String, String> {
    group_csv(
        &format!(
            "k,v\n{}a,{late_value}\n",
            format!("a,{value}\n").repeat(PAST_SAMPLE_ROWS)
        ),
        args,
    )
}

/// Runs the spec that `weir init` writes for `csv`, and returns the spec and the run's output and
/// messages.
fn init_and_run(csv: &str, args: &[&str]) -> (String, String) {
    let mut case = TestCase::new("").with_file("in.csv", csv);
    let CommandOutput {
        stdout: spec,
        stderr: init_messages,
        ..
    } = run_command(&mut case.weir_command(&[&["init", "in.csv"], args].concat()));
    case.spec = spec;
    let CommandOutput {
        stdout: rows,
        stderr: run_messages,
        ..
    } = run_command(&mut case.weir_command(&["run", "-q", "spec.toml"]));
    (case.spec, init_messages + &rows + &run_messages)
}

#[test]
fn no_ordering_compares_numbers_as_text_because_of_a_placeholder() {
    let queries: [(&[&str], &str); 8] = [
        (&["-s", "max(v)"], "1200"),
        (&["-s", "min(coalesce(v, v))"], "900"),
        (&["-s", "max(greatest(v, v))"], "1200"),
        (&["-s", "max_by(length('x'), v)"], "1"),
        (&["-w", "v between 1000 and 2000"], "1"),
        (&["-w", "v = 900"], "1"),
        (
            &["-b", "v", "--order-by", "v desc", "--limit", "1"],
            "1200,1",
        ),
        (
            &[
                "-b",
                "v",
                "-s",
                "x=first(v)",
                "--order-by",
                "x",
                "--limit",
                "1",
            ],
            "900,900",
        ),
    ];
    for (args, expected) in queries {
        let csv = "k,v\na,900\na,1200\na,n/a\n";
        assert_mentions(
            &group_csv(csv, args).unwrap_err(),
            &["in.csv, line 4", "`v`", "`n/a`", "--nulls n/a"],
        );
        assert_eq!(
            group_csv(csv, &[args, &["--nulls", "n/a"]].concat()).as_deref(),
            Ok(expected),
            "{args:?}"
        );
    }
}

#[test]
fn quantities_in_an_unknown_format_are_not_ordered_as_text() {
    let columns = [
        ["900", "12,000"],
        ["$900", "$1200"],
        ["9%", "12%"],
        ["９", "１２"],
        ["9 kg", "12 kg"],
        ["(9.50)", "12.00"],
        ["9:05", "10:00"],
        ["1.9.0", "1.10.0"],
        ["09", "100"],
        ["03/02/26", "04/01/26"],
        ["03/02/2026", "04/01/2026"],
        ["Jan 2026", "Feb 2026"],
        ["2026-05-04", "unknown"],
    ];
    for values in columns {
        assert_mentions(
            &group_column(&values, &["-s", "max(v)"]).unwrap_err(),
            &["in.csv, line", "--type v=string"],
        );
        let as_text = group_column(&values, &["-s", "max(v)", "--type", "v=string"]).unwrap();
        assert_eq!(as_text.trim_matches('"'), *values.iter().max().unwrap());
    }
}

#[test]
fn text_whose_order_is_unambiguous_is_ordered() {
    for values in [
        ["ana", "bo"],
        ["A100", "B20"],
        ["2026-09", "2026-10"],
        ["09:30", "10:00"],
        ["01067", "50667"],
    ] {
        assert_eq!(
            group_column(&values, &["-s", "max(v)"]).as_deref(),
            Ok(values[1])
        );
    }
}

#[test]
fn keys_with_different_spellings_are_not_merged() {
    let pairs = [
        ["3.1", "3.10"],
        ["1", "1.0"],
        ["+1", "1"],
        ["07", "7"],
        ["1000", "1e3"],
        ["1.0e3", "1000"],
        ["-0", "0"],
        [" 1", "1"],
        ["TRUE", "true"],
        ["12345678901234567890123", "12345678901234567890124"],
    ];
    for [left, right] in pairs {
        let rows = group_column(&[left, right, left], &["-b", "v"]).unwrap();
        assert_eq!(rows.replace('"', ""), format!("{left},2 | {right},1"));
        assert_eq!(
            group_column(&[left, right, left], &["-s", "count(distinct v)"]).as_deref(),
            Ok("2")
        );
    }
}

#[test]
fn numeric_keys_sort_by_value_and_keep_their_spelling() {
    assert_eq!(
        group_column(&["10", "9"], &["-b", "v", "-f", "jsonl"]).as_deref(),
        Ok(r#"{"v":10,"count":1}"#)
    );
    assert_eq!(
        group_column(&["10.25", "9.5"], &["-b", "v"]).as_deref(),
        Ok("9.5,1 | 10.25,1")
    );
}

#[test]
fn a_key_that_is_also_a_number_is_merged_only_on_request() {
    let args = ["-b", "v", "-w", "v > 3"];
    assert_eq!(
        group_column(&["3.5", "3.25", "2"], &args).as_deref(),
        Ok("3.25,1 | 3.50,1")
    );
    assert_mentions(
        &group_column(&["3.1", "3.10"], &args).unwrap_err(),
        &["line 3", "`3.10` and `3.1`", "--type"],
    );
    let merge_args = [&args[..], &["--type", "v=decimal(38,2)"]].concat();
    assert_eq!(
        group_column(&["3.1", "3.10"], &merge_args).as_deref(),
        Ok("3.10,2")
    );
}

#[test]
fn a_second_spelling_of_a_key_past_the_sample_is_an_error() {
    for [value, late_value] in [
        ["1", "+1"],
        ["1", "1.0"],
        ["1000", "1e3"],
        ["3.10", "3.1"],
        ["true", "TRUE"],
    ] {
        let message = group_with_late_value(value, late_value, &["-b", "v"]).unwrap_err();
        assert_mentions(
            &message,
            &["in.csv, line 30002", &format!("`{late_value}`"), "--type"],
        );
    }
}

#[test]
fn a_column_with_no_value_in_the_sample_takes_its_type_from_later_rows() {
    assert_eq!(
        group_with_late_value("", "900\na,1200", &["-s", "max(v)"]).as_deref(),
        Ok("1200")
    );
    let message = group_with_late_value("n/a", "900", &["-s", "max(v)"]).unwrap_err();
    assert_mentions(&message, &["in.csv, line 2", "--nulls n/a"]);
}

#[test]
fn all_files_of_a_glob_contribute_to_the_type() {
    let case = TestCase::new("")
        .with_file("0.csv", "")
        .with_file("1.csv", "k,v\na,\n")
        .with_file("2.csv", "v,k\n9,a\n");
    let case = case.with_file("3.csv", "k;v\na;1200.5\n");
    assert_eq!(
        run_group(&case, "*.csv", &["-s", "max(v)"]).as_deref(),
        Ok("1200.5")
    );
    let case = case.with_file("4.csv", "k,v\na,none\n");
    assert_mentions(
        &run_group(&case, "*.csv", &["-s", "max(v)"]).unwrap_err(),
        &["4.csv, line 2", "--nulls none"],
    );
}

#[test]
fn numbers_in_json_strings_are_compared_and_summed_as_numbers() {
    let case = TestCase::new("").with_file(
        "in.jsonl",
        "{\"v\":\"1200\"}\n{\"v\":\"9\"}\n{\"v\":10}\n{\"other\":1}\n",
    );
    assert_eq!(
        run_group(&case, "in.jsonl", &["-s", "max(v)", "-s", "sum(v)"]).as_deref(),
        Ok("1200,1219")
    );
}

#[test]
fn signs_exponents_and_long_integers_are_summed_exactly() {
    for (values, expected) in [
        (["1.1E-7", "3.151E-7", "2e-10"], "0.0000004253"),
        (["0.1000000001", "0.2", "0.3"], "0.6000000001"),
        (["+1", "1e3", "-2"], "999"),
        (
            ["12345678901234567890123", "1", "1"],
            "12345678901234567890125",
        ),
    ] {
        assert_eq!(
            group_column(&values, &["-s", "sum(v)"]).as_deref(),
            Ok(expected)
        );
    }
}

#[test]
fn zero_padded_numbers_are_summed_on_request() {
    assert_mentions(
        &group_column(&["007", "10"], &["-s", "sum(v)"]).unwrap_err(),
        &["line 2", "`007`", "--type v=int"],
    );
    assert_eq!(
        group_column(&["007", "10"], &["-s", "sum(v)", "--type", "v=int"]).as_deref(),
        Ok("17")
    );
}

#[test]
fn ambiguous_dates_are_not_compared_with_an_iso_date() {
    let dates = ["03/02/2026", "04/02/2026"];
    for condition in [
        "v >= '2026-02-04'",
        "v = '2026-02-04'",
        "v in ('2026-02-04')",
    ] {
        assert_mentions(
            &group_column(&dates, &["-w", condition]).unwrap_err(),
            &["line 2", "--type v=%d/%m/%Y"],
        );
        assert_eq!(
            group_column(&dates, &["-w", condition, "--type", "v=%d/%m/%Y"]).as_deref(),
            Ok("1")
        );
    }
    assert_eq!(
        group_column(&dates, &["-w", "v = '04/02/2026'"]).as_deref(),
        Ok("1")
    );
}

#[test]
fn an_ip_address_is_no_evidence_for_a_thousands_separator() {
    assert_eq!(
        group_csv("ip,v\n192.168.100.200,1.250\n", &["-s", "sum(v)"]).as_deref(),
        Ok("1.250")
    );
}

#[test]
fn the_hint_for_an_excel_day_number_gives_its_date() {
    assert_mentions(
        &group_column(&["46146.5"], &["-s", "min(year(v))"]).unwrap_err(),
        &["line 2", "`excel`"],
    );
    let from_excel = group_csv("k;v\na;46146,5\n", &["-s", "min(v)", "--type", "v=excel"]);
    assert_eq!(from_excel.as_deref(), Ok("2026-05-04T12:00:00Z"));
    TestCase::from_file("in.csv", "v\n46146\n", "v = 'timestamp'", "")
        .assert_fails(&["set `unit` to \"excel\""]);
    let zoned = "v = { type = 'timestamp', unit = 'excel', timezone = 'Europe/Paris' }";
    assert_eq!(
        TestCase::from_file("in.csv", "v\n46146\n", zoned, "").summarize_output(),
        "2026-05-03T22:00:00Z"
    );
}

#[test]
fn a_first_row_of_values_is_not_mistaken_for_a_header() {
    let files = [
        "a,1\nb,2\n",
        "a,2000\nb,1500\n",
        "2026-05-04,a\n2026-05-05,b\n",
        "u17,a\nu204,b\n",
        "ana,Lyon\nbo,Lyon\n",
        "ana@example.com\nbo@example.org\n",
        "192.0.2.1 - - [04/May/2026:10:01:01 +0200] GET /\n192.0.2.2 - - [04/May/2026:10:02:01 +0200] PUT /a\n",
    ];
    for csv in files {
        assert_mentions(
            &group_csv(csv, &[]).unwrap_err(),
            &["in.csv, line 1", "--no-header"],
        );
        assert_eq!(
            group_csv(csv, &["--no-header"]).as_deref(),
            Ok("2"),
            "{csv}"
        );
    }
}

#[test]
fn a_header_is_found_in_spite_of_digits_and_trailing_delimiters() {
    for csv in [
        "shop,2025,2026\na,1,2\n",
        "q1,sha256\n5,x\n",
        "name,city\nana,Lyon,\n",
        "name,city,\nana,Lyon\n",
    ] {
        assert_eq!(group_csv(csv, &[]).as_deref(), Ok("1"), "{csv}");
    }
}

#[test]
fn columns_without_a_header_are_numbered() {
    let csv = "a;x;1,5\nb;y;2\na;z;3\n";
    assert_eq!(
        group_csv(csv, &["--no-header", "-b", "column1", "-s", "sum(column3)"]).as_deref(),
        Ok("a,4.5 | b,2.0")
    );
    assert_mentions(
        &init_and_run(csv, &["--no-header"]).1,
        &["a,2,4.5\nb,1,2.0"],
    );
}

#[test]
fn the_escape_flag_reaches_the_sample_and_the_source() {
    let csv = "k,v\n\"a\\\",b\",1.5\nc,2\n";
    assert_eq!(
        group_csv(csv, &["--escape", "\\", "-s", "sum(v)"]).as_deref(),
        Ok("3.5")
    );
    assert_mentions(
        &init_and_run(csv, &["--escape", "\\"]).1,
        &["\"a\"\",b\",1,1.5"],
    );
}

#[test]
fn a_duplicate_column_name_is_an_error_where_it_is_read() {
    let csv = "v,k,v\n1,a,2\n";
    assert_mentions(
        &init_and_run(csv, &[]).1,
        &["in.csv, line 1", "more than one column `v`"],
    );
    assert_mentions(
        &group_csv(csv, &["-s", "sum(v)"]).unwrap_err(),
        &["more than one column `v`"],
    );
    assert_eq!(group_csv(csv, &[]).as_deref(), Ok("1"));
}

#[test]
fn a_json_key_that_looks_like_a_path_is_read() {
    let mut case = TestCase::new("").with_file("in.jsonl", "{\"/api\":2}\n{\"/api\":3}\n");
    assert_eq!(
        run_group(&case, "in.jsonl", &["-s", "sum(\"/api\")"]).as_deref(),
        Ok("5")
    );
    case.spec = run_command(&mut case.weir_command(&["init", "in.jsonl"])).stdout;
    assert_eq!(
        run_command(&mut case.weir_command(&["run", "-q", "spec.toml"])).stdout,
        "records,total_api\n2,5\n"
    );
}

#[test]
fn init_marks_each_ambiguous_type() {
    let (spec, messages) = init_and_run("k,version,v,empty\na,3.1,900,\nb,3.10,n/a,\n", &[]);
    assert_mentions(
        &spec,
        &[
            "`3.10` and `3.1` are one value",
            "--nulls n/a",
            "the sampled rows have no value",
        ],
    );
    assert_mentions(&messages, &["warning: in.csv, line 3", "`n/a`"]);
}

#[test]
fn the_spec_of_init_rejects_a_second_spelling_of_its_key() {
    let (_, output) = init_and_run(
        &format!("id,v\n{}+1,1\n", "1,1\n".repeat(PAST_SAMPLE_ROWS)),
        &[],
    );
    assert_mentions(&output, &["in.csv, line 30002", "`+1`"]);
}

proptest! {
    #![proptest_config(seeded_config(48))]

    #[test]
    fn each_distinct_spelling_is_one_group(keys in prop::collection::vec("[-+0]?[01]{1,2}(\\.[01]{1,2})?(e1)?", 1..6)) {
        let mut expected = BTreeMap::new();
        for key in &keys {
            *expected.entry(key.as_str()).or_insert(0) += 1;
        }
        let rows = group_column(&keys.iter().map(String::as_str).collect::<Vec<_>>(), &["-b", "v"]).unwrap();
        let counts = rows.split(" | ").map(|row| row.split_once(',').unwrap());
        let actual: BTreeMap<_, i32> =
            counts.map(|(key, count)| (key.trim_start_matches('\''), count.parse().unwrap())).collect();
        prop_assert_eq!(actual, expected);
    }
}
