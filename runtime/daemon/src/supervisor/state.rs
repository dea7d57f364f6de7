//! The state that a supervisor owns, and the lifecycle of its pipeline.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use weir_core::{Backoff, state};
use weir_engine::System;
use weir_spec::{Plan, Spec};
use weir_store::{AdvisoryLock, LeaderEpoch, StoreError};

use crate::checkpoint::CheckpointRequest;
use crate::compatibility::{self, Compatibility};
use crate::connectors::ConnectorSet;
use crate::context::SystemContext;
use crate::error::{RequestError, SystemError};
use crate::idempotency::IdempotencyKey;
use crate::ingest_log::{CheckStore, WriteQueue};
use crate::pipeline::{
    LogReplayer, Pipeline, RestoreOptions, TableSource, WritePolicy, restore_pipeline,
};
use crate::release_budget::ReleaseBudget;
use crate::source::SubmitSourceBatch;
use crate::status::Condition;
use crate::stored::CheckpointMetadata;
use crate::subscription::SubscriptionEnd;
use crate::tables::{self, RefreshSchedule};
use crate::{launch, sink};

/// How often one request tries to bring the pipeline up to date.
const MAX_ATTEMPTS: usize = 3;

/// Why a pipeline is started.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StartMode {
    /// The daemon's start or a reload. Join tables are read from their files.
    Load,
    /// After a failure. Join tables come from the checkpoint, so the replay gives the same results.
    Restart,
    /// Like `Restart`, but only to checkpoint the end of the log. No connector is started.
    ReplayOnly,
}

/// What [`SupervisorState::prepare_pipeline`] waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Readiness {
    /// Like `Current`, but no request follows, so expired keys may remain.
    Maintained,
    /// The due timers have fired. Earlier records may still be in flight.
    Current,
    /// Earlier records have also been processed, and any failure that they cause has been handled.
    Drained,
}

/// The result of [`SupervisorState::execute_once`].
pub(crate) enum Execution<T> {
    Executed(T),
    /// An earlier request had the same idempotency key.
    Duplicate {
        release_number: u64,
    },
}

/// A spec, with the changes to the saved state that starting it entails.
pub(crate) struct Deployment {
    pub spec: Spec,
    /// The cells whose state the next checkpoint of a start deletes.
    pub dropped_cells: BTreeSet<String>,
    /// The `--discard` arguments, until the spec has started once.
    pub discards: Option<Vec<String>>,
}

impl Deployment {
    pub fn new(spec: Spec, compatibility: Compatibility) -> Self {
        Self {
            spec,
            dropped_cells: compatibility.dropped_cells,
            discards: Some(compatibility.discards),
        }
    }

    /// Returns whether the spec was just read, and has not started yet.
    pub fn is_new(&self) -> bool {
        self.discards.is_some()
    }
}

/// Why a system accepts no records.
struct IngestBlock {
    condition: Condition,
    message: String,
}

pub(crate) struct SupervisorState {
    pub context: Arc<SystemContext>,
    pub deployment: Deployment,
    /// `None` after a failure, and while another daemon is the leader.
    pub pipeline: Option<Pipeline>,
    pub writes: Rc<WriteQueue>,
    pub connectors: ConnectorSet,
    pub table_refresh: RefreshSchedule,
    pub release_budget: ReleaseBudget,
    /// The earliest time of the next restart.
    pub restart_time: Instant,
    restart_backoff: Backoff,
    /// A timer whose tick has failed. The next start skips that tick.
    failed_timer: Option<String>,
}

impl SupervisorState {
    pub fn new(
        context: Arc<SystemContext>,
        deployment: Deployment,
        connectors: ConnectorSet,
    ) -> Self {
        Self {
            context,
            deployment,
            pipeline: None,
            writes: Rc::default(),
            connectors,
            table_refresh: RefreshSchedule::default(),
            release_budget: ReleaseBudget::new(),
            restart_time: Instant::now(),
            restart_backoff: Backoff::default(),
            failed_timer: None,
        }
    }

    pub fn load_plan(&self) -> Result<Plan, SystemError> {
        Ok(self.deployment.spec.load(&self.context.daemon.registry)?)
    }

    /// In a group, makes the other daemons wait before they take over the leadership.
    pub fn lock_leadership(&self) -> Result<Option<AdvisoryLock>, StoreError> {
        self.context.store.acquire_advisory_lock("")
    }

