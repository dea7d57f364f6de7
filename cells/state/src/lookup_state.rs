//! A keyed state of any size, for a cell that reads the state of each record's key.

mod read;
mod scan;

use std::sync::Arc;

pub use read::ShardLookup;
use weir_core::state::{self, SegmentId, StateStorage, StateWriter};
use weir_core::{CellError, Workers};

use crate::columns::{MergeableColumns, all_ids};
use crate::erasure::KeyMatcher;
use crate::key_order::{KeyOrder, SHARD_COUNT, ShardOrder};
use crate::keyed_state::KeyedState;
use crate::keys::Keys;
use crate::sharded_state::MAX_UNSHARDED_GROWING_KEYS;
use crate::sharded_table::{MAX_UNSHARDED_KEYS, ShardedTable};
use crate::spill::{LookupRequest, MissingKey};

/// The segment with the shard count.
const HEADER_SEGMENT: SegmentId = 1;
/// A smaller batch is processed on the calling thread.
const MIN_PARALLEL_ROWS: usize = 1024;
/// Expired keys are deleted this many times during one `ttl`.
const SWEEPS_PER_TTL: i64 = 4;
/// A sweep deletes nothing from a shard unless more than this fraction of its keys has expired.
/// Otherwise the sweep at each start would make the next checkpoint rewrite all keys.
const MIN_EXPIRED_FRACTION: f64 = 0.125;

/// The keys of a batch, which may have been sorted by shard.
pub struct KeyBatch {
    keys: Keys,
    order: Option<ShardOrder>,
    /// The sort key of each row in its order of arrival, once there is an `order`.
    sort_keys: Vec<u64>,
}

impl KeyBatch {
    /// Wraps the key of each row.
    pub fn new(keys: Keys) -> Self {
        Self {
            keys,
            order: None,
            sort_keys: Vec::new(),
        }
    }

    /// Sorts the keys by shard, unless they are sorted. A stage calls this in parallel if the state
    /// [is split](LookupState::is_split).
    pub fn partition(&mut self) {
        if self.order.is_none() {
            // In this order, a key's sort key is also the hash that selects its shard.
            self.sort_keys = KeyOrder::ByHash.compute_sort_keys(&self.keys);
            let order = ShardOrder::from_hashes(&self.sort_keys);
            self.keys = self.keys.take(&order.rows);
            self.order = Some(order);
        }
    }

    /// The size of the keys, in bytes.
    pub fn memory_size(&self) -> usize {
        self.keys.memory_size() + size_of_val(&self.sort_keys[..])
    }

    /// Lists the keys of `shard` whose `ids` are new, which are consecutive from `first_new_id`.
    fn create_lookup_request(
        &self,
        order: &ShardOrder,
        shard: usize,
        ids: &[u32],
        first_new_id: u32,
    ) -> LookupRequest<'_> {
        let rows = order.get_range(shard);
        let mut missing_keys = Vec::with_capacity(ids.len());
        for (row, &id) in rows.clone().zip(ids) {
            if id == first_new_id + missing_keys.len() as u32 {
                missing_keys.push(MissingKey {
                    row: row as u32,
                    sort_key: self.sort_keys[order.rows[row] as usize],
                    target_id: id,
                });
            }
        }
        LookupRequest {
            shard,
            keys: &self.keys,
            rows,
            missing_keys,
        }
    }
}

/// The rows of a batch that belong to one shard.
pub struct ShardUpdate<'a, C> {
    /// The index of the shard.
    pub index: usize,
    /// The shard, which has the current value of each key. Mark the ids that change as dirty.
    pub state: &'a mut KeyedState<C>,
    /// The rows of the batch. The rows of one key are in their order of arrival.
    pub rows: &'a [u32],
    /// The id in `state` of each of `rows`.
    pub ids: Vec<u32>,
}

/// How often the value of a key changes, which decides when a [`LookupState`] leaves memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UpdatePattern {
    /// Most records have a new key. A large checkpoint spills the state, and filters then answer
    /// most lookups.
    MostlyInserts,
    /// Most records have a known key. The state stays in memory while the budget allows.
    MostlyUpdates,
}

/// A keyed state that is split into shards once it is large, and spills to files. Each key is
/// loaded into memory before it is updated, so [`MergeableColumns::merge`] must overwrite the older
/// value. It uses the segments from 1.
pub struct LookupState<C> {
    table: ShardedTable<C>,
    pattern: UpdatePattern,
    max_unsharded_keys: usize,
    /// The active time from which expired keys are next deleted.
    next_sweep_time: i64,
}

impl<C: MergeableColumns> LookupState<C> {
    /// Creates a state whose only shard is `empty_state`.
    pub fn new(empty_state: KeyedState<C>, pattern: UpdatePattern) -> Self {
        Self {
            table: ShardedTable::new(empty_state, KeyOrder::ByHash),
            pattern,
            max_unsharded_keys: MAX_UNSHARDED_KEYS,
            next_sweep_time: i64::MIN,
        }
    }

    /// Declares that the value of a key grows with its rows, so that the state is split, and can
    /// spill, with fewer keys.
    pub fn with_growing_values(self) -> Self {
        Self {
            max_unsharded_keys: MAX_UNSHARDED_GROWING_KEYS,
            ..self
        }
    }

