//! Decides at which offset each partition continues when a reader opens.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::KafkaError;
use weir_core::{CellError, SourceOffsets};

use super::partition_offset::PartitionOffset;
use super::verifier::{LogStatus, LogVerifier};
use super::{KafkaSource, StartPosition};
use crate::kafka::client::{
    KafkaConsumer, REQUEST_TIMEOUT, fetch_log_ranges, fetch_offsets, fetch_partition_count,
};

/// The offset of one partition, and its key in the source's [`SourceOffsets`].
pub struct IndexedOffset {
    pub index: u32,
    pub offset: PartitionOffset,
}

/// The state of a topic when a reader opens.
pub(super) struct TopicSnapshot {
    cluster_id: Option<String>,
    /// The offsets that the brokers retain, by partition number.
    pub log_ranges: Vec<Range<i64>>,
    /// The offset that the key `start` denotes, by partition number.
    start_offsets: Vec<i64>,
}

/// A stored offset at which the log does not continue.
struct Discontinuity {
    first_uncounted_offset: i64,
    description: String,
}

fn create_replaced_topic_error(source: &KafkaSource, cause: &str) -> CellError {
    CellError::Data(format!(
        "{}: {cause}, so the stored offsets do not apply to it; rename the cell and reload with \
         `--discard OLD_NAME`, and it reads from its `start` (`earliest`, or the time of the first \
         message that was not counted)",
        source.cluster.name
    ))
}

/// Returns whether both ids are known, and differ.
fn has_id_changed<T: PartialEq>(old: Option<T>, new: Option<T>) -> bool {
    old.is_some() && new.is_some() && old != new
}

impl TopicSnapshot {
    pub fn fetch(source: &KafkaSource, consumer: &KafkaConsumer) -> Result<Self, KafkaError> {
        let topic = &source.cluster.topic;
        let partition_count = fetch_partition_count(consumer.client(), topic)?;
        let log_ranges = fetch_log_ranges(consumer, topic, partition_count)?;
        let start_offsets = match source.start {
            StartPosition::Earliest => log_ranges.iter().map(|range| range.start).collect(),
            StartPosition::Latest => log_ranges.iter().map(|range| range.end).collect(),
            StartPosition::Timestamp { millis } => {
                fetch_offsets(consumer, topic, partition_count, Offset::Offset(millis))?
                    .iter()
                    .zip(&log_ranges)
                    .map(|(offset, range)| offset.unwrap_or(range.end))
                    .collect()
            }
        };
        Ok(Self {
            cluster_id: consumer.client().fetch_cluster_id(REQUEST_TIMEOUT),
            log_ranges,
            start_offsets,
        })
    }

    /// Returns the offset of each partition, in order of partition number.
    pub fn load_offsets(
        &self,
        source: &KafkaSource,
        stored_offsets: &SourceOffsets,
        topic_id: Option<u128>,
    ) -> Result<Vec<IndexedOffset>, CellError> {
        let mut offsets = Vec::new();
        for (&index, bytes) in stored_offsets {
            let mut offset = PartitionOffset::decode(bytes)?;
            if offset.topic != source.cluster.topic {
                continue;
            }
            if has_id_changed(offset.cluster_id.as_ref(), self.cluster_id.as_ref()) {
                let cause = "it is on another cluster";
                return Err(create_replaced_topic_error(source, cause));
            }
            if has_id_changed(offset.topic_id, topic_id)
                || offset.partition >= self.log_ranges.len()
            {
                let cause = "it has been deleted and created again";
                return Err(create_replaced_topic_error(source, cause));
            }
            offset.topic_id = topic_id.or(offset.topic_id);
            offsets.push(IndexedOffset { index, offset });
        }
        offsets.sort_by_key(|indexed| indexed.offset.partition);

        let known_count = offsets.len();
        let first_free_index = stored_offsets
            .last_key_value()
            .map_or(0, |(index, _)| index + 1);
        for (index, partition) in (first_free_index..).zip(known_count..self.log_ranges.len()) {
            // A partition that was added after the first start is read from offset 0.
            let next = match known_count {
                0 => self.start_offsets[partition],
                _ => 0,
            };
            let offset = PartitionOffset {
                cluster_id: self.cluster_id.clone(),
                topic: source.cluster.topic.clone(),
                partition,
                next,
                topic_id,
                last_message: None,
            };
            offsets.push(IndexedOffset { index, offset });
        }
        Ok(offsets)
    }

