//! Retained records in a daemon: listing, reloads, expiry, erasure and kills.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::json;

use super::{format_results, format_settings};
use crate::daemon::erasure::{ERASE_PATH, ERASED, assert_no_file_has_erased_value};
use crate::daemon::scoped_tokens::create_token;
use crate::daemon::{
    ApiClient, DaemonProcess, JSON_LINES_HEADER, TOKEN, TestDaemon, assert_response, wait_until,
};
use crate::support::{TestCase, assert_mentions, run_command};

pub(super) const SUM: &str =
    "id = ['id']\ndelete_when = \"op = 'void'\"\ngroup_by = ['k']\nselect.total = 'sum(v)'\n";
pub(super) const CELL_TYPES: [&str; 3] = [
    "type = 'aggregate'\n",
    "type = 'rollup'\ntime = 'ts'\nevery = ['hour']\n",
    "type = 'window'\ntime = 'ts'\nsize = '1h'\nwait = '1000d'\n",
];

pub(super) fn create_case(cell_type: &str, settings: &str) -> TestCase {
    TestCase::new(format!(
        "[cells.in]
         type = 'http_source'
         fields = {{ id = 'int', op = 'string', ts = 'timestamp', k = 'string', v = 'int' }}
         route.Record = 'sums'
         [cells.sums]
         {cell_type}{settings}"
    ))
}

/// Posts records that are written as `ID KEY VALUE` or `ID KEY VALUE OP`. An id alone is a void.
pub(super) fn send_changes(api: &ApiClient, changes: &str) {
    let parse_int = |text: &str| text.parse::<i64>().unwrap();
    let mut body = String::new();
    for change in changes.split(',') {
        let parts: Vec<_> = change.split_whitespace().collect();
        let record = match parts[..] {
            [id] => json!({ "id": parse_int(id), "op": "void" }),
            _ => json!({
                "id": parse_int(parts[0]), "k": parts[1], "v": parse_int(parts[2]), "op": parts.get(3),
                "ts": "2026-05-04T10:00:00Z", "extra": 100,
            }),
        };
        body += &format!("{record}\n");
    }
    let response = api.try_call("POST", "in/records", &[JSON_LINES_HEADER], body.as_bytes());
    assert_response(response.unwrap(), 200, &["\"rejected\":0"]);
}

/// Returns the fields `names` of the rows at `path`.
pub(super) fn read_fields(api: &ApiClient, path: &str, names: &[&str]) -> String {
    let mut rows = api.call_json("GET", path)["rows"].take();
    for row in rows.as_array_mut().unwrap() {
        row.as_object_mut()
            .unwrap()
            .retain(|name, _| names.contains(&name.as_str()));
    }
    crate::support::summarize_rows(rows.as_array().unwrap())
}

#[test]
fn records_are_listed_in_their_order_of_arrival() {
    for cell_type in CELL_TYPES {
        let daemon = TestDaemon::start(create_case(cell_type, SUM));
        send_changes(&daemon, "1 a 1, 2 b 2, 3 a 3, 4 a 4, 1 a 5, 3");
        let list =
            |query: &str| read_fields(&daemon, &format!("sums/records?{query}"), &["id", "k", "v"]);
        assert_eq!(list(""), "b 2 2 | a 4 4 | a 1 5");
        assert_eq!(list("where=k = 'a'"), "a 4 4 | a 1 5");
        assert_eq!(list("where=id = 1 or v = 2"), "b 2 2 | a 1 5");
        assert_eq!(list("offset=1&limit=1"), "a 4 4");
        assert_response(
            daemon.call("GET", "sums/records?where=total > 1"),
            400,
            &["total"],
        );
        assert_response(
            daemon.call("GET", "in/records"),
            400,
            &["retains no records"],
        );

        let token = create_token(&daemon, "sums", "k = 'b'");
        assert_eq!(
            token.get_json(&daemon, "sums/records")["rows"]
                .as_array()
                .unwrap()
                .len(),
            1
        );
        assert_eq!(token.get_rows(&daemon, "sums/records?where=id = 1"), "");

        let args = [
            "records",
            "spec/sums",
            "--where",
            "v = 2",
            "--url",
            &daemon.url,
        ];
        let output = run_command(daemon.case.weir_command(&args).env("WEIR_TOKEN", TOKEN));
        assert!(output.stdout.contains("2026-05-04T10:00:00Z"), "{output:?}");

        daemon.call_json("POST", "sums/release?reset=true&where=k = 'a'");
        assert_eq!(list(""), "b 2 2");
        send_changes(&daemon, "4 b 8");
        assert_eq!(read_fields(&daemon, "sums/state", &["k", "total"]), "b 10");
    }
}

