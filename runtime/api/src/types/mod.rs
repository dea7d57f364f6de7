//! The JSON bodies of version 1 of the API.
//!
//! These structs are separate from the daemon's types, so that an internal change cannot alter the
//! wire format. Their field names are the JSON keys, and their doc comments are the descriptions
//! in the OpenAPI document.

mod erasure;
mod retry;
mod status;
mod tokens;

pub use erasure::{EraseRequest, EraseResponse, ErasedCounts};
pub use retry::{RetryResponse, SkippedRows};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use status::{
    CellField, CellRoute, CellStatus, Condition, RecordCounts, SystemList, SystemStatus,
};
pub use tokens::{TokenInfo, TokenList, TokenRequest, TokenResponse};
use weir_core::Value;
use weir_store::ReleaseEntry;

/// The body of an error response. The request has had no effect.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Failure")]
pub struct ErrorResponse {
    /// The cause, and how to fix it.
    pub error: String,
    /// If a malformed record caused the error: its position in the body and what is wrong with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed_record: Option<String>,
}

impl ErrorResponse {
    /// Creates a response with the message `error`.
    pub fn new(error: String) -> Self {
        Self {
            error,
            malformed_record: None,
        }
    }
}

/// The result of posting records. All of the records are durable.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Taken")]
pub struct IngestResponse {
    /// The number of valid records.
    pub records: u64,
    /// The number of malformed records, which were sent to `route.Rejected`. With `duplicates`, the
    /// number of rejections in all cells.
    pub rejected: u64,
    /// With `wait=processed`, the number of duplicates in all cells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub duplicates: Option<u64>,
    /// For CSV, the number of lines up to and including the header.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_lines: Option<u64>,
}

impl From<weir_daemon::IngestResponse> for IngestResponse {
    fn from(response: weir_daemon::IngestResponse) -> Self {
        Self {
            records: response.records,
            rejected: response.rejected,
            duplicates: response.duplicates,
            header_lines: response.header_lines,
        }
    }
}

/// One reset of a cell.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reset {
    /// The release number.
    pub release: u64,
    /// The time of the reset, in RFC 3339.
    pub at: String,
    /// Whether the results were also released.
    pub released: bool,
    /// The number of discarded groups.
    pub groups: u64,
    /// The condition that selected the groups, or null if the reset applied to all.
    #[serde(rename = "where", default)]
    pub condition: Option<String>,
}

impl From<&ReleaseEntry> for Reset {
    fn from(entry: &ReleaseEntry) -> Self {
        Self {
            release: entry.command.number,
            at: Value::Time(entry.applied_at).to_string(),
            released: entry.command.release,
            groups: entry.row_count,
            condition: entry.command.condition.clone(),
        }
    }
}

/// The resets of the last 30 days.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Resets")]
pub struct ResetList {
    /// The resets, oldest first.
    pub releases: Vec<Reset>,
}

/// The changes that a reload has applied, or that a dry run would apply.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Reloaded")]
pub struct ReloadResponse {
    /// The new systems.
    pub added: Vec<String>,
    /// The systems whose spec has changed, or whose files were read again.
    pub reloaded: Vec<String>,
    /// The systems that no spec defines any longer.
    pub removed: Vec<String>,
    /// Notes on discarded state, on aggregate calls that count only future records, and on results
    /// that change for past records.
    pub notes: Vec<String>,
}

impl From<weir_daemon::Reloaded> for ReloadResponse {
    fn from(changes: weir_daemon::Reloaded) -> Self {
        Self {
            added: changes.added,
            reloaded: changes.reloaded,
            removed: changes.removed,
            notes: changes.notes,
        }
    }
}
