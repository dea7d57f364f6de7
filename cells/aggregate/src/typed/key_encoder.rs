//! Converts the keys of a typed aggregate to its `group_by` fields, for commands with a condition.

use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use serde::Serialize;
use weir_core::{CellError, Fields};

use super::row_encoder::to_arrow_fields;
use crate::key_filter::KeyFilter;
use crate::result_stream::MAX_GROUPS_PER_BATCH;

/// Returns the mask of the `keys` that `filter` selects. Each key is a value of the only one of
/// `fields`, or a tuple or a struct of all of them.
pub(super) fn match_keys<K: Serialize>(
    keys: &[K],
    fields: &Fields,
    filter: &KeyFilter,
) -> Result<BooleanBuffer, CellError> {
    let mut mask = BooleanBufferBuilder::new(keys.len());
    for batch in keys.chunks(MAX_GROUPS_PER_BATCH) {
        let columns = encode_keys(batch, fields).map_err(|error| {
            CellError::Data(format!(
                "a key does not match the `group_by` fields ({fields}): {error}"
            ))
        })?;
        mask.append_buffer(&filter.match_columns(&columns, batch.len())?);
    }
    Ok(mask.finish())
}

fn encode_keys<K: Serialize>(keys: &[K], fields: &Fields) -> serde_arrow::Result<Vec<ArrayRef>> {
    let arrow_fields = to_arrow_fields(fields);
    if fields.len() == 1 {
        let rows: Vec<_> = keys.iter().map(|key| (key,)).collect();
        if let Ok(columns) = serde_arrow::to_arrow(&arrow_fields, &rows) {
            return Ok(columns);
        }
    }
    serde_arrow::to_arrow(&arrow_fields, keys)
}
