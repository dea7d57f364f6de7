//! Starts and stops the source and sink actors of one system.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, Addr, Context, Handler, Recipient};
use weir_core::Backoff;
use weir_spec::Spec;
use weir_store::{RowQueue, StoreError};

use crate::actor_thread::{ActorThread, create_mailbox};
use crate::context::SystemContext;
use crate::error::SystemError;
use crate::group::{GroupMember, MemberConfig};
use crate::launch::DetachedSink;
use crate::metrics::SourceMetrics;
use crate::pipeline::Pipeline;
use crate::schema::SystemSchema;
use crate::sink::{OutboxNotifier, RejectedRowsStored, SinkHandle};
use crate::source::{SourceActor, SourceConfig, StopSource, SubmitSourceBatch};

const STOP_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Owns a [`SourceActor`] or a [`GroupMember`]. Dropping the handle requests a stop.
struct SourceHandle {
    address: Recipient<StopSource>,
    metrics: Arc<SourceMetrics>,
    thread: ActorThread,
}

impl SourceHandle {
    /// Starts an actor, which connects after its `predecessor` has disconnected.
    fn spawn<A>(
        metrics: Arc<SourceMetrics>,
        predecessor: Option<Self>,
        create_actor: impl FnOnce(Addr<A>) -> A + Send + 'static,
    ) -> Result<Self, SystemError>
    where
        A: Actor<Context = Context<A>> + Handler<StopSource>,
    {
        let (address, mailbox) = create_mailbox::<A>();
        let own_address = address.clone();
        let thread = ActorThread::spawn("weir-source", mailbox, move || {
            if let Some(predecessor) = predecessor {
                predecessor.wait_for_stop();
            }
            create_actor(own_address)
        });
        Ok(Self {
            address: address.recipient(),
            metrics,
            thread: thread.map_err(SystemError::Thread)?,
        })
    }

    fn request_stop(&self) {
        self.address.do_send(StopSource);
    }

    /// Gives a connected source up to [`Backoff::MAX_DELAY`] to acknowledge its durable batches.
    fn wait_for_stop(&self) {
        let deadline = Instant::now() + Backoff::MAX_DELAY;
        while self.metrics.get_health().is_up && Instant::now() < deadline {
            if self.thread.wait_for_exit(STOP_POLL_INTERVAL) {
                return;
            }
        }
    }
}

impl Drop for SourceHandle {
    fn drop(&mut self) {
        self.request_stop();
    }
}

/// The source and sink actors of one system, by cell name.
pub(crate) struct ConnectorSet {
    context: Arc<SystemContext>,
    batch_recipient: Recipient<SubmitSourceBatch>,
    rejected_rows_recipient: Recipient<RejectedRowsStored>,
    sources: BTreeMap<String, SourceHandle>,
    /// Incremented each time the sources are replaced.
    source_generation: u64,
    sinks: BTreeMap<String, SinkHandle>,
}

impl ConnectorSet {
    pub fn new(
        context: Arc<SystemContext>,
        batch_recipient: Recipient<SubmitSourceBatch>,
        rejected_rows_recipient: Recipient<RejectedRowsStored>,
    ) -> Self {
        Self {
            context,
            batch_recipient,
            rejected_rows_recipient,
            sources: BTreeMap::new(),
            source_generation: 0,
            sinks: BTreeMap::new(),
        }
    }

    pub fn get_source_generation(&self) -> u64 {
        self.source_generation
    }

    /// Starts an actor for each sink of `schema` that has none. This precedes the first checkpoint
    /// of a start, so that all committed rows are counted in the backlog.
    pub fn start_sinks(
        &mut self,
        schema: &SystemSchema,
    ) -> Result<BTreeMap<String, OutboxNotifier>, SystemError> {
        let context = &self.context;
        for cell in &schema.cells {
            if cell.is_sink() && !self.sinks.contains_key(&cell.name) {
                let handle = SinkHandle::spawn(
                    &context.store,
                    &context.name,
                    &cell.name,
                    self.rejected_rows_recipient.clone(),
                )?;
                context
                    .metrics
                    .lock()
                    .sinks
                    .insert(cell.name.clone(), handle.metrics.clone());
                self.sinks.insert(cell.name.clone(), handle);
            }
        }
        Ok(self
            .sinks
            .iter()
            .map(|(cell, handle)| (cell.clone(), handle.create_notifier()))
            .collect())
    }

