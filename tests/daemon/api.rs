//! The routes of the HTTP API.

use std::io::{BufRead, BufReader, Write};
use std::sync::Arc;

use arrow_array::{
    ArrayRef, Float64Array, Int32Array, RecordBatch, StringArray, TimestampSecondArray,
};

use super::scoped_tokens::create_token;
use super::{
    ApiResponse, JSON_LINES_HEADER, SUMS, TestDaemon, assert_response, http_source_spec,
    sum_by_key_case, to_json_lines,
};
use crate::support::{OUT, REJECTS, TestCase, assert_mentions};

const JSON_LINES_TYPE: &str = "application/x-ndjson";
const ARROW_STREAM_TYPE: &str = "application/vnd.apache.arrow.stream";

fn post_records(daemon: &TestDaemon, content_type: &str, body: impl AsRef<[u8]>) -> ApiResponse {
    daemon
        .try_call(
            "POST",
            "in/records",
            &[("Content-Type", content_type)],
            body.as_ref(),
        )
        .unwrap()
}

fn encode_arrow_stream(values: ArrayRef) -> Vec<u8> {
    let times = TimestampSecondArray::from(vec![0]);
    let keys = StringArray::from(vec!["arrow"]);
    let batch = RecordBatch::try_from_iter([
        ("v", values),
        ("ts", Arc::new(times)),
        ("k", Arc::new(keys)),
    ])
    .unwrap();
    let mut writer = arrow_ipc::writer::StreamWriter::try_new(Vec::new(), &batch.schema()).unwrap();
    writer
        .write(&batch)
        .and_then(|()| writer.into_inner())
        .unwrap()
}

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(bytes).and_then(|()| gzip.finish()).unwrap()
}

#[test]
fn records_are_accepted_in_every_format() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let bodies: [(&str, Vec<u8>); 8] = [
        ("application/x-ndjson", br#"{"k":"lines","v":1}"#.into()),
        (
            "application/x-ndjson",
            compress_gzip(to_json_lines("lines 2, lines 3").as_bytes()),
        ),
        (
            "Application/JSON; charset=utf-8",
            b"\xef\xbb\xbf[{\"k\": \"json\",\n \"v\": 1}, {\"k\": \"json\", \"v\": 2}]".into(),
        ),
        (
            "application/json",
            br#"{"k":"json","v":4} {"k":"json","v":8}"#.into(),
        ),
        (
            "text/csv",
            b"Usage\r\nV;K;TS\r\n\r\n5;csv;\r\n6;csv;".into(),
        ),
        ("text/csv", Vec::new()),
        (
            ARROW_STREAM_TYPE,
            encode_arrow_stream(Arc::new(Int32Array::from(vec![7]))).repeat(2),
        ),
        ("text/csv; charset=windows-1252", b"k,v,ts\n\xe9,1,".into()),
    ];
    for (content_type, body) in bodies {
        assert_response(post_records(&daemon, content_type, body), 200, &["records"]);
    }
    assert_eq!(
        daemon.get_sums(),
        "arrow 14 | csv 11 | json 15 | lines 6 | é 1"
    );
}

