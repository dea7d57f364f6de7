//! The part of a keyed state that has left its in-memory table: a log-structured merge tree.
//!
//! The state is a list of immutable *layers*. A layer starts as a frozen table, which a background
//! thread writes as a *run*: a file with the keys of each shard in sorted order. A key may have a
//! partial state in several layers. A read merges them from oldest to newest, and so does the
//! compaction that replaces several runs with one. An update therefore never reads from disk.

mod eviction;
mod filter;
mod format;
mod jobs;
mod key_count;
mod layer;
mod layer_list;
mod lookup;
mod merge;
mod rows;
mod run;
mod run_writer;
mod scan;
mod selector;
mod snapshot;

use std::sync::Arc;

pub use layer::FrozenShard;
pub(crate) use lookup::{LookupRequest, MissingKey};
pub use selector::KeySelector;
use serde::{Deserialize, Serialize};
pub use snapshot::{SpilledPage, SpilledSnapshot};
use weir_core::CellError;
use weir_core::state::{self, SegmentId, StateStorage, StateWriter, TableReservation};

use self::format::RunFormat;
use self::layer::{Layer, LayerContent};
use self::layer_list::LayerList;
use self::run::Run;
use crate::columns::MergeableColumns;
use crate::erasure::KeyMatcher;
use crate::key_order::{KeyOrder, SHARD_COUNT};
use crate::keyed_state::KeyedState;

/// With more dirty keys, a checkpoint spills a table in the background instead of encoding them.
const MAX_CHECKPOINT_DIRTY_KEYS: usize = 1 << 16;
/// With more keys, a checkpoint spills a table, because a restart loads all of it and a query by
/// key prefix scans it.
const MAX_CHECKPOINT_KEYS: usize = 1 << 19;
/// A table is measured once the number of changes exceeds this fraction of the measurement's cost.
const MEASUREMENT_DIVISOR: usize = 32;

/// One layer in a checkpoint. The field order is part of the store format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ManifestEntry {
    file_name: String,
    removed_before: i64,
}

/// The layers beneath a cell's in-memory table. The table must be split into
/// [`SHARD_COUNT`] shards before it is spilled.
pub struct SpilledState<C> {
    list: Arc<LayerList<C>>,
    reservation: TableReservation,
    /// The number of changes to the table since its size was last measured.
    unmeasured_count: usize,
    /// The manifest of the last checkpoint, if this value has saved or restored one.
    saved_manifest: Option<Vec<ManifestEntry>>,
}

impl<C> Drop for SpilledState<C> {
    fn drop(&mut self) {
        self.list.clear();
    }
}

impl<C: MergeableColumns> SpilledState<C> {
    /// Creates a state with no layers, with the key types and columns of `empty_state`. Until
    /// [`Self::attach_storage`] it has no memory limit, and uses temporary files.
    pub fn new(empty_state: KeyedState<C>, order: KeyOrder) -> Self {
        let format = Arc::new(RunFormat { empty_state, order });
        Self::with_storage(format, StateStorage::default())
    }

    fn with_storage(format: Arc<RunFormat<C>>, storage: StateStorage) -> Self {
        Self {
            reservation: storage.memory.register_table(),
            list: LayerList::new(format, storage),
            unmeasured_count: 0,
            saved_manifest: None,
        }
    }

    /// Sets the memory pool and the files. It has no effect on a state that has layers.
    pub fn attach_storage(&mut self, storage: StateStorage) {
        if self.is_empty() {
            *self = Self::with_storage(self.list.format.clone(), storage);
        }
    }

    /// Returns the memory pool and the files.
    pub fn storage(&self) -> &StateStorage {
        &self.list.storage
    }

    /// Returns the order of the keys.
    pub fn order(&self) -> KeyOrder {
        self.list.format.order
    }

    /// Returns a new state with no keys.
    pub fn create_empty_state(&self) -> KeyedState<C> {
        self.list.format.empty_state.take(&[])
    }

    /// Whether there are no layers.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Records that `change_count` rows or keys have been added to the in-memory table, or removed.
    pub fn record_changes(&mut self, change_count: usize) {
        self.unmeasured_count = self.unmeasured_count.saturating_add(change_count);
    }

    /// Makes the next [`Self::should_spill`] measure the table. A checkpoint calls it, because a
    /// daemon that has restored more than its budget accepts no rows, but takes checkpoints.
    pub fn request_measurement(&mut self) {
        self.unmeasured_count = usize::MAX;
    }

