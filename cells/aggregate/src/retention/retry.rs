//! Prevents a retried record from replacing a newer record or removal with its id.
//!
//! A retried record keeps its [`SourcePosition`]. It is dropped as a duplicate if the last change of
//! its id is later in the same origin. If that change has another origin, their order is unknown,
//! and the record is rejected again.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::{CellError, Context, RejectReason, RowErrors, Type};
use weir_state::{KeyedState, Keys, MergeableColumns, all_ids};

use super::Retention;
use super::encoder::{RetriedRecords, TrackedChanges};
use super::record_columns::RecordColumns;
use super::source_position::SourcePosition;
use crate::value_column::ValueColumn;

/// The history has at least the latest removals of this many ids, and at most twice as many.
const MIN_REMOVAL_COUNT: usize = 100_000;
const UNKNOWN_ORDER_MESSAGE: &str = "a record with this `id` has come from another origin, and may \
                                     be newer; to replace it, send this record again";

/// The field order is part of the store format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Removal {
    position: SourcePosition,
    next_arrival_number: u64,
}

/// In a daemon: the last removal of each id, because the record store frees its deletion markers.
pub(super) struct RemovalHistory(pub KeyedState<ValueColumn<Removal>>);

impl RemovalHistory {
    pub fn new(id_types: Arc<[Type]>) -> Self {
        Self(KeyedState::new(id_types, ValueColumn::default()))
    }

    fn insert_removal(&mut self, ids: &Keys, row: usize, removal: Removal) {
        let id = self.0.intern_one(ids, row);
        self.0.states.0[id as usize] = removal;
        self.0.mark_dirty([id]);
        if self.0.len() >= 2 * MIN_REMOVAL_COUNT {
            let mut ids = all_ids(self.0.len());
            ids.sort_by_key(|&id| self.0.states.0[id as usize].next_arrival_number);
            let mut newest_ids = ids.split_off(ids.len() - MIN_REMOVAL_COUNT);
            newest_ids.sort_unstable();
            self.0.retain_ids(&newest_ids);
        }
    }

    fn find_position(&self, ids: &Keys, row: usize) -> Option<SourcePosition> {
        Some(self.0.states.0[self.0.find(ids, row)? as usize].position)
    }
}

impl Retention {
    /// Adds the removals among `changes` to the history. Returns the ascending indexes in `records`
    /// of the retried records that must not be applied.
    pub(super) fn track_changes(
        &mut self,
        changes: &TrackedChanges,
        records: &RecordColumns,
        context: &mut Context<'_>,
    ) -> Result<Vec<u32>, CellError> {
        let dropped_rows = match &changes.retried_records {
            Some(retried) => self.drop_retried_records(changes, retried, context)?,
            None => Vec::new(),
        };
        for (index, &row) in changes.rows.iter().enumerate() {
            if records.is_deleted(row) && dropped_rows.binary_search(&row).is_err() {
                let removal = Removal {
                    position: changes.source_positions[index],
                    next_arrival_number: self.next_arrival_number,
                };
                self.removals.insert_removal(&changes.ids, index, removal);
            }
        }
        Ok(dropped_rows)
    }

    /// Returns the rows of `retried` that are duplicates or are rejected again, and counts them.
    fn drop_retried_records(
        &mut self,
        changes: &TrackedChanges,
        retried: &RetriedRecords,
        context: &mut Context<'_>,
    ) -> Result<Vec<u32>, CellError> {
        let stored = self.records.find_records(&changes.ids, context.workers)?;
        let mut dropped_rows = Vec::new();
        let mut errors = RowErrors::default();
        for (row, position) in (0..).zip(&changes.source_positions) {
            let last_position = if self.reader.horizon.is_live(&stored, row) {
                Some(SourcePosition::read_trailer(stored.get_row(row)).unwrap_or_default())
            } else {
                self.removals.find_position(&changes.ids, row as usize)
            };
            match last_position.map_or(Some(false), |last| position.is_before(last)) {
                Some(false) => continue,
                Some(true) => context.output.counts.duplicates += 1,
                None => {
                    let message = UNKNOWN_ORDER_MESSAGE.to_owned();
                    errors.push(row as usize, RejectReason::Late, message);
                }
            }
            dropped_rows.push(row);
        }
        // The stage has already counted one outcome for each of these records.
        context.output.counts.received += dropped_rows.len() as u64;
        let rejecter = &self.reader.query.rejecter;
        rejecter.reject_rows(&retried.batch.take(&retried.rows)?, errors, context.output);
        Ok(dropped_rows)
    }
}
