//! How the bodies of requests are decoded, and how CSV answers are escaped.

use super::{
    ApiResponse, DaemonProcess, JSON_LINES_HEADER, SUMS, TOKEN, TestDaemon, assert_response,
    http_source_spec, sum_by_key_case,
};
use crate::support::{CommandOutput, TestCase, run_command};

const STRUCTURED: (&str, &str) = ("Content-Type", "application/cloudevents+json");
const CSV: (&str, &str) = ("Content-Type", "text/csv");

fn post_records(
    daemon: &TestDaemon,
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
) -> ApiResponse {
    daemon
        .try_call("POST", "in/records", headers, body.as_ref())
        .unwrap()
}

/// Starts a daemon that sums the member at `value_path` of CloudEvents by their subject.
fn serve_events(value_path: &str) -> TestDaemon {
    let fields = format!(
        "k = {{ type = 'string', from = 'subject' }}, v = {{ type = 'int', from = '{value_path}' }}"
    );
    TestDaemon::start(TestCase::new(
        http_source_spec("'sums'").replace("k = 'string', v = 'int'", &fields) + SUMS,
    ))
}

fn build_case_with_source_keys(keys: &str) -> TestCase {
    TestCase::new(http_source_spec("'sums'") + keys + "\n" + SUMS)
}

fn run_client(case: &TestCase, arguments: &[&str]) -> String {
    let CommandOutput {
        status,
        stdout: output,
        stderr: message,
    } = run_command(case.weir_command(arguments).env("WEIR_TOKEN", TOKEN));
    assert_eq!(status, 0, "{message}");
    output
}

#[test]
fn a_request_with_a_misspelled_key_or_an_envelope_is_refused() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.send_records("a 1");
    assert_response(
        post_records(&daemon, &[JSON_LINES_HEADER], r#"{"k":"a","V":2}"#),
        400,
        &["`V`"],
    );
    assert_response(
        post_records(
            &daemon,
            &[JSON_LINES_HEADER],
            r#"{"events":[{"k":"a","v":2}]}"#,
        ),
        400,
        &["declared keys"],
    );
    assert_eq!(daemon.get_sums(), "a 1");
}

#[test]
fn base64_event_data_is_decoded_or_refused() {
    let daemon = serve_events("data.n");
    // The data is `{"n":`, a line feed and `5}`.
    let event = r#"{"subject":"a", "data": null, "data_base64": "eyJuIjoKNX0="}"#;
    assert_response(post_records(&daemon, &[STRUCTURED], event), 200, &[]);
    let batch = ("Content-Type", "application/cloudevents-batch+json");
    assert_response(
        post_records(&daemon, &[batch], format!("[{event},\n{event}]")),
        200,
        &[],
    );
    assert_response(
        post_records(&daemon, &[JSON_LINES_HEADER], event),
        400,
        &["data_base64"],
    );
    for encoded in ["AAEC", "not base64"] {
        assert_response(
            post_records(
                &daemon,
                &[STRUCTURED],
                event.replace("eyJuIjoKNX0=", encoded),
            ),
            400,
            &["data_base64"],
        );
    }
    assert_eq!(daemon.get_sums(), "a 15");
}

