//! A key table with state columns and a dirty set.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use weir_core::state::{self, Changelog, SegmentId, StateChange, StateWriter};
use weir_core::{CellError, Type};

use crate::columns::{StateColumns, all_ids};
use crate::erasure::KeyMatcher;
use crate::key_table::KeyTable;
use crate::keys::{Keys, SavedKeys};

/// The keys of a cell and the values `C` of each key.
///
/// Keys have dense ids from 0, in insertion order. An id is valid until keys are deleted. The
/// [crate documentation](crate) has an example.
pub struct KeyedState<C> {
    pub(crate) key_table: KeyTable,
    /// The values of each key, by id. Call [`Self::mark_dirty`] for each id that is modified,
    /// unless the method that returned the id has done so.
    pub states: C,
    /// The mutex lets a checkpoint run through an `Arc` that a reader shares, without copying the
    /// state. Updates have `&mut self` and do not lock.
    changes: Mutex<Changes>,
}

/// What the next checkpoint must write.
#[derive(Clone, Default)]
struct Changes {
    changelog: Changelog,
    /// The keys that have been deleted since the last checkpoint, if there are any.
    removed_keys: Option<Keys>,
}

/// An entry that starts with this byte lists deleted keys. No bincode integer starts with it.
const REMOVAL_ENTRY_MARKER: u8 = u8::MAX;

/// The stored form of some keys and their values.
#[derive(Serialize, Deserialize)]
pub struct SavedState<S> {
    /// The keys.
    pub keys: SavedKeys,
    /// The values of `keys`, in the same order.
    pub states: S,
}

impl<C: Clone> Clone for KeyedState<C> {
    fn clone(&self) -> Self {
        Self {
            key_table: self.key_table.clone(),
            states: self.states.clone(),
            changes: Mutex::new(self.changes.lock().clone()),
        }
    }
}

impl<C: StateColumns> KeyedState<C> {
    /// Creates a state with no keys. `states` must be empty.
    pub fn new(key_types: Arc<[Type]>, states: C) -> Self {
        Self::from_distinct_keys(Keys::new(key_types), states)
    }

    pub(crate) fn from_distinct_keys(keys: Keys, states: C) -> Self {
        Self {
            key_table: KeyTable::from_distinct_keys(keys),
            states,
            changes: Mutex::default(),
        }
    }

    /// The number of keys.
    #[inline]
    pub fn len(&self) -> usize {
        self.keys().row_count()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The keys, by id.
    #[inline]
    pub fn keys(&self) -> &Keys {
        self.key_table.keys()
    }

    /// The type of each key column.
    pub fn key_types(&self) -> &Arc<[Type]> {
        self.keys().types()
    }

    /// Returns the id of the key at `row` of `keys`, if it is present.
    #[inline]
    pub fn find(&self, keys: &Keys, row: usize) -> Option<u32> {
        self.key_table.find(keys, row)
    }

    /// Calls [`Self::find`] for every row of `keys`, with prefetching.
    pub fn find_all(&self, keys: &Keys) -> impl Iterator<Item = Option<u32>> {
        self.key_table.find_all(keys)
    }

    /// Returns the id of each of `rows` of `keys`. A new key gets the next id and initial values.
    /// No id is marked dirty.
    pub fn intern(&mut self, keys: &Keys, rows: Range<usize>) -> Vec<u32> {
        let ids = self.key_table.intern(keys, rows);
        self.states.resize(self.len());
        ids
    }

    /// Like [`Self::intern`], for a state that is not in the CPU cache, however small it is.
    pub(crate) fn intern_uncached(&mut self, keys: &Keys, rows: Range<usize>) -> Vec<u32> {
        let ids = self.key_table.intern_uncached(keys, rows);
        self.states.resize(self.len());
        ids
    }

    /// Like [`Self::intern`], for a single `row`.
    #[inline]
    pub fn intern_one(&mut self, keys: &Keys, row: usize) -> u32 {
        let id = self.key_table.intern_one(keys, row);
        self.states.resize(self.len());
        id
    }

    /// Like [`Self::intern`], and marks the returned ids dirty.
    pub fn intern_for_update(&mut self, keys: &Keys, rows: Range<usize>) -> Vec<u32> {
        let ids = self.intern(keys, rows);
        self.mark_dirty(ids.iter().copied());
        ids
    }

    /// Includes `ids` in the next checkpoint, which writes an entry even if `ids` is empty.
    #[inline]
    pub fn mark_dirty(&mut self, ids: impl IntoIterator<Item = u32>) {
        self.changes.get_mut().changelog.mark_dirty(ids);
    }

    /// Deletes all keys except `ids`, which must be ascending. The key `ids[n]` gets the id `n`.
    /// The next checkpoint rewrites the segment.
    pub fn retain_ids(&mut self, ids: &[u32]) {
        self.renumber_ids(ids);
        let changes = self.changes.get_mut();
        changes.changelog.invalidate_ids();
        changes.removed_keys = None;
    }

    fn renumber_ids(&mut self, retained_ids: &[u32]) {
        self.key_table = KeyTable::from_distinct_keys(self.keys().take(retained_ids));
        self.states.retain_ids(retained_ids);
    }

    /// Deletes the keys `ids`, and returns the old id of each remaining key. It renumbers all keys,
    /// but unlike after [`Self::retain_ids`], the next checkpoint writes only the deleted keys.
    pub fn remove_ids(&mut self, ids: &[u32]) -> Vec<u32> {
        self.log_removal(ids);
        let mut is_removed = vec![false; self.len()];
        for &id in ids {
            is_removed[id as usize] = true;
        }
        let mut retained_ids = all_ids(self.len());
        retained_ids.retain(|&id| !is_removed[id as usize]);
        self.changes.get_mut().changelog.retain_rows(&retained_ids);
        self.renumber_ids(&retained_ids);
        retained_ids
    }

    /// Makes the next checkpoint list the keys `ids` as deleted, before its dirty keys. They keep
    /// their ids, so the caller must itself treat them as absent.
    pub fn log_removal(&mut self, ids: &[u32]) {
        let changes = self.changes.get_mut();
        if ids.is_empty() || !changes.changelog.is_tracking() {
            return;
        }
        let keys = self.key_table.keys();
        let create_keys = || Keys::new(keys.types().clone());
        let removed_keys = changes.removed_keys.get_or_insert_with(create_keys);
        for &id in ids {
            removed_keys.push(keys, id as usize);
        }
    }

    /// Deletes the `erased_keys`, and returns their number. The next checkpoint rewrites the
    /// segment, so that it has no trace of them.
    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) -> u64 {
        let is_erased = erased_keys(self.keys());
        let mut retained_ids = all_ids(self.len());
        retained_ids.retain(|&id| !is_erased[id as usize]);
        self.retain_ids(&retained_ids);
        (is_erased.len() - retained_ids.len()) as u64
    }

