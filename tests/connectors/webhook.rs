//! `http_sink`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;

use super::servers::{PASSWORD, find_free_port, write_certificate};
use super::{
    get_cell_status, post_between_kills, sink_case, wait_for_rejected_rows, wait_for_value,
    wait_until_down,
};
use crate::daemon::{DaemonProcess, TOKEN, TestDaemon, sum_by_key_case};
use crate::support::{TestCase, assert_mentions, file_source_spec, test_options};

#[derive(Debug, PartialEq)]
struct RecordedRequest {
    /// The request line and the headers, in lower case.
    head: Vec<String>,
    body: String,
}

impl RecordedRequest {
    fn read_from(stream: &TcpStream) -> Self {
        let mut reader = BufReader::new(stream);
        let lines = reader
            .by_ref()
            .lines()
            .map(|line| line.unwrap().to_lowercase());
        let mut request = Self {
            head: lines.take_while(|line| !line.is_empty()).collect(),
            body: String::new(),
        };
        let length = request.get_header("content-length").parse().unwrap();
        reader
            .take(length)
            .read_to_string(&mut request.body)
            .unwrap();
        request
    }

    fn get_header(&self, name: &str) -> &str {
        let prefix = format!("{name}: ");
        let mut lines = self.head.iter();
        lines
            .find_map(|line| line.strip_prefix(&prefix))
            .unwrap_or_default()
    }

    /// Concatenates the last cell of each row of a CSV body.
    fn join_csv_values(&self) -> String {
        let rows = self.body.lines().skip(1);
        rows.filter_map(|row| row.rsplit(',').next()).collect()
    }
}

/// A server that sends a fixed list of responses, and then stops.
struct MockServer {
    url: String,
    requests: mpsc::Receiver<RecordedRequest>,
}

impl MockServer {
    /// Each of `responses` is a status with optional headers, and optionally `|` and a body.
    fn start(responses: &[&str]) -> Self {
        let responses: Vec<_> = responses.iter().map(|text| text.to_string()).collect();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hooks/{PASSWORD}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::channel();
        std::thread::spawn(move || {
            for (response, stream) in responses.iter().zip(listener.incoming()) {
                let mut stream = stream.unwrap();
                let _ = sender.send(RecordedRequest::read_from(&stream));
                let (status, body) = response.split_once('|').unwrap_or((response, ""));
                let headers = format!("Connection: close\r\nContent-Length: {}", body.len());
                write!(stream, "HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").unwrap();
            }
        });
        Self { url, requests }
    }

    fn format_sink_keys(&self) -> String {
        format!("type = 'http_sink'\nurl = '{}'\n", self.url)
    }

    /// Runs a system that sends `csv`, which has `fields`, through a sink with `sink_keys`.
    fn run_sink(&self, fields: &str, csv: &str, sink_keys: &str) -> Result<(), String> {
        let source = file_source_spec("in.csv", fields, "'out'");
        let spec = format!(
            "{source}[cells.out]\n{}{sink_keys}",
            self.format_sink_keys()
        );
        let case = TestCase::new(spec).with_file("in.csv", csv);
        case.run_for_report(&test_options(1, 100)).map(drop)
    }

    /// Runs a system that sends rows with the values 1, 1 and 3.
    fn run_three_rows(&self, sink_keys: &str) -> Result<(), String> {
        self.run_sink("v = 'int'", "v\n1\n1\n3", sink_keys)
    }

    /// Starts a daemon that sends rows with the values 1 to 4 as CSV.
    fn serve_four_rows(&self) -> TestDaemon {
        let daemon = TestDaemon::start(sink_case(&(self.format_sink_keys() + "format = 'csv'")));
        daemon.send_records("a 1, a 2, a 3, a 4");
        daemon
    }
}

/// Returns the idempotency keys of `requests`, without consecutive duplicates.
fn list_idempotency_keys(requests: &[RecordedRequest]) -> Vec<&str> {
    let mut keys: Vec<_> = requests
        .iter()
        .map(|request| request.get_header("idempotency-key"))
        .collect();
    keys.dedup();
    keys
}

