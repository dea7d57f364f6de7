//! State in upvalues and globals.

use super::{CSV, case_with_rejects};
use crate::support::{summarize_rows, test_options};

/// Checks the result for any worker count and batch size, and with a restart after each record.
#[track_caller]
fn assert_result(body: &str, settings: &str, expected: &str) {
    let case = case_with_rejects(CSV, body, settings).with_file(
        "counter.lua",
        "local n = 0; return function() n = n + 1; return n end",
    );
    assert_eq!(
        case.summarize_output(),
        expected,
        "{settings}: {}",
        case.read_text("rejects.jsonl")
    );
    assert_eq!(
        summarize_rows(&case.run_restarting(&test_options(2, 1))),
        expected,
        "{settings}, restarting"
    );
}

/// Like [`assert_result`], for the sum of the values that `statements` return in each group, with
/// and without `parallel`. The last record has no `v`.
#[track_caller]
fn assert_sums(declarations: &str, statements: &str, expected: &str) {
    let body =
        format!("{declarations}\nreturn s:map(function(r) {statements} end):reduce(math.sum)");
    for parallel in [false, true] {
        assert_result(
            &body,
            &format!("group_by = ['k']\nparallel = {parallel}"),
            expected,
        );
    }
}

#[test]
fn upvalue_is_state_of_its_group() {
    assert_sums("local n = 0", "n = n + 1; return n", "a 6 | b 3");
}

#[test]
fn global_is_state_of_all_groups() {
    assert_sums("", "n = (n or 0) + 1; return n", "a 9 | b 6");
}

#[test]
fn module_variable_is_state() {
    assert_sums("", "return require('counter')()", "a 9 | b 6");
}

#[test]
fn table_in_an_upvalue_is_state() {
    let statements = "if not seen.keys[r.k] then seen.keys[r.k] = true; return r.v end";
    assert_sums("local seen = { keys = map() }", statements, "a 1 | b 2");
    assert_sums(
        "local seen = {}",
        "table.insert(seen, r); return seen[1].v",
        "a 3 | b 4",
    );
}

#[test]
fn rejected_record_does_not_change_variables() {
    let statements = "n, total = n + 1, (total or 0) + 1; assert(r.v ~= 1); return n * 10 + total";
    assert_sums("local n = 0", statements, "a 36 | b 34");
}

#[test]
fn cache_of_closures_keeps_working() {
    let declarations = "cache = cache or setmetatable({}, { __index = function(t, key)
        local factor = #key * 10
        t[key] = function(v) return (v or 0) * factor end
        return t[key]
      end })";
    assert_sums(declarations, "return cache[r.k](r.v)", "a 40 | b 60");
}

#[test]
fn closures_share_their_upvalue_after_a_restart() {
    let declarations = "local n = 0; local function increment() n = n + 1 end";
    assert_sums(declarations, "increment(); return n", "a 6 | b 3");
}

#[test]
fn random_sequence_continues_after_a_restart() {
    let body = "return s:map(function() return math.random(1000000) end)";
    assert_result(
        body,
        "",
        &case_with_rejects(CSV, body, "").summarize_output(),
    );
}

#[test]
fn accumulator_with_a_metatable_survives_a_restart() {
    let body = "local Counter = { __index = { add = function(self, v) self.sum = self.sum + v; return self end } }
        return s:aggregate(false, function(counter, r)
          return (counter or setmetatable({ sum = 0 }, Counter)):add(r.v or 0)
        end):map(function(counter) return counter.sum end)";
    assert_result(body, "", "10");
}

#[test]
fn script_without_variables_saves_no_snapshot() {
    let body = "local factors = ...
        return s:aggregate(0, function(sum, r)
          local subtotal = 0
          for _, factor in map.pairs(factors) do (function() subtotal = subtotal + factor end)() end
          return sum + subtotal
        end)";
    let case = case_with_rejects(CSV, body, "args = [{ x = 1, y = 2 }]");
    assert_eq!(
        summarize_rows(&case.run_restarting(&test_options(1, 1))),
        "15"
    );
    assert!(
        case.largest_checkpoint() < 200,
        "{}",
        case.largest_checkpoint()
    );
}
