//! The configuration of a daemon.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use weir_engine::{Clock, Options};
use weir_store::Server;

const MIN_SESSION_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_SESSION_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// The maximum number of bytes that each system may have in the store.
#[derive(Clone, Debug)]
pub struct Budgets {
    /// The limit for cell state, excluding rollup tables. With [`Self::DISK_LIMIT`], the free space
    /// of the state directory decides.
    pub state: u64,
    /// The limit for past releases. Above it, the oldest are deleted early.
    pub releases: u64,
    /// The limit for the ingest log. A checkpoint starts at a quarter of it, and above it,
    /// records wait for the commit.
    pub log: u64,
    /// The limit for rejected rows. Above it, the oldest rows are moved to files.
    pub rejected: u64,
    /// The limit for rows that sinks have not delivered yet.
    pub unsent: u64,
    /// Set by the embedding program. While it is true, no system accepts records.
    pub is_out_of_memory: Arc<AtomicBool>,
}

impl Budgets {
    /// The budget that only the free disk space limits.
    pub const DISK_LIMIT: u64 = u64::MAX;
}

/// The specs that a daemon serves, and its options.
#[derive(Clone)]
pub struct Settings {
    /// Spec files, and directories of spec files. Each reload reads them again.
    pub specs: Vec<PathBuf>,
    /// Parameter names and values. Each spec receives the parameters that it uses.
    pub params: Vec<(String, String)>,
    /// The state directory.
    pub state: PathBuf,
    /// The PostgreSQL database that holds the state, instead of a file in the state directory.
    pub store: Option<Server>,
    /// Whether `store` is shared with other daemons, which then form a group.
    pub is_shared: bool,
    /// The engine's options.
    pub options: Options,
    /// Measures how long a system was stalled or suspended. The default is the machine's clock,
    /// even if `options` has another clock.
    pub watchdog_clock: Clock,
    /// The maximum time that a record stays in the log before a checkpoint includes it.
    pub checkpoint_every: Duration,
    /// The limits at which a system stops accepting records.
    pub budgets: Budgets,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            specs: Vec::new(),
            params: Vec::new(),
            state: "weir-state".into(),
            store: None,
            is_shared: false,
            options: Options::default(),
            watchdog_clock: Options::default().clock,
            checkpoint_every: Duration::from_secs(5),
            budgets: Budgets {
                state: Budgets::DISK_LIMIT,
                releases: Budgets::DISK_LIMIT,
                log: 128 << 20,
                rejected: 256 << 20,
                unsent: 1 << 30,
                is_out_of_memory: Arc::default(),
            },
        }
    }
}

impl Settings {
    /// Returns how long an unresponsive daemon keeps its leadership and its locks, or `None` if
    /// the daemon is not in a group.
    pub(crate) fn get_session_timeout(&self) -> Option<Duration> {
        let timeout = self.checkpoint_every.saturating_mul(3);
        self.is_shared
            .then(|| timeout.clamp(MIN_SESSION_TIMEOUT, MAX_SESSION_TIMEOUT))
    }

    /// Returns the wall-clock time, in microseconds since the Unix epoch.
    pub(crate) fn read_clock(&self) -> i64 {
        (self.options.clock)()
    }
}
