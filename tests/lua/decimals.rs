//! Decimal fields.

use proptest::prelude::*;
use weir::System;
use weir::cell::Role;

use super::{build_settings, wrap_in_main};
use crate::support::{TestCase, assert_mentions, seeded_config, test_options};

const SUM: &str = "return s:aggregate(0, function(sum, r) return sum + r.d end):reduce(math.sum)";

fn create_case(values: &str, body: &str, settings: &str) -> TestCase {
    TestCase::through_cell_with_rejects(
        "d = 'decimal(38,2)'",
        &format!("d\n{values}\n"),
        "lua",
        &build_settings(settings),
    )
    .with_file("udf.lua", wrap_in_main(body))
}

/// Evaluates `expression` with `d` as the decimal `value`, and returns the result as a string.
#[track_caller]
fn assert_evaluates_to(value: &str, cases: &[(&str, &str)]) {
    for (expression, expected) in cases {
        let body =
            format!("return s:map(function(r) local d = r.d; return tostring({expression}) end)");
        let case = create_case(value, &body, "");
        assert_eq!(
            case.summarize_output(),
            *expected,
            "{expression}: {}",
            case.read_text("rejects.jsonl")
        );
    }
}

#[test]
fn sum_of_decimals_is_exact() {
    for parallel in [false, true] {
        let case = create_case(
            "90071992547409.91\n0.01\n0.01",
            SUM,
            &format!("parallel = {parallel}"),
        );
        case.run_restarting(&test_options(2, 1));
        assert_eq!(
            case.read_text("out.jsonl"),
            "{\"value\":90071992547409.93}\n"
        );
    }
}

#[test]
fn record_that_overflows_a_decimal_sum_is_rejected() {
    let nines = "9".repeat(36);
    let case = create_case(
        &format!("{nines}.98\n0.03\n0.01"),
        SUM,
        "fields.sum = 'string'",
    );
    assert_eq!(
        (case.summarize_output(), &*case.summarize_rejects()),
        (format!("{nines}.99"), "expression 3")
    );
    assert_mentions(&case.read_text("rejects.jsonl"), &["decimal overflow"]);
}

#[test]
fn arithmetic_takes_a_float_as_it_is_written() {
    assert_evaluates_to(
        "1.10",
        &[
            ("d + 2.2", "3.3"),
            ("0.0 + d * 3", "3.3"),
            ("d * 1.19", "1.309"),
            ("1 - d", "-0.1"),
            ("-d / 8", "-0.1375"),
            ("d / 3", "0.36666666666666666666666666666666666667"),
            ("d // 0.25", "4.0"),
            ("-d % 0.25", "0.15"),
            ("d + '1'", "2.1"),
            ("d / 0", "inf"),
            ("d * 1e300", "1.1e+300"),
            ("(d * 10) ^ 2", "121.0"),
            ("d * 10 | 4", "15"),
        ],
    );
}

#[test]
fn decimal_compares_with_numbers_by_value() {
    assert_evaluates_to(
        "2.50",
        &[
            ("d == 2.5", "true"),
            ("d * 2 == 5", "true"),
            ("d * 400 ~= 1000", "false"),
            ("d == r.d + 0", "true"),
            ("d == '2.5' or d == nil or d == r", "false"),
            ("d > 2 and d <= 2.5 and 3 > d and d < math.huge", "true"),
            ("({ [2.5] = 'found' })[d]", "found"),
            ("list { 'first', 'second' }[d - 0.5]", "second"),
            ("map { [d] = 1, [d + 0] = 2 }", "{2.5:2}"),
        ],
    );
}

