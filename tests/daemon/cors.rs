//! The setting `cors_origins`.

use ureq::http::Response;

use super::{ApiClient, DaemonProcess, TestDaemon, sum_by_key_case};
use crate::support::{assert_mentions, run_command};

const ORIGIN: &str = "https://app.example.com";
const ALLOW_ORIGIN: &str = "Access-Control-Allow-Origin";

fn send_preflight(api: &ApiClient, origin: &str) -> Response<ureq::Body> {
    let headers = [
        ("Authorization", ""),
        ("Origin", origin),
        ("Access-Control-Request-Method", "GET"),
        ("Access-Control-Request-Headers", "authorization"),
    ];
    api.send_request("OPTIONS", "sums/state", &headers, b"")
        .unwrap()
}

fn is_allowed(api: &ApiClient, origin: &str) -> bool {
    let response = api.send_request("GET", "sums/state", &[("Origin", origin)], b"");
    let is_allowed = response.unwrap().headers().contains_key(ALLOW_ORIGIN);
    assert_eq!(send_preflight(api, origin).status() == 204, is_allowed);
    is_allowed
}

#[test]
fn no_origin_is_allowed_by_default() {
    assert!(!is_allowed(&TestDaemon::start(sum_by_key_case("")), ORIGIN));
}

#[test]
fn an_allowed_origin_can_read_errors_and_still_needs_a_token() {
    let daemon = TestDaemon::start_with(sum_by_key_case(""), |_, access| {
        access.cors_origins = vec![ORIGIN.into()];
    });
    let preflight = send_preflight(&daemon, ORIGIN);
    assert_eq!(preflight.headers()[ALLOW_ORIGIN], ORIGIN);
    assert_eq!(
        preflight.headers()["Access-Control-Allow-Headers"],
        "authorization"
    );

    let headers = [("Origin", ORIGIN), ("Authorization", "")];
    let response = daemon
        .send_request("GET", "sums/state", &headers, b"")
        .unwrap();
    assert_eq!(response.status(), 401);
    assert_eq!(response.headers()[ALLOW_ORIGIN], ORIGIN);
    assert_eq!(response.headers()["Vary"], "Origin");
    let metrics = daemon
        .send_request("GET", "/metrics", &headers, b"")
        .unwrap();
    assert!(!metrics.headers().contains_key(ALLOW_ORIGIN));
    for origin in [
        "http://app.example.com",
        "https://app.example.com.example.org",
        "null",
    ] {
        assert!(!is_allowed(&daemon, origin), "{origin}");
    }
}

#[test]
fn origins_come_from_a_flag_or_an_array_in_the_settings_file() {
    let settings = format!("cors_origins = ['http://localhost:8000', '{ORIGIN}']");
    let case = sum_by_key_case("").with_file("weir.toml", settings);
    for (flags, expected) in [
        (["--config", "weir.toml"], [true, false]),
        (
            [
                "--cors-origins",
                "https://a.example.com, https://b.example.com",
            ],
            [false, true],
        ),
        (["--cors-origins", "*"], [true, true]),
    ] {
        let daemon =
            DaemonProcess::spawn(&mut DaemonProcess::serve_command(&case, &flags)).unwrap();
        let actual =
            [ORIGIN, "https://b.example.com"].map(|origin| is_allowed(&daemon.api, origin));
        assert_eq!(actual, expected, "{flags:?}");
    }
}

#[test]
fn a_value_that_no_browser_sends_is_refused() {
    let case = sum_by_key_case("");
    for origin in [
        "example.com",
        "https://example.com/",
        "https://*.example.com",
        "https://example.com:443",
    ] {
        let output = run_command(&mut DaemonProcess::serve_command(
            &case,
            &["--cors-origins", origin],
        ));
        assert_ne!(output.status, 0);
        assert_mentions(&output.stderr, &[origin, "cors_origins"]);
    }
}
