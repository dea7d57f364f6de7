//! The metrics that actors publish, so that a status request never waits for a blocked actor.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use weir_core::RecordCounts;
use weir_engine::{CellReport, Monitor};
use weir_store::QueueSize;

use crate::schema::SystemSchema;
use crate::status::{CellShape, CellStatus, Condition, SystemStatus};
use crate::stored::CheckpointMetadata;

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(15);

/// The health of an unbounded source.
#[derive(Clone, Default)]
pub(crate) struct SourceHealth {
    pub is_up: bool,
    pub lag: Option<u64>,
    pub error: Option<String>,
}

/// The metrics of one source actor or group member.
pub(crate) struct SourceMetrics {
    /// The source, as `SYSTEM/CELL`.
    path: String,
    schema: Arc<SystemSchema>,
    health: Mutex<SourceHealth>,
}

impl SourceMetrics {
    pub fn new(schema: &Arc<SystemSchema>, cell: &str) -> Self {
        Self {
            path: format!("{}/{cell}", schema.name),
            schema: schema.clone(),
            health: Mutex::default(),
        }
    }

    pub fn get_health(&self) -> SourceHealth {
        self.health.lock().clone()
    }

    /// Updates the health, and logs a change of `error`. A `lag` of `None` keeps the last value.
    pub fn report_health(&self, lag: Option<u64>, error: Option<&str>) {
        let error = error.map(|message| self.schema.secrets.redact_for_display(message));
        let mut health = self.health.lock();
        if error != health.error {
            match &error {
                Some(message) => tracing::warn!(source = self.path, "{message}; retrying"),
                None => tracing::info!(source = self.path, "the source has recovered"),
            }
        }
        *health = SourceHealth {
            is_up: error.is_none(),
            lag: lag.or(health.lag),
            error,
        };
    }
}

/// The metrics of one sink actor.
#[derive(Default)]
pub(crate) struct SinkMetrics(Mutex<SinkCounters>);

#[derive(Default)]
struct SinkCounters {
    /// The outbox size is signed, because a delivery may be counted before its checkpoint is.
    unsent_rows: i64,
    unsent_bytes: i64,
    /// The number of checkpoints that have added rows to the outbox.
    commit_count: u64,
    /// The number of rows that the sink's service has refused, cumulative over restarts.
    refused_rows: u64,
    last_delivery: Option<Instant>,
    error: Option<String>,
}

impl SinkMetrics {
    pub fn get_backlog(&self) -> QueueSize {
        let counters = self.0.lock();
        QueueSize {
            row_count: counters.unsent_rows.max(0) as u64,
            byte_count: counters.unsent_bytes.max(0) as u64,
        }
    }

    pub fn set_backlog(&self, size: QueueSize) {
        let mut counters = self.0.lock();
        counters.unsent_rows = size.row_count as i64;
        counters.unsent_bytes = size.byte_count as i64;
    }

    /// Adds rows that a checkpoint has committed to the backlog.
    pub fn record_commit(&self, size: QueueSize) {
        let mut counters = self.0.lock();
        counters.unsent_rows += size.row_count as i64;
        counters.unsent_bytes += size.byte_count as i64;
        counters.commit_count += 1;
    }

    pub fn get_commit_count(&self) -> u64 {
        self.0.lock().commit_count
    }

    /// Subtracts delivered rows from the backlog.
    pub fn record_delivery(&self, size: QueueSize) {
        let mut counters = self.0.lock();
        counters.unsent_rows -= size.row_count as i64;
        counters.unsent_bytes -= size.byte_count as i64;
        if size.row_count > 0 {
            counters.last_delivery = Some(Instant::now());
        }
    }

    /// Clears the backlog if no checkpoint has added rows since the outbox was found empty at
    /// `commit_count`. A commit that was reported as failed may have removed rows uncounted.
    pub fn record_empty_outbox(&self, commit_count: u64) {
        let mut counters = self.0.lock();
        if counters.commit_count == commit_count {
            counters.unsent_rows = counters.unsent_rows.min(0);
            counters.unsent_bytes = counters.unsent_bytes.min(0);
        }
    }

    pub fn get_last_delivery(&self) -> Option<Instant> {
        self.0.lock().last_delivery
    }

    pub fn set_refused_rows(&self, row_count: u64) {
        self.0.lock().refused_rows = row_count;
    }

    pub fn get_error(&self) -> Option<String> {
        self.0.lock().error.clone()
    }

    pub fn set_error(&self, error: Option<String>) {
        self.0.lock().error = error;
    }

    /// Fills in the sink's fields of `status`.
    fn apply_to(&self, status: &mut CellStatus) {
        status.unsent = Some(self.get_backlog().row_count);
        status.problem = self.get_error();
        status.up = Some(status.problem.is_none());
        // The engine counts each row as absorbed when the row is queued.
        let refused_rows = self.0.lock().refused_rows.min(status.records.absorbed);
        status.records.absorbed -= refused_rows;
        status.records.rejected += refused_rows;
    }
}

/// The metrics of one system. They outlive its restarts and reloads.
pub(crate) struct SystemMetrics(Mutex<Gauges>);