#[test]
fn malformed_request_stores_no_record() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let arrow_stream = encode_arrow_stream(Arc::new(Int32Array::from(vec![7]))).repeat(2);
    assert_response(
        post_records(
            &daemon,
            JSON_LINES_TYPE,
            to_json_lines("a 1") + r#"{"v":"five"}"#,
        ),
        400,
        &["line 2", "`five`", "no record was taken"],
    );
    assert_response(
        post_records(&daemon, JSON_LINES_TYPE, r#"{"v":1.5}"#),
        400,
        &["line 1", "`1.5`"],
    );
    assert_response(
        post_records(&daemon, "application/json", r#"[{"v":1},"#),
        400,
        &["cut short"],
    );
    assert_response(
        post_records(&daemon, "text/csv", "k,v\na,1"),
        400,
        &["no column `ts`"],
    );
    assert_response(
        post_records(
            &daemon,
            ARROW_STREAM_TYPE,
            encode_arrow_stream(Arc::new(Float64Array::from(vec![f64::NAN]))),
        ),
        400,
        &["record 1", "NaN"],
    );
    assert_response(
        post_records(&daemon, ARROW_STREAM_TYPE, &arrow_stream[..200]),
        400,
        &["Arrow"],
    );
    assert_response(
        post_records(
            &daemon,
            "application/x-www-form-urlencoded",
            to_json_lines("a 1"),
        ),
        415,
        &["application/x-ndjson"],
    );
    assert_eq!(daemon.get_sums(), "");
}

#[test]
fn cloud_events_are_accepted_in_every_content_mode() {
    let fields = "k = { type = 'string', from = 'subject' }, v = { type = 'int', from = 'data.n' }";
    let daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'sums'").replace("k = 'string', v = 'int'", fields) + SUMS,
    ));
    let event = r#"{"specversion":"1.0","subject":"é b","data":{"n":1}}"#;
    assert_response(
        post_records(&daemon, "application/cloudevents+json", event),
        200,
        &[],
    );
    assert_response(
        post_records(
            &daemon,
            "application/cloudevents-batch+json",
            format!("[{event},{event}]"),
        ),
        200,
        &[],
    );
    let headers = [
        ("Content-Type", "application/json"),
        ("ce-specversion", "1.0"),
        ("ce-subject", "%C3%A9%20b"),
    ];
    assert_response(
        daemon
            .try_call("POST", "in/records", &headers, b"{\"n\":\n 10}")
            .unwrap(),
        200,
        &[],
    );
    assert_response(
        daemon
            .try_call("POST", "in/records", &headers, br#"1,"id":2"#)
            .unwrap(),
        400,
        &["not JSON"],
    );
    assert_eq!(daemon.get_sums(), "é b 13");
}

#[test]
fn requests_in_one_group_commit_fail_independently() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    std::thread::scope(|scope| {
        for sender in 0..8 {
            let api = &daemon.api;
            scope.spawn(move || {
                for number in 0..30 {
                    let key = number.to_string();
                    let is_bad = sender == 0;
                    let body = if is_bad {
                        r#"{"v":"x"}"#.to_owned()
                    } else {
                        to_json_lines(&format!("a {number}"))
                    };
                    let response = api.try_call(
                        "POST",
                        "in/records",
                        &[JSON_LINES_HEADER, ("Idempotency-Key", &key)],
                        body.as_bytes(),
                    );
                    assert_response(
                        response.unwrap(),
                        if is_bad { 400 } else { 200 },
                        &[if is_bad { "line 1" } else { "\"records\":1" }],
                    );
                }
            });
        }
    });
    assert_eq!(daemon.get_sums(), "a 435");
}

/// Starts a daemon whose field `k` is the header `X-Tenant`, and posts a valid record and a
/// malformed one.
fn post_with_tenant_header() -> TestDaemon {
    let spec = http_source_spec("'sums'").replace(
        "k = 'string'",
        "k = { type = 'string', from = '@header.X-Tenant' }",
    );
    let daemon = TestDaemon::start(TestCase::new(
        spec + "route.Rejected = 'rejects'\n" + SUMS + REJECTS,
    ));
    let response = daemon.try_call(
        "POST",
        "in/records",
        &[JSON_LINES_HEADER, ("X-Tenant", "acme")],
        b"{\"v\":2}\n{\"v\":true}",
    );
    assert_response(response.unwrap(), 200, &[r#"{"records":1,"rejected":1}"#]);
    daemon
}

#[test]
fn field_is_read_from_a_request_header() {
    assert_eq!(post_with_tenant_header().get_sums(), "acme 2");
}

#[test]
fn malformed_record_is_routed_with_its_line_number() {
    let mut daemon = post_with_tenant_header();
    daemon.stop();
    assert_eq!(daemon.case.summarize_rejects(), "malformed 2");
}

#[test]
fn error_response_has_the_position_of_a_malformed_record() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let response = post_records(&daemon, "text/csv", "k,v,ts\na,1.5,");
    let body: serde_json::Value = serde_json::from_str(&response.body).unwrap();
    let cause = "line 2: field `v`: `1.5` is not a whole number";
    assert_eq!(body["malformed_record"], cause);
    assert_eq!(
        body["error"],
        format!("the request, {cause}; no record was taken")
    );
}

#[test]
fn each_token_is_limited_to_its_scope_on_sqlite() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let get_status = |method, path, authorization| {
        let headers = [JSON_LINES_HEADER, ("Authorization", authorization)];
        daemon
            .send_request(method, path, &headers, b"")
            .unwrap()
            .status()
            .as_u16()
    };
    for (method, path, admin_status, ingest_status, read_status, invalid_status) in [
        ("POST", "in/records", 200, 200, 403, 401),
        ("GET", "sums/state", 200, 403, 200, 401),
        ("POST", "sums/reset", 200, 403, 403, 401),
        ("GET", "/v1/backup", 200, 403, 403, 401),
        ("GET", "/v1/nothing", 404, 404, 404, 401),
        ("GET", "/metrics", 200, 200, 200, 200),
    ] {
        for (authorization, expected_status) in [
            ("Bearer admin-token", admin_status),
            ("bearer ingest-token", ingest_status),
            ("Bearer read-token", read_status),
            ("Bearer admin-toke", invalid_status),
            ("Bearer ", invalid_status),
        ] {
            assert_eq!(
                get_status(method, path, authorization),
                expected_status,
                "{method} {path} with `{authorization}`"
            );
        }
    }
}