    /// In a group, becomes the leader for a start of `plan`.
    fn acquire_leadership(&mut self, plan: &Plan) -> Result<Option<LeaderEpoch>, SystemError> {
        let store = &self.context.store;
        if !store.is_shared() {
            return Ok(None);
        }
        // Only a spec that was just read may replace the spec of the group.
        let check_spec = || match CheckpointMetadata::read(store)? {
            _ if self.deployment.is_new() => Ok(()),
            Some(metadata) if metadata.fingerprint == plan.fingerprint => Ok(()),
            _ => Err(SystemError::GroupSpecChanged),
        };
        check_spec()?;
        let epoch = store.acquire_leadership()?;
        check_spec()?;
        // The state may have grown since the spec was checked against it.
        if let Some(discards) = &self.deployment.discards {
            self.deployment.dropped_cells =
                compatibility::check_plan(plan, store, discards)?.dropped_cells;
        }
        Ok(Some(epoch))
    }

    /// Starts a pipeline from the store. On success it replaces the current pipeline.
    pub async fn start_pipeline(&mut self, mode: StartMode) -> Result<(), SystemError> {
        let mut replayer = LogReplayer::default();
        loop {
            match self.try_start(mode, &mut replayer).await {
                Ok(pipeline) => {
                    self.pipeline = Some(pipeline);
                    self.publish_condition();
                    return Ok(());
                }
                Err(_) if replayer.take_progress() && !self.context.daemon.is_stopping() => {}
                Err(error) => return Err(error),
            }
        }
    }

    async fn try_start(
        &mut self,
        mode: StartMode,
        replayer: &mut LogReplayer,
    ) -> Result<Pipeline, SystemError> {
        let context = self.context.clone();
        let plan = self.load_plan()?;
        let leader_epoch = self.acquire_leadership(&plan)?;
        // A member outlives leader epochs, and has the tables of its own machine.
        let keeps_member = leader_epoch.is_some() && !self.deployment.is_new();
        if !keeps_member {
            self.table_refresh
                .schedule_next(&plan, context.settings().read_clock());
        }
        let secrets = plan.secrets.clone();
        let redact = |error: SystemError| error.redact(&context.name, &secrets);
        let table_files_fingerprint = tables::get_files_fingerprint(&plan);
        let options = RestoreOptions {
            leader_epoch,
            writes: self.writes.clone(),
            dropped_cells: self.deployment.dropped_cells.clone(),
            table_source: if mode == StartMode::Load {
                TableSource::Files
            } else {
                TableSource::Checkpoint
            },
        };
        let (mut pipeline, mut sinks) =
            restore_pipeline(&context, &self.deployment.spec, plan, options).map_err(redact)?;
        if mode != StartMode::ReplayOnly {
            launch::open_sinks(&mut sinks).map_err(|error| redact(error.into()))?;
            sink::initialize_positions(&context.store, &mut sinks)?;
            pipeline.register_sinks(self.connectors.start_sinks(&pipeline.schema)?);
        }

        let recovered = async {
            pipeline.read_files().await?;
            let loaded_fingerprint = *pipeline
                .table_files_fingerprint
                .get_or_insert(table_files_fingerprint);
            if leader_epoch.is_none() {
                self.table_refresh.files_fingerprint = loaded_fingerprint;
            }
            replayer.replay_log(&mut pipeline).await?;
            pipeline.activate().await
        }
        .await;
        if pipeline.has_checkpointed() {
            self.deployment.dropped_cells.clear();
        }
        recovered.map_err(redact)?;
        if let Some(timer) = self.failed_timer.take() {
            pipeline.engine.skip_missed_ticks(&timer);
        }

        if mode != StartMode::ReplayOnly {
            let schema = &pipeline.schema;
            self.connectors.replace_sinks(sinks, schema);
            context.subscribers.end_matching(
                |cell| schema.get_cell(cell).is_none(),
                SubscriptionEnd::CellRemoved,
            );
            context.set_schema(schema.clone());
            context.metrics.lock().monitor = Some(pipeline.engine.monitor());
            if !keeps_member {
                self.connectors
                    .replace_sources(&pipeline, &self.deployment.spec)?;
            }
        }
        self.deployment.discards = None;
        Ok(pipeline)
    }

