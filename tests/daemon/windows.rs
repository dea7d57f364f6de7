//! Chained and filled windows in a daemon.

use super::{TestDaemon, http_source_spec};
use crate::support::{OUT, TestCase};

const MINUTES: &str = "[cells.minutes]
                       type = 'window'
                       time = 'ts'
                       size = '1m'
                       wait = '0s'
                       select.v = 'sum(v)'\n";

/// Routes the results of [`MINUTES`] to a window of hours.
const HOURS: &str = "route.AggregationResult = 'hours'
                     [cells.hours]
                     type = 'window'
                     time = 'window_start'
                     size = '1h'
                     wait = '0s'
                     select.v = 'sum(v)'
                     route.AggregationResult = 'out'";

#[test]
fn downstream_window_closes_when_input_is_idle_after_a_restart() {
    let mut daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'minutes'") + MINUTES + HOURS + OUT,
    ));
    daemon.send_records("a 1 11:58:00, a 2 11:59:00");
    daemon.restart();
    assert_eq!(
        daemon.call_rows("GET", "hours/state"),
        "11:00:00 12:00:00 1"
    );
    daemon.set_clock("12:10:00");
    assert_eq!(daemon.call_rows("GET", "hours/state"), "");
    assert_eq!(daemon.call_rows("GET", "/v1/systems/spec/rejected"), "");
    assert_eq!(daemon.stop_and_read_output(), "11:00:00 12:00:00 3");
}

#[test]
fn historical_batch_after_an_idle_start_is_not_late_downstream() {
    let daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'minutes'") + MINUTES + HOURS + OUT,
    ));
    daemon.set_clock("12:10:00");
    assert_eq!(daemon.call_rows("GET", "hours/state"), "");
    daemon.send_records("a 1 08:00:00, a 2 08:01:00");
    daemon.send_records("a 4 08:02:00");
    assert_eq!(
        daemon.call_rows("GET", "hours/state"),
        "08:00:00 09:00:00 3"
    );
}

#[test]
fn first_record_from_1970_does_not_stop_a_filled_window() {
    let fill = "group_by = ['k']\nfill.v = '0'\nroute.AggregationResult = 'out'";
    let mut daemon = TestDaemon::start(TestCase::new(
        http_source_spec("'minutes'") + MINUTES + fill + OUT,
    ));
    daemon.send_records("outlier 1 1970-01-01T00:00:00Z");
    daemon.send_records("a 2 11:50:00");
    daemon.restart();
    daemon.send_records("a 4 11:52:00");
    assert_eq!(
        daemon.call_rows("GET", "minutes/state"),
        "11:52:00 11:53:00 a 4"
    );
    let expected = "1970-01-01T00:00:00 1970-01-01T00:01:00 outlier 1 | \
                    11:50:00 11:51:00 a 2 | \
                    11:51:00 11:52:00 a 0";
    assert_eq!(daemon.stop_and_read_output(), expected);
}
