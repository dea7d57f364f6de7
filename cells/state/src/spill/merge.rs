//! Merges sorted rows of several layers.

use std::sync::Arc;

use super::format::RunFormat;
use super::rows::{RowKind, SortedRows};
use crate::columns::MergeableColumns;

/// Whether a merge outputs tombstones.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tombstones {
    /// They still apply to older layers that are not part of the merge.
    Keep,
    Discard,
}

#[derive(Clone, Copy)]
struct Entry {
    sort_key: u64,
    input: u32,
    row: u32,
}

/// The states of one input that are merged, with the id in the output of each.
#[derive(Clone, Default)]
struct StateMoves {
    source_ids: Vec<u32>,
    target_ids: Vec<u32>,
}

pub(crate) struct RowMerger<C> {
    /// From oldest to newest.
    inputs: Vec<Arc<SortedRows<C>>>,
    entries: Vec<Entry>,
}

impl<C: MergeableColumns> RowMerger<C> {
    pub fn new() -> Self {
        Self {
            inputs: Vec::new(),
            entries: Vec::new(),
        }
    }

    /// Adds the ascending `rows` of `input`, which is newer than all previous inputs.
    pub fn add_input(&mut self, input: Arc<SortedRows<C>>, rows: impl Iterator<Item = usize>) {
        let input_index = self.inputs.len() as u32;
        self.entries.reserve(rows.size_hint().1.unwrap_or(0));
        rows.for_each(|row| {
            self.entries.push(Entry {
                sort_key: input.sort_keys[row],
                input: input_index,
                row: row as u32,
            });
        });
        self.inputs.push(input);
    }

    /// Returns one state for each key that has any after its last tombstone. The id of each output
    /// row is its index.
    pub fn merge(self, format: &RunFormat<C>, tombstones: Tombstones) -> SortedRows<C> {
        let Self {
            inputs,
            mut entries,
        } = self;
        let get_input = |entry: &Entry| &inputs[entry.input as usize];
        let get_key = |entry: &Entry| get_input(entry).get_key(entry.row as usize);
        let is_tombstone = |entry: &Entry| get_input(entry).is_tombstone(entry.row as usize);

        // The stable sort merges the sorted inputs, and keeps each key's entries in order of age.
        entries.sort_by_key(|entry| entry.sort_key);
        let mut key_bytes = 0;
        for input in &inputs {
            key_bytes += input.count_key_bytes(0..input.len());
        }
        let row_count: usize = inputs.iter().map(|input| input.len()).sum();
        let key_bytes = key_bytes.div_ceil(row_count.max(1)) * entries.len();
        let mut output =
            SortedRows::with_capacity(format.create_states(), entries.len(), key_bytes);
        let mut moves = vec![StateMoves::default(); inputs.len()];
        for ties in entries.chunk_by_mut(|left, right| left.sort_key == right.sort_key) {
            if ties.len() > 1 {
                ties.sort_by(|left, right| get_key(left).cmp(get_key(right)));
            }
            for mut versions in ties.chunk_by(|left, right| get_key(left) == get_key(right)) {
                let sort_key = versions[0].sort_key;
                let key = get_key(&versions[0]);
                if let Some(last_tombstone) = versions.iter().rposition(is_tombstone) {
                    versions = &versions[last_tombstone + 1..];
                    if tombstones == Tombstones::Keep {
                        output.push_key(sort_key, RowKind::Tombstone, key);
                    }
                }
                let is_dropped = |newest: &Entry| {
                    let input = get_input(newest);
                    tombstones == Tombstones::Discard
                        && input.states().is_deleted(input.ids[newest.row as usize])
                };
                if versions.last().is_none_or(is_dropped) {
                    continue;
                }
                let target_id = output.push_key(sort_key, RowKind::State, key);
                for entry in versions {
                    let moves = &mut moves[entry.input as usize];
                    let source_id = get_input(entry).ids[entry.row as usize];
                    moves.source_ids.push(source_id);
                    moves.target_ids.push(target_id);
                }
            }
        }

        let row_count = output.len();
        let states = output.states_mut();
        states.resize(row_count);
        for (input, moves) in inputs.iter().zip(&moves) {
            states.merge(&moves.target_ids, input.states(), &moves.source_ids, 0);
        }
        output
    }
}
