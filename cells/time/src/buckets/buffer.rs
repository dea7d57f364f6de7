//! The batches that wait to be accumulated into the shards of a large state.

use std::sync::Arc;

use weir_aggregate::Groups;
use weir_core::Workers;
use weir_state::{KeyOrder, Keys, PartitionedRows, ShardOrder};

use super::table::TimeIndexedGroups;

/// The rows of one batch, aggregated by bucket and key.
pub struct GroupBatch {
    pub groups: Groups,
    /// The ids of `groups` by shard, if the stage has computed them.
    shard_order: Option<ShardOrder>,
}

impl GroupBatch {
    /// With `is_sharded`, also partitions `groups`. That hint affects only the speed.
    pub fn new(groups: Groups, is_sharded: bool) -> Self {
        Self {
            shard_order: is_sharded.then(|| KeyOrder::ByTime.partition_rows(groups.keys())),
            groups,
        }
    }
}

/// A batch that has been partitioned by shard.
pub(super) struct BufferedBatch {
    content: BatchContent,
    /// The number of rows that arrived before the batch.
    arrival_offset: u64,
}

enum BatchContent {
    Rows(PartitionedRows),
    Groups {
        groups: Box<Groups>,
        shard_order: ShardOrder,
        /// The rank of the first of `groups`.
        first_rank: u64,
    },
}

impl BufferedBatch {
    pub fn from_rows(rows: PartitionedRows, arrival_offset: u64) -> Self {
        Self {
            content: BatchContent::Rows(rows),
            arrival_offset,
        }
    }

    pub fn from_groups(batch: GroupBatch, arrival_offset: u64, first_rank: u64) -> Self {
        let partition_groups = || KeyOrder::ByTime.partition_rows(batch.groups.keys());
        let content = BatchContent::Groups {
            shard_order: batch.shard_order.unwrap_or_else(partition_groups),
            groups: Box::new(batch.groups),
            first_rank,
        };
        Self {
            content,
            arrival_offset,
        }
    }

    pub fn keys(&self) -> &Keys {
        match &self.content {
            BatchContent::Rows(partitioned) => &partitioned.rows().keys,
            BatchContent::Groups { groups, .. } => groups.keys(),
        }
    }

    pub fn memory_size(&self) -> usize {
        match &self.content {
            BatchContent::Rows(partitioned) => partitioned.rows().memory_size(),
            BatchContent::Groups { groups, .. } => groups.memory_size(),
        }
    }

    /// Returns whether the batch has a row for `shard`.
    fn has_rows(&self, shard: usize) -> bool {
        match &self.content {
            BatchContent::Rows(partitioned) => !partitioned.get_shard_range(shard).is_empty(),
            BatchContent::Groups { shard_order, .. } => !shard_order.get_rows(shard).is_empty(),
        }
    }
}

/// Accumulates the rows that `batches` have for `shard` into `table`, in their order of arrival.
fn accumulate_batches(batches: &[BufferedBatch], shard: usize, table: &mut TimeIndexedGroups) {
    let mut ranges = Vec::new();
    for batch in batches.iter().filter(|batch| batch.has_rows(shard)) {
        let arrival_offset = batch.arrival_offset;
        match &batch.content {
            BatchContent::Rows(partitioned) => {
                ranges.extend(partitioned.find_shard_rows(shard, arrival_offset));
            }
            BatchContent::Groups {
                groups,
                shard_order,
                first_rank,
            } => {
                table.accumulate_ranges(&std::mem::take(&mut ranges));
                let ids = shard_order.get_rows(shard);
                table.merge_selected_groups(groups, ids, arrival_offset, *first_rank);
            }
        }
    }
    table.accumulate_ranges(&ranges);
}

/// Accumulates `batches` into `tables`, which has one table for each shard.
pub(super) fn accumulate_into_shards(
    batches: &[BufferedBatch],
    tables: &mut [Arc<TimeIndexedGroups>],
    workers: &Workers,
) {
    let mut tasks: Vec<_> = tables.iter_mut().enumerate().collect();
    tasks.retain(|&(shard, _)| batches.iter().any(|batch| batch.has_rows(shard)));
    workers.map(tasks, |(shard, table)| {
        accumulate_batches(batches, shard, Arc::make_mut(table));
    });
}
