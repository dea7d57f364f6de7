//! The probe side of a join.

use arrow_array::{Array, UInt32Array};
use arrow_buffer::NullBuffer;
use arrow_select::take::take_arrays;
use weir_core::{CellError, Output, Port, Prepared, Records, Stage};

use super::table::{SharedTable, get_as_of_index};
use crate::join::sides::RecordSide;

/// Joins batches of the stream with the table, in parallel.
pub struct ProbeStage {
    pub table: SharedTable,
    pub side: RecordSide,
}

impl ProbeStage {
    fn join_records(&self, records: Records, output: &mut Output) -> Result<(), CellError> {
        let table = self.table.read();
        let batch = self.side.key.evaluate_keys(records)?;
        // The id of an unmatched record is null, for which `take_arrays` returns nulls.
        let ids: UInt32Array = match &self.side.time {
            Some(time) => get_as_of_index(&table, &self.side.key.types).find_rows(
                &batch.keys,
                time.get_times(&batch.records),
                self.side.get_time_validity(&batch.records),
            ),
            None => table.find_all(&batch.keys).collect(),
        };
        let values = take_arrays(table.states.as_arrays(), &ids, None)?;
        let matched_rows = ids.nulls().map(NullBuffer::inner);
        self.side.send_joined(batch, values, matched_rows, output)
    }
}

impl Stage for ProbeStage {
    /// A batch of table rows, for the build side.
    type Output = Records;

    fn prepare(
        &self,
        port: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        match port {
            Port::Table => {
                let byte_count = records.memory_size();
                Ok(Some(Prepared::new(records, byte_count)))
            }
            Port::Main => {
                self.join_records(records, output)?;
                Ok(None)
            }
        }
    }
}
