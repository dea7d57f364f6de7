//! Retained records, for the settings `id` and `delete_when` of every aggregating cell.
//!
//! The cell accumulates each new record as it would without `id`. [`Retention`] stores the record
//! under its id, and takes the record that it replaces out of the cell's [`GroupStore`]:
//!
//! - If every call can subtract, it merges the negated record into its group.
//! - Otherwise it marks the key as *stale*. Before the next read of that key,
//!   [`Retention::refresh_groups`] computes its groups from its remaining records.
//!
//! | Module | Purpose |
//! |---|---|
//! | `encoder`, `row_codec` | Classify and encode a batch, in the cell's stage |
//! | `record_store`, `record_columns` | The records by id and by group, in states that spill |
//! | `reader` | Decodes and aggregates stored records |
//! | `stale_keys`, `refresh` | Track and repair the keys that have lost a record |
//! | `removal` | Deletes the records of a reset or an erasure |
//! | `deletions` | Tells sinks which released groups have disappeared |
//! | `retry`, `source_position` | Keep a retried record from replacing a newer one |
//! | `listing` | Returns the records to a query |

mod checkpoint;
mod deletions;
mod encoder;
mod group_store;
mod listing;
mod reader;
mod record_columns;
mod record_store;
mod refresh;
mod removal;
mod retry;
mod row_codec;
mod segments;
mod source_position;
mod stale_keys;

use std::sync::Arc;

use deletions::DeletionTracker;
pub use deletions::append_deletions;
use encoder::TrackedChanges;
pub use encoder::{Changes, EncodedBatch, RecordEncoder};
pub use group_store::GroupStore;
use reader::RecordReader;
pub use record_columns::RecordTime;
use record_columns::{RecordColumns, RecordTimes};
use record_store::RecordStore;
use retry::RemovalHistory;
pub use stale_keys::ReadScope;
use stale_keys::{Repair, StaleKeys, Staleness};
use weir_core::state::StateStorage;
use weir_core::{CellError, Context, Workers};
use weir_state::{KeyBatch, MergeableColumns, all_ids};

use crate::query::Query;

/// The retained records of one cell.
pub struct Retention {
    reader: RecordReader,
    records: RecordStore,
    stale_keys: StaleKeys,
    deletions: DeletionTracker,
    removals: RemovalHistory,
    /// The index of the current input fields in [`RecordReader::schemas`].
    schema_version: u32,
    /// All stored records have lower arrival numbers.
    next_arrival_number: u64,
    /// Whether a reload has added a call, so that all groups must be rebuilt.
    needs_backfill: bool,
}

impl Retention {
    /// Returns `None` if `query` has no `id`. If it `is_serving`, the records are indexed by group
    /// from the start. Otherwise the index is built once it saves time.
    pub fn new(query: &Arc<Query>, is_serving: bool) -> Option<Self> {
        let reader = RecordReader::new(query.clone(), query.record_encoder()?.clone());
        let has_times = query.has_timestamp_key() || query.tracks_arrival_times();
        let mut records = RecordStore::new(&reader, has_times);
        records.initialize_index(is_serving && !reader.key_fields.is_empty());
        Some(Self {
            removals: RemovalHistory::new(reader.encoder.id_types.clone()),
            reader,
            records,
            stale_keys: StaleKeys::new(query.group_by_types()),
            deletions: DeletionTracker::new(query),
            schema_version: 0,
            next_arrival_number: 0,
            needs_backfill: false,
        })
    }

