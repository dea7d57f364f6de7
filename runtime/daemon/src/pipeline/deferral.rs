//! Acknowledges records while the cells are busy with a release, a barrier or a commit.
//!
//! Such a *deferred* entry is only in the log. The cells receive it afterwards as in a replay, so a
//! crash at any point gives the same results.

use std::pin::pin;
use std::time::Duration;

use tokio::time::timeout;
use weir_engine::{RunError, System};
use weir_store::StoreError;

use super::Pipeline;
use super::replay::LogReplayer;
use crate::error::SystemError;
use crate::ingest_log::{AppendRequests, EntryTimes};
use crate::watchdog::ClockReadings;

/// A shorter wait defers nothing, because a deferred entry must be read and decoded again.
const DEFERRAL_DELAY: Duration = Duration::from_millis(100);
/// How often the watchdog clock is read while no records arrive.
const WATCHDOG_INTERVAL: Duration = Duration::from_secs(1);

/// What happens to requests with records while the supervisor waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WritePolicy {
    /// They stay queued.
    Block,
    /// They are logged and acknowledged, and reach the cells after the wait.
    Defer,
}

impl Pipeline {
    /// Returns whether only a checkpoint can make space for more entries.
    pub(super) fn is_log_full(&self) -> bool {
        self.log.get_status().byte_count > self.context.settings().budgets.log
    }

    /// Returns whether a replay would treat an entry of the current time correctly, and the system
    /// is within its budgets.
    fn can_defer_writes(&self) -> bool {
        let now = ClockReadings::read(self.context.settings());
        self.is_live
            && !self.is_paused
            && self.leader_epoch.is_none()
            && !self.has_had_downtime(now)
            && !self.is_log_full()
            && self.context.find_exceeded_budget().is_none()
    }

    /// Logs and acknowledges the next group of queued writes, if that is possible.
    async fn defer_writes(&mut self) {
        if !self.can_defer_writes() {
            return;
        }
        // The wait is not downtime if all sources can submit records.
        if !self.writes.is_fenced() && self.schema.list_unbounded_sources().next().is_none() {
            self.watchdog_time = self.read_watchdog_clock();
        }
        let writes = self.writes.take_group();
        if writes.is_empty() {
            return;
        }
        let arrival_time = self
            .context
            .settings()
            .read_clock()
            .max(self.clock.get_time());
        let message = AppendRequests {
            writes,
            times: EntryTimes {
                last_tick_time: self.clock.last_tick_time,
                arrival_time,
                active_time: self.clock.to_active_time(arrival_time),
            },
            rejection: None,
            is_deferred: true,
        };
        // If the log's actor has stopped, the next message to it reports that.
        let _ = self.log.address.send(message).await;
    }

    /// Waits for `operation`, and applies `policy` to the writes that arrive meanwhile.
    pub(super) async fn wait_for<T>(
        &mut self,
        operation: impl Future<Output = T>,
        policy: WritePolicy,
    ) -> T {
        let mut operation = pin!(operation);
        if policy == WritePolicy::Block {
            return operation.await;
        }
        if let Ok(result) = timeout(DEFERRAL_DELAY, &mut operation).await {
            return result;
        }
        let writes = self.writes.clone();
        while self.can_defer_writes() {
            tokio::select! {
                biased;
                result = &mut operation => return result,
                _ = timeout(WATCHDOG_INTERVAL, writes.wait_for_write()) => self.defer_writes().await,
            }
        }
        operation.await
    }

    /// Runs `call` on a blocking thread, and defers writes meanwhile.
    pub async fn call_engine<T: Send + 'static>(
        &mut self,
        call: impl FnOnce(&System) -> T + Send + 'static,
    ) -> Result<T, SystemError> {
        self.call_engine_with(WritePolicy::Defer, call).await
    }

    async fn call_engine_with<T: Send + 'static>(
        &mut self,
        policy: WritePolicy,
        call: impl FnOnce(&System) -> T + Send + 'static,
    ) -> Result<T, SystemError> {
        let engine = self.engine.clone();
        let task = tokio::task::spawn_blocking(move || call(&engine));
        let result = self.wait_for(task, policy).await;
        result.map_err(|_| SystemError::Stopped)
    }

    /// Fires `timer`, and waits until the cells have processed its commands. The inner error is a
    /// failure of those commands, and the outer one any earlier failure.
    pub async fn fire_timer(
        &mut self,
        timer: &str,
        policy: WritePolicy,
    ) -> Result<Result<(), RunError>, SystemError> {
        // The failure of an earlier commit would make the release of a rollup fail.
        self.wait_for_commit(policy).await?;
        let timer = timer.to_owned();
        let result = self.call_engine_with(policy, move |engine| {
            engine.drain()?;
            Ok(engine.fire_timer(&timer).and_then(|()| engine.drain()))
        });
        result.await?
    }

    /// Sends all deferred entries to the cells. One more group of writes is deferred for every two
    /// entries, so that ingestion continues while the backlog shrinks. That ends once an entry has
    /// made a timer due, because each later one could do so too, and the backlog would then grow.
    pub async fn deliver_deferred_entries(&mut self) -> Result<(), SystemError> {
        let mut replayer = LogReplayer::default();
        let mut delivered_count = 0_u64;
        while self.log.get_status().has_deferred_entries {
            if delivered_count % 2 == 1 && !replayer.has_fired_timer() {
                self.defer_writes().await;
            }
            if !replayer.replay_next_entry(self).await? {
                return Err(
                    StoreError::Corrupt("the end of the ingest log is missing".into()).into(),
                );
            }
            delivered_count += 1;
        }
        Ok(())
    }
}