    /// Hands `sinks` to their actors, and stops the actors of all other sinks.
    pub fn replace_sinks(&mut self, sinks: Vec<DetachedSink>, schema: &Arc<SystemSchema>) {
        self.sinks
            .retain(|cell, _| sinks.iter().any(|sink| sink.cell == *cell));
        self.context
            .metrics
            .lock()
            .sinks
            .retain(|cell, _| self.sinks.contains_key(cell));
        for DetachedSink { cell, sink, .. } in sinks {
            if let Some(handle) = self.sinks.get(&cell) {
                handle.replace_sink(sink, schema.clone());
            }
        }
    }

    /// Replaces the source actors with actors that continue at the offsets of `pipeline`. In a
    /// group they are members, which run cells of their own from `spec`.
    pub fn replace_sources(&mut self, pipeline: &Pipeline, spec: &Spec) -> Result<(), SystemError> {
        self.source_generation += 1;
        let mut predecessors = std::mem::take(&mut self.sources);
        for handle in predecessors.values() {
            handle.request_stop();
        }
        for cell in &pipeline.schema.cells {
            let Some(source) = cell.source.clone() else {
                continue;
            };
            let metrics = Arc::new(SourceMetrics::new(&pipeline.schema, &cell.name));
            let predecessor = predecessors.remove(&cell.name);
            let handle = if pipeline.leader_epoch.is_some() {
                let config = MemberConfig {
                    context: self.context.clone(),
                    spec: spec.clone(),
                    cell: cell.name.clone(),
                    source,
                    metrics: metrics.clone(),
                };
                SourceHandle::spawn(metrics, predecessor, |address| {
                    GroupMember::new(config, address)
                })?
            } else {
                let config = SourceConfig {
                    cell: cell.name.clone(),
                    generation: self.source_generation,
                    source,
                    offsets: pipeline.get_source_offsets(&cell.name),
                    metrics: metrics.clone(),
                    supervisor: self.batch_recipient.clone(),
                };
                SourceHandle::spawn(metrics, predecessor, |address| {
                    SourceActor::new(config, address)
                })?
            };
            self.sources.insert(cell.name.clone(), handle);
        }
        let metrics = self
            .sources
            .iter()
            .map(|(cell, handle)| (cell.clone(), handle.metrics.clone()));
        self.context.metrics.lock().sources = metrics.collect();
        Ok(())
    }

    /// Reads the size of each outbox from the store, since other daemons of a group change it too.
    pub fn measure_backlogs(&self) -> Result<(), StoreError> {
        for (cell, handle) in &self.sinks {
            handle.metrics.set_backlog(
                self.context
                    .store
                    .measure_queue(&RowQueue::Unsent(cell.clone()))?
                    .size,
            );
        }
        Ok(())
    }

    /// Stops the sources, lets the sinks deliver what they can, and stops them too. This blocks, so
    /// the supervisor's mailbox must be closed: a source may be waiting for a response.
    pub fn shut_down(self) {
        let request_time = Instant::now();
        for sink in self.sinks.values() {
            sink.request_stop();
        }
        for source in self.sources.values() {
            source.request_stop();
        }
        for source in self.sources.values() {
            source.wait_for_stop();
        }
        for (cell, sink) in &self.sinks {
            sink.wait_for_stop(request_time);
            let row_count = sink.metrics.get_backlog().row_count;
            if row_count > 0 {
                tracing::warn!(
                    system = self.context.name,
                    "`{cell}` has {row_count} undelivered rows; they stay in the store for the next start"
                );
            }
        }
    }
}