/// The values of [`SystemMetrics`]. The lock must not be held across a blocking call.
pub(crate) struct Gauges {
    /// All fields but `cells`, `checkpoint_age` and `unsent_bytes`, which are computed on demand.
    pub status: SystemStatus,
    /// `None` before the first start, and while another daemon is the leader.
    pub monitor: Option<Monitor>,
    /// In a group, the monitor of the cells that process this member's partitions.
    pub member_monitor: Option<Monitor>,
    pub sources: BTreeMap<String, Arc<SourceMetrics>>,
    pub sinks: BTreeMap<String, Arc<SinkMetrics>>,
    /// When the supervisor last started to wait for a message.
    pub last_heartbeat: Instant,
    key_counts: BTreeMap<String, u64>,
    /// The counts of the last checkpoint, which are reported while `monitor` is `None`.
    record_counts: BTreeMap<String, RecordCounts>,
    last_checkpoint: Instant,
}

impl Gauges {
    pub fn record_checkpoint(&mut self, metadata: &CheckpointMetadata, state_bytes: u64) {
        self.key_counts = metadata
            .cells
            .iter()
            .filter_map(|(name, cell)| Some((name.clone(), cell.key_count?)))
            .collect();
        self.record_counts = metadata.progress.counts.clone();
        self.last_checkpoint = Instant::now();
        self.status.state_bytes = state_bytes;
    }

    /// Returns whether `cell` is known to have had no keys at the last checkpoint.
    pub fn is_cell_empty(&self, cell: &str) -> bool {
        self.key_counts.get(cell) == Some(&0)
    }

    pub fn set_failed(&mut self, message: String) {
        self.status.condition = Condition::Failed;
        self.status.problem = Some(message);
    }

    pub fn set_rejected_size(&mut self, size: QueueSize) {
        self.status.rejected_rows = size.row_count;
        self.status.rejected_bytes = size.byte_count;
    }

    pub fn subtract_rejected_size(&mut self, size: QueueSize) {
        self.status.rejected_rows = self.status.rejected_rows.saturating_sub(size.row_count);
        self.status.rejected_bytes = self.status.rejected_bytes.saturating_sub(size.byte_count);
    }

    pub fn sum_unsent_bytes(&self) -> u64 {
        self.sinks
            .values()
            .map(|sink| sink.get_backlog().byte_count)
            .sum()
    }
}

impl SystemMetrics {
    pub fn new(status: SystemStatus) -> Self {
        Self(Mutex::new(Gauges {
            status,
            monitor: None,
            member_monitor: None,
            sources: BTreeMap::new(),
            sinks: BTreeMap::new(),
            last_heartbeat: Instant::now(),
            key_counts: BTreeMap::new(),
            record_counts: BTreeMap::new(),
            last_checkpoint: Instant::now(),
        }))
    }

    pub fn lock(&self) -> MutexGuard<'_, Gauges> {
        self.0.lock()
    }

    pub fn get_condition(&self) -> Condition {
        self.lock().status.condition
    }

    /// Returns whether the system has not failed, and its supervisor has not been blocked for
    /// longer than `HEARTBEAT_TIMEOUT`.
    pub fn is_ready(&self) -> bool {
        let gauges = self.lock();
        gauges.status.condition != Condition::Failed
            && gauges.last_heartbeat.elapsed() < HEARTBEAT_TIMEOUT
    }

    pub fn build_status(&self, schema: &SystemSchema) -> SystemStatus {
        let gauges = self.lock();
        let reports = list_cell_reports(gauges.monitor.as_ref());
        let member_reports = list_cell_reports(gauges.member_monitor.as_ref());
        let mut cells = Vec::new();
        for (index, cell) in schema.cells.iter().enumerate() {
            let live_counts = reports.get(index).map(|report| &report.counts);
            let counts = live_counts.or(gauges.record_counts.get(&cell.name));
            let own_reports = reports
                .iter()
                .chain(&member_reports)
                .filter(|report| report.name == cell.name);
            let mut status = CellStatus {
                name: cell.name.clone(),
                kind: cell.kind.clone(),
                records: counts.copied().unwrap_or_default(),
                null_counts: sum_null_counts(&cell.shape, own_reports),
                keys: gauges.key_counts.get(&cell.name).copied(),
                queued_bytes: gauges
                    .monitor
                    .as_ref()
                    .map_or(0, |monitor| monitor.queued_bytes(index) as u64),
                shape: cell.shape.clone(),
                unsent: None,
                up: None,
                lag: None,
                problem: None,
            };
            if let Some(sink) = gauges.sinks.get(&cell.name) {
                sink.apply_to(&mut status);
            }
            if let Some(source) = gauges.sources.get(&cell.name) {
                let health = source.get_health();
                status.up = Some(health.is_up);
                status.lag = health.lag;
                status.problem = health.error;
            }
            cells.push(status);
        }
        SystemStatus {
            cells,
            checkpoint_age: gauges.last_checkpoint.elapsed().as_secs_f64(),
            unsent_bytes: gauges.sum_unsent_bytes(),
            ..gauges.status.clone()
        }
    }
}

fn list_cell_reports(monitor: Option<&Monitor>) -> Vec<CellReport> {
    monitor
        .map(|monitor| monitor.report().cells)
        .unwrap_or_default()
}

/// Returns the null count of each field of a cell, summed over its `reports`.
fn sum_null_counts<'a>(
    shape: &CellShape,
    reports: impl Iterator<Item = &'a CellReport>,
) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    for report in reports {
        for (field, count) in shape.fields.iter().zip(&report.null_counts) {
            *counts.entry(field.name.clone()).or_default() += count;
        }
    }
    counts
}
