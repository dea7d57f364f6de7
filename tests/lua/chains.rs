//! Operator chains, groups and parallel reduction.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::{case_with_input, case_with_rejects, default_case};
use crate::support::{assert_mentions, seeded_config, summarize_rows, test_options};

const VALUES: &str = "s:map(function(r) return r.v end)";

#[test]
fn operators_compose_in_any_order_with_and_without_parallel() {
    for (operators, expected) in [
        (":filter(function(v) return v > 2 end)", "3 | 4"),
        (
            ":reduce(math.sum):map(function(v) return -v end):filter(function() return 0 end)",
            "-10",
        ),
        (
            ":aggregate(0, function(sum, v) return sum + 400 * v end):reduce(math.sum)",
            "4000",
        ),
        (
            ":reduce(math.max):aggregate(100, math.sum):reduce(error)",
            "104",
        ),
        (":filter(function() end):reduce(math.sum)", ""),
        (
            ":filter(function() end):aggregate(0, math.sum):reduce(math.sum)",
            "0",
        ),
        (
            ":groupby(function(v) return v % 2 / 2 end)",
            r#"{"0":[2,4],"0.5":[1,3]}"#,
        ),
        (":groupby(function(v) return v % 2 end):map(map.size)", "2"),
        (
            ":map(function() return false end):aggregate(0, function(n) return n + 1 end)",
            "4",
        ),
    ] {
        for settings in ["", "parallel = true"] {
            assert_eq!(
                default_case(&format!("return {VALUES}{operators}"), settings).summarize_output(),
                expected,
                "{operators} {settings}"
            );
        }
    }
}

#[test]
fn empty_input_has_no_result() {
    assert_eq!(
        case_with_input(
            "k,v\n",
            &format!("return {VALUES}:aggregate(0, math.sum)"),
            ""
        )
        .summarize_output(),
        ""
    );
}

#[test]
fn each_group_has_separate_initial_values_arguments_and_upvalues() {
    let body = "local n, options = 0, ...
        return s:aggregate({ seen = list() }, function(all, r)
          n = n + options.steps[2]
          list.append(all.seen, n)
          return all
        end)";
    let case = default_case(
        body,
        "group_by = ['k']\nargs = [{ steps = [1, 10] }]\nfields.seen = 'json'",
    );
    assert_eq!(case.summarize_output(), "a [10,20,30] | b [10,20]");
}

#[test]
fn invalid_script_fails_spec_validation() {
    let get_load_error = |text: &str| {
        default_case("", "")
            .with_file("udf.lua", text)
            .load_plan()
            .err()
            .unwrap()
    };
    assert_mentions(
        &get_load_error("\nfunction main(s"),
        &["udf.lua:2:", "spec.toml"],
    );
    assert_mentions(
        &get_load_error("local function main(s) return s end"),
        &["no global function `main`"],
    );
    assert_mentions(
        &get_load_error("function main(s) s:map(print) end"),
        &["must return its stream"],
    );
    assert_mentions(
        &get_load_error("function main(s)\nreturn s:map(nothing) end"),
        &["udf.lua", "`map` needs a function"],
    );
}

#[test]
fn script_may_have_a_byte_order_mark_and_crlf_line_endings() {
    assert!(
        default_case("", "")
            .with_file(
                "udf.lua",
                "\u{feff}reduce = 1\r\nfunction main(s) return s end\r\n"
            )
            .load_plan()
            .is_ok()
    );
}

#[test]
fn an_error_names_the_script_the_line_and_the_record() {
    let body = "return s:aggregate(0, function(sum, r)\nreturn sum + r.v end):reduce(math.sum)";
    for settings in ["", "parallel = true"] {
        default_case(body, settings).assert_fails(&["udf.lua:3:", "arithmetic", "in.csv, line 6"]);
        let case = case_with_rejects(super::CSV, body, settings);
        assert_eq!(case.summarize_output(), "10");
        assert_eq!(case.summarize_rejects(), "expression 6");
    }
    default_case(
        "return s:aggregate(0, function() return 1 end):map(error)",
        "group_by = ['k']",
    )
    .assert_fails(&["udf.lua", "key `a`"]);
}

#[test]
fn shared_references_in_an_accumulator_survive_a_restart() {
    let body = "return s:aggregate({}, function(t) t.a = t.a or { n = 0 }; t.b = t.b or t.a; t.a.n = t.a.n + 1; return t end)";
    assert_eq!(
        summarize_rows(&default_case(body, "").run_restarting(&test_options(1, 1))),
        r#"{"a":{"n":5},"b":{"n":5}}"#
    );
}

proptest! {
    #![proptest_config(seeded_config(40))]

    /// The fold changes its accumulator before it fails on a null.
    #[test]
    fn sums_exclude_rejected_records(
        records in prop::collection::vec((0..4_u8, prop::option::weighted(0.8, -(1_i64 << 56)..1 << 56)), 0..40),
        (workers, batch_rows, parallel) in (1..4_usize, 1..12_usize, any::<bool>()),
    ) {
        let mut model = BTreeMap::<_, (u32, i64)>::new();
        for (key, value) in records.iter().filter_map(|(key, value)| Some((key, (*value)?))) {
            let (count, sum) = model.entry(key).or_default();
            (*count, *sum) = (*count + 1, *sum + value);
        }
        let csv: String = records.iter().map(|(key, value)| format!("{key},{}\n", value.map_or(String::new(), |v| v.to_string()))).collect();
        let body = "return s:aggregate(map { n = 0, sum = 0 }, function(m, r) m.n = m.n + 1; m.sum = m.sum + r.v; return m end)
            :reduce(function(a, b) return map.merge(a, b, math.sum) end)";
        let settings = format!("group_by = ['k']\nfields = {{ n = 'int', sum = 'int' }}\nparallel = {parallel}");
        let case = case_with_rejects(&format!("k,v\n{csv}"), body, &settings);
        let expected: Vec<_> = model.iter().map(|(key, (count, sum))| format!("{key} {count} {sum}")).collect();
        for rows in [case.run_for_rows(&test_options(workers, batch_rows)).unwrap(), case.run_restarting(&test_options(workers, batch_rows))] {
            let mut rows: Vec<_> = rows.chunks(1).map(summarize_rows).collect();
            rows.sort();
            prop_assert_eq!(&rows, &expected);
        }
        prop_assert_eq!(case.read_rows("rejects.jsonl").len(), records.iter().filter(|(_, value)| value.is_none()).count());
    }
}
