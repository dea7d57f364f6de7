//! Commands with `where`, through the HTTP API, the command line and spec tests.

use crate::daemon::{
    DaemonProcess, SUMS, TestDaemon, assert_response, http_source_spec, sum_by_key_case,
};
use crate::support::{OUT, TestCase, assert_mentions, run_command};

#[test]
fn a_command_affects_only_the_matching_groups() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1, b 2, c 4, d 8");
    assert_eq!(
        daemon.call_rows("POST", "sums/release?where=k = 'a'"),
        "a 1"
    );
    assert_eq!(
        daemon.call_rows("POST", "sums/release?reset=true&where=k in ('b', 'z')"),
        "b 2"
    );
    daemon.call_json("POST", "sums/reset?where=k > 'c'");
    daemon.restart();
    daemon.send_records("b 16");
    assert_eq!(daemon.get_sums(), "a 1 | b 16 | c 4");

    assert_eq!(daemon.call_rows("GET", "sums/releases/2"), "b 2");
    assert_eq!(daemon.call_rows("GET", "sums/releases/3"), "d 8");
    daemon.call_json("POST", "sums/reset");
    let releases = daemon.call_json("GET", "sums/releases");
    let conditions = [0, 1, 2].map(|index| releases["releases"][index]["where"].as_str());
    assert_eq!(conditions, [Some("k in ('b', 'z')"), Some("k > 'c'"), None]);
}

#[test]
fn an_invalid_condition_has_no_effect() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1");
    for (condition, message) in [
        ("total > 0", "`total` is not a `group_by` field"),
        ("k = 'a' or v = 1", "`v` is not a `group_by` field"),
        ("count(*) > 0", "count"),
        ("k", "true or false"),
        ("k = 1", "no common type"),
        ("k =", "cannot read"),
        ("", "cannot read"),
    ] {
        for command in ["reset?", "release?reset=true&"] {
            let response = daemon.call("POST", &format!("sums/{command}where={condition}"));
            assert_response(response, 400, &["`where`", message]);
        }
    }
    assert_eq!(daemon.get_sums(), "a 1");
    assert_eq!(daemon.call_json("POST", "sums/reset")["release"], 1);
}

#[test]
fn a_group_for_which_the_condition_fails_is_kept() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("1 1, 2 2, x 4");
    let path = "sums/release?reset=true&where=not (cast(k as int) > 1)";
    assert_eq!(daemon.call_rows("POST", path), "1 1");
    assert_eq!(daemon.get_sums(), "2 2 | x 4");
}

#[test]
fn the_condition_is_part_of_an_idempotent_request() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1, b 2");
    let path = "sums/release?reset=true&where=k = 'a'";
    let first = daemon.post_with_key(path, "close", "");
    daemon.send_records("a 4");
    daemon.restart();
    assert_eq!(daemon.post_with_key(path, "close", ""), first);
    let other_path = "sums/release?reset=true&where=k = 'b'";
    assert_response(daemon.post_with_key(other_path, "close", ""), 422, &[]);
    assert_eq!(daemon.get_sums(), "a 4 | b 2");
}

#[test]
fn limit_applies_among_the_matching_groups() {
    let daemon = TestDaemon::start(sum_by_key_case("limit = 1"));
    daemon.send_records("a 1, b 2, c 4");
    assert_eq!(
        daemon.call_rows("POST", "sums/release?reset=true&where=k > 'a'"),
        "b 2"
    );
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), "b 2 | c 4");
    assert_eq!(daemon.get_sums(), "a 1");
}

