//! The retained records by id, and a copy of them by group.

use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_core::state::{SegmentId, StateChange, StateStorage, StateWriter};
use weir_core::{CellError, ColumnBuilder, Type, Workers};
use weir_state::{
    KeyBatch, KeySelection, KeyedPages, KeyedState, Keys, LookupState, MergeableColumns,
    StateColumns, StateSnapshot, UpdatePattern,
};

use super::reader::RecordReader;
use super::record_columns::RecordColumns;
use super::segments::{FIRST_ID_SEGMENT, FIRST_INDEX_SEGMENT};

/// The index is built once scans have read this many times as many records as were written.
const MAX_SCANS_PER_RECORD: usize = 4;
/// More prefixes than this touch most blocks of a run, so a full scan is faster.
const MAX_SCANNED_PREFIXES: usize = 4096;
/// Obsolete keys are freed once they are this fraction of the keys in memory.
const MIN_OBSOLETE_FRACTION: f64 = 0.125;

/// Some of the records at one moment. It may also have others, and deletion markers.
#[derive(Clone)]
pub(super) struct RecordSnapshot {
    snapshot: StateSnapshot<RecordColumns>,
    selection: KeySelection,
}

impl RecordSnapshot {
    pub fn into_pages(self, workers: &Workers) -> KeyedPages<RecordColumns> {
        let pages = self.snapshot.into_pages(&self.selection, workers);
        pages.in_any_order()
    }
}

pub(super) struct RecordStore {
    by_id: LookupState<RecordColumns>,
    /// The same records by `group_by` values and arrival number. A run that is read only at its end
    /// is faster without it.
    index: Option<LookupState<RecordColumns>>,
    index_types: Arc<[Type]>,
    has_times: bool,
    storage: StateStorage,
    written_count: usize,
    scanned_count: usize,
    /// The keys that have been written since obsolete keys were last freed.
    unswept_count: usize,
    /// The minimum live time of that sweep.
    swept_time: i64,
    /// The deletion markers among those keys.
    marker_count: usize,
}

impl RecordStore {
    pub fn new(reader: &RecordReader, has_times: bool) -> Self {
        let id_types = reader.encoder.id_types.clone();
        let empty_state = KeyedState::new(id_types, RecordColumns::new(has_times));
        let key_types = reader.key_fields.iter().map(|field| field.ty);
        Self {
            by_id: LookupState::new(empty_state, UpdatePattern::MostlyInserts),
            index: None,
            index_types: key_types.chain([Type::Int]).collect(),
            has_times,
            storage: StateStorage::default(),
            written_count: 0,
            scanned_count: 0,
            unswept_count: 0,
            swept_time: i64::MIN,
            marker_count: 0,
        }
    }

    pub fn has_times(&self) -> bool {
        self.has_times
    }

    pub fn has_index(&self) -> bool {
        self.index.is_some()
    }

    pub fn storage(&self) -> &StateStorage {
        &self.storage
    }

    /// Replaces the index with an empty one, or with none.
    pub fn initialize_index(&mut self, has_index: bool) {
        self.index = has_index.then(|| {
            let records = RecordColumns::new(self.has_times);
            let empty_state = KeyedState::new(self.index_types.clone(), records);
            let mut index = LookupState::with_prefix_order(empty_state);
            index.attach_storage(self.storage.clone());
            index
        });
    }

