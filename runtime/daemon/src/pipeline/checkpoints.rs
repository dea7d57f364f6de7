//! The pipeline's part of a checkpoint. At most one commit is pending.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::task::JoinHandle;

use super::Pipeline;
use super::deferral::WritePolicy;
use crate::checkpoint::{
    CheckpointRequest, CommittedCheckpoint, IsCheckpointDue, ListNonEmptyCells,
    MAX_PENDING_OUTPUT_BYTES, PipelineSnapshot, StartCheckpoint, StartedCheckpoint,
};
use crate::error::SystemError;
use crate::ingest_log::{CompleteCheckpoint, PrepareCheckpoint};
use crate::subscription::Event;

impl Pipeline {
    pub fn has_pending_commit(&self) -> bool {
        self.pending_commit.is_some()
    }

    /// Returns whether any record or output is in no committed checkpoint.
    pub fn has_uncommitted_work(&self) -> bool {
        self.log.get_status().byte_count > 0
            || self.has_pending_commit()
            || self.get_pending_output_bytes() > 0
    }

    /// Waits for the pending commit, if there is one. Returns the release of its command.
    pub async fn wait_for_commit(
        &mut self,
        policy: WritePolicy,
    ) -> Result<Option<Arc<Event>>, SystemError> {
        let Some(commit) = self.pending_commit.take() else {
            return Ok(None);
        };
        let CommittedCheckpoint {
            log_sequence,
            command_event,
        } = self.wait_for(commit.wait_for_result(), policy).await?;
        self.has_checkpointed = true;
        self.request_counters.complete_checkpoint();
        let message = CompleteCheckpoint {
            last_sequence: log_sequence,
        };
        self.log.address.send(message).await?;
        Ok(command_event)
    }

    /// Handles the result of the pending commit, if that has ended.
    pub async fn poll_commit(&mut self) -> Result<(), SystemError> {
        if self
            .pending_commit
            .as_ref()
            .is_some_and(|commit| commit.has_ended())
        {
            self.wait_for_commit(WritePolicy::Block).await?;
        }
        Ok(())
    }

    /// Starts a checkpoint, and waits for its barrier. The result completes after its cleanup.
    async fn start_checkpoint(
        &mut self,
        request: CheckpointRequest,
        policy: WritePolicy,
    ) -> Result<JoinHandle<()>, SystemError> {
        self.wait_for_commit(policy).await?;
        let snapshot = PipelineSnapshot {
            time: self.clock.get_time(),
            inactive_time: self.clock.inactive_time,
            is_inactive: self.clock.is_inactive,
            is_paused: self.is_paused,
            table_files_fingerprint: self.table_files_fingerprint,
            streams: self.streams.progress.clone(),
            request_counters: self.request_counters.start_checkpoint(),
        };
        let message = StartCheckpoint {
            engine: self.engine.clone(),
            snapshot,
            request,
            log: self.log.address.send(PrepareCheckpoint).await?,
        };
        let StartedCheckpoint {
            barrier,
            commit,
            cleanup,
        } = self.coordinator.send(message).await?;
        self.pending_commit = Some(commit);
        if self.wait_for(barrier, policy).await.is_err() {
            self.wait_for_commit(WritePolicy::Block).await?;
        }
        self.update_output_capture();
        Ok(cleanup)
    }

    /// Starts a checkpoint if one is due, and lets it commit in the background.
    pub async fn checkpoint_if_due(&mut self) -> Result<(), SystemError> {
        let pending_output_bytes = self.get_pending_output_bytes();
        let pending_commit = self.pending_commit.as_ref();
        let needs_flush = pending_commit.is_some_and(|commit| commit.is_flush_requested());
        if needs_flush || self.is_log_full() || pending_output_bytes > MAX_PENDING_OUTPUT_BYTES {
            self.wait_for_commit(WritePolicy::Block).await?;
        }
        let message = IsCheckpointDue {
            pending_output_bytes,
            // Keys may have expired in a system that is over a budget.
            has_unlogged_changes: !self.is_live && !self.is_paused,
        };
        if self.has_pending_commit() || !self.coordinator.send(message).await? {
            return Ok(());
        }
        self.start_checkpoint(CheckpointRequest::default(), WritePolicy::Defer)
            .await?;
        // The leader of a group must hold its lock throughout, or a long commit would cause a
        // takeover. The members append to the log regardless.
        if self.leader_epoch.is_some() {
            self.wait_for_commit(WritePolicy::Block).await?;
        }
        Ok(())
    }

    /// Takes a checkpoint, and waits until it is committed and the log is trimmed. No entry is
    /// appended meanwhile.
    pub async fn take_checkpoint(&mut self) -> Result<(), SystemError> {
        let cleanup = self
            .start_checkpoint(CheckpointRequest::default(), WritePolicy::Block)
            .await?;
        self.wait_for_commit(WritePolicy::Block).await?;
        cleanup.await.map_err(|_| SystemError::Stopped)
    }

    /// Takes a checkpoint that makes `request` durable, and returns the release of its command.
    /// Records that arrive meanwhile are deferred.
    pub async fn commit_request(
        &mut self,
        request: CheckpointRequest,
    ) -> Result<Option<Arc<Event>>, SystemError> {
        self.start_checkpoint(request, WritePolicy::Defer).await?;
        self.wait_for_commit(WritePolicy::Defer).await
    }

    /// Returns the cells, other than tables, that had keys at the last checkpoint.
    pub async fn list_non_empty_cells(&mut self) -> Result<BTreeSet<String>, SystemError> {
        self.wait_for_commit(WritePolicy::Block).await?;
        Ok(self.coordinator.send(ListNonEmptyCells).await?)
    }
}
