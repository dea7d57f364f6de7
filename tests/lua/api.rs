//! The API that scripts call, and the conversion of their results.

use super::{build_settings, default_case, single_record_case, wrap_in_main};
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

/// Each case has Lua statements and the expected output.
#[track_caller]
fn assert_results(cases: &[(&str, &str)]) {
    for (statements, expected) in cases {
        assert_eq!(
            single_record_case(statements, "").summarize_output(),
            *expected,
            "{statements}"
        );
    }
}

#[test]
fn map_functions_follow_the_aerospike_api() {
    assert_results(&[
        (
            "local m = map { b = 1 }; m[10], m[2], m.a = 1, 2, nil; return tostring(m) .. #m",
            r#"{2:2, 10:1, "a":NIL, "b":1}4"#,
        ),
        (
            "local m = map { a = 1, b = 2 }; m.a = nil; map.remove(m, 'b'); return m",
            r#"{"a":null}"#,
        ),
        (
            "local t = { a = 1 }; local m = map(t); m.b, t.c = 2, 3; return list { m, t }",
            r#"[{"a":1,"b":2},{"a":1,"c":3}]"#,
        ),
        (
            "local a, b, c = map { x = 1 }, map { x = 2 }, map { y = 3 }; a.y, b.x = 4, nil; return list { a, b, c, map {}, map(c) }",
            r#"[{"x":1,"y":4},{"x":null},{"y":3},{},{"y":3}]"#,
        ),
        (
            "return list { map { x = 1, y = 2 }, map { x = 3 }, map { x = 4, y = 5 } }",
            r#"[{"x":1,"y":2},{"x":3},{"x":4,"y":5}]"#,
        ),
        (
            "local t = { a = 1 }; local m = map(t); t.a, t.c = nil, 3; return list { m, #m }",
            r#"[{"a":1},1]"#,
        ),
        (
            "return map.merge(map { a = false, b = 1 }, map { a = 2, c = 3 }, function(x) return x end)",
            r#"{"a":false,"b":1,"c":3}"#,
        ),
        (
            "return map.diff(map { a = false, b = 1 }, map { a = 2, c = 3 })",
            r#"{"b":1,"c":3}"#,
        ),
        (
            "local m = map(); m[0.5], m[true], m.t = 1, 2, { 3 }; return m",
            r#"{"true":2,"0.5":1,"t":[3]}"#,
        ),
        (
            "local m = map(); for _ = 1, 2 do local d = record.digest(r); m[d] = (m[d] or 0) + 1 end; return #m .. map.values(m)()",
            "12",
        ),
        (
            "return list { type(map()), getmetatable(map()) == Map, map.nbytes(map { a = 300 }) }",
            r#"["userdata",true,7]"#,
        ),
    ]);
}

#[test]
fn invalid_map_operations_fail() {
    single_record_case("map()[r.absent] = 1", "")
        .assert_fails(&["udf.lua:2:", "cannot have the key NIL"]);
    single_record_case("for _ in pairs(map()) do end", "")
        .assert_fails(&["udf.lua:2:", "map.pairs"]);
    single_record_case("return map { 1, ['1'] = 2 }", "").assert_fails(&["two keys", "`1`"]);
}

#[test]
fn list_functions_follow_the_aerospike_api() {
    assert_results(&[
        (
            "local l = list { 1, 2 }; l[4] = 4; list.prepend(l, 0); list.remove(l, 2); return list.clone(l)",
            "[0,2,null,4]",
        ),
        (
            "local l = list { 1, 2, 3 }; return list { list.take(l, 0), list.drop(l, 0), list.drop(l, 9) }",
            "[[],[1,2,3],[]]",
        ),
        (
            "local l = list { 1, 3 }; list.insert(l, 2, 2); list.concat(l, l); list.trim(l, 5); return tostring(l)",
            "[1, 2, 3, 1]",
        ),
        (
            "local l = list { 1, 2, 3 }; table.insert(l, table.remove(l, 1)); table.remove(l); return l",
            "[2,3]",
        ),
        (
            "local sum = 0; for v in list.iterator(list.merge(list { 1 }, list { 2 })) do sum = sum + v end; return sum",
            "3",
        ),
    ]);
}

