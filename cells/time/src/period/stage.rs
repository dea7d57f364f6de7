//! The parallel stage of a `period` cell: it numbers, filters and validates the records.

use std::sync::Arc;

use arrow_array::Int64Array;
use weir_aggregate::Query;
use weir_core::time::TimeGrid;
use weir_core::{CellError, Column, Field, Output, Port, Prepared, Records, Stage};

use crate::event_time::TimestampAssigner;

/// The compiled settings, which the stage and the cell share.
pub struct PeriodStage {
    pub query: Query,
    pub timestamp_assigner: TimestampAssigner,
    /// The length of a period. With `None`, each record that passes the filter is forwarded.
    pub grid: Option<TimeGrid>,
    pub sequence_column: Option<usize>,
    /// The field at `sequence_column`.
    pub sequence_field: Option<Field>,
    pub reset_column: Option<usize>,
    pub input_field_count: usize,
    pub has_bookmark_column: bool,
}

/// What the stage passes to the cell.
pub struct PeriodBatch {
    /// The records that passed the filter. The column after the input fields has their positions.
    pub records: Records,
    /// The row count of the batch before any record was filtered or rejected.
    pub received_count: i64,
    /// The stage's counts and rejections. The cell merges them with its own, in input order.
    pub stage_output: Output,
}

impl PeriodStage {
    /// Returns the position, counted from 1, that each of `records` had in its unfiltered batch.
    pub fn get_batch_positions<'a>(&self, records: &'a Records) -> &'a [i64] {
        Column::new(&records.columns[self.input_field_count]).as_integers()
    }

    pub fn prepare_batch(&self, mut records: Records) -> Result<PeriodBatch, CellError> {
        let received_count = records.row_count as i64;
        let positions = Int64Array::from_iter_values(1..=received_count);
        records.columns.push(Arc::new(positions));
        let mut stage_output = Output::default();
        let records = if self.grid.is_some() {
            self.timestamp_assigner
                .prepare_records(&self.query, records, &mut stage_output)?
        } else {
            self.query.filter_records(records, &mut stage_output)?
        };
        Ok(PeriodBatch {
            records,
            received_count,
            stage_output,
        })
    }
}

impl Stage for PeriodStage {
    type Output = PeriodBatch;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        _: &mut Output,
    ) -> Result<Option<Prepared<PeriodBatch>>, CellError> {
        let batch = self.prepare_batch(records)?;
        let byte_count = batch.records.memory_size();
        Ok(Some(Prepared::new(batch, byte_count)))
    }
}
