//! Converts the results of a typed aggregate to Arrow columns.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_schema::FieldRef;
use serde::Serialize;
use weir_core::text::quote_text;
use weir_core::{CellError, Column, ColumnBuilder, Field, Fields, Message, Value};

use super::AggregateConfig;
use super::table::ResultTable;
use crate::failures::FailedGroup;
use crate::release::Release;
use crate::result_stream::MAX_GROUPS_PER_BATCH;

/// Why the row of a group cannot be sent.
#[derive(Debug, thiserror::Error)]
enum EncodeError {
    #[error("the row function panicked: {0}")]
    Panic(String),
    #[error("a result does not match the output fields: {0}")]
    Mismatch(#[from] serde_arrow::Error),
    #[error("the result `{field}` is {value}, not a finite number")]
    NotFinite { field: String, value: f64 },
}

pub(super) fn to_arrow_fields(fields: &Fields) -> Vec<FieldRef> {
    let is_nullable = true;
    fields
        .iter()
        .map(|field| {
            Arc::new(arrow_schema::Field::new(
                &field.name,
                field.ty.to_arrow(),
                is_nullable,
            ))
        })
        .collect()
}

/// Converts groups to the output fields with the user's `build_row` function.
pub(super) struct RowEncoder<C: AggregateConfig, Row> {
    build_row: fn(&C::Key, &C::Result) -> Row,
    fields: Fields,
    arrow_fields: Vec<FieldRef>,
}

impl<C: AggregateConfig, Row: Serialize> RowEncoder<C, Row> {
    pub fn new(build_row: fn(&C::Key, &C::Result) -> Row, fields: Fields) -> Self {
        Self {
            build_row,
            arrow_fields: to_arrow_fields(&fields),
            fields,
        }
    }

    /// Returns the rows of `table`, with a `Rejected` row for each group that fails.
    pub fn encode_table(
        &self,
        table: &ResultTable<C>,
        release: &Release,
    ) -> Result<Vec<Message>, CellError> {
        let groups: Vec<_> = table.iter().collect();
        let mut messages = Vec::new();
        for batch in groups.chunks(MAX_GROUPS_PER_BATCH) {
            match self.encode_columns(batch) {
                Ok(columns) => messages.push(Message::Records(
                    release.build_records(columns, batch.len()),
                )),
                Err(_) => messages.extend(self.encode_with_rejections(batch, release)?),
            }
        }
        Ok(messages)
    }

    /// Encodes each of `groups` separately, to find the ones that fail.
    fn encode_with_rejections(
        &self,
        groups: &[(&C::Key, &C::Result)],
        release: &Release,
    ) -> Result<Vec<Message>, CellError> {
        let mut valid_groups = Vec::new();
        let mut failed_groups = Vec::new();
        for (row, &(key, result)) in groups.iter().enumerate() {
            match self.encode_columns(&[(key, result)]) {
                Ok(_) => valid_groups.push((key, result)),
                Err(error) => {
                    let key = to_json(key);
                    let result = to_json(result);
                    failed_groups.push(FailedGroup {
                        row,
                        message: format!("for the key {}: {error}", quote_text(&key)),
                        record: format!(r#"{{"key":{key},"result":{result}}}"#).into_bytes(),
                    });
                }
            }
        }
        let columns = self
            .encode_columns(&valid_groups)
            .map_err(|error| CellError::Data(error.to_string()))?;
        let mut messages = release.reject_groups(&failed_groups);
        messages.push(Message::Records(
            release.build_records(columns, valid_groups.len()),
        ));
        Ok(messages)
    }

    fn encode_columns(
        &self,
        groups: &[(&C::Key, &C::Result)],
    ) -> Result<Vec<ArrayRef>, EncodeError> {
        // `build_row` has only shared references, so a panic leaves the groups unchanged.
        let build_rows = AssertUnwindSafe(|| {
            groups
                .iter()
                .map(|(key, result)| (self.build_row)(key, result))
                .collect::<Vec<Row>>()
        });
        let rows = catch_unwind(build_rows)
            .map_err(|payload| EncodeError::Panic(get_panic_message(&*payload).to_owned()))?;
        let arrays = serde_arrow::to_arrow(&self.arrow_fields, &rows)?;
        arrays
            .iter()
            .zip(self.fields.iter())
            .map(|(array, field)| normalize_column(array, field))
            .collect()
    }
}

fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    if let Some(message) = payload.downcast_ref::<&str>() {
        return message;
    }
    payload
        .downcast_ref::<String>()
        .map_or("no message", String::as_str)
}

/// A value that has no JSON form, such as a map with tuple keys, is replaced by the error message
/// as a JSON string.
fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value)
        .unwrap_or_else(|error| serde_json::Value::from(error.to_string()).to_string())
}

/// Rebuilds `array`, which user code produced, with the invariants that other cells rely on.
fn normalize_column(array: &ArrayRef, field: &Field) -> Result<ArrayRef, EncodeError> {
    let column = Column::new(array);
    let values = (0..array.len()).map(|row| column.get(row));
    for value in values.clone() {
        if let Value::Float(value) = value
            && !value.is_finite()
        {
            return Err(EncodeError::NotFinite {
                field: field.name.clone(),
                value,
            });
        }
    }
    Ok(ColumnBuilder::collect(field.ty, values))
}
