//! SQL expressions, each evaluated by a `map` cell on one record.

use crate::support::{TestCase, assert_mentions, test_options};

struct InputField {
    name: &'static str,
    ty: &'static str,
    csv_value: &'static str,
}

/// The input record of every expression.
#[rustfmt::skip]
const RECORD: [InputField; 9] = [
    InputField { name: "i", ty: "int", csv_value: "7" },
    InputField { name: "zero", ty: "int", csv_value: "0" },
    InputField { name: "none", ty: "int", csv_value: "" },
    InputField { name: "f", ty: "float", csv_value: "2.5" },
    InputField { name: "d", ty: "decimal(9,2)", csv_value: "10.25" },
    InputField { name: "s", ty: "string", csv_value: " Zoë-42 " },
    InputField { name: "t", ty: "timestamp", csv_value: "2026-03-29T00:30:15Z" },
    InputField { name: "j", ty: "json", csv_value: r#""{""a"":[1,{""b"":""x""}]}""# },
    InputField { name: "Odd Name", ty: "bool", csv_value: "true" },
];

/// Returns the value of `expression` as JSON text without quotes, or the error of the run.
fn evaluate_expression(expression: &str) -> Result<String, String> {
    let fields = RECORD.map(|field| format!("'{}' = '{}'", field.name, field.ty));
    let header = RECORD.map(|field| field.name).join(",");
    let row = RECORD.map(|field| field.csv_value).join(",");
    let csv = format!("{header}\n{row}\n");
    let keys = format!("keep = []\nset.x = '''{expression} '''");
    let case = TestCase::through_cell(&fields.join(", "), &csv, "map", &keys);
    case.run_for_rows(&test_options(1, 10))?;
    let output = case.read_text("out.jsonl");
    let member = output.trim().strip_prefix("{\"x\":").unwrap();
    let value = member.strip_suffix('}').unwrap();
    Ok(value.trim_matches('"').to_owned())
}

#[track_caller]
pub fn assert_value(expression: &str, expected: &str) {
    let actual = evaluate_expression(expression);
    assert_eq!(actual.as_deref(), Ok(expected), "{expression}");
}

#[track_caller]
pub fn assert_error(expression: &str, expected_text: &str) {
    let message = evaluate_expression(expression).unwrap_err();
    assert_mentions(&message, &[expected_text]);
}

#[test]
fn int_and_float_arithmetic_has_the_expected_types() {
    assert_value("i / 2", "3.5");
    assert_value("-i % 4 + 2 * 3", "3");
    assert_value("div(-i, 2)", "-3");
    assert_value("i + f", "9.5");
    assert_value("i + none", "null");
    assert_value("f * 0.1", "0.25");
}

#[test]
fn arithmetic_with_a_decimal_is_exact() {
    assert_value("d * 0.1", "1.025");
    assert_value("d / 3", "3.416666666666666667");
    assert_value("d + i", "17.25");
    assert_value("i * 0.1", "0.7");
    assert_value("3 * 0.1 * d", "3.075");
    assert_value("round(3.00 * (1 + 0.075) + d - d, 2)", "3.23");
    assert_value("i * 0.1 = 0.7", "true");
    assert_value("d * if(i > 1, 0.1, null)", "1.025");
    assert_value("100.0 * i / 3", "233.333333333333333333");
}

#[test]
fn rounding_functions_apply_their_modes() {
    assert_value("round(f)", "3.0");
    assert_value("round_even(f)", "2.0");
    assert_value("round(d, 1)", "10.3");
    assert_value("round(1250 + zero, -2)", "1300");
    assert_value("floor(-f)", "-3.0");
    assert_value("ceil(d)", "11");
    assert_value("trunc(-d, 1)", "-10.2");
}

#[test]
fn math_functions_accept_any_numeric_type() {
    assert_value("abs(-d)", "10.25");
    assert_value("sign(-f)", "-1");
    assert_value("power(i, 2)", "49.0");
    assert_value("sqrt(f * 10)", "5.0");
    assert_value("log10(f * 40)", "2.0");
}

#[test]
fn greatest_and_least_ignore_nulls() {
    assert_value("greatest(i, none, f)", "7.0");
    assert_value("least(i, zero)", "0");
    assert_value("greatest(none, zero, i, none, 3)", "7");
    assert_value("least(none, none)", "null");
    assert_value("least(d, i, none)", "7.00");
    assert_value("greatest(s, nullif(s, s), 'Z')", "Z");
    assert_value("least(t, t + interval '1 day')", "2026-03-29T00:30:15Z");
}

#[test]
fn logic_is_three_valued() {
    assert_value("none > 1 and false", "false");
    assert_value("none > 1 or \"Odd Name\"", "true");
    assert_value("not none > 1", "null");
    assert_value("none is distinct from i", "true");
    assert_value("(none = 1) is not true", "true");
}

#[test]
fn in_is_null_if_nothing_matches_and_the_list_has_a_null() {
    assert_value("i in (1, none)", "null");
    assert_value("i not in (1, 2, 3, 4, 5)", "true");
    assert_value("i in (1, 2, 3, 4, 5, null)", "null");
    assert_value("i in (1, 2, 3, 4, 5, 6, 7, 8, 9)", "true");
    assert_value("i in (1, null)", "null");
}

#[test]
fn comparisons_convert_operands_to_a_common_type() {
    assert_value("f between 2 and i", "true");
    assert_value("t > '2026-03-29'", "true");
}

#[test]
fn conditionals_select_the_first_matching_branch() {
    assert_value("case i when 1 then 'a' when 7 then 'b' end", "b");
    assert_value("if(none is null, 1, 2)", "1");
    assert_value("i / nullif(zero, 0)", "null");
}

#[test]
fn a_branch_that_is_not_taken_cannot_fail() {
    assert_value("case when zero = 0 then -1 else i / zero end", "-1.0");
    assert_value("zero <> 0 and i / zero > 1", "false");
    assert_value("coalesce(none, i, i % zero)", "7");
}

#[test]
fn string_positions_count_characters() {
    assert_value("length(s)", "8");
    assert_value("substr(s, 4, 2)", "ë-");
    assert_value("left(s, -4)", " Zoë");
    assert_value("right(rtrim(s), 2)", "42");
    assert_value("lpad(cast(i as string), 3, '0')", "007");
    assert_value("strpos(s, '-')", "5");
}

#[test]
fn string_functions_trim_replace_and_split() {
    assert_value("upper(trim(s))", "ZOË-42");
    assert_value("trim(s, ' Z2')", "oë-4");
    assert_value("replace(s, ' ', '')", "Zoë-42");
    assert_value("split_part(s, '-', -1)", "42 ");
}

#[test]
fn concat_skips_nulls_and_the_operator_propagates_them() {
    assert_value("concat(i, none, '!')", "7!");
    assert_value("concat(i)", "7");
    assert_value("concat(none)", "");
    assert_value("concat(i, none, '-', f, '-')", "7-2.5-");
    assert_value("s || none", "null");
}

#[test]
fn patterns_match_extract_and_replace() {
    assert_value("s like '%o_-%'", "true");
    assert_value("s ilike ' zOË%'", "true");
    assert_value("regexp_extract(s, '(\\d)(\\d)', 2)", "2");
    assert_value("regexp_replace(s, '(\\d)', '<\\1>', 'g')", " Zoë-<4><2> ");
    assert_value("regexp_like(s, '^Z')", "false");
}

#[test]
fn casts_convert_and_round_half_to_even() {
    assert_value("cast(f as int)", "2");
    assert_value("cast('1.005' as decimal(5,2))", "1.00");
    assert_value("cast(\"Odd Name\" as decimal(3,1))", "1.0");
    assert_value("try_cast(s as int)", "null");
}

#[test]
fn date_functions_use_their_zone_argument() {
    assert_value(
        "date_trunc('day', t, 'Europe/Paris')",
        "2026-03-28T23:00:00Z",
    );
    assert_value("hour(t, 'Asia/Kolkata')", "6");
    assert_value(
        "date_add(t, '1 day', 'Europe/Paris')",
        "2026-03-29T23:30:15Z",
    );
}

#[test]
fn date_functions_default_to_utc() {
    assert_value("date_trunc('week', t)", "2026-03-23T00:00:00Z");
    assert_value("extract(dow from t)", "0");
    assert_value("date_part('doy', t)", "88");
    assert_value("t - interval '1 month'", "2026-02-28T00:30:15Z");
    assert_value("date_diff('minute', '2026-03-29', t)", "30");
}

#[test]
fn timestamps_convert_to_and_from_text_and_numbers() {
    assert_value("strftime(t, '%Y-%m')", "2026-03");
    assert_value("to_timestamp(epoch_ms(t), 'ms') = t", "true");
    assert_value("strptime('04.05.26', '%d.%m.%y')", "2026-05-04T00:00:00Z");
}

#[test]
fn strftime_writes_six_fraction_digits() {
    assert_value(
        "strftime(t + interval '250 milliseconds', '%S.%f')",
        "15.250000",
    );
    assert_value("strftime(t, '%f %3f %%f')", "000000 000 %f");
}

#[test]
fn json_extract_follows_keys_indexes_and_quoted_keys() {
    assert_value("cast(json_extract(j, 'a.1.b') as string)", "x");
    assert_value("cast(json_extract(j, '$.\"a\"[1][\"b\"]') as string)", "x");
    assert_value(r#"json_extract('{"a.b": 1, "a": {"b": 2}}', '"a.b"')"#, "1");
    assert_value(r#"json_extract('{"$id": 1, "id": 2}', '$id')"#, "1");
}

#[test]
fn a_row_error_names_its_cause() {
    assert_error("i / zero", "division by zero");
    assert_error("i * 9223372036854775807", "overflows int");
    assert_error("sqrt(-f)", "no finite result");
    assert_error("cast(s as int)", "not a number");
    assert_error("cast(d as decimal(2,1))", "too large");
}

#[test]
fn an_unknown_name_has_a_hint() {
    assert_error("I + 1", "did you mean `i`");
    assert_error("uper(s)", "did you mean `upper`");
    assert_error("sum(i)", "aggregate");
    assert_error("s = \"abc\"", "single quotes");
    assert_error("hour(t, 'Paris')", "Europe/Paris");
}

#[test]
fn a_syntax_or_type_error_names_its_cause() {
    assert_error("s + 1", "needs numbers");
    assert_error("s = 1", "no common type");
    assert_error("i +", "cannot read");
    assert_error("left(s)", "call it as");
    assert_error("regexp_like(s, '(')", "unclosed");
}

#[test]
fn an_expression_that_is_too_large_does_not_load() {
    let nested = format!("{}i{}", "(".repeat(500), ")".repeat(500));
    assert_error(&nested, "nested too deeply");
    assert_error(&vec!["i"; 4000].join(" + "), "too long");
}

#[test]
fn json_extract_treats_a_string_like_its_cast_to_json() {
    let extract_key = |document: &str| {
        let result = evaluate_expression(&format!("json_extract({document}, 'a')"));
        if let Err(message) = &result {
            assert_mentions(message, &["is not JSON"]);
        }
        result.ok()
    };
    for json in [
        r#" { "a" : [1, "x y"], "b": 2 } "#,
        r#"{"a": null}"#,
        "7",
        r#"{"a": 1} x"#,
        r#"{"a": 1, "b": }"#,
        "",
        "a",
    ] {
        // Appending an empty part of a field prevents constant folding.
        let text = format!("'{json}' || left(s, zero)");
        let cast = format!("cast({text} as json)");
        assert_eq!(extract_key(&text), extract_key(&cast), "{json}");
    }
}

#[test]
fn json_extract_with_an_unsupported_path_does_not_load() {
    for path in [
        "*.b",
        "a[*].b",
        "$..b",
        "a[-1]",
        "a[0:1]",
        "a[?(@.b)]",
        "/a/0",
        "a[b]",
        "a.",
    ] {
        let message = evaluate_expression(&format!("json_extract(j, '{path}')")).unwrap_err();
        assert_mentions(&message, &["the path", path]);
    }
}

#[test]
fn regexp_replace_with_an_undefined_group_does_not_load() {
    assert_error("regexp_replace(s, '(4)', '\\2')", "no group 2");
}
