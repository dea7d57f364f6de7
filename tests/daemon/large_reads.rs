//! Queries of many groups: sorted pages, and clients that do not read.

use std::cmp::Reverse;
use std::io::Read;

use super::{SUMS, TestDaemon, assert_response, http_source_spec};
use crate::support::TestCase;

fn start_daemon(order_by: &str, rows: impl Iterator<Item = String>) -> TestDaemon {
    let spec = http_source_spec("'sums'") + &SUMS.replace("order_by = ['k']", order_by);
    let daemon = TestDaemon::start(TestCase::new(spec));
    let body = "k,v,ts\n".to_owned() + &rows.map(|row| row + ",\n").collect::<String>();
    let headers = [("Content-Type", "text/csv")];
    let response = daemon.try_call("POST", "in/records", &headers, body.as_bytes());
    assert_response(response.unwrap(), 200, &[]);
    daemon
}

#[test]
fn pages_of_a_sorted_query_match_the_model() {
    let mut groups: Vec<_> = (0..70_000_u64)
        .map(|index| (format!("key{index}"), index * 7919 % 1000))
        .collect();
    let rows = groups.iter().map(|(key, total)| format!("{key},{total}"));
    let daemon = start_daemon("order_by = ['total desc']", rows);
    groups.sort_by_key(|(key, total)| (Reverse(*total), key.clone()));

    for (max_total, offset, limit) in [
        (1000, 0, 10),
        (1000, 65, 10),
        (500, 3, 200),
        (1, 60, 20),
        (1000, 0, 0),
    ] {
        let matching = groups.iter().filter(|(_, total)| *total < max_total);
        let page = matching.skip(offset).take(limit);
        let expected: Vec<_> = page.map(|(key, total)| format!("{key} {total}")).collect();
        let path = format!("sums/state?where={max_total} > total&offset={offset}&limit={limit}");
        assert_eq!(
            daemon.call_rows("GET", &path),
            expected.join(" | "),
            "{path}"
        );
    }
}

/// Each response is larger than the socket buffers, and there are more of them than may run at once.
#[test]
fn stalled_clients_block_no_request_and_receive_their_snapshots() {
    const KEY_COUNT: usize = 40_000;
    let daemon = start_daemon("", (0..KEY_COUNT).map(|key| format!("{key:0400},1")));
    let mut stalled_responses = Vec::new();
    for index in 0..4 {
        stalled_responses.push(
            daemon
                .send_request("GET", "sums/state?format=csv", &[], b"")
                .unwrap(),
        );
        daemon.send_records(&format!("new{index} 1"));
    }

    for (index, response) in stalled_responses.into_iter().enumerate() {
        let mut body = String::new();
        response
            .into_body()
            .into_reader()
            .read_to_string(&mut body)
            .unwrap();
        assert_eq!(
            body.lines().filter(|line| line.ends_with(",1")).count(),
            KEY_COUNT + index
        );
    }
}
