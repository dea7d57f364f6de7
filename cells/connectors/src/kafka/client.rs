//! The callbacks of a librdkafka client, and the metadata and offset requests that it makes.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::client::Client;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, Offset, TopicPartitionList};

/// The timeout of a request that a broker can answer without waiting.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

pub type KafkaConsumer = BaseConsumer<ClientEvents>;

/// The partitions that a consumer group has assigned to one member.
#[derive(Clone, Default)]
pub struct Assignment {
    /// The number of rebalance events so far, revocations included.
    pub generation: u64,
    pub partitions: Vec<usize>,
}

/// Records what librdkafka reports through callbacks.
#[derive(Default)]
pub struct ClientEvents {
    /// The cause of the last connection failure, which the error of a call does not include.
    connection_error: Mutex<Option<String>>,
    pub assignment: Mutex<Assignment>,
}

impl ClientEvents {
    pub fn get_connection_error(&self) -> Option<String> {
        self.connection_error.lock().clone()
    }

    pub fn clear_connection_error(&self) {
        *self.connection_error.lock() = None;
    }
}

impl ClientContext for ClientEvents {
    fn log(&self, _level: RDKafkaLogLevel, _facility: &str, message: &str) {
        tracing::debug!("librdkafka: {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            // The suffix counts attempts and milliseconds, which would make each failure look new.
            *self.connection_error.lock() = reason.split(" (after ").next().map(str::to_owned);
        }
    }
}

impl ConsumerContext for ClientEvents {
    /// Records the assignment, but fetches nothing until a reader has loaded the stored offsets.
    fn rebalance(
        &self,
        consumer: &KafkaConsumer,
        event: RDKafkaRespErr,
        partitions: &mut TopicPartitionList,
    ) {
        let mut assignment = self.assignment.lock();
        assignment.generation += 1;
        assignment.partitions.clear();
        let result = if event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS {
            for element in partitions.elements() {
                assignment.partitions.push(element.partition() as usize);
            }
            consumer.assign(&TopicPartitionList::new())
        } else {
            consumer.unassign()
        };
        if let Err(error) = result {
            tracing::debug!("librdkafka: {error}");
        }
    }
}

/// Passes queued errors to the consumer's [`ClientEvents`]. An empty poll may have consumed a log
/// event, so it does not end the loop.
pub fn drain_events(consumer: &KafkaConsumer) {
    for _ in 0..100 {
        drop(consumer.poll(Duration::ZERO));
    }
}

/// Returns whether librdkafka recovers from `error` by itself, without skipping a message.
pub fn is_recoverable(error: &KafkaError) -> bool {
    matches!(
        error,
        KafkaError::MessageConsumption(
            RDKafkaErrorCode::BrokerTransportFailure
                | RDKafkaErrorCode::AllBrokersDown
                | RDKafkaErrorCode::Resolve
                | RDKafkaErrorCode::OperationTimedOut
                | RDKafkaErrorCode::PollExceeded
        )
    )
}

/// Returns whether `error` denies access to the consumer group, which only a group member needs.
pub fn is_group_access_error(error: &KafkaError) -> bool {
    *error == KafkaError::MessageConsumption(RDKafkaErrorCode::GroupAuthorizationFailed)
}

/// Builds a list of partitions of `topic`, each with an offset.
pub fn build_partition_list(
    topic: &str,
    offsets: impl IntoIterator<Item = (usize, Offset)>,
) -> Result<TopicPartitionList, KafkaError> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition_offset(topic, partition as i32, offset)?;
    }
    Ok(list)
}

pub fn fetch_partition_count<C: ClientContext>(
    client: &Client<C>,
    topic: &str,
) -> Result<usize, KafkaError> {
    let metadata = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT)?;
    if let Some(topic_metadata) = metadata.topics().first() {
        if let Some(error) = topic_metadata.error() {
            return Err(KafkaError::MetadataFetch(error.into()));
        }
        if !topic_metadata.partitions().is_empty() {
            return Ok(topic_metadata.partitions().len());
        }
    }
    Err(KafkaError::MetadataFetch(
        RDKafkaErrorCode::UnknownTopicOrPartition,
    ))
}

/// Resolves `target` in each partition. `target` is the beginning, the end, or a timestamp in
/// milliseconds. A partition with no message at or after that timestamp gives `None`.
pub fn fetch_offsets(
    consumer: &KafkaConsumer,
    topic: &str,
    partition_count: usize,
    target: Offset,
) -> Result<Vec<Option<i64>>, KafkaError> {
    let mut offsets = vec![None; partition_count];
    let mut fetch_range = |partitions: Range<usize>| -> Result<(), KafkaError> {
        let request = build_partition_list(topic, partitions.map(|index| (index, target)))?;
        let response = consumer.offsets_for_times(request, REQUEST_TIMEOUT)?;
        let elements = response.elements();
        for element in &elements {
            element.error()?;
        }
        for element in elements {
            let offset = element.offset().to_raw().filter(|&offset| offset >= 0);
            offsets[element.partition() as usize] = offset;
        }
        Ok(())
    };
    match fetch_range(0..partition_count) {
        // The mock broker of `kcat` 1.7 sends a malformed response for several partitions.
        Err(error) if error.rdkafka_error_code() == Some(RDKafkaErrorCode::Unknown) => {
            for partition in 0..partition_count {
                fetch_range(partition..partition + 1)?;
            }
        }
        result => result?,
    }
    Ok(offsets)
}

/// Returns the first offset or the end offset of each partition, as `bound` says.
pub fn fetch_bounds(
    consumer: &KafkaConsumer,
    topic: &str,
    partition_count: usize,
    bound: Offset,
) -> Result<Vec<i64>, KafkaError> {
    let offsets = fetch_offsets(consumer, topic, partition_count, bound)?;
    let offsets: Option<Vec<i64>> = offsets.into_iter().collect();
    offsets.ok_or(KafkaError::OffsetFetch(
        RDKafkaErrorCode::OffsetNotAvailable,
    ))
}

/// Returns the range of offsets that the brokers retain of each partition.
pub fn fetch_log_ranges(
    consumer: &KafkaConsumer,
    topic: &str,
    partition_count: usize,
) -> Result<Vec<Range<i64>>, KafkaError> {
    let starts = fetch_bounds(consumer, topic, partition_count, Offset::Beginning)?;
    let ends = fetch_bounds(consumer, topic, partition_count, Offset::End)?;
    let bounds = starts.into_iter().zip(ends);
    Ok(bounds.map(|(start, end)| start..end).collect())
}