    /// Drops the pipeline after `error`. The restart is immediate, unless a start has failed.
    pub fn handle_failure(&mut self, error: SystemError) {
        // To a fenced leader, the writes of its successor may look like corruption.
        let is_fenced = matches!(error, SystemError::Store(StoreError::LeadershipLost))
            || self
                .pipeline
                .as_ref()
                .is_some_and(|pipeline| pipeline.is_fenced().unwrap_or(false));
        if is_fenced {
            self.pipeline = None;
            return;
        }
        let context = &self.context;
        let message = error
            .redact(&context.name, &context.get_schema().secrets)
            .to_string();
        tracing::error!(
            system = context.name,
            "{message}; restarting from the last checkpoint"
        );
        if self.pipeline.take().is_some() {
            self.restart_backoff = Backoff::default();
            self.restart_time = Instant::now();
        } else {
            self.restart_time = Instant::now() + self.restart_backoff.next_delay();
        }
        let mut gauges = context.metrics.lock();
        gauges.set_failed(message);
        gauges.status.failures += 1;
    }

    fn find_ingest_block(&self, is_paused: bool) -> Option<IngestBlock> {
        if let Some(message) = self
            .pipeline
            .as_ref()
            .and_then(|pipeline| pipeline.log.get_status().store_error)
        {
            return Some(IngestBlock {
                condition: Condition::Failed,
                message,
            });
        }
        if is_paused {
            let message = format!(
                "`{0}` is paused; `weir resume {0}` resumes it",
                self.context.name
            );
            return Some(IngestBlock {
                condition: Condition::Paused,
                message,
            });
        }
        let message = self.context.find_exceeded_budget()?;
        Some(IngestBlock {
            condition: Condition::Full,
            message,
        })
    }

    fn find_pipeline_ingest_block(&self) -> Option<IngestBlock> {
        self.find_ingest_block(self.pipeline.as_ref()?.is_paused)
    }

    /// Publishes the condition of the pipeline, if there is one.
    pub fn publish_condition(&self) {
        if let Some(pipeline) = &self.pipeline {
            self.publish_condition_for(pipeline.is_paused, pipeline.log.get_status().byte_count);
        }
    }

    pub fn publish_condition_for(&self, is_paused: bool, log_bytes: u64) {
        let block = self.find_ingest_block(is_paused);
        let mut gauges = self.context.metrics.lock();
        let status = &mut gauges.status;
        status.log_bytes = log_bytes;
        if let Some(block) = block {
            status.condition = block.condition;
            status.problem = Some(block.message);
            return;
        }
        // The last failure stays visible.
        if !matches!(status.condition, Condition::Failed | Condition::Running) {
            status.problem = None;
        }
        status.condition = Condition::Running;
    }

    /// Advances the pipeline to the present: liveness, timers and clock ticks.
    async fn advance_pipeline(&mut self, readiness: Readiness) -> Result<(), SystemError> {
        if let Some(pipeline) = &mut self.pipeline {
            pipeline.poll_commit().await?;
            pipeline.engine.monitor().check()?;
            pipeline.deliver_deferred_entries().await?;
        }
        let accepts_records = self.find_pipeline_ingest_block().is_none();
        let Some(pipeline) = &mut self.pipeline else {
            return Ok(());
        };
        pipeline.synchronize_clock()?;
        if pipeline.leader_epoch.is_some() {
            LogReplayer::default().replay_log(pipeline).await?;
            pipeline.check_leadership()?;
        }
        if pipeline.is_live() != accepts_records {
            pipeline.set_live(accepts_records).await?;
        }
        while let Some(timer) = pipeline.find_due_timer() {
            if let Err(error) = pipeline.fire_timer(&timer, WritePolicy::Defer).await? {
                self.failed_timer = Some(timer);
                return Err(error.into());
            }
            pipeline
                .commit_request(CheckpointRequest::default())
                .await?;
        }
        pipeline.deliver_deferred_entries().await?;
        pipeline
            .tick_clock_if_due(readiness != Readiness::Maintained)
            .await?;
        // Sending more input would block, and this wait can defer writes.
        if readiness == Readiness::Drained || pipeline.engine.is_backpressured() {
            pipeline.call_engine(System::drain).await??;
        }
        pipeline.deliver_deferred_entries().await
    }

