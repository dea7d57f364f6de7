//! Decides when a checkpoint is due, and runs it on a blocking thread.
//!
//! A checkpoint has three phases. At the *barrier*, the cells save their changes, and receive no
//! input. The *commit* stores those changes while the cells continue. The *cleanup* deletes what the
//! checkpoint has made obsolete. A barrier must not start before the previous commit has ended.

mod commit_gate;
mod committer;
mod output_buffer;
mod output_writer;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use actix::{Actor, Context, Handler, Message, MessageResult};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use weir_engine::System;
use weir_store::SystemStore;

use commit_gate::CommitGate;
pub(crate) use commit_gate::GatedBackend;
use committer::CheckpointJob;
pub(crate) use committer::{
    CheckpointCommitter, CheckpointRequest, CommittedCheckpoint, PipelineSnapshot,
};
pub(crate) use output_buffer::OutputBuffer;
pub(crate) use output_writer::{OutputWriter, RESET_RETENTION};
pub(crate) use writer::write_checkpoint;

use crate::context::SystemContext;
use crate::error::SystemError;
use crate::ingest_log::{IngestLogHandle, LogSnapshot};
use crate::sink::OutboxNotifier;

/// Output waits at least this long, so that more output can share its checkpoint.
const MIN_OUTPUT_DELAY: Duration = Duration::from_millis(50);
/// More pending output than this causes a checkpoint immediately.
pub(crate) const MAX_PENDING_OUTPUT_BYTES: usize = 64 << 20;
/// A checkpoint starts when the log has its budget divided by this. The rest of the budget is for
/// the records that arrive before the commit.
const LOG_BUDGET_DIVISOR: u64 = 4;

/// Starts a checkpoint of `engine`, which must have received the log up to `log`.
///
/// If the checkpoint fails, the engine and this actor must be replaced: the cells consider their
/// changes saved.
pub(crate) struct StartCheckpoint {
    pub engine: Arc<System>,
    pub snapshot: PipelineSnapshot,
    pub request: CheckpointRequest,
    pub log: LogSnapshot,
}

impl Message for StartCheckpoint {
    type Result = StartedCheckpoint;
}

/// The ends of the phases of one checkpoint.
pub(crate) struct StartedCheckpoint {
    /// Disconnects if the barrier fails. `commit` then has the error.
    pub barrier: oneshot::Receiver<()>,
    pub commit: PendingCommit,
    pub cleanup: JoinHandle<()>,
}

/// A commit on another thread. Dropping it blocks until the commit has ended, so that a restart
/// never reads a checkpoint that is about to be replaced.
pub(crate) struct PendingCommit {
    result: oneshot::Receiver<Result<CommittedCheckpoint, SystemError>>,
    gate: Arc<CommitGate>,
}

impl PendingCommit {
    /// Returns whether the commit has succeeded or failed.
    pub fn has_ended(&self) -> bool {
        !self.result.is_empty() || self.gate.has_failed()
    }

    /// Returns whether a rollup already needs the next checkpoint to free its memory.
    pub fn is_flush_requested(&self) -> bool {
        self.gate.is_flush_requested()
    }

    pub async fn wait_for_result(mut self) -> Result<CommittedCheckpoint, SystemError> {
        (&mut self.result).await.map_err(|_| SystemError::Stopped)?
    }
}

impl Drop for PendingCommit {
    fn drop(&mut self) {
        self.gate.wait_for_commit();
    }
}

/// Asks whether a checkpoint is due. Output waits for a checkpoint, and the log grows without one.
pub(crate) struct IsCheckpointDue {
    pub pending_output_bytes: usize,
    /// Whether the state may have changed without a log entry.
    pub has_unlogged_changes: bool,
}

impl Message for IsCheckpointDue {
    type Result = bool;
}

/// Asks for the names of the cells, other than tables, that had keys at the last checkpoint.
pub(crate) struct ListNonEmptyCells;

impl Message for ListNonEmptyCells {
    type Result = BTreeSet<String>;
}

/// Sets the sinks that are notified of committed rows, by cell name.
pub(crate) struct RegisterSinks(pub BTreeMap<String, OutboxNotifier>);

impl Message for RegisterSinks {
    type Result = ();
}

