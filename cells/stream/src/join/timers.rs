//! The timers of a left join: one for each key that may have a left row to emit with nulls.
//!
//! They stay in memory, so that finding the due keys never scans a spilled state.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::state::{SegmentId, StateWriter};
use weir_core::{CellError, Type};
use weir_state::{KeyMatcher, KeyedState, Keys, StateColumns, all_ids, retain_values};

use super::rows::Position;

/// Fewer obsolete keys or queue entries are not worth a compaction.
const MIN_COMPACTION_COUNT: usize = 1024;

/// The timer of one key. The field order is that in which timers expire by `ttl`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Timer {
    /// The active time of the key's last record.
    last_arrival: i64,
    /// No earlier left row of the key is pending. [`Position::END`] if the timer is not set.
    start: Position,
}

impl Timer {
    fn is_set(self) -> bool {
        self.start != Position::END
    }
}

struct TimerColumn(Vec<Timer>);

impl StateColumns for TimerColumn {
    type Saved = Vec<Timer>;

    fn resize(&mut self, key_count: usize) {
        let unset = Timer {
            last_arrival: i64::MIN,
            start: Position::END,
        };
        self.0.resize(key_count, unset);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.0, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        Ok(ids.iter().map(|&id| self.0[id as usize]).collect())
    }

    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError> {
        for (&id, timer) in ids.iter().zip(saved) {
            self.0[id as usize] = timer;
        }
        Ok(())
    }
}

/// A timer that has been unset because it is due.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DueTimer {
    /// No earlier left row of the key is pending.
    pub start: Position,
    /// The row of the key in [`Timers::keys`].
    pub id: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ExpiryEntry {
    timer: Timer,
    id: u32,
}

/// The queues may have outdated entries, which are verified when they reach the front.
pub struct Timers {
    state: KeyedState<TimerColumn>,
    by_position: BinaryHeap<Reverse<DueTimer>>,
    /// `None` without `ttl`.
    by_arrival: Option<BinaryHeap<Reverse<ExpiryEntry>>>,
    /// The number of timers that are set.
    set_count: usize,
    /// Whether timers have been restored since the queues were built.
    are_queues_stale: bool,
}

impl Timers {
    pub fn new(key_types: Arc<[Type]>, has_ttl: bool) -> Self {
        Self {
            state: KeyedState::new(key_types, TimerColumn(Vec::new())),
            by_position: BinaryHeap::new(),
            by_arrival: has_ttl.then(BinaryHeap::new),
            set_count: 0,
            are_queues_stale: false,
        }
    }

    pub fn keys(&self) -> &Keys {
        self.state.keys()
    }

    /// Records that the key at `row` of `keys` had a record at the active time `now`. For a left
    /// record, `left_position` is its position.
    pub fn observe_record(
        &mut self,
        keys: &Keys,
        row: usize,
        left_position: Option<Position>,
        now: i64,
    ) {
        let id = match left_position {
            Some(_) => Some(self.state.intern_one(keys, row)),
            None => self.state.find(keys, row),
        };
        if let Some(id) = id {
            self.state.states.0[id as usize].last_arrival = now;
            self.state.mark_dirty([id]);
            self.set_timer(id, left_position.unwrap_or(Position::END));
        }
    }

    /// Sets the timer `id` to `start`, unless it is set to an earlier position.
    pub fn set_timer(&mut self, id: u32, start: Position) {
        let timer = &mut self.state.states.0[id as usize];
        if start < timer.start {
            self.set_count += usize::from(!timer.is_set());
            timer.start = start;
            self.enqueue_timer(id);
            self.state.mark_dirty([id]);
        }
    }

    fn enqueue_timer(&mut self, id: u32) {
        let timer = self.state.states.0[id as usize];
        let start = timer.start;
        self.by_position.push(Reverse(DueTimer { start, id }));
        if let Some(by_arrival) = &mut self.by_arrival {
            by_arrival.push(Reverse(ExpiryEntry { timer, id }));
        }
    }

    fn unset_timer(&mut self, id: u32) -> DueTimer {
        let timer = &mut self.state.states.0[id as usize];
        let start = std::mem::replace(&mut timer.start, Position::END);
        self.set_count -= 1;
        self.state.mark_dirty([id]);
        DueTimer { start, id }
    }

    /// Returns the timer with the least position.
    pub fn peek_first(&mut self) -> Option<DueTimer> {
        loop {
            let &Reverse(first) = self.by_position.peek()?;
            if self.state.states.0[first.id as usize].start == first.start {
                return Some(first);
            }
            self.by_position.pop();
        }
    }

    /// Unsets and returns the timer with the least position, if that precedes `end`.
    pub fn pop_before(&mut self, end: Position) -> Option<DueTimer> {
        let first = self.peek_first().filter(|first| first.start < end)?;
        Some(self.unset_timer(first.id))
    }

    /// Unsets and returns the timer with the earliest last record, if that arrived at or before
    /// `max_arrival_time`.
    pub fn pop_expired(&mut self, max_arrival_time: i64) -> Option<DueTimer> {
        loop {
            let by_arrival = self.by_arrival.as_mut()?;
            if by_arrival.peek()?.0.timer.last_arrival > max_arrival_time {
                return None;
            }
            let Reverse(ExpiryEntry { timer, id }) = by_arrival.pop()?;
            let current = self.state.states.0[id as usize];
            if current == timer {
                return Some(self.unset_timer(id));
            }
            if current.is_set() {
                by_arrival.push(Reverse(ExpiryEntry { timer: current, id }));
            }
        }
    }

    /// Builds the queues after a restore. It must precede any other use of the timers.
    pub fn finish_restore(&mut self) {
        if self.are_queues_stale {
            self.rebuild_queues();
        }
    }

    fn rebuild_queues(&mut self) {
        self.by_position = BinaryHeap::new();
        self.by_arrival = self.by_arrival.as_ref().map(|_| BinaryHeap::new());
        self.set_count = 0;
        self.are_queues_stale = false;
        for id in 0..self.state.len() as u32 {
            if self.state.states.0[id as usize].is_set() {
                self.set_count += 1;
                self.enqueue_timer(id);
            }
        }
    }

    /// Deletes the unset timers and the outdated queue entries, if either outnumber the set timers.
    /// This invalidates all ids.
    pub fn compact(&mut self) {
        let arrival_count = self.by_arrival.as_ref().map_or(0, BinaryHeap::len);
        let entry_count = self.by_position.len().max(arrival_count);
        let max_count = 2 * self.set_count + MIN_COMPACTION_COUNT;
        if self.state.len().max(entry_count) > max_count {
            let mut unset_ids = all_ids(self.state.len());
            unset_ids.retain(|&id| !self.state.states.0[id as usize].is_set());
            self.state.remove_ids(&unset_ids);
            self.rebuild_queues();
        }
    }

    pub fn erase_keys(&mut self, erased_keys: &KeyMatcher) {
        self.state.erase_keys(erased_keys);
        self.rebuild_queues();
    }

    pub fn save_state(
        &self,
        segment: SegmentId,
        writer: &mut StateWriter,
    ) -> Result<(), CellError> {
        self.state.save_state(segment, writer)
    }

    pub fn restore_state(&mut self, entry: &[u8]) -> Result<(), CellError> {
        self.are_queues_stale = true;
        self.state.restore_state(entry)
    }
}
