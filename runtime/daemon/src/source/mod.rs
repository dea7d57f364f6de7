//! Reads an unbounded source, submits its batches to the supervisor, and reconnects after errors.

#[cfg(test)]
mod tests;

use std::sync::{Arc, mpsc};
use std::time::Duration;

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message, Recipient};
use weir_core::{Backoff, CellError, Source, SourceBatch, SourceOffsets, SourceReader};

use crate::error::catch_panic;
use crate::metrics::SourceMetrics;

/// How often a refused batch is submitted again.
const RESUBMIT_INTERVAL: Duration = Duration::from_millis(100);

/// Asks the supervisor to log a batch.
pub(crate) struct SubmitSourceBatch {
    pub cell: String,
    /// The generation of the sending actor. The batches of a replaced actor are refused.
    pub generation: u64,
    /// `None` reports that the source is disconnected.
    pub batch: Option<Arc<SourceBatch>>,
    /// Signalled when the batch is durable, and dropped if the batch is refused.
    pub accepted: mpsc::Sender<()>,
}

impl Message for SubmitSourceBatch {
    type Result = ();
}

/// Stops a [`SourceActor`] or a group member after its current step.
pub(crate) struct StopSource;

impl Message for StopSource {
    type Result = ();
}

/// The next step, which the actor sends to itself so that [`StopSource`] can precede it.
enum Step {
    /// Connects if necessary, and fetches and submits a batch.
    Fetch,
    /// Keeps the connection alive after the batch was refused.
    Pause(Arc<SourceBatch>),
    Resubmit(Arc<SourceBatch>),
}

impl Message for Step {
    type Result = ();
}

/// The parameters of a [`SourceActor`].
pub(crate) struct SourceConfig {
    pub cell: String,
    pub generation: u64,
    pub source: Arc<dyn Source>,
    /// The offsets after the last durable batch.
    pub offsets: SourceOffsets,
    pub metrics: Arc<SourceMetrics>,
    pub supervisor: Recipient<SubmitSourceBatch>,
}

/// The actor that owns the connection to one unbounded source.
///
/// Each restart of the cells replaces the actor, because only the store then has the offsets.
pub(crate) struct SourceActor {
    config: SourceConfig,
    /// Keeps the actor alive until [`StopSource`].
    address: Addr<Self>,
    reader: Option<Box<dyn SourceReader>>,
    backoff: Backoff,
}

impl Actor for SourceActor {
    type Context = Context<Self>;

    fn started(&mut self, _: &mut Context<Self>) {
        self.address.do_send(Step::Fetch);
    }
}

impl SourceActor {
    pub fn new(config: SourceConfig, address: Addr<Self>) -> Self {
        Self {
            config,
            address,
            reader: None,
            backoff: Backoff::default(),
        }
    }

    fn get_or_open_reader(&mut self) -> Result<&mut dyn SourceReader, CellError> {
        let reader = match self.reader.take() {
            Some(reader) => reader,
            None => self
                .config
                .source
                .clone()
                .open_reader(&self.config.offsets)?,
        };
        Ok(self.reader.insert(reader).as_mut())
    }

    fn send_to_supervisor(&self, batch: Option<Arc<SourceBatch>>) -> mpsc::Receiver<()> {
        let (accepted, response) = mpsc::channel();
        self.config.supervisor.do_send(SubmitSourceBatch {
            cell: self.config.cell.clone(),
            generation: self.config.generation,
            batch,
            accepted,
        });
        response
    }

    /// Submits `batch`, prefetches until the supervisor responds, and returns the next step.
    fn submit_batch(&mut self, batch: Arc<SourceBatch>) -> Result<Step, CellError> {
        let response = self.send_to_supervisor(Some(batch.clone()));
        // A prefetch error must wait for the response, which decides the offsets to reconnect at.
        let mut prefetched = Ok(true);
        let is_accepted = loop {
            if !matches!(prefetched, Ok(true)) {
                break response.recv().is_ok();
            }
            match response.try_recv() {
                Err(mpsc::TryRecvError::Empty) => {
                    prefetched = catch_panic(|| self.get_or_open_reader()?.prefetch())
                }
                result => break result.is_ok(),
            }
        };
        if is_accepted {
            for update in &batch.offsets {
                update.apply_to(&mut self.config.offsets);
            }
        }
        prefetched?;
        if !is_accepted {
            return Ok(Step::Pause(batch));
        }
        self.get_or_open_reader()?.acknowledge()?;
        // A connection that always fails at its first record must not reset the back-off.
        if !batch.messages.is_empty() {
            self.backoff = Backoff::default();
        }
        self.config
            .metrics
            .report_health(Some(batch.lag), batch.error.as_deref());
        Ok(Step::Fetch)
    }

    fn run_step(&mut self, step: Step) -> Result<Step, CellError> {
        match step {
            Step::Fetch => {
                let batch = self.get_or_open_reader()?.fetch()?;
                self.submit_batch(Arc::new(batch))
            }
            Step::Pause(batch) => {
                let lag = self.get_or_open_reader()?.pause()?;
                self.config
                    .metrics
                    .report_health(Some(lag), batch.error.as_deref());
                Ok(Step::Resubmit(batch))
            }
            Step::Resubmit(batch) => self.submit_batch(batch),
        }
    }
}

impl Handler<Step> for SourceActor {
    type Result = ();

    fn handle(&mut self, step: Step, context: &mut Context<Self>) {
        let _span = tracing::debug_span!("read_source", cell = self.config.cell).entered();
        match catch_panic(|| self.run_step(step)) {
            Ok(next @ Step::Resubmit(_)) => {
                context.notify_later(next, RESUBMIT_INTERVAL);
            }
            Ok(next) => self.address.do_send(next),
            Err(error) => {
                self.config
                    .metrics
                    .report_health(None, Some(&error.to_string()));
                let _ = self.send_to_supervisor(None).recv();
                self.reader = None;
                context.notify_later(Step::Fetch, self.backoff.next_delay());
            }
        }
    }
}

impl Handler<StopSource> for SourceActor {
    type Result = ();

    fn handle(&mut self, _: StopSource, context: &mut Context<Self>) {
        context.stop();
    }
}