#[test]
fn a_binary_event_may_have_any_json_type_integer_extensions_and_quoted_headers() {
    let daemon = serve_events("quantity");
    let post_event = |subject, quantity| {
        let content_type = ("Content-Type", "application/vnd.usage+json");
        let headers = [
            content_type,
            ("ce-specversion", "1.0"),
            ("ce-subject", subject),
            ("ce-quantity", quantity),
        ];
        post_records(&daemon, &headers, "{}")
    };
    assert_response(post_event(r#""a \"b\" \\ %41""#, "7"), 200, &[]);
    assert_response(post_event("42", "-2"), 200, &[]);
    assert_response(post_event("a", "seven"), 400, &["seven"]);
    assert_eq!(daemon.get_sums(), r#"42 -2 | a "b" \ A 7"#);
}

#[test]
fn the_charset_of_a_request_overrides_the_encoding_of_the_source() {
    let daemon = TestDaemon::start(build_case_with_source_keys("encoding = 'windows-1252'"));
    assert_response(post_records(&daemon, &[CSV], b"k,v,ts\n\xe9,1,"), 200, &[]);
    assert_response(
        post_records(
            &daemon,
            &[("Content-Type", "text/csv; Charset=\"UTF-8\"")],
            "k,v,ts\né,2,",
        ),
        200,
        &[],
    );
    let json = ("Content-Type", "application/json; charset=utf-8");
    assert_response(
        post_records(&daemon, &[json], r#"{"k":"é","v":4}"#),
        200,
        &[],
    );
    assert_response(
        post_records(
            &daemon,
            &[("Content-Type", "text/csv; charset=ibm437")],
            "k,v,ts\n",
        ),
        415,
        &["ibm437"],
    );
    assert_eq!(daemon.get_sums(), "é 7");
}

#[test]
fn send_preserves_the_encoding_that_a_byte_order_mark_states() {
    let case = build_case_with_source_keys("encoding = 'windows-1252'")
        .with_file("a.csv", "\u{feff}k,v,ts\né,1,\n");
    let daemon = DaemonProcess::start(&case);
    run_client(&case, &["send", "spec/in", "a.csv"]);
    assert_eq!(daemon.api.get_sums(), "é 1");
}

#[test]
fn posted_csv_may_have_no_header_and_escaped_quotes() {
    let daemon = TestDaemon::start(build_case_with_source_keys("header = false\nescape = '\\'"));
    assert_response(post_records(&daemon, &[CSV], r#","3\" pipe",5"#), 200, &[]);
    assert_eq!(daemon.get_sums(), "3\" pipe 5");
}

#[test]
fn formula_escaping_applies_to_output_only_and_can_be_disabled() {
    let case = sum_by_key_case("").with_file("a.csv", "k,v,ts\n'-a,1,\n-a,2,\n");
    let daemon = DaemonProcess::start(&case);
    run_client(&case, &["send", "spec/in", "a.csv"]);
    let unescaped = "k,total\n'-a,1\n-a,2\n";
    assert_eq!(
        run_client(&case, &["query", "spec/sums"]),
        "k,total\n''-a,1\n'-a,2\n"
    );
    assert_eq!(
        daemon
            .api
            .call("GET", "sums/state?format=csv&escape_formulas=false")
            .body,
        unescaped
    );
    assert_response(
        daemon
            .api
            .call("POST", "sums/release?reset=true&escape_formulas=never"),
        400,
        &["escape_formulas"],
    );
    for command in [
        &["query", "spec/sums"][..],
        &["release", "spec/sums", "--reset"],
        &["releases", "spec/sums", "1"],
    ] {
        assert_eq!(
            run_client(&case, &[command, &["--no-escape-formulas"]].concat()),
            unescaped
        );
    }
}

#[test]
fn metrics_count_the_nulls_of_accepted_records_by_field() {
    let history = crate::support::file_source_spec(
        "a.csv",
        "ts = 'timestamp', k = 'string', v = 'int'",
        "'sums'",
    )
    .replace("cells.in", "cells.history");
    let daemon = TestDaemon::start(
        TestCase::new(history + &http_source_spec("'sums'") + SUMS)
            .with_file("a.csv", "ts,k,v\n,a,\n"),
    );
    assert_response(
        post_records(&daemon, &[CSV], "ts,k,v\n,a,1\n,a,\n"),
        200,
        &[],
    );
    assert_response(
        post_records(&daemon, &[JSON_LINES_HEADER], r#"{"k":"a"}"#),
        200,
        &[],
    );
    assert_response(
        post_records(&daemon, &[CSV], "ts,k,v\n,a,\n,a,x\n"),
        400,
        &[],
    );
    assert_eq!(daemon.get_sums(), "a 1");
    let metrics = daemon.call("GET", "/metrics").body;
    for (cell, field, count) in [
        ("in", "ts", 3),
        ("in", "k", 0),
        ("in", "v", 2),
        ("history", "v", 1),
    ] {
        let line = format!(
            "weir_null_values_total{{system=\"spec\",cell=\"{cell}\",field=\"{field}\"}} {count}\n"
        );
        crate::support::assert_mentions(&metrics, &[&line]);
    }
}

#[test]
fn a_small_body_that_would_decode_to_a_huge_one_is_refused() {
    let case = TestCase::new(
        sum_by_key_case("")
            .spec
            .replace("v = 'int'", "v = 'int', w = 'int'"),
    );
    let daemon = TestDaemon::start_with(case, |_, access| access.max_body = 3000);
    // A request may have as many values as `max_body` has bytes: 750 rows of 4 fields.
    let post = |rows| {
        daemon
            .try_call(
                "POST",
                "in/records",
                &[JSON_LINES_HEADER],
                "{}\n".repeat(rows).as_bytes(),
            )
            .unwrap()
    };
    assert_response(post(750), 200, &[]);
    assert_response(post(751), 413, &["send fewer"]);
}

#[test]
fn posted_csv_with_a_row_of_totals_is_refused() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    let csv = "k,v,ts\na,1,\nb,2,\nTotal,3,\n";
    assert_response(
        post_records(&daemon, &[CSV], csv),
        400,
        &["line 4", "total_rows"],
    );
    assert_eq!(daemon.get_sums(), "");
}
