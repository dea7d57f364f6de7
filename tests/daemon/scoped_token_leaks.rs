//! No response to a scoped token depends on the data of other keys.

use serde_json::json;

use super::scoped_tokens::create_token;
use super::{SUMS, TestDaemon, assert_response, http_source_spec, sum_by_key_case};
use crate::support::{OUT, TestCase};

const NARROW: &str = "select.narrow = 'cast(total as int)'\n";

/// Returns records whose total for `key` does not fit `narrow`.
fn create_overflowing_records(key: &str) -> String {
    format!("{key} 9000000000000000000, {key} 9000000000000000000")
}

fn percent_encode(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

#[test]
fn every_route_but_the_reads_of_its_cell_refuses_a_scoped_token() {
    let spec = http_source_spec("['sums', 'other']") + SUMS + &SUMS.replace("sums", "other");
    let daemon = TestDaemon::start(TestCase::new(spec));
    daemon.send_records("a 1, b 2");
    let token = create_token(&daemon, "sums", "k = 'a'");
    let document = daemon.call_json("GET", "/openapi.json");
    let mut allowed_routes = Vec::new();
    for (pattern, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            for (system, cell) in [
                ("spec", "sums"),
                ("spec", "other"),
                ("spec", "in"),
                ("x", "sums"),
            ] {
                let path = pattern.replace("{system}", system).replace("{cell}", cell);
                // The invalid parameter makes an allowed request fail with 400, and no stream opens.
                let path = path.replace("{n}", "1").replace("{id}", &token.id);
                let response = token.call(&daemon, &method.to_uppercase(), &format!("{path}?x=1"));
                if path.starts_with("/v1") && response.status != 403 {
                    allowed_routes.push(format!("{method} {path}"));
                }
            }
        }
    }
    allowed_routes.sort();
    let expected = ["records", "releases", "releases/1", "results", "state"]
        .map(|path| format!("get /v1/systems/spec/cells/sums/{path}"));
    assert_eq!(allowed_routes, expected);
}

#[test]
fn queries_have_the_same_responses_with_and_without_other_keys() {
    let filters = [
        "true",
        "k = 'a' or true",
        "k <> 'mine'",
        "true -- comment",
        "true) or (true",
        "k = 'a' /* comment */ or total > 0",
        "10 / (total - 7) > 0",
        "cast(k as int) > 0",
        "case when k = 'a' then cast(k as int) > 0 else true end",
        "missing = 1",
    ];
    let parameters = ["", "limit=1", "offset=1&format=csv"];
    let cells = [
        "type = 'aggregate'\norder_by = ['total desc']",
        "type = 'aggregate'",
        "type = 'rollup'\ntime = 'ts'\nevery = 'hour..day'",
        "type = 'window'\nsize = '1d'\nroute.AggregationResult = 'out'",
    ];
    for cell in cells {
        let [alone, shared] = [false, true].map(|has_other_keys| {
            let sink = if cell.contains("'out'") { OUT } else { "" };
            let daemon = TestDaemon::start(TestCase::new(format!(
                "{}[cells.sums]\n{cell}\ngroup_by = ['k']\nselect.total = 'sum(v)'\n{NARROW}{sink}",
                http_source_spec("'sums'")
            )));
            if has_other_keys {
                daemon.send_records(&format!("a 7, z 99, {}", create_overflowing_records("b")));
            }
            daemon.send_records("mine 8");
            // The condition fails for `b` and `z`, and is null for `a`.
            let condition = "case when k = 'a' then null else k = 'mine' or cast(k as int) = 1 end";
            let token = create_token(&daemon, "sums", condition);
            assert!(token.get_rows(&daemon, "sums/state").contains("mine 8 8"));
            let mut responses = Vec::new();
            for filter in filters.map(percent_encode) {
                for parameter in parameters {
                    let path = format!("sums/state?where={filter}&{parameter}");
                    responses.push(token.call(&daemon, "GET", &path));
                }
            }
            responses
        });
        assert_eq!(alone, shared, "{cell}");
    }
}

#[test]
fn a_token_sees_only_its_own_failed_group() {
    let daemon = TestDaemon::start(sum_by_key_case(NARROW));
    for key in ["mine", "other"] {
        daemon.send_records(&create_overflowing_records(key));
    }
    let token = create_token(&daemon, "sums", "k = 'mine'");
    let mut lines = token.watch_results(&daemon, "sums");
    let state = token.call(&daemon, "GET", "sums/state").body;
    daemon.call_json("POST", "sums/release?reset=true");
    let release = token.call(&daemon, "GET", "sums/releases/1").body;
    for body in [state, release, lines.nth(1).unwrap()] {
        assert!(
            body.contains(r#""rejected":1,"#) && body.contains("k = `mine`"),
            "{body}"
        );
        assert!(!body.contains("other"), "{body}");
    }
}

#[test]
fn past_releases_and_events_have_only_the_groups_in_scope() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let token = create_token(&daemon, "sums", "k = 'a'");
    let lines = token.watch_results(&daemon, "sums");
    daemon.send_records("a 1, b 2, c 3, d 4");
    daemon.call_json("POST", "sums/release?reset=true&where=k = 'b'");
    daemon.call_json("POST", "sums/release?reset=true&where=k in ('a', 'c')");

    let mut expected = json!({
        "release": 2, "at": "2026-05-04T12:00:00Z", "released": true, "groups": 1, "where": null,
    });
    assert_eq!(
        token.get_json(&daemon, "sums/releases")["releases"],
        json!([expected])
    );
    expected["rows"] = json!([{ "k": "a", "total": 1 }]);
    assert_eq!(token.get_json(&daemon, "sums/releases/2"), expected);
    assert_eq!(token.get_rows(&daemon, "sums/releases/2?offset=1"), "");
    let missing = token.call(&daemon, "GET", "sums/releases/9");
    assert_eq!(token.call(&daemon, "GET", "sums/releases/1"), missing);
    assert_response(missing, 404, &[]);

    let expected = [
        "id: 2",
        r#"data: {"release":2,"reset":true,"rows":[{"k":"a","total":1}]}"#,
    ];
    assert_eq!(lines.take(2).collect::<Vec<_>>(), expected);
}

#[test]
fn window_events_do_not_count_the_rows_of_other_keys() {
    let window = "[cells.sums]\ntype = 'window'\nsize = '1m'\ngroup_by = ['k']\nselect.total = 'sum(v)'\nroute.AggregationResult = 'out'\n";
    let daemon = TestDaemon::start(TestCase::new(http_source_spec("'sums'") + window + OUT));
    let token = create_token(&daemon, "sums", "k = 'a'");
    let mut lines = token.watch_results(&daemon, "sums");
    daemon.send_records("b 2, a 1, c 3");
    daemon.set_clock("12:01:00");
    daemon.call_json("GET", "sums/releases");
    let expected = r#"data: {"rows":[{"window_start":"2026-05-04T12:00:00Z","window_end":"2026-05-04T12:01:00Z","k":"a","total":1}]}"#;
    assert_eq!(lines.next().unwrap(), expected);
}
