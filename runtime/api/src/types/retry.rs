//! The response to a retry of the rejected rows.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a retry has done with the rejected rows that it selected.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct RetryResponse {
    /// The number of rows that were sent to their cells again.
    pub retried: u64,
    /// The number of rejections that those rows have caused, in any cell.
    pub rejected: u64,
    /// The number of records that were dropped as duplicates, as when their `id` has a newer record.
    pub duplicates: u64,
    /// The number of rows that cannot be retried, and stay stored.
    pub skipped: u64,
    /// The skipped rows, by cell and cause.
    pub skipped_causes: Vec<SkippedRows>,
}

/// The rows of one cell that were skipped for one cause.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct SkippedRows {
    /// The name of the cell that rejected them.
    pub cell: String,
    /// The number of rows.
    pub rows: u64,
    /// Why they cannot be retried.
    pub cause: String,
}

impl From<weir_daemon::RetryReport> for RetryResponse {
    fn from(report: weir_daemon::RetryReport) -> Self {
        let skipped_causes = report.skipped.iter().map(|skipped| SkippedRows {
            cell: skipped.cell.clone(),
            rows: skipped.row_count,
            cause: skipped.cause.to_string(),
        });
        Self {
            retried: report.retried_count,
            rejected: report.rejected_count,
            duplicates: report.duplicate_count,
            skipped: report.skipped.iter().map(|rows| rows.row_count).sum(),
            skipped_causes: skipped_causes.collect(),
        }
    }
}