#[test]
fn a_reload_computes_new_results_from_the_retained_records() {
    for cell_type in CELL_TYPES {
        let mut daemon = TestDaemon::start(create_case(cell_type, SUM));
        send_changes(&daemon, "1 a 9999, 2 a 0 x, 3 a 5, 1 a 2");
        let results = "select.mean = 'sum(v) / count(*)'
            select.ops = 'list(op)'
            select.remainders = 'sum(7 % nullif(v, 0))'
            select.extras = 'count(extra)'";
        assert_response(
            daemon.reload("id = 'int',", "extra = 'int', id = 'int',", ""),
            200,
            &[],
        );
        send_changes(&daemon, "4 a 1");
        assert_response(
            daemon.reload("select.total = 'sum(v)'", results, ""),
            200,
            &[],
        );
        let names = ["k", "mean", "ops", "remainders", "extras"];
        assert_eq!(
            read_fields(&daemon, "sums/state", &names),
            "a 2.0 [\"x\"] 3 1"
        );
        daemon.restart();
        send_changes(&daemon, "2, 3");
        assert_eq!(read_fields(&daemon, "sums/state", &names), "a 1.5 null 1 1");

        assert_response(
            daemon.reload("extra = 'int'", "extra = 'string'", ""),
            409,
            &["fields.extra"],
        );
        assert_response(
            daemon.reload("id = ['id']", "id = ['id', 'k']", ""),
            409,
            &["`id`"],
        );
    }
}

#[test]
fn a_group_fails_while_a_new_argument_fails_on_one_of_its_records() {
    for cell_type in CELL_TYPES {
        for call in [
            "sum(7 % v)",
            "max(7 % v)",
            "count(*) filter (where 7 % v = 1)",
        ] {
            let mut daemon = TestDaemon::start(create_case(cell_type, SUM));
            send_changes(&daemon, "1 a 0, 2 a 3, 3 b 2, 4 c 0");
            assert_response(daemon.reload("sum(v)", call, ""), 200, &[]);
            let expect_failure = |api: &ApiClient| {
                let response = api.call("GET", "sums/state?where=k = 'a'");
                assert_mentions(&format!("{response:?}"), &["fails for a retained record"]);
            };
            expect_failure(&daemon);
            daemon.restart();
            expect_failure(&daemon);
            send_changes(&daemon, "1, 4 c 6");
            let totals = read_fields(&daemon, "sums/state", &["k", "total"]);
            assert_eq!(totals, "a 1 | b 1 | c 1");
        }
    }
}

#[test]
fn an_expired_group_takes_its_records_with_it() {
    for result in ["", "select.high = 'max(v)'\n"] {
        let case = create_case(CELL_TYPES[0], &format!("ttl = '1h'\n{SUM}{result}"));
        let mut daemon =
            TestDaemon::start_with(case, |settings, _| settings.watchdog_clock = Arc::new(|| 0));
        send_changes(&daemon, "1 a 1, 2 b 2, 3 b 4, 4 c 8, 4");
        daemon.set_clock("12:30:00");
        send_changes(&daemon, "3");
        daemon.restart();
        daemon.set_clock("13:00:00");
        send_changes(&daemon, "1 b 16");
        assert_eq!(read_fields(&daemon, "sums/records", &["id"]), "2 | 1");
        assert_eq!(read_fields(&daemon, "sums/state", &["k", "total"]), "b 18");
        assert_eq!(
            read_fields(&daemon, "sums/releases/1", &["k", "total"]),
            "a 1"
        );
    }
}

#[test]
fn erasure_leaves_no_version_of_a_record() {
    for (cell_type, field) in CELL_TYPES
        .into_iter()
        .flat_map(|cell_type| [(cell_type, "k"), (cell_type, "op")])
    {
        let case = create_case(cell_type, &format!("{SUM}select.last_op = 'max(op)'"));
        let daemon = DaemonProcess::start(&case);
        let format_erased = |id: u32| match field {
            "k" => format!("{id} {ERASED} 64"),
            _ => format!("{id} a 64 {ERASED}"),
        };
        send_changes(&daemon.api, &[1, 2, 3].map(format_erased).join(","));
        daemon.api.call_json("POST", "sums/release");
        daemon.api.call_json("GET", "sums/releases");
        send_changes(&daemon.api, "2 a 2, 3, 4 a 4");
        let body = json!({ "key": { field: ERASED } }).to_string();
        let response = daemon
            .api
            .try_call("POST", ERASE_PATH, &[], body.as_bytes());
        assert_response(response.unwrap(), 200, &["\"unsearchable\":[]"]);
        drop(daemon);
        assert_no_file_has_erased_value(&case);

        let daemon = DaemonProcess::start(&case);
        send_changes(&daemon.api, "1 a 1, 4 a 8");
        assert_eq!(
            read_fields(&daemon.api, "sums/state", &["k", "total"]),
            "a 11"
        );
    }
}