    /// Returns the pipeline, after restarting it if necessary and advancing it to the present.
    pub async fn prepare_pipeline(
        &mut self,
        readiness: Readiness,
    ) -> Result<&mut Pipeline, RequestError> {
        for _ in 0..MAX_ATTEMPTS {
            if self.pipeline.is_none()
                && Instant::now() >= self.restart_time
                // Boxing keeps this rarely used, large future out of every request's future.
                && let Err(error) = Box::pin(self.start_pipeline(StartMode::Restart)).await
            {
                self.handle_failure(error);
            }
            match self.advance_pipeline(readiness).await {
                Ok(()) => break,
                Err(error) => self.handle_failure(error),
            }
        }
        self.pipeline.as_mut().ok_or_else(|| {
            let problem = self.context.metrics.lock().status.problem.clone();
            RequestError::Unavailable(
                problem.unwrap_or_else(|| StoreError::LeadershipLost.to_string()),
            )
        })
    }

    /// Runs `operation` on the drained pipeline, unless `key` marks the request as a duplicate. If
    /// `operation` fails, the pipeline is dropped, so that no uncommitted effect remains.
    pub async fn execute_once<T>(
        &mut self,
        key: Option<&IdempotencyKey>,
        operation: impl AsyncFnOnce(&mut Pipeline) -> Result<T, SystemError>,
    ) -> Result<Execution<T>, RequestError> {
        let pipeline = self.prepare_pipeline(Readiness::Drained).await?;
        if let Some(key) = key
            && let Some(record) = pipeline.find_idempotency_record(key).await?
        {
            let release_number = state::decode(&record.response).map_err(StoreError::from)?;
            return Ok(Execution::Duplicate { release_number });
        }
        let error = match operation(pipeline).await {
            Ok(value) => return Ok(Execution::Executed(value)),
            Err(error) => error,
        };
        let message = self
            .context
            .get_schema()
            .secrets
            .redact_for_display(&error.to_string());
        let request_error = match error {
            SystemError::Store(StoreError::LeadershipLost) => RequestError::Unavailable(message),
            SystemError::Store(_) => RequestError::Store(message),
            _ => RequestError::Conflict(message + "; nothing was released or reset"),
        };
        self.handle_failure(error);
        Err(request_error)
    }

    /// Takes a checkpoint of all acknowledged records.
    pub async fn checkpoint_now(&mut self) -> Result<(), RequestError> {
        self.execute_once(None, async |pipeline| pipeline.take_checkpoint().await)
            .await
            .map(drop)
    }

    /// Commits the next group of queued writes as one log entry, or refuses them.
    pub async fn ingest_writes(&mut self) {
        if let Some(pipeline) = &self.pipeline
            && pipeline.log.get_status().store_error.is_some()
        {
            // If the log's actor has stopped, the append reports that.
            let _ = pipeline.log.address.send(CheckStore::BeforeAppend).await;
        }
        let prepared = self.prepare_pipeline(Readiness::Current).await.map(drop);
        // Preparing may have deferred some of the writes.
        let writes = self.writes.take_group();
        if let Err(error) = prepared {
            for write in writes {
                write.send_response(Err(error.clone()));
            }
            return;
        }
        let rejection = self
            .find_pipeline_ingest_block()
            .map(|block| match block.condition {
                Condition::Failed => RequestError::Store(block.message),
                _ => RequestError::Busy(block.message),
            });
        if let Some(pipeline) = &mut self.pipeline
            && let Err(error) = pipeline.ingest_writes(writes, rejection).await
        {
            self.handle_failure(error);
        }
    }

    /// Logs the batch of a source, or refuses it by dropping `message`.
    pub async fn ingest_source_batch(&mut self, message: SubmitSourceBatch) {
        // Preparing may restart the pipeline, which replaces the sender.
        let is_ready = self.prepare_pipeline(Readiness::Current).await.is_ok();
        if is_ready
            && message.generation == self.connectors.get_source_generation()
            && let Some(pipeline) = &mut self.pipeline
            && pipeline.is_live()
            && let Err(error) = pipeline
                .ingest_source_batch(&message.cell, message.batch.as_deref(), &message.accepted)
                .await
        {
            self.handle_failure(error);
        }
    }
}
