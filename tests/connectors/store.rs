//! The state in PostgreSQL.

use std::process::Command;

use super::servers::{PASSWORD, Postgres};
use super::wait_for_value;
use crate::daemon::migrations::{
    assert_continues_like_format_1, create_format_1_system, get_fixture_path,
};
use crate::daemon::{
    ApiResponse, DaemonProcess, TestDaemon, assert_response, http_source_spec, sum_by_key_case,
    wait_until,
};
use crate::support::{CommandOutput, TestCase, assert_mentions, run_command};

fn start_with_store(case: &TestCase, url: &str) -> DaemonProcess {
    DaemonProcess::spawn(&mut DaemonProcess::serve_command(case, &["--store", url])).unwrap()
}

/// The tests whose names contain one of these inspect the SQLite file, request a backup of it, or
/// intercept its I/O.
const SQLITE_ONLY_TESTS: [&str; 6] = [
    "sqlite",
    "daemon::crashes",
    "daemon::spill_faults",
    "daemon::literal_types",
    "daemon::migrations",
    "daemon::stored",
];

#[test]
#[ignore = "needs PostgreSQL"]
fn daemon_tests_pass_with_postgres_store() {
    let postgres = Postgres::new();
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests
        .arg("daemon::")
        .args(SQLITE_ONLY_TESTS.map(|name| format!("--skip={name}")))
        .env("WEIR_TEST_STORE", &postgres.url);
    let output = run_command(&mut tests);
    assert_eq!(output.status, 0, "{}", output.stdout);
    // Each test has its own schema.
    let store_count = postgres.sql("SELECT count(*) FROM pg_tables WHERE tablename = 'parts'");
    assert!(store_count.parse::<u32>().unwrap() > 30);
}

fn get_start_error(case: &TestCase, flags: &[&str]) -> String {
    run_command(&mut DaemonProcess::serve_command(case, flags)).stderr
}

fn restore_format_1_dump() -> Postgres {
    let postgres = Postgres::new();
    let mut restore = Command::new("psql");
    restore
        .args(["-Xq", "-v", "ON_ERROR_STOP=1", &postgres.url, "-f"])
        .arg(get_fixture_path("postgres.sql"));
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut restore);
    assert_eq!(status, 0, "{message}");
    postgres
}

