//! A rejected record leaves the accumulator as it was.

use super::case_with_rejects;
use crate::support::{CommandOutput, run_command};

#[test]
fn each_kind_of_write_is_rolled_back() {
    let initial = "{ t = { 3, 1, 2 }, m = map { a = 1 }, l = list { 3, 1, 2 }, b = bytes() }";
    for statements in [
        "a.t[1], a.t.x, a.n = 0, 0, 0",
        "(a.t or {}).x = 1",
        "rawset(a.t, 1, 0); setmetatable(a.t, {})",
        "table.insert(a.t, 1, 0); table.remove(a.t)",
        "table.sort(a.t); table.sort(a.l)",
        "table.move({ 7, 8 }, 1, 2, 3, a.t)",
        "a.m.a, a.m.b, a.m[record.digest(r)] = nil, 2, 3",
        "map.remove(a.m, 'a')",
        "list.append(a.l, 4); list.prepend(a.l, 0); a.l[9] = 9",
        "list.remove(a.l, 1); list.trim(a.l, 2)",
        "bytes.append_int32(a.b, 1); bytes.set_type(a.b, 1)",
        "for n = 1, 6000 do a.t[n % 5000], a.m[n] = n, n end",
    ] {
        let body = format!(
            "return s:aggregate({initial}, function(a, r) if not r.v then do {statements} end error('failed') end return a end)
              :map(function(a) return list {{ a, #a.m, #a.l }} end)"
        );
        let case = case_with_rejects("k,v\na,1\na,\n", &body, "timeout = '1m'");
        assert_eq!(
            case.summarize_output(),
            r#"[{"b":"","l":[3,1,2],"m":{"a":1},"t":[3,1,2]},1,3]"#,
            "{statements}"
        );
        assert!(
            case.read_text("rejects.jsonl").contains("failed"),
            "{statements}"
        );
    }
}

#[test]
fn rejection_folds_no_record_again() {
    let csv: String = (0..200)
        .map(|n| {
            if n % 2 == 0 {
                format!("k{n},1\n")
            } else {
                format!("k{n},\n")
            }
        })
        .collect();
    let body = "return s:aggregate(map(), function(m, r) print('folded'); m[r.k] = 0; m[r.k] = r.v + 1; return m end)";
    let case = case_with_rejects(&format!("k,v\n{csv}"), body, "");
    let CommandOutput {
        status,
        stderr: log,
        ..
    } = run_command(&mut case.weir_command(&["run", "spec.toml"]));
    assert_eq!((status, log.matches("folded").count()), (0, 200));
}

#[test]
fn record_that_exceeds_memory_leaves_none_in_use() {
    let body = "return s:aggregate(0, function(sum, r)
        local blocks = {}
        for index = 1, r.v do blocks[index] = ('x'):rep(1 << 16) end
        return sum + #blocks
      end)";
    let case = case_with_rejects("k,v\na,1000\na,30\na,30\n", body, "memory = '4MiB'");
    assert_eq!(case.summarize_output(), "60");
    assert_eq!(case.summarize_rejects(), "limit 2");
}
