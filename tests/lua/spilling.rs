//! More groups than fit in the memory budget.

use std::fmt::Write;
use std::sync::Arc;

use weir::{MemoryPool, Options};

use super::{case_with_input, wrap_in_main};
use crate::daemon::{TestDaemon, has_state_files, http_source_spec};
use crate::support::{TestCase, test_options};

/// More groups than stay in memory.
const KEY_COUNT: usize = 66_000;
const SUM: &str =
    "return s:map(function(r) return r.v end):reduce(function(a, b) return a + b end)";

/// Every key has the value 1, and the first 1000 keys have another record with the value 2.
fn create_case(body: &str, settings: &str) -> TestCase {
    let mut csv = "k,v\n".to_owned();
    for row in 0..KEY_COUNT + 5000 {
        let (key, value) = (row % (KEY_COUNT + 4000), 1 + row / (KEY_COUNT + 4000));
        writeln!(csv, "{key},{value}").unwrap();
    }
    case_with_input(&csv, body, &format!("group_by = ['k']\n{settings}"))
}

fn run_with_budget(case: &TestCase, budget_bytes: usize) -> String {
    let options = Options {
        memory: Arc::new(MemoryPool::new(budget_bytes)),
        ..test_options(2, 2048)
    };
    case.run_for_report(&options).unwrap();
    case.read_text("out.jsonl")
}

#[test]
fn results_and_their_order_do_not_depend_on_the_budget() {
    let case = create_case(SUM, "");
    let output = run_with_budget(&case, 0);
    assert_eq!(output.lines().count(), KEY_COUNT + 4000);
    assert_eq!(output.matches(":3}").count(), 1000);
    assert!(output == run_with_budget(&case, usize::MAX));
}

#[test]
fn variable_that_is_first_written_after_a_spill_applies_to_all_groups() {
    let body = "return s:aggregate(0, function(sum, r) if r.v == 2 then bonus = 10 end return sum + r.v end)
                :map(function(sum) return sum + (bonus or 0) end)";
    let output = run_with_budget(&create_case(body, ""), 0);
    assert_eq!(output.matches(":11}").count(), KEY_COUNT + 3000);
    assert_eq!(output.matches(":13}").count(), 1000);
}

#[test]
fn spilled_groups_survive_commands_and_restarts() {
    let cell = "[cells.sums]\ntype = 'lua'\nscript = 'udf.lua'\nfunction = 'main'\n\
                group_by = ['k']\nparallel = true\ntimeout = '5m'\n";
    let case =
        TestCase::new(http_source_spec("'sums'") + cell).with_file("udf.lua", wrap_in_main(SUM));
    let mut daemon = TestDaemon::start_with(case, |settings, _| {
        settings.options.memory = Arc::new(MemoryPool::new(6 << 20));
    });
    let mut body = "k,v,ts\n".to_owned();
    for key in 0..KEY_COUNT {
        writeln!(body, "k{key},1,").unwrap();
    }
    let response = daemon.try_call(
        "POST",
        "in/records",
        &[("Content-Type", "text/csv")],
        body.as_bytes(),
    );
    assert_eq!(response.unwrap().status, 200);
    daemon.send_records("k1 2, k2 4");
    let release = |daemon: &TestDaemon, key: &str| {
        daemon.call_rows(
            "POST",
            &format!("sums/release?reset=true&where=k = '{key}'"),
        )
    };
    assert_eq!(release(&daemon, "k2"), "k2 5");
    assert_eq!(release(&daemon, "k3"), "k3 1");
    let headers = [("Content-Type", "application/json")];
    let erased = daemon.try_call(
        "POST",
        "/v1/systems/spec/erase",
        &headers,
        br#"{"key": {"k": "k4"}}"#,
    );
    assert_eq!(erased.unwrap().status, 200);
    daemon.restart();
    assert!(has_state_files(&daemon.case));

    daemon.send_records("k3 8, k5 16");
    let query = "sums/state?where=k in ('k1', 'k2', 'k3', 'k4', 'k5', 'k6')";
    let rows = daemon.call_rows("GET", query);
    let mut rows: Vec<_> = rows.split(" | ").collect();
    rows.sort_unstable();
    assert_eq!(rows, ["k1 3", "k3 8", "k5 17", "k6 1"]);
    daemon.call_json("POST", "sums/reset?where=k = 'k6'");
    assert_eq!(release(&daemon, "k6"), "");
}