#[test]
fn only_a_retry_reuses_an_idempotency_key() {
    let server = MockServer::start(&[
        "503 Busy",
        "200 OK",
        "429 Slow\r\nRetry-After: 0",
        "204 Fine",
        "200 OK",
    ]);
    server
        .run_three_rows("format = 'object'\nheaders.X-Team = 'ops'")
        .unwrap();
    let requests: Vec<_> = server.requests.try_iter().collect();
    let bodies: String = requests.iter().map(|request| &*request.body).collect();
    assert_eq!(bodies, r#"{"v":1}{"v":1}{"v":1}{"v":1}{"v":3}"#);
    let keys = list_idempotency_keys(&requests);
    assert_eq!(keys.len(), 3);
    assert_eq!(keys[0].len(), uuid::fmt::Hyphenated::LENGTH);
    assert_eq!(requests[4].get_header("x-team"), "ops");
}

#[test]
fn each_format_has_its_content_type() {
    for (sink_keys, expected_type, expected_body) in [
        ("", "application/json", r#"[{"v":1},{"v":1},{"v":3}]"#),
        (
            "format = 'jsonl'\nbatch_rows = 2",
            "application/x-ndjson",
            "{\"v\":1}\n{\"v\":1}\n",
        ),
        ("format = 'csv'\nmethod = 'put'", "text/csv", "v\n1\n1\n3\n"),
    ] {
        let server = MockServer::start(&["200 OK", "200 OK"]);
        server.run_three_rows(sink_keys).unwrap();
        let request = server.requests.recv().unwrap();
        assert_eq!(request.get_header("content-type"), expected_type);
        assert_eq!(request.body, expected_body);
    }
}

#[test]
fn formula_escaping_in_csv_bodies_can_be_disabled() {
    for (escape_key, expected) in [("", "k\n'-a\n"), ("escape_formulas = false", "k\n-a\n")] {
        let server = MockServer::start(&["200 OK"]);
        let sink_keys = format!("format = 'csv'\n{escape_key}");
        server
            .run_sink("k = 'string'", "k\n-a\n", &sink_keys)
            .unwrap();
        assert_eq!(server.requests.recv().unwrap().body, expected);
    }
}

#[test]
fn a_redirect_fails_the_run_and_is_not_followed() {
    let target = MockServer::start(&["200 OK"]);
    let server = MockServer::start(&[&format!("307 Moved\r\nLocation: {}", target.url)]);
    assert_mentions(
        &server.run_three_rows("").unwrap_err(),
        &["307", "no redirect"],
    );
    assert!(target.requests.try_recv().is_err());
}

#[test]
fn secrets_that_the_server_echoes_are_redacted() {
    let server = MockServer::start(&[&format!(
        "401 No|token-of-mine is wrong for /hooks/{PASSWORD}"
    )]);
    let message = server
        .run_three_rows("headers.Authorization = 'Bearer token-of-mine'")
        .unwrap_err();
    assert!(
        message.ends_with("401 Unauthorized: … is wrong for /hooks/…"),
        "{message}"
    );
    assert!(!message.contains(PASSWORD), "{message}");
}

#[test]
fn an_invalid_row_is_rejected_and_the_other_rows_are_accepted_once() {
    let server = MockServer::start(&[
        "422 Invalid",
        "200 OK",
        "400 Bad",
        "503 Busy",
        "422 Invalid|no such meter",
        "200 OK",
    ]);
    let daemon = server.serve_four_rows();
    let requests: Vec<_> = server.requests.iter().collect();
    let values: Vec<_> = requests
        .iter()
        .map(RecordedRequest::join_csv_values)
        .collect();
    assert_eq!(values, ["1234", "12", "34", "3", "3", "4"]);
    assert_eq!(list_idempotency_keys(&requests).len(), 5);
    assert_mentions(
        &wait_for_rejected_rows(&daemon, 1),
        &["out refused", "422", "no such meter", "\"v\":3"],
    );
}

#[test]
fn a_status_that_is_not_caused_by_the_rows_is_retried() {
    let server = MockServer::start(&[
        "401 Unauthorized",
        "404 Not Found",
        "409 In Progress",
        "200 OK",
    ]);
    let daemon = server.serve_four_rows();
    let requests: Vec<_> = server.requests.iter().collect();
    wait_for_rejected_rows(&daemon, 0);
    assert!(requests.iter().all(|request| *request == requests[0]));
}

/// The receiver is another daemon, since it deduplicates by `Idempotency-Key`.
#[test]
fn a_deduplicating_receiver_has_exact_totals_after_kills_and_an_outage() {
    let receiver_case = sum_by_key_case("");
    write_certificate(receiver_case.directory.path());
    let address = format!("127.0.0.1:{}", find_free_port());
    let start_receiver = |flags: &[&str]| {
        let mut command = receiver_case.weir_command(&[
            "serve",
            "spec.toml",
            "--log",
            "error",
            "--listen",
            &address,
        ]);
        DaemonProcess::spawn(command.args(flags).env("WEIR_TOKEN", TOKEN)).unwrap()
    };
    let tls_flags = ["--tls-cert", "cert.pem", "--tls-key", "key.pem"];
    let sender_case = sink_case(&format!(
        "type = 'http_sink'\nurl = 'https://{address}/v1/systems/spec/cells/in/records'\n\
         batch_rows = 7\nheaders.Authorization = 'Bearer {TOKEN}'\ntls_ca = '{}'",
        receiver_case.path("cert.pem").display()
    ));
    let receiver = start_receiver(&tls_flags);
    let sender = post_between_kills(&sender_case);
    drop(receiver);
    sender.api.send_records("b 5");
    wait_until_down(&sender.api, "out", "refused");
    let receiver = start_receiver(&tls_flags);
    wait_for_value(
        || get_cell_status(&sender.api, "out")["unsent"].to_string(),
        "0",
    );
    drop(receiver);
    assert_eq!(start_receiver(&[]).api.get_sums(), "a 180300 | b 5");
}
