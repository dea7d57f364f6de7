//! Membership of a consumer group. The group assigns the partitions; their offsets are in Weir's
//! store.

use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::Consumer;
use weir_core::{CellError, Source, SourceOffsets, SourceReader};

use super::KafkaSource;
use super::reader::KafkaReader;
use crate::kafka::client::KafkaConsumer;

/// A source that reads only its assigned partitions. Its consumer outlives its readers.
pub(super) struct GroupMember {
    source: Arc<KafkaSource>,
    consumer: Arc<KafkaConsumer>,
}

impl GroupMember {
    pub fn join(source: Arc<KafkaSource>, group_tag: &str) -> Result<Self, CellError> {
        let mut cluster = source.cluster.clone();
        let group_prefix = source.cluster.config.get("group.id").unwrap_or_default();
        // With eager rebalancing, each assignment is complete rather than incremental.
        cluster
            .config
            .set("group.id", format!("{group_prefix}.{group_tag}"))
            .set("group.protocol", "classic")
            .set("partition.assignment.strategy", "roundrobin");
        let consumer = cluster.create_consumer()?;
        consumer
            .subscribe(&[&cluster.topic])
            .map_err(|error| cluster.convert_error(error, None))?;
        Ok(Self { source, consumer })
    }
}

impl Drop for GroupMember {
    /// Leaves the group, so that the other members need not wait for the session timeout.
    fn drop(&mut self) {
        self.consumer.unsubscribe();
        for _ in 0..5 {
            drop(self.consumer.poll(Duration::from_millis(20)));
        }
    }
}

impl Source for GroupMember {
    fn is_bounded(&self) -> bool {
        false
    }

    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        let assignment = self.consumer.context().assignment.lock().clone();
        let reader = KafkaReader::open(
            self.source.clone(),
            self.consumer.clone(),
            offsets,
            Some(assignment),
        )?;
        reader.start_fetching()?;
        Ok(Box::new(reader))
    }
}
