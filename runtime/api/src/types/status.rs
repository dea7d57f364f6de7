//! The status of systems and cells.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// All systems of the daemon.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Systems")]
pub struct SystemList {
    /// The systems, ordered by name.
    pub systems: Vec<SystemStatus>,
}

/// The lifecycle state of a system.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    /// The system is restoring its checkpoint, reading its files or replaying its ingest log.
    Starting,
    /// The system accepts records.
    Running,
    /// An operator has paused the system.
    Paused,
    /// One of the system's budgets is exhausted.
    Full,
    /// The system cannot write to the store or resume from its checkpoint, and is retrying.
    Failed,
}

impl Condition {
    /// Returns the name that JSON and `weir status` use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Running => "running",
            Self::Paused => "paused",
            Self::Full => "full",
            Self::Failed => "failed",
        }
    }
}

/// The status of one system.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SystemStatus {
    /// The name of the system.
    pub name: String,
    /// The lifecycle state.
    pub condition: Condition,
    /// The reason that the system accepts no records, or else its last failure.
    pub problem: Option<String>,
    /// The number of restarts from a checkpoint, plus failed table refreshes, since the daemon
    /// started.
    pub failures: u64,
    /// The number of checkpoints since the daemon started.
    pub checkpoints: u64,
    /// The time since the last checkpoint, in seconds.
    pub checkpoint_age: f64,
    /// The duration of the last checkpoint, in seconds.
    pub checkpoint_seconds: f64,
    /// The size of the state that the last checkpoint wrote, excluding rollup tables.
    pub checkpoint_bytes: u64,
    /// The size of the saved state, excluding rollup tables.
    pub state_bytes: u64,
    /// The size of the ingest log.
    pub log_bytes: u64,
    /// The size of the rows that sinks have not yet delivered.
    pub unsent_bytes: u64,
    /// The size of the rows of past releases.
    #[serde(default)]
    pub release_bytes: u64,
    /// The number of past releases that `release_budget` has deleted early, and that would not have
    /// expired yet.
    #[serde(default)]
    pub evicted_releases: u64,
    /// The number of stored rejected rows.
    pub rejected_rows: u64,
    /// The size of the stored rejected rows.
    pub rejected_bytes: u64,
    /// The directory to which older rejected rows were moved from the store, if any were.
    pub rejected_files: Option<String>,
    /// The cells, in topological order.
    pub cells: Vec<CellStatus>,
}

/// The status and the schema of one cell.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct CellStatus {
    /// The name of the cell.
    pub name: String,
    /// The cell type.
    #[serde(rename = "type")]
    pub kind: String,
    /// The record counts, accumulated across restarts.
    pub records: RecordCounts,
    /// For a source: the number of nulls in each field since the last start or reload.
    #[serde(default)]
    pub null_counts: BTreeMap<String, u64>,
    /// The number of keys in the state at the last checkpoint, if the cell reports it.
    pub keys: Option<u64>,
    /// The approximate size of the queued input.
    pub queued_bytes: u64,
    /// For a sink: the number of rows not yet delivered.
    pub unsent: Option<u64>,
    /// For a sink or a polling source: whether its service or files are reachable.
    pub up: Option<bool>,
    /// For a polling source: the unread messages, or for files the unread bytes.
    pub lag: Option<u64>,
    /// The connector's current error.
    pub problem: Option<String>,
    /// The outgoing routes.
    pub routes: Vec<CellRoute>,
    /// The output fields.
    pub fields: Vec<CellField>,
    /// Whether `/state` can query the cell.
    pub keeps_results: bool,
    /// Whether the cell can be released and reset.
    pub takes_commands: bool,
    /// The fields that the results are grouped by.
    pub group_by: Vec<String>,
    /// For a rollup: the valid values of `per`.
    pub granularities: Vec<String>,
}

/// The number of a cell's records with each outcome.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Tally")]
pub struct RecordCounts {
    /// Input records: the sum of `passed`, `absorbed`, `filtered`, `duplicates` and `rejected`.
    pub received: u64,
    /// Records forwarded downstream.
    pub passed: u64,
    /// Records added to state, converted to a command, or written by a sink.
    pub absorbed: u64,
    /// Records dropped by a condition.
    pub filtered: u64,
    /// Records dropped as duplicates.
    pub duplicates: u64,
    /// Records sent as `Rejected`.
    pub rejected: u64,
    /// Output rows, sent as `Record` or `AggregationResult`.
    pub sent: u64,
}

/// A route from one cell to another.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RouteShape")]
pub struct CellRoute {
    /// The name of the receiving cell.
    pub to: String,
    /// The message types on the route.
    pub messages: Vec<String>,
    /// Whether the route provides the table of a join.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_table: bool,
}

/// An output field of a cell.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "FieldShape")]
pub struct CellField {
    /// The name of the field.
    pub name: String,
    /// The data type.
    #[serde(rename = "type")]
    pub ty: String,
}

impl From<weir_daemon::Condition> for Condition {
    fn from(condition: weir_daemon::Condition) -> Self {
        match condition {
            weir_daemon::Condition::Starting => Self::Starting,
            weir_daemon::Condition::Running => Self::Running,
            weir_daemon::Condition::Paused => Self::Paused,
            weir_daemon::Condition::Full => Self::Full,
            weir_daemon::Condition::Failed => Self::Failed,
        }
    }
}

impl From<weir_daemon::SystemStatus> for SystemStatus {
    fn from(status: weir_daemon::SystemStatus) -> Self {
        Self {
            name: status.name,
            condition: status.condition.into(),
            problem: status.problem,
            failures: status.failures,
            checkpoints: status.checkpoints,
            checkpoint_age: status.checkpoint_age,
            checkpoint_seconds: status.checkpoint_seconds,
            checkpoint_bytes: status.checkpoint_bytes,
            state_bytes: status.state_bytes,
            log_bytes: status.log_bytes,
            unsent_bytes: status.unsent_bytes,
            release_bytes: status.release_bytes,
            evicted_releases: status.evicted_releases,
            rejected_rows: status.rejected_rows,
            rejected_bytes: status.rejected_bytes,
            rejected_files: status.rejected_files,
            cells: status.cells.into_iter().map(CellStatus::from).collect(),
        }
    }
}

impl From<weir_daemon::CellStatus> for CellStatus {
    fn from(status: weir_daemon::CellStatus) -> Self {
        let shape = status.shape;
        let routes = shape.routes.into_iter().map(|route| CellRoute {
            to: route.to,
            messages: route.messages,
            is_table: route.is_table,
        });
        let fields = shape.fields.into_iter().map(|field| CellField {
            name: field.name,
            ty: field.ty,
        });
        Self {
            name: status.name,
            kind: status.kind,
            records: status.records.into(),
            null_counts: status.null_counts,
            keys: status.keys,
            queued_bytes: status.queued_bytes,
            unsent: status.unsent,
            up: status.up,
            lag: status.lag,
            problem: status.problem,
            routes: routes.collect(),
            fields: fields.collect(),
            keeps_results: shape.keeps_results,
            takes_commands: shape.takes_commands,
            group_by: shape.group_by,
            granularities: shape.granularities,
        }
    }
}

impl From<weir_core::RecordCounts> for RecordCounts {
    fn from(counts: weir_core::RecordCounts) -> Self {
        Self {
            received: counts.received,
            passed: counts.passed,
            absorbed: counts.absorbed,
            filtered: counts.filtered,
            duplicates: counts.duplicates,
            rejected: counts.rejected,
            sent: counts.sent,
        }
    }
}
