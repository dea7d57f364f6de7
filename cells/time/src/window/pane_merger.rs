//! Merges panes into windows.
//!
//! Sliding windows use the two-stacks algorithm, whose cost does not grow with the number of panes
//! in a window. The panes of one window form the *front* stack, in which each group is merged with
//! all later groups of its key. Subsequent panes are merged into one accumulator for each key, the
//! *back*. For any window that starts within the front, a key's result is then one entry of the
//! front merged with the key's back. When the windows have moved past the front, it is rebuilt.

use std::collections::VecDeque;

use weir_aggregate::{Accumulators, Groups};
use weir_state::{Keys, all_ids};

use super::assigner::WindowAssigner;
use super::bounds::TimeWindow;
use super::fired::FiredWindows;
use crate::buckets::{TimeIndexedGroups, order_rows, strip_bucket_starts};

/// The end of a key's list of front entries.
const NO_ENTRY: u32 = u32::MAX;

pub struct PaneMerger {
    is_sliding: bool,
    /// Whether all keys are in one shard, so that a large window needs no reordering.
    has_one_shard: bool,
    /// The partial results that consecutive sliding windows share.
    cache: Option<TwoStacks>,
}

impl PaneMerger {
    pub fn new(assigner: &WindowAssigner) -> Self {
        Self {
            is_sliding: assigner.is_sliding(),
            has_one_shard: false,
            cache: None,
        }
    }

    /// Creates a merger for the panes of one shard.
    pub fn for_shard(assigner: &WindowAssigner) -> Self {
        Self {
            has_one_shard: true,
            ..Self::new(assigner)
        }
    }

    /// Must be called when a pane of a merged window changes, or before merging an earlier window.
    pub fn clear_cache(&mut self) {
        self.cache = None;
    }

    /// Appends to `fired` one row for each key in the `panes` of `window`. Successive calls must
    /// pass windows in ascending order.
    pub fn merge_window(
        &mut self,
        panes: &TimeIndexedGroups,
        window: TimeWindow,
        fired: &mut FiredWindows,
    ) {
        let groups = panes.groups();
        let mut output = WindowOutput {
            window,
            fired,
            has_one_shard: self.has_one_shard,
        };
        // The front would duplicate each value of an unbounded accumulator once for each pane.
        if self.is_sliding && !groups.states.grows_with_rows() {
            self.cache
                .take_if(|stacks| stacks.front_end <= window.start);
            self.cache
                .get_or_insert_with(|| TwoStacks::new(panes, window))
                .merge_window(panes, &mut output);
            return;
        }
        let ids = panes.collect_ids(window.start..window.end);
        if self.is_sliding {
            let mut merged = groups.take(&[]);
            let keys = strip_bucket_starts(groups.keys(), &ids);
            merged.merge(&keys, &groups.states, &ids, 0);
            let merged_ids = all_ids(merged.len());
            output.append_rows(merged.keys(), &merged.states, &merged_ids, ids.len());
        } else {
            output.append_rows(groups.keys(), &groups.states, &ids, ids.len());
        }
    }
}

/// Receives the rows of one window.
struct WindowOutput<'a> {
    window: TimeWindow,
    fired: &'a mut FiredWindows,
    has_one_shard: bool,
}

impl WindowOutput<'_> {
    /// Appends a row for each of `ids`, which are in the order of their first panes and ranks, and
    /// returns the index of each row. The window's panes have `group_count` groups.
    fn append_rows(
        &mut self,
        keys: &Keys,
        accumulators: &Accumulators,
        ids: &[u32],
        group_count: usize,
    ) -> Vec<u32> {
        let order = (!self.has_one_shard).then(|| order_rows(keys, ids, group_count));
        let Some(order) = order.flatten() else {
            return self
                .fired
                .append_groups(self.window, keys, accumulators, ids);
        };
        let ordered_ids: Vec<u32> = order.iter().map(|&index| ids[index as usize]).collect();
        let ordered_rows = self
            .fired
            .append_groups(self.window, keys, accumulators, &ordered_ids);
        let mut rows = vec![0; ids.len()];
        for (index, row) in order.into_iter().zip(ordered_rows) {
            rows[index as usize] = row;
        }
        rows
    }
}

/// One group of the front.
#[derive(Clone, Copy)]
struct FrontEntry {
    /// The id of the entry's key in [`TwoStacks::back`].
    key_id: u32,
    /// The key's entry in a later pane, or [`NO_ENTRY`].
    next_entry: u32,
}

struct FrontPane {
    start: i64,
    entry_count: usize,
}

