//! The sessions that are in memory.
//!
//! A key can have several open sessions, and sessions merge. So only the keys are in a
//! [`KeyedState`]; each session has a slot in the [`SessionIndex`], which also identifies its
//! accumulators.

mod by_key;
mod checkpoint;
mod index;
mod keys;
mod timers;
mod transfer;

use std::ops::Range;

use weir_aggregate::{Accumulators, Query};
use weir_core::state::Changelog;
use weir_state::{KeyedRows, KeyedState, Keys, all_ids};

use crate::window::bounds::{MAX_TIME, TimeWindow};
use crate::window::lateness::LateCandidate;
use crate::window::sessions::spill::FragmentBatch;
use index::{NULL_SLOT, SessionIndex, SessionMerge};
use keys::SessionKeyColumns;
use timers::{SessionTimer, TimerQueue};

/// The keys are not compacted until there are more than this many.
const MIN_COMPACTION_KEY_COUNT: usize = 1024;
/// Estimates of the memory that a key takes apart from its bytes, and a slot apart from its
/// accumulators.
const BYTES_PER_KEY: usize = 48;
const BYTES_PER_SLOT: usize = 96;

/// Which sessions fire, and what remains of them.
#[derive(Clone, Copy)]
pub struct Firing {
    /// The sessions that end at or before this instant fire.
    pub time: i64,
    /// Whether they fire only because the input has ended, which makes no later record late.
    pub has_input_ended: bool,
    /// Whether any key may have an older state on disk.
    pub has_spilled_keys: bool,
}

/// The times of a batch of records, by the original index of each row.
pub struct BatchTimes<'a> {
    pub event_times: &'a [i64],
    /// The [`LateCandidate::firing_time`] of each row that is a candidate. It may be empty.
    pub firing_times: Vec<Option<i64>>,
    /// The number of rows that arrived before the batch.
    pub arrival_offset: u64,
}

pub struct SessionTable {
    gap: i64,
    keys: KeyedState<SessionKeyColumns>,
    index: SessionIndex,
    /// The accumulators of each slot.
    accumulators: Accumulators,
    /// The slots that have changed since the last checkpoint.
    slot_changelog: Changelog,
    /// Without timers, sessions can fire only at [`MAX_TIME`].
    pub needs_timers: bool,
    timers: TimerQueue,
    /// The key count above which the keys are next compacted.
    compaction_key_count: usize,
}

impl SessionTable {
    pub fn new(gap: i64, needs_timers: bool, query: &Query) -> Self {
        let key_types = query.create_keys().types().clone();
        Self {
            gap,
            keys: KeyedState::new(key_types, SessionKeyColumns::default()),
            index: SessionIndex::new(),
            accumulators: query.create_states(),
            slot_changelog: Changelog::default(),
            needs_timers,
            timers: TimerQueue::default(),
            compaction_key_count: MIN_COMPACTION_KEY_COUNT,
        }
    }

    /// The keys, by id.
    pub fn keys(&self) -> &Keys {
        self.keys.keys()
    }

    /// Returns the number of slots, including the free ones.
    pub fn slot_count(&self) -> usize {
        self.index.slot_count()
    }

    pub fn open_session_count(&self) -> usize {
        self.index.open_session_count()
    }

    /// Estimates the allocated bytes. A table without keys counts as 0.
    pub fn memory_size(&self) -> usize {
        if self.keys.is_empty() {
            return 0;
        }
        2 * self.keys().memory_size()
            + self.keys.len() * BYTES_PER_KEY
            + self.slot_count() * BYTES_PER_SLOT
            + self.accumulators.memory_size()
    }

    /// Returns the id of each of `rows` of `keys`, and marks them dirty. A new key gets the next id.
    pub fn intern_keys(&mut self, keys: &Keys, rows: Range<usize>) -> Vec<u32> {
        let key_ids = self.keys.intern_for_update(keys, rows);
        self.index.set_key_count(self.keys.len());
        key_ids
    }

    fn register_timer(&mut self, slot: u32) {
        let session = self.index.get_session(slot);
        self.timers.register_timer(SessionTimer {
            deadline: session.end,
            session_id: session.id,
            slot,
        });
    }

    /// Returns whether `candidate` would join or create a session of `key_id` that is already due.
    fn is_late(&mut self, key_id: u32, candidate: LateCandidate) -> bool {
        let time = candidate.event_time;
        let slot = self.index.find_last_before(key_id, time + 1);
        let session = self.index.get_session(slot);
        if session.is_open() && time < session.end {
            return session.end <= candidate.firing_time;
        }
        // A due session that starts after the record ends more than a gap after the record, so the
        // first condition covers that case.
        time + self.gap <= candidate.firing_time
            || time < self.keys.states.last_fired_ends[key_id as usize]
    }

    /// Adds `window` to the sessions of `key_id`, and returns its slot. See
    /// [`SessionIndex::assign_window`].
    #[inline]
    fn assign_window(
        &mut self,
        key_id: u32,
        window: TimeWindow,
        id: u64,
        merges: &mut Vec<SessionMerge>,
    ) -> u32 {
        let assignment = self.index.assign_window(key_id, window, id, merges);
        if assignment.has_new_id && self.needs_timers {
            self.register_timer(assignment.slot);
        }
        assignment.slot
    }

    fn apply_merges(&mut self, merges: Vec<SessionMerge>) {
        for merge in merges {
            self.accumulators
                .merge_within(merge.target_slot, merge.source_slot);
            self.slot_changelog.mark_dirty([merge.source_slot]);
            self.index.free_slots(&[merge.source_slot]);
        }
    }

