//! Deletes entries of an `IndexMap` in constant time, and restores their insertion order on demand.

use std::hash::{BuildHasher, Hash};

use indexmap::IndexMap;

/// The insertion order of a table whose entries have been moved by deletions.
#[derive(Default)]
pub(super) struct InsertionOrder {
    /// By index: the insertion number of the entry. The entries beyond its length are newer.
    numbers: Vec<u64>,
    next_number: u64,
    has_moved_entries: bool,
}

impl InsertionOrder {
    fn assign_numbers(&mut self, entry_count: usize) {
        let new_count = (entry_count - self.numbers.len()) as u64;
        self.numbers
            .extend(self.next_number..self.next_number + new_count);
        self.next_number += new_count;
    }

    /// Sorts `indexes` by the time at which their entries were inserted.
    pub fn sort_indexes(&self, indexes: &mut [usize]) {
        let get_number = |index: usize| self.numbers.get(index).copied().unwrap_or(u64::MAX);
        indexes.sort_unstable_by_key(|&index| (get_number(index), index));
    }

    /// Deletes the entries at `indexes`, which are distinct and ascending.
    pub fn remove_entries<K, V, S>(&mut self, table: &mut IndexMap<K, V, S>, indexes: &[usize]) {
        self.assign_numbers(table.len());
        for &index in indexes.iter().rev() {
            table.swap_remove_index(index);
            self.numbers.swap_remove(index);
            self.has_moved_entries = true;
        }
    }

    /// Sorts `table` into insertion order. This changes indexes only after a deletion.
    pub fn sort_table<K: Eq + Hash, V, S: BuildHasher>(&mut self, table: &mut IndexMap<K, V, S>) {
        if !std::mem::take(&mut self.has_moved_entries) {
            return;
        }
        self.assign_numbers(table.len());
        let numbers = std::mem::take(&mut self.numbers);
        let mut entries: Vec<_> = numbers.into_iter().zip(table.drain(..)).collect();
        entries.sort_by_key(|(number, _)| *number);
        table.extend(entries.into_iter().map(|(_, entry)| entry));
    }
}
