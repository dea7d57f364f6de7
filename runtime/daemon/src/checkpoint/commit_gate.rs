//! Hides the interval between the barrier of a checkpoint and its commit from the cells.
//!
//! At a barrier, a rollup frees the buckets that it has saved, and expects its tables to have them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Condvar, Mutex};
use weir_core::CellError;
use weir_core::state::{BucketSnapshot, BucketStore, RestoreEntry, StateBackend, StateFiles};
use weir_store::{StoreError, SystemStore};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum CommitState {
    #[default]
    Committed,
    Pending,
    Failed,
}

/// Whether the store has all that the cells have saved.
#[derive(Default)]
pub(crate) struct CommitGate {
    state: Mutex<CommitState>,
    changed: Condvar,
    /// Whether a rollup has asked for a checkpoint since the last barrier.
    is_flush_requested: AtomicBool,
}

impl CommitGate {
    /// Marks a commit as pending, until the result is dropped.
    pub fn close(&self) -> ClosedGate<'_> {
        *self.state.lock() = CommitState::Pending;
        self.is_flush_requested.store(false, Relaxed);
        ClosedGate {
            gate: self,
            next_state: CommitState::Failed,
        }
    }

    pub fn is_flush_requested(&self) -> bool {
        self.is_flush_requested.load(Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        *self.state.lock() == CommitState::Failed
    }

    /// Blocks while a commit is pending, and returns whether the last commit has succeeded.
    pub fn wait_for_commit(&self) -> bool {
        let mut state = self.state.lock();
        self.changed
            .wait_while(&mut state, |state| *state == CommitState::Pending);
        *state == CommitState::Committed
    }
}

/// A pending commit. It counts as failed if it is dropped without [`Self::open`].
pub(crate) struct ClosedGate<'a> {
    gate: &'a CommitGate,
    next_state: CommitState,
}

impl ClosedGate<'_> {
    pub fn open(mut self) {
        self.next_state = CommitState::Committed;
    }
}

impl Drop for ClosedGate<'_> {
    fn drop(&mut self) {
        *self.gate.state.lock() = self.next_state;
        self.gate.changed.notify_all();
    }
}

/// A store whose bucket tables can be read only while `gate` is open.
pub(crate) struct GatedBackend<'a> {
    pub store: &'a SystemStore,
    pub gate: &'a Arc<CommitGate>,
}

impl StateBackend for GatedBackend<'_> {
    type Error = StoreError;

    fn restore_cell(
        &self,
        cell: &str,
        restore_entry: &mut RestoreEntry<'_>,
    ) -> Result<(), StoreError> {
        self.store.restore_cell(cell, restore_entry)
    }

    fn open_state_files(&self, cell: &str) -> Arc<dyn StateFiles> {
        self.store.open_state_files(cell)
    }

    fn open_bucket_store(&self, cell: &str) -> Option<Arc<dyn BucketStore>> {
        Some(Arc::new(GatedBucketStore {
            tables: self.store.open_bucket_store(cell)?,
            gate: self.gate.clone(),
        }))
    }
}

struct GatedBucketStore {
    tables: Arc<dyn BucketStore>,
    gate: Arc<CommitGate>,
}

impl BucketStore for GatedBucketStore {
    fn open_snapshot(&self) -> Result<Box<dyn BucketSnapshot>, CellError> {
        if !self.gate.wait_for_commit() {
            return Err(StoreError::Failed("the last checkpoint was not committed".into()).into());
        }
        self.tables.open_snapshot()
    }

    /// A cell calls it at a barrier, when no commit is pending.
    fn open_checkpoint_reader(&self) -> Result<Box<dyn BucketSnapshot>, CellError> {
        self.tables.open_checkpoint_reader()
    }

    fn request_flush(&self) {
        self.gate.is_flush_requested.store(true, Relaxed);
    }
}
