//! The `lua` cell in a daemon: releases, restarts and reloads.

use super::wrap_in_main;
use crate::daemon::{
    DaemonProcess, JSON_LINES_HEADER, TestDaemon, assert_response, http_source_spec,
    sum_by_key_case, to_json_lines, wait_until,
};
use crate::support::{TestCase, assert_mentions};

/// Sums `v` by key. It loops forever if `v` is 13, and its last operator modifies the accumulator.
const SUM: &str =
    "return s:aggregate(map { sum = 0 }, function(m, r) m.sum = m.sum + r.v; while r.v == 13 do end; return m end)
    :reduce(function(a, b) return map.merge(a, b, math.sum) end)
    :map(function(m) local sum = m.sum; m.sum = 0; return sum end)";

fn daemon_case(body: &str, settings: &str) -> TestCase {
    let cell =
        "[cells.sums]\ntype = 'lua'\nscript = 'udf.lua'\nfunction = 'main'\ngroup_by = ['k']\n";
    TestCase::new(http_source_spec("'sums'") + cell + settings)
        .with_file("udf.lua", wrap_in_main(body))
}

#[test]
fn release_preserves_accumulators_and_reset_discards_them() {
    for settings in ["", "parallel = true"] {
        let mut daemon = TestDaemon::start(daemon_case(SUM, settings));
        daemon.send_records("a 9007199254740993, b 1");
        assert_eq!(
            daemon.call_rows("POST", "sums/release"),
            "a 9007199254740993 | b 1"
        );
        daemon.restart();
        daemon.send_records("a 2");
        assert_eq!(daemon.get_sums(), "a 9007199254740995 | b 1");
        assert_eq!(
            daemon.call_rows("POST", "sums/release?reset=true"),
            "a 9007199254740995 | b 1"
        );
        daemon.send_records("b 5");
        daemon.call_json("POST", "sums/reset");
        daemon.send_records("c 1");
        daemon.restart();
        assert_eq!(daemon.get_sums(), "c 1");
    }
}

#[test]
fn records_are_counted_exactly_once_across_kills() {
    for settings in ["", "parallel = true"] {
        let case = daemon_case(SUM, settings);
        let mut acknowledged = 0;
        let start_daemon = || {
            DaemonProcess::spawn(&mut DaemonProcess::serve_command(
                &case,
                &["--checkpoint-every", "3ms"],
            ))
            .unwrap()
        };
        for round in 1..=3 {
            let mut daemon = start_daemon();
            let (sender, acknowledgements) = std::sync::mpsc::channel();
            let DaemonProcess { api, child } = &mut daemon;
            std::thread::scope(|scope| {
                scope.spawn(move || {
                    // An interrupted request is retried with the same idempotency key.
                    for number in acknowledged.. {
                        let headers =
                            [JSON_LINES_HEADER, ("Idempotency-Key", &*number.to_string())];
                        match api.try_call(
                            "POST",
                            "in/records",
                            &headers,
                            to_json_lines("a 1").as_bytes(),
                        ) {
                            Ok(response) if response.status == 200 => sender.send(()).unwrap(),
                            _ => break,
                        }
                    }
                });
                acknowledged += acknowledgements.iter().take(15 * round).count();
                child.kill().unwrap();
                acknowledged += acknowledgements.iter().count();
            });
        }
        let daemon = start_daemon();
        let headers = [
            JSON_LINES_HEADER,
            ("Idempotency-Key", &*acknowledged.to_string()),
        ];
        assert_response(
            daemon
                .api
                .try_call(
                    "POST",
                    "in/records",
                    &headers,
                    to_json_lines("a 1").as_bytes(),
                )
                .unwrap(),
            200,
            &[],
        );
        assert_eq!(daemon.api.get_sums(), format!("a {}", acknowledged + 1));
    }
}

#[test]
fn infinite_loop_rejects_its_record_and_blocks_no_other_system() {
    let case =
        daemon_case(SUM, "timeout = '300ms'").with_file("other.toml", &sum_by_key_case("").spec);
    let other = case.path("other.toml");
    let daemon = TestDaemon::start_with(case, |settings, _| settings.specs.push(other));
    daemon.send_records("a 1, a 13, a 2");
    let path = "/v1/systems/other/cells";
    let response = daemon.try_call(
        "POST",
        &format!("{path}/in/records"),
        &[JSON_LINES_HEADER],
        to_json_lines("b 7").as_bytes(),
    );
    assert_response(response.unwrap(), 200, &[]);
    assert_eq!(
        daemon.call_rows("GET", &format!("{path}/sums/state")),
        "b 7"
    );
    assert_eq!(daemon.get_sums(), "a 3");
    wait_until(|| {
        !daemon
            .call_rows("GET", "/v1/systems/spec/rejected")
            .is_empty()
    });
    assert_mentions(
        &daemon.call_rows("GET", "/v1/systems/spec/rejected"),
        &["sums limit", "udf.lua:2:", "record 2"],
    );
}

