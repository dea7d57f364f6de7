//! The build side of a join.

use weir_core::state::{SegmentId, StateWriter};
use weir_core::{
    Cell, CellError, CellState, Context, EraseOutcome, ErasedKey, Fields, Input, Records,
    RejectReason, Workers,
};

use super::table::SharedTable;
use crate::join::keys::{KeyedRecords, format_key};
use crate::join::sides::TableSide;

const TABLE_SEGMENT: SegmentId = 0;

/// Inserts the rows of the table input into the hash table, in input order.
pub struct TableBuilder {
    pub table: SharedTable,
    pub table_fields: Fields,
    pub side: TableSide,
    /// Set in a daemon, which continues after a rejected row and would otherwise silently use the
    /// first row of each key.
    pub fails_on_duplicate_key: bool,
}

impl Cell for TableBuilder {
    type Batch = Records;

    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let Input::Data(records) = input else {
            return Ok(());
        };
        let mut table = self.table.write();
        let KeyedRecords {
            records,
            keys,
            mut errors,
        } = self.side.evaluate_keys(records)?;
        let values = self.side.encode_values(&records);
        for row in errors.valid_row_mask(records.row_count).set_indices() {
            let next_id = table.len() as u32;
            if table.intern_one(&keys, row) == next_id {
                table.mark_dirty([next_id]);
                table.states.push_row(&values, row);
                context.output.counts.absorbed += 1;
                continue;
            }
            let message = format!("the table has the key {} already", format_key(&keys, row));
            if self.fails_on_duplicate_key {
                let sequence_number = records.sequence_numbers.get(row);
                let location = records.origin.describe_location(sequence_number);
                let message = format!("{location}: {message}; keep one row for each key");
                return Err(CellError::Data(message));
            }
            errors.push(row, RejectReason::Malformed, message);
        }
        self.side
            .rejecter
            .reject_rows(&records, errors, context.output);
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for TableBuilder {
    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        let table = self.table.read();
        writer.key_count = Some(table.len() as u64);
        table.save_state(TABLE_SEGMENT, writer)
    }

    fn restore_state(&mut self, _: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        self.table.write().restore_state(entry)
    }

    /// The table is a copy of its source, so an erased row would return with the next refresh.
    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        Ok(match self.table_fields.index_of(&key.field) {
            Some(_) => EraseOutcome::Unsearchable,
            None => EraseOutcome::FieldNotInKey,
        })
    }
}
