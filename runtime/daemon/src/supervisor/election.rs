//! Decides when a daemon of a group becomes the leader, and tracks the group while it is not.

use std::time::{Duration, Instant};

use weir_store::{AdvisoryLock, LeaderEpoch};

use super::state::SupervisorState;
use crate::error::SystemError;
use crate::status::Condition;
use crate::stored::{CheckpointMetadata, LogEnd};

/// How often the queues that all daemons change are measured again.
const MEASURE_INTERVAL: Duration = Duration::from_millis(500);

/// Permission to run the pipeline. In a group, other daemons wait while it exists.
pub(super) struct LeaderGuard {
    _lock: Option<AdvisoryLock>,
}

/// What a daemon has last observed of its group.
pub(super) struct LeaderElection {
    leader_epoch: LeaderEpoch,
    checkpoint_count: u64,
    /// When `leader_epoch` or `checkpoint_count` last changed.
    last_heartbeat: Instant,
    last_measurement: Instant,
}

impl LeaderElection {
    pub fn new() -> Self {
        Self {
            leader_epoch: LeaderEpoch::default(),
            checkpoint_count: 0,
            last_heartbeat: Instant::now(),
            last_measurement: Instant::now(),
        }
    }

    /// Returns `None` if another daemon is the active leader. A standalone daemon always leads.
    pub fn try_lead(
        &mut self,
        state: &mut SupervisorState,
    ) -> Result<Option<LeaderGuard>, SystemError> {
        let Some(timeout) = state.context.settings().get_session_timeout() else {
            return Ok(Some(LeaderGuard { _lock: None }));
        };
        if !self.observe_group(state, timeout)? {
            return Ok(None);
        }
        let guard = LeaderGuard {
            _lock: state.lock_leadership()?,
        };
        // Another daemon may have taken over while this one waited for the lock.
        Ok(self.observe_group(state, timeout)?.then_some(guard))
    }

    /// Publishes the group's status. Returns whether this daemon is the leader or should take over.
    fn observe_group(
        &mut self,
        state: &mut SupervisorState,
        timeout: Duration,
    ) -> Result<bool, SystemError> {
        let context = state.context.clone();
        let group = context.store.read_group_state()?;
        let stored_log_end = LogEnd::from_group_state(&group)?;
        let has_other_spec = stored_log_end
            .as_ref()
            .is_some_and(|end| end.fingerprint != context.get_schema().fingerprint);
        let log_end = stored_log_end.unwrap_or_default();
        let was_fenced = state
            .pipeline
            .take_if(|pipeline| pipeline.leader_epoch != Some(group.leader_epoch))
            .is_some();
        let has_new_checkpoint = self.checkpoint_count != log_end.checkpoint_count;
        if has_new_checkpoint || self.leader_epoch != group.leader_epoch {
            self.last_heartbeat = Instant::now();
        }
        self.checkpoint_count = log_end.checkpoint_count;
        self.leader_epoch = group.leader_epoch;
        if has_new_checkpoint || self.last_measurement.elapsed() > MEASURE_INTERVAL {
            self.last_measurement = Instant::now();
            context.measure_rejected_rows()?;
            state.connectors.measure_backlogs()?;
        }
        if state.pipeline.is_some() {
            return Ok(true);
        }

        if has_new_checkpoint || was_fenced {
            let metadata = CheckpointMetadata::read(&context.store)?.unwrap_or_default();
            let mut gauges = context.metrics.lock();
            gauges.record_checkpoint(&metadata, log_end.state_bytes);
            gauges.monitor = None;
        }
        if !state.deployment.is_new() {
            if has_other_spec {
                context
                    .metrics
                    .lock()
                    .set_failed(SystemError::GroupSpecChanged.to_string());
                return Ok(false);
            }
            if has_new_checkpoint || context.metrics.get_condition() != Condition::Failed {
                state.publish_condition_for(log_end.is_paused, log_end.log_bytes);
            }
        }
        Ok(self.last_heartbeat.elapsed() > timeout)
    }
}
