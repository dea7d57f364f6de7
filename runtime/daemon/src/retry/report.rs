//! The outcome of a retry. An idempotency record stores it, so the order of the fields and variants
//! is part of the store format.

use std::fmt;

use serde::{Deserialize, Serialize};

/// What a retry has done with the stored rejected rows that it selected.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RetryReport {
    /// The number of rows that were sent to their cells, and removed from the store.
    pub retried_count: u64,
    /// The number of rejections that those rows have caused, in any cell.
    pub rejected_count: u64,
    /// The number of records that were dropped as duplicates, as when their `id` has a newer record.
    pub duplicate_count: u64,
    /// The rows that cannot be retried, and stay stored.
    pub skipped: Vec<SkippedRows>,
}

/// The rows of one cell that were skipped for one cause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkippedRows {
    /// The name of the cell that rejected them.
    pub cell: String,
    /// Why they cannot be retried.
    pub cause: SkipCause,
    /// The number of rows.
    pub row_count: u64,
}

/// Why a rejected row cannot be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SkipCause {
    /// The spec no longer has the cell.
    RemovedCell,
    /// A source rejected it.
    Source,
    /// It was meant for the table of a join.
    TableRow,
    /// It is a group whose result failed, or a result that a later one replaces.
    Result,
    /// It lacks a field of the cell's input, or has a value of another type.
    ChangedFields,
    /// A sink refused it and may have received a newer version since, and the filter does not name
    /// the sink.
    UnnamedSink,
}

impl fmt::Display for SkipCause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::RemovedCell => "the spec no longer has the cell",
            Self::Source => "the source rejected them; correct them and send them again",
            Self::TableRow => "they are rows of a table; correct them in its source",
            Self::Result => "they are failed groups, or results that a later release may replace",
            Self::ChangedFields => {
                "they do not have the fields that the cell receives now; send them again"
            }
            Self::UnnamedSink => {
                "they may overwrite newer results; to retry them, select the sink as the cell"
            }
        })
    }
}

impl RetryReport {
    pub(super) fn add_skipped_row(&mut self, cell: &str, cause: SkipCause) {
        let mut entries = self.skipped.iter_mut();
        match entries.find(|rows| rows.cause == cause && rows.cell == cell) {
            Some(rows) => rows.row_count += 1,
            None => self.skipped.push(SkippedRows {
                cell: cell.to_owned(),
                cause,
                row_count: 1,
            }),
        }
    }
}
