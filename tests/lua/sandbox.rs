//! The sandbox: hidden functions, module paths, and the memory and time limits.

use super::{CSV, case_with_rejects, default_case, single_record_case};
use crate::support::{assert_mentions, test_options};

#[test]
fn files_processes_and_bytecode_are_inaccessible() {
    let names = "io, os.execute, os.getenv, os.remove, os.exit, package, load, loadfile, dofile, string.dump, coroutine";
    assert_eq!(
        single_record_case(
            &format!("return next {{ {names} }} == nil and type(debug)"),
            ""
        )
        .summarize_output(),
        "function"
    );
    single_record_case("require 'compiled'", "")
        .with_file("compiled.lua", b"\x1bLuaT\0")
        .assert_fails(&["binary chunk"]);
}

#[test]
fn modules_are_confined_to_the_script_directory() {
    let create_require_case = |name: &str| {
        let mut case = single_record_case("", "")
            .with_file("secret.lua", "return 1")
            .with_file("in/lib/two.lua", "return 2");
        case.spec = case.spec.replace("udf.lua", "in/udf.lua");
        std::os::unix::fs::symlink(case.path("secret.lua"), case.path("in/link.lua")).unwrap();
        let name = name.replace("HERE", case.directory.path().to_str().unwrap());
        case.with_file(
            "in/udf.lua",
            super::wrap_in_main(&format!(
                "return s:map(function() return require '{name}' end)"
            )),
        )
    };
    assert_eq!(create_require_case("lib.two").summarize_output(), "2");
    create_require_case("secret").assert_fails(&["cannot read", "secret.lua"]);
    for name in ["../secret", "HERE/secret", "link"] {
        create_require_case(name).assert_fails(&["not in the script's directory"]);
    }
}

#[test]
fn memory_is_limited() {
    for statements in [
        "local t = {}; for n = 1, 1e9 do t[n] = n end",
        "return ('x'):rep(1 << 30)",
    ] {
        single_record_case(statements, "memory = '4MiB'").assert_fails(&[
            "udf.lua",
            "`memory` of 4 MiB",
            "line 2",
        ]);
    }
    assert_eq!(
        single_record_case("return #('x'):rep(1 << 20)", "memory = '4MiB'").summarize_output(),
        "1048576"
    );
}

#[test]
fn script_cannot_catch_a_timeout() {
    for infinite_loop in [
        "spin()",
        "while true do pcall(spin) end",
        "while true do xpcall(spin, spin) end",
        "while true do xpcall(error, spin) end",
        "local x <close> = setmetatable({}, { __close = spin }); spin()",
        "table.sort({ 1, 2, 3 }, spin)",
        "('a'):gsub('.', spin)",
    ] {
        let body = format!(
            "local function spin() while true do end end
            return s:aggregate(0, function(n, r) if r.v == 2 then do {infinite_loop} end end return n + 1 end)"
        );
        let case = case_with_rejects(CSV, &body, "timeout = '20ms'");
        assert_eq!(case.summarize_output(), "4", "{infinite_loop}");
        assert_eq!(case.summarize_rejects(), "limit 3", "{infinite_loop}");
        assert_mentions(&case.read_text("rejects.jsonl"), &["udf.lua:", "`timeout`"]);
    }
}

#[test]
fn pcall_catches_other_errors() {
    assert_eq!(
        single_record_case("return select(2, pcall(error, 'caught'))", "").summarize_output(),
        "caught"
    );
}

#[test]
fn finalizers_are_forbidden() {
    for finalizer in [
        "setmetatable({}, { __gc = print })",
        "Map.__gc = print",
        "rawset(getmetatable(r), '__gc', print)",
    ] {
        single_record_case(finalizer, "").assert_fails(&["`__gc` is not allowed"]);
    }
}

#[test]
fn timeout_interrupts_library_calls() {
    for call in [
        "commas:find(pattern)",
        "commas:match(pattern)",
        "commas:gmatch(pattern)()",
        "commas:gsub(pattern, '')",
        "while true do pcall(string.find, commas, pattern) end",
        "('('):rep(1e6):find('%b()')",
        "('a'):rep(1e6):find('(a*)%1b')",
        "table.move({}, 1, 1 << 60, 2)",
        "table.insert(setmetatable({}, unbounded), 1, 0)",
        "table.remove(setmetatable({}, unbounded), 1)",
        "table.sort(setmetatable({}, unbounded))",
        "table.sort(setmetatable({}, unbounded), rawequal)",
        "table.concat(setmetatable({}, unbounded))",
    ] {
        let body = format!(
            "local commas, pattern = (','):rep(3000), '(.*),(.*),(.*),(.*);'
            local unbounded = {{ __len = function() return (1 << 31) - 2 end, __index = rawlen, __newindex = rawequal }}
            return s:aggregate(0, function(n, r) if r.v == 2 then do {call} end end return n + 1 end)"
        );
        let case = case_with_rejects(CSV, &body, "timeout = '20ms'");
        assert_eq!(case.summarize_output(), "4", "{call}");
        assert_eq!(case.summarize_rejects(), "limit 3", "{call}");
        assert_mentions(
            &case.read_text("rejects.jsonl"),
            &["udf.lua:4:", "`timeout`"],
        );
    }
}

#[test]
fn repetition_and_plain_search_take_linear_time() {
    assert_eq!(
        single_record_case("return #(''):rep(math.maxinteger)", "").summarize_output(),
        "0"
    );
    assert_eq!(
        single_record_case(
            "return ('ab'):rep(20000, '-') == ('ab-'):rep(20000):sub(1, -2)",
            ""
        )
        .summarize_output(),
        "true"
    );
    let search = "return not ('a'):rep(2e6):find(('a'):rep(1e6) .. 'b', 1, true)";
    assert_eq!(
        single_record_case(search, "timeout = '1m'").summarize_output(),
        "true"
    );
}

#[test]
fn loading_and_releasing_have_a_timeout() {
    assert_mentions(
        &default_case("while true do end", "timeout = '5ms'")
            .load_plan()
            .err()
            .unwrap(),
        &["udf.lua:2:", "`timeout`"],
    );
    let slow_release = default_case(
        "return s:reduce(function(a) return a end):map(function() while true do end end)",
        "timeout = '2ms'",
    );
    assert_mentions(
        &slow_release
            .run_for_report(&test_options(1, 10))
            .err()
            .unwrap(),
        &["udf.lua:2:", "`timeout`"],
    );
}

#[test]
fn infinite_recursion_rejects_one_record() {
    let case = case_with_rejects(
        CSV,
        "local function f(v) return v ~= 2 or not f(v) end\nreturn s:map(function(r) return f(r.v) end)",
        "",
    );
    assert_eq!(case.collect_rows().len(), 4);
    assert_eq!(case.summarize_rejects(), "expression 3");
}
