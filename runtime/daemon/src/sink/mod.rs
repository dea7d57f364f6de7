//! Delivers committed rows to a sink. Each sink has a thread, so a stalled sink blocks nothing
//! else.

pub(crate) mod deletion;
mod outbox;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Instant;

use actix::{
    Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, Recipient, SpawnHandle,
};
use weir_core::{Backoff, DynSink};
use weir_store::{QueueSize, RowQueue, SystemStore};

pub(crate) use outbox::initialize_positions;
use outbox::{DeliveryOutcome, OutboxWriter};

use crate::actor_thread::{ActorThread, create_mailbox};
use crate::error::SystemError;
use crate::metrics::SinkMetrics;
use crate::schema::SystemSchema;

/// Tells the supervisor that a sink has stored rejected rows.
pub(crate) struct RejectedRowsStored;

impl Message for RejectedRowsStored {
    type Result = ();
}

/// Replaces the sink, from the next batch on.
struct ReplaceSink {
    sink: DynSink,
    schema: Arc<SystemSchema>,
}

impl Message for ReplaceSink {
    type Result = ();
}

/// Reports that a checkpoint has added rows to the outbox.
struct OutboxCommitted;

impl Message for OutboxCommitted {
    type Result = ();
}

/// Stops the actor when the outbox is empty or a delivery fails.
struct StopSink;

impl Message for StopSink {
    type Result = ();
}

/// Delivers one batch. The actor sends this to itself, so that other messages can precede it.
struct DeliverNextBatch;

impl Message for DeliverNextBatch {
    type Result = ();
}

/// Whether a [`DeliverNextBatch`] is on its way.
enum DeliveryState {
    Idle,
    Queued,
    /// The last delivery failed, and this timer retries it.
    BackingOff(SpawnHandle),
}

/// The actor that owns one sink.
///
/// It outlives restarts and reloads, so that two threads never deliver the same outbox.
struct SinkActor {
    store: SystemStore,
    cell: String,
    /// The sink, as `SYSTEM/CELL`.
    path: String,
    /// `None` until the system has started.
    writer: Option<OutboxWriter>,
    state: DeliveryState,
    backoff: Backoff,
    is_stopping: bool,
    metrics: Arc<SinkMetrics>,
    supervisor: Recipient<RejectedRowsStored>,
    /// Keeps the actor alive until [`StopSink`].
    address: Addr<Self>,
}

impl Actor for SinkActor {
    type Context = Context<Self>;
}

impl SinkActor {
    /// Queues a delivery without waiting for the back-off, unless one is queued already.
    fn queue_delivery(&mut self, context: &mut Context<Self>) {
        match std::mem::replace(&mut self.state, DeliveryState::Queued) {
            DeliveryState::Queued => return,
            DeliveryState::BackingOff(timer) => {
                context.cancel_future(timer);
            }
            DeliveryState::Idle => {}
        }
        self.address.do_send(DeliverNextBatch);
    }

    fn report_error(&self, error: Option<String>) {
        if let Some(message) = &error
            && error != self.metrics.get_error()
        {
            tracing::warn!(sink = self.path, "{message}; retrying");
        }
        self.metrics.set_error(error);
    }
}

impl Handler<DeliverNextBatch> for SinkActor {
    type Result = ();

    fn handle(&mut self, _: DeliverNextBatch, context: &mut Context<Self>) {
        self.state = DeliveryState::Idle;
        let commit_count = self.metrics.get_commit_count();
        let result = match &mut self.writer {
            Some(writer) => {
                writer.needs_probe &= !self.is_stopping;
                writer.deliver_next_batch(&self.metrics)
            }
            None => Ok(DeliveryOutcome::Idle),
        };
        self.report_error(result.as_ref().err().map(ToString::to_string));
        if result.is_ok() {
            self.backoff = Backoff::default();
        }
        match result {
            Ok(DeliveryOutcome::Advanced {
                removed,
                has_refused_rows,
            }) => {
                if has_refused_rows {
                    // If the supervisor has stopped, the next start measures the rows.
                    self.supervisor.do_send(RejectedRowsStored);
                }
                self.metrics.record_delivery(removed);
                self.queue_delivery(context);
                return;
            }
            Ok(DeliveryOutcome::Idle) if self.writer.is_some() => {
                self.metrics.record_empty_outbox(commit_count)
            }
            Ok(DeliveryOutcome::Idle) => {}
            Err(_) => {
                let timer = context.run_later(self.backoff.next_delay(), |actor, context| {
                    if matches!(actor.state, DeliveryState::BackingOff(_)) {
                        actor.state = DeliveryState::Idle;
                        actor.queue_delivery(context);
                    }
                });
                self.state = DeliveryState::BackingOff(timer);
            }
        }
        if self.is_stopping {
            context.stop();
        }
    }
}

