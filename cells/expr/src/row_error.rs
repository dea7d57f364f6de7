//! Errors that affect single rows of a batch, and leave the other rows valid.

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};

/// Why a record was rejected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RejectReason {
    /// The record cannot be decoded, or lacks a value that the cell requires.
    Malformed,
    /// The window or period of the record has closed.
    Late,
    /// The event time of the record is too far ahead of the clock.
    Future,
    /// A join has no row for the record.
    Unmatched,
    /// An expression failed on the record.
    Expression,
    /// The record exceeds a configured limit.
    Limit,
    /// The destination of a sink does not accept the record.
    Refused,
}

impl RejectReason {
    /// All reasons.
    pub const ALL: [Self; 7] = [
        Self::Malformed,
        Self::Late,
        Self::Future,
        Self::Unmatched,
        Self::Expression,
        Self::Limit,
        Self::Refused,
    ];

    /// Returns the value of the `reason` field of a `Rejected` row.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "malformed",
            Self::Late => "late",
            Self::Future => "future",
            Self::Unmatched => "unmatched",
            Self::Expression => "expression",
            Self::Limit => "limit",
            Self::Refused => "refused",
        }
    }
}

/// The failure of one row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RowError {
    /// The index of the row in its batch.
    pub row: usize,
    /// The category of the failure.
    pub reason: RejectReason,
    /// The description of the failure.
    pub message: String,
}

/// The failed rows of one batch. If a row fails several times, its first error is reported.
#[derive(Debug, Default)]
pub struct RowErrors(Vec<RowError>);

impl RowErrors {
    /// Records the failure of `row`.
    #[cold]
    pub fn push(&mut self, row: usize, reason: RejectReason, message: String) {
        self.0.push(RowError {
            row,
            reason,
            message,
        });
    }

    /// Records a failure for each row that is null in `column`.
    pub fn push_null_rows(
        &mut self,
        column: &ArrayRef,
        reason: RejectReason,
        format_message: impl Fn() -> String,
    ) {
        if let Some(nulls) = column.nulls().filter(|nulls| nulls.null_count() > 0) {
            for row in (!nulls.inner()).set_indices() {
                self.push(row, reason, format_message());
            }
        }
    }

    /// Returns whether no row has failed.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Appends the errors of another batch. `map_row` translates its row indexes to this batch's.
    pub fn extend_mapped(&mut self, other: Self, map_row: impl Fn(usize) -> usize) {
        self.0.extend(other.0.into_iter().map(|error| RowError {
            row: map_row(error.row),
            ..error
        }));
    }

    /// Returns a mask of `row_count` bits, set for the rows that have not failed.
    pub fn valid_row_mask(&self, row_count: usize) -> BooleanBuffer {
        let mut mask = BooleanBufferBuilder::new(row_count);
        mask.append_n(row_count, true);
        for error in &self.0 {
            mask.set_bit(error.row, false);
        }
        mask.finish()
    }

    /// Returns the first error of each failed row, in row order.
    pub fn into_rows(mut self) -> Vec<RowError> {
        self.0.sort_by_key(|error| error.row);
        self.0.dedup_by_key(|error| error.row);
        self.0
    }
}
