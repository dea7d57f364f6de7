//! The lifecycle of scoped tokens: creation, expiry, revocation, reloads, backups and erasure.

use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::erasure::{ERASED, assert_no_file_has_erased_value, erase_value};
use super::{
    ApiClient, ApiResponse, DaemonProcess, TOKEN, TestDaemon, assert_response, list_files,
    sum_by_key_case,
};
use crate::live::strip_dates;
use crate::support::{TestCase, assert_mentions, run_command, summarize_rows};

#[derive(serde::Deserialize)]
pub struct Token {
    pub id: String,
    #[serde(rename = "token")]
    secret: String,
}

impl Token {
    fn send_request(
        &self,
        api: &ApiClient,
        method: &str,
        path: &str,
    ) -> ureq::http::Response<ureq::Body> {
        let header = format!("Bearer {}", self.secret);
        api.send_request(method, path, &[("Authorization", &header)], b"")
            .unwrap()
    }

    pub fn call(&self, api: &ApiClient, method: &str, path: &str) -> ApiResponse {
        let response = self.send_request(api, method, path);
        ApiResponse {
            status: response.status().as_u16(),
            body: response.into_body().read_to_string().unwrap(),
        }
    }

    #[track_caller]
    pub fn get_json(&self, api: &ApiClient, path: &str) -> Value {
        let ApiResponse { status, body } = self.call(api, "GET", path);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    #[track_caller]
    pub fn get_rows(&self, api: &ApiClient, path: &str) -> String {
        strip_dates(&summarize_rows(
            self.get_json(api, path)["rows"].as_array().unwrap(),
        ))
    }

    /// Subscribes to `cell`, and returns the lines of the stream other than comments and empty lines.
    pub fn watch_results(
        &self,
        api: &ApiClient,
        cell: &str,
    ) -> impl Iterator<Item = String> + use<> {
        let response = self.send_request(api, "GET", &format!("{cell}/results"));
        assert_eq!(response.status(), 200);
        let lines = BufReader::new(response.into_body().into_reader()).lines();
        lines
            .map(Result::unwrap)
            .filter(|line| !line.is_empty() && !line.starts_with(':'))
    }
}

fn try_create_token(api: &ApiClient, body: &Value) -> ApiResponse {
    api.try_call("POST", "/v1/tokens", &[], body.to_string().as_bytes())
        .unwrap()
}

/// Creates a token that is valid for one hour.
#[track_caller]
pub fn create_token(api: &ApiClient, cell: &str, condition: &str) -> Token {
    let body = json!({ "read": format!("spec/{cell}"), "where": condition, "ttl": "1h" });
    let response = try_create_token(api, &body);
    assert_eq!(response.status, 200, "{}", response.body);
    serde_json::from_str(&response.body).unwrap()
}

fn start_with_token() -> (TestDaemon, Token) {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1, b 2");
    let token = create_token(&daemon, "sums", "k = 'a'");
    assert_eq!(token.get_rows(&daemon, "sums/state"), "a 1");
    (daemon, token)
}

#[track_caller]
fn assert_stream_ends(lines: impl Iterator<Item = String>, expected_reason: &str) {
    let lines: Vec<_> = lines.collect();
    assert_eq!((lines.len(), &*lines[0]), (2, "event: end"), "{lines:?}");
    assert_mentions(&lines[1], &[expected_reason]);
}

#[test]
fn invalid_requests_create_no_token() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    for (key, value, status, expected) in [
        ("read", json!("sums"), 400, "SYSTEM/CELL"),
        ("read", json!("other/sums"), 404, "other"),
        ("read", json!("spec/sum"), 404, "sums"),
        ("read", json!("spec/in"), 400, "no state to query"),
        ("where", json!("total > 1"), 400, "not a `group_by` field"),
        ("where", json!("k"), 400, "true or false"),
        ("where", json!(""), 400, "`where`"),
        ("where", json!("k = '\0'"), 400, "NUL"),
        ("where", Value::Null, 400, "the body must be like"),
        ("ttl", json!("0s"), 400, "`ttl`"),
        ("ttl", json!("forever"), 400, "`ttl`"),
        ("ttl", json!("4000d"), 400, "at most"),
        ("write", json!(true), 400, "unknown field"),
    ] {
        let mut body = json!({ "read": "spec/sums", "where": "k = 'a'" });
        body[key] = value;
        assert_response(try_create_token(&daemon, &body), status, &[expected]);
    }
    assert_eq!(
        daemon.call_json("GET", "/v1/tokens"),
        json!({ "tokens": [] })
    );
}