#[test]
fn erasure_finds_a_field_that_a_reload_has_removed() {
    for cell_type in CELL_TYPES {
        let settings = "id = ['id']\ngroup_by = ['k']\nselect.total = 'sum(v)'";
        let mut daemon = TestDaemon::start(create_case(cell_type, settings));
        send_changes(&daemon, &format!("1 a 1 {ERASED}, 2 a 2 other"));
        assert_response(daemon.reload("op = 'string', ts", "ts", ""), 200, &[]);
        for (field, status, text) in [("opp", 400, "unknown field"), ("op", 200, "\"groups\":1")] {
            let body = json!({ "key": { field: ERASED } }).to_string();
            let response = daemon.try_call("POST", ERASE_PATH, &[], body.as_bytes());
            assert_response(response.unwrap(), status, &[text]);
        }
        let response = daemon.reload("id = 'int',", "id = 'int', op = 'string',", "");
        assert_response(response, 200, &[]);
        assert_eq!(read_fields(&daemon, "sums/records", &["op"]), "other");
    }
}

#[test]
fn a_reset_without_release_keeps_pending_deletions() {
    for cell_type in &CELL_TYPES[..2] {
        for reset_path in ["sums/reset", "sums/reset?where=k = 'a'"] {
            let sink = "route.AggregationResult = 'out'
                [cells.out]\ntype = 'sql_sink'\nurl = 'out.db'\ntable = 'sums'\nkey = ['k']";
            let mut daemon = TestDaemon::start(create_case(cell_type, &format!("{SUM}{sink}")));
            let path = daemon.case.path("out.db");
            let read_keys = || -> rusqlite::Result<String> {
                let sql = "SELECT group_concat(k) FROM (SELECT k FROM sums ORDER BY k)";
                rusqlite::Connection::open(&path)?.query_row(sql, [], |row| row.get(0))
            };
            send_changes(&daemon, "1 a 1, 2 b 2");
            daemon.call_json("POST", "sums/release");
            send_changes(&daemon, "1");
            daemon.call_json("POST", reset_path);
            daemon.restart();
            send_changes(&daemon, "3 c 4");
            daemon.call_json("POST", "sums/release");
            wait_until(|| read_keys().is_ok_and(|keys| keys == "b,c"));
        }
    }
}

fn assert_matches_model_across_kills(cell_type: &str, is_recomputed: bool) {
    let case = create_case(cell_type, &format_settings(is_recomputed));
    let mut seed = 1_u64;
    let mut next_number = |bound: u64| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (seed >> 33) % bound
    };
    let mut records: Vec<(u64, u64, i64)> = Vec::new();
    for _ in 0..4 {
        let daemon = DaemonProcess::start(&case);
        for _ in 0..20 {
            let (id, key, value) = (next_number(12), next_number(4), next_number(9) as i64);
            match next_number(10) {
                0 => {
                    daemon.api.call_json(
                        "POST",
                        &format!("sums/release?reset=true&where=k = '{key}'"),
                    );
                    records.retain(|&(_, other_key, _)| other_key != key);
                }
                1 => {
                    _ = daemon
                        .api
                        .call_json("GET", &format!("sums/state?where=k = '{key}'"))
                }
                2 | 3 => {
                    send_changes(&daemon.api, &id.to_string());
                    records.retain(|&(other_id, ..)| other_id != id);
                }
                _ => {
                    send_changes(&daemon.api, &format!("{id} {key} {value}"));
                    records.retain(|&(other_id, ..)| other_id != id);
                    records.push((id, key, value));
                }
            }
        }
        drop(daemon);

        let mut groups = BTreeMap::<u64, Vec<i64>>::new();
        for &(_, key, value) in &records {
            groups.entry(key).or_default().push(value);
        }
        let format_row = |(key, values): (&u64, &Vec<i64>)| {
            format!("{key} {}", format_results(values, is_recomputed))
        };
        let expected: Vec<_> = groups.iter().map(format_row).collect();
        let daemon = DaemonProcess::start(&case);
        let names = ["k", "n", "total", "small", "high", "all"];
        assert_eq!(
            read_fields(&daemon.api, "sums/state", &names),
            expected.join(" | ")
        );
    }
}

#[test]
fn subtracted_results_survive_kills() {
    for cell_type in CELL_TYPES {
        assert_matches_model_across_kills(cell_type, false);
    }
}

#[test]
fn recomputed_results_survive_kills() {
    for cell_type in CELL_TYPES {
        assert_matches_model_across_kills(cell_type, true);
    }
}
