//! The event-time timers that fire sessions.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// A timer for the end that a session had when the timer was registered. Extending a session does
/// not update its timer: the timer is registered again when it expires.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SessionTimer {
    pub deadline: i64,
    /// Identifies the session, in case its slot has been reused.
    pub session_id: u64,
    pub slot: u32,
}

/// A priority queue that takes constant time for timers that are registered in deadline order.
#[derive(Default)]
pub struct TimerQueue {
    in_order: VecDeque<SessionTimer>,
    out_of_order: BinaryHeap<Reverse<SessionTimer>>,
}

impl TimerQueue {
    pub fn register_timer(&mut self, timer: SessionTimer) {
        match self.in_order.back() {
            Some(last) if timer.deadline < last.deadline => self.out_of_order.push(Reverse(timer)),
            _ => self.in_order.push_back(timer),
        }
    }

    /// Returns whether any deadline is at or before `firing_time`.
    pub fn has_expired(&self, firing_time: i64) -> bool {
        let out_of_order = self.out_of_order.peek().map(|Reverse(timer)| timer);
        let mut first_timers = self.in_order.front().into_iter().chain(out_of_order);
        first_timers.any(|timer| timer.deadline <= firing_time)
    }

    /// Removes a timer whose deadline is at or before `firing_time`, not necessarily the earliest.
    pub fn pop_expired(&mut self, firing_time: i64) -> Option<SessionTimer> {
        let is_expired = |timer: &mut SessionTimer| timer.deadline <= firing_time;
        if let Some(timer) = self.in_order.pop_front_if(is_expired) {
            return Some(timer);
        }
        let &Reverse(timer) = self.out_of_order.peek()?;
        if timer.deadline > firing_time {
            return None;
        }
        self.out_of_order.pop();
        Some(timer)
    }
}
