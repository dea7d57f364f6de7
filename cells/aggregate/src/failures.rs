//! Tracks the values in a batch of results that cannot be computed, so that each failure affects
//! only its own row.

use std::collections::BTreeMap;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use weir_core::expr::Expr;
use weir_core::{
    CellError, Origin, Output, RejectReason, RejectedBuilder, RowError, RowErrors, SequenceNumber,
    to_row_mask,
};

/// The failed values of one batch. A failed value is null in its column, and every value that is
/// computed from a failed value fails too.
pub struct Failures {
    row_count: usize,
    /// For each column with a failure, the rows in which it failed.
    failed_rows: BTreeMap<usize, BooleanBuffer>,
    /// The first cause for each failed row.
    causes: BTreeMap<usize, String>,
}

impl Failures {
    /// Creates a set with no failures, for a batch of `row_count` rows.
    pub fn new(row_count: usize) -> Self {
        Self {
            row_count,
            failed_rows: BTreeMap::new(),
            causes: BTreeMap::new(),
        }
    }

    /// Whether no row has failed.
    pub fn is_empty(&self) -> bool {
        self.causes.is_empty()
    }

    /// Returns the cause of the first failure in `row`, if there is one.
    pub fn get_cause(&self, row: usize) -> Option<&str> {
        self.causes.get(&row).map(String::as_str)
    }

    /// Whether the value at `column` and `row` failed.
    pub fn has_failed(&self, column: usize, row: usize) -> bool {
        self.failed_rows
            .get(&column)
            .is_some_and(|rows| rows.value(row))
    }

    /// Records the `errors` of `column`, and returns its `values` with null in each failed row.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn record_errors(
        &mut self,
        column: usize,
        values: ArrayRef,
        errors: RowErrors,
    ) -> Result<ArrayRef, CellError> {
        if !errors.is_empty() {
            let failed = self.record_causes(errors);
            let failed = union_masks(self.failed_rows.remove(&column), &failed);
            self.failed_rows.insert(column, failed);
        }
        match self.failed_rows.get(&column) {
            Some(failed) => Ok(arrow_select::nullif::nullif(
                &values,
                &BooleanArray::new(failed.clone(), None),
            )?),
            None => Ok(values),
        }
    }

    /// Removes the failures in the rows that are set in `rows`. Their failed values stay null.
    pub fn clear_rows(&mut self, rows: &BooleanBuffer) {
        self.causes.retain(|&row, _| !rows.value(row));
        for failed in self.failed_rows.values_mut() {
            *failed = &*failed & &!rows;
        }
    }

    /// Adds `offset` to each column index, for use after that many columns have been prepended.
    pub fn shift_columns(&mut self, offset: usize) {
        let failed_rows = std::mem::take(&mut self.failed_rows);
        self.failed_rows = failed_rows
            .into_iter()
            .map(|(column, rows)| (column + offset, rows))
            .collect();
    }

    /// Evaluates `expr` over `inputs` as the values of `column`.
    pub(crate) fn evaluate_column(
        &mut self,
        column: usize,
        expr: &Expr,
        inputs: &[ArrayRef],
    ) -> Result<ArrayRef, CellError> {
        let mut errors = RowErrors::default();
        let values = expr.evaluate(inputs, self.row_count, None, &mut errors)?;
        if let Some(failed) = self.find_failed_inputs(expr) {
            self.failed_rows.insert(column, failed);
        }
        self.record_errors(column, values, errors)
    }

    /// Returns the rows that `condition` does not exclude: the rows for which it is true, and the
    /// rows for which a failure leaves it undecided. Each undecided row has a cause afterwards.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn evaluate_condition(
        &mut self,
        condition: &Expr,
        inputs: &[ArrayRef],
    ) -> Result<BooleanBuffer, CellError> {
        let mut errors = RowErrors::default();
        let matching =
            to_row_mask(&condition.evaluate(inputs, self.row_count, None, &mut errors)?);
        let failed_inputs = self.find_failed_inputs(condition);
        if errors.is_empty() && failed_inputs.is_none() {
            return Ok(matching);
        }
        let undecided = union_masks(failed_inputs, &self.record_causes(errors));
        let excluded = self.find_excluded_rows(&condition.conjuncts(), inputs)?;
        Ok(&(&matching | &undecided) & &!&excluded)
    }

    /// Returns the rows for which one of `conjuncts` is false or null without depending on a failed
    /// value.
    pub(crate) fn find_excluded_rows(
        &self,
        conjuncts: &[&Expr],
        inputs: &[ArrayRef],
    ) -> Result<BooleanBuffer, CellError> {
        let mut excluded = BooleanBuffer::new_unset(self.row_count);
        for conjunct in conjuncts {
            let mut errors = RowErrors::default();
            let matching =
                to_row_mask(&conjunct.evaluate(inputs, self.row_count, None, &mut errors)?);
            let undecided = union_masks(
                self.find_failed_inputs(conjunct),
                &!&errors.valid_row_mask(self.row_count),
            );
            excluded = &excluded | &!&(&matching | &undecided);
        }
        Ok(excluded)
    }

    /// Returns the rows in which a column that `expr` reads has failed, or `None` if no such column
    /// has a failure.
    fn find_failed_inputs(&self, expr: &Expr) -> Option<BooleanBuffer> {
        let mut failed = None;
        for (&column, rows) in &self.failed_rows {
            if expr.reads_column(&|input| input == column) {
                failed = Some(union_masks(failed, rows));
            }
        }
        failed
    }

    /// Stores the messages of `errors`, and returns their rows.
    fn record_causes(&mut self, errors: RowErrors) -> BooleanBuffer {
        let failed = !&errors.valid_row_mask(self.row_count);
        for RowError { row, message, .. } in errors.into_rows() {
            self.causes.entry(row).or_insert(message);
        }
        failed
    }
}

fn union_masks(left: Option<BooleanBuffer>, right: &BooleanBuffer) -> BooleanBuffer {
    left.map_or_else(|| right.clone(), |left| &left | right)
}

/// A group whose result row cannot be computed.
pub struct FailedGroup {
    /// The index of the group's row in the batch that was evaluated.
    pub row: usize,
    /// The group's key, and the cause of the failure.
    pub message: String,
    /// The group's key and every value that could be computed, as a JSON object.
    pub record: Vec<u8>,
}

/// Sends one `Rejected` row of `cell` for each of `groups`. `get_sequence_number` maps a group's
/// `row` to the sequence number of the rejected row.
///
/// Each group counts as one record received and rejected, so that the cell's counts include the
/// group and still balance.
pub fn reject_groups(
    cell: &str,
    origin: &Origin,
    groups: &[FailedGroup],
    get_sequence_number: impl Fn(usize) -> SequenceNumber,
    output: &mut Output,
) {
    if groups.is_empty() {
        return;
    }
    let mut rejected = RejectedBuilder::new(cell, origin);
    for group in groups {
        rejected.push(
            get_sequence_number(group.row),
            RejectReason::Expression,
            &group.message,
            &group.record,
        );
    }
    output.counts.received += groups.len() as u64;
    rejected.send(output);
}
