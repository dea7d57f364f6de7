//! The bounds of the open sessions, indexed by key and start.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use weir_state::{map_retained_ids, retain_values};

use crate::window::bounds::TimeWindow;

/// A slot that never has a session. It represents a missing link, and late rows are accumulated
/// into it and discarded.
pub const NULL_SLOT: u32 = 0;

/// The content of a slot. Part of the stored format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Session {
    pub start: i64,
    pub end: i64,
    /// The arrival number of the session's first record, counted from 1. Zero in a free slot.
    pub id: u64,
    pub key_id: u32,
    /// The slot of the key's preceding session, unless that session has been moved to
    /// [`SessionIndex::older_slots`]. The link may be stale.
    #[serde(skip)]
    previous_slot: u32,
}

impl Session {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.id > 0
    }

    #[inline]
    pub fn window(&self) -> TimeWindow {
        TimeWindow {
            start: self.start,
            end: self.end,
        }
    }
}

/// The session that has received a record or a fragment.
pub struct Assignment {
    pub slot: u32,
    /// Whether the session is new, or its id has changed.
    pub has_new_id: bool,
}

/// Two sessions that a record or a fragment has connected. The caller must merge their accumulators, and then
/// free `source_slot`.
#[derive(Clone, Copy)]
pub struct SessionMerge {
    /// The earlier session, which no longer exists.
    pub source_slot: u32,
    pub target_slot: u32,
}

/// Stores sessions in reusable slots. A record that arrives in order touches only the newest
/// session of its key, so the older ones are indexed lazily.
pub struct SessionIndex {
    slots: Vec<Session>,
    free_slots: Vec<u32>,
    /// For each key id, the slot of the session with the latest start.
    newest_slots: Vec<u32>,
    /// The slots of other sessions, by key id and start. A session is moved here from the
    /// `previous_slot` chain only when an out-of-order record needs it.
    older_slots: BTreeMap<(u32, i64), u32>,
}

impl SessionIndex {
    pub fn new() -> Self {
        Self {
            slots: vec![Session::default()],
            free_slots: Vec::new(),
            newest_slots: Vec::new(),
            older_slots: BTreeMap::new(),
        }
    }

    /// Returns the number of slots, including [`NULL_SLOT`] and the free slots.
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn open_session_count(&self) -> usize {
        self.slots.len() - 1 - self.free_slots.len()
    }

    #[inline]
    pub fn get_session(&self, slot: u32) -> &Session {
        &self.slots[slot as usize]
    }

    pub fn iter_open_slots(&self) -> impl Iterator<Item = u32> {
        (0..self.slots.len() as u32).filter(|&slot| self.get_session(slot).is_open())
    }

    pub fn has_open_session(&self, key_id: u32) -> bool {
        self.newest_slots[key_id as usize] != NULL_SLOT
    }

    /// Makes the key ids below `key_count` valid.
    pub fn set_key_count(&mut self, key_count: usize) {
        self.newest_slots.resize(key_count, NULL_SLOT);
    }

    /// Returns the slot of the last session of `key_id` that starts before `instant`, or
    /// [`NULL_SLOT`].
    #[inline]
    pub fn find_last_before(&mut self, key_id: u32, instant: i64) -> u32 {
        let mut later_slot = self.newest_slots[key_id as usize];
        if later_slot == NULL_SLOT || self.get_session(later_slot).start < instant {
            return later_slot;
        }
        // Move the key's chain to `older_slots`, up to the first stale link.
        loop {
            let link = &mut self.slots[later_slot as usize].previous_slot;
            let slot = std::mem::replace(link, NULL_SLOT);
            let session = *self.get_session(slot);
            if !session.is_open()
                || session.key_id != key_id
                || session.start >= self.get_session(later_slot).start
            {
                break;
            }
            self.older_slots.insert((key_id, session.start), slot);
            later_slot = slot;
        }
        self.older_slots
            .range((key_id, i64::MIN)..(key_id, instant))
            .next_back()
            .map_or(NULL_SLOT, |(_, &slot)| slot)
    }

    /// Appends the slots of all open sessions of `key_id` to `slots`.
    pub fn list_open_slots(&mut self, key_id: u32, slots: &mut Vec<u32>) {
        let mut slot = self.newest_slots[key_id as usize];
        while slot != NULL_SLOT {
            slots.push(slot);
            slot = self.find_last_before(key_id, self.get_session(slot).start);
        }
    }

    /// Adds `window` to the sessions of `key_id`. Its first record has the arrival number `id`.
    /// The sessions that it connects are appended to `merges`.
    #[inline]
    pub fn assign_window(
        &mut self,
        key_id: u32,
        window: TimeWindow,
        id: u64,
        merges: &mut Vec<SessionMerge>,
    ) -> Assignment {
        let slot = self.find_last_before(key_id, window.end);
        let session = *self.get_session(slot);
        if slot == NULL_SLOT || session.end <= window.start {
            let slot = self.insert_session(Session {
                start: window.start,
                end: window.end,
                id,
                key_id,
                previous_slot: NULL_SLOT,
            });
            return Assignment {
                slot,
                has_new_id: true,
            };
        }
        let target = &mut self.slots[slot as usize];
        target.end = window.end.max(session.end);
        target.id = id.min(session.id);
        if window.start < session.start {
            self.extend_backward(slot, window.start, merges);
        }
        Assignment {
            slot,
            has_new_id: self.get_session(slot).id != session.id,
        }
    }

