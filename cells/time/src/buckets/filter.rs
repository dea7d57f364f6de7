//! Selects groups by key, for queries, commands and late updates.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use weir_aggregate::{KeyFilter, MAX_GROUPS_PER_BATCH, Query};
use weir_core::{CellError, ColumnBuilder, Type, Value};
use weir_state::{
    KeyOrder, KeyTable, KeyedState, Keys, MergeableColumns, ShardOrder, SpilledState, StateColumns,
    all_ids,
};

use super::intervals::has_intervals;
use super::table::{TimeIndexedGroups, strip_bucket_starts};

enum Predicate {
    /// The key starts with one of these values.
    Prefixes(KeyTable),
    Condition(KeyFilter),
    /// The key is one of these, whose bucket starts are zero.
    Members(KeyTable),
}

/// A predicate on the `group_by` fields of encoded keys.
pub struct GroupFilter {
    predicate: Predicate,
    /// The index of the first `group_by` field in a key: 1 after a bucket start, or else 0.
    first_column: usize,
    /// Whole keys that include all matches, with bucket starts of zero. With `None`, all keys must
    /// be tested.
    candidates: Option<Keys>,
    /// The rows of `candidates` by shard.
    shard_order: OnceLock<ShardOrder>,
}

impl GroupFilter {
    fn new(predicate: Predicate, first_column: usize, candidates: Option<Keys>) -> Arc<Self> {
        Arc::new(Self {
            predicate,
            first_column,
            candidates,
            shard_order: OnceLock::new(),
        })
    }

    /// Selects the keys of `query` that satisfy `condition`.
    pub fn from_condition(condition: KeyFilter, query: &Query) -> Arc<Self> {
        let prefixes = condition.prefixes();
        let candidates = prefixes.and_then(|prefixes| encode_whole_keys(prefixes, query));
        let predicate = Predicate::Condition(condition);
        Self::new(predicate, get_first_column(query), candidates)
    }

    /// Selects the keys of `query` whose `group_by` fields start with one of the distinct `prefixes`.
    pub fn from_prefixes(prefixes: Keys, query: &Query) -> Arc<Self> {
        let candidates = encode_whole_keys(&prefixes, query);
        let predicate = Predicate::Prefixes(KeyTable::from_distinct_keys(prefixes));
        Self::new(predicate, get_first_column(query), candidates)
    }

    /// Selects the key at `row` of `keys`, in every bucket.
    pub fn from_row(keys: &Keys, row: usize) -> Arc<Self> {
        let key = strip_bucket_starts(keys, &[row as u32]);
        let predicate = Predicate::Members(KeyTable::from_distinct_keys(key.clone()));
        Self::new(predicate, 1, Some(key))
    }

    pub fn candidates(&self) -> Option<&Keys> {
        self.candidates.as_ref()
    }

    /// Returns the rows of the candidates that are in `shard`. They must have a bucket start.
    fn get_shard_rows(&self, shard: usize) -> Option<&[u32]> {
        let candidates = self.candidates()?;
        let partition_candidates = || KeyOrder::ByTime.partition_rows(candidates);
        Some(
            self.shard_order
                .get_or_init(partition_candidates)
                .get_rows(shard),
        )
    }

    pub(super) fn may_match_shard(&self, shard: usize) -> bool {
        self.get_shard_rows(shard)
            .is_none_or(|rows| !rows.is_empty())
    }

    pub(super) fn copy_candidates(&self, shard: usize) -> Option<Keys> {
        Some(self.candidates()?.take(self.get_shard_rows(shard)?))
    }

    /// Returns those of the rows `ids` of `keys` that match.
    pub fn select_ids(&self, keys: &Keys, ids: &[u32]) -> Result<Vec<u32>, CellError> {
        let mut selected_ids = Vec::new();
        for ids in ids.chunks(MAX_GROUPS_PER_BATCH) {
            let (table, tested_keys) = match &self.predicate {
                Predicate::Condition(condition) => {
                    let mask = condition.match_keys(keys, ids)?;
                    selected_ids.extend(mask.set_indices().map(|index| ids[index]));
                    continue;
                }
                Predicate::Prefixes(table) => {
                    let types = table.keys().types();
                    let columns = keys.decode_columns(self.first_column.., ids);
                    (
                        table,
                        Keys::encode(types, &columns[..types.len()], ids.len()),
                    )
                }
                Predicate::Members(table) => (table, strip_bucket_starts(keys, ids)),
            };
            let matches = table.find_all(&tested_keys).zip(ids);
            selected_ids.extend(matches.filter_map(|(found, &id)| found.map(|_| id)));
        }
        Ok(selected_ids)
    }

