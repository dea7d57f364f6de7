//! A timer whose ticks take longer than its period.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::SeqCst};
use std::time::Duration;

use weir_core::time::HOUR;

use super::gate_cell::{Gate, create_registry};
use super::{SUMS, TestDaemon, http_source_spec, wait_until};
use crate::live::parse_instant;
use crate::support::{OUT, TestCase};

const TIMER: &str = "[cells.tick]
                     type = 'timer'
                     every = '1h'
                     route.AggregationRelease = 'sums'
                     route.AggregationReset = 'sums'\n";

#[test]
fn query_completes_while_each_deferred_record_makes_a_tick_due() {
    let gate = Gate::create();
    // Records are deferred during a tick of more than 100 ms.
    gate.set_input_delay(Duration::from_millis(160));
    let sums = format!("{SUMS}route.AggregationResult = 'gate'\n");
    let case = TestCase {
        registry: create_registry,
        ..TestCase::new(http_source_spec("'sums'") + &sums + &gate.format_spec("out") + TIMER + OUT)
    };
    let sent_count = Arc::new(AtomicI64::new(0));
    let mut daemon = TestDaemon::start_with(case, |settings, _| {
        let (start_time, sent_count) = (parse_instant("12:00:00"), sent_count.clone());
        settings.options.clock = Arc::new(move || start_time + sent_count.load(SeqCst) * HOUR);
        settings.watchdog_clock = Arc::new(|| 0);
    });

    let is_done = AtomicBool::new(false);
    let api = &daemon.api;
    let response = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                api.send_records("a 1");
                sent_count.fetch_add(1, SeqCst);
                std::thread::sleep(Duration::from_millis(20));
            }
        });
        wait_until(|| sent_count.load(SeqCst) >= 4);
        let response = api.try_call("GET", "sums/state", &[], b"");
        is_done.store(true, SeqCst);
        response
    });
    assert_eq!(response.unwrap().status, 200);

    daemon.stop();
    let rows = daemon.case.read_rows("out.jsonl");
    let total: i64 = rows.iter().map(|row| row["total"].as_i64().unwrap()).sum();
    assert_eq!(total, sent_count.load(SeqCst));
}
