//! The parallel half of a join with a live table.

use weir_core::{CellError, Output, Port, Prepared, Records, Stage};
use weir_state::{KeyBatch, Keys};

use crate::join::keys::KeyedRecords;
use crate::join::sides::{RecordSide, TableSide};

/// Valid rows for the table.
pub struct TableUpdate {
    pub keys: KeyBatch,
    /// The `valid_from` of each row. Without `as_of`, it is [`i64::MIN`].
    pub times: Vec<i64>,
    pub values: Keys,
}

/// A batch of either input.
pub enum JoinBatch {
    Records(KeyedRecords),
    Table(TableUpdate),
}

/// Encodes the keys of both inputs, and rejects the invalid rows of the table.
pub struct KeyStage {
    pub record_side: RecordSide,
    pub table_side: TableSide,
}

impl KeyStage {
    fn prepare_update(&self, rows: Records, output: &mut Output) -> Result<TableUpdate, CellError> {
        let side = &self.table_side;
        let KeyedRecords {
            mut records,
            mut keys,
            errors,
        } = side.evaluate_keys(rows)?;
        if !errors.is_empty() {
            let valid_rows = errors.valid_row_mask(records.row_count);
            side.rejecter.reject_rows(&records, errors, output);
            records = records.filter(&valid_rows)?;
            keys = keys.take(&valid_rows.set_indices_u32().collect::<Vec<_>>());
        }
        Ok(TableUpdate {
            keys: KeyBatch::new(keys),
            times: match &side.valid_from {
                Some(valid_from) => valid_from.get_times(&records).to_vec(),
                None => vec![i64::MIN; records.row_count],
            },
            values: side.encode_values(&records),
        })
    }
}

impl Stage for KeyStage {
    type Output = JoinBatch;

    fn prepare(
        &self,
        port: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        Ok(Some(match port {
            Port::Table => {
                let update = self.prepare_update(records, output)?;
                let byte_count = update.keys.memory_size() + update.values.memory_size();
                Prepared::new(JoinBatch::Table(update), byte_count)
            }
            Port::Main => {
                let batch = self.record_side.key.evaluate_keys(records)?;
                let byte_count = batch.records.memory_size() + batch.keys.memory_size();
                Prepared::new(JoinBatch::Records(batch), byte_count)
            }
        }))
    }
}
