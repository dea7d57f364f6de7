//! The status of a system, as the HTTP API reports it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{Port, RecordCounts};
use weir_spec::{Node, Plan};

/// Whether a system accepts records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    /// The system is reading its checkpoint, its input files or its log.
    #[default]
    Starting,
    /// The system accepts records.
    Running,
    /// The system was paused by a request.
    Paused,
    /// The system has exceeded one of its budgets.
    Full,
    /// The system cannot write to the store or restart from its checkpoint, and is retrying.
    Failed,
}

/// The status of one system.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SystemStatus {
    /// The system's name.
    pub name: String,
    /// Whether the system accepts records.
    pub condition: Condition,
    /// Why the system accepts no records, or else its last failure.
    pub problem: Option<String>,
    /// The number of restarts and failed table refreshes since the daemon started.
    pub failures: u64,
    /// The number of checkpoints since the daemon started.
    pub checkpoints: u64,
    /// The seconds since the last checkpoint.
    pub checkpoint_age: f64,
    /// The duration of the last checkpoint, in seconds.
    pub checkpoint_seconds: f64,
    /// The bytes of state that the last checkpoint wrote, excluding rollup tables.
    pub checkpoint_bytes: u64,
    /// The bytes of saved state, excluding rollup tables.
    pub state_bytes: u64,
    /// The bytes in the ingest log.
    pub log_bytes: u64,
    /// The bytes that sinks have not delivered yet.
    pub unsent_bytes: u64,
    /// The size of the rows of past releases.
    pub release_bytes: u64,
    /// The number of past releases that `release_budget` has deleted early, and that would not have
    /// expired yet.
    pub evicted_releases: u64,
    /// The number of rejected rows in the store.
    pub rejected_rows: u64,
    /// The bytes of rejected rows in the store.
    pub rejected_bytes: u64,
    /// The directory with the older rejected rows, if any have been moved out of the store.
    pub rejected_files: Option<String>,
    /// The cells, in topological order.
    pub cells: Vec<CellStatus>,
}

/// The status of one cell.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CellStatus {
    /// The cell's name.
    pub name: String,
    /// The cell's type.
    #[serde(rename = "type")]
    pub kind: String,
    /// The cell's record counts, cumulative over restarts.
    pub records: RecordCounts,
    /// For a source: the number of nulls in each field since the last start or reload.
    #[serde(default)]
    pub null_counts: BTreeMap<String, u64>,
    /// The number of groups or keys at the last checkpoint, if the cell counts them.
    pub keys: Option<u64>,
    /// The approximate number of bytes in the cell's input channels.
    pub queued_bytes: u64,
    /// For a sink: the number of rows that it has not delivered yet.
    pub unsent: Option<u64>,
    /// For a sink or an unbounded source: whether its service or its files are healthy.
    pub up: Option<bool>,
    /// For an unbounded source: the unread messages, or for files the unread bytes.
    pub lag: Option<u64>,
    /// The current error of the source or sink.
    pub problem: Option<String>,
    /// The cell's definition.
    #[serde(flatten)]
    pub shape: CellShape,
}

/// The definition of a cell, as derived from the spec.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CellShape {
    /// The cell's outgoing routes.
    pub routes: Vec<RouteShape>,
    /// The fields of the cell's output.
    pub fields: Vec<FieldShape>,
    /// Whether the cell has a `/state` route.
    pub keeps_results: bool,
    /// Whether the cell can be released and reset.
    pub takes_commands: bool,
    /// The fields that the results are grouped by.
    pub group_by: Vec<String>,
    /// For a rollup: the valid values of `per`.
    pub granularities: Vec<String>,
}

/// A route from one cell to another.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RouteShape {
    /// The receiving cell.
    pub to: String,
    /// The message types that the route carries.
    pub messages: Vec<String>,
    /// Whether the route provides the table of a join.
    #[serde(default)]
    pub is_table: bool,
}

/// One field of a cell's output.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FieldShape {
    /// The field's name.
    pub name: String,
    /// The field's type.
    #[serde(rename = "type")]
    pub ty: String,
}

impl CellShape {
    pub(crate) fn from_node(node: &Node, plan: &Plan) -> Self {
        let routes = node.routes.iter().map(|route| RouteShape {
            to: plan.nodes[route.to].name.clone(),
            messages: route
                .messages(&node.contract)
                .map(|sent| sent.to_string())
                .collect(),
            is_table: route.port == Port::Table,
        });
        let fields = node.built.fields.iter().map(|field| FieldShape {
            name: field.name.clone(),
            ty: field.ty.to_string(),
        });
        let properties = &node.built.properties;
        Self {
            routes: routes.collect(),
            fields: fields.collect(),
            keeps_results: node.contract.is_aggregate(),
            takes_commands: properties.is_releasable,
            group_by: properties.group_by.clone(),
            granularities: properties
                .granularities
                .iter()
                .map(|&unit| unit.to_owned())
                .collect(),
        }
    }
}
