//! Measures a system's past releases, and evicts the oldest while they exceed `release_budget`.

use std::time::{Duration, Instant};

use weir_store::StoreError;

use crate::context::SystemContext;

/// The maximum number of bytes after which a step evicts no more, since requests wait meanwhile.
const MAX_STEP_BYTES: u64 = 16 << 20;
/// A measurement visits every stored batch, so the next one waits this many times its duration.
const MEASURE_DELAY_FACTOR: u32 = 50;
/// Other daemons of a group store releases too, so this long a time also causes a measurement.
const GROUP_MEASURE_INTERVAL: Duration = Duration::from_secs(5);

/// Schedules the measurements of one system.
pub(crate) struct ReleaseBudget {
    /// The system's checkpoint count at the last measurement, unless another is needed anyway.
    measured_checkpoint_count: Option<u64>,
    next_measure_time: Instant,
}

impl ReleaseBudget {
    pub fn new() -> Self {
        Self {
            measured_checkpoint_count: None,
            next_measure_time: Instant::now(),
        }
    }

    /// Returns whether a measurement or an eviction is outstanding.
    pub fn is_pending(&self, context: &SystemContext) -> bool {
        self.measured_checkpoint_count != Some(context.metrics.lock().status.checkpoints)
    }

    /// Publishes the size of the past releases if it may have changed, and enforces the budget.
    pub fn enforce(&mut self, context: &SystemContext) {
        let checkpoint_count = context.metrics.lock().status.checkpoints;
        let start_time = Instant::now();
        let is_stale = self.is_pending(context)
            || (context.store.is_shared()
                && start_time > self.next_measure_time + GROUP_MEASURE_INTERVAL);
        if !is_stale || start_time < self.next_measure_time {
            return;
        }
        let measured = measure_releases(context);
        self.next_measure_time = Instant::now() + start_time.elapsed() * MEASURE_DELAY_FACTOR;
        let evicted = measured.and_then(|byte_count| evict_excess(context, byte_count));
        self.measured_checkpoint_count = (!matches!(evicted, Ok(true))).then_some(checkpoint_count);
        if let Err(error) = evicted {
            tracing::warn!(
                system = context.name,
                "cannot enforce `release_budget`: {error}"
            );
        }
    }
}

fn measure_releases(context: &SystemContext) -> Result<u64, StoreError> {
    let stats = context.store.measure_releases()?;
    let status = &mut context.metrics.lock().status;
    status.release_bytes = stats.byte_count;
    status.evicted_releases = stats.evicted_count;
    Ok(stats.byte_count)
}

/// Evicts some releases if `stored_bytes` exceeds the budget, and returns whether it has.
fn evict_excess(context: &SystemContext, stored_bytes: u64) -> Result<bool, StoreError> {
    let excess_bytes = stored_bytes.saturating_sub(context.settings().budgets.releases);
    if excess_bytes == 0 {
        return Ok(false);
    }
    let byte_count = excess_bytes.min(MAX_STEP_BYTES);
    let evicted = context
        .store
        .commit(|commit| commit.evict_releases(byte_count))?;
    for release in &evicted {
        tracing::warn!(
            system = context.name,
            "deleted the rows of release {} of `{}` early, because past releases exceed \
             `release_budget`",
            release.number,
            release.cell
        );
    }
    context.store.purge_deleted_batches()?;
    Ok(!evicted.is_empty())
}