    /// Sets the memory pool and the files. It must precede any update or restore.
    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.records.attach_storage(storage);
    }

    /// Deletes all records.
    pub fn reset(&mut self) {
        self.records.clear();
        self.stale_keys.clear();
        self.deletions.clear_releases();
        self.reader.horizon = Default::default();
        self.needs_backfill = false;
    }

    /// Forgets the records whose time is before `min_time`, because their groups are closed.
    pub fn close_records_before(&mut self, min_time: i64) {
        let horizon = &mut self.reader.horizon;
        horizon.set_min_time(min_time, self.next_arrival_number);
    }

    /// Stores `changes`, and takes the records that they replace out of `groups`.
    ///
    /// The cell has accumulated the inserts, with the arrival numbers from `arrival_offset` on. If
    /// its keys start with a timestamp, `times` has that of each insert, and is otherwise empty.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read or written.
    pub fn apply_changes(
        &mut self,
        changes: Changes,
        arrival_offset: u64,
        times: &[RecordTime],
        groups: &mut dyn GroupStore,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let Changes {
            ids,
            mut records,
            insert_rows,
            inserts,
            tracked,
        } = changes;
        if records.len() == 0 {
            return Ok(());
        }
        for (arrival_number, &row) in (arrival_offset..).zip(&insert_rows) {
            let slot = &mut records.slots[row as usize];
            slot.arrival_number = arrival_number;
            slot.schema_version = self.schema_version;
            self.next_arrival_number = arrival_number + 1;
        }
        if self.records.has_times() {
            let mut record_times = vec![RecordTimes::UNKNOWN; records.len()];
            for (index, &row) in insert_rows.iter().enumerate() {
                let time = times
                    .get(index)
                    .copied()
                    .unwrap_or(RecordTime::at(context.active_time));
                record_times[row as usize] = RecordTimes::new(time);
            }
            records.times = Some(record_times);
        }
        self.records
            .count_markers(records.len() - insert_rows.len());

        let workers = context.workers;
        let mut dropped_rows = Vec::new();
        if let Some(tracked) = &tracked {
            dropped_rows = self.track_changes(tracked, &records, context)?;
        }
        let mut replaced = match tracked.filter(|_| !dropped_rows.is_empty()) {
            None => self.records.replace_records(ids, &records, workers)?,
            Some(TrackedChanges { mut rows, ids, .. }) => {
                rows.retain(|row| dropped_rows.binary_search(row).is_err());
                let ids = KeyBatch::new(ids.take(&rows));
                self.records
                    .replace_records(ids, &records.take(&rows), workers)?
            }
        };
        // The cell has accumulated the dropped inserts, so they are retracted like replaced records.
        for &row in dropped_rows.iter().filter(|&&row| !records.is_deleted(row)) {
            replaced.push_record(&records, row);
        }
        let key_columns = self.reader.query.project_group_by(&inserts.columns);
        self.records
            .index_records(key_columns, &records, &insert_rows, workers)?;
        self.records
            .unindex_records(&replaced, &self.reader, workers)?;
        self.retract_records(&replaced, context.active_time, groups, workers)?;
        self.records
            .sweep_if_due(self.reader.horizon.min_time, false);
        if self.stale_keys.memory_size() > self.records.storage().memory.get_buffer_limit() {
            self.refresh_groups(ReadScope::ALL, groups, workers)?;
        }
        Ok(())
    }

    /// Takes the live ones of `records` out of `groups`, at the active time `removal_time`.
    fn retract_records(
        &mut self,
        records: &RecordColumns,
        removal_time: i64,
        groups: &mut dyn GroupStore,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let reader = &self.reader;
        let mut ids = all_ids(records.len());
        ids.retain(|&id| reader.horizon.is_live(records, id));
        if ids.is_empty() {
            return Ok(());
        }
        let query = &reader.query;
        let columns = reader.decode_used_columns(records, &ids)?;
        let rows = reader.to_keyed_rows(records, &ids, &columns)?;
        let mut repair = Repair::Rebuild;
        if query.can_subtract() {
            let mut negated = query.subtract_rows(&rows);
            query.mark_changed(&mut negated.states, groups.reserve_arrival_number());
            query.set_arrival_time(&mut negated.states, removal_time);
            groups.merge_groups(negated, workers)?;
            repair = Repair::RemoveIfEmpty;
        }
        let keys = query.encode_group_by(&columns, ids.len());
        self.stale_keys.mark_keys(&keys, |row| Staleness {
            repair,
            min_time: records.get_timestamp(ids[row]),
            removal_time,
        });
        let get_arrival_number = |row: usize| records.get_slot(ids[row]).arrival_number;
        self.deletions
            .add_candidates(&rows.keys, &keys, get_arrival_number);
        Ok(())
    }
}
