//! Keyed state for stateful cells.
//!
//! A cell declares the types of its keys and implements [`StateColumns`] for the values that it
//! stores per key. [`KeyedState`] then provides lookup, deletion, expiry and incremental
//! checkpoints. If the columns also implement [`MergeableColumns`], the state can be distributed
//! over all workers and can exceed memory: as a [`LookupState`], or with [`AccumulatorColumns`] as
//! a [`ShardedState`].
//!
//! | Type | Purpose |
//! |---|---|
//! | [`Keys`] | A batch of keys of any types, encoded for hashing and comparison |
//! | [`KeyTable`] | Assigns a dense `u32` id to each distinct key |
//! | [`KeyedState`] | A key table, columns indexed by id, and the set of dirty ids |
//! | [`SpilledState`] | Older partial states of the keys, in sorted files |
//! | [`ShardedState`] | One `KeyedState` while it is small, then 128 above a `SpilledState` |
//! | [`LookupState`] | The same, for a cell that reads the state of each record's key |
//!
//! # Usage
//!
//! 1. Encode the key columns of a batch with [`Keys::encode`], preferably in the cell's stage.
//! 2. Get the id of each row from [`KeyedState::intern_for_update`], and update
//!    [`KeyedState::states`] at those ids. If only some of the keys change, use
//!    [`KeyedState::intern`] and [`KeyedState::mark_dirty`].
//! 3. Delete keys with [`KeyedState::remove_expired`] or [`KeyedState::retain_ids`]. Both reassign
//!    the ids; [`map_retained_ids`] translates ids that the cell stores elsewhere.
//! 4. Call [`KeyedState::save_state`] at each checkpoint, and [`KeyedState::restore_state`] for
//!    each stored entry. An entry is a [`SavedState`] in bincode: the keys, then
//!    [`StateColumns::Saved`]. [`KeyedState::save_state_with`] writes any other entry format.
//!
//! Put the state in an `Arc` and write through `Arc::make_mut` to give readers a copy-on-write
//! snapshot.
//!
//! ```
//! use weir_core::state::{StateChange, StateWriter};
//! use weir_core::{CellError, ColumnBuilder, Type};
//! use weir_state::{KeyedState, Keys, StateColumns, retain_values};
//!
//! #[derive(Default)]
//! struct Counts(Vec<u64>);
//!
//! impl StateColumns for Counts {
//!     type Saved = Vec<u64>;
//!
//!     fn resize(&mut self, key_count: usize) {
//!         self.0.resize(key_count, 0);
//!     }
//!
//!     fn retain_ids(&mut self, ids: &[u32]) {
//!         retain_values(&mut self.0, ids, 1);
//!     }
//!
//!     fn save(&self, ids: &[u32]) -> Result<Vec<u64>, CellError> {
//!         Ok(ids.iter().map(|&id| self.0[id as usize]).collect())
//!     }
//!
//!     fn load(&mut self, ids: &[u32], saved: Vec<u64>) -> Result<(), CellError> {
//!         for (&id, count) in ids.iter().zip(saved) {
//!             self.0[id as usize] = count;
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let mut state = KeyedState::new([Type::Int].into(), Counts::default());
//! let customers = ColumnBuilder::from_ints(Type::Int, vec![7, 8, 7]);
//! let keys = Keys::encode(state.key_types(), &[customers], 3);
//! for id in state.intern_for_update(&keys, 0..3) {
//!     state.states.0[id as usize] += 1;
//! }
//!
//! let mut writer = StateWriter::default();
//! state.save_state(0, &mut writer)?;
//!
//! let mut restored = KeyedState::new([Type::Int].into(), Counts::default());
//! for change in writer.changes {
//!     if let StateChange::Append(_, entry) = change {
//!         restored.restore_state(&entry)?;
//!     }
//! }
//! assert_eq!(restored.states.0, [2, 1]);
//! # Ok::<(), CellError>(())
//! ```

mod accumulation;
mod columns;
mod erasure;
mod hash_index;
mod key_order;
mod key_table;
mod keyed_rows;
mod keyed_state;
mod keys;
mod lookup_state;
mod prefetch;
mod row_buffer;
mod row_codec;
mod shard_input;
mod sharded_state;
mod sharded_table;
mod spill;
mod state_snapshot;
#[cfg(test)]
mod tests;

pub use accumulation::{AccumulatorColumns, RowRange};
pub use columns::{MergeableColumns, StateColumns, all_ids, map_retained_ids, retain_values};
pub use erasure::{KeyMatcher, create_key_matcher};
pub use key_order::{KeyOrder, KeySelection, SHARD_COUNT, ShardOrder};
pub use key_table::KeyTable;
pub use keyed_rows::{Arguments, KeyedRows};
pub use keyed_state::{KeyedState, SavedState, encode_partials};
pub use keys::{Keys, MAX_INLINE_LENGTH, SavedKeys};
pub use lookup_state::{KeyBatch, LookupState, ShardLookup, ShardUpdate, UpdatePattern};
pub use prefetch::warm_cache;
pub use row_buffer::RowBuffer;
pub use row_codec::{decode_row, encode_row, measure_row};
pub use shard_input::{PartitionedRows, ShardInput};
pub use sharded_state::{MAX_UNSHARDED_ROWS, ShardedState};
pub use sharded_table::MAX_UNSHARDED_KEYS;
pub use spill::{
    FrozenShard, KeySelector, SpilledPage, SpilledSnapshot, SpilledState, exceeds_checkpoint_limits,
};
pub use state_snapshot::{KeyedPage, KeyedPages, MAX_PAGE_KEYS, StateSnapshot};
