//! Files that grow, are rotated and appear.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use proptest::prelude::*;

use super::{get_cell_status, summing_source_case, wait_for_value, wait_until_down};
use crate::daemon::{DaemonProcess, TestDaemon, assert_response};
use crate::support::{TestCase, seeded_config};

fn create_follow_case(path: &str) -> TestCase {
    summing_source_case(&format!(
        "type = 'file_source'\npath = '{path}'\nfollow = true"
    ))
}

fn append_to_file(case: &TestCase, name: &str, bytes: impl AsRef<[u8]>) {
    File::options()
        .append(true)
        .create(true)
        .open(case.path(name))
        .unwrap()
        .write_all(bytes.as_ref())
        .unwrap();
}

/// Atomically creates a file whose modification time is an hour ago.
fn write_old_file(case: &TestCase, name: &str, bytes: impl AsRef<[u8]>) {
    append_to_file(case, ".temporary", bytes);
    File::open(case.path(".temporary"))
        .unwrap()
        .set_modified(SystemTime::now() - Duration::from_secs(3600))
        .unwrap();
    fs::rename(case.path(".temporary"), case.path(name)).unwrap();
}

fn compress_gzip(text: &str) -> Vec<u8> {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes())
        .and_then(|()| gzip.finish())
        .unwrap()
}

fn rename_file(case: &TestCase, from: &str, to: &str) {
    fs::rename(case.path(from), case.path(to)).unwrap();
}

#[track_caller]
fn wait_for_sums_and_lag(daemon: &DaemonProcess, expected_sums: &str, expected_lag: u64) {
    let get_sums_and_lag = || {
        let sums = daemon.api.get_sums();
        format!("{sums}, lag {}", get_cell_status(&daemon.api, "in")["lag"])
    };
    wait_for_value(
        get_sums_and_lag,
        &format!("{expected_sums}, lag {expected_lag}"),
    );
}

#[test]
fn a_run_reads_a_last_line_with_no_line_break() {
    let spec = create_follow_case("in.csv").spec
        + "release_on_end_data = true\nroute.AggregationResult = 'out'\n"
        + crate::support::OUT;
    let case = TestCase::new(spec).with_file("in.csv", "k,v\r\na,1\r\na,2");
    assert_eq!(case.summarize_output(), "a 3");
}

#[test]
fn an_incomplete_line_is_read_once_it_is_complete_even_after_a_kill() {
    let case = create_follow_case("in.csv").with_file("in.csv", "k,v\r\na,1\r\na,2");
    for _ in 0..2 {
        let daemon = DaemonProcess::start(&case);
        wait_for_sums_and_lag(&daemon, "a 1", 3);
    }
    let daemon = DaemonProcess::start(&case);
    append_to_file(&case, "in.csv", "5\r");
    wait_for_sums_and_lag(&daemon, "a 1", 5);
    append_to_file(&case, "in.csv", "\n\"b\n");
    wait_for_value(|| daemon.api.get_sums(), "a 26");
    append_to_file(&case, "in.csv", "c\",4\r\nd,x\r\n");
    wait_for_value(|| daemon.api.get_sums(), "a 26 | b\nc 4");
    assert_eq!(
        daemon.api.call_json("GET", "/v1/systems/spec/rejected")["rows"][0]["origin"],
        "in.csv, line 6"
    );
}

#[test]
fn a_truncated_or_renamed_file_is_counted_once() {
    for is_stopped_during_change in [false, true] {
        let mut daemon =
            TestDaemon::start(create_follow_case("in.csv").with_file("in.csv", "k,v\na,1\na,2\n"));
        let mut apply_and_expect = |change: &dyn Fn(&TestCase), expected: &str| {
            if is_stopped_during_change {
                daemon.stop();
            }
            change(&daemon.case);
            if is_stopped_during_change {
                daemon.restart();
            }
            wait_for_value(|| daemon.get_sums(), expected);
        };
        apply_and_expect(&|_| {}, "a 3");
        apply_and_expect(
            &|case| fs::write(case.path("in.csv"), "k,v\nb,3\nb,4\nb,5\n").unwrap(),
            "a 3 | b 12",
        );
        let rotate = |case: &TestCase| {
            rename_file(case, "in.csv", "in.csv.1");
            append_to_file(case, "in.csv.1", "a,7\n");
            append_to_file(case, "in.csv", "v,k\n1,c\n");
        };
        apply_and_expect(&rotate, "a 10 | b 12 | c 1");
        apply_and_expect(
            &|case| append_to_file(case, "in.csv.1", "a,10\n"),
            "a 20 | b 12 | c 1",
        );
        let replace = |case: &TestCase| write_old_file(case, "in.csv", "v,k\n1,c\n2,c\n");
        apply_and_expect(&replace, "a 20 | b 12 | c 3");
    }
}