    /// Rewrites `spilled` without the matching keys, and returns their number.
    pub fn erase_spilled_keys<C: MergeableColumns>(
        self: &Arc<Self>,
        spilled: &mut SpilledState<C>,
    ) -> Result<u64, CellError> {
        let first_error = Arc::new(OnceLock::new());
        let matcher_error = first_error.clone();
        let filter = self.clone();
        let erased_count = spilled.erase_keys(&move |keys: &Keys| {
            let mut is_match = vec![false; keys.row_count()];
            match filter.select_ids(keys, &all_ids(keys.row_count())) {
                Ok(ids) => ids.into_iter().for_each(|id| is_match[id as usize] = true),
                Err(error) => _ = matcher_error.set(error),
            }
            is_match
        })?;
        match Arc::into_inner(first_error).and_then(OnceLock::into_inner) {
            Some(error) => Err(error),
            None => Ok(erased_count),
        }
    }

    /// Returns the matching keys of `state`, in which any bucket start is zero.
    pub fn find_keys<C: StateColumns>(&self, state: &KeyedState<C>) -> Result<Vec<u32>, CellError> {
        let ids = match &self.candidates {
            Some(candidates) => state.find_all(candidates).flatten().collect(),
            None => all_ids(state.len()),
        };
        self.select_ids(state.keys(), &ids)
    }

    /// Returns the ascending ids of the keys that [`Self::find_keys`] does not return.
    pub fn find_other_keys<C: StateColumns>(
        &self,
        state: &KeyedState<C>,
    ) -> Result<Vec<u32>, CellError> {
        let mut matching_ids = self.find_keys(state)?;
        matching_ids.sort_unstable();
        let mut ids = all_ids(state.len());
        ids.retain(|id| matching_ids.binary_search(id).is_err());
        Ok(ids)
    }

    /// Returns the matching groups of `table` whose buckets start in `starts`.
    pub(super) fn find_groups(
        &self,
        table: &TimeIndexedGroups,
        starts: Range<i64>,
    ) -> Result<Vec<u32>, CellError> {
        let mut ids = Vec::new();
        let mut candidates = self.candidates.clone().filter(|keys| !has_intervals(keys));
        for bucket in table.iter_buckets(starts) {
            match &mut candidates {
                Some(keys) if keys.row_count() < bucket.ids.len() => {
                    for row in 0..keys.row_count() {
                        keys.set_timestamp(row, bucket.start);
                        ids.extend(table.find_group(keys, row));
                    }
                }
                _ => ids.extend_from_slice(bucket.ids),
            }
        }
        self.select_ids(table.groups().keys(), &ids)
    }
}

fn get_first_column(query: &Query) -> usize {
    query.create_keys().types().len() - query.selection.key_columns().len()
}

/// Returns `prefixes` as keys of `query`, if they have all `group_by` fields.
fn encode_whole_keys(prefixes: &Keys, query: &Query) -> Option<Keys> {
    if prefixes.types().len() < query.selection.key_columns().len() {
        return None;
    }
    let row_count = prefixes.row_count();
    let key_types = query.create_keys().types().clone();
    let create_zeros = |&ty: &Type| match ty {
        Type::Timestamp => ColumnBuilder::repeat(ty, Value::Time(0), row_count),
        _ => ColumnBuilder::repeat(ty, Value::Decimal(0, 0), row_count),
    };
    let leading_types = &key_types[..get_first_column(query)];
    let mut columns: Vec<_> = leading_types.iter().map(create_zeros).collect();
    columns.extend(prefixes.decode(&all_ids(row_count)));
    Some(Keys::encode(&key_types, &columns, row_count))
}