    /// Sets the memory pool and the files. It must precede any update or restore.
    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.table.spilled.attach_storage(storage);
    }

    /// Whether the state has been split into shards.
    pub fn is_split(&self) -> bool {
        self.table.is_split()
    }

    fn split_if_large(&mut self) {
        if !self.is_split() && self.table.count_keys() > self.max_unsharded_keys {
            self.table.split();
        }
    }

    /// Loads the keys of `batch`, and calls `update` in parallel for each shard that has any. A new
    /// key has initial values. Ids are valid until the next call of a method other than
    /// [`Self::list_states_mut`].
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or written.
    pub fn update_shards<R: Send>(
        &mut self,
        mut batch: KeyBatch,
        workers: &Workers,
        update: impl Fn(ShardUpdate<'_, C>) -> R + Sync,
    ) -> Result<Vec<R>, CellError> {
        let row_count = batch.keys.row_count();
        self.split_if_large();
        self.table.enforce_budget(row_count)?;
        if !self.is_split() {
            let state = Arc::make_mut(&mut self.table.shards[0]);
            let ids = state.intern(&batch.keys, 0..row_count);
            let rows = &batch
                .order
                .map_or_else(|| all_ids(row_count), |order| order.rows);
            return Ok(vec![update(ShardUpdate {
                index: 0,
                state,
                rows,
                ids,
            })]);
        }

        batch.partition();
        let Some(order) = &batch.order else {
            unreachable!("the batch has been partitioned")
        };
        let spilled = self.table.spilled.create_lookup_snapshot();
        let shards = (0..SHARD_COUNT).zip(&mut self.table.shards);
        let shards = shards.filter(|&(index, _)| !order.get_rows(index).is_empty());
        let update_shard = |(index, shard): (usize, &mut Arc<KeyedState<C>>)| {
            let state = Arc::make_mut(shard);
            let first_new_id = state.len() as u32;
            let ids = state.intern_uncached(&batch.keys, order.get_range(index));
            if !spilled.is_empty() && state.len() as u32 > first_new_id {
                let request = batch.create_lookup_request(order, index, &ids, first_new_id);
                spilled.load_newest_states(request, &mut state.states)?;
            }
            let rows = order.get_rows(index);
            Ok(update(ShardUpdate {
                index,
                state,
                rows,
                ids,
            }))
        };
        if row_count < MIN_PARALLEL_ROWS {
            return shards.map(update_shard).collect();
        }
        workers
            .map(shards.collect(), update_shard)
            .into_iter()
            .collect()
    }

    /// Returns the only shard of a state that has not been updated or split yet, into which a cell
    /// can load keys that it stored in another format.
    pub fn get_initial_shard(&mut self) -> &mut KeyedState<C> {
        Arc::make_mut(&mut self.table.shards[0])
    }

    /// Returns the values of each shard.
    pub fn list_states_mut(&mut self) -> Vec<&mut C> {
        let shards = self.table.shards.iter_mut();
        shards
            .map(|shard| &mut Arc::make_mut(shard).states)
            .collect()
    }

    /// Returns all shards, for a scan or a deletion. Returns `None` if part of the state is spilled.
    pub fn list_unspilled_shards(&mut self) -> Option<Vec<&mut KeyedState<C>>> {
        let shards = self.table.shards.iter_mut().map(Arc::make_mut);
        self.table.spilled.is_empty().then(|| shards.collect())
    }

    /// Frees the keys whose [update time](MergeableColumns::get_update_time) is `ttl` or more before
    /// `now`, a few times during each `ttl`. The caller must itself treat such a key as absent.
    pub fn remove_expired(&mut self, now: i64, ttl: i64) {
        if now < self.next_sweep_time {
            return;
        }
        self.next_sweep_time = now.saturating_add(ttl / SWEEPS_PER_TTL);
        let min_live_time = now.saturating_sub(ttl) + 1;
        self.table.spilled.remove_before(min_live_time);
        for shard in &mut self.table.shards {
            Arc::make_mut(shard).remove_expired(MIN_EXPIRED_FRACTION, |states, id| {
                states.get_update_time(id) < min_live_time
            });
        }
    }

    /// Deletes all keys.
    pub fn reset(&mut self) {
        self.table.clear();
    }

    /// Deletes the `erased_keys`, and returns their number. After the next checkpoint, no segment
    /// or listed file has them.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or written.
    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) -> Result<u64, CellError> {
        self.table.erase_keys(erased_keys)
    }

    /// Writes a checkpoint, and sets `writer.key_count`.
    ///
    /// # Errors
    ///
    /// Fails if a value cannot be serialized, or if a run cannot be written.
    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        if self.pattern == UpdatePattern::MostlyInserts {
            self.split_if_large();
            self.table.spill_before_checkpoint()?;
        }
        writer.replace(HEADER_SEGMENT, &self.table.shards.len())?;
        self.table.save_state(writer, workers)
    }

    /// Applies one `entry` that [`Self::save_state`] wrote to `segment`.
    ///
    /// # Errors
    ///
    /// Fails if `entry` is corrupt, or if a run is missing.
    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        match segment {
            HEADER_SEGMENT => self.table.start_restore(state::decode(entry)?),
            _ => self.table.restore_state(segment, entry),
        }
    }
}
