//! The tables of session windows: one while the state is small, and then one for each shard.

use std::ops::Range;
use std::sync::Arc;

use weir_aggregate::Query;
use weir_core::state::{SegmentId, StateWriter};
use weir_core::{CellError, Workers};
use weir_state::{KeyOrder, Keys, MAX_UNSHARDED_KEYS, SHARD_COUNT, all_ids};

use super::table::SessionTable;
use crate::window::segments::{SESSION_COMPACTION, SESSION_KEYS, SESSION_SHARDS_OFFSET};

/// Assigns keys to shards.
pub const SESSION_KEY_ORDER: KeyOrder = KeyOrder::ByHash;
/// The number of tables of a sharded state. Each has consecutive shards of [`SESSION_KEY_ORDER`].
/// It is lower than their number, because all tables are visited for each batch.
const TABLE_COUNT: usize = 16;
const SHARDS_PER_TABLE: usize = SHARD_COUNT / TABLE_COUNT;
const SEGMENTS_PER_TABLE: SegmentId = 4;
/// Fewer rows are processed on the calling thread.
const MIN_PARALLEL_ROWS: usize = 1024;

/// Applies `task` to `items`, in parallel if they stand for enough rows: `row_count` in total.
pub fn map_tables<T: Send, R: Send>(
    items: Vec<T>,
    row_count: usize,
    workers: &Workers,
    task: impl Fn(T) -> R + Send + Sync,
) -> Vec<R> {
    match row_count {
        ..MIN_PARALLEL_ROWS => items.into_iter().map(task).collect(),
        _ => workers.map(items, task),
    }
}

/// Returns the rows of each table, given the rows of each shard.
pub fn list_table_ranges(get_shard_range: impl Fn(usize) -> Range<usize>) -> Vec<Range<usize>> {
    let first_shards = (0..SHARD_COUNT).step_by(SHARDS_PER_TABLE);
    first_shards
        .map(|first| {
            get_shard_range(first).start..get_shard_range(first + SHARDS_PER_TABLE - 1).end
        })
        .collect()
}

/// Returns the rows of `keys` that belong to each table of a sharded state.
fn partition_by_table(keys: &Keys) -> Vec<Vec<u32>> {
    let order = SESSION_KEY_ORDER.partition_rows(keys);
    let ranges = list_table_ranges(|shard| order.get_range(shard)).into_iter();
    ranges.map(|range| order.rows[range].to_vec()).collect()
}

pub struct SessionShards {
    pub gap: i64,
    pub query: Arc<Query>,
    /// One table, or [`TABLE_COUNT`].
    pub tables: Vec<SessionTable>,
    /// Whether the segments of the unsharded table must be deleted.
    has_been_split: bool,
}

impl SessionShards {
    pub fn new(gap: i64, needs_timers: bool, query: Arc<Query>) -> Self {
        Self {
            tables: vec![SessionTable::new(gap, needs_timers, &query)],
            gap,
            query,
            has_been_split: false,
        }
    }

    pub fn is_sharded(&self) -> bool {
        self.tables.len() > 1
    }

    /// Returns the number of slots, including the free ones.
    pub fn count_slots(&self) -> usize {
        self.tables.iter().map(SessionTable::slot_count).sum()
    }

    /// Replaces the tables with `table_count` empty ones, and returns the previous tables.
    pub fn replace_tables(&mut self, table_count: usize, needs_timers: bool) -> Vec<SessionTable> {
        let create_table = |_| SessionTable::new(self.gap, needs_timers, &self.query);
        let tables = (0..table_count).map(create_table).collect();
        std::mem::replace(&mut self.tables, tables)
    }

    /// Splits the only table if it has many keys.
    pub fn split_if_large(&mut self) {
        if self.is_sharded() || self.tables[0].keys().row_count() <= MAX_UNSHARDED_KEYS {
            return;
        }
        let needs_timers = self.tables[0].needs_timers;
        let mut table = self.replace_tables(TABLE_COUNT, needs_timers).remove(0);
        for (key_ids, target) in partition_by_table(table.keys())
            .iter()
            .zip(&mut self.tables)
        {
            table.copy_into(key_ids, target);
        }
        self.has_been_split = true;
    }

    /// Returns each table that has any of `keys`, with those rows of `keys`.
    pub fn assign_rows(&mut self, keys: &Keys) -> Vec<(&mut SessionTable, Vec<u32>)> {
        let rows_by_table = match self.is_sharded() {
            true => partition_by_table(keys),
            false => vec![all_ids(keys.row_count())],
        };
        let tables = self.tables.iter_mut().zip(rows_by_table);
        tables.filter(|(_, rows)| !rows.is_empty()).collect()
    }

    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if !self.is_sharded() {
            return self.tables[0].save_state(0, writer);
        }
        if std::mem::take(&mut self.has_been_split) {
            writer.clear(SESSION_KEYS..=SESSION_COMPACTION);
        }
        let offsets = (SESSION_SHARDS_OFFSET..).step_by(SEGMENTS_PER_TABLE as usize);
        let save_table = |(table, offset): (&mut SessionTable, SegmentId)| {
            let mut table_writer = StateWriter::default();
            table.save_state(offset, &mut table_writer)?;
            Ok::<_, CellError>(table_writer.changes)
        };
        for changes in workers.map(self.tables.iter_mut().zip(offsets).collect(), save_table) {
            writer.changes.extend(changes?);
        }
        Ok(())
    }

    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        let Some(relative) = segment.checked_sub(SESSION_SHARDS_OFFSET) else {
            return self.tables[0].restore_state(segment, entry);
        };
        if !self.is_sharded() {
            self.replace_tables(TABLE_COUNT, self.tables[0].needs_timers);
        }
        match self
            .tables
            .get_mut((relative / SEGMENTS_PER_TABLE) as usize)
        {
            Some(table) => table.restore_state(relative % SEGMENTS_PER_TABLE, entry),
            None => Err(CellError::State(format!(
                "segment {segment} belongs to no table"
            ))),
        }
    }
}