#[test]
fn failing_final_stage_affects_one_key_until_the_script_is_fixed() {
    let body = format!("{SUM}:map(function(sum) return sum == 4 and sum.x or sum end)");
    let mut daemon = TestDaemon::start(daemon_case(&body, ""));
    daemon.send_records("a 4, b 5");
    assert_eq!(daemon.call_rows("POST", "sums/release"), "b 5");
    wait_until(|| {
        !daemon
            .call_rows("GET", "/v1/systems/spec/rejected")
            .is_empty()
    });
    assert_mentions(
        &daemon.call_rows("GET", "/v1/systems/spec/rejected"),
        &["key `a`", "udf.lua:4:"],
    );
    std::fs::write(daemon.case.path("udf.lua"), wrap_in_main(SUM)).unwrap();
    assert_response(daemon.call("POST", "/v1/reload"), 200, &[]);
    assert_eq!(daemon.get_sums(), "a 4 | b 5");
    assert_response(
        daemon.reload("group_by = ['k']", "", ""),
        409,
        &["group_by"],
    );
}

#[test]
fn accumulator_with_a_function_affects_one_key_and_keeps_its_data() {
    let create_storing_script = |expression: &str| {
        format!("return s:aggregate({{}}, function(t, r) t[r.v] = {expression}; return t end)")
    };
    let mut daemon = TestDaemon::start(daemon_case(
        &create_storing_script("r.v == 3 and print or r.v"),
        "",
    ));
    daemon.send_records("a 1, a 2, a 3, b 1");
    daemon.restart();
    daemon.send_records("b 2");
    assert_eq!(daemon.call_rows("POST", "sums/release"), "b [1,2]");
    std::fs::write(
        daemon.case.path("udf.lua"),
        wrap_in_main(&create_storing_script("r.v")),
    )
    .unwrap();
    assert_response(daemon.call("POST", "/v1/reload"), 200, &[]);
    assert_eq!(daemon.get_sums(), "a [1,2] | b [1,2]");
}

const COUNT_IN_UPVALUE: &str = "local n = 0
    return s:aggregate(0, function() n = n + 1; return n end)";

#[test]
fn variables_survive_a_restart_and_a_changed_comment_but_not_a_reset() {
    let mut daemon = TestDaemon::start(daemon_case(COUNT_IN_UPVALUE, ""));
    daemon.send_records("a 1, a 1");
    daemon.restart();
    daemon.send_records("a 1");
    std::fs::write(
        daemon.case.path("udf.lua"),
        wrap_in_main(&format!("-- Counts.\n{COUNT_IN_UPVALUE}")),
    )
    .unwrap();
    assert_response(daemon.call("POST", "/v1/reload"), 200, &[]);
    daemon.send_records("a 1");
    assert_eq!(daemon.call_rows("POST", "sums/release?reset=true"), "a 4");
    daemon.restart();
    daemon.send_records("a 1");
    assert_eq!(daemon.get_sums(), "a 1");
}

#[test]
fn changed_script_does_not_read_the_cache_of_the_old_one() {
    let create_pricing_script = |price: u32| {
        format!(
            "local cache = {{}}
            return s:aggregate(0, function(sum, r) cache[r.v] = cache[r.v] or r.v * {price}; return sum + cache[r.v] end)"
        )
    };
    let daemon = TestDaemon::start(daemon_case(&create_pricing_script(10), ""));
    daemon.send_records("a 1");
    std::fs::write(
        daemon.case.path("udf.lua"),
        wrap_in_main(&create_pricing_script(200)),
    )
    .unwrap();
    assert_response(daemon.call("POST", "/v1/reload"), 200, &[]);
    daemon.send_records("a 1");
    assert_eq!(daemon.get_sums(), "a 210");
}

#[test]
fn queries_do_not_change_variables() {
    let body = "return s:aggregate(0, function() return 0 end):map(function() calls = (calls or 0) + 1; return calls end)";
    let daemon = TestDaemon::start(daemon_case(body, ""));
    daemon.send_records("a 1");
    assert_eq!([daemon.get_sums(), daemon.get_sums()], ["a 1", "a 1"]);
}

#[test]
fn backtracking_record_does_not_block_the_next_start() {
    let body = "return s:aggregate(0, function(sum, r)
        if r.v == 13 then (','):rep(3000):match('(.*),(.*),(.*),(.*);') end
        return sum + r.v end)";
    let case = daemon_case(body, "timeout = '50ms'");
    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records("a 1, a 13, a 2");
    drop(daemon);
    assert_eq!(DaemonProcess::start(&case).api.get_sums(), "a 3");
}
