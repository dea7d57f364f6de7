//! Applies a [`KeySelection`] to the shards of a table and of runs.

use std::ops::Range;
use std::sync::Arc;

use super::layer::FrozenShard;
use crate::columns::{MergeableColumns, StateColumns, all_ids};
use crate::key_order::{KeyOrder, KeySelection, ShardOrder, SortKeyRanges};
use crate::key_table::KeyTable;
use crate::keyed_state::KeyedState;
use crate::keys::Keys;

enum TableSearch {
    All,
    WholeKeys { keys: Keys, order: ShardOrder },
    Prefixes(KeyTable),
    TimeRange(Range<i64>),
}

/// A [`KeySelection`] that has been prepared for reading any number of shards.
pub struct KeySelector {
    search: TableSearch,
    ranges_by_shard: Vec<SortKeyRanges>,
}

impl KeySelector {
    /// Prepares `selection` for a state whose keys have `column_count` columns and this `order`.
    pub fn new(selection: &KeySelection, order: KeyOrder, column_count: usize) -> Self {
        let search = match selection {
            KeySelection::Prefixes(prefixes) => {
                let mut table = KeyTable::new(prefixes.types().clone());
                table.intern(prefixes, 0..prefixes.row_count());
                if prefixes.types().len() == column_count {
                    let keys = table.keys().clone();
                    let order = order.partition_rows(&keys);
                    TableSearch::WholeKeys { keys, order }
                } else {
                    TableSearch::Prefixes(table)
                }
            }
            KeySelection::TimeRange(times) if order == KeyOrder::ByTime => {
                TableSearch::TimeRange(times.clone())
            }
            KeySelection::TimeRange(_) | KeySelection::All => TableSearch::All,
        };
        Self {
            search,
            ranges_by_shard: order.find_ranges(selection, column_count),
        }
    }

    pub(crate) fn is_all(&self) -> bool {
        matches!(self.search, TableSearch::All)
    }

    pub(crate) fn get_ranges(&self, shard: usize) -> &SortKeyRanges {
        &self.ranges_by_shard[shard]
    }

    /// Returns the ascending ids of the selected keys in `state`, which is the shard `shard`, or
    /// with `None` a state that has not been split.
    pub fn select_ids<C: StateColumns>(
        &self,
        state: &KeyedState<C>,
        shard: Option<usize>,
    ) -> Vec<u32> {
        let mut ids = Vec::new();
        match &self.search {
            TableSearch::All => ids = all_ids(state.len()),
            TableSearch::WholeKeys { keys, order } => {
                let rows = shard.map_or(&order.rows[..], |shard| order.get_rows(shard));
                ids.extend(
                    rows.iter()
                        .filter_map(|&row| state.find(keys, row as usize)),
                );
                ids.sort_unstable();
            }
            TableSearch::Prefixes(table) => {
                // Hashing every key's prefix would take ten times as long as this filter.
                let mut candidates = state.keys().filter_by_first_column(table.keys());
                let prefixes = state.keys().take(&candidates);
                let prefixes = prefixes.project_prefix(table.keys().types());
                let mut matches = table.find_all(&prefixes);
                candidates.retain(|_| matches.next().flatten().is_some());
                ids = candidates;
            }
            TableSearch::TimeRange(times) => {
                ids = all_ids(state.len());
                ids.retain(|&id| times.contains(&state.keys().get_timestamp(id as usize)));
            }
        }
        ids
    }

    /// Replaces the contents of `table`, which has no `ids`, with a copy of its selected keys.
    /// Most shards have none of a few selected keys, and share `empty_state`.
    pub(crate) fn extract_keys<C: MergeableColumns>(
        &self,
        table: &mut FrozenShard<C>,
        shard: Option<usize>,
        empty_state: &Arc<KeyedState<C>>,
    ) {
        table.state = match &self.select_ids(&table.state, shard)[..] {
            [] => empty_state.clone(),
            ids => Arc::new(table.state.take(ids)),
        };
        table.tombstones = self.extract_tombstones(table, shard);
    }

    fn extract_tombstones<C>(
        &self,
        table: &FrozenShard<C>,
        shard: Option<usize>,
    ) -> Option<Arc<KeyedState<()>>> {
        let keys = table.tombstones.as_ref()?;
        Some(Arc::new(keys.take(&self.select_ids(keys, shard))))
    }

    /// Narrows `table`, the shard `shard`, to the selected keys.
    pub(crate) fn narrow_table<C: StateColumns>(
        &self,
        table: &FrozenShard<C>,
        shard: usize,
    ) -> FrozenShard<C> {
        if self.is_all() {
            return table.clone();
        }
        let mut ids = self.select_ids(&table.state, Some(shard));
        if let Some(live_ids) = &table.ids {
            let selected_ids = std::mem::replace(&mut ids, live_ids.clone());
            ids.retain(|id| selected_ids.binary_search(id).is_ok());
        }
        FrozenShard {
            state: table.state.clone(),
            ids: Some(ids),
            tombstones: self.extract_tombstones(table, Some(shard)),
        }
    }
}
