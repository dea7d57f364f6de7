//! The in-memory table of a large state, with the spilled layers beneath it.

use std::sync::Arc;

use weir_core::state::{SegmentId, StateWriter};
use weir_core::{CellError, Workers};

use crate::columns::MergeableColumns;
use crate::erasure::KeyMatcher;
use crate::key_order::{KeyOrder, SHARD_COUNT};
use crate::keyed_state::KeyedState;
use crate::keys::Keys;
use crate::spill::{FrozenShard, SpilledState, exceeds_checkpoint_limits};

/// Up to this many keys stay in a single shard, and therefore in memory and in insertion order.
pub const MAX_UNSHARDED_KEYS: usize = 1 << 16;
/// Measuring empty shards takes about as long as visiting this many keys.
const MEASUREMENT_OVERHEAD_KEYS: usize = 64 * SHARD_COUNT;

/// Shard `n` is in the segment `FIRST_SHARD_SEGMENT + n`. Lower segments belong to the caller.
const FIRST_SHARD_SEGMENT: SegmentId = 2;
const MANIFEST_SEGMENT: SegmentId = FIRST_SHARD_SEGMENT + SHARD_COUNT as SegmentId;
const FIRST_TOMBSTONE_SEGMENT: SegmentId = MANIFEST_SEGMENT + 1;
const LAST_SEGMENT: SegmentId = FIRST_TOMBSTONE_SEGMENT + SHARD_COUNT as SegmentId - 1;

pub(crate) struct ShardedTable<C> {
    /// One shard, or `SHARD_COUNT`. Readers share the shards, which are copied on write.
    pub shards: Vec<Arc<KeyedState<C>>>,
    /// For each shard, the keys that are deleted from `spilled`, if there are any.
    tombstones: Vec<Option<Arc<KeyedState<()>>>>,
    /// Empty while there is one shard.
    pub spilled: SpilledState<C>,
    /// Whether the segments hold another table, which the next checkpoint must delete.
    has_obsolete_segments: bool,
}

impl<C: MergeableColumns> ShardedTable<C> {
    pub fn new(empty_state: KeyedState<C>, order: KeyOrder) -> Self {
        Self {
            spilled: SpilledState::new(empty_state.take(&[]), order),
            shards: vec![Arc::new(empty_state)],
            tombstones: vec![None; SHARD_COUNT],
            has_obsolete_segments: true,
        }
    }

    pub fn is_split(&self) -> bool {
        self.shards.len() > 1
    }

    /// Counts the keys in memory.
    pub fn count_keys(&self) -> usize {
        self.shards.iter().map(|shard| shard.len()).sum()
    }

    /// Replaces the table with `shard_count` empty shards.
    fn clear_table(&mut self, shard_count: usize) {
        let create_shard = |_| Arc::new(self.spilled.create_empty_state());
        self.shards = (0..shard_count).map(create_shard).collect();
        self.tombstones.fill(None);
        self.has_obsolete_segments = true;
    }

    /// Deletes all keys.
    pub fn clear(&mut self) {
        self.clear_table(1);
        self.spilled.clear();
    }

    /// Splits the only shard into `SHARD_COUNT`.
    pub fn split(&mut self) {
        let shards = self.shards[0].split_by_shard(self.spilled.order());
        self.shards = shards.map(Arc::new).collect();
        self.has_obsolete_segments = true;
    }

    /// Returns a copy-on-write view of each shard.
    pub fn freeze_shards(&self) -> Vec<FrozenShard<C>> {
        let freeze_shard = |(shard, tombstones): (&Arc<KeyedState<C>>, &Option<_>)| FrozenShard {
            tombstones: tombstones.clone(),
            ..FrozenShard::new(shard.clone())
        };
        let shards = self.shards.iter().zip(&self.tombstones);
        shards.map(freeze_shard).collect()
    }

    fn spill(&mut self) -> Result<(), CellError> {
        let table = self.freeze_shards();
        self.clear_table(SHARD_COUNT);
        // The next table will probably grow as large, and growing it is expensive.
        for (shard, frozen) in self.shards.iter_mut().zip(&table) {
            Arc::make_mut(shard)
                .key_table
                .reserve_like(&frozen.state.key_table);
        }
        self.spilled.push_table(table)
    }

    fn iter_tombstones(&self) -> impl Iterator<Item = &Arc<KeyedState<()>>> {
        self.tombstones.iter().flatten()
    }

    /// Spills the table if the memory pool needs that. `row_count` rows have arrived since the
    /// previous call.
    pub fn enforce_budget(&mut self, row_count: usize) -> Result<(), CellError> {
        if !self.is_split() {
            return Ok(());
        }
        self.spilled.record_changes(row_count);
        let key_count = self.count_keys() + MEASUREMENT_OVERHEAD_KEYS;
        let measure_bytes = || {
            let state_bytes = self.shards.iter().map(|shard| shard.memory_size());
            let tombstones = self.tombstones.iter().flatten();
            state_bytes
                .chain(tombstones.map(|keys| keys.memory_size()))
                .sum()
        };
        if self.spilled.should_spill(key_count, measure_bytes) {
            self.spill()?;
        }
        Ok(())
    }

