//! Releases, resets and expiry by key.

mod daemon;
mod downstream;
mod expiry;
mod lua;
mod model;
mod spilled_releases;
mod triggers;
mod typed;

use std::sync::Arc;

use crate::daemon::TestDaemon;
use crate::support::TestCase;

/// Starts a daemon for which no delay of the test counts as downtime.
fn start_daemon(case: TestCase) -> TestDaemon {
    TestDaemon::start_with(case, |settings, _| settings.watchdog_clock = Arc::new(|| 0))
}
