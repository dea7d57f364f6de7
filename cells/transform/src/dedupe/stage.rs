//! The parallel half of the `dedupe` cell.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use weir_core::{
    CellError, Output, Port, Prepared, Records, RejectReason, Rejecter, RowErrors, Stage, Type,
};
use weir_state::{KeyBatch, Keys};

/// A batch with the encoded key of each record.
pub struct KeyedRecords {
    pub records: Records,
    pub keys: KeyBatch,
}

/// Rejects the records that have a null key field, and encodes the keys of the others.
pub struct KeyEncoder {
    pub key_names: Vec<String>,
    pub key_columns: Vec<usize>,
    pub key_types: Arc<[Type]>,
    pub rejecter: Rejecter,
    /// Published by the cell. It affects only the speed.
    pub is_state_split: AtomicBool,
}

impl Stage for KeyEncoder {
    type Output = KeyedRecords;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let mut errors = RowErrors::default();
        for (name, &column) in self.key_names.iter().zip(&self.key_columns) {
            errors.push_null_rows(&records.columns[column], RejectReason::Malformed, || {
                format!("the key `{name}` is null")
            });
        }
        let records =
            self.rejecter
                .remove_failed_rows(&records, records.clone(), errors, output)?;
        let key_arrays = records.project_columns(&self.key_columns);
        let mut keys = KeyBatch::new(Keys::encode(
            &self.key_types,
            &key_arrays,
            records.row_count,
        ));
        if self.is_state_split.load(Relaxed) {
            keys.partition();
        }
        let byte_count = records.memory_size() + keys.memory_size();
        Ok(Some(Prepared::new(
            KeyedRecords { records, keys },
            byte_count,
        )))
    }
}
