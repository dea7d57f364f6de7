//! Checks that the brokers still have the log that was counted, by reading the last counted message
//! again.
//!
//! librdkafka validates leader epochs only between two fetches of one consumer, and ignores a
//! change of the topic id.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset};

use super::partition_offset::{MessageIdentity, PartitionOffset};
use crate::kafka::client::{
    KafkaConsumer, REQUEST_TIMEOUT, build_partition_list, drain_events, is_group_access_error,
    is_recoverable,
};
use crate::kafka::cluster::Cluster;
use crate::kafka::native;
use crate::service::ServiceError;

/// How a partition's log relates to a stored offset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LogStatus {
    /// Every retained message before the stored offset was counted.
    Intact,
    /// The log has lost its tail, and its messages from `offset` on were not counted.
    Truncated { offset: i64 },
    /// The log has been replaced, or differs from an unknown offset on.
    Replaced,
}

/// Uses a separate consumer, so that its requests neither wait behind a fetch nor move the source's
/// position.
pub struct LogVerifier {
    consumer: Arc<KafkaConsumer>,
    topic: String,
    /// The broker from which the topic id is requested.
    broker_id: i32,
    /// The topic's id when the verifier connected.
    pub topic_id: Option<u128>,
}

impl LogVerifier {
    pub fn connect(cluster: &Cluster) -> Result<Self, ServiceError> {
        let mut cluster = cluster.clone();
        cluster
            .config
            .set("enable.partition.eof", "true")
            .set("fetch.wait.max.ms", "10");
        let consumer = cluster.create_consumer()?;
        let mut verifier = Self {
            consumer,
            topic: cluster.topic.clone(),
            broker_id: -1,
            topic_id: None,
        };
        if let Err(error) = verifier.identify_topic() {
            drain_events(&verifier.consumer);
            return Err(cluster.convert_error(error, Some(verifier.consumer.context())));
        }
        Ok(verifier)
    }

    fn identify_topic(&mut self) -> Result<(), KafkaError> {
        let metadata = self
            .consumer
            .fetch_metadata(Some(&self.topic), REQUEST_TIMEOUT)?;
        let broker_ids = || metadata.brokers().iter().map(|broker| broker.id());
        let responding_id = broker_ids().find(|&id| id == metadata.orig_broker_id());
        self.broker_id = responding_id.or(broker_ids().next()).unwrap_or(-1);
        self.topic_id = self.fetch_topic_id()?;
        Ok(())
    }

    pub fn fetch_topic_id(&self) -> Result<Option<u128>, KafkaError> {
        drain_events(&self.consumer);
        native::fetch_topic_id(&self.consumer, self.broker_id, &self.topic)
    }

    /// For each partition in `offsets`, reads the first message at or after its offset. A partition
    /// with no such message is omitted.
    pub fn read_messages(
        &self,
        offsets: &BTreeMap<usize, i64>,
    ) -> Result<BTreeMap<usize, MessageIdentity>, KafkaError> {
        let mut messages = BTreeMap::new();
        let mut pending = offsets.clone();
        if pending.is_empty() {
            return Ok(messages);
        }
        let assignment = offsets
            .iter()
            .map(|(&partition, &offset)| (partition, Offset::Offset(offset)));
        self.consumer
            .incremental_assign(&build_partition_list(&self.topic, assignment)?)?;
        let mut deadline = Instant::now() + 2 * REQUEST_TIMEOUT;
        while !pending.is_empty() {
            let (partition, message) = match self.consumer.poll(Duration::from_millis(100)) {
                _ if Instant::now() > deadline => {
                    return Err(KafkaError::MessageConsumption(
                        RDKafkaErrorCode::OperationTimedOut,
                    ));
                }
                Some(Ok(message)) => (
                    message.partition() as usize,
                    Some(MessageIdentity::from_message(&message)),
                ),
                Some(Err(KafkaError::PartitionEOF(partition))) => (partition as usize, None),
                Some(Err(error)) if !is_recoverable(&error) && !is_group_access_error(&error) => {
                    return Err(error);
                }
                _ => continue,
            };
            if pending.remove(&partition).is_some() {
                messages.extend(message.map(|message| (partition, message)));
                self.consumer.incremental_unassign(&build_partition_list(
                    &self.topic,
                    [(partition, Offset::Invalid)],
                )?)?;
                deadline = Instant::now() + 2 * REQUEST_TIMEOUT;
            }
        }
        Ok(messages)
    }

