//! The `kafka_sink` cell.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use weir_core::state::StoredBatch;
use weir_core::text::{JsonRowWriter, write_plain};
use weir_core::{BuildContext, BuiltCell, CellKind, Column};
use weir_formats::{Format, MessageEncoder, MessageFormat};

use super::client::{ClientEvents, fetch_partition_count};
use super::cluster::{Cluster, with_cluster_keys};
use crate::service::acknowledgements::Acknowledgements;
use crate::service::at_least_once::{AtLeastOnceSink, Response, Transport};
use crate::service::{self, ServiceError};

const MAX_REQUEST_ROWS: usize = 16_384;
const POLL_TIMEOUT: Duration = Duration::from_millis(1);
/// How often a failed producer is polled for the cause of the failure.
const MAX_ERROR_POLLS: usize = 20;
/// No topic is expected to refuse a message of this many bytes for its size.
const SMALL_MESSAGE_BYTES: usize = 512;

with_cluster_keys! {
    /// Writes each record as a message to a Kafka topic, at least once.
    ///
    /// A message counts as written when all in-sync replicas have it. Its header `weir-id` is the
    /// same on every retry, so a consumer can drop duplicates.
    pub struct KafkaSinkSettings {
        /// The fields of a message's key: one as plain text, several as a JSON object. The key
        /// selects the partition as in the Java client.
        #[serde(default)]
        key: Vec<String>,
        /// By default `json`.
        format: Option<MessageFormat>,
        /// How long `weir run` retries after a transient error.
        #[serde(default = "service::default_timeout")]
        retry_for: String,
    }
}

impl CellKind for KafkaSinkSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let default_properties = [
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("message.timeout.ms", "30000"),
        ];
        context.resolve_columns("key", &self.key);
        let cluster = self.build_cluster(&default_properties, context);
        let sink = KafkaSink {
            cluster,
            key: self.key.clone(),
            format: self
                .format
                .clone()
                .unwrap_or_default()
                .resolve_for_sink(context)?,
            producer: None,
            acknowledgements: Acknowledgements::default(),
            max_accepted_bytes: SMALL_MESSAGE_BYTES,
        };
        Some(AtLeastOnceSink::build(
            sink,
            MAX_REQUEST_ROWS,
            &self.retry_for,
            context,
        ))
    }
}

/// Collects the producer's delivery reports.
#[derive(Default)]
struct DeliveryReports {
    events: ClientEvents,
    /// The row index and result of each message that was reported since the list was last drained.
    results: Mutex<Vec<(usize, Result<(), KafkaError>)>>,
}

impl ClientContext for DeliveryReports {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.events.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.events.error(error, reason);
    }
}

impl ProducerContext for DeliveryReports {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, row_index: usize) {
        let result = result
            .as_ref()
            .map(drop)
            .map_err(|(error, _)| error.clone());
        self.results.lock().push((row_index, result));
    }
}

/// The message of one row.
struct EncodedRow {
    key: Option<Vec<u8>>,
    payload: Vec<u8>,
}

impl EncodedRow {
    fn count_bytes(&self) -> usize {
        self.payload.len() + self.key.as_ref().map_or(0, Vec::len)
    }
}

/// One attempt to deliver the rows of a request.
struct DeliveryAttempt<'a> {
    producer: &'a BaseProducer<DeliveryReports>,
    request_id: &'a str,
    messages: &'a [EncodedRow],
}

impl DeliveryAttempt<'_> {
    /// Produces the messages at `indices`, waits for all delivery reports, and returns the errors
    /// by index.
    fn produce_messages(&self, topic: &str, indices: &[usize]) -> BTreeMap<usize, KafkaError> {
        let results = &self.producer.context().results;
        for &index in indices {
            let message = &self.messages[index];
            let id = format!("{}-{index}", self.request_id);
            let headers = OwnedHeaders::new().insert(Header {
                key: "weir-id",
                value: Some(&id),
            });
            let mut record = BaseRecord::with_opaque_to(topic, index)
                .payload(&message.payload)
                .headers(headers);
            record.key = message.key.as_ref();
            while let Err((error, unsent)) = self.producer.send(record) {
                if error.rdkafka_error_code() != Some(Code::QueueFull) {
                    results.lock().push((index, Err(error)));
                    break;
                }
                self.producer.poll(POLL_TIMEOUT);
                record = unsent;
            }
        }
        while results.lock().len() < indices.len() {
            self.producer.poll(POLL_TIMEOUT);
        }
        results
            .lock()
            .drain(..)
            .filter_map(|(index, result)| Some((index, result.err()?)))
            .collect()
    }

    /// The indices to produce again: those with `errors`, and for each of their keys the last row
    /// if it has overtaken them, since a compacted topic would otherwise keep an outdated value.
    fn list_retries(&self, indices: &[usize], errors: &BTreeMap<usize, KafkaError>) -> Vec<usize> {
        let mut last_indices = HashMap::new();
        for &index in indices {
            if let Some(key) = &self.messages[index].key
                && (errors.contains_key(&index) || last_indices.contains_key(key))
            {
                last_indices.insert(key, index);
            }
        }
        let mut retries: Vec<_> = errors
            .keys()
            .copied()
            .chain(last_indices.into_values())
            .collect();
        retries.sort_unstable();
        retries.dedup();
        retries
    }
}

struct KafkaSink {
    cluster: Cluster,
    key: Vec<String>,
    format: Arc<dyn Format>,
    producer: Option<BaseProducer<DeliveryReports>>,
    acknowledgements: Acknowledgements,
    /// The size of the largest message that the topic has accepted.
    max_accepted_bytes: usize,
}