#[test]
fn library_takes_a_decimal_as_a_number() {
    assert_evaluates_to(
        "90071992547409.93",
        &[
            ("type(d) .. ' ' .. math.type(d)", "number float"),
            ("math.floor(d * 100)", "9007199254740993"),
            ("math.ceil(-d)", "-90071992547409"),
            ("math.max(1, math.abs(-tonumber(d)))", "90071992547409.93"),
            ("math.tointeger(d)", "nil"),
            ("select(2, math.modf(-d))", "-0.93"),
            ("math.fmod(-d, 2)", "-1.93"),
            ("math.sqrt(d - d + 4)", "2.0"),
            ("'$' .. d", "$90071992547409.93"),
            ("table.concat({ d, 1 }, ' ')", "90071992547409.93 1"),
            (
                "('%.3f %d%% %s'):format(d, d * 100, d % 1)",
                "90071992547409.930 9007199254740993% 0.93",
            ),
            (
                "('%+07.1f|%-5.0f|%g'):format(d % 1, d % 1, d % 1)",
                "+0000.9|1    |0.93",
            ),
        ],
    );
}

#[test]
fn groupby_takes_a_decimal_key() {
    let body = "return s:map(function(r) return r.d end):groupby(function(d) return d end)";
    assert_eq!(
        create_case("1.50\n2\n1.5", body, "").summarize_output(),
        r#"{"1.5":[1.5,1.5],"2":[2.0]}"#
    );
}

#[test]
fn decimal_that_no_float_equals_is_refused_as_a_key() {
    let case = create_case(
        "1234567890123456789.01",
        "return s:map(function(r) return { [r.d] = 1 } end)",
        "",
    );
    assert_eq!(case.summarize_output(), "");
    assert_eq!(case.summarize_rejects(), "expression 2");
}

#[test]
fn float_sum_of_format_1_continues_as_a_decimal() {
    // The key `a`, with `map { keys = list { "a", "a" }, sum = 3.75 }`.
    const FORMAT_1_ENTRY: &[u8] =
        b"\x01\x01\xfd\x01\0\0\0a\0\0\0\0\x01\x01\x08\x02\x04\x04keys\x07\x02\x04\x01a\x04\x01a\
        \x04\x03sum\x03\0\0\0\0\0\0\x0e@\x01";
    let body = "return s:aggregate(map(), function(m, r) m.sum = m.sum + r.d; return m end)";
    let settings = build_settings("group_by = ['k']");
    let case = TestCase::through_cell(
        "k = 'string', d = 'decimal(38,2)'",
        "k,d\na,0.1\na,0.2\n",
        "lua",
        &settings,
    )
    .with_file("udf.lua", wrap_in_main(body));
    let mut plan = case.load_plan().unwrap();
    let node = plan
        .nodes
        .iter_mut()
        .find(|node| node.name == "cell")
        .unwrap();
    let Role::Cell(cell) = &mut node.built.role else {
        panic!("`cell` has no state")
    };
    cell.state().restore_state(1, FORMAT_1_ENTRY).unwrap();
    System::run(plan, &test_options(1, 10)).unwrap();
    assert_eq!(
        case.read_text("out.jsonl"),
        "{\"k\":\"a\",\"value\":{\"keys\":[\"a\",\"a\"],\"sum\":4.05}}\n"
    );
}

proptest! {
    #![proptest_config(seeded_config(20))]

    #[test]
    fn sum_of_products_equals_integer_arithmetic(cents in prop::collection::vec(any::<i64>(), 1..20)) {
        let format_units = |units: i128, scale: usize| {
            let divisor = 10_i128.pow(scale as u32);
            format!("{}{}.{:0scale$}", if units < 0 { "-" } else { "" }, units.abs() / divisor, units.abs() % divisor)
        };
        let values: Vec<_> = cents.iter().map(|&value| format_units(value.into(), 2)).collect();
        let body = "return s:aggregate(0, function(sum, r) return sum + r.d * 1.19 end)
            :map(function(sum) return ('%.4f'):format(sum) end)";
        let expected = format_units(cents.iter().map(|&value| i128::from(value) * 119).sum(), 4);
        prop_assert_eq!(create_case(&values.join("\n"), body, "").summarize_output(), expected);
    }
}