#[test]
fn discarded_groups_are_retained_for_30_days() {
    let mut daemon = TestDaemon::start(sum_by_key_case(&format!(
        "having = 'total > 1'\nroute.AggregationResult = 'out'\n{OUT}"
    )));
    daemon.send_records("a 1, b 2");
    assert_eq!(daemon.call_rows("POST", "sums/release?reset=true"), "b 2");
    daemon.send_records("c 3");
    assert_eq!(daemon.call_rows("POST", "sums/release"), "c 3");
    assert_eq!(daemon.call_json("POST", "sums/reset")["release"], 3);
    daemon.set_clock("2026-06-03T11:59:00Z");
    daemon.restart();
    // Each entry has its number, its time, whether it was also a release, its group count and its
    // condition.
    let listed = daemon.call_json("GET", "sums/releases");
    assert_eq!(
        crate::support::summarize_rows(listed["releases"].as_array().unwrap()),
        "1 2026-05-04T12:00:00Z true 2 null | 3 2026-05-04T12:00:00Z false 1 null"
    );
    assert_eq!(daemon.call_rows("GET", "sums/releases/1"), "a 1 | b 2");
    assert_eq!(daemon.call_rows("GET", "sums/releases/3"), "c 3");
    daemon.set_clock("2026-06-03T12:00:01Z");
    daemon.restart();
    assert_response(daemon.call("GET", "sums/releases/1"), 404, &["30 days"]);
    assert_eq!(daemon.stop_and_read_output(), "b 2 | c 3");
}

#[test]
fn invalid_requests_report_the_cause_and_have_no_effect() {
    let dedupe = "route.AggregationResult = 'once'\n[cells.once]\ntype = 'dedupe'\nby = ['k']\nttl = '1h'\nroute.Record = 'out'";
    let daemon = TestDaemon::start(sum_by_key_case(&(dedupe.to_owned() + OUT)));
    daemon.send_records("a 1, =b 2");
    for (method, path, status, expected_message) in [
        (
            "POST",
            "sums/release?rest=true",
            400,
            "did you mean `reset`",
        ),
        ("POST", "sums/release?reset=yes", 400, "`true` or `false`"),
        (
            "POST",
            "sums/release",
            409,
            "`once` would count these totals again",
        ),
        ("GET", "sums/release", 405, "POST"),
        ("POST", "in/reset", 400, "`sums`"),
        ("GET", "sum/state", 404, "did you mean `sums`"),
        ("GET", "/v1/systems/spek", 404, "did you mean `spec`"),
        (
            "GET",
            "sums/state?where=totl > 1",
            400,
            "did you mean `total`",
        ),
        ("GET", "sums/state?per=day", 400, "rollups"),
        ("GET", "sums/state?limit=-1", 400, "whole number"),
    ] {
        assert_response(daemon.call(method, path), status, &[expected_message]);
    }
    assert_response(
        daemon
            .try_call("POST", "sums/release", &[], br#"{"reset":true}"#)
            .unwrap(),
        400,
        &["no body"],
    );
    assert_eq!(daemon.get_sums(), "=b 2 | a 1");
}

#[test]
fn query_applies_its_condition_limit_and_format() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1, =b 2");
    assert_eq!(
        daemon.call_rows("GET", "sums/state?where=total > 1"),
        "=b 2"
    );
    assert_eq!(daemon.call_rows("GET", "sums/state?where=k = 'a'"), "a 1");
    assert_eq!(
        daemon.call("GET", "sums/state?limit=1&format=csv").body,
        "k,total\n'=b,2\n"
    );
}

