//! Stores the keys of deleted rows in an outbox, in order with the rows.

use weir_core::state::StoredBatch;
use weir_core::{ColumnBuilder, Field, KeyValues, Type, Value};

/// The last field of a batch of deleted keys. It is part of the store format.
const MARKER_FIELD: &str = "\0deleted";

pub(crate) fn encode_deleted_keys(keys: KeyValues) -> StoredBatch {
    let marker_field = Field::new(MARKER_FIELD, Type::Bool);
    let mut columns = keys.columns;
    columns.push(ColumnBuilder::repeat(
        Type::Bool,
        Value::Bool(true),
        keys.row_count,
    ));
    StoredBatch {
        fields: keys.fields.iter().cloned().chain([marker_field]).collect(),
        columns,
        row_count: keys.row_count,
    }
}

/// Returns the keys in `batch`, if [`encode_deleted_keys`] has created it.
pub(crate) fn decode_deleted_keys(batch: &StoredBatch) -> Option<KeyValues> {
    let (last_field, fields) = batch.fields.split_last()?;
    (last_field.name == MARKER_FIELD).then(|| KeyValues {
        fields: fields.iter().cloned().collect(),
        columns: batch.columns[..fields.len()].to_vec(),
        row_count: batch.row_count,
    })
}