/// The actor that schedules a system's checkpoints. Each restart of the cells creates a new one.
///
/// It must receive no message while a commit is pending, because its handlers would block.
pub(crate) struct CheckpointCoordinator {
    context: Arc<SystemContext>,
    log: IngestLogHandle,
    committer: Arc<Mutex<CheckpointCommitter>>,
    /// Keeps the cleanups in order, so that the end of one implies the end of all earlier ones.
    cleanup_lock: Arc<Mutex<()>>,
}

impl Actor for CheckpointCoordinator {
    type Context = Context<Self>;
}

impl CheckpointCoordinator {
    pub fn new(
        context: Arc<SystemContext>,
        log: IngestLogHandle,
        committer: CheckpointCommitter,
    ) -> Self {
        Self {
            context,
            log,
            committer: Arc::new(Mutex::new(committer)),
            cleanup_lock: Arc::default(),
        }
    }
}

/// Deletes the log up to `log_sequence`, and the expired batches. After a failure, the next
/// checkpoint tries again.
fn delete_obsolete_data(store: &SystemStore, log_sequence: u64) {
    let result = store.trim_log(log_sequence);
    if let Err(error) = result.and_then(|()| store.purge_deleted_batches()) {
        tracing::warn!("cannot delete the data that a checkpoint has replaced: {error}");
    }
}

impl Handler<StartCheckpoint> for CheckpointCoordinator {
    type Result = MessageResult<StartCheckpoint>;

    fn handle(&mut self, message: StartCheckpoint, _: &mut Context<Self>) -> Self::Result {
        let (barrier_passed, barrier) = oneshot::channel();
        let (result_sender, result) = oneshot::channel();
        let span = tracing::debug_span!(
            "checkpoint",
            system = self.context.name,
            log_sequence = message.log.last_sequence
        );
        let job = CheckpointJob {
            engine: message.engine,
            snapshot: message.snapshot,
            request: message.request,
            log: message.log,
            barrier_passed,
        };
        let gate = self.committer.lock().gate.clone();
        let committer = self.committer.clone();
        let cleanup_lock = self.cleanup_lock.clone();
        let store = self.context.store.clone();
        let cleanup = tokio::task::spawn_blocking(move || {
            let _span = span.entered();
            let result = committer.lock().take_checkpoint(job);
            let log_sequence = result.as_ref().ok().map(|committed| committed.log_sequence);
            let _ = result_sender.send(result);
            if let Some(log_sequence) = log_sequence {
                let _lock = cleanup_lock.lock();
                delete_obsolete_data(&store, log_sequence);
            }
        });
        MessageResult(StartedCheckpoint {
            barrier,
            commit: PendingCommit { result, gate },
            cleanup,
        })
    }
}

impl Handler<IsCheckpointDue> for CheckpointCoordinator {
    type Result = bool;

    fn handle(&mut self, message: IsCheckpointDue, _: &mut Context<Self>) -> bool {
        let log = self.log.get_status();
        // The checkpoint would fail, and the cells would then be unavailable for queries too.
        if log.store_error.is_some() {
            return false;
        }
        let settings = self.context.settings();
        let committer = self.committer.lock();
        let age = committer.last_end_time.elapsed();
        let is_over_limit = message.pending_output_bytes > MAX_PENDING_OUTPUT_BYTES
            || committer.gate.is_flush_requested()
            || log.byte_count > settings.budgets.log / LOG_BUDGET_DIVISOR;
        let is_output_due = message.pending_output_bytes > 0
            && age > MIN_OUTPUT_DELAY.max(4 * committer.last_duration);
        // In a group, checkpoints are also the leader's heartbeat.
        let is_periodic =
            log.byte_count > 0 || message.has_unlogged_changes || committer.leader_epoch.is_some();
        is_over_limit || is_output_due || (is_periodic && age > settings.checkpoint_every)
    }
}

impl Handler<ListNonEmptyCells> for CheckpointCoordinator {
    type Result = MessageResult<ListNonEmptyCells>;

    fn handle(&mut self, _: ListNonEmptyCells, _: &mut Context<Self>) -> Self::Result {
        let committer = self.committer.lock();
        let cells = committer.metadata.cells.iter();
        let non_empty = cells.filter(|(_, saved)| !saved.is_empty() && !saved.is_table);
        MessageResult(non_empty.map(|(name, _)| name.clone()).collect())
    }
}

impl Handler<RegisterSinks> for CheckpointCoordinator {
    type Result = ();

    fn handle(&mut self, message: RegisterSinks, _: &mut Context<Self>) {
        self.committer.lock().sinks = message.0;
    }
}
