//! Checkpoints of aggregate calls that keep every value.

use std::ops::Range;
use std::time::Duration;

use super::{TestDaemon, assert_response, http_source_spec};
use crate::support::TestCase;

const SELECT: &str = "
group_by = ['k']
select.values = 'count(distinct v)'
select.middle = 'median(v)'
select.common = 'mode(v)'
select.size = 'length(cast(list(v) as string))'
";

/// Sends `values` for one key, takes a checkpoint, and returns its size.
fn measure_checkpoint(daemon: &TestDaemon, values: Range<u32>) -> u64 {
    let rows = values.map(|value| format!("a,{value},2026-05-04T12:00:00Z\n"));
    let body = "k,v,ts\n".to_owned() + &rows.collect::<String>();
    let headers = [("Content-Type", "text/csv")];
    let response = daemon.try_call("POST", "in/records", &headers, body.as_bytes());
    assert_response(response.unwrap(), 200, &[]);
    let status = daemon.call_json("POST", "/v1/systems/spec/resume");
    status["checkpoint_bytes"].as_u64().unwrap()
}

#[test]
fn checkpoint_stores_only_the_new_values_of_a_large_group() {
    for cell in [
        "type = 'aggregate'",
        "type = 'window'\ntime = 'ts'\nsize = '1h'\nwait = '1h'",
        "type = 'window'\ntime = 'ts'\ngap = '1h'\nwait = '1h'",
    ] {
        let spec = format!("{}[cells.cell]\n{cell}{SELECT}", http_source_spec("'cell'"));
        let mut daemon = TestDaemon::start_with(TestCase::new(spec), |settings, _| {
            settings.checkpoint_every = Duration::from_secs(3600);
        });
        assert!(measure_checkpoint(&daemon, 1000..6000) > 50_000, "{cell}");
        // The first checkpoint had no values, so the second may have been a large delta.
        measure_checkpoint(&daemon, 6000..6010);
        assert!(measure_checkpoint(&daemon, 6010..6020) < 1000, "{cell}");
        daemon.restart();
        assert!(measure_checkpoint(&daemon, 6019..6020) < 1000, "{cell}");
        daemon.restart();

        // Each of the 5,021 values has four digits and a separator.
        let rows = daemon.call_rows("GET", "cell/state");
        assert!(rows.ends_with("a 5020 3510.0 6019 25106"), "{cell}: {rows}");
    }
}
