//! The values that a cell stores for each key, and helpers for lists of key ids.

use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_core::CellError;

/// The per-key values of a [`KeyedState`](crate::KeyedState), indexed by key id.
pub trait StateColumns {
    /// The stored form of the values of some keys. Its bincode encoding is part of the store
    /// format.
    type Saved: Serialize + DeserializeOwned;

    /// Appends initial values until there are values for `key_count` keys. It is called after
    /// every insertion, whether or not a key was new.
    fn resize(&mut self, key_count: usize);

    /// Deletes the values of all keys except `ids`, which are ascending. The values at `ids[n]`
    /// move to id `n`.
    fn retain_ids(&mut self, ids: &[u32]);

    /// Returns the stored form of the values at `ids`.
    ///
    /// # Errors
    ///
    /// Returns an error if a value cannot be serialized.
    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError>;

    /// Like [`Self::save`], for the next entry of a checkpoint segment. Unless the entry
    /// `is_snapshot`, it may have only what has changed since the previous entry, which
    /// [`Self::load`] then adds to the existing values.
    ///
    /// # Errors
    ///
    /// Returns an error if a value cannot be serialized.
    fn save_checkpoint(&self, ids: &[u32], _is_snapshot: bool) -> Result<Self::Saved, CellError> {
        self.save(ids)
    }

    /// Overwrites the values at `ids` with `saved`. [`Self::resize`] has been called for `ids`.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::State`] if `saved` does not match these columns.
    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError>;
}

/// State columns whose values for one key can be in several partial states. Such a state can be
/// sharded, and can spill to files.
pub trait MergeableColumns: StateColumns + Clone + Send + Sync + 'static {
    /// Merges the state `source_ids[n]` of `source` into the older state `target_ids[n]`, adding
    /// `arrival_offset` to the arrival numbers of `source`. It must be associative, and merging into
    /// an initial value must copy the source.
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], arrival_offset: u64);

    /// Returns a copy of the states `ids`.
    fn take(&self, ids: &[u32]) -> Self;

    /// Estimates the allocated bytes.
    fn memory_size(&self) -> usize;

    /// Loads the states into the CPU cache, before most of them are accessed in random order.
    fn warm_cache(&self) {}

    /// Returns the time from which the expiry of the state `id` counts. By default it never expires.
    fn get_update_time(&self, _id: u32) -> i64 {
        i64::MAX
    }

    /// Whether the state `id` marks a deleted key. It hides the key's older states, so `merge` must
    /// overwrite them, and it is dropped once no older layer remains.
    fn is_deleted(&self, _id: u32) -> bool {
        false
    }
}

/// A set of keys has no values.
impl StateColumns for () {
    type Saved = ();

    fn resize(&mut self, _key_count: usize) {}

    fn retain_ids(&mut self, _ids: &[u32]) {}

    fn save(&self, _ids: &[u32]) -> Result<(), CellError> {
        Ok(())
    }

    fn load(&mut self, _ids: &[u32], (): ()) -> Result<(), CellError> {
        Ok(())
    }
}

impl MergeableColumns for () {
    fn merge(&mut self, _: &[u32], (): &(), _: &[u32], _: u64) {}

    fn take(&self, _ids: &[u32]) {}

    fn memory_size(&self) -> usize {
        0
    }
}

/// Returns the ids `0..count`.
pub fn all_ids(count: usize) -> Vec<u32> {
    (0..count as u32).collect()
}

/// Implements [`StateColumns::retain_ids`] for a vector that has `values_per_key` consecutive
/// values for each key. `ids` must be ascending.
#[inline]
pub fn retain_values<T>(values: &mut Vec<T>, ids: &[u32], values_per_key: usize) {
    for (new_id, &old_id) in ids.iter().enumerate() {
        for offset in 0..values_per_key {
            values.swap(
                new_id * values_per_key + offset,
                old_id as usize * values_per_key + offset,
            );
        }
    }
    values.truncate(ids.len() * values_per_key);
    values.shrink_to(values.len() * 4);
}

/// Returns the new id of each of `key_count` old ids after `retain_ids(retained_ids)`. The entry
/// of a deleted key is 0.
pub fn map_retained_ids(retained_ids: &[u32], key_count: usize) -> Vec<u32> {
    let mut new_ids = vec![0; key_count];
    for (new_id, &old_id) in retained_ids.iter().enumerate() {
        new_ids[old_id as usize] = new_id as u32;
    }
    new_ids
}
