//! The requests with records that have reached a supervisor, and are not logged yet.

use std::cell::RefCell;
use std::collections::VecDeque;

use tokio::sync::Notify;

use super::request::PendingWrite;

/// A group commit takes no more requests once it has this many rows.
const MAX_GROUP_ROWS: usize = 1 << 16;

/// A queue of writes, each of which has a *position*: the number of writes before it.
///
/// A *fence* marks the position of a request that no later write may overtake.
#[derive(Default)]
pub(crate) struct WriteQueue {
    state: RefCell<QueueState>,
    write_added: Notify,
}

#[derive(Default)]
struct QueueState {
    writes: VecDeque<PendingWrite>,
    /// The position of the first of `writes`.
    start_position: u64,
    fences: VecDeque<u64>,
    is_first_fence_lifted: bool,
}

impl QueueState {
    fn is_fenced(&self) -> bool {
        let fence = self.fences.get(usize::from(self.is_first_fence_lifted));
        fence.is_some_and(|&position| position <= self.start_position)
    }
}

impl WriteQueue {
    pub fn push_write(&self, write: PendingWrite) {
        self.state.borrow_mut().writes.push_back(write);
        self.write_added.notify_one();
    }

    /// Returns the position of the next write that is pushed.
    pub fn get_end_position(&self) -> u64 {
        let state = self.state.borrow();
        state.start_position + state.writes.len() as u64
    }

    pub fn has_writes_before(&self, position: u64) -> bool {
        self.state.borrow().start_position < position
    }

    /// Adds a fence after all queued writes.
    pub fn push_fence(&self) {
        let position = self.get_end_position();
        self.state.borrow_mut().fences.push_back(position);
    }

    /// Lets writes pass the first fence, whose request can no longer be affected by them.
    pub fn lift_fence(&self) {
        let mut state = self.state.borrow_mut();
        state.is_first_fence_lifted = !state.fences.is_empty();
    }

    /// Removes the first fence, whose request has completed.
    pub fn pop_fence(&self) {
        let mut state = self.state.borrow_mut();
        state.fences.pop_front();
        state.is_first_fence_lifted = false;
    }

    /// Returns whether the next write, queued or not, must wait for a fence.
    pub fn is_fenced(&self) -> bool {
        self.state.borrow().is_fenced()
    }

    /// Returns whether [`Self::take_group`] would return a write.
    pub fn has_write(&self) -> bool {
        !self.is_fenced() && !self.state.borrow().writes.is_empty()
    }

    /// Waits until [`Self::has_write`] is true. No fence may be removed meanwhile.
    pub async fn wait_for_write(&self) {
        while !self.has_write() {
            self.write_added.notified().await;
        }
    }

    /// Removes the writes of the next group commit.
    pub fn take_group(&self) -> Vec<PendingWrite> {
        let mut state = self.state.borrow_mut();
        let mut group = Vec::new();
        let mut row_count = 0;
        while row_count < MAX_GROUP_ROWS
            && !state.is_fenced()
            && let Some(write) = state.writes.pop_front()
        {
            state.start_position += 1;
            row_count += write.count_rows();
            group.push(write);
        }
        group
    }
}