impl Handler<ReplaceSink> for SinkActor {
    type Result = ();

    fn handle(&mut self, message: ReplaceSink, context: &mut Context<Self>) {
        self.writer = Some(OutboxWriter::new(
            self.store.clone(),
            self.cell.clone(),
            message.sink,
            message.schema,
        ));
        self.queue_delivery(context);
    }
}

impl Handler<OutboxCommitted> for SinkActor {
    type Result = ();

    fn handle(&mut self, _: OutboxCommitted, context: &mut Context<Self>) {
        if matches!(self.state, DeliveryState::Idle) {
            self.queue_delivery(context);
        }
    }
}

impl Handler<StopSink> for SinkActor {
    type Result = ();

    fn handle(&mut self, _: StopSink, context: &mut Context<Self>) {
        self.is_stopping = true;
        self.queue_delivery(context);
    }
}

/// Lets the checkpoint coordinator notify a sink of committed rows.
pub(crate) struct OutboxNotifier {
    address: Addr<SinkActor>,
    metrics: Arc<SinkMetrics>,
}

impl OutboxNotifier {
    pub fn notify_commit(&self, size: QueueSize) {
        self.metrics.record_commit(size);
        self.address.do_send(OutboxCommitted);
    }
}

/// Owns a [`SinkActor`]. Dropping the handle requests a stop, and does not wait for it.
pub(crate) struct SinkHandle {
    pub metrics: Arc<SinkMetrics>,
    address: Addr<SinkActor>,
    thread: ActorThread,
}

impl SinkHandle {
    /// Starts the actor of the sink `cell`. Delivery begins with [`Self::replace_sink`].
    pub fn spawn(
        store: &SystemStore,
        system: &str,
        cell: &str,
        supervisor: Recipient<RejectedRowsStored>,
    ) -> Result<Self, SystemError> {
        let metrics = Arc::new(SinkMetrics::default());
        metrics.set_backlog(
            store
                .measure_queue(&RowQueue::Unsent(cell.to_owned()))?
                .size,
        );
        let (address, mailbox) = create_mailbox();
        let actor = SinkActor {
            store: store.clone(),
            cell: cell.to_owned(),
            path: format!("{system}/{cell}"),
            writer: None,
            state: DeliveryState::Idle,
            backoff: Backoff::default(),
            is_stopping: false,
            metrics: metrics.clone(),
            supervisor,
            address: address.clone(),
        };
        let thread =
            ActorThread::spawn("weir-sink", mailbox, move || actor).map_err(SystemError::Thread)?;
        Ok(Self {
            metrics,
            address,
            thread,
        })
    }

    pub fn replace_sink(&self, sink: DynSink, schema: Arc<SystemSchema>) {
        self.address.do_send(ReplaceSink { sink, schema });
    }

    pub fn create_notifier(&self) -> OutboxNotifier {
        OutboxNotifier {
            address: self.address.clone(),
            metrics: self.metrics.clone(),
        }
    }

    /// Makes the actor stop after it has delivered as much as it can.
    pub fn request_stop(&self) {
        self.address.do_send(StopSink);
    }

    /// Waits for the actor to stop, until [`Backoff::MAX_DELAY`] has passed both since
    /// `request_time` and since the last delivery.
    pub fn wait_for_stop(&self, request_time: Instant) {
        loop {
            let last_delivery = self.metrics.get_last_delivery().unwrap_or(request_time);
            let deadline = last_delivery.max(request_time) + Backoff::MAX_DELAY;
            let timeout = deadline.saturating_duration_since(Instant::now());
            if self.thread.wait_for_exit(timeout) || timeout.is_zero() {
                return;
            }
        }
    }
}

impl Drop for SinkHandle {
    fn drop(&mut self) {
        self.request_stop();
    }
}
