//! Saves and restores a [`ShardedBuckets`].

use std::ops::RangeInclusive;
use std::sync::Arc;

use weir_core::state::{SegmentId, StateWriter};
use weir_core::{CellError, Workers};
use weir_state::SHARD_COUNT;

use super::sharded::ShardedBuckets;
use super::table::TimeIndexedGroups;

/// The distance between the additional segments of two states of one cell.
const SEGMENT_STRIDE: SegmentId = 256;

/// The segments of one [`ShardedBuckets`]. The numbers are part of the stored format.
#[derive(Clone, Copy)]
pub struct BucketSegments {
    /// The segment of the only table, which is not 0. The other segments are derived from it.
    pub table: SegmentId,
}

impl BucketSegments {
    /// The segment of each shard's table.
    fn shards(self) -> RangeInclusive<SegmentId> {
        let first = self.table * SEGMENT_STRIDE;
        first..=first + SHARD_COUNT as SegmentId - 1
    }

    /// The list of runs.
    fn manifest(self) -> SegmentId {
        self.shards().end() + 1
    }

    /// The size of each bucket in the runs.
    fn bucket_sizes(self) -> SegmentId {
        self.manifest() + 1
    }

    pub fn contains(self, segment: SegmentId) -> bool {
        segment == self.table || (*self.shards().start()..=self.bucket_sizes()).contains(&segment)
    }
}

impl ShardedBuckets {
    /// Writes the changes since the last checkpoint.
    pub fn save_state(
        &mut self,
        segments: BucketSegments,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.flush_buffer(workers)?;
        if std::mem::take(&mut self.is_layout_changed) {
            writer.clear(segments.table..=segments.table);
            writer.clear(segments.shards());
        }
        let table_segments = match self.is_sharded() {
            true => segments.shards(),
            false => segments.table..=segments.table,
        };
        let save_table = |(segment, table): (SegmentId, &mut Arc<TimeIndexedGroups>)| {
            let mut table_writer = StateWriter::default();
            Arc::make_mut(table).save_changes(segment, &mut table_writer)?;
            Ok::<_, CellError>(table_writer.changes)
        };
        let tables = table_segments.zip(&mut self.tables).collect();
        for changes in workers.map(tables, save_table) {
            writer.changes.extend(changes?);
        }
        self.spilled
            .save_state(segments.manifest(), segments.bucket_sizes(), writer)
    }

    /// Applies one `entry` that [`Self::save_state`] wrote to `segment`, one of `segments`.
    pub fn restore_state(
        &mut self,
        segments: BucketSegments,
        segment: SegmentId,
        entry: &[u8],
    ) -> Result<(), CellError> {
        if segment == segments.manifest() {
            return self.spilled.restore_manifest(entry);
        }
        if segment == segments.bucket_sizes() {
            return self.spilled.restore_sizes(entry);
        }
        let mut index = 0;
        if segment != segments.table {
            index = (segment - segments.shards().start()) as usize;
            if !self.is_sharded() {
                self.tables = self.create_empty_tables(SHARD_COUNT);
            }
        }
        Arc::make_mut(&mut self.tables[index]).restore_entry(entry)
    }
}
