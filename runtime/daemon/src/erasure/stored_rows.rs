//! Finds and removes the stored rows of an erased key: past releases and rejected rows.

use std::collections::BTreeSet;

use weir_core::state::StoredBatch;
use weir_core::{Column, ErasedKey, rejected_fields};
use weir_store::{RowQueue, StoreError, SystemStore};

use super::record_matcher::{RecordMatch, RecordMatcher};
use super::report::ErasureReport;
use crate::context::SystemContext;
use crate::rejected_archive;

/// Matches stored rows against one key.
pub(crate) struct RowEraser<'a> {
    pub key: &'a ErasedKey,
    pub records: RecordMatcher<'a>,
}

impl RowEraser<'_> {
    /// Returns whether each row has the value in the key's field. It is empty without that field.
    fn match_field(&self, batch: &StoredBatch) -> Vec<bool> {
        let Some(index) = batch.fields.index_of(&self.key.field) else {
            return Vec::new();
        };
        self.key
            .match_rows(&batch.columns[index], batch.fields[index].ty)
    }

    /// Returns whether the `record` that `cell` has rejected is to be removed, and reports it.
    fn match_rejected_row(&self, cell: &str, record: &str, report: &mut ErasureReport) -> bool {
        let outcome = self.records.match_record(record);
        match outcome {
            RecordMatch::SameKey => report.get_counts_mut(cell).rejected_row_count += 1,
            RecordMatch::Ambiguous => drop(report.unsearchable_cells.insert(cell.to_owned())),
            RecordMatch::OtherKey => {}
        }
        outcome == RecordMatch::SameKey
    }

    fn match_rejected_rows(&self, batch: &StoredBatch, report: &mut ErasureReport) -> Vec<bool> {
        let find_column = |name| Some(Column::new(&batch.columns[batch.fields.index_of(name)?]));
        let Some((cells, records)) = find_column("cell").zip(find_column("record")) else {
            return Vec::new();
        };
        let match_row = |row| {
            self.match_rejected_row(cells.get(row).as_text(), records.get(row).as_text(), report)
        };
        (0..batch.row_count).map(match_row).collect()
    }

    /// Returns the id of the last undelivered batch of `sink` that has the value.
    pub fn find_last_unsent_batch(
        &self,
        store: &SystemStore,
        sink: &str,
    ) -> Result<Option<i64>, StoreError> {
        let outbox = RowQueue::Unsent(sink.to_owned());
        let mut previous_id = 0;
        let mut last_match = None;
        while let Some((id, batch)) = store.read_next_batch(&outbox, previous_id)? {
            let matches = if batch.fields == rejected_fields() {
                self.match_rejected_rows(&batch, &mut ErasureReport::default())
            } else {
                self.match_field(&batch)
            };
            if matches.contains(&true) {
                last_match = Some(id);
            }
            previous_id = id;
        }
        Ok(last_match)
    }

    /// Removes the key's rows from the past releases that were grouped by its field. In any other,
    /// a row with the value has the totals of other keys too. A release that has not recorded its
    /// key fields is skipped if its cell is one of `skipped_cells`.
    pub fn erase_releases(
        &self,
        store: &SystemStore,
        skipped_cells: &BTreeSet<String>,
        report: &mut ErasureReport,
    ) -> Result<(), StoreError> {
        for queue in store.list_release_queues()? {
            let (RowQueue::Released(cell, number)
            | RowQueue::Discarded(cell, number)
            | RowQueue::RejectedResults(cell, number)) = &queue
            else {
                continue;
            };
            let is_key = store.is_release_key(cell, *number, &self.key.field)?;
            if !is_key.unwrap_or(!skipped_cells.contains(cell)) {
                let first_batch = store.read_next_batch(&queue, 0)?;
                if first_batch.is_some_and(|(_, batch)| !self.match_field(&batch).is_empty()) {
                    report.unsearchable_cells.insert(cell.clone());
                }
            } else if let RowQueue::RejectedResults(..) = queue {
                // These are copies of rejected rows, so they are not counted again.
                let mut ignored = ErasureReport::default();
                store.remove_rows(&queue, |batch| {
                    self.match_rejected_rows(batch, &mut ignored)
                })?;
            } else {
                let row_count = store.remove_rows(&queue, |batch| self.match_field(batch))?;
                if row_count > 0 {
                    report.get_counts_mut(cell).released_row_count += row_count;
                }
            }
        }
        store.erase_conditions(|condition| self.is_in_condition(condition))
    }

    /// Returns whether the SQL `condition` has the value, other than as part of a longer word.
    pub fn is_in_condition(&self, condition: &str) -> bool {
        let literal = self.key.value.replace('\'', "''");
        condition.match_indices(&literal).any(|(start, _)| {
            !condition[..start].ends_with(char::is_alphanumeric)
                && !condition[start + literal.len()..].starts_with(char::is_alphanumeric)
        })
    }

    /// Removes the key's rejected rows from the store and from this daemon's archive.
    pub fn erase_rejected_rows(
        &self,
        context: &SystemContext,
        report: &mut ErasureReport,
    ) -> Result<(), StoreError> {
        let match_batch = |batch: &StoredBatch| self.match_rejected_rows(batch, report);
        context
            .store
            .remove_rows(&RowQueue::Rejected, match_batch)?;
        context.measure_rejected_rows()?;
        Ok(rejected_archive::remove_rows(context, |cell, record| {
            self.match_rejected_row(cell, record, report)
        })?)
    }
}