    /// Fails unless the log continues at each of `offsets`, or `resume_at` gives another offset.
    pub fn verify_offsets(
        &self,
        source: &KafkaSource,
        verifier: &LogVerifier,
        mut offsets: Vec<&mut PartitionOffset>,
    ) -> Result<(), CellError> {
        let convert_error = |error| source.cluster.convert_error(error, None);
        let shared_offsets: Vec<_> = offsets.iter().map(|offset| &**offset).collect();
        let statuses = verifier
            .check_logs(&shared_offsets, &self.log_ranges)
            .map_err(convert_error)?;
        // The flag is sticky, because an offset with no last message no longer reveals the
        // replacement once the new log has grown past it.
        if source.is_topic_replaced.load(Relaxed) || statuses.contains(&LogStatus::Replaced) {
            source.is_topic_replaced.store(true, Relaxed);
            let cause = "it lacks messages that were counted, since it has been created again or \
                         has lost its tail";
            return Err(create_replaced_topic_error(source, cause));
        }

        let mut descriptions = Vec::new();
        let mut suggestions = Vec::new();
        for (offset, status) in offsets.iter_mut().zip(statuses) {
            let Some(Discontinuity {
                first_uncounted_offset,
                description,
            }) = self.find_discontinuity(offset, status)
            else {
                continue;
            };
            // A setting that is left over from an earlier incident is below this range.
            let valid_offsets = first_uncounted_offset..=self.log_ranges[offset.partition].end;
            match source.resume_offsets.get(&offset.partition) {
                Some(&resume_offset) if valid_offsets.contains(&resume_offset) => {
                    let name = &source.cluster.name;
                    tracing::warn!("{name}: {description}; resuming at offset {resume_offset}");
                    offset.next = resume_offset;
                    offset.last_message = None;
                }
                _ => {
                    descriptions.push(description);
                    suggestions.push(format!("{} = {first_uncounted_offset}", offset.partition));
                }
            }
        }
        if !descriptions.is_empty() {
            return Err(CellError::Data(format!(
                "{}: {}; to continue with the first uncounted message, set `resume_at = {{ {} }}`",
                source.cluster.name,
                descriptions.join(", and "),
                suggestions.join(", ")
            )));
        }
        self.identify_last_messages(verifier, offsets)
            .map_err(convert_error)?;
        Ok(())
    }

    fn find_discontinuity(
        &self,
        offset: &PartitionOffset,
        status: LogStatus,
    ) -> Option<Discontinuity> {
        let PartitionOffset {
            partition, next, ..
        } = *offset;
        let Range { start, end } = self.log_ranges[partition];
        match status {
            LogStatus::Truncated { offset } => Some(Discontinuity {
                first_uncounted_offset: offset,
                description: format!(
                    "partition {partition} was counted up to offset {next} and then truncated at \
                     {offset}, so the totals include messages that Kafka has lost, and which \
                     producers may have sent again"
                ),
            }),
            _ if next < start => Some(Discontinuity {
                first_uncounted_offset: start,
                description: format!(
                    "partition {partition} should resume at offset {next}, but retains offsets \
                     {start} to {end}, so messages are lost that were never counted"
                ),
            }),
            _ => None,
        }
    }

    /// Reads the last message of each offset that has none: an offset of format 1, or one that was
    /// set by `start` or `resume_at`.
    fn identify_last_messages(
        &self,
        verifier: &LogVerifier,
        mut offsets: Vec<&mut PartitionOffset>,
    ) -> Result<(), KafkaError> {
        offsets.retain(|offset| {
            offset.last_message.is_none() && offset.next > self.log_ranges[offset.partition].start
        });
        let last_offsets: BTreeMap<_, _> = offsets
            .iter()
            .map(|offset| (offset.partition, offset.next - 1))
            .collect();
        let mut messages = verifier.read_messages(&last_offsets)?;
        for offset in offsets {
            offset.last_message = messages
                .remove(&offset.partition)
                .filter(|message| message.offset < offset.next);
        }
        Ok(())
    }
}
