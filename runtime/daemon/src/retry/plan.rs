//! Selects the stored rejected rows that a retry sends.

use std::collections::BTreeMap;

use weir_core::state::StoredBatch;
use weir_core::{Column, RejectReason, Scalar, Value};
use weir_engine::CellRecords;
use weir_store::{BatchEdit, RowQueue, StoreError, SystemStore};

use super::batches::BatchCollector;
use super::record::{JsonRecord, Location};
use super::report::{RetryReport, SkipCause};
use super::target::RETRYABLE_FIELD;
use crate::schema::{CellSchema, SystemSchema};

/// Restricts a retry to some of the stored rejected rows. The default selects all.
#[derive(Clone, Debug, Default)]
pub struct RetryFilter {
    /// The name of the cell that rejected them.
    pub cell: Option<String>,
    /// Their `reason`.
    pub reason: Option<RejectReason>,
}

/// One stored rejected row.
struct RejectedRow<'a> {
    cell: &'a str,
    reason: &'a str,
    location: Location<'a>,
    record: &'a str,
    /// The value of [`RETRYABLE_FIELD`], if its batch has that column.
    is_retryable: Option<bool>,
}

fn iter_rows(batch: &StoredBatch) -> impl Iterator<Item = RejectedRow<'_>> {
    let find_column = |name| Some(Column::new(&batch.columns[batch.fields.index_of(name)?]));
    let [cells, reasons, origins, records, retryable_flags] =
        ["cell", "reason", "origin", "record", RETRYABLE_FIELD].map(find_column);
    (0..batch.row_count).map(move |row| {
        let [cell, reason, origin, record] = [cells, reasons, origins, records]
            .map(|column| column.map_or("", |column| column.get(row).as_text()));
        RejectedRow {
            cell,
            reason,
            location: Location::parse(origin),
            record,
            is_retryable: retryable_flags.map(|flags| flags.get(row) == Value::Bool(true)),
        }
    })
}

impl RetryFilter {
    fn matches(&self, row: &RejectedRow<'_>) -> bool {
        self.cell.as_ref().is_none_or(|cell| cell == row.cell)
            && self
                .reason
                .is_none_or(|reason| reason.as_str() == row.reason)
    }
}

/// Returns the values of the input record that `cell` has rejected as `row`.
fn read_input_record(
    cell: &CellSchema,
    row: &RejectedRow<'_>,
    filter: &RetryFilter,
) -> Result<Vec<Scalar>, SkipCause> {
    let target = &cell.retry_target;
    if target.is_source {
        return Err(SkipCause::Source);
    }
    if target.feeds_file_table {
        return Err(SkipCause::TableRow);
    }
    // Without the column, only a record from a source is known not to be replaced.
    if !row.is_retryable.unwrap_or(row.location.unit.is_some()) {
        return Err(SkipCause::Result);
    }
    if cell.is_sink() && target.receives_updates && filter.cell.is_none() {
        return Err(SkipCause::UnnamedSink);
    }
    let record = JsonRecord::parse(row.record).ok_or(SkipCause::ChangedFields)?;
    if let Some(table_fields) = &target.table_fields
        && row.reason != RejectReason::Unmatched.as_str()
        && record.has_exactly(table_fields)
    {
        return Err(SkipCause::TableRow);
    }
    let values = record.read_values(&target.input_fields);
    values.ok_or(SkipCause::ChangedFields)
}

/// The records that a retry sends, and the changes that remove their rows from the store.
pub(crate) struct RetryPlan {
    /// In the order of the cells, and then of their rejection. The order in the store depends on the
    /// timing of checkpoints.
    pub batches: Vec<CellRecords>,
    pub edits: Vec<BatchEdit>,
    pub report: RetryReport,
}

impl RetryPlan {
    /// Reads the rejected rows that match `filter`, from the batches up to `last_batch_id`.
    pub fn read(
        store: &SystemStore,
        schema: &SystemSchema,
        filter: &RetryFilter,
        last_batch_id: i64,
    ) -> Result<Self, StoreError> {
        let mut collectors: BTreeMap<usize, BatchCollector> = BTreeMap::new();
        let mut report = RetryReport::default();
        let mut retry_row = |row: RejectedRow<'_>| {
            let index = schema.cells.iter().position(|cell| cell.name == row.cell);
            let outcome = index.ok_or(SkipCause::RemovedCell).and_then(|index| {
                let cell = &schema.cells[index];
                let values = read_input_record(cell, &row, filter)?;
                let create_collector =
                    || BatchCollector::new(index, cell.retry_target.input_fields.clone());
                let collector = collectors.entry(index).or_insert_with(create_collector);
                collector.push_record(&row.location, &values);
                Ok(())
            });
            match outcome {
                Ok(()) => report.retried_count += 1,
                Err(cause) => report.add_skipped_row(row.cell, cause),
            }
            outcome.is_ok()
        };

        let mut edits = Vec::new();
        let mut previous_id = 0;
        while let Some((id, batch)) = store.read_next_batch(&RowQueue::Rejected, previous_id)?
            && id <= last_batch_id
        {
            let is_retried: Vec<bool> = iter_rows(&batch)
                .map(|row| filter.matches(&row) && retry_row(row))
                .collect();
            edits.extend(BatchEdit::new(id, &batch, &is_retried));
            previous_id = id;
        }

        let mut batches = Vec::new();
        for (cell, collector) in collectors {
            let cell_batches = collector.into_batches();
            batches.extend(cell_batches.map(|records| CellRecords { cell, records }));
        }
        Ok(Self {
            batches,
            edits,
            report,
        })
    }
}
