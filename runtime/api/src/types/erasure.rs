//! The request and the response of an erasure.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The key to erase.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EraseRequest {
    /// One field name, with a string, an integer or a boolean as its value.
    pub key: BTreeMap<String, serde_json::Value>,
}

/// What an erasure has removed.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct EraseResponse {
    /// The counts of each cell that is keyed by the field, or had stored rows with the value.
    pub cells: BTreeMap<String, ErasedCounts>,
    /// The cells that could not be searched, and may still hold the value.
    pub unsearchable: Vec<String>,
    /// The number of scoped tokens that were revoked because their condition had the value, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked_tokens: Option<u64>,
}

/// What an erasure has removed from one cell.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct ErasedCounts {
    /// The number of groups, buckets or keys of the state.
    pub groups: u64,
    /// The number of rows of past releases.
    pub released_rows: u64,
    /// The number of rejected rows.
    pub rejected_rows: u64,
}

impl From<weir_daemon::ErasureReport> for EraseResponse {
    fn from(report: weir_daemon::ErasureReport) -> Self {
        let cells = report.cells.into_iter().map(|(cell, counts)| {
            let counts = ErasedCounts {
                groups: counts.group_count,
                released_rows: counts.released_row_count,
                rejected_rows: counts.rejected_row_count,
            };
            (cell, counts)
        });
        Self {
            cells: cells.collect(),
            unsearchable: report.unsearchable_cells.into_iter().collect(),
            revoked_tokens: Some(report.revoked_token_count).filter(|&count| count > 0),
        }
    }
}