    fn iter_tables(&mut self) -> impl Iterator<Item = &mut LookupState<RecordColumns>> {
        std::iter::once(&mut self.by_id).chain(&mut self.index)
    }

    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.iter_tables()
            .for_each(|table| table.attach_storage(storage.clone()));
        self.storage = storage;
    }

    pub fn clear(&mut self) {
        self.iter_tables().for_each(LookupState::reset);
    }

    /// Stores `records` under `ids`, and returns the records that they replace. The caller must then
    /// call [`Self::index_records`] with the former, and [`Self::unindex_records`] with the latter.
    pub fn replace_records(
        &mut self,
        ids: KeyBatch,
        records: &RecordColumns,
        workers: &Workers,
    ) -> Result<RecordColumns, CellError> {
        self.written_count += records.len();
        self.unswept_count += records.len();
        let has_times = self.has_times;
        let replaced_by_shard = self.by_id.update_shards(ids, workers, |update| {
            let mut replaced = RecordColumns::new(has_times);
            let stored = &mut update.state.states;
            for (&row, &id) in update.rows.iter().zip(&update.ids) {
                if !stored.is_deleted(id) {
                    replaced.push_record(stored, id);
                }
                stored.overwrite_record(id, records, row);
            }
            stored.compact_if_sparse();
            update.state.mark_dirty(update.ids);
            replaced
        })?;
        let mut replaced = RecordColumns::new(has_times);
        for shard_records in &replaced_by_shard {
            for id in 0..shard_records.len() as u32 {
                replaced.push_record(shard_records, id);
            }
        }
        Ok(replaced)
    }

    /// Returns the stored record of each of `ids`, or a deletion marker if there is none.
    pub fn find_records(
        &mut self,
        ids: &Keys,
        workers: &Workers,
    ) -> Result<RecordColumns, CellError> {
        let batch = KeyBatch::new(ids.clone());
        let found_by_shard = self.by_id.update_shards(batch, workers, |update| {
            let found = update.state.states.take(&update.ids);
            // The lookup has inserted a deletion marker for each absent id.
            update.state.mark_dirty(update.ids);
            (update.rows.to_vec(), found)
        })?;
        let mut records = RecordColumns::new(self.has_times);
        records.resize(ids.row_count());
        for (rows, found) in found_by_shard {
            records.merge(&rows, &found, &weir_state::all_ids(rows.len()), 0);
        }
        Ok(records)
    }

    /// Records that `count` deletion markers have been written, which a sweep can free.
    pub fn count_markers(&mut self, count: usize) {
        self.marker_count += count;
    }

    /// Writes the records `ids` to the index, if there is one. `key_columns` has their `group_by`
    /// values.
    pub fn index_records(
        &mut self,
        mut key_columns: Vec<ArrayRef>,
        records: &RecordColumns,
        ids: &[u32],
        workers: &Workers,
    ) -> Result<(), CellError> {
        let Some(index) = self.index.as_mut().filter(|_| !ids.is_empty()) else {
            return Ok(());
        };
        let get_arrival_number = |&id: &u32| records.get_slot(id).arrival_number as i64;
        let arrival_numbers = ids.iter().map(get_arrival_number).collect();
        key_columns.push(ColumnBuilder::from_ints(Type::Int, arrival_numbers));
        let keys = Keys::encode(&self.index_types, &key_columns, ids.len());
        index.update_shards(KeyBatch::new(keys), workers, |update| {
            let stored = &mut update.state.states;
            for (&row, &id) in update.rows.iter().zip(&update.ids) {
                stored.overwrite_record(id, records, ids[row as usize]);
            }
            stored.compact_if_sparse();
            update.state.mark_dirty(update.ids);
        })?;
        Ok(())
    }

    /// Deletes all `records` from the index, if there is one.
    pub fn unindex_records(
        &mut self,
        records: &RecordColumns,
        reader: &RecordReader,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if self.index.is_none() || records.len() == 0 {
            return Ok(());
        }
        self.count_markers(records.len());
        let ids = weir_state::all_ids(records.len());
        let key_columns = reader.decode_fields(records, &ids, &reader.key_fields)?;
        self.index_records(key_columns, &records.to_markers(), &ids, workers)
    }

    /// Returns all records, including closed ones that have not been freed.
    pub fn select_all_records(&self) -> RecordSnapshot {
        RecordSnapshot {
            snapshot: self.by_id.create_snapshot(),
            selection: KeySelection::All,
        }
    }

    /// Returns at least the records whose `group_by` values start with one of `prefixes`.
    pub fn select_records(
        &mut self,
        prefixes: Option<&Keys>,
        reader: &RecordReader,
        workers: &Workers,
    ) -> Result<RecordSnapshot, CellError> {
        let is_selective =
            |keys: &&Keys| !keys.types().is_empty() && keys.row_count() <= MAX_SCANNED_PREFIXES;
        let Some(prefixes) = prefixes.filter(is_selective) else {
            return Ok(self.select_all_records());
        };
        if self.index.is_none() && self.scanned_count > self.written_count * MAX_SCANS_PER_RECORD {
            self.build_index(reader, workers)?;
        }
        let Some(index) = &self.index else {
            self.scanned_count += self.by_id.create_snapshot().count_keys()?;
            return Ok(self.select_all_records());
        };
        Ok(RecordSnapshot {
            snapshot: index.create_snapshot(),
            selection: KeySelection::Prefixes(prefixes.clone()),
        })
    }

    fn build_index(&mut self, reader: &RecordReader, workers: &Workers) -> Result<(), CellError> {
        self.initialize_index(true);
        for page in self.select_all_records().into_pages(workers) {
            let page = page?;
            let records = &page.state.states;
            let ids = reader.list_live_ids(&page);
            let key_columns = reader.decode_fields(records, &ids, &reader.key_fields)?;
            self.index_records(key_columns, records, &ids, workers)?;
        }
        Ok(())
    }

    fn sweep_tables(&mut self, min_live_time: i64, min_fraction: f64) {
        self.unswept_count = 0;
        self.swept_time = min_live_time;
        self.marker_count = 0;
        self.iter_tables()
            .for_each(|table| table.remove_obsolete_keys(min_live_time, min_fraction));
    }

    /// Frees deletion markers and the records before `min_live_time`. A sweep visits every key in
    /// memory, so unless it `is_checkpoint`, it waits until many of them are new or markers.
    pub fn sweep_if_due(&mut self, min_live_time: i64, is_checkpoint: bool) {
        let has_closed_records = min_live_time > self.swept_time;
        if !has_closed_records && self.marker_count == 0 {
            return;
        }
        let key_count = self.by_id.count_resident_keys();
        let is_amortized = is_checkpoint || self.unswept_count * 2 > key_count;
        if (has_closed_records && is_amortized) || self.marker_count * 4 > key_count {
            self.sweep_tables(min_live_time, MIN_OBSOLETE_FRACTION);
        }
    }

    /// Rewrites all segments and runs without deleted, replaced and closed records.
    pub fn purge_tables(&mut self, min_live_time: i64) -> Result<(), CellError> {
        self.sweep_tables(min_live_time, 0.0);
        for table in self.iter_tables() {
            table.erase_keys(&|keys: &Keys| vec![false; keys.row_count()])?;
        }
        Ok(())
    }

    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let first_segments = [FIRST_ID_SEGMENT, FIRST_INDEX_SEGMENT];
        for (table, first) in self.iter_tables().zip(first_segments) {
            let mut table_writer = StateWriter::default();
            table.save_state(&mut table_writer, workers)?;
            let shift_segments = |change| match change {
                StateChange::Append(segment, entry) => StateChange::Append(first + segment, entry),
                StateChange::Clear(range) => {
                    StateChange::Clear(first + range.start()..=first + range.end())
                }
            };
            let changes = table_writer.changes.into_iter().map(shift_segments);
            writer.changes.extend(changes);
            writer.files.extend(table_writer.files);
        }
        Ok(())
    }

    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match (segment.checked_sub(FIRST_INDEX_SEGMENT), &mut self.index) {
            (None, _) => self.by_id.restore_state(segment - FIRST_ID_SEGMENT, entry),
            (Some(segment), Some(index)) => index.restore_state(segment, entry),
            (Some(_), None) => Err(CellError::State(format!(
                "segment {segment} belongs to no index"
            ))),
        }
    }
}