#[test]
fn only_the_admin_token_manages_tokens() {
    let (daemon, token) = start_with_token();
    let revoke_path = format!("/v1/tokens/{}", token.id);
    for (method, path) in [
        ("POST", "/v1/tokens"),
        ("GET", "/v1/tokens"),
        ("DELETE", &revoke_path),
    ] {
        for secret in ["read-token", "ingest-token", &token.secret] {
            let header = format!("Bearer {secret}");
            let response = daemon.try_call(method, path, &[("Authorization", &header)], b"");
            assert_response(response.unwrap(), 403, &[]);
        }
    }
}

#[test]
fn a_token_expires_and_its_stream_ends() {
    let (daemon, token) = start_with_token();
    let lines = token.watch_results(&daemon, "sums");
    daemon.set_clock("12:59:59");
    assert_eq!(token.get_rows(&daemon, "sums/state"), "a 1");
    let expected = json!([{
        "id": token.id, "read": "spec/sums", "where": "k = 'a'",
        "created_at": "2026-05-04T12:00:00Z", "expires_at": "2026-05-04T13:00:00Z",
    }]);
    assert_eq!(daemon.call_json("GET", "/v1/tokens")["tokens"], expected);

    daemon.set_clock("13:00:00");
    assert_response(token.call(&daemon, "GET", "sums/state"), 401, &["expired"]);
    assert_eq!(daemon.call_json("GET", "/v1/tokens")["tokens"], json!([]));
    assert_stream_ends(lines, "expired");
}

#[test]
fn a_revoked_token_gets_no_later_event_and_stays_revoked() {
    let (mut daemon, token) = start_with_token();
    let other_token = create_token(&daemon, "sums", "k = 'b'");
    let lines = token.watch_results(&daemon, "sums");
    let path = format!("/v1/tokens/{}", token.id);
    daemon.call_json("DELETE", &path);
    daemon.call_json("POST", "sums/release");
    assert_stream_ends(lines, "revoked");
    assert_response(daemon.call("DELETE", &path), 404, &["no token"]);

    daemon.restart();
    assert_response(token.call(&daemon, "GET", "sums/state"), 401, &[]);
    assert_eq!(other_token.get_rows(&daemon, "sums/state"), "b 2");
}

#[test]
fn a_token_survives_a_kill_and_no_file_has_its_secret() {
    let case = sum_by_key_case("");
    let daemon = DaemonProcess::start(&case);
    daemon.api.send_records("a 1, b 2");
    let token = create_token(&daemon.api, "sums", "k = 'b'");
    drop(daemon);
    for path in list_files(&case.path("weir-state")) {
        let bytes = std::fs::read(&path).unwrap();
        assert!(
            !String::from_utf8_lossy(&bytes).contains(&token.secret),
            "{path:?}"
        );
    }
    let daemon = DaemonProcess::start(&case);
    assert_eq!(token.get_rows(&daemon.api, "sums/state"), "b 2");
}

#[test]
fn a_sqlite_backup_has_the_tokens() {
    let (daemon, token) = start_with_token();
    let backup = daemon.send_request("GET", "/v1/backup", &[], b"").unwrap();
    let bytes = backup.into_body().read_to_vec().unwrap();
    let restored = TestDaemon::start(sum_by_key_case("").with_file("weir-state/weir.db", bytes));
    assert_eq!(token.get_rows(&restored, "sums/state"), "a 1");
}

