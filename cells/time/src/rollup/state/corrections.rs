//! Connects the buckets of a rollup with `id` to its retained records.

use weir_aggregate::{GroupPages, GroupStore, Groups, KeyFilter};
use weir_core::{CellError, ColumnBuilder, Field, KeyValues, Type, Value, Workers};
use weir_state::Keys;

use super::RollupState;
use crate::event_time::to_timestamp_column;

impl RollupState {
    /// The arrival number of the next record.
    pub fn next_arrival_number(&self) -> u64 {
        self.progress.arrived_row_count
    }

    /// Returns the time before which the buckets of all levels have expired.
    pub fn get_min_retained_time(&self) -> i64 {
        let levels = 0..self.granularities.len();
        let starts = levels.map(|level| self.get_min_retained_start(level));
        starts.min().unwrap_or(i64::MIN)
    }

    /// Returns `per`, `bucket_start` and the `group_by` values of each unexpired bucket that one of
    /// `keys` is in. Those keys start with a record's time.
    pub fn list_buckets(&self, keys: &Keys) -> KeyValues {
        let mut unit_names = ColumnBuilder::new(Type::String, 0);
        let mut starts = Vec::new();
        let mut rows = Vec::new();
        for (level, granularity) in self.granularities.iter().enumerate() {
            let min_start = self.get_min_retained_start(level);
            for row in 0..keys.row_count() {
                let start = self
                    .granularities
                    .get_bucket_start(level, keys.get_timestamp(row));
                if start >= min_start {
                    unit_names.push(Value::Text(granularity.unit.name()));
                    starts.push(start);
                    rows.push(row as u32);
                }
            }
        }
        let mut columns = vec![unit_names.finish(), to_timestamp_column(starts)];
        columns.extend(keys.decode_columns(1.., &rows));
        let fields: &[Field] = &self.query.selection.result_fields()[..columns.len()];
        KeyValues {
            fields: fields.iter().cloned().collect(),
            columns,
            row_count: rows.len(),
        }
    }
}

impl GroupStore for RollupState {
    fn reserve_arrival_number(&mut self) -> u64 {
        self.progress.arrived_row_count += 1;
        self.progress.arrived_row_count - 1
    }

    fn merge_groups(&mut self, groups: Groups, workers: &Workers) -> Result<(), CellError> {
        let first_rank = self.progress.arrived_row_count;
        self.progress.arrived_row_count += groups.len() as u64;
        for level in 0..self.granularities.len() {
            let level_groups = self
                .granularities
                .coarsen_to_level(level, &groups, &self.query);
            let min_start = self.get_min_retained_start(level);
            let buckets = &mut self.buckets_by_level[level];
            buckets.merge_corrections(level_groups, first_rank, workers)?;
            buckets.remove_buckets_before(min_start, workers)?;
        }
        self.check_unflushed_memory();
        Ok(())
    }

    fn read_groups(
        &mut self,
        filter: &KeyFilter,
        min_time: i64,
        workers: &Workers,
    ) -> Result<GroupPages, CellError> {
        self.flush_buffers(workers)?;
        let read_level = |level| {
            let min_start = match min_time {
                i64::MIN => min_time,
                _ => self.granularities.get_bucket_start(level, min_time),
            };
            self.read_levels(level..level + 1, min_start..i64::MAX, filter.prefixes())
        };
        let pages_by_level: Vec<_> = (0..self.granularities.len()).map(read_level).collect();
        Ok(Box::new(pages_by_level.into_iter().flatten()))
    }

    fn remove_groups(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError> {
        RollupState::remove_groups(self, filter.clone(), workers)
    }

    fn clear_groups(&mut self) {
        self.clear_memory();
        self.progress.stored_select_hash = None;
    }

    fn purge_groups(
        &mut self,
        empty_filter: KeyFilter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.erase_groups(empty_filter, workers).map(drop)
    }
}