    /// Replaces the values with the result of `convert`. The next checkpoint rewrites the segment.
    pub fn map_states<D>(self, convert: impl FnOnce(C) -> D) -> KeyedState<D> {
        KeyedState {
            key_table: self.key_table,
            states: convert(self.states),
            changes: Mutex::default(),
        }
    }

    /// Deletes the keys for which `is_expired(states, id)` holds, if they are more than
    /// `min_fraction` of all keys. The threshold amortizes the cost of [`Self::retain_ids`], so the
    /// caller must itself treat an expired key as absent.
    pub fn remove_expired(&mut self, min_fraction: f64, is_expired: impl Fn(&C, u32) -> bool) {
        let mut live_ids = all_ids(self.len());
        live_ids.retain(|&id| !is_expired(&self.states, id));
        let expired_count = self.len() - live_ids.len();
        if expired_count as f64 > self.len() as f64 * min_fraction {
            self.retain_ids(&live_ids);
        }
    }

    /// Returns the stored form of the keys `ids` and their values. The dirty set is unchanged.
    ///
    /// # Errors
    ///
    /// Returns the error of [`StateColumns::save`].
    pub fn save(&self, ids: &[u32]) -> Result<SavedState<C::Saved>, CellError> {
        Ok(SavedState {
            keys: self.keys().save(ids),
            states: self.states.save(ids)?,
        })
    }

    /// Like [`Self::save`], with [`StateColumns::save_checkpoint`].
    ///
    /// # Errors
    ///
    /// Returns the error of [`StateColumns::save_checkpoint`].
    pub fn save_checkpoint(
        &self,
        ids: &[u32],
        is_snapshot: bool,
    ) -> Result<SavedState<C::Saved>, CellError> {
        Ok(SavedState {
            keys: self.keys().save(ids),
            states: self.states.save_checkpoint(ids, is_snapshot)?,
        })
    }

    /// Like [`Self::save`], split into `partition_count` partitions. Row `n` of `partition_keys`
    /// determines the partition of `ids[n]`.
    ///
    /// # Errors
    ///
    /// Returns the error of [`StateColumns::save`].
    pub fn save_partitioned(
        &self,
        ids: &[u32],
        partition_keys: &Keys,
        partition_count: usize,
    ) -> Result<Vec<SavedState<C::Saved>>, CellError> {
        let partitions = partition_keys.partition_ids(ids, partition_count);
        partitions.iter().map(|ids| self.save(ids)).collect()
    }

    /// Inserts or overwrites the keys in `saved`, and returns their ids. No id is marked dirty.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `saved` does not match the key types or the columns.
    pub fn load(&mut self, saved: SavedState<C::Saved>) -> Result<Vec<u32>, CellError> {
        let ids = self.key_table.load(saved.keys)?;
        self.states.resize(self.len());
        self.states.load(&ids, saved.states)?;
        Ok(ids)
    }