const MAX_BODY_BYTES: usize = 17 << 20;

fn start_with_body_limit() -> TestDaemon {
    TestDaemon::start_with(sum_by_key_case(""), |_, access| {
        access.max_body = MAX_BODY_BYTES
    })
}

#[test]
fn record_may_have_exactly_16_mib() {
    let daemon = start_with_body_limit();
    let post_padded_record = |length: usize| {
        let padding = " ".repeat(length - r#"{"k":"a","v":1,"x":""}"#.len());
        post_records(
            &daemon,
            JSON_LINES_TYPE,
            format!(r#"{{"k":"a","v":1,"x":"{padding}"}}"#),
        )
    };
    assert_response(post_padded_record(16 << 20), 200, &[]);
    assert_response(
        post_padded_record((16 << 20) + 1),
        400,
        &["line 1", "16 MiB"],
    );
    assert_eq!(daemon.get_sums(), "a 1");
}

#[test]
fn body_limit_applies_after_decompression() {
    let daemon = start_with_body_limit();
    let body = compress_gzip(&vec![b'\n'; 18 << 20]);
    assert_response(
        post_records(&daemon, JSON_LINES_TYPE, body),
        413,
        &["decompressed"],
    );
}

#[test]
fn content_length_above_the_limit_is_refused_before_the_body_is_sent() {
    let daemon = start_with_body_limit();
    let mut socket = std::net::TcpStream::connect(&daemon.url["http://".len()..]).unwrap();
    let head = format!(
        "POST /v1/systems/spec/cells/in/records HTTP/1.1\r\nHost: weir\r\n\
         Authorization: Bearer admin-token\r\nContent-Length: {}\r\n\r\n",
        MAX_BODY_BYTES + 1
    );
    socket.write_all(head.as_bytes()).unwrap();
    let mut status_line = String::new();
    BufReader::new(socket).read_line(&mut status_line).unwrap();
    assert_mentions(&status_line, &["413"]);
}

#[test]
fn nesting_depth_of_a_record_is_limited() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let post_nested_record = |depth: usize| {
        let array = "[".repeat(depth) + &"]".repeat(depth);
        post_records(
            &daemon,
            JSON_LINES_TYPE,
            format!(r#"{{"k":"a","v":1,"x":{array}}}"#),
        )
    };
    assert_response(post_nested_record(190), 200, &[]);
    assert_response(post_nested_record(100_000), 400, &["recursion limit"]);
    assert_eq!(daemon.get_sums(), "a 1");
}

/// Subscribes to `sums`, and returns the lines of the event stream, other than comments.
fn subscribe_to_sums(daemon: &TestDaemon) -> impl Iterator<Item = String> + use<> {
    let response = daemon
        .send_request("GET", "sums/results", &[], b"")
        .unwrap();
    BufReader::new(response.into_body().into_reader())
        .lines()
        .map(Result::unwrap)
        .filter(|line| !line.is_empty() && !line.starts_with(':'))
}

#[test]
fn subscription_ends_with_an_event_when_the_daemon_stops() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let events = subscribe_to_sums(&daemon);
    drop(daemon);
    assert_eq!(
        events.collect::<Vec<_>>(),
        ["event: end", r#"data: {"error":"the daemon is stopping"}"#]
    );
}

#[test]
fn large_release_is_streamed_completely_to_the_caller_and_subscribers() {
    let daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'sums'") + &SUMS.replace("order_by = ['k']", ""),
    ));
    let mut events = subscribe_to_sums(&daemon);
    let keys = (0..70_000).map(|key| format!("{key:060},{key},\n"));
    assert_response(
        post_records(
            &daemon,
            "text/csv",
            "k,v,ts\n".to_owned() + &keys.collect::<String>(),
        ),
        200,
        &["70000"],
    );
    assert_eq!(
        daemon.call_rows("GET", &format!("sums/state?where=k = '{:060}'", 69_999)),
        format!("{:060} 69999", 69_999)
    );
    let rows = daemon.call_json("POST", "sums/release?reset=true")["rows"].take();
    assert_eq!(
        rows.as_array()
            .unwrap()
            .iter()
            .map(|row| row["total"].as_u64().unwrap())
            .sum::<u64>(),
        70_000 * 69_999 / 2
    );
    assert_eq!(events.next().unwrap(), "id: 1");
    let event: serde_json::Value =
        serde_json::from_str(&events.next().unwrap()["data: ".len()..]).unwrap();
    assert!(event == serde_json::json!({ "release": 1, "reset": true, "rows": rows }));
    drop(daemon);
    assert_eq!(events.next().unwrap(), "event: end");
}