#[test]
fn unread_lines_are_read_from_a_rotated_or_compressed_copy() {
    for path in ["app.jsonl", "app*"] {
        let format_line = |value: u32| format!("{{\"k\":\"a\",\"v\":{value}}}\n");
        let mut daemon =
            TestDaemon::start(create_follow_case(path).with_file("app.jsonl", format_line(1)));
        wait_for_value(|| daemon.get_sums(), "a 1");
        daemon.stop();
        append_to_file(
            &daemon.case,
            "app.jsonl.1",
            format_line(1) + &format_line(2),
        );
        fs::write(daemon.case.path("app.jsonl"), format_line(4)).unwrap();
        daemon.restart();
        wait_for_value(|| daemon.get_sums(), "a 7");
        daemon.stop();
        write_old_file(
            &daemon.case,
            "app.jsonl.2.gz",
            compress_gzip(&(format_line(1) + &format_line(2) + format_line(8).trim())),
        );
        fs::remove_file(daemon.case.path("app.jsonl.1")).unwrap();
        for total in ["a 31", "a 47"] {
            daemon.restart();
            append_to_file(&daemon.case, "app.jsonl", format_line(16));
            wait_for_value(|| daemon.get_sums(), total);
        }
    }
}

#[test]
fn a_copy_is_not_counted_even_if_the_original_grows_before_truncation() {
    let mut daemon = TestDaemon::start(create_follow_case("in*").with_file("in.csv", "k,v\na,1\n"));
    wait_for_value(|| daemon.get_sums(), "a 1");
    write_old_file(&daemon.case, "in.csv.1", "k,v\na,1\n");
    write_old_file(&daemon.case, "in.csv.bak", "k,v\na,1\n");
    daemon.restart();
    append_to_file(&daemon.case, "in.csv", "b,0\n");
    wait_for_value(|| daemon.get_sums(), "a 1 | b 0");
    fs::remove_file(daemon.case.path("in.csv.bak")).unwrap();
    append_to_file(&daemon.case, "in.csv", "a,2\n");
    wait_for_value(|| daemon.get_sums(), "a 3 | b 0");
    fs::write(daemon.case.path("in.csv"), "k,v\nb,4\n").unwrap();
    wait_for_value(|| daemon.get_sums(), "a 3 | b 4");
    write_old_file(&daemon.case, "in.csv.gz", compress_gzip("k,v\nb,4\n"));
    write_old_file(&daemon.case, "in2.csv", "k,v\nc,8\n");
    wait_for_value(|| daemon.get_sums(), "a 3 | b 4 | c 8");
    assert_response(daemon.reload("in*", "in2*", ""), 200, &[]);
    append_to_file(&daemon.case, "in.csv", "b,16\n");
    append_to_file(&daemon.case, "in2.csv", "c,32\n");
    wait_for_value(|| daemon.get_sums(), "a 3 | b 4 | c 40");
}

