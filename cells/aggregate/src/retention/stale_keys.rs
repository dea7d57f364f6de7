//! The keys that have lost a record since their groups were last read.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::state::{SegmentId, StateWriter};
use weir_core::{CellError, Type};
use weir_state::{KeyMatcher, KeyOrder, KeySelection, KeySelector, KeyedState, Keys, all_ids};

use crate::value_column::ValueColumn;

/// An estimate of the memory for one key, apart from its encoding.
const BYTES_PER_KEY: usize = 48;

/// What must happen before the groups of a key are read. The order of the variants is their
/// priority, and is part of the store format.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Repair {
    #[default]
    None,
    /// The records have been subtracted, which may have left a group without any.
    RemoveIfEmpty,
    /// The groups must be computed from the remaining records.
    Rebuild,
}

/// The field order is part of the store format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Staleness {
    pub repair: Repair,
    /// The least time among the removed records.
    pub min_time: i64,
    /// The active time of the last removal.
    pub removal_time: i64,
}

pub(super) type StaleKeyTable = KeyedState<ValueColumn<Staleness>>;

/// The keys whose groups are about to be read.
#[derive(Clone, Copy)]
pub enum ReadScope<'a> {
    /// The keys of this selection of `group_by` values.
    Keys(&'a KeySelection),
    /// The groups whose leading timestamp satisfies this predicate. If it holds for a timestamp, it
    /// must hold for all earlier ones.
    Times(&'a dyn Fn(i64) -> bool),
}

impl ReadScope<'_> {
    /// All groups.
    pub const ALL: Self = Self::Keys(&KeySelection::All);
}

pub(super) struct StaleKeys {
    /// By `group_by` values. A repaired key remains until half of the keys are repaired.
    table: StaleKeyTable,
    repaired_count: usize,
    /// A lower bound of each [`Staleness::min_time`].
    min_time: i64,
}

impl StaleKeys {
    pub fn new(key_types: Arc<[Type]>) -> Self {
        Self {
            table: KeyedState::new(key_types, ValueColumn::default()),
            repaired_count: 0,
            min_time: i64::MIN,
        }
    }

    pub fn memory_size(&self) -> usize {
        self.table.keys().memory_size() + self.table.len() * BYTES_PER_KEY
    }

    pub fn clear(&mut self) {
        self.table.retain_ids(&[]);
        self.repaired_count = 0;
    }

    /// Records that each of `keys` has lost a record. `get_staleness` receives the row in `keys`.
    pub fn mark_keys(&mut self, keys: &Keys, get_staleness: impl Fn(usize) -> Staleness) {
        let ids = self.table.intern_for_update(keys, 0..keys.row_count());
        for (row, id) in ids.into_iter().enumerate() {
            let entry = &mut self.table.states.0[id as usize];
            let mut staleness = get_staleness(row);
            if entry.repair != Repair::None {
                staleness.repair = staleness.repair.max(entry.repair);
                staleness.min_time = staleness.min_time.min(entry.min_time);
                staleness.removal_time = staleness.removal_time.max(entry.removal_time);
            }
            *entry = staleness;
            self.min_time = self.min_time.min(staleness.min_time);
        }
    }

    /// Removes and returns the stale keys in `scope`, if there are any.
    pub fn take_keys(&mut self, scope: ReadScope<'_>) -> Option<StaleKeyTable> {
        let entries = &self.table.states.0;
        let is_stale = |&id: &u32| entries[id as usize].repair != Repair::None;
        let mut ids = match scope {
            _ if entries.is_empty() => return None,
            ReadScope::Keys(selection) => {
                let column_count = self.table.key_types().len();
                KeySelector::new(selection, KeyOrder::ByColumn, column_count)
                    .select_ids(&self.table, None)
            }
            ReadScope::Times(is_read) if self.min_time > i64::MIN && !is_read(self.min_time) => {
                return None;
            }
            ReadScope::Times(is_read) => {
                let get_time = |id: u32| entries[id as usize].min_time;
                let stale_ids = all_ids(entries.len()).into_iter().filter(is_stale);
                let (ids, other_ids): (Vec<u32>, Vec<u32>) =
                    stale_ids.partition(|&id| is_read(get_time(id)));
                self.min_time = other_ids
                    .into_iter()
                    .map(get_time)
                    .min()
                    .unwrap_or(i64::MIN);
                ids
            }
        };
        ids.retain(is_stale);
        if ids.is_empty() {
            return None;
        }
        let taken = copy_entries(&self.table, &ids);
        self.mark_repaired(&ids);
        Some(taken)
    }

    fn mark_repaired(&mut self, ids: &[u32]) {
        for &id in ids {
            self.table.states.0[id as usize].repair = Repair::None;
        }
        self.table.mark_dirty(ids.iter().copied());
        self.repaired_count += ids.len();
        if self.repaired_count * 2 >= self.table.len() {
            self.repaired_count = 0;
            self.table.remove_expired(0.0, |entries, id| {
                entries.0[id as usize].repair == Repair::None
            });
        }
    }

    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) {
        self.table.erase_keys(erased_keys);
    }

    pub fn save_state(
        &self,
        segment: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        self.table.save_state(segment, writer)
    }

    pub fn restore_state(&mut self, entry: &[u8]) -> Result<(), CellError> {
        self.table.restore_state(entry)
    }
}

/// Returns a table with the entries `ids` of `table`.
pub(super) fn copy_entries(table: &StaleKeyTable, ids: &[u32]) -> StaleKeyTable {
    let mut copy = KeyedState::new(table.key_types().clone(), ValueColumn::default());
    copy.intern(&table.keys().take(ids), 0..ids.len());
    copy.states = ValueColumn(ids.iter().map(|&id| table.states.0[id as usize]).collect());
    copy
}
