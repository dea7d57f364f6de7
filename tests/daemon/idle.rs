//! A system that is suspended because it has no work.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use super::downtime::create_expiring_case;
use super::{DaemonProcess, SUMS, TestDaemon, http_source_spec, sum_by_key_case, wait_until};
use crate::live::parse_instant;
use crate::support::{OUT, TestCase};

/// From this time on, the watchdog clock shows that the process was suspended.
const STALL_END: &str = "2026-06-01T00:00:00Z";

struct IdleDaemon {
    daemon: TestDaemon,
    /// How often the idle monitor has read the watchdog clock.
    check_count: Arc<AtomicUsize>,
    is_out_of_memory: Arc<AtomicBool>,
}

impl IdleDaemon {
    /// Starts `case`, sends one record with an idempotency key, and waits for the suspension.
    fn start(case: TestCase) -> Self {
        let check_count = Arc::new(AtomicUsize::new(0));
        let shared_count = check_count.clone();
        let daemon = TestDaemon::start_with(case, |settings, _| {
            let clock = settings.options.clock.clone();
            settings.checkpoint_every = Duration::ZERO;
            settings.watchdog_clock = Arc::new(move || {
                let is_monitor = std::thread::current().name() == Some("weir-idle");
                shared_count.fetch_add(usize::from(is_monitor), SeqCst);
                i64::from(clock() >= parse_instant(STALL_END)) << 40
            });
        });
        daemon.post_with_key("in/records", "key", "a 1");
        let idle = Self {
            is_out_of_memory: daemon.settings.budgets.is_out_of_memory.clone(),
            daemon,
            check_count,
        };
        idle.wait_for_checks(1);
        idle
    }

    fn wait_for_checks(&self, count: usize) {
        let target_count = self.check_count.load(SeqCst) + count;
        wait_until(|| self.check_count.load(SeqCst) >= target_count);
    }
}

#[test]
fn idle_time_before_a_stall_is_not_downtime() {
    let idle = IdleDaemon::start(sum_by_key_case(""));
    idle.daemon.set_clock("2026-05-06T00:00:00Z");
    idle.wait_for_checks(2);
    idle.daemon.set_clock(STALL_END);
    idle.daemon.post_with_key("in/records", "key", "a 1");
    assert_eq!(idle.daemon.get_sums(), "a 2");
}

#[test]
fn stall_of_a_suspended_system_is_downtime() {
    let idle = IdleDaemon::start(sum_by_key_case(""));
    idle.daemon.set_clock(STALL_END);
    idle.daemon.post_with_key("in/records", "key", "a 1");
    assert_eq!(idle.daemon.get_sums(), "a 1");
}

#[test]
fn timer_wakes_a_suspended_system() {
    let timer = "[cells.tick]\ntype = 'timer'\nevery = '1h'\nroute.AggregationRelease = 'sums'\n";
    let spec =
        http_source_spec("'sums'") + SUMS + "route.AggregationResult = 'out'\n" + timer + OUT;
    let IdleDaemon { mut daemon, .. } = IdleDaemon::start(TestCase::new(spec));
    daemon.set_clock("13:00:00");
    let output_path = daemon.case.path("out.jsonl");
    wait_until(|| output_path.metadata().is_ok_and(|file| file.len() > 0));
    assert_eq!(daemon.stop_and_read_output(), "a 1");
}

#[test]
fn exceeded_budget_changes_the_condition_of_a_suspended_system() {
    let idle = IdleDaemon::start(sum_by_key_case(""));
    idle.is_out_of_memory.store(true, SeqCst);
    wait_until(|| idle.daemon.get_status()["condition"] == "full");
}

#[cfg(target_os = "linux")]
#[test]
fn cells_have_no_threads_while_idle_and_keep_their_state() {
    let mut case = create_expiring_case();
    case.spec = case.spec.replace("idle = '10s'", "idle = '1s'");
    let flags = ["--checkpoint-every", "100ms"];
    let daemon = DaemonProcess::spawn(&mut DaemonProcess::serve_command(&case, &flags)).unwrap();
    daemon.api.send_records("a 1 12:00:59");
    let has_cell_threads = || {
        let mut threads = std::fs::read_dir(format!("/proc/{}/task", daemon.child.id())).unwrap();
        threads.any(|thread| {
            let name = std::fs::read_to_string(thread.unwrap().path().join("comm"));
            name.is_ok_and(|name| name.starts_with("weir-actors"))
        })
    };
    wait_until(|| !has_cell_threads());

    daemon.api.send_records("a 1 12:30:00, a 2 12:30:00");
    assert_eq!(daemon.api.get_sums(), "a 3");
    assert_eq!(daemon.terminate(), Some(0));
}
