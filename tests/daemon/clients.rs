//! The commands that call a daemon.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use super::{DaemonProcess, TOKEN, TestDaemon, sum_by_key_case};
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

fn build_command(case: &TestCase, line: &str) -> Command {
    let mut command = case.weir_command(&line.split(' ').collect::<Vec<_>>());
    command.env("WEIR_TOKEN", TOKEN);
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
fn capture_stdout(case: &TestCase, line: &str) -> String {
    let CommandOutput {
        status,
        stdout: output,
        stderr: message,
    } = run_command(&mut build_command(case, line));
    assert_eq!(status, 0, "{message}");
    output
}

#[test]
fn billing_tutorial_produces_its_documented_output() {
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut case = TestCase::new("");
    for file in [
        "specs/usage_billing.toml",
        "specs/data/prices.csv",
        "specs/data/subscriptions.csv",
        "specs/data/subscriber_events.jsonl",
        "specs/data/usage_events.jsonl",
    ] {
        case = case.with_file(file, std::fs::read(root.join(file)).unwrap());
    }
    let daemon = DaemonProcess::spawn(&mut case.weir_command(&[
        "serve",
        "specs/usage_billing.toml",
        "--listen",
        "127.0.0.1:0",
        "--log",
        "off",
    ]))
    .unwrap();
    // The first block starts the daemon.
    let blocks: Vec<_> = include_str!("../../docs/getting-started/billing.md")
        .split("```")
        .skip(3)
        .step_by(2)
        .collect();
    let [script, expected_output] = ["sh\n", "\n"].map(|start| {
        blocks
            .iter()
            .filter_map(|block| block.strip_prefix(start))
            .collect::<String>()
    });
    let script = format!(
        "weir() {{ '{}' \"$@\"; }}\n{}",
        env!("CARGO_BIN_EXE_weir"),
        script.replace("curl ", "curl --noproxy '*' ")
    );
    let CommandOutput {
        status,
        stdout: output,
        stderr: message,
    } = run_command(
        Command::new("sh")
            .args(["-ec", &script])
            .current_dir(case.directory.path()),
    );
    assert_eq!(
        (status, output.replace('\n', "")),
        (0, expected_output.replace('\n', "")),
        "{message}"
    );
    assert_eq!(daemon.terminate(), Some(0));
    let cancellation = "umbrella,api.call,5000,2.00,2,true\n";
    assert_eq!(
        case.read_text("specs/out/invoices.csv"),
        case.read_text("may.csv") + cancellation
    );
    assert_eq!(
        case.read_text("specs/out/periods.csv"),
        "window_start,window_end,customer,meter,units,due\n\
         2026-05-31T04:00:00Z,2026-06-30T04:00:00Z,stark,api.call,1100000,355.00\n\
         2026-06-19T15:00:00Z,2026-07-19T15:00:00Z,wonka,tokens,2000000,30.00\n"
    );
}

/// Starts a daemon that has received `a 1` and has rejected `b 0`.
fn start_daemon_with_records() -> TestDaemon {
    let case = sum_by_key_case("where = '10 / v > 0'")
        .with_file("in.json", r#"[{"k": "a", "v": 1}, {"k": "b", "v": 0}]"#);
    let daemon = TestDaemon::start(case);
    assert_eq!(
        capture_stdout(&daemon.case, "send spec/in in.json --json"),
        "{\"records\":2,\"rejected\":0}\n"
    );
    daemon
}

#[track_caller]
fn assert_exits_with(case: &TestCase, line: &str, expected_status: i32, expected_message: &str) {
    let CommandOutput { status, stderr, .. } = run_command(&mut build_command(case, line));
    assert_eq!(status, expected_status, "{line}: {stderr}");
    assert_mentions(&stderr, &[expected_message]);
}

#[test]
fn query_filters_the_results() {
    let daemon = start_daemon_with_records();
    assert_eq!(
        capture_stdout(&daemon.case, "query spec/sums --where k='a' --json"),
        "{\"rows\":[{\"k\":\"a\",\"total\":1}]}\n"
    );
}

#[test]
fn releases_shows_what_a_reset_discarded() {
    let daemon = start_daemon_with_records();
    let case = &daemon.case;
    assert_eq!(capture_stdout(case, "release spec/sums"), "k,total\na,1\n");
    assert_eq!(capture_stdout(case, "reset spec/sums"), "");
    assert_eq!(capture_stdout(case, "query spec/sums"), "k,total\n");
    assert_eq!(
        capture_stdout(case, "releases spec/sums 2"),
        "k,total\na,1\n"
    );
    assert_mentions(
        &capture_stdout(case, "releases spec/sums"),
        &["2026-05-04T12:00:00Z", "false"],
    );
}

#[test]
fn watch_prints_each_release() {
    let mut daemon = start_daemon_with_records();
    let mut watch = build_command(&daemon.case, "watch spec/sums")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stderr = BufReader::new(watch.stderr.take().unwrap()).lines();
    assert_mentions(&stderr.next().unwrap().unwrap(), &["watching"]);
    capture_stdout(&daemon.case, "release spec/sums");
    capture_stdout(&daemon.case, "reset spec/sums");
    daemon.stop();
    assert_eq!(
        watch.wait_with_output().unwrap().stdout,
        b"{\"release\":1,\"reset\":false,\"rows\":[{\"k\":\"a\",\"total\":1}]}\n"
    );
}

#[test]
fn rejected_rows_are_counted_printed_and_cleared() {
    let daemon = start_daemon_with_records();
    let case = &daemon.case;
    capture_stdout(case, "release spec/sums");
    assert_mentions(
        &capture_stdout(case, "status"),
        &["spec: running", "1 rejected rows kept", "http_source"],
    );
    assert_mentions(
        &capture_stdout(case, "rejected spec --clear"),
        &["sums,expression"],
    );
    assert_eq!(
        capture_stdout(case, "rejected spec"),
        "cell,reason,message,origin,record\n"
    );
}

#[test]
fn reload_reports_an_unchanged_spec() {
    let daemon = start_daemon_with_records();
    assert_eq!(
        capture_stdout(&daemon.case, "reload --dry-run"),
        "nothing has changed\n"
    );
}

#[test]
fn backup_writes_a_sqlite_file() {
    let daemon = start_daemon_with_records();
    capture_stdout(&daemon.case, "backup copy.db");
    let bytes = std::fs::read(daemon.case.path("copy.db")).unwrap();
    assert!(bytes.starts_with(b"SQLite"));
}

#[test]
fn send_fails_while_the_system_is_paused() {
    let daemon = start_daemon_with_records();
    capture_stdout(&daemon.case, "pause spec");
    assert_exits_with(
        &daemon.case,
        "send spec/in in.json --retry-for 0",
        1,
        "paused",
    );
    assert_exits_with(&daemon.case, "resume spec", 0, "resumed");
}

#[test]
fn send_names_the_file_and_line_of_a_malformed_record() {
    let daemon = TestDaemon::start(sum_by_key_case("").with_file("bad.csv", "k,v,ts\na,x,\n"));
    assert_exits_with(&daemon.case, "send spec/in bad.csv", 1, "bad.csv, line 2");
}

#[test]
fn invalid_cell_name_or_token_is_a_usage_error() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    assert_exits_with(&daemon.case, "query spec/sum", 2, "did you mean `sums`");
    assert_exits_with(&daemon.case, "query sums", 2, "needs a `/`");
    let CommandOutput { status, .. } =
        run_command(build_command(&daemon.case, "status").env("WEIR_TOKEN", "wrong"));
    assert_eq!(status, 2);
}

#[test]
fn client_reports_a_stopped_daemon() {
    let mut daemon = TestDaemon::start(sum_by_key_case(""));
    daemon.stop();
    assert_exits_with(
        &daemon.case,
        "status",
        1,
        "no daemon is running on weir-state",
    );
}

#[test]
fn chunked_send_can_be_retried_with_its_key_after_a_correction() {
    let rows = format!("a;1;;\"two\nlines {}\"\n", "x".repeat(20_000)).repeat(900);
    let daemon = TestDaemon::start(
        sum_by_key_case("").with_file("in.csv", format!("A title\nk;v;ts;note\n{rows}a;oops;;\n")),
    );
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut build_command(&daemon.case, "send spec/in in.csv"));
    assert!(
        status == 1 && message.contains("in.csv, line 1803"),
        "{message}"
    );
    std::fs::write(
        daemon.case.path("in.csv"),
        daemon.case.read_text("in.csv").replace("oops", "100"),
    )
    .unwrap();
    capture_stdout(
        &daemon.case,
        &format!(
            "send spec/in in.csv {}",
            message.split('`').nth_back(1).unwrap()
        ),
    );
    assert_eq!(daemon.get_sums(), "a 1000");
}

