//! Finds the groups of many commands in one scan.
//!
//! A `trigger` with `by` sends one command for each of its records. Unless `by` has all key fields,
//! each command would scan the groups that are in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_core::{CellError, Fields, KeyCondition, KeyValues};
use weir_state::{KeyTable, Keys};

use crate::key_filter::KeyFilter;

/// The keys that match each of the commands that share `values`. It may have deleted keys too.
pub(super) struct CommandIndex {
    values: Arc<KeyValues>,
    /// Selects the keys of all those commands.
    pub filter: KeyFilter,
    keys: KeyTable,
    /// For each distinct row of `values`, by its id in `filter`: the ids in `keys` that match it.
    ids_by_member: Vec<Vec<u32>>,
}

impl CommandIndex {
    /// Creates an index without keys. `empty_keys` has the types of `key_fields`.
    pub fn new(
        values: Arc<KeyValues>,
        key_fields: &Fields,
        empty_keys: Keys,
    ) -> Result<Self, CellError> {
        let condition = KeyCondition::Values {
            values: values.clone(),
            rows: 0..values.row_count,
        };
        Ok(Self {
            filter: KeyFilter::bind(&condition, key_fields)?,
            keys: KeyTable::from_distinct_keys(empty_keys),
            ids_by_member: vec![Vec::new(); values.row_count],
            values,
        })
    }

    pub fn has_values(&self, values: &Arc<KeyValues>) -> bool {
        Arc::ptr_eq(&self.values, values)
    }

    /// Adds those of `rows` of `keys` that match any command.
    pub fn add_keys(&mut self, keys: &Keys, rows: &[u32]) {
        let Some(membership) = self.filter.as_membership() else {
            return;
        };
        let members = membership.find_members(&keys.decode(rows), rows.len());
        for (&row, member) in rows.iter().zip(members) {
            let Some(member) = member else { continue };
            let next_id = self.keys.keys().row_count() as u32;
            if self.keys.intern_one(keys, row as usize) == next_id {
                self.ids_by_member[member as usize].push(next_id);
            }
        }
    }

    /// Returns the keys that match `command`, which is one of the commands of the index.
    pub fn find_keys(&self, command: &KeyFilter) -> Option<Keys> {
        let all_members = &self.filter.as_membership()?.members;
        let members = all_members.find_all(command.as_membership()?.members.keys());
        let mut ids = BTreeSet::new();
        for member in members.flatten() {
            ids.extend(&self.ids_by_member[member as usize]);
        }
        Some(self.keys.keys().take(&Vec::from_iter(ids)))
    }
}
