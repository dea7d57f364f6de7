//! Consumes all partitions of a topic, or those that a consumer group has assigned.

mod partition;

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{CommitMode, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{Message, Offset, TopicPartitionList};
use weir_core::{
    CellError, OffsetUpdate, Origin, PartitionId, SourceBatch, SourceOffsets, SourceReader,
};
use weir_formats::MessageBuffer;

use self::partition::{PartitionState, get_metadata};
use super::KafkaSource;
use super::end_offsets::{EndOffsetPoller, EndOffsets};
use super::recovery::{IndexedOffset, TopicSnapshot};
use super::verifier::{LogStatus, LogVerifier};
use crate::kafka::client::{
    Assignment, KafkaConsumer, build_partition_list, drain_events, fetch_log_ranges,
    is_group_access_error, is_recoverable,
};

/// How long a fetch waits for its first message, and for each further message.
const FIRST_MESSAGE_TIMEOUT: Duration = Duration::from_millis(100);
const NEXT_MESSAGE_TIMEOUT: Duration = Duration::from_millis(2);
/// A batch is complete at this size, or this long after its fetch began.
const MAX_BATCH_BYTES: usize = 8 << 20;
const MAX_BATCH_TIME: Duration = Duration::from_millis(100);
/// The size that a message counts for, beyond its key and payload.
const MESSAGE_OVERHEAD_BYTES: usize = 32;
const PREFETCH_MESSAGE_COUNT: usize = 256;
const GROUP_COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// How often the topic id is checked while there is lag but no message arrives.
const TOPIC_ID_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct KafkaReader {
    source: Arc<KafkaSource>,
    consumer: Arc<KafkaConsumer>,
    verifier: LogVerifier,
    end_offset_poller: EndOffsetPoller,
    /// By partition number.
    partitions: Vec<PartitionState>,
    /// In a consumer group, the generation of the assignment that this reader follows.
    generation: Option<u64>,
    is_paused: bool,
    /// The size of the messages that were consumed after the last batch.
    buffered_bytes: usize,
    /// The number of tombstones that were consumed after the last batch.
    tombstone_count: u64,
    last_topic_id_check: Instant,
    last_group_commit: Instant,
    /// Whether the offsets have changed after `last_group_commit`.
    has_uncommitted_offsets: bool,
}

impl KafkaReader {
    /// Verifies `stored_offsets` against the topic. Without an `assignment`, the reader takes all
    /// partitions. It fetches nothing before [`Self::start_fetching`].
    pub fn open(
        source: Arc<KafkaSource>,
        consumer: Arc<KafkaConsumer>,
        stored_offsets: &SourceOffsets,
        assignment: Option<Assignment>,
    ) -> Result<Self, CellError> {
        let cluster = &source.cluster;
        // The topic id is read first, so that a topic which is re-created meanwhile fails the next
        // check.
        let verifier = LogVerifier::connect(cluster)?;
        let snapshot = TopicSnapshot::fetch(&source, &consumer).map_err(|error| {
            drain_events(&consumer);
            cluster.convert_error(error, Some(consumer.context()))
        })?;
        let is_assigned = |number: usize| match &assignment {
            Some(assignment) => assignment.partitions.contains(&number),
            None => true,
        };
        let mut offsets = snapshot.load_offsets(&source, stored_offsets, verifier.topic_id)?;
        let assigned_offsets = offsets
            .iter_mut()
            .map(|indexed| &mut indexed.offset)
            .filter(|offset| is_assigned(offset.partition));
        snapshot.verify_offsets(&source, &verifier, assigned_offsets.collect())?;

        let end_offsets: Vec<i64> = snapshot.log_ranges.iter().map(|range| range.end).collect();
        let mut partitions = Vec::new();
        for (number, IndexedOffset { index, offset }) in offsets.into_iter().enumerate() {
            partitions.push(PartitionState {
                index,
                batch_offset: offset.clone(),
                acknowledged_offset: offset.next,
                stop_offset: source.is_bounded.then(|| end_offsets[number]),
                is_dirty: stored_offsets.get(&index) != Some(&offset.encode()?),
                offset,
                is_assigned: is_assigned(number),
                has_valid_position: assignment.is_none(),
                needs_verification: false,
                buffer: MessageBuffer::default(),
                origin: Origin {
                    name: format!("topic {}, partition {number}", cluster.topic).into(),
                    unit: Some("offset"),
                    partition: PartitionId {
                        cell: source.cell,
                        index,
                    },
                },
            });
        }
        let end_offset_poller =
            EndOffsetPoller::start(consumer.clone(), cluster.topic.clone(), end_offsets)
                .map_err(CellError::io("start", "a thread"))?;
        Ok(Self {
            source,
            consumer,
            verifier,
            end_offset_poller,
            partitions,
            // An earlier reader may have left the consumer of a group member paused.
            is_paused: assignment.is_some(),
            generation: assignment.map(|assignment| assignment.generation),
            buffered_bytes: 0,
            tombstone_count: 0,
            last_topic_id_check: Instant::now(),
            last_group_commit: Instant::now(),
            has_uncommitted_offsets: true,
        })
    }

    /// Starts to fetch the assigned partitions, at their acknowledged offsets.
    pub fn start_fetching(&self) -> Result<(), CellError> {
        self.call_with_offsets(|offsets| self.consumer.assign(offsets))
    }

    /// Starts to fetch the partition `number` instead of any other, or with `None` stops fetching.
    pub fn fetch_only_from(&mut self, number: Option<usize>) -> Result<(), CellError> {
        for partition in &mut self.partitions {
            partition.is_assigned = Some(partition.offset.partition) == number;
        }
        self.start_fetching()
    }

    /// Returns the number of the first partition that has not reached its stop offset.
    pub fn find_unfinished_partition(&self) -> Option<usize> {
        self.partitions
            .iter()
            .position(|partition| !partition.is_finished())
    }

    fn convert_error(&self, error: KafkaError) -> CellError {
        let events = self.consumer.context();
        self.source
            .cluster
            .convert_error(error, Some(events))
            .into()
    }

    fn iter_assigned(&self) -> impl Iterator<Item = &PartitionState> {
        self.partitions
            .iter()
            .filter(|partition| partition.is_assigned)
    }

    fn is_reassigned(&self) -> bool {
        self.generation.is_some_and(|generation| {
            generation != self.consumer.context().assignment.lock().generation
        })
    }

    /// Returns the distance of the assigned partitions from `get_position` to their end offsets.
    fn compute_lag(&self, ends: &EndOffsets, get_position: impl Fn(&PartitionState) -> i64) -> u64 {
        let mut lag = 0;
        for partition in self.iter_assigned() {
            if let Some(end) = ends.offsets.get(partition.offset.partition) {
                lag += (end - get_position(partition)).max(0) as u64;
            }
        }
        lag
    }

    /// Passes the assigned partitions to `call`, each with its acknowledged offset.
    fn call_with_offsets(
        &self,
        call: impl FnOnce(&TopicPartitionList) -> Result<(), KafkaError>,
    ) -> Result<(), CellError> {
        let offsets = self.iter_assigned().map(|partition| {
            let offset = Offset::Offset(partition.acknowledged_offset);
            (partition.offset.partition, offset)
        });
        build_partition_list(&self.source.cluster.topic, offsets)
            .and_then(|list| call(&list))
            .map_err(|error| self.convert_error(error))
    }

    /// Buffers the next message, and returns whether one arrived within `timeout`.
    fn poll_message(&mut self, timeout: Duration) -> Result<bool, CellError> {
        // Setting up a wait costs more than handling a message.
        let mut event = self.consumer.poll(Duration::ZERO);
        if event.is_none() && !timeout.is_zero() {
            event = self.consumer.poll(timeout);
        }
        let message = match event {
            None => return Ok(false),
            Some(Ok(message)) => message,
            // Only a bounded source enables this event.
            Some(Err(KafkaError::PartitionEOF(number))) => {
                let partition = &mut self.partitions[number as usize];
                if let Some(stop_offset) = partition.stop_offset {
                    partition.skip_to(stop_offset);
                }
                return Ok(false);
            }
            Some(Err(error)) => {
                let is_irrelevant = self.generation.is_none() && is_group_access_error(&error);
                if !is_irrelevant && !is_recoverable(&error) {
                    return Err(self.convert_error(error));
                }
                for partition in &mut self.partitions {
                    partition.needs_verification = true;
                }
                return Ok(false);
            }
        };
        let partition = &mut self.partitions[message.partition() as usize];
        let offset = message.offset();
        if partition.stop_offset.is_some_and(|stop| offset >= stop) {
            partition.skip_to(offset);
            return Ok(false);
        }
        let payload = message.payload();
        let body = payload.unwrap_or_default();
        if offset >= partition.offset.next {
            let decoder = &self.source.decoder;
            if payload.is_none() && decoder.has_body_fields() {
                self.tombstone_count += 1;
            } else {
                decoder.push(&mut partition.buffer, offset as u64, body, |location| {
                    get_metadata(&message, location)
                });
            }
            partition.record_message(&message);
        }
        self.buffered_bytes += body.len() + message.key_len() + MESSAGE_OVERHEAD_BYTES;
        Ok(true)
    }

    /// Buffers messages until a batch is complete.
    fn fill_buffers(&mut self) -> Result<(), CellError> {
        let started = Instant::now();
        let mut timeout = match self.buffered_bytes {
            0 => FIRST_MESSAGE_TIMEOUT,
            _ => NEXT_MESSAGE_TIMEOUT,
        };
        let mut message_count = 0_u32;
        while self.buffered_bytes < MAX_BATCH_BYTES && self.poll_message(timeout)? {
            timeout = NEXT_MESSAGE_TIMEOUT;
            message_count += 1;
            if message_count.is_multiple_of(32) && started.elapsed() > MAX_BATCH_TIME {
                break;
            }
        }
        Ok(())
    }

    /// Advances over transaction markers, which have offsets but which librdkafka does not deliver.
    fn skip_transaction_markers(&mut self) -> Result<(), CellError> {
        let positions = self
            .consumer
            .position()
            .map_err(|error| self.convert_error(error))?;
        for element in positions.elements() {
            let partition = &mut self.partitions[element.partition() as usize];
            if let Some(next) = element.offset().to_raw()
                && partition.has_valid_position
            {
                partition.skip_to(next);
            }
        }
        Ok(())
    }

    /// Checks that the buffered messages continue the log that was counted before them. After an
    /// error, the next reader finds the cause.
    fn verify_continuity(&mut self, ends: &EndOffsets) -> Result<(), CellError> {
        let cluster = &self.source.cluster;
        let create_change_error = || {
            let name = &cluster.name;
            CellError::Data(format!("{name} has changed while it was being read"))
        };
        let is_stalled = ends.is_fresh()
            && self.compute_lag(ends, |partition| partition.offset.next) > 0
            && self.last_topic_id_check.elapsed() > TOPIC_ID_INTERVAL;
        if self.verifier.topic_id.is_some()
            && (is_stalled || self.partitions.iter().any(PartitionState::has_advanced))
        {
            let topic_id = self
                .verifier
                .fetch_topic_id()
                .map_err(|error| self.convert_error(error))?;
            if topic_id.is_some() && topic_id != self.verifier.topic_id {
                return Err(create_change_error());
            }
            self.last_topic_id_check = Instant::now();
        }
        let partition_count = self.partitions.len();
        let mut offsets = Vec::new();
        for partition in &mut self.partitions {
            if partition.has_advanced() && std::mem::take(&mut partition.needs_verification) {
                offsets.push(&partition.batch_offset);
            }
        }
        if offsets.is_empty() {
            return Ok(());
        }
        let statuses = fetch_log_ranges(&self.consumer, &cluster.topic, partition_count)
            .and_then(|log_ranges| self.verifier.check_logs(&offsets, &log_ranges))
            .map_err(|error| cluster.convert_error(error, Some(self.consumer.context())))?;
        if statuses.iter().all(|status| *status == LogStatus::Intact) {
            Ok(())
        } else {
            Err(create_change_error())
        }
    }

    /// Decodes the buffered messages.
    fn build_batch(&mut self, ends: &EndOffsets) -> Result<SourceBatch, CellError> {
        let mut batch = SourceBatch::default();
        batch.skipped.filtered = std::mem::take(&mut self.tombstone_count);
        let decoder = &self.source.decoder;
        for (partition, &end) in self.partitions.iter_mut().zip(&ends.offsets) {
            if !partition.is_finished() {
                let is_caught_up = ends.is_fresh() && partition.offset.next >= end;
                batch.partitions.insert(partition.index, is_caught_up);
            }
            if std::mem::take(&mut partition.is_dirty) {
                let mut output = decoder.decode(&mut partition.buffer, &partition.origin)?;
                batch.messages.append(&mut output.messages);
                partition.batch_offset = partition.offset.clone();
                let update = OffsetUpdate::new(partition.index, partition.offset.encode()?);
                batch.offsets.push(update);
            }
        }
        batch.lag = self.compute_lag(ends, |partition| partition.batch_offset.next);
        if let Some(error) = &ends.error {
            batch.error = Some(self.convert_error(error.clone()).to_string());
        }
        Ok(batch)
    }
}

impl SourceReader for KafkaReader {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        if std::mem::take(&mut self.is_paused) {
            self.call_with_offsets(|offsets| self.consumer.resume(offsets))?;
        }
        self.fill_buffers()?;
        if self.is_reassigned() {
            return Ok(SourceBatch {
                is_reassigned: true,
                ..SourceBatch::default()
            });
        }
        self.buffered_bytes = 0;
        self.skip_transaction_markers()?;
        let ends = self.end_offset_poller.get_latest();
        // A partition that is added during a bounded read has no messages before the stop offsets.
        let is_addition_ignored =
            self.source.is_bounded && ends.offsets.len() > self.partitions.len();
        if ends.offsets.len() != self.partitions.len() && !is_addition_ignored {
            return Err(CellError::Data(format!(
                "{} now has {} partitions",
                self.source.cluster.name,
                ends.offsets.len()
            )));
        }
        self.verify_continuity(&ends)?;
        let batch = self.build_batch(&ends)?;
        if ends.is_fresh() {
            self.consumer.context().clear_connection_error();
        }
        self.has_uncommitted_offsets |= !batch.offsets.is_empty();
        Ok(batch)
    }

    fn prefetch(&mut self) -> Result<bool, CellError> {
        for _ in 0..PREFETCH_MESSAGE_COUNT {
            if self.buffered_bytes >= MAX_BATCH_BYTES || !self.poll_message(Duration::ZERO)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn acknowledge(&mut self) -> Result<(), CellError> {
        for partition in &mut self.partitions {
            partition.acknowledged_offset = partition.batch_offset.next;
        }
        let is_commit_due = self.source.has_group
            && self.has_uncommitted_offsets
            && self.last_group_commit.elapsed() > GROUP_COMMIT_INTERVAL;
        // Closing the consumer would wait for a commit that no broker answers.
        if is_commit_due
            && self.end_offset_poller.get_latest().is_fresh()
            && self.iter_assigned().next().is_some()
        {
            self.last_group_commit = Instant::now();
            self.has_uncommitted_offsets = false;
            self.call_with_offsets(|offsets| self.consumer.commit(offsets, CommitMode::Async))?;
        }
        Ok(())
    }

    fn pause(&mut self) -> Result<u64, CellError> {
        if !std::mem::replace(&mut self.is_paused, true) {
            self.call_with_offsets(|offsets| self.consumer.pause(offsets))?;
        }
        while self.poll_message(Duration::ZERO)? {}
        let ends = self.end_offset_poller.get_latest();
        Ok(self.compute_lag(&ends, |partition| partition.acknowledged_offset))
    }
}
