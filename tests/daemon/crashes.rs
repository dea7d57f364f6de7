//! Crashes and a full disk, injected by a preloaded library that intercepts the writes of `weir`.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::migrations::create_format_1_store;
use super::{
    ApiResponse, DaemonProcess, JSON_LINES_HEADER, assert_response, sum_by_key_case, to_json_lines,
    wait_until,
};
use crate::support::{OUT, TestCase, assert_mentions};

pub(super) static FAULT_LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR"))
        .join(format!("write_faults_{}.so", std::process::id()));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/daemon/write_faults.c");
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    library
});

/// The method, the path and the records of each request.
const STEPS: [(&str, &str, &str); 11] = [
    ("POST", "in/records", "a 3 10:59:58, b 4 10:59:59"),
    ("POST", "sums/release", ""),
    (
        "POST",
        "in/records",
        "a 3 10:59:58, a 5 11:00:01, c 6 11:01:30",
    ),
    ("POST", "sums/release?reset=true", ""),
    ("POST", "in/records", "a 7 11:00:20, b 8 11:02:05"),
    ("POST", "sums/reset", ""),
    ("POST", "in/records", "a 3 10:59:58, b 9 11:30:00"),
    ("GET", "sums/state", ""),
    ("GET", "sums/releases/2?format=csv", ""),
    ("GET", "history/state", ""),
    ("GET", "/v1/systems/spec/rejected?format=csv", ""),
];

/// The observable results of [`STEPS`].
#[derive(Debug, PartialEq)]
struct Transcript {
    /// The response body of each step.
    responses: Vec<String>,
    released_rows: String,
    window_rows: String,
}

/// Executes [`STEPS`] on a daemon that crashes at its write number `crash_at`, and repeats the
/// interrupted step after a restart. Also returns whether the daemon reached that write.
fn run_steps(crash_at: usize) -> (Transcript, bool) {
    let case = TestCase::new(include_str!("../fixtures/every_state.toml"))
        .with_file("names.csv", "k,name\na,Ann\nb,Bob\n");
    let mut faulty = DaemonProcess::serve_command(&case, &[]);
    let mut daemon = DaemonProcess::spawn(
        faulty
            .env("LD_PRELOAD", &*FAULT_LIBRARY)
            .env("CRASH_AT", crash_at.to_string())
            .stderr(Stdio::null()),
    );
    let mut responses = Vec::new();
    let mut has_crashed = false;
    for (number, (method, path, records)) in STEPS.into_iter().enumerate() {
        let key = number.to_string();
        let body = if records.is_empty() {
            String::new()
        } else {
            to_json_lines(records)
        };
        let call = |daemon: &DaemonProcess| {
            daemon
                .api
                .try_call(
                    method,
                    path,
                    &[JSON_LINES_HEADER, ("Idempotency-Key", &key)],
                    body.as_bytes(),
                )
                .ok()
        };
        let ApiResponse {
            status,
            body: answer,
        } = daemon.as_ref().and_then(call).unwrap_or_else(|| {
            daemon = None;
            has_crashed = true;
            call(daemon.insert(DaemonProcess::start(&case))).unwrap()
        });
        assert_eq!(status, 200, "after a crash at {crash_at}: {answer}");
        responses.push(answer);
    }
    if daemon.unwrap().terminate() != Some(0) {
        has_crashed = true;
        assert_eq!(DaemonProcess::start(&case).terminate(), Some(0));
    }
    let transcript = Transcript {
        responses,
        released_rows: case.read_text("out.jsonl"),
        window_rows: case.read_text("windows.csv"),
    };
    (transcript, has_crashed)
}

