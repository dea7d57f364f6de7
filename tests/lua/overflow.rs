//! Integer overflow.

use proptest::prelude::*;

use super::{case_with_rejects, single_record_case};
use crate::support::{
    CommandOutput, assert_mentions, run_command, seeded_config, summarize_rows, test_options,
};

#[test]
fn record_that_overflows_a_sum_is_rejected() {
    let csv = "k,v\na,9223372036854775806\nb,5\na,2\na,1\n";
    let body = "return s:map(function(r) return r.v end):reduce(math.sum)";
    for parallel in [false, true] {
        let case = case_with_rejects(
            csv,
            body,
            &format!("group_by = ['k']\nparallel = {parallel}"),
        );
        assert_eq!(case.summarize_output(), "a 9223372036854775807 | b 5");
        assert_eq!(case.summarize_rejects(), "expression 4");
        assert_mentions(
            &case.read_text("rejects.jsonl"),
            &["integer overflow", "9223372036854775806 + 2"],
        );
    }
}

#[test]
fn each_form_of_integer_arithmetic_is_checked() {
    for expression in [
        "max + 1",
        "1 + max",
        "max + 1000",
        "max + r.v",
        "min - 1",
        "min - 1000",
        "min - r.v",
        "r.v - 1 - 0x8000000000000000",
        "max * 2",
        "max * max",
        "(r.v << 32) * (r.v << 31)",
        "-min",
        "min // -1",
        "min // -r.v",
        "math.abs(min)",
        "math.product(max, 2)",
        "tostring(max) + 1",
    ] {
        let statements =
            format!("local min, max = math.mininteger, math.maxinteger; local n = {expression}");
        single_record_case(&statements, "").assert_fails(&["udf.lua:2:", "integer overflow"]);
    }
}

#[test]
fn floats_and_metamethods_are_not_checked() {
    assert_eq!(
        single_record_case(
            "return (math.maxinteger + 1.0) * 2.0^-63 + 2.0^62 * r.v * 4 / 2^64",
            ""
        )
        .summarize_output(),
        "2.0"
    );
    let statements = "local t = setmetatable({}, { __add = function() return 7 end }); return t + math.maxinteger";
    assert_eq!(single_record_case(statements, "").summarize_output(), "7");
}

#[test]
fn hash_functions_wrap_as_in_lua() {
    let text = "the quick brown fox jumps over the lazy dog";
    let hash = |step: fn(i64, i64) -> i64| {
        text.bytes()
            .fold(5381, |hash, byte| step(hash, byte.into()))
    };
    let djb2 = hash(|hash, byte| hash.wrapping_mul(33).wrapping_add(byte));
    for (step, expected) in [
        (
            "h = (h ~ byte) * 1099511628211",
            hash(|hash, byte| (hash ^ byte).wrapping_mul(1099511628211)),
        ),
        (
            "h = h ~ byte; h = h * prime",
            hash(|hash, byte| (hash ^ byte).wrapping_mul(33)),
        ),
        ("h = h * 33 + text:byte(index)", djb2),
        ("h = (h << 5) + h + byte", djb2),
        ("h = (h * prime + byte) | 0", djb2),
        (
            "local x = h * 6364136223846793005 + byte; h = x",
            hash(|hash, byte| hash.wrapping_mul(6364136223846793005).wrapping_add(byte)),
        ),
    ] {
        let statements = format!(
            "local text, h, prime = '{text}', 5381, 33
            for index = 1, #text do local byte = text:byte(index); {step} end
            return h"
        );
        assert_eq!(
            single_record_case(&statements, "").summarize_output(),
            expected.to_string(),
            "{step}"
        );
    }
}

#[test]
fn sum_beside_a_bit_test_is_checked() {
    single_record_case(
        "local sum = math.maxinteger; if r.v & 1 == 1 then sum = sum + r.v end",
        "",
    )
    .assert_fails(&["integer overflow"]);
}

#[test]
fn sum_that_wraps_in_a_hash_function_is_logged() {
    let case = single_record_case("return (r.v ~ 0) + math.maxinteger", "");
    let CommandOutput {
        status,
        stderr: log,
        ..
    } = run_command(&mut case.weir_command(&["run", "spec.toml"]));
    assert_eq!(status, 0);
    assert_mentions(&log, &["udf.lua:2:", "wrapped around"]);
}

fn arbitrary_integer() -> impl Strategy<Value = i64> {
    (any::<i64>(), 0..64_u32).prop_map(|(value, shift)| value >> shift)
}

proptest! {
    #![proptest_config(seeded_config(40))]

    #[test]
    fn result_is_exact_or_the_record_is_rejected(
        values in prop::collection::vec(arbitrary_integer(), 40),
        constant in arbitrary_integer(),
        operator in 0..3_usize,
        is_literal in any::<bool>(),
    ) {
        let (symbol, apply): (_, fn(i64, i64) -> Option<i64>) =
            [("+", i64::checked_add as fn(_, _) -> _), ("-", i64::checked_sub), ("*", i64::checked_mul)][operator];
        // An odd literal of this size marks a hash function.
        let constant = constant & !1;
        let attribute = if is_literal { "<const>" } else { "" };
        let body = format!("local c {attribute} = {constant:#x}\nreturn s:map(function(r) return r.v {symbol} c end)");
        let csv: String = values.iter().map(|value| format!("a,{value}\n")).collect();
        let expected: Vec<_> = values.iter().filter_map(|&value| Some(apply(value, constant)?.to_string())).collect();
        let rows = case_with_rejects(&format!("k,v\n{csv}"), &body, "").run_for_rows(&test_options(1, 100)).unwrap();
        prop_assert_eq!(summarize_rows(&rows), expected.join(" | "));
    }
}
