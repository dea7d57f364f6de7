//! The periodic work of a supervisor, which follows each request and each idle timeout.

use std::time::{Duration, Instant};

use weir_core::time::SECOND;

use super::election::LeaderElection;
use super::reload::replace_spec;
use super::state::{Readiness, SupervisorState};
use crate::error::SystemError;
use crate::idle_monitor::{IDLE_CHECK_INTERVAL, IdleRegistration, IdleSystem};
use crate::ingest_log::CheckStore;
use crate::pipeline::Pipeline;
use crate::{rejected_archive, tables, trial};

/// The idle timeout while work may become due without a request.
const BUSY_TIMEOUT: Duration = Duration::from_millis(100);
/// The idle timeout while a cell waits for the clock.
const CLOCK_TIMEOUT: Duration = Duration::from_millis(500);
/// The idle timeout while a remote store or the files of a table must be checked.
const POLL_TIMEOUT: Duration = Duration::from_secs(1);
/// The idle timeout otherwise. It must be much shorter than a pause that counts as downtime.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Refreshes tables, restarts a failed pipeline, fires timers, and takes a checkpoint if due.
pub(super) async fn run_maintenance(state: &mut SupervisorState, election: &mut LeaderElection) {
    let now = state.context.settings().read_clock();
    if state.table_refresh.start_check_if_due(now)
        && let Err(error) = Box::pin(refresh_tables(state, now)).await
    {
        let message = format!("its tables stay as they were: {error}");
        tracing::error!(system = state.context.name, "{message}");
        let mut gauges = state.context.metrics.lock();
        gauges.status.problem = Some(message);
        gauges.status.failures += 1;
    }
    match election.try_lead(state) {
        Ok(Some(_guard)) => maintain_pipeline(state).await,
        Ok(None) => {}
        Err(error) => state.handle_failure(error),
    }
    state.release_budget.enforce(&state.context);
}

async fn maintain_pipeline(state: &mut SupervisorState) {
    if let Some(pipeline) = &state.pipeline
        && let Err(error) = pipeline.log.address.send(CheckStore::Periodic).await
    {
        state.handle_failure(error.into());
    }
    if let Ok(pipeline) = state.prepare_pipeline(Readiness::Maintained).await
        && let Err(error) = pipeline.checkpoint_if_due().await
    {
        state.handle_failure(error);
    }
    rejected_archive::enforce_budget(&state.context);
    state.publish_condition();
}

/// Restarts the pipeline with new join tables if their files have changed.
async fn refresh_tables(state: &mut SupervisorState, now: i64) -> Result<(), SystemError> {
    let loaded_fingerprint = state.table_refresh.files_fingerprint;
    let plan = state.load_plan()?;
    state
        .table_refresh
        .schedule_next(&plan, state.context.settings().read_clock());
    if tables::get_files_fingerprint(&plan) == loaded_fingerprint {
        return Ok(());
    }
    if tables::are_files_being_written(&plan) {
        state
            .table_refresh
            .postpone(now + SECOND, loaded_fingerprint);
        return Ok(());
    }
    trial::check_tables(&state.context.daemon, &state.deployment.spec)?;
    let _lock = state.lock_leadership()?;
    // This fails if the group has a newer spec, which a refresh must not replace.
    if state.context.store.is_shared() {
        state.prepare_pipeline(Readiness::Current).await?;
    }
    replace_spec(state, state.deployment.spec.clone(), &[]).await
}

/// Returns how long the supervisor may wait for a message before maintenance is due.
pub(super) fn get_idle_timeout(state: &SupervisorState) -> Duration {
    let Some(pipeline) = &state.pipeline else {
        let restart_delay = state.restart_time.saturating_duration_since(Instant::now());
        return if state.context.store.is_shared() {
            restart_delay.max(2 * BUSY_TIMEOUT)
        } else {
            restart_delay
        };
    };
    if pipeline.log.get_status().has_deferred_entries {
        return Duration::ZERO;
    }
    let timeout = if is_busy(pipeline) {
        BUSY_TIMEOUT
    } else if pipeline.has_keys_awaiting_clock() {
        CLOCK_TIMEOUT
    } else if state.context.settings().store.is_some() || state.table_refresh.due_time().is_some() {
        POLL_TIMEOUT
    } else {
        IDLE_TIMEOUT
    };
    pipeline
        .get_timer_delay()
        .map_or(timeout, |delay| delay.min(timeout))
}

/// Returns whether `pipeline` has work that no message announces.
fn is_busy(pipeline: &Pipeline) -> bool {
    pipeline.leader_epoch.is_some()
        || pipeline.has_uncommitted_work()
        || (!pipeline.is_live() && !pipeline.is_paused)
}

/// Frees the threads that a system without requests does not need.
pub(super) fn stop_idle_workers(state: &SupervisorState) {
    if let Some(pipeline) = &state.pipeline
        && !pipeline.has_uncommitted_work()
    {
        pipeline.engine.stop_workers();
    }
}

/// Stops the cells' threads and passes the system to the idle monitor, unless maintenance is due
/// soon. The monitor calls `wake` when it is.
pub(super) fn try_suspend(
    state: &SupervisorState,
    wake: impl FnOnce() + Send + 'static,
) -> Option<IdleRegistration> {
    let context = &state.context;
    let pipeline = state.pipeline.as_ref()?;
    let last_check = pipeline.get_last_readings();
    let refresh_time = state.table_refresh.due_time().unwrap_or(i64::MAX);
    // Waking early lets the supervisor's own timeout fire a timer punctually.
    let margin = 2 * IDLE_CHECK_INTERVAL.as_micros() as i64;
    let wake_time = refresh_time.min(pipeline.get_next_due_time()) - margin;
    if wake_time <= last_check.time
        || is_busy(pipeline)
        || pipeline.has_keys_awaiting_clock()
        || pipeline.log.get_status().store_error.is_some()
        || state.release_budget.is_pending(context)
        || rejected_archive::is_over_budget(context)
    {
        return None;
    }
    pipeline.engine.suspend();
    let system = IdleSystem {
        context: context.clone(),
        last_check,
        wake_time,
        is_live: pipeline.is_live(),
        wake: Some(Box::new(wake)),
    };
    context.daemon.idle_monitor.register(system).ok()
}