    /// Returns the first message of `partition` with an offset in `offsets`.
    fn read_message(
        &self,
        partition: usize,
        offsets: Range<i64>,
    ) -> Result<Option<MessageIdentity>, KafkaError> {
        if offsets.is_empty() {
            return Ok(None);
        }
        let message = self
            .read_messages(&[(partition, offsets.start)].into())?
            .remove(&partition);
        Ok(message.filter(|message| message.offset < offsets.end))
    }

    /// Binary search for the offset in `offsets` after the last message with a leader epoch of at
    /// most `epoch`.
    fn find_epoch_end(
        &self,
        partition: usize,
        epoch: i32,
        mut offsets: Range<i64>,
    ) -> Result<i64, KafkaError> {
        while !offsets.is_empty() {
            let middle = offsets.start.midpoint(offsets.end);
            match self.read_message(partition, middle..offsets.end)? {
                Some(message) if message.leader_epoch <= epoch => {
                    offsets.start = message.offset + 1
                }
                _ => offsets.end = middle,
            }
        }
        Ok(offsets.start)
    }

    /// Returns the status of each of `stored_offsets`. `log_ranges` has the offsets that the
    /// brokers retain, for every partition.
    pub fn check_logs(
        &self,
        stored_offsets: &[&PartitionOffset],
        log_ranges: &[Range<i64>],
    ) -> Result<Vec<LogStatus>, KafkaError> {
        let mut offsets = BTreeMap::new();
        for stored in stored_offsets {
            if let Some(last) = stored
                .last_message
                .filter(|last| log_ranges[stored.partition].contains(&last.offset))
            {
                offsets.insert(stored.partition, last.offset);
            }
        }
        let messages = self.read_messages(&offsets)?;
        let check_log = |stored: &&PartitionOffset| {
            self.check_log(
                stored,
                &log_ranges[stored.partition],
                messages.get(&stored.partition).copied(),
            )
        };
        stored_offsets.iter().map(check_log).collect()
    }

    /// `found` is the first message that the log has at or after the offset of
    /// `stored.last_message`.
    fn check_log(
        &self,
        stored: &PartitionOffset,
        log: &Range<i64>,
        found: Option<MessageIdentity>,
    ) -> Result<LogStatus, KafkaError> {
        let is_shorter = log.end < stored.next;
        let Some(last) = stored.last_message else {
            return Ok(if is_shorter {
                LogStatus::Replaced
            } else {
                LogStatus::Intact
            });
        };
        let counted_end = stored.next.min(log.end);
        let common_end = match found {
            // Only transaction markers and aborted messages followed the last message.
            Some(found) if found == last => last.offset + 1,
            // The last message was removed by compaction, and the same leader wrote a later one.
            Some(found)
                if found.offset >= stored.next && found.leader_epoch == last.leader_epoch =>
            {
                return Ok(LogStatus::Intact);
            }
            _ => {
                self.find_epoch_end(stored.partition, last.leader_epoch, log.start..counted_end)?
            }
        };
        let has_uncounted_message = self
            .read_message(stored.partition, common_end..counted_end)?
            .is_some();
        let is_last_overwritten =
            found != Some(last) && common_end > last.offset && last.offset >= log.start;
        // Without a topic id, a shorter log with no newer epoch may as well be that of a re-created
        // topic.
        let is_ambiguous =
            is_shorter && !has_uncounted_message && stored.topic_id.and(self.topic_id).is_none();
        Ok(if is_last_overwritten || is_ambiguous {
            LogStatus::Replaced
        } else if has_uncounted_message || is_shorter {
            LogStatus::Truncated { offset: common_end }
        } else {
            LogStatus::Intact
        })
    }
}