#[test]
fn invalid_list_operations_fail() {
    single_record_case("list():append(1)", "").assert_fails(&["udf.lua:2:", "append"]);
    single_record_case("list.append(map(), 1)", "")
        .assert_fails(&["udf.lua:2:", "list expected, got map"]);
}

#[test]
fn bytes_functions_follow_the_aerospike_api() {
    assert_results(&[
        (
            "local b = bytes(8); bytes.append_int16(b, -2); bytes.append_int32_le(b, 1); return tostring(b) .. #b",
            "FF FE 01 00 00 006",
        ),
        (
            "local b = bytes(); bytes.append_int64(b, math.mininteger); return bytes.get_int64_be(b, 1)",
            "-9223372036854775808",
        ),
        (
            "local b = bytes(); bytes.append_var_int(b, 300); return list { b, bytes.get_var_int(b, 1) }",
            r#"["ac02",300,2]"#,
        ),
        (
            "local b = bytes(); bytes.append_string(b, 'hi'); return list { bytes.get_string(b, 1, 2), not bytes.get_string(b, 2, 2) }",
            r#"["hi",true]"#,
        ),
    ]);
}

#[test]
fn records_keep_their_values_in_an_accumulator() {
    let collect_records =
        "return s:aggregate(list(), function(l, r) list.append(l, r); return l end)";
    assert_eq!(
        default_case(collect_records, "").summarize_output(),
        r#"[{"k":"a","v":1},{"k":"b","v":2},{"k":"a","v":3},{"k":"b","v":4},{"k":"a"}]"#
    );
}

#[test]
fn record_functions_describe_the_non_null_fields() {
    assert_eq!(
        default_case("return s:map(record.numbins)", "").summarize_output(),
        "2 | 2 | 2 | 2 | 1"
    );
    assert_results(&[(
        "return list { record.bin_names(r), #record.digest(r), r.other == nil }",
        r#"[["k","v"],20,true]"#,
    )]);
    single_record_case("getmetatable(r).__index(1, 'k')", "").assert_fails(&["userdata expected"]);
}

#[test]
fn records_are_read_only() {
    for write in ["r.v = 2", "r.other = 2", "r[1] = 2"] {
        single_record_case(write, "").assert_fails(&["udf.lua:2:", "read-only", "in.csv, line 2"]);
    }
}

#[test]
fn every_field_type_round_trips() {
    let fields = "i = 'int', f = 'float', d = 'decimal(6,2)', b = 'bool', t = 'timestamp', s = 'string', j = 'json'";
    let line = r#"{"i":9223372036854775807,"f":0.1,"d":12.35,"b":false,"t":"2026-05-04T10:00:00.000001Z","s":"a\u0000é","j":{"x":[1,null,2.5]}}"#;
    let spec = TestCase::through_cell(
        fields,
        "",
        "lua",
        &build_settings(&format!("fields = {{ {fields} }}")),
    )
    .spec
    .replace("in.csv", "in.jsonl");
    let case = TestCase::new(spec)
        .with_file("in.jsonl", line)
        .with_file("udf.lua", wrap_in_main("return s"));
    assert_eq!(
        case.collect_rows(),
        [serde_json::from_str::<serde_json::Value>(line).unwrap()]
    );
}

#[test]
fn unconvertible_result_is_an_error() {
    single_record_case("return map { n = 1.5 }", "fields.n = 'int'")
        .assert_fails(&["udf.lua", "`n`", "1.5"]);
    single_record_case("return 0 / 0", "").assert_fails(&["not a finite number"]);
    single_record_case("return print", "").assert_fails(&["cannot contain a function"]);
    single_record_case("local t = {}; t[1] = t; return t", "").assert_fails(&["contains itself"]);
}

#[test]
fn integral_float_converts_to_an_int_field() {
    assert_eq!(
        single_record_case("return 6 / 2", "fields.n = 'int'").summarize_output(),
        "3"
    );
}

#[test]
fn log_messages_go_to_standard_error() {
    let case = single_record_case(
        "warn('v is %d', r.v); print('hello'); trace('unseen'); return 1",
        "",
    );
    let CommandOutput {
        status,
        stdout: rows,
        stderr: log,
    } = run_command(&mut case.weir_command(&["run", "spec.toml"]));
    assert_eq!((status, &*rows), (0, ""));
    assert_mentions(&log, &["v is 1", "hello"]);
    assert!(!log.contains("unseen"));
}