#[test]
fn new_files_are_read_and_an_invalid_file_blocks_no_other() {
    let daemon = TestDaemon::start(create_follow_case("drop/*"));
    fs::create_dir(daemon.case.path("drop")).unwrap();
    write_old_file(&daemon.case, "drop/1.csv", "key,value\na,1\n");
    write_old_file(&daemon.case, "drop/2.csv.gz", compress_gzip("k;v\na;2"));
    write_old_file(&daemon.case, "drop/3.json", r#"[{"k":"a","v":4}]"#);
    write_old_file(&daemon.case, "drop/4.csv", "k,v\na,8\n");
    write_old_file(&daemon.case, "drop/5.csv", "k,v\na,8\n");
    wait_for_value(|| daemon.get_sums(), "a 22");
    wait_until_down(&daemon, "in", "1.csv: the header has no column `k`");
    write_old_file(&daemon.case, "drop/1.csv", "k,v\na,1\n");
    wait_for_value(
        || {
            format!(
                "{} {}",
                daemon.get_sums(),
                get_cell_status(&daemon, "in")["up"]
            )
        },
        "a 23 true",
    );
}

#[test]
fn a_pause_reads_nothing_and_survives_a_reload() {
    let mut daemon =
        TestDaemon::start(create_follow_case("in.csv").with_file("in.csv", "k,v\na,1\n"));
    wait_for_value(|| daemon.get_sums(), "a 1");
    daemon.call_json("POST", "/v1/systems/spec/pause");
    append_to_file(&daemon.case, "in.csv", "a,2\n");
    wait_for_value(|| get_cell_status(&daemon, "in")["lag"].to_string(), "4");
    assert_eq!(daemon.get_sums(), "a 1");
    assert_response(daemon.reload("order_by = ['k']", "", ""), 200, &[]);
    daemon.call_json("POST", "/v1/systems/spec/resume");
    wait_for_value(|| daemon.get_sums(), "a 3");
}

#[test]
fn each_file_has_a_watermark_and_a_removed_source_holds_back_no_window() {
    let format_source = |name: &str| {
        format!(
            "[cells.{name}]\ntype = 'file_source'\npath = '{name}*.csv'\nfollow = true\nfields = {{ ts = 'timestamp', v = 'int' }}\nroute.Record = 'minutes'\n"
        )
    };
    let window = "[cells.minutes]\ntype = 'window'\ntime = 'ts'\nsize = '1m'\nwait = '0s'\nselect.total = 'sum(v)'\nroute.AggregationResult = 'out'\n";
    let format_csv = |rows: &[(&str, u8)]| {
        rows.iter().fold("ts,v\n".to_owned(), |csv, (time, v)| {
            csv + &format!("2026-05-04T{time}Z,{v}\n")
        })
    };
    let case =
        TestCase::new(format_source("a") + &format_source("b") + window + crate::support::OUT)
            .with_file("a1.csv", format_csv(&[("10:00:10", 1), ("10:05:00", 0)]))
            .with_file("a2.csv", format_csv(&[("10:00:20", 2), ("10:01:30", 0)]))
            .with_file("b.csv", "no,header\n");
    let mut daemon = TestDaemon::start(case);
    wait_for_value(
        || get_cell_status(&daemon, "minutes")["records"]["received"].to_string(),
        "4",
    );
    assert_eq!(get_cell_status(&daemon, "minutes")["records"]["sent"], 0);
    assert_response(daemon.reload(&format_source("b"), "", ""), 200, &[]);
    append_to_file(&daemon.case, "a1.csv", "2026-05-04T10:05:01Z,0\n");
    append_to_file(&daemon.case, "a2.csv", "2026-05-04T10:01:31Z,0\n");
    wait_for_value(
        || get_cell_status(&daemon, "minutes")["records"]["sent"].to_string(),
        "1",
    );
    assert_eq!(daemon.stop_and_read_output(), "10:00:00 10:01:00 3");
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 0, ..seeded_config(6) })]

    #[test]
    fn any_sequence_of_writes_rotations_and_kills_gives_the_exact_sum(steps in prop::collection::vec((0..6_u8, 1..400_usize), 5..25)) {
        let (case, mut total, mut written) = (create_follow_case("app.jsonl*"), 0, 0);
        let mut daemon = DaemonProcess::start(&case);
        for (number, (step, lines)) in steps.into_iter().enumerate() {
            let text: String = (written..written + lines).map(|value| format!("{{\"k\":\"a\",\"v\":{value}}}\n")).collect();
            (total, written) = (total + (written..written + lines).sum::<usize>(), written + lines);
            let (start, end) = text.split_at(text.len() * lines / 401);
            append_to_file(&case, "app.jsonl", start);
            if step < 2 {
                drop(daemon);
                daemon = DaemonProcess::start(&case);
            }
            append_to_file(&case, "app.jsonl", end);
            match step {
                1 | 2 => rename_file(&case, "app.jsonl", &format!("app.jsonl.{number}")),
                3 => wait_for_value(|| daemon.api.get_sums(), &format!("a {total}")),
                _ => {}
            }
        }
        wait_for_value(|| daemon.api.get_sums(), &format!("a {total}"));
    }
}

#[test]
fn a_stray_quote_in_a_followed_file_rejects_one_row() {
    let case = create_follow_case("in.csv").with_file(
        "in.csv",
        format!("k,v\na,1\n\"b,1\n{}", "a,1\n".repeat(1000)),
    );
    let daemon = DaemonProcess::start(&case);
    wait_for_value(|| daemon.api.get_sums(), "a 1001");
    append_to_file(&case, "in.csv", "\"c\nd\",2\n");
    wait_for_value(|| daemon.api.get_sums(), "a 1001 | c\nd 2");
    let rejected = daemon.api.call_json("GET", "/v1/systems/spec/rejected");
    assert_eq!(rejected["rows"].as_array().unwrap().len(), 1);
    assert_eq!(rejected["rows"][0]["origin"], "in.csv, line 3");
}

#[test]
fn an_oversized_line_in_a_followed_file_is_rejected_once() {
    let case = create_follow_case("in.csv")
        .with_file("in.csv", format!("k,v\na,1\n{}", "x".repeat(21 << 20)));
    let daemon = DaemonProcess::start(&case);
    wait_for_value(|| daemon.api.get_sums(), "a 1");
    append_to_file(&case, "in.csv", ",1\na,2\n");
    wait_for_value(|| daemon.api.get_sums(), "a 3");
    append_to_file(&case, "in.csv", "a,4\n");
    wait_for_value(|| daemon.api.get_sums(), "a 7");
    let rejected = daemon.api.call_json("GET", "/v1/systems/spec/rejected");
    assert_eq!(rejected["rows"].as_array().unwrap().len(), 1);
    assert_eq!(rejected["rows"][0]["reason"], "limit");
}

#[test]
fn a_reload_that_would_count_a_file_again_is_refused() {
    let mut daemon =
        TestDaemon::start(create_follow_case("in.csv").with_file("in.csv", "k,v\na,1\n"));
    wait_for_value(|| daemon.get_sums(), "a 1");
    assert_response(
        daemon.reload("follow = true", "", ""),
        409,
        &["`follow` has changed"],
    );
    assert_response(
        daemon.reload("[cells.in]", "[cells.log]", ""),
        409,
        &["`log` would count its records again"],
    );
}