    /// Returns whether the memory pool needs the in-memory table to be spilled.
    ///
    /// `measure_bytes` returns the table's size, and may take as long as visiting `key_count` keys.
    /// It is called only after enough changes to amortize that. Until then the result is false.
    pub fn should_spill(
        &mut self,
        key_count: usize,
        measure_bytes: impl FnOnce() -> usize,
    ) -> bool {
        if self.unmeasured_count <= key_count / MEASUREMENT_DIVISOR {
            return false;
        }
        self.unmeasured_count = 0;
        self.reservation.set_size(measure_bytes());
        self.reservation.should_spill()
    }

    /// Adds `table`, which has one entry for each shard, as the newest layer, and starts to write
    /// it in the background. Blocks while the previous table is still being written.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be created, or if the previous table could not be written.
    pub fn push_table(&mut self, table: Vec<FrozenShard<C>>) -> Result<(), CellError> {
        debug_assert_eq!(table.len(), SHARD_COUNT);
        self.reservation.set_size(0);
        let is_empty =
            |shard: &FrozenShard<C>| shard.count_states() + shard.count_tombstones() == 0;
        if table.iter().all(is_empty) {
            return Ok(());
        }
        self.list.push_table(table.into())
    }

    /// Returns a view of the current layers.
    pub fn create_snapshot(&self) -> SpilledSnapshot<C> {
        SpilledSnapshot {
            format: self.list.format.clone(),
            memory: self.list.storage.memory.clone(),
            layers: self.list.copy_layers(),
        }
    }

    /// Like [`Self::create_snapshot`], without layers if the runs do not support lookups.
    pub(crate) fn create_lookup_snapshot(&self) -> SpilledSnapshot<C> {
        let mut snapshot = self.create_snapshot();
        if !snapshot.format.has_lookups() {
            snapshot.layers.clear();
        }
        snapshot
    }

    /// Deletes all layers.
    pub fn clear(&mut self) {
        self.reservation.set_size(0);
        self.list.clear();
    }

    /// Deletes the states with a time before `time` from the current layers. The time of a state is
    /// its key's leading timestamp with [`KeyOrder::ByTime`], and otherwise
    /// [`MergeableColumns::get_update_time`].
    pub fn remove_before(&mut self, time: i64) {
        self.list.remove_before(time);
    }

    /// Rewrites all layers without the `erased_keys` and without deleted states, and returns the
    /// number of erased keys. It blocks until that is done.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or written.
    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) -> Result<u64, CellError> {
        self.list.erase_keys(erased_keys)
    }

    /// Writes the list of layers to `segment` if it has changed, and adds their files to `writer`.
    ///
    /// # Errors
    ///
    /// Fails if the list cannot be encoded.
    pub fn save_manifest(
        &mut self,
        segment: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        self.list.enable_eager_compaction();
        let mut manifest = Vec::new();
        for layer in self.list.copy_layers() {
            manifest.push(ManifestEntry {
                file_name: layer.file.name().to_owned(),
                removed_before: layer.removed_before,
            });
            writer.files.push(layer.file);
        }
        if self.saved_manifest.as_ref() != Some(&manifest) {
            writer.clear(segment..=segment);
            if !manifest.is_empty() {
                writer.append(segment, &manifest)?;
            }
            self.saved_manifest = Some(manifest);
        }
        Ok(())
    }

    /// Opens the runs that the `entry` of [`Self::save_manifest`] lists. No rows are read.
    ///
    /// # Errors
    ///
    /// Fails if `entry` is corrupt, or if a run is missing or corrupt.
    pub fn restore_manifest(&mut self, entry: &[u8]) -> Result<(), CellError> {
        let manifest: Vec<ManifestEntry> = state::decode(entry)?;
        for entry in &manifest {
            let file = self.list.storage.files.open_file(&entry.file_name)?;
            let run = Run::open(file.clone(), file.wait_until_written()?)?;
            self.list.push_layer(Layer {
                removed_before: entry.removed_before,
                ..Layer::new(file, LayerContent::Run(Arc::new(run)))
            });
        }
        self.saved_manifest = Some(manifest);
        Ok(())
    }
}

/// Returns whether a table with `key_count` keys, of which `dirty_count` have changed, is too large
/// for a quick checkpoint or restart. A run is written in the background, whereas a table is
/// encoded at the barrier.
pub fn exceeds_checkpoint_limits(key_count: usize, dirty_count: usize) -> bool {
    dirty_count > MAX_CHECKPOINT_DIRTY_KEYS || key_count > MAX_CHECKPOINT_KEYS
}