#[test]
fn each_change_is_emitted_once() {
    let mut daemon = TestDaemon::start(sum_by_key_case("emit = 'changes'"));
    daemon.send_records("a 1, b 2, c 4");
    let path = "sums/release?where=k in ('a', 'b')";
    assert_eq!(daemon.call_rows("POST", path), "a 1 | b 2");
    assert_eq!(daemon.call_rows("POST", path), "");
    daemon.restart();
    daemon.send_records("b 8");
    assert_eq!(daemon.call_rows("POST", "sums/release"), "b 10 | c 4");
    daemon.restart();
    assert_eq!(daemon.call_rows("POST", "sums/release"), "");
    assert_eq!(
        daemon.call_rows("POST", "sums/release?reset=true&where=k = 'a'"),
        "a 1"
    );
}

#[test]
fn a_reset_by_key_leaves_an_added_call_incomplete() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1, b 2");
    let added = "select.n = 'count(*)'\nselect.total";
    assert_response(daemon.reload("select.total", added, ""), 200, &[]);
    daemon.call_json("POST", "sums/reset?where=k = 'a'");
    let mixed = "select.mean = 'sum(v) / count(*)'\nselect.total";
    assert_response(daemon.reload("select.total", mixed, ""), 409, &["count"]);
}

#[test]
fn a_reset_makes_a_dedupe_forget_its_keys() {
    let dedupe = "[cells.once]\ntype = 'dedupe'\nby = ['v']\nttl = '1d'\nroute.Record = 'sums'\n";
    let mut daemon = TestDaemon::start(TestCase::new(http_source_spec("'once'") + dedupe + SUMS));
    daemon.send_records("a 1, a 1");
    assert_response(daemon.call("POST", "once/release"), 400, &["only a reset"]);
    assert_response(
        daemon.call("POST", "once/reset?where=v = 1"),
        400,
        &["`where`"],
    );
    assert_response(daemon.post_with_key("once/reset", "forget", ""), 200, &[]);
    daemon.restart();
    daemon.send_records("a 1");
    assert_response(daemon.post_with_key("once/reset", "forget", ""), 200, &[]);
    daemon.send_records("a 1");
    assert_eq!(daemon.get_sums(), "a 2");
}

#[test]
fn the_command_line_passes_the_condition() {
    let case = sum_by_key_case("");
    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records("a 1, b 2, c 4");
    let run = |arguments: &[&str]| {
        let mut command = case.weir_command(arguments);
        command.env("WEIR_URL", &daemon.api.url);
        run_command(command.env("WEIR_TOKEN", crate::daemon::TOKEN))
    };
    let released = run(&["release", "spec/sums", "--reset", "--where", "k = 'a'"]);
    assert_eq!(released.stdout, "k,total\na,1\n");
    assert_eq!(run(&["reset", "spec/sums", "--where", "k = 'b'"]).status, 0);
    assert_ne!(run(&["reset", "spec/sums", "--where", ""]).status, 0);
    assert_eq!(daemon.api.get_sums(), "c 4");
    assert_mentions(
        &run(&["releases", "spec/sums"]).stdout,
        &["groups,where\n", ",true,1,\"k = 'a'\"\n"],
    );
}

#[test]
fn spec_test_steps_take_a_condition() {
    let run_steps = |steps: &str| {
        let case = sum_by_key_case(&format!(
            "route.AggregationResult = 'out'{OUT}[[tests]]\nname = 'keys'\nsteps = [
                {{ send = 'in', rows = \"k,v,ts\\na,1,\\nb,2,\\nc,4,\" }},
                {steps},
                {{ expect = 'out', rows = [{{ k = 'a', total = 1 }}] }},
                {{ state = 'sums', rows = [{{ k = 'c', total = 4 }}] }},
            ]"
        ));
        run_command(&mut case.weir_command(&["test", "spec.toml"]))
    };
    let passed = run_steps(
        "{ release = 'sums', reset = true, where = \"k = 'a'\" },
         { reset = 'sums', where = \"k = 'b'\" }",
    );
    assert_eq!(passed.status, 0, "{passed:?}");
    let failed = run_steps("{ reset = 'sums', where = 'total > 0' }");
    assert_mentions(&failed.stdout, &["`total` is not a `group_by` field"]);
}