impl KafkaSink {
    fn encode_rows(&self, rows: &StoredBatch, payload_encoder: &MessageEncoder) -> Vec<EncodedRow> {
        let columns = rows.column_views();

        let key_indices: Vec<_> = self
            .key
            .iter()
            .filter_map(|name| rows.fields.index_of(name))
            .collect();
        let key_encoder = JsonRowWriter::new(&rows.fields.project(&key_indices), None);
        let key_columns: Vec<Column<'_>> =
            key_indices.iter().map(|&index| columns[index]).collect();
        let mut buffer = Vec::new();
        let encode_row = |row| {
            buffer.clear();
            payload_encoder.encode_row(&columns, row, &mut buffer);
            let payload = buffer.clone();
            buffer.clear();
            match key_columns[..] {
                [] => return EncodedRow { key: None, payload },
                [column] => write_plain(&mut buffer, column.get(row), None),
                _ => key_encoder.write(&mut buffer, &key_columns, row),
            }
            EncodedRow {
                key: Some(buffer.clone()),
                payload,
            }
        };
        (0..rows.row_count).map(encode_row).collect()
    }

    /// Whether `error` is caused by the content of a record batch, so that it may not recur for a
    /// part of it.
    fn is_row_error(&self, error: &KafkaError) -> bool {
        match error.rdkafka_error_code() {
            Some(Code::MessageSizeTooLarge | Code::MessageBatchTooLarge) => true,
            // A compacted topic gives this for every message that has no key.
            Some(Code::InvalidRecord) => !self.key.is_empty(),
            _ => false,
        }
    }

    /// Delivers the rows at `indices`. A broker refuses a whole record batch for one message, so
    /// failures are bisected.
    fn deliver_rows(
        &mut self,
        attempt: &DeliveryAttempt<'_>,
        indices: &[usize],
    ) -> Result<(), KafkaError> {
        let errors = attempt.produce_messages(&self.cluster.topic, indices);
        for &index in indices.iter().filter(|index| !errors.contains_key(index)) {
            self.acknowledgements.accept_row(index);
            self.max_accepted_bytes = self
                .max_accepted_bytes
                .max(attempt.messages[index].count_bytes());
        }
        if errors.is_empty() {
            return Ok(());
        }
        let retries = attempt.list_retries(indices, &errors);
        if let Some(error) = errors.values().find(|error| !self.is_row_error(error)) {
            self.acknowledgements.retry_rows(&retries);
            return Err(error.clone());
        }
        if let &[index] = indices {
            let cause = self
                .cluster
                .convert_error(errors[&index].clone(), None)
                .message;
            self.acknowledgements.refuse_row(index, cause);
            return Ok(());
        }
        self.acknowledgements.retry_rows(&retries);
        retries
            .chunks(retries.len().div_ceil(2))
            .try_for_each(|half| self.deliver_rows(attempt, half))
    }

    /// Delivers the pending rows. An unusually large message is sent alone, so that its refusal
    /// affects no other.
    fn deliver_pending_rows(&mut self, attempt: &DeliveryAttempt<'_>) -> Result<(), KafkaError> {
        let pending = self.acknowledgements.list_pending();
        let mut remaining = &pending[..];
        while !remaining.is_empty() {
            let has_usual_size = |index: &&usize| {
                attempt.messages[**index].count_bytes() <= self.max_accepted_bytes * 5 / 4
            };
            let (indices, rest) =
                remaining.split_at(remaining.iter().take_while(has_usual_size).count().max(1));
            self.deliver_rows(attempt, indices)?;
            remaining = rest;
        }
        Ok(())
    }

    /// Calls `operation` with a connected producer. After an error the producer is dropped,
    /// together with its queued messages.
    fn with_producer(
        &mut self,
        operation: impl FnOnce(&mut Self, &BaseProducer<DeliveryReports>) -> Result<(), KafkaError>,
    ) -> Result<(), ServiceError> {
        let mut result = Ok(());
        let producer = match self.producer.take() {
            Some(producer) => producer,
            None => {
                let producer: BaseProducer<DeliveryReports> = self
                    .cluster
                    .config
                    .create_with_context(DeliveryReports::default())
                    .map_err(|error| self.cluster.convert_error(error, None))?;
                result = fetch_partition_count(producer.client(), &self.cluster.topic).map(drop);
                producer
            }
        };
        let events = &producer.context().events;
        events.clear_connection_error();
        if let Err(error) = result.and_then(|()| operation(self, &producer)) {
            // The cause of a connection failure is in a separate event.
            for _ in 0..MAX_ERROR_POLLS {
                producer.poll(10 * POLL_TIMEOUT);
                if events.get_connection_error().is_some() {
                    break;
                }
            }
            let is_permanent = matches!(
                error.rdkafka_error_code(),
                Some(Code::TopicAuthorizationFailed | Code::InvalidRecord)
            );
            return Err(ServiceError {
                is_transient: !is_permanent,
                ..self.cluster.convert_error(error, Some(events))
            });
        }
        self.producer = Some(producer);
        Ok(())
    }
}

impl Transport for KafkaSink {
    fn probe(&mut self) -> Result<(), ServiceError> {
        self.with_producer(|_, _| Ok(()))
    }

    fn send(&mut self, rows: &StoredBatch, request_id: &str) -> Result<Response, ServiceError> {
        self.acknowledgements
            .start_request(request_id, rows.row_count);
        let encoder = MessageEncoder::new(&rows.fields, &*self.format)
            .map_err(|error| ServiceError::permanent("the key `format`", error))?;
        let messages = &self.encode_rows(rows, &encoder);
        self.with_producer(|sink, producer| {
            sink.deliver_pending_rows(&DeliveryAttempt {
                producer,
                request_id,
                messages,
            })
        })?;
        Ok(self.acknowledgements.to_response())
    }
}