    /// Accumulates the rows of `batch` from `first_row` on, one for each of `key_ids`. Returns those
    /// that are late, which are not accumulated.
    pub fn accumulate_rows(
        &mut self,
        batch: &KeyedRows,
        first_row: usize,
        key_ids: Vec<u32>,
        times: &BatchTimes<'_>,
    ) -> Vec<LateCandidate> {
        let positions = batch.arguments.positions.as_deref();
        // The loop replaces each row's key id with the slot of its session.
        let mut slots = key_ids;
        let mut late_rows = Vec::new();
        let mut merges = Vec::new();
        for (index, slot) in (first_row..).zip(&mut slots) {
            let key_id = *slot;
            let row = positions.map_or(index, |positions| positions[index] as usize);
            let event_time = times.event_times[row];
            if let Some(&Some(firing_time)) = times.firing_times.get(row) {
                let candidate = LateCandidate {
                    row,
                    event_time,
                    firing_time,
                };
                if self.is_late(key_id, candidate) {
                    late_rows.push(candidate);
                    *slot = NULL_SLOT;
                    continue;
                }
            }
            let window = TimeWindow {
                start: event_time,
                end: event_time + self.gap,
            };
            let id = times.arrival_offset + row as u64 + 1;
            *slot = self.assign_window(key_id, window, id, &mut merges);
        }
        self.accumulators.resize(self.index.slot_count());
        self.accumulators
            .update(&slots, &batch.arguments, first_row, times.arrival_offset);
        self.accumulators.reset_groups(&[NULL_SLOT]);
        self.slot_changelog.mark_dirty(slots);
        self.apply_merges(merges);
        late_rows
    }

    /// Sorts `slots` in firing order: by end, then by start, then by arrival.
    fn sort_by_firing_order(&self, slots: &mut Vec<u32>) {
        // The sort keys are copied, so that comparisons do not access the slots at random.
        let mut sort_keys: Vec<_> = slots
            .iter()
            .map(|&slot| {
                let session = self.index.get_session(slot);
                (session.end, session.start, session.id, slot)
            })
            .collect();
        sort_keys.sort();
        slots.clear();
        slots.extend(sort_keys.into_iter().map(|(.., slot)| slot));
    }

    /// Returns the sessions that end at or before `firing_time`, in firing order.
    fn collect_due_slots(&mut self, firing_time: i64) -> Vec<u32> {
        let mut slots = Vec::new();
        if firing_time == MAX_TIME {
            slots.extend(self.index.iter_open_slots());
        } else {
            while let Some(timer) = self.timers.pop_expired(firing_time) {
                let session = self.index.get_session(timer.slot);
                if session.id != timer.session_id {
                    // The session has been merged into another, or has a timer with its new id.
                    continue;
                }
                if session.end <= firing_time {
                    slots.push(timer.slot);
                } else {
                    self.register_timer(timer.slot);
                }
            }
        }
        self.sort_by_firing_order(&mut slots);
        slots
    }

    /// Returns whether [`Self::fire_sessions`] may have work at `firing_time`.
    pub fn may_fire(&self, firing_time: i64) -> bool {
        firing_time == MAX_TIME
            || self.timers.has_expired(firing_time)
            || self.keys.len() > self.compaction_key_count
    }

    /// Removes and returns the sessions that `firing` selects, in firing order.
    pub fn fire_sessions(&mut self, firing: Firing) -> FragmentBatch {
        let slots = self.collect_due_slots(firing.time);
        let fires_all = firing.time == MAX_TIME;
        for &slot in slots.iter().filter(|_| !fires_all) {
            self.index.unlink_session(slot);
            if !firing.has_input_ended {
                let session = self.index.get_session(slot);
                self.keys.states.last_fired_ends[session.key_id as usize] = session.end;
                self.keys.mark_dirty([session.key_id]);
            }
        }
        let fired = self.copy_batch(&slots);
        self.release_slots(&slots);
        if self.keys.len() > self.compaction_key_count && !fires_all {
            self.compact_keys(firing);
        }
        fired
    }

    /// Closes the sessions in `slots`, and makes the slots reusable.
    fn release_slots(&mut self, slots: &[u32]) {
        for &slot in slots {
            self.index.close_session(slot);
        }
        self.slot_changelog.mark_dirty(slots.iter().copied());
        self.accumulators.reset_groups(slots);
        self.index.free_slots(slots);
    }

    /// Deletes all keys except the ascending `retained_ids`. The others must have no open session.
    fn retain_keys(&mut self, retained_ids: &[u32]) {
        self.keys.retain_ids(retained_ids);
        self.index.retain_keys(retained_ids);
        // The stored sessions contain key ids, so all of them must be written again.
        self.slot_changelog.invalidate_ids();
    }

    /// Returns whether a record that overlaps the last fired session of `key_id` could be on time
    /// at `firing_time` without the key's state.
    fn has_recently_fired(&self, key_id: u32, firing_time: i64) -> bool {
        self.keys.states.last_fired_ends[key_id as usize] + self.gap > firing_time
    }

    /// Deletes the keys whose state has no further effect.
    fn compact_keys(&mut self, firing: Firing) {
        let mut retained_ids = all_ids(self.keys.len());
        retained_ids.retain(|&key_id| {
            self.index.has_open_session(key_id)
                || self.has_recently_fired(key_id, firing.time)
                || (firing.has_spilled_keys && self.keys.states.has_spilled_state[key_id as usize])
        });
        self.retain_keys(&retained_ids);
        self.compaction_key_count = MIN_COMPACTION_KEY_COUNT
            .max(retained_ids.len() * 3)
            .max(self.index.slot_count() / 2);
    }

    /// Returns the earliest start of an open session. It visits every slot.
    pub fn find_earliest_start(&self) -> Option<i64> {
        let slots = self.index.iter_open_slots();
        slots.map(|slot| self.index.get_session(slot).start).min()
    }
}
