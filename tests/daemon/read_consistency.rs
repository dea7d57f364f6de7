//! Each read includes all acknowledged records.

use super::{SUMS, TestDaemon, http_source_spec, sum_by_key_case};
use crate::support::TestCase;

#[test]
fn release_of_an_acknowledged_trigger_record_is_readable() {
    let trigger = "[cells.control]\ntype = 'trigger'\nrelease_when = 'v = 0'\nreset_when = 'v = 0'\n\
                   route = { Record = 'sums', AggregationRelease = 'sums', AggregationReset = 'sums' }\n";
    let daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'control'") + trigger + SUMS,
    ));
    for number in 1..=20 {
        daemon.send_records(&format!("a {number}, a 0"));
        if number % 2 == 0 {
            assert_eq!(
                daemon.call_json("GET", "sums/releases")["releases"]
                    .as_array()
                    .unwrap()
                    .len(),
                number
            );
        }
        assert_eq!(
            daemon.call_rows("GET", &format!("sums/releases/{number}")),
            format!("a {number}")
        );
    }
}

#[test]
fn status_counts_acknowledged_records() {
    let daemon = TestDaemon::start(sum_by_key_case(""));
    for request_count in 1..=20 {
        daemon.send_records(&["a 1"; 500].join(","));
        assert_eq!(
            daemon.get_status()["cells"][1]["records"]["absorbed"],
            500 * request_count
        );
    }
}