    /// Spills the table if it is too large for a quick checkpoint or restart.
    pub fn spill_before_checkpoint(&mut self) -> Result<(), CellError> {
        let mut dirty_count: usize = self.shards.iter().map(|shard| shard.count_dirty()).sum();
        let mut key_count = self.count_keys();
        for keys in self.iter_tombstones() {
            dirty_count += keys.count_dirty();
            key_count += keys.len();
        }
        if self.is_split() && exceeds_checkpoint_limits(key_count, dirty_count) {
            self.spill()?;
        }
        Ok(())
    }

    /// Deletes `keys`, in memory and from the spilled layers.
    pub fn remove_keys(&mut self, keys: &Keys) -> Result<(), CellError> {
        if !self.is_split() {
            remove_from_shard(&mut self.shards[0], keys);
            return Ok(());
        }
        let has_layers = !self.spilled.is_empty();
        let order = self.spilled.order().partition_rows(keys);
        for shard in 0..SHARD_COUNT {
            let rows = order.get_rows(shard);
            if rows.is_empty() {
                continue;
            }
            let shard_keys = keys.take(rows);
            remove_from_shard(&mut self.shards[shard], &shard_keys);
            if has_layers {
                let create_tombstones = || Arc::new(KeyedState::new(keys.types().clone(), ()));
                let tombstones = self.tombstones[shard].get_or_insert_with(create_tombstones);
                Arc::make_mut(tombstones).intern_for_update(&shard_keys, 0..rows.len());
            }
        }
        self.enforce_budget(keys.row_count())
    }

    /// Deletes the `erased_keys` and returns their number. After the next checkpoint, no segment or
    /// listed file has them, not even as deleted keys.
    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) -> Result<u64, CellError> {
        if !self.spilled.is_empty() {
            self.spill()?;
            return self.spilled.erase_keys(erased_keys);
        }
        self.tombstones.fill(None);
        self.has_obsolete_segments = true;
        // The files of layers that were deleted earlier may still be in use.
        let mut erased_count = self.spilled.erase_keys(erased_keys)?;
        for shard in &mut self.shards {
            erased_count += Arc::make_mut(shard).erase_keys(erased_keys);
        }
        Ok(erased_count)
    }

    /// Writes a checkpoint of the shards and the list of layers, and sets `writer.key_count`.
    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.spilled.request_measurement();
        self.enforce_budget(0)?;
        if std::mem::take(&mut self.has_obsolete_segments) {
            writer.clear(FIRST_SHARD_SEGMENT..=MANIFEST_SEGMENT - 1);
            writer.clear(FIRST_TOMBSTONE_SEGMENT..=LAST_SEGMENT);
        }
        let shards = (FIRST_SHARD_SEGMENT..).zip(&self.shards);
        let changed_shards = shards.filter(|(_, shard)| shard.has_changes()).collect();
        let changes_by_shard = workers.map(changed_shards, |(segment, shard)| {
            let mut shard_writer = StateWriter::default();
            shard
                .save_state(segment, &mut shard_writer)
                .map(|()| shard_writer.changes)
        });
        for changes in changes_by_shard {
            writer.changes.extend(changes?);
        }
        for (segment, tombstones) in (FIRST_TOMBSTONE_SEGMENT..).zip(&self.tombstones) {
            if let Some(tombstones) = tombstones {
                tombstones.save_state(segment, writer)?;
            }
        }
        self.spilled.save_manifest(MANIFEST_SEGMENT, writer)?;
        let spilled = self.spilled.create_snapshot();
        writer.key_count = Some(spilled.estimate_key_count(&self.freeze_shards())? as u64);
        Ok(())
    }

    /// Prepares to restore a checkpoint that was written with `shard_count` shards.
    pub fn start_restore(&mut self, shard_count: usize) -> Result<(), CellError> {
        if shard_count != 1 && shard_count != SHARD_COUNT {
            let message = format!("the shard count is {shard_count}, expected 1 or {SHARD_COUNT}");
            return Err(CellError::State(message));
        }
        self.clear_table(shard_count);
        self.has_obsolete_segments = false;
        Ok(())
    }

    /// Applies one `entry` that [`Self::save_state`] wrote to `segment`.
    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        let shard_segments =
            FIRST_SHARD_SEGMENT..FIRST_SHARD_SEGMENT + self.shards.len() as SegmentId;
        match segment {
            _ if shard_segments.contains(&segment) => {
                let shard = &mut self.shards[(segment - FIRST_SHARD_SEGMENT) as usize];
                Arc::make_mut(shard).restore_state(entry)
            }
            MANIFEST_SEGMENT if self.is_split() => self.spilled.restore_manifest(entry),
            FIRST_TOMBSTONE_SEGMENT..=LAST_SEGMENT if self.is_split() => {
                let mut empty = KeyedState::new(self.shards[0].key_types().clone(), ());
                let tombstones = &mut self.tombstones[(segment - FIRST_TOMBSTONE_SEGMENT) as usize];
                if let Some(tombstones) = tombstones {
                    return Arc::make_mut(tombstones).restore_state(entry);
                }
                empty.restore_state(entry)?;
                *tombstones = Some(Arc::new(empty));
                Ok(())
            }
            _ => Err(CellError::State(format!(
                "segment {segment} belongs to no shard"
            ))),
        }
    }
}

fn remove_from_shard<C: MergeableColumns>(shard: &mut Arc<KeyedState<C>>, keys: &Keys) {
    let ids: Vec<u32> = shard.find_all(keys).flatten().collect();
    if !ids.is_empty() {
        Arc::make_mut(shard).remove_ids(&ids);
    }
}
