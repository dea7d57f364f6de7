//! A view of a sharded state at one moment, which is read in pages.

use std::collections::VecDeque;
use std::sync::Arc;

use weir_core::{CellError, Workers};

use crate::columns::{MergeableColumns, all_ids};
use crate::key_order::{KeyOrder, KeySelection};
use crate::keyed_state::KeyedState;
use crate::spill::{FrozenShard, KeySelector, SpilledPage, SpilledSnapshot};

/// The maximum number of keys in a page.
pub const MAX_PAGE_KEYS: usize = 16_384;

/// Some keys of a state, with their complete values.
pub struct KeyedPage<C> {
    /// A state that has the keys, and possibly others.
    pub state: Arc<KeyedState<C>>,
    /// The ids of the keys in `state`.
    pub ids: Vec<u32>,
}

/// A copy-on-write view of a [`ShardedState`](crate::ShardedState).
#[derive(Clone)]
pub struct StateSnapshot<C> {
    pub(crate) shards: Vec<FrozenShard<C>>,
    pub(crate) spilled: SpilledSnapshot<C>,
    /// The number of rows that have arrived.
    pub(crate) row_count: u64,
}

impl<C: MergeableColumns> StateSnapshot<C> {
    /// Merges `groups`, the state of a batch of `row_count` rows, into this view only.
    pub fn merge_batch(&mut self, groups: &KeyedState<C>, row_count: usize) {
        let shards = self.shards.iter_mut().map(|shard| &mut shard.state);
        groups.merge_into_shards(shards, KeyOrder::ByColumn, self.row_count);
        self.row_count += row_count as u64;
    }

    /// Returns the number of keys. Once the state has been spilled, it is an estimate.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or is corrupt.
    pub fn count_keys(&self) -> Result<usize, CellError> {
        self.spilled.estimate_key_count(&self.shards)
    }

    /// Returns the keys of `selection`, each once. A state that has not been split returns them in
    /// insertion order, and any other in an order that depends only on the keys.
    pub fn into_pages(mut self, selection: &KeySelection, workers: &Workers) -> KeyedPages<C> {
        let selector = self.spilled.create_selector(selection);
        let is_split = self.shards.len() > 1;
        let mut thread_count = workers.count();
        if !selector.is_all() {
            thread_count = 1;
            let empty_state = Arc::new(self.shards[0].state.take(&[]));
            // A copy of the few selected keys spares the next update a copy of the whole shard.
            for (index, shard) in self.shards.iter_mut().enumerate() {
                selector.extract_keys(shard, is_split.then_some(index), &empty_state);
            }
        }
        KeyedPages {
            unplanned_shards: self.shards.into_iter().enumerate().collect(),
            sorts_shards: is_split,
            spilled: self.spilled,
            selector,
            workers: Workers::new(thread_count),
            tasks: VecDeque::new(),
            pages: VecDeque::new(),
        }
    }
}

/// Work that yields a page of any size.
enum ReadTask<C> {
    ListShard(Arc<KeyedState<C>>),
    SortShard(Arc<KeyedState<C>>),
    MergeLayers(SpilledPage<C>),
}

impl<C: MergeableColumns> ReadTask<C> {
    fn run(self) -> Result<KeyedPage<C>, CellError> {
        let is_unsorted = matches!(self, Self::SortShard(_));
        let state = match self {
            Self::ListShard(state) | Self::SortShard(state) => state,
            Self::MergeLayers(page) => Arc::new(page.read()?),
        };
        let mut ids = all_ids(state.len());
        if is_unsorted {
            KeyOrder::ByColumn.sort_rows(state.keys(), &mut ids);
        }
        Ok(KeyedPage { state, ids })
    }
}

/// The pages of a [`StateSnapshot`]. It reads one page ahead for each worker.
pub struct KeyedPages<C> {
    /// Each shard with its index.
    unplanned_shards: VecDeque<(usize, FrozenShard<C>)>,
    sorts_shards: bool,
    spilled: SpilledSnapshot<C>,
    selector: Arc<KeySelector>,
    workers: Workers,
    tasks: VecDeque<ReadTask<C>>,
    pages: VecDeque<KeyedPage<C>>,
}

impl<C: MergeableColumns> KeyedPages<C> {
    /// Skips the sorting of shards that are completely in memory.
    pub fn in_any_order(self) -> Self {
        Self {
            sorts_shards: false,
            ..self
        }
    }

    fn plan_shard(&mut self, index: usize, shard: FrozenShard<C>) -> Result<(), CellError> {
        if !self.spilled.is_empty() {
            let pages = self
                .spilled
                .plan_shard(index, &self.selector, Some(&shard))?;
            self.tasks
                .extend(pages.into_iter().map(ReadTask::MergeLayers));
        } else if !self.sorts_shards {
            self.tasks.push_back(ReadTask::ListShard(shard.state));
        } else if !shard.state.is_empty() {
            self.tasks.push_back(ReadTask::SortShard(shard.state));
        }
        Ok(())
    }

    /// Runs one task for each worker. Returns false if no task is left.
    fn read_ahead(&mut self) -> Result<bool, CellError> {
        while self.tasks.len() < self.workers.count()
            && let Some((index, shard)) = self.unplanned_shards.pop_front()
        {
            self.plan_shard(index, shard)?;
        }
        let task_count = self.tasks.len().min(self.workers.count());
        let tasks = self.tasks.drain(..task_count).collect();
        for page in self.workers.map(tasks, ReadTask::run) {
            let KeyedPage { state, ids } = page?;
            for ids in ids.chunks(MAX_PAGE_KEYS) {
                self.pages.push_back(KeyedPage {
                    state: state.clone(),
                    ids: ids.to_vec(),
                });
            }
        }
        Ok(task_count > 0)
    }
}

impl<C: MergeableColumns> Iterator for KeyedPages<C> {
    type Item = Result<KeyedPage<C>, CellError>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.pages.is_empty() {
            match self.read_ahead() {
                Ok(true) => {}
                Ok(false) => return None,
                Err(error) => return Some(Err(error)),
            }
        }
        self.pages.pop_front().map(Ok)
    }
}
