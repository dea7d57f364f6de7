//! Scans and deletions, for a [`LookupState`] whose values are rows that are also read in bulk.

use std::sync::Arc;

use super::{LookupState, UpdatePattern};
use crate::columns::MergeableColumns;
use crate::key_order::KeyOrder;
use crate::keyed_state::KeyedState;
use crate::sharded_table::ShardedTable;
use crate::state_snapshot::StateSnapshot;

impl<C: MergeableColumns> LookupState<C> {
    /// Creates a state that is read by key prefix. [`Self::update_shards`] does not load its keys
    /// from the runs, so each update must overwrite the whole value.
    pub fn with_prefix_order(empty_state: KeyedState<C>) -> Self {
        Self {
            table: ShardedTable::new(empty_state.take(&[]), KeyOrder::ByColumn),
            ..Self::new(empty_state, UpdatePattern::MostlyInserts)
        }
    }

    /// Returns a copy-on-write view, which may have [deleted](MergeableColumns::is_deleted) keys.
    pub fn create_snapshot(&self) -> StateSnapshot<C> {
        StateSnapshot {
            shards: self.table.freeze_shards(),
            spilled: self.table.spilled.create_snapshot(),
            row_count: 0,
        }
    }

    /// Counts the keys in memory.
    pub fn count_resident_keys(&self) -> usize {
        self.table.count_keys()
    }

    /// Frees the keys whose update time is before `min_live_time`, and the
    /// [deleted](MergeableColumns::is_deleted) keys that no run can have. A shard is skipped unless
    /// those are more than `min_fraction` of its keys.
    pub fn remove_obsolete_keys(&mut self, min_live_time: i64, min_fraction: f64) {
        self.table.spilled.remove_before(min_live_time);
        let has_runs = !self.table.spilled.is_empty();
        for shard in &mut self.table.shards {
            Arc::make_mut(shard).remove_expired(min_fraction, |states, id| {
                states.get_update_time(id) < min_live_time || (!has_runs && states.is_deleted(id))
            });
        }
    }
}