#[test]
fn a_reload_invalidates_a_token_only_if_it_changes_the_key() {
    let (mut daemon, token) = start_with_token();
    let response = daemon.reload("select.total", "select.n = 'count(*)'\nselect.total", "");
    assert_response(response, 200, &[]);
    assert_eq!(token.get_json(&daemon, "sums/state")["rows"][0]["total"], 1);

    // `k` becomes a result, so a row in which it is `a` includes the records of `b`.
    let lines = token.watch_results(&daemon, "sums");
    let regrouped = "group_by = ['ts']\nselect.k = 'min(k)'";
    let response = daemon.reload("group_by = ['k']", regrouped, "discard=sums");
    assert_response(response, 200, &[]);
    daemon.send_records("a 1, b 2");
    daemon.call_json("POST", "sums/release?reset=true");
    for path in ["sums/state", "sums/releases", "sums/results"] {
        assert_response(
            token.call(&daemon, "GET", path),
            403,
            &["`group_by` has changed"],
        );
    }
    assert_stream_ends(lines, "`group_by` has changed");

    let response = daemon.reload(regrouped, "group_by = ['k']", "discard=sums");
    assert_response(response, 200, &[]);
    // The first reload has stored the state that it discarded as release 1.
    assert_eq!(token.get_json(&daemon, "sums/releases/1")["groups"], 1);
    assert_eq!(
        daemon.call_json("GET", "sums/releases/2")["rows"][0]["k"],
        "a"
    );
    assert_response(token.call(&daemon, "GET", "sums/releases/2"), 404, &[]);
}

#[test]
fn removing_a_system_revokes_its_tokens() {
    let (mut daemon, token) = start_with_token();
    let response = daemon.reload("[cells.in]", "name = 'renamed'\n[cells.in]", "discard=spec");
    assert_response(response, 200, &[]);
    assert_response(
        daemon.reload("name = 'renamed'\n", "", "discard=renamed"),
        200,
        &[],
    );
    assert_response(token.call(&daemon, "GET", "sums/state"), 401, &[]);
}

#[test]
fn erasing_a_value_revokes_the_tokens_that_name_it() {
    let (daemon, kept_token) = start_with_token();
    let erased_token = create_token(&daemon, "sums", &format!("k in ('b', '{ERASED}')"));
    assert_eq!(erase_value(&daemon, ERASED)["revoked_tokens"], 1);
    assert_response(erased_token.call(&daemon, "GET", "sums/state"), 401, &[]);
    assert_eq!(kept_token.get_rows(&daemon, "sums/state"), "a 1");
    assert_no_file_has_erased_value(&daemon.case);
}

#[track_caller]
fn run_with_token(case: &TestCase, token: &str, args: &[&str]) -> String {
    let output = run_command(case.weir_command(args).env("WEIR_TOKEN", token));
    assert_eq!(output.status, 0, "{}", output.stderr);
    output.stdout
}

#[test]
fn the_command_line_creates_lists_and_revokes_tokens() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1, b 2");
    let run_as_admin = |args: &[&str]| run_with_token(&daemon.case, TOKEN, args);
    let create = [
        "token",
        "create",
        "--read",
        "spec/sums",
        "--where",
        "k = 'b'",
        "--ttl",
        "15m",
    ];
    let secret = run_as_admin(&create);
    let rows = run_with_token(&daemon.case, &secret, &["query", "spec/sums"]);
    assert_eq!(rows, "k,total\nb,2\n");

    let list = run_as_admin(&["token", "list"]);
    let (id, columns) = list.lines().nth(1).unwrap().split_once(',').unwrap();
    let expected = "spec/sums,2026-05-04T12:00:00Z,2026-05-04T12:15:00Z,\"k = 'b'\"";
    assert_eq!(columns, expected);
    run_as_admin(&["token", "revoke", id]);
    run_as_admin(&["token", "revoke", run_as_admin(&create).trim()]);
    assert_eq!(
        run_as_admin(&["token", "list"]),
        "id,read,created_at,expires_at,where\n"
    );
}