#[test]
fn client_verifies_the_certificate_of_the_daemon() {
    let certified_key = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let settings = "tls_cert = 'cert.pem'\ntls_key = 'key.pem'\nca_cert = 'cert.pem'";
    let case = sum_by_key_case("")
        .with_file("cert.pem", certified_key.cert.pem())
        .with_file("key.pem", certified_key.signing_key.serialize_pem())
        .with_file("weir.toml", settings);
    let mut command = build_command(
        &case,
        "serve spec.toml --listen 127.0.0.1:0 --config weir.toml",
    );
    let daemon = DaemonProcess::spawn(command.stderr(Stdio::null())).unwrap();
    assert!(daemon.api.url.starts_with("https://"));
    assert_eq!(
        capture_stdout(&case, "query spec/sums --config weir.toml"),
        "k,total\n"
    );
    assert_exits_with(&case, "query spec/sums", 1, "`--ca-cert`");
    assert_eq!(daemon.terminate(), Some(0));
}

#[test]
fn daemon_writes_json_logs() {
    let case = sum_by_key_case("").with_file("weir.toml", "log_format = 'json'");
    let mut command = build_command(
        &case,
        "serve spec.toml --listen 127.0.0.1:0 --config weir.toml",
    );
    command.stderr(std::fs::File::create(case.path("log")).unwrap());
    let daemon = DaemonProcess::spawn(&mut command).unwrap();
    assert_eq!(daemon.terminate(), Some(0));
    assert!(
        case.read_rows("log")
            .iter()
            .any(|line| line["message"] == "ready" && line["systems"] == "spec")
    );
}

#[test]
fn generated_token_is_readable_only_by_its_owner() {
    let case = sum_by_key_case("");
    let _daemon =
        DaemonProcess::spawn(DaemonProcess::serve_command(&case, &[]).env_remove("WEIR_TOKEN"))
            .unwrap();
    let permissions = case
        .path("weir-state/token")
        .metadata()
        .unwrap()
        .permissions();
    assert_eq!(permissions.mode() & 0o777, 0o600);
}
