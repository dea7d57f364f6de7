//! One immutable part of a spilled state.

use std::sync::Arc;

use weir_core::state::StateFile;

use super::run::Run;
use crate::columns::{StateColumns, all_ids};
use crate::keyed_state::KeyedState;

/// One shard of a table that no longer changes.
pub struct FrozenShard<C> {
    /// The partial states.
    pub state: Arc<KeyedState<C>>,
    /// The keys of `state` that belong to the shard, or `None` for all of them.
    pub ids: Option<Vec<u32>>,
    /// The keys whose older states are deleted. `state` may have newer states of these keys.
    pub tombstones: Option<Arc<KeyedState<()>>>,
}

impl<C> Clone for FrozenShard<C> {
    fn clone(&self) -> Self {
        Self {
            state: self.state.clone(),
            ids: self.ids.clone(),
            tombstones: self.tombstones.clone(),
        }
    }
}

impl<C: StateColumns> FrozenShard<C> {
    /// Wraps all keys of `state`, with no tombstones.
    pub fn new(state: Arc<KeyedState<C>>) -> Self {
        Self {
            state,
            ids: None,
            tombstones: None,
        }
    }

    pub(crate) fn list_ids(&self) -> Vec<u32> {
        let list_all = || all_ids(self.state.len());
        self.ids.clone().unwrap_or_else(list_all)
    }

    pub(crate) fn count_states(&self) -> usize {
        self.ids.as_ref().map_or(self.state.len(), Vec::len)
    }

    pub(crate) fn count_tombstones(&self) -> usize {
        self.tombstones.as_ref().map_or(0, |keys| keys.len())
    }
}

#[derive(Clone)]
pub(crate) enum LayerContent<C> {
    /// A table whose run is still being written, with one entry for each shard.
    Table(Arc<[FrozenShard<C>]>),
    Run(Arc<Run>),
}

#[derive(Clone)]
pub(crate) struct Layer<C> {
    pub file: Arc<StateFile>,
    pub content: LayerContent<C>,
    /// The rows with an earlier time are deleted.
    pub removed_before: i64,
    /// Whether a compaction in progress will replace the layer.
    pub is_compacting: bool,
}

impl<C: StateColumns> Layer<C> {
    pub fn new(file: Arc<StateFile>, content: LayerContent<C>) -> Self {
        Self {
            file,
            content,
            removed_before: i64::MIN,
            is_compacting: false,
        }
    }

    pub fn as_run(&self) -> Option<&Arc<Run>> {
        match &self.content {
            LayerContent::Run(run) => Some(run),
            LayerContent::Table(_) => None,
        }
    }

    /// Counts the rows of `shard` that are not tombstones.
    pub fn count_states(&self, shard: usize) -> usize {
        match &self.content {
            LayerContent::Table(shards) => shards[shard].count_states(),
            LayerContent::Run(run) => {
                let info = run.get_section_info(shard);
                (info.row_count - info.tombstone_count) as usize
            }
        }
    }
}
