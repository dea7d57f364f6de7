//! Evaluates the results of a batch of groups, and separates the valid rows from the failed ones.

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;
use weir_core::expr::Expr;
use weir_core::text::quote_text;
use weir_core::{CellError, Column, ColumnBuilder, RowErrors, Type};

use super::Selection;
use crate::accumulators::Accumulators;
use crate::failures::{FailedGroup, Failures};
use crate::result_rows::ResultRows;

/// The values of a batch of groups, before any row is removed.
pub struct Evaluation {
    /// The group fields, the selected results, then the result of each aggregate call.
    pub columns: Vec<ArrayRef>,
    /// The number of rows.
    pub row_count: usize,
    /// The values that cannot be computed.
    pub failures: Failures,
    /// The rows that `having` does not exclude, if there is a `having`.
    pub included: Option<BooleanBuffer>,
    sort_keys: Vec<ArrayRef>,
}

impl Evaluation {
    /// Whether `having` is true for `row`, or is undecided because of a failed value.
    pub fn is_included(&self, row: usize) -> bool {
        self.included
            .as_ref()
            .is_none_or(|included| included.value(row))
    }
}

impl Selection {
    /// With `emit = "changes"`, removes from `ids` each group that has received no row since the
    /// first `released_row_count` rows.
    pub(crate) fn retain_changed_groups(
        &self,
        accumulators: &Accumulators,
        ids: &mut Vec<u32>,
        released_row_count: u64,
    ) {
        let Some(call_index) = self.last_update_call else {
            return;
        };
        let array = accumulators.evaluate_call(call_index, ids, &mut RowErrors::default());
        let mut last_updates = Column::new(&array).as_integers().iter();
        ids.retain(|_| {
            last_updates
                .next()
                .is_some_and(|&last_update| last_update as u64 >= released_row_count)
        });
    }

    /// Evaluates `select` for the groups `ids`. `group_columns` has their leading fields and keys.
    /// The result has one row for each group, or with `top`, for each of its records.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails. A value that cannot be computed is
    /// recorded in [`Evaluation::failures`], and is not an error.
    pub fn evaluate(
        &self,
        group_columns: Vec<ArrayRef>,
        accumulators: &Accumulators,
        ids: &[u32],
    ) -> Result<Evaluation, CellError> {
        let first_call_column = self.result_fields().len();
        let mut columns = group_columns;
        let top = self.top.as_ref();
        let expanded_ids = top.map(|top| top.expand_groups(&mut columns, accumulators, ids));
        let expanded_ids = expanded_ids.transpose()?;
        let ids = expanded_ids.as_deref().unwrap_or(ids);
        let mut failures = Failures::new(ids.len());
        let placeholder = ColumnBuilder::new(Type::Null, 0).finish();
        columns.resize(first_call_column, placeholder);
        for call_index in 0..accumulators.calls().len() {
            let mut errors = RowErrors::default();
            let values = accumulators.evaluate_call(call_index, ids, &mut errors);
            columns.push(failures.record_errors(first_call_column + call_index, values, errors)?);
        }
        for (column, expr) in (self.group_fields.len()..).zip(&self.select) {
            columns[column] = failures.evaluate_column(column, expr, &columns)?;
        }
        Ok(Evaluation {
            columns,
            row_count: ids.len(),
            failures,
            included: None,
            sort_keys: Vec::new(),
        })
    }

    /// Evaluates `having` into [`Evaluation::included`].
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn evaluate_having(&self, evaluation: &mut Evaluation) -> Result<(), CellError> {
        if let Some(having) = &self.having {
            let included = evaluation
                .failures
                .evaluate_condition(having, &evaluation.columns)?;
            evaluation.included = Some(included);
        }
        Ok(())
    }

    /// Evaluates `having` and the sort keys of `order_by`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn evaluate_clauses(&self, evaluation: &mut Evaluation) -> Result<(), CellError> {
        self.evaluate_having(evaluation)?;
        let inputs = &evaluation.columns;
        for (column, key) in (inputs.len()..).zip(&self.sort_keys) {
            let values = evaluation
                .failures
                .evaluate_column(column, &key.expr, inputs)?;
            evaluation.sort_keys.push(values);
        }
        Ok(())
    }

    /// Returns every row, with null for each failed value.
    pub fn get_all_rows(&self, evaluation: &Evaluation) -> ResultRows {
        ResultRows {
            columns: evaluation.columns[..self.result_fields().len()].to_vec(),
            row_count: evaluation.row_count,
        }
    }

    /// Returns the rows that pass `having` and have no failed value, with their sort keys.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn get_valid_rows(&self, evaluation: &Evaluation) -> Result<ResultRows, CellError> {
        let mut rows = self.get_all_rows(evaluation);
        rows.columns.extend_from_slice(&evaluation.sort_keys);
        let failures = &evaluation.failures;
        let mask = if !failures.is_empty() {
            BooleanBuffer::collect_bool(evaluation.row_count, |row| {
                evaluation.is_included(row) && failures.get_cause(row).is_none()
            })
        } else if let Some(included) = &evaluation.included {
            included.clone()
        } else {
            return Ok(rows);
        };
        let mask = BooleanArray::new(mask, None);
        for column in &mut rows.columns {
            *column = arrow_select::filter::filter(column, &mask)?;
        }
        rows.row_count = mask.true_count();
        Ok(rows)
    }

    /// Returns the groups to reject: each group with a failed value, unless `having` excludes it
    /// regardless of that value, or `query_filter` excludes its key.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn get_failed_groups(
        &self,
        evaluation: &Evaluation,
        query_filter: Option<&Expr>,
    ) -> Result<Vec<FailedGroup>, CellError> {
        let failures = &evaluation.failures;
        let mut groups = Vec::new();
        if failures.is_empty() {
            return Ok(groups);
        }
        let is_result_column = |column| column >= self.group_fields.len();
        let mut key_conditions = query_filter.map_or_else(Vec::new, Expr::conjuncts);
        key_conditions.retain(|condition| !condition.reads_column(&is_result_column));
        let excluded = failures.find_excluded_rows(&key_conditions, &evaluation.columns)?;
        for row in 0..evaluation.row_count {
            if evaluation.is_included(row)
                && !excluded.value(row)
                && let Some(cause) = failures.get_cause(row)
            {
                groups.push(self.describe_failure(evaluation, row, cause));
            }
        }
        Ok(groups)
    }

    /// Describes the group at `row`, which has failed with `cause`.
    pub fn describe_failure(
        &self,
        evaluation: &Evaluation,
        row: usize,
        cause: &str,
    ) -> FailedGroup {
        let format = &self.rejected_record;
        let columns: Vec<_> = format
            .columns
            .iter()
            .map(|&column| Column::new(&evaluation.columns[column]))
            .collect();
        let mut record = Vec::new();
        format.writer.write(&mut record, &columns, row);

        let mut key_values = Vec::new();
        let key_fields = &self.group_fields[..self.key_columns().end];
        for (field, column) in key_fields.iter().zip(&columns) {
            let value = quote_text(column.get(row).to_string());
            key_values.push(format!("{} = {value}", field.name));
        }
        let message = if key_values.is_empty() {
            cause.to_owned()
        } else {
            format!("for {}: {cause}", key_values.join(", "))
        };
        FailedGroup {
            row,
            message,
            record,
        }
    }
}
