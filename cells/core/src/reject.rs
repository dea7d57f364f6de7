//! Converts records that a cell cannot process to `Rejected` rows.

use std::sync::Arc;

use weir_expr::expr::Expr;
use weir_expr::text::JsonRowWriter;
use weir_expr::{Column, ColumnBuilder, Fields, RejectReason, RowErrors, Type, Value, to_row_mask};

use crate::cell::Output;
use crate::error::CellError;
use crate::message::Message;
use crate::records::{CumulativeRelease, Origin, Records};
use crate::sequence_number::SequenceNumber;

/// What happens to a record that has no match.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Unmatched {
    /// The record is passed on, with nulls.
    Keep,
    /// The record is dropped, and counted as filtered.
    Drop,
    /// The record is rejected.
    Reject,
}

const REJECTED_FIELD_NAMES: [&str; 5] = ["cell", "reason", "message", "origin", "record"];
const MESSAGE_COLUMN: usize = 2;
const ORIGIN_COLUMN: usize = 3;

/// Returns the fields of a `Rejected` row.
pub fn rejected_fields() -> Fields {
    REJECTED_FIELD_NAMES.map(|name| (name, Type::String)).into()
}

/// Formats the origin and the message of the first of the `rejected` rows.
pub fn describe_first_rejection(rejected: &Records) -> String {
    let origin = Column::new(&rejected.columns[ORIGIN_COLUMN]).get(0);
    format!("{origin}: {}", get_first_rejection_message(rejected))
}

/// Returns the message of the first of the `rejected` rows.
pub fn get_first_rejection_message(rejected: &Records) -> String {
    Column::new(&rejected.columns[MESSAGE_COLUMN])
        .get(0)
        .to_string()
}

/// Builds the `Rejected` rows of one batch.
pub struct RejectedBuilder<'a> {
    cell_name: &'a str,
    origin: &'a Origin,
    columns: [ColumnBuilder; REJECTED_FIELD_NAMES.len()],
    sequence_numbers: Vec<SequenceNumber>,
    cumulative: Option<CumulativeRelease>,
}

impl<'a> RejectedBuilder<'a> {
    /// Creates a builder for the records from `origin` that the cell `cell_name` rejects.
    pub fn new(cell_name: &'a str, origin: &'a Origin) -> Self {
        Self {
            cell_name,
            origin,
            columns: std::array::from_fn(|_| ColumnBuilder::new(Type::String, 0)),
            sequence_numbers: Vec::new(),
            cumulative: None,
        }
    }

    /// Appends a row for the rejected `record`. Calls must be in the order of `sequence_number`.
    pub fn push(
        &mut self,
        sequence_number: SequenceNumber,
        reason: RejectReason,
        message: &str,
        record: &[u8],
    ) {
        let row = [
            self.cell_name,
            reason.as_str(),
            message,
            &self.origin.describe_location(sequence_number),
            &String::from_utf8_lossy(record),
        ];
        for (column, text) in self.columns.iter_mut().zip(row) {
            column.push(Value::Text(text));
        }
        self.sequence_numbers.push(sequence_number);
    }

    /// Appends the rows, if there are any, to `output`, and adds them to its rejected count.
    pub fn send(self, output: &mut Output) {
        let row_count = self.sequence_numbers.len();
        if row_count == 0 {
            return;
        }
        output.counts.rejected += row_count as u64;
        let rejected = Records {
            columns: self.columns.map(ColumnBuilder::finish).into(),
            row_count,
            origin: self.origin.clone(),
            sequence_numbers: self.sequence_numbers.into_iter().collect(),
            cumulative: self.cumulative,
        };
        // A cell may reject rows of one batch in several passes. Merging the passes makes the
        // order of rejected rows independent of the batch size.
        if let Some(Message::Rejected(previous)) = output.messages.last_mut()
            && let Ok(merged) = merge_by_sequence_number(&[previous.clone(), rejected.clone()])
        {
            *previous = merged;
        } else {
            output.messages.push(Message::Rejected(rejected));
        }
    }
}

fn merge_by_sequence_number(batches: &[Records]) -> Result<Records, CellError> {
    let mut rows = Vec::new();
    for (batch_index, batch) in batches.iter().enumerate() {
        rows.extend((0..batch.row_count).map(|row| (batch_index, row)));
    }
    rows.sort_by_key(|&(batch_index, row)| batches[batch_index].sequence_numbers.get(row));
    Records::interleave(batches, &rows)
}

/// Rejects decoded records. The `record` field of each `Rejected` row is the record as JSON.
#[derive(Clone)]
pub struct Rejecter {
    cell_name: Arc<str>,
    json_writer: Arc<JsonRowWriter>,
}

impl Rejecter {
    /// Creates a rejecter for the cell `cell_name`, whose input records have `fields`.
    pub fn new(cell_name: &str, fields: &Fields) -> Self {
        Self {
            cell_name: cell_name.into(),
            json_writer: Arc::new(JsonRowWriter::new(fields, None)),
        }
    }

    /// Appends the rows of `records` that have `errors` to `output`, as `Rejected` rows.
    pub fn reject_rows(&self, records: &Records, errors: RowErrors, output: &mut Output) {
        if errors.is_empty() {
            return;
        }
        let columns = records.column_views();
        let mut builder = RejectedBuilder::new(&self.cell_name, &records.origin);
        let errors = errors.into_rows();
        builder.cumulative = records.cumulative.as_ref().map(|release| {
            let rows = errors.iter().map(|error| error.row as u32).collect();
            let keys = records
                .upstream_keys()
                .and_then(|keys| keys.take(&rows).ok());
            release.with_keys(keys)
        });
        let mut json = Vec::new();
        for error in errors {
            json.clear();
            self.json_writer.write(&mut json, &columns, error.row);
            let sequence_number = records.sequence_numbers.get(error.row);
            builder.push(sequence_number, error.reason, &error.message, &json);
        }
        builder.send(output);
    }

    /// Returns the `records` for which `condition` is true. Records on which `condition` fails
    /// are rejected, and the remaining ones are counted as filtered in `output`.
    ///
    /// # Errors
    /// Fails with [`CellError::Internal`] if an Arrow kernel fails.
    pub fn filter(
        &self,
        records: &Records,
        condition: &Expr,
        output: &mut Output,
    ) -> Result<Records, CellError> {
        let mut errors = RowErrors::default();
        let matching_rows = to_row_mask(&condition.evaluate_records(records, &mut errors)?);
        let valid_rows = errors.valid_row_mask(records.row_count);
        self.reject_rows(records, errors, output);
        let passed = records.filter(&(&matching_rows & &valid_rows))?;
        output.counts.filtered += (valid_rows.count_set_bits() - passed.row_count) as u64;
        Ok(passed)
    }

    /// Rejects the rows of `input` that have `errors`, and returns the other rows of `results`,
    /// which has one row for each row of `input`.
    ///
    /// # Errors
    /// Fails with [`CellError::Internal`] if an Arrow kernel fails.
    pub fn remove_failed_rows(
        &self,
        input: &Records,
        results: Records,
        errors: RowErrors,
        output: &mut Output,
    ) -> Result<Records, CellError> {
        if errors.is_empty() {
            return Ok(results);
        }
        let valid_rows = errors.valid_row_mask(input.row_count);
        self.reject_rows(input, errors, output);
        results.filter(&valid_rows)
    }
}