#[test]
fn every_openapi_operation_succeeds_on_sqlite() {
    let daemon = TestDaemon::start(sum_by_key_case("id = ['v']"));
    daemon.send_records("a 1, b 2");
    let document = daemon.call_json("GET", "/openapi.json");
    for (path, operations) in document["paths"].as_object().unwrap() {
        let path = path
            .replace("{id}", &create_token(&daemon, "sums", "true").id)
            .replace("{system}", "spec")
            .replace("{n}", "2");
        let body: &[u8] = if path.ends_with("erase") {
            br#"{"key": {"k": "c"}}"#
        } else if path.ends_with("tokens") {
            br#"{"read": "spec/sums", "where": "true"}"#
        } else {
            b""
        };
        for method in operations.as_object().unwrap().keys() {
            let is_ingest = method == "post" && path.ends_with("records");
            let path = path.replace("{cell}", if is_ingest { "in" } else { "sums" });
            assert_eq!(
                daemon
                    .send_request(&method.to_uppercase(), &path, &[JSON_LINES_HEADER], body)
                    .unwrap()
                    .status(),
                200,
                "{method} {path}"
            );
        }
    }
}

#[test]
fn every_openapi_reference_resolves() {
    let document = TestDaemon::start(sum_by_key_case("")).call_json("GET", "/openapi.json");
    let text = document.to_string();
    let references = text
        .split("\"$ref\":\"#")
        .skip(1)
        .map(|rest| rest.split('"').next().unwrap());
    assert!(references.clone().count() > 10);
    for pointer in references {
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[test]
fn metrics_have_record_counts_and_system_health() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1, b 2");
    // The query waits until the cells have processed the records.
    daemon.get_sums();
    let counts = [
        r#"weir_records_total{system="spec",cell="sums",fate="absorbed"} 2"#,
        r#"weir_system_up{system="spec"} 1"#,
    ];
    assert_response(daemon.call("GET", "/metrics"), 200, &counts);
}

#[test]
fn openapi_schema_names_are_stable() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let document = daemon.call_json("GET", "/openapi.json");
    let schemas = document["components"]["schemas"].as_object().unwrap();
    let mut names: Vec<_> = schemas.keys().collect();
    names.sort();
    let expected = [
        "CellStatus",
        "Condition",
        "EraseRequest",
        "EraseResponse",
        "ErasedCounts",
        "Failure",
        "FieldShape",
        "Reloaded",
        "Reset",
        "Resets",
        "RetryResponse",
        "RouteShape",
        "SkippedRows",
        "SystemStatus",
        "Systems",
        "Taken",
        "Tally",
        "TokenInfo",
        "TokenList",
        "TokenRequest",
        "TokenResponse",
    ];
    assert_eq!(names, expected);
}
