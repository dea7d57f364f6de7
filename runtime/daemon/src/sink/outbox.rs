//! Delivers one batch of a sink's outbox, and commits the sink's new position.

use std::sync::Arc;

use weir_core::state::StoredBatch;
use weir_core::{
    CellError, Delivery, DynSink, Message, Output, RefusedRow, RejectReason, Rejecter, RowErrors,
    rejected_fields,
};
use weir_store::{EncodedBatch, QueueSize, RowQueue, StoreError, SystemStore};

use super::deletion::decode_deleted_keys;
use crate::error::catch_panic;
use crate::launch::DetachedSink;
use crate::metrics::SinkMetrics;
use crate::schema::SystemSchema;
use crate::stored::LogEnd;

/// Why a delivery has failed.
#[derive(Debug, thiserror::Error)]
pub(super) enum DeliveryError {
    /// The sink's error, with secrets redacted.
    #[error("{0}")]
    Sink(String),
    #[error("{0}")]
    Store(#[from] StoreError),
}

/// The result of [`OutboxWriter::deliver_next_batch`].
pub(super) enum DeliveryOutcome {
    /// The outbox has no batch for this sink.
    Idle,
    /// The sink's position has advanced, and the outbox may have more batches.
    Advanced {
        removed: QueueSize,
        has_refused_rows: bool,
    },
}

/// An open sink with its outbox.
pub(super) struct OutboxWriter {
    store: SystemStore,
    cell: String,
    sink: DynSink,
    schema: Arc<SystemSchema>,
    /// Whether the sink's service is to be probed when the outbox is empty.
    pub needs_probe: bool,
}

/// Stores the first position of each sink that has none, so that every later backup contains it.
pub(crate) fn initialize_positions(
    store: &SystemStore,
    sinks: &mut [DetachedSink],
) -> Result<(), StoreError> {
    for DetachedSink { cell, sink, .. } in sinks {
        let position = sink.create_position()?;
        if !position.is_empty() && store.read_sink_position(cell)?.is_empty() {
            match store.commit(|commit| commit.set_sink_position(cell, &[], &position)) {
                Err(StoreError::LeadershipLost) => {}
                result => result?,
            }
        }
    }
    Ok(())
}

impl OutboxWriter {
    pub fn new(
        store: SystemStore,
        cell: String,
        mut sink: DynSink,
        schema: Arc<SystemSchema>,
    ) -> Self {
        if store.is_shared() {
            let store = store.clone();
            let cell = cell.clone();
            sink.set_fence(Box::new(move |position| {
                store
                    .read_sink_position(&cell)
                    .is_ok_and(|stored| stored == position)
            }));
        }
        Self {
            store,
            cell,
            sink,
            schema,
            needs_probe: true,
        }
    }

    fn convert_error(&self, error: &CellError) -> DeliveryError {
        DeliveryError::Sink(self.schema.secrets.redact_for_display(&error.to_string()))
    }

    pub fn deliver_next_batch(
        &mut self,
        metrics: &SinkMetrics,
    ) -> Result<DeliveryOutcome, DeliveryError> {
        let outbox = RowQueue::Unsent(self.cell.clone());
        let _lock = self.store.acquire_advisory_lock(&self.cell)?;
        let old_position = self.store.read_sink_position(&self.cell)?;
        metrics.set_refused_rows(self.sink.count_refused_rows(&old_position));
        let Some((batch_id, batch)) = self.store.read_next_batch(&outbox, 0)? else {
            if self.needs_probe {
                catch_panic(|| self.sink.probe()).map_err(|error| self.convert_error(&error))?;
                self.needs_probe = false;
            }
            return Ok(DeliveryOutcome::Idle);
        };
        if let Some(log_end) = LogEnd::read(&self.store)? {
            // In a group, the batch may be for the sink of a newer spec.
            if log_end.fingerprint != self.schema.fingerprint {
                return Ok(DeliveryOutcome::Idle);
            }
            // The batch may also have been read after another daemon's delivery.
            if self.store.read_sink_position(&self.cell)? != old_position {
                return Ok(DeliveryOutcome::Advanced {
                    removed: QueueSize::default(),
                    has_refused_rows: false,
                });
            }
        }

        let _span = tracing::debug_span!(
            "deliver",
            system = self.schema.name,
            cell = self.cell,
            row_count = batch.row_count
        )
        .entered();
        let deliver_batch = || match decode_deleted_keys(&batch) {
            Some(keys) => {
                self.sink.delete_rows(&keys)?;
                Ok(Delivery::Done(old_position.clone()))
            }
            None => self.sink.deliver(&batch, &old_position),
        };
        let delivery = catch_panic(deliver_batch).map_err(|error| self.convert_error(&error))?;
        let is_done = matches!(
            delivery,
            Delivery::Done(_) | Delivery::Refused { is_done: true, .. }
        );
        let (position, rejected) = match delivery {
            Delivery::Done(position) | Delivery::Moved(position) => (position, None),
            Delivery::Refused { position, rows, .. } => {
                let rejected = self
                    .build_rejected_rows(&batch, rows)
                    .map_err(|error| self.convert_error(&error))?;
                (position, Some(rejected))
            }
        };
        let removed = self.store.commit(|commit| {
            commit.set_sink_position(&self.cell, &old_position, &position)?;
            if let Some(rejected) = &rejected {
                commit.append_batch(&RowQueue::Rejected, EncodedBatch::encode(rejected)?)?;
            }
            commit.remove_batches(&outbox, if is_done { batch_id } else { 0 })
        })?;
        if let Some(rejected) = &rejected {
            tracing::warn!(
                system = self.schema.name,
                "the service of `{}` has refused {} rows; `weir rejected` shows them",
                self.cell,
                rejected.row_count
            );
            metrics.set_refused_rows(self.sink.count_refused_rows(&position));
        }
        Ok(DeliveryOutcome::Advanced {
            removed,
            has_refused_rows: rejected.is_some(),
        })
    }

    /// Converts the `refused_rows` of `batch` to `Rejected` rows.
    fn build_rejected_rows(
        &self,
        batch: &StoredBatch,
        refused_rows: Vec<RefusedRow>,
    ) -> Result<StoredBatch, CellError> {
        let mut row_errors = RowErrors::default();
        for RefusedRow { index, cause } in refused_rows {
            row_errors.push(
                index,
                RejectReason::Refused,
                self.schema.secrets.redact_for_display(&cause),
            );
        }
        let records = batch.to_records(&batch.fields, &self.cell.as_str().into(), 1);
        let mut output = Output::default();
        Rejecter::new(&self.cell, &batch.fields).reject_rows(&records, row_errors, &mut output);
        let rejected = output.messages.iter().filter_map(|message| match message {
            Message::Rejected(rows) => Some(rows),
            _ => None,
        });
        StoredBatch::concat(&rejected_fields(), rejected)
    }
}
