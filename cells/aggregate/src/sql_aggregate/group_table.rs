//! The groups of an `aggregate` cell, with reads and deletions by key.

use std::sync::Arc;

use weir_core::{CellError, Workers};
use weir_state::{KeySelection, KeyTable, KeyedPage, Keys, ShardInput, ShardedState, all_ids};

use super::command_index::CommandIndex;
use super::provisional_batch::ProvisionalBatch;
use crate::accumulators::Accumulators;
use crate::key_filter::KeyFilter;
use crate::query::Query;
use crate::result_stream::{GroupPage, GroupPages};

/// Deletions are applied once this many are pending.
const MAX_PENDING_REMOVALS: usize = 1 << 18;
/// Fewer commands than this get no [`CommandIndex`].
const MIN_INDEXED_COMMANDS: usize = 3;
/// The number of triggers whose commands can alternate without rebuilding an index.
const MAX_COMMAND_INDEXES: usize = 3;

pub(super) struct GroupTable {
    query: Arc<Query>,
    state: ShardedState<Accumulators>,
    /// Deleted keys that `state` still has. A deletion renumbers a whole shard, so consecutive ones
    /// are applied together.
    pending_removals: Arc<KeyTable>,
    /// The indexes of the batches of commands that are in progress.
    command_indexes: Vec<CommandIndex>,
}

fn create_key_table(query: &Query) -> Arc<KeyTable> {
    Arc::new(KeyTable::from_distinct_keys(query.create_keys()))
}

impl GroupTable {
    pub fn new(query: Arc<Query>) -> Self {
        Self {
            state: ShardedState::new(query.create_groups()),
            pending_removals: create_key_table(&query),
            command_indexes: Vec::new(),
            query,
        }
    }

    /// The state, which may still have deleted groups.
    pub fn unflushed_state(&mut self) -> &mut ShardedState<Accumulators> {
        &mut self.state
    }

    /// Applies the pending deletions, and returns the state.
    pub fn flush(
        &mut self,
        workers: &Workers,
    ) -> Result<&mut ShardedState<Accumulators>, CellError> {
        if self.pending_removals.keys().row_count() > 0 {
            self.state
                .remove_keys(self.pending_removals.keys(), workers)?;
            self.pending_removals = create_key_table(&self.query);
        }
        Ok(&mut self.state)
    }

    pub fn end_epoch(&mut self, workers: &Workers) -> Result<(), CellError> {
        self.command_indexes.clear();
        self.flush(workers).map(drop)
    }

    pub fn reset(&mut self) {
        self.state.reset();
        self.pending_removals = create_key_table(&self.query);
    }

    pub fn accumulate(
        &mut self,
        input: ShardInput<Accumulators>,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let keys = input.keys();
        for index in &mut self.command_indexes {
            index.add_keys(keys, &all_ids(keys.row_count()));
        }
        if self.pending_removals.keys().row_count() > 0 {
            // Deleted keys must not cause a split, which changes the order of the results.
            let max_key_count = self.state.get_max_unsharded_keys();
            let exceeds_one_shard = |key_count| key_count + keys.row_count() > max_key_count;
            if self
                .state
                .unsharded_key_count()
                .is_some_and(exceeds_one_shard)
                || self.pending_removals.find_all(keys).any(|id| id.is_some())
            {
                self.flush(workers)?;
            }
        }
        self.state.accumulate(input, workers)
    }

    /// Returns at least the groups of `selection`, with the `provisional` batches accumulated.
    pub fn read_pages(
        &mut self,
        selection: &KeySelection,
        provisional: &[&ProvisionalBatch],
        workers: &Workers,
    ) -> Result<GroupPages, CellError> {
        if !provisional.is_empty() {
            self.flush(workers)?;
        }
        let mut snapshot = self.state.create_snapshot(workers)?;
        for batch in provisional {
            snapshot.merge_batch(&batch.groups, batch.row_count);
        }
        let removed = self.pending_removals.clone();
        let pages = snapshot.into_pages(selection, workers).map(move |page| {
            let KeyedPage { state, mut ids } = page?;
            if removed.keys().row_count() > 0 {
                ids.retain(|&id| removed.find(state.keys(), id as usize).is_none());
            }
            Ok(GroupPage {
                label: None,
                groups: state,
                ids,
            })
        });
        Ok(Box::new(pages))
    }

    /// Returns at least the groups that `filter` selects, with the `provisional` batches accumulated.
    pub fn read_candidate_pages(
        &mut self,
        filter: &KeyFilter,
        provisional: &[&ProvisionalBatch],
        workers: &Workers,
    ) -> Result<GroupPages, CellError> {
        // An index lacks the keys that occur only in provisional batches.
        let indexed_keys = match provisional {
            [] => self.find_indexed_keys(filter, workers)?,
            _ => None,
        };
        let selection = indexed_keys.map_or_else(|| filter.to_selection(), KeySelection::Prefixes);
        self.read_pages(&selection, provisional, workers)
    }

    /// If `filter` belongs to a batch of commands, returns its keys from the index of that batch.
    fn find_indexed_keys(
        &mut self,
        filter: &KeyFilter,
        workers: &Workers,
    ) -> Result<Option<Keys>, CellError> {
        let Some(membership) = filter.as_membership() else {
            return Ok(None);
        };
        let values = &membership.shared_values;
        let key_fields = self.query.key_fields();
        if values.row_count < MIN_INDEXED_COMMANDS || values.fields.len() == key_fields.len() {
            return Ok(None);
        }
        if let Some(index) = self
            .command_indexes
            .iter()
            .find(|index| index.has_values(values))
        {
            return Ok(index.find_keys(filter));
        }
        let mut index = CommandIndex::new(values.clone(), &key_fields, self.query.create_keys())?;
        for page in self.read_pages(&index.filter.to_selection(), &[], workers)? {
            let page = page?;
            index.add_keys(page.groups.keys(), &page.ids);
        }
        let keys = index.find_keys(filter);
        // Each index slows down accumulation, and the older ones are the likeliest to be finished.
        if self.command_indexes.len() == MAX_COMMAND_INDEXES {
            self.command_indexes.remove(0);
        }
        self.command_indexes.push(index);
        Ok(keys)
    }

    /// Deletes the groups that `filter` selects.
    pub fn remove_groups(
        &mut self,
        filter: &KeyFilter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let mut keys = self.query.create_keys();
        for page in self.read_candidate_pages(filter, &[], workers)? {
            let mut page = page?;
            filter.retain_ids(page.groups.keys(), &mut page.ids)?;
            for &id in &page.ids {
                keys.push(page.groups.keys(), id as usize);
            }
            if keys.row_count() >= MAX_PENDING_REMOVALS {
                self.state.remove_keys(&keys, workers)?;
                keys = self.query.create_keys();
            }
        }
        Arc::make_mut(&mut self.pending_removals).intern(&keys, 0..keys.row_count());
        if self.pending_removals.keys().row_count() >= MAX_PENDING_REMOVALS {
            self.flush(workers)?;
        }
        Ok(())
    }
}