#[test]
fn a_crash_at_any_write_changes_no_response_and_no_output() {
    let (expected, _) = run_steps(usize::MAX >> 1);
    let next_crash_point = AtomicUsize::new(1);
    // The repeats of `a 3` are dropped, and `a 7` is late for its window, whenever the crash comes.
    assert_eq!(
        expected.responses[3],
        "{\"release\":2,\"rows\":[{\"k\":\"a\",\"total\":8},{\"k\":\"b\",\"total\":4},{\"k\":\"c\",\"total\":6}]}\n"
    );
    assert_mentions(expected.responses.last().unwrap(), &["late"]);
    assert_eq!(expected.released_rows.lines().count(), 5);
    assert_eq!(expected.window_rows.lines().count(), 6);
    let test_crash_points = || {
        while let point = next_crash_point.fetch_add(1, SeqCst)
            && let (transcript, true) = run_steps(point)
        {
            assert_eq!(transcript, expected, "after a crash at {point}");
        }
    };
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(test_crash_points))));
    assert!(next_crash_point.into_inner() > 40);
}

#[test]
fn a_crash_at_any_write_of_a_migration_loses_nothing() {
    for point in 1.. {
        let case = create_format_1_store();
        let mut command = DaemonProcess::serve_command(&case, &[]);
        command
            .env("LD_PRELOAD", &*FAULT_LIBRARY)
            .env("CRASH_AT", point.to_string())
            .stderr(Stdio::null());
        let has_crashed = DaemonProcess::spawn(&mut command).is_none();

        assert_eq!(
            DaemonProcess::start(&case).api.get_sums(),
            "a 5 | b 10 | c 16",
            "after a crash at write {point}"
        );
        if !has_crashed {
            return assert!(point > 4);
        }
    }
}

#[test]
fn a_resumed_run_gives_the_same_file_after_a_crash_at_any_write() {
    let rows: String = (0..3000)
        .map(|row| format!("k{},{row}\n", row % 7))
        .collect();
    let case = TestCase::through_cell(
        "k = 'string', v = 'int'",
        &format!("k,v\n{rows}"),
        "aggregate",
        "group_by = ['k']\nselect.n = 'list(v)'\nmeta = ['release']\nrelease_on_end_data = true",
    );
    let run = || {
        case.weir_command(&[
            "run",
            "spec.toml",
            "-q",
            "--state",
            "state",
            "--batch-rows",
            "16",
            "--checkpoint-every",
            "1ms",
        ])
    };
    let expected = case.collect_rows();
    for point in 1.. {
        let _ = std::fs::remove_file(case.path("out.jsonl"));
        let _ = std::fs::remove_dir_all(case.path("state"));
        let has_crashed = !run()
            .env("LD_PRELOAD", &*FAULT_LIBRARY)
            .env("CRASH_AT", point.to_string())
            .status()
            .unwrap()
            .success();
        assert!(!has_crashed || run().status().unwrap().success());
        assert_eq!(
            case.read_rows("out.jsonl"),
            expected,
            "after a crash at {point}"
        );
        if !has_crashed {
            return assert!(point > 10);
        }
    }
}

#[test]
fn a_full_disk_acknowledges_nothing_until_space_is_freed() {
    let case = sum_by_key_case(&format!("route.AggregationResult = 'out'\n{OUT}"));
    let daemon = DaemonProcess::spawn(
        DaemonProcess::serve_command(&case, &[])
            .env("LD_PRELOAD", &*FAULT_LIBRARY)
            .env("FULL_WHILE", "full")
            .stderr(Stdio::null()),
    )
    .unwrap();
    let post_with_key = || daemon.api.post_with_key("in/records", "k", "a 10");
    daemon.api.send_records("a 1");
    std::fs::write(case.path("full"), "").unwrap();
    assert_response(post_with_key(), 507, &["disk", "full"]);
    assert_eq!(daemon.api.get_sums(), "a 1");
    assert_response(
        daemon.api.call("POST", "sums/release?reset=true"),
        507,
        &["full"],
    );
    assert_response(daemon.api.try_send_records("a 100"), 503, &["full"]);
    std::fs::remove_file(case.path("full")).unwrap();
    wait_until(|| post_with_key().status == 200);
    assert_eq!(
        daemon.api.call_rows("POST", "sums/release?reset=true"),
        "a 11"
    );
    assert_eq!(daemon.terminate(), Some(0));
    assert_eq!(case.read_text("out.jsonl"), "{\"k\":\"a\",\"total\":11}\n");
}