    /// Moves the start of the session in `slot` back to `start`, and absorbs the sessions that it
    /// then overlaps.
    fn extend_backward(&mut self, slot: u32, mut start: i64, merges: &mut Vec<SessionMerge>) {
        let session = *self.get_session(slot);
        loop {
            let earlier_slot = self.find_last_before(session.key_id, session.start);
            let earlier = *self.get_session(earlier_slot);
            if earlier_slot == NULL_SLOT || earlier.end <= start {
                break;
            }
            self.unlink_session(earlier_slot);
            self.close_session(earlier_slot);
            start = start.min(earlier.start);
            let target = &mut self.slots[slot as usize];
            target.id = target.id.min(earlier.id);
            merges.push(SessionMerge {
                source_slot: earlier_slot,
                target_slot: slot,
            });
        }
        self.set_session_start(slot, start);
    }

    #[inline]
    fn insert_session(&mut self, session: Session) -> u32 {
        let slot = match self.free_slots.pop() {
            Some(slot) => {
                self.slots[slot as usize] = session;
                slot
            }
            None => {
                self.slots.push(session);
                self.slots.len() as u32 - 1
            }
        };
        self.link_session(slot);
        slot
    }

    fn set_session_start(&mut self, slot: u32, start: i64) {
        let session = &mut self.slots[slot as usize];
        let key_id = session.key_id;
        let old_start = std::mem::replace(&mut session.start, start);
        if self.older_slots.remove(&(key_id, old_start)).is_some() {
            self.older_slots.insert((key_id, start), slot);
        }
    }

    /// Adds the session in `slot` to the index of its key.
    fn link_session(&mut self, slot: u32) {
        let Session { key_id, start, .. } = *self.get_session(slot);
        let newest_slot = self.newest_slots[key_id as usize];
        if newest_slot == NULL_SLOT || self.get_session(newest_slot).start < start {
            self.newest_slots[key_id as usize] = slot;
            self.slots[slot as usize].previous_slot = newest_slot;
        } else {
            self.slots[slot as usize].previous_slot = NULL_SLOT;
            self.older_slots.insert((key_id, start), slot);
        }
    }

    /// Removes the session in `slot` from the index of its key. If it is the key's newest session,
    /// it must be the key's only session.
    pub fn unlink_session(&mut self, slot: u32) {
        let Session { key_id, start, .. } = *self.get_session(slot);
        let newest_slot = &mut self.newest_slots[key_id as usize];
        if *newest_slot == slot {
            *newest_slot = NULL_SLOT;
        } else {
            self.older_slots.remove(&(key_id, start));
        }
    }

    /// Marks the session in `slot` as closed. The slot is not reused before [`Self::free_slots`].
    #[inline]
    pub fn close_session(&mut self, slot: u32) {
        self.slots[slot as usize].id = 0;
    }

    /// Allows the reuse of `slots`, whose sessions are closed and whose accumulators are empty.
    pub fn free_slots(&mut self, slots: &[u32]) {
        self.free_slots.extend_from_slice(slots);
    }

    /// Renumbers the keys so that `retained_ids[n]` becomes `n`. The list must include every key
    /// that has an open session.
    pub fn retain_keys(&mut self, retained_ids: &[u32]) {
        let new_ids = map_retained_ids(retained_ids, self.newest_slots.len());
        for session in &mut self.slots {
            if session.is_open() {
                session.key_id = new_ids[session.key_id as usize];
            }
        }
        self.older_slots = self
            .older_slots
            .iter()
            .map(|(&(key_id, start), &slot)| ((new_ids[key_id as usize], start), slot))
            .collect();
        retain_values(&mut self.newest_slots, retained_ids, 1);
    }

    /// Overwrites `slots` with `sessions` from a checkpoint, after extending the table to
    /// `slot_count` slots. [`Self::rebuild_links`] must follow the last call.
    pub fn load_sessions(&mut self, slot_count: usize, slots: &[u32], sessions: Vec<Session>) {
        self.slots.resize(slot_count, Session::default());
        for (&slot, session) in slots.iter().zip(sessions) {
            self.slots[slot as usize] = session;
        }
    }

    /// Builds the free list and the index of each key from the loaded sessions.
    pub fn rebuild_links(&mut self) {
        for slot in NULL_SLOT + 1..self.slots.len() as u32 {
            if self.get_session(slot).is_open() {
                self.link_session(slot);
            } else {
                self.free_slots.push(slot);
            }
        }
    }
}