    /// Writes a checkpoint to `segment`: an entry with the dirty keys, or a replacement of the
    /// segment with all keys if compaction is due. Clears the dirty set, so only the owner of the
    /// state may call it, and not the holder of a snapshot. Does not set `writer.key_count`.
    ///
    /// # Errors
    ///
    /// Returns an error if a value cannot be serialized.
    pub fn save_state(
        &self,
        segment: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        self.save_state_with(segment, writer, |ids, is_snapshot| {
            self.save_checkpoint(ids, is_snapshot)
        })
    }

    /// Like [`Self::save_state`], with the entry that `build_entry` returns for some ascending ids,
    /// given whether it replaces the segment. The entry must start with an integer. To restore an
    /// entry, call [`Self::restore_removal`], and if that returns `None`, decode the entry and call
    /// [`Self::load`] and [`Self::mark_restored`].
    ///
    /// # Errors
    ///
    /// Returns the error of `build_entry`, or an error if the entry cannot be serialized.
    pub fn save_state_with<T: Serialize>(
        &self,
        segment: SegmentId,
        writer: &mut StateWriter,
        build_entry: impl Fn(&[u32], bool) -> Result<T, CellError>,
    ) -> Result<(), CellError> {
        let Changes {
            changelog,
            removed_keys,
        } = &mut *self.changes.lock();
        if let Some(keys) = removed_keys.take() {
            let mut entry = vec![REMOVAL_ENTRY_MARKER];
            state::encode_into(&keys.save(&all_ids(keys.row_count())), &mut entry)?;
            changelog.add_replay_cost(entry.len() + self.len());
            // If a snapshot follows, it deletes this entry.
            writer.changes.push(StateChange::Append(segment, entry));
        }
        changelog.save(segment, self.len(), writer, build_entry)
    }

    /// If `entry` lists the keys of [`Self::remove_ids`], deletes them, and returns the old id of
    /// each remaining key.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `entry` is corrupt or does not match this state.
    pub fn restore_removal(&mut self, entry: &[u8]) -> Result<Option<Vec<u32>>, CellError> {
        let Some(removed) = self.read_removal(entry)? else {
            return Ok(None);
        };
        let mut retained_ids = all_ids(self.len());
        retained_ids.retain(|&id| removed.find(self.keys(), id as usize).is_none());
        self.renumber_ids(&retained_ids);
        Ok(Some(retained_ids))
    }

    /// If `entry` lists the keys of [`Self::log_removal`], returns them without deleting them.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `entry` is corrupt or does not match this state.
    pub fn read_removal(&mut self, entry: &[u8]) -> Result<Option<KeyTable>, CellError> {
        let [REMOVAL_ENTRY_MARKER, saved_keys @ ..] = entry else {
            return Ok(None);
        };
        let mut removed = KeyTable::new(self.key_types().clone());
        removed.load(state::decode(saved_keys)?)?;
        let replay_cost = entry.len() + self.len();
        self.changes
            .get_mut()
            .changelog
            .add_replay_cost(replay_cost);
        Ok(Some(removed))
    }

    /// Applies one `entry` that [`Self::save_state`] wrote. Entries must be applied in order.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `entry` is corrupt or does not match this state.
    pub fn restore_state(&mut self, entry: &[u8]) -> Result<(), CellError> {
        if self.restore_removal(entry)?.is_none() {
            self.load(state::decode(entry)?)?;
            self.mark_restored(entry);
        }
        Ok(())
    }

    /// Records that the segment contains `entry` and that this state is up to date with it, so
    /// that the next checkpoint is incremental.
    pub fn mark_restored(&mut self, entry: &[u8]) {
        self.changes.get_mut().changelog.mark_restored(entry);
    }

    /// Whether the next checkpoint has anything to write. A state that has never had a key or a
    /// checkpoint has not.
    pub(crate) fn has_changes(&self) -> bool {
        let changelog = &self.changes.lock().changelog;
        if changelog.is_tracking() {
            changelog.has_changes()
        } else {
            !self.is_empty() || changelog.is_invalidated()
        }
    }

    /// Counts the keys that the next checkpoint would write, unless it compacts the segment.
    pub fn count_dirty(&self) -> usize {
        self.changes
            .lock()
            .changelog
            .count_dirty()
            .unwrap_or(self.len())
    }
}

/// Encodes one partial state for each of `partition_count` partitions: `header`, followed by that
/// partition of each of `tables`. Each table is a result of [`KeyedState::save_partitioned`].
///
/// # Errors
///
/// Returns [`CellError::State`] if a value cannot be serialized.
pub fn encode_partials<S: Serialize>(
    header: &impl Serialize,
    tables: &[Vec<SavedState<S>>],
    partition_count: usize,
) -> Result<Vec<Vec<u8>>, CellError> {
    let mut partials = Vec::with_capacity(partition_count);
    for partition in 0..partition_count {
        let saved: Vec<_> = tables.iter().map(|table| &table[partition]).collect();
        partials.push(state::encode(&(header, saved))?);
    }
    Ok(partials)
}
