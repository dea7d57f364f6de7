//! Converts between a [`SessionTable`] and the rows of its runs.

use weir_state::{StateColumns, all_ids};

use super::SessionTable;
use super::index::NULL_SLOT;
use crate::window::sessions::spill::{
    EvictedTable, Fragment, FragmentBatch, Fragments, KeyHistory, KeyStates,
};

impl SessionTable {
    /// Returns a copy of the sessions in `slots`. [`NULL_SLOT`] gives an empty fragment.
    fn copy_fragments(&self, slots: &[u32]) -> Fragments {
        let copy_bounds = |&slot: &u32| match self.index.get_session(slot) {
            session if session.is_open() => Fragment {
                start: session.start,
                end: session.end,
                id: session.id,
            },
            _ => Fragment::EMPTY,
        };
        Fragments {
            bounds: slots.iter().map(copy_bounds).collect(),
            accumulators: self.accumulators.take(slots),
        }
    }

    fn list_key_ids(&self, slots: &[u32]) -> Vec<u32> {
        let sessions = slots.iter().map(|&slot| self.index.get_session(slot));
        sessions.map(|session| session.key_id).collect()
    }

    /// Returns a copy of the sessions in `slots`, with their keys.
    pub fn copy_batch(&self, slots: &[u32]) -> FragmentBatch {
        FragmentBatch {
            keys: self.keys().take(&self.list_key_ids(slots)),
            fragments: self.copy_fragments(slots),
        }
    }

    /// Merges the row `rows[n]` of `fragments` into the sessions of `key_ids[n]`. An empty fragment
    /// has no effect.
    pub fn merge_fragments(&mut self, key_ids: &[u32], fragments: &Fragments, rows: &[u32]) {
        let mut slots = Vec::with_capacity(rows.len());
        let mut source_rows = Vec::with_capacity(rows.len());
        let mut merges = Vec::new();
        for (&key_id, &row) in key_ids.iter().zip(rows) {
            let fragment = fragments.bounds[row as usize];
            if !fragment.is_empty() {
                slots.push(self.assign_window(key_id, fragment.window(), fragment.id, &mut merges));
                source_rows.push(row);
            }
        }
        self.accumulators.resize(self.index.slot_count());
        self.accumulators
            .merge(&slots, &fragments.accumulators, &source_rows, 0);
        self.slot_changelog.mark_dirty(slots);
        self.apply_merges(merges);
    }

    /// Gives each new key `key_ids[n]` the history at `rows[n]` of `states`, but no session.
    pub fn load_histories(&mut self, key_ids: &[u32], states: &KeyStates, rows: &[u32]) {
        let columns = &mut self.keys.states;
        for (&key_id, &row) in key_ids.iter().zip(rows) {
            columns.last_fired_ends[key_id as usize] =
                states.histories[row as usize].last_fired_end;
            columns.has_spilled_state[key_id as usize] = true;
        }
    }

    /// Copies the keys `key_ids` and their sessions to `target`, which has no keys.
    pub fn copy_into(&mut self, key_ids: &[u32], target: &mut Self) {
        target.intern_keys(&self.keys().take(key_ids), 0..key_ids.len());
        let mut slots = Vec::new();
        let mut target_ids = Vec::new();
        for (target_id, &key_id) in (0..).zip(key_ids) {
            let (source, copy) = (&self.keys.states, &mut target.keys.states);
            copy.last_fired_ends[target_id as usize] = source.last_fired_ends[key_id as usize];
            copy.has_spilled_state[target_id as usize] = source.has_spilled_state[key_id as usize];
            let first_index = slots.len();
            self.index.list_open_slots(key_id, &mut slots);
            slots[first_index..].reverse();
            target_ids.resize(slots.len(), target_id);
        }
        target.merge_fragments(
            &target_ids,
            &self.copy_fragments(&slots),
            &all_ids(slots.len()),
        );
    }

    /// Converts all keys and sessions to the rows of runs. `has_spilled_keys` is as in
    /// [`super::Firing`].
    pub fn evict(mut self, firing_time: i64, has_spilled_keys: bool) -> EvictedTable {
        self.accumulators.resize(self.index.slot_count());
        // At most one session of a key contains an instant.
        let mut active_slots = vec![NULL_SLOT; self.keys.len()];
        let mut scheduled_slots = Vec::new();
        for slot in self.index.iter_open_slots() {
            let session = self.index.get_session(slot);
            if session.window().to_range().contains(&firing_time) {
                active_slots[session.key_id as usize] = slot;
            } else {
                scheduled_slots.push(slot);
            }
        }

        let mut scheduled = self.copy_fragments(&scheduled_slots);
        let mut timer_slots = active_slots.clone();
        let mut load_times = Vec::new();
        let mut session_starts = Vec::new();
        for &slot in &scheduled_slots {
            let session = self.index.get_session(slot);
            let active = self
                .index
                .get_session(active_slots[session.key_id as usize]);
            load_times.push(session.start);
            // The timer would have the same key and load time, so this row replaces it.
            if active.is_open() && active.end == session.start {
                timer_slots[session.key_id as usize] = NULL_SLOT;
                session_starts.push(active.start);
            } else {
                session_starts.push(session.start);
            }
        }
        for slot in timer_slots.into_iter().filter(|&slot| slot != NULL_SLOT) {
            let session = self.index.get_session(slot);
            scheduled_slots.push(slot);
            load_times.push(session.end);
            session_starts.push(session.start);
        }
        scheduled.resize(scheduled_slots.len());

        let columns = &self.keys.states;
        let mut key_ids = all_ids(self.keys.len());
        key_ids.retain(|&key_id| {
            active_slots[key_id as usize] != NULL_SLOT
                || self.has_recently_fired(key_id, firing_time)
                || (has_spilled_keys && columns.has_spilled_state[key_id as usize])
        });
        let copy_history = |&key_id: &u32| KeyHistory {
            last_fired_end: columns.last_fired_ends[key_id as usize],
            ..KeyHistory::EMPTY
        };
        let key_slots: Vec<u32> = key_ids
            .iter()
            .map(|&id| active_slots[id as usize])
            .collect();
        EvictedTable {
            scheduled: FragmentBatch {
                keys: self.keys().take(&self.list_key_ids(&scheduled_slots)),
                fragments: scheduled,
            },
            load_times,
            session_starts,
            keys: self.keys().take(&key_ids),
            key_states: KeyStates {
                histories: key_ids.iter().map(copy_history).collect(),
                active_sessions: self.copy_fragments(&key_slots),
            },
        }
    }
}
