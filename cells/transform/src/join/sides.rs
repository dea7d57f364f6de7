//! What both kinds of table do with the two inputs of a join.

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, NullBuffer};
use weir_core::{
    CellError, Column, Fields, Output, Records, RejectReason, Rejecter, RowErrors, Unmatched, Value,
};
use weir_state::Keys;

use super::keys::{KeyEvaluator, KeyedRecords, format_key};

/// A timestamp field that `as_of` names.
#[derive(Clone)]
pub struct TimeField {
    pub name: String,
    pub column: usize,
}

impl TimeField {
    /// Returns the time of each of `records`. That of a null is unspecified.
    pub fn get_times<'a>(&self, records: &'a Records) -> &'a [i64] {
        Column::new(&records.columns[self.column]).as_integers()
    }
}

/// The table input of a join.
pub struct TableSide {
    pub key: KeyEvaluator,
    pub valid_from: Option<TimeField>,
    /// The indexes of the columns that are appended to the records.
    pub value_columns: Vec<usize>,
    pub value_fields: Fields,
    pub rejecter: Rejecter,
}

impl TableSide {
    /// Computes the keys of the table's `rows`. A row whose `valid_from` is null has an error.
    pub fn evaluate_keys(&self, rows: Records) -> Result<KeyedRecords, CellError> {
        let mut keyed = self.key.evaluate_keys(rows)?;
        if let Some(TimeField { name, column }) = &self.valid_from {
            let times = &keyed.records.columns[*column];
            let format_message = || format!("`{name}` is null in a row of the table");
            keyed
                .errors
                .push_null_rows(times, RejectReason::Malformed, format_message);
        }
        Ok(keyed)
    }

    /// Encodes the value columns of `rows`. [`Keys`] serves as a compact row encoding here.
    pub fn encode_values(&self, rows: &Records) -> Keys {
        let types = self.value_fields.iter().map(|field| field.ty).collect();
        let arrays = rows.project_columns(&self.value_columns);
        Keys::encode(&types, &arrays, rows.row_count)
    }
}

/// The record input of a join.
pub struct RecordSide {
    pub table_name: String,
    pub key: KeyEvaluator,
    pub time: Option<TimeField>,
    pub unmatched: Unmatched,
    pub rejecter: Rejecter,
}

impl RecordSide {
    /// Returns which of `records` have a time, if some do not. The others match no row.
    pub fn get_time_validity<'a>(&self, records: &'a Records) -> Option<&'a NullBuffer> {
        records.columns[self.time.as_ref()?.column].nulls()
    }

    /// Sends the records of `batch` with the columns `values` appended, which are null for the rows
    /// that are not in `matched_rows`.
    pub fn send_joined(
        &self,
        batch: KeyedRecords,
        values: Vec<ArrayRef>,
        matched_rows: Option<&BooleanBuffer>,
        output: &mut Output,
    ) -> Result<(), CellError> {
        let KeyedRecords {
            records,
            keys,
            mut errors,
        } = batch;
        let mut output_rows = errors.valid_row_mask(records.row_count);
        if let Some(matched_rows) = matched_rows.filter(|_| self.unmatched != Unmatched::Keep) {
            let unmatched_rows = &output_rows & &!matched_rows;
            output_rows = &output_rows & matched_rows;
            if self.unmatched == Unmatched::Reject {
                self.push_unmatched_errors(&records, &keys, &unmatched_rows, &mut errors);
            } else {
                output.counts.filtered += unmatched_rows.count_set_bits() as u64;
            }
        }
        self.rejecter.reject_rows(&records, errors, output);
        let columns = records.columns.iter().cloned().chain(values).collect();
        output.pass_records(records.with_columns(columns).filter(&output_rows)?);
        Ok(())
    }

    fn push_unmatched_errors(
        &self,
        records: &Records,
        keys: &Keys,
        unmatched_rows: &BooleanBuffer,
        errors: &mut RowErrors,
    ) {
        for row in unmatched_rows.set_indices() {
            let mut message = format!("the table `{}` has no row", self.table_name);
            if !keys.types().is_empty() {
                message += &format!(" for {}", format_key(keys, row));
            }
            if let Some(TimeField { name, column }) = &self.time {
                message += &match Column::new(&records.columns[*column]).get(row) {
                    Value::Null => format!(", because `{name}` is null"),
                    time => format!(" at {time}"),
                };
            }
            errors.push(row, RejectReason::Unmatched, message);
        }
    }
}