struct TwoStacks {
    /// The groups of the front, in the order of their panes.
    front_entries: Vec<FrontEntry>,
    /// For each front entry, the merge of its group and all later groups of its key.
    front_accumulators: Accumulators,
    /// The panes of the front that are still in the window.
    front_panes: VecDeque<FrontPane>,
    /// The number of leading front entries whose panes have left the window.
    evicted_entry_count: usize,
    /// For each key, its first front entry that is still in the window, or [`NO_ENTRY`].
    first_entries: Vec<u32>,
    front_end: i64,
    /// Every key of the front and the back, with its accumulators for the back.
    back: Groups,
    /// The keys that have a group in the back, in the order of their first appearance there.
    back_key_ids: Vec<u32>,
    is_in_back: Vec<bool>,
    /// The number of groups that have been merged into the back.
    back_group_count: usize,
    back_end: i64,
}

impl TwoStacks {
    /// Builds the front from the `panes` of `window`.
    fn new(panes: &TimeIndexedGroups, window: TimeWindow) -> Self {
        let groups = panes.groups();
        let ids = panes.collect_ids(window.start..window.end);
        let front_panes: VecDeque<FrontPane> = panes
            .iter_buckets(window.start..window.end)
            .map(|pane| FrontPane {
                start: pane.start,
                entry_count: pane.ids.len(),
            })
            .collect();
        let mut back = groups.take(&[]);
        let mut front_entries: Vec<FrontEntry> = back
            .intern(&strip_bucket_starts(groups.keys(), &ids), 0..ids.len())
            .into_iter()
            .map(|key_id| FrontEntry {
                key_id,
                next_entry: NO_ENTRY,
            })
            .collect();
        let mut front_accumulators = groups.states.take(&ids);
        let mut first_entries = vec![NO_ENTRY; back.len()];

        // From the last pane to the first, merge each entry with the next entry of its key.
        let mut pane_offset = ids.len();
        for pane in front_panes.iter().rev() {
            pane_offset -= pane.entry_count;
            let pane_entries = &mut front_entries[pane_offset..][..pane.entry_count];
            let mut targets = Vec::new();
            let mut sources = Vec::new();
            for (index, entry) in (pane_offset as u32..).zip(pane_entries) {
                let first_entry = &mut first_entries[entry.key_id as usize];
                entry.next_entry = std::mem::replace(first_entry, index);
                if entry.next_entry != NO_ENTRY {
                    targets.push(index);
                    sources.push(entry.next_entry);
                }
            }
            let suffixes = front_accumulators.take(&sources);
            front_accumulators.merge(&targets, &suffixes, &all_ids(sources.len()), 0);
        }
        Self {
            front_entries,
            front_accumulators,
            front_panes,
            evicted_entry_count: 0,
            first_entries,
            front_end: window.end,
            back,
            back_key_ids: Vec::new(),
            is_in_back: Vec::new(),
            back_group_count: 0,
            back_end: window.end,
        }
    }

    /// Removes the panes that start before `window_start` from the front.
    fn evict_panes_before(&mut self, window_start: i64) {
        while let Some(pane) = self
            .front_panes
            .pop_front_if(|pane| pane.start < window_start)
        {
            for entry in &self.front_entries[self.evicted_entry_count..][..pane.entry_count] {
                self.first_entries[entry.key_id as usize] = entry.next_entry;
            }
            self.evicted_entry_count += pane.entry_count;
        }
    }

    /// Merges the new `panes` that start before `window_end` into the back.
    fn extend_back(&mut self, panes: &TimeIndexedGroups, window_end: i64) {
        let groups = panes.groups();
        for pane in panes.iter_buckets(self.back_end..window_end) {
            let keys = strip_bucket_starts(groups.keys(), pane.ids);
            let key_ids = self.back.merge(&keys, &groups.states, pane.ids, 0);
            self.back_group_count += pane.ids.len();
            self.is_in_back.resize(self.back.len(), false);
            for key_id in key_ids {
                if !std::mem::replace(&mut self.is_in_back[key_id as usize], true) {
                    self.back_key_ids.push(key_id);
                }
            }
        }
        self.back_end = window_end;
        self.first_entries.resize(self.back.len(), NO_ENTRY);
    }

    /// Appends the rows of a window to `output`. The window must start within the front, and no
    /// earlier than the previous window.
    fn merge_window(&mut self, panes: &TimeIndexedGroups, output: &mut WindowOutput<'_>) {
        self.evict_panes_before(output.window.start);
        self.extend_back(panes, output.window.end);

        let mut entries = self.first_entries.clone();
        entries.retain(|&entry| entry != NO_ENTRY);
        entries.sort_unstable();
        let mut key_ids: Vec<u32> = entries
            .iter()
            .map(|&entry| self.front_entries[entry as usize].key_id)
            .collect();
        for &key_id in &self.back_key_ids {
            if self.first_entries[key_id as usize] == NO_ENTRY {
                key_ids.push(key_id);
            }
        }
        let group_count =
            self.front_entries.len() - self.evicted_entry_count + self.back_group_count;
        let rows = output.append_rows(self.back.keys(), &self.back.states, &key_ids, group_count);
        output
            .fired
            .accumulators_mut()
            .merge(&rows, &self.front_accumulators, &entries, 0);
    }
}