fn serve_format_1_system(postgres: &Postgres) -> TestDaemon {
    let store = weir::daemon::Postgres::parse(&postgres.url).unwrap();
    TestDaemon::start_with(create_format_1_system(), |settings, _| {
        settings.store = Some(store)
    })
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_format_1_store_opens_with_its_unreplayed_log() {
    let postgres = restore_format_1_dump();
    assert_continues_like_format_1(serve_format_1_system(&postgres));
    assert_eq!(postgres.sql("SELECT format FROM weir.store"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_that_fails_halfway_leaves_format_1_intact() {
    let postgres = restore_format_1_dump();
    postgres.sql("ALTER TABLE weir.store ADD CONSTRAINT obstacle CHECK (format = 1)");
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut DaemonProcess::serve_command(
        &create_format_1_system(),
        &["--store", &postgres.url],
    ));
    assert_eq!(status, 1);
    assert_mentions(&message, &["obstacle"]);

    postgres.sql("ALTER TABLE weir.store DROP CONSTRAINT obstacle");
    assert_continues_like_format_1(serve_format_1_system(&postgres));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_migration_is_refused_while_another_daemon_has_the_store() {
    let postgres = Postgres::new();
    let case = sum_by_key_case("");
    let _running = start_with_store(&case, &postgres.url);
    postgres.sql("UPDATE weir.store SET format = 1");

    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut DaemonProcess::serve_command(
        &sum_by_key_case(""),
        &["--store", &postgres.url],
    ));
    assert_eq!(status, 1);
    assert_mentions(&message, &["must be upgraded", "stop all its daemons"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn nothing_is_acknowledged_while_the_server_is_down_and_nothing_is_lost() {
    let mut postgres = Postgres::new();
    let case = sum_by_key_case("");
    let daemon = start_with_store(&case, &postgres.url);
    daemon.api.send_records("a 1");
    postgres.stop();
    let ApiResponse {
        status,
        body: message,
    } = daemon.api.try_send_records("a 100");
    assert!(status >= 500 && !message.contains(PASSWORD), "{message}");
    assert!(daemon.api.call("POST", "sums/release?reset=true").status >= 500);
    postgres.start();
    wait_until(|| daemon.api.try_send_records("a 2").status == 200);
    assert_eq!(daemon.api.get_sums(), "a 3");
    drop(daemon);
    // Another machine would have no directory of its own.
    assert_eq!(
        start_with_store(&sum_by_key_case(""), &postgres.url)
            .api
            .get_sums(),
        "a 3"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replaced_daemon_never_writes_again() {
    let postgres = Postgres::new();
    let case = sum_by_key_case("");
    let first = start_with_store(&case, &postgres.url);
    first.api.send_records("a 1");
    let signal = |name: &str| {
        Command::new("sh")
            .args(["-c", &format!("kill -{name} {}", first.child.id())])
            .status()
            .unwrap()
    };
    signal("STOP");
    // With a timeout, this waits until each session has ended and has released its locks.
    postgres.sql(
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE application_name = 'weir'",
    );
    let other = sum_by_key_case("");
    let second = start_with_store(&other, &postgres.url);
    second.api.send_records("a 2");
    assert_eq!(second.terminate(), Some(0));
    signal("CONT");
    wait_until(|| {
        let ApiResponse {
            status,
            body: message,
        } = first.api.try_send_records("a 100");
        assert_ne!(status, 200);
        message.contains("another Weir")
    });
    assert_eq!(
        start_with_store(&other, &postgres.url).api.get_sums(),
        "a 3"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_start_with_the_wrong_store_is_refused_instead_of_creating_a_new_one() {
    let postgres = Postgres::new();
    let moved = sum_by_key_case("");
    let local = sum_by_key_case("");
    start_with_store(&moved, &postgres.url)
        .api
        .send_records("a 1");
    DaemonProcess::start(&local).api.send_records("a 1");
    assert_mentions(
        &get_start_error(&moved, &[]),
        &["is in postgres://127.0.0.1", "--store"],
    );
    assert_mentions(
        &get_start_error(
            &moved,
            &["--store", &format!("{}?schema=other", postgres.url)],
        ),
        &["missing or empty"],
    );
    assert_mentions(
        &get_start_error(&local, &["--store", &postgres.url]),
        &["holds state of its own"],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_corrupt_log_entry_is_refused() {
    let postgres = Postgres::new();
    let case = sum_by_key_case("");
    start_with_store(&case, &postgres.url)
        .api
        .send_records("a 1");
    postgres.sql("UPDATE weir.log SET bytes = 'x' || bytes");
    assert_mentions(
        &get_start_error(&case, &["--store", &postgres.url]),
        &["fails its checksum"],
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_wrong_password_is_reported_without_its_value() {
    let postgres = Postgres::new();
    let message = get_start_error(
        &sum_by_key_case(""),
        &["--store", &postgres.url.replace(PASSWORD, "other-pass")],
    );
    assert!(
        message.contains("password authentication failed") && !message.contains("other-pass"),
        "{message}"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rollups_with_long_names_and_keys_are_tables_for_plain_sql() {
    let postgres = Postgres::new();
    let long = "history_".repeat(9);
    let rollup = |name: &str| {
        format!(
            "[cells.{name}]\ntype = 'rollup'\ntime = 'ts'\nevery = ['minute', 'hour']\ngroup_by = ['k']\nselect.total = 'sum(v)'\n"
        )
    };
    let mut case = TestCase::new(
        http_source_spec(&format!("['history', '{long}']")) + &rollup("history") + &rollup(&long),
    );
    // It does not compress, so no index could hold it.
    let key: String = (0..2000_u64)
        .map(|at| format!("{:x}", at.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 48))
        .collect();
    for _ in 0..2 {
        let daemon = start_with_store(&case, &postgres.url);
        daemon.api.send_records(&format!(
            "a 1 07:00:00, {key}x 2 07:00:00, {key}y 4 07:00:00, nul\\u0000 8 07:00:00, a 16 09:00:00"
        ));
        assert_eq!(daemon.terminate(), Some(0));
    }
    let sql = r#"SELECT right(k, 1), total FROM weir."spec.history.hour" WHERE bucket_start = '2026-05-04 07:00Z' ORDER BY total"#;
    assert_eq!(postgres.sql(sql), "a 2 | x 4 | y 8 | ␀ 16");
    case.spec = case
        .spec
        .replace("'sum(v)'", "'sum(v)'\nselect.most = 'max(v)'");
    assert_eq!(start_with_store(&case, &postgres.url).terminate(), Some(0));
    assert_eq!(
        postgres.sql(&sql.replace("total FROM", "total, most FROM")),
        "a 2 null | x 4 null | y 8 null | ␀ 16 null"
    );
    let daemon = start_with_store(&case, &postgres.url);
    let totals = |cell: &str| {
        daemon
            .api
            .call_rows("GET", &format!("{cell}/state?per=hour"))
            .replace(&key, "")
    };
    wait_for_value(|| totals(&long), &totals("history"));
    assert_mentions(&totals(&long), &["x 4", "y 8", "a 32"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_daemon_on_the_same_store_is_refused() {
    let postgres = Postgres::new();
    let case = sum_by_key_case("");
    let first = start_with_store(&case, &postgres.url);
    let output = run_command(&mut DaemonProcess::serve_command(
        &sum_by_key_case(""),
        &["--store", &postgres.url],
    ));
    assert_eq!(output.status, 1);
    assert_mentions(&output.stderr, &["another Weir", "?schema="]);
    first.api.send_records("a 1");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_backup_request_is_refused_with_a_pointer_to_pg_dump() {
    let postgres = Postgres::new();
    let case = sum_by_key_case("");
    let daemon = start_with_store(&case, &postgres.url);
    assert_response(daemon.api.call("GET", "/v1/backup"), 409, &["pg_dump"]);
}
